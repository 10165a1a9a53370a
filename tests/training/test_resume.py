import shutil
import signal
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from filelock import FileLock

from reshuffle.monitoring.board.history import History
from reshuffle.training.checkpoints import Checkpoints, Progress
from tests.tools import blobs, metrics, walks, write_config

KILLED = -signal.SIGKILL


def config_for(kind):
    """Three epochs of at least eight steps each."""
    train = {"epochs": 3, "learning_rate": 0.01, "schedule": {"name": "cosine", "warmup_epochs": 1}}
    if kind == "mlp":
        callbacks = [{"name": "ReduceLROnPlateau", "patience": 1, "min_delta": 9}]
        train |= {"schedule": {"name": "constant"}, "callbacks": callbacks}
        return write_config(data={"path": blobs(), "label": "y", "batch_size": 11}, model={"dropout": 0.3}, train=train)
    if kind == "cnn":
        rng = np.random.default_rng(0)
        np.savez("a.npz", x=rng.integers(0, 256, (45, 6, 6, 3), "u1"), y=np.arange(45) % 2)
        model = {
            "name": "cnn",
            "units": [2],
            "augment": ["RandomFlip", {"name": "RandomBrightness", "factor": 0.2}],
        }
        return write_config(
            data={"format": "arrays", "path": "a.npz", "label": "y", "batch_size": 4},
            model=model,
            train=train,
        )
    data = {
        "path": walks(lengths=np.random.default_rng(0).integers(2, 12, 100)),
        "label": "y",
        "batch_size": 9,
    }
    data["sequence"] = {"id": "id", "time": "t"} | ({"window": 3} if kind == "stateful" else {})
    data |= {"shuffle": "stateful", "batch_size": 16} if kind == "stateful" else {}
    return write_config(data=data, model={"name": "lstm", "units": [4], "dropout": 0.2}, train=train)


def outcome(run):
    found = metrics(run)
    return found | {"epochs": [epoch | {"train_seconds": None} for epoch in found["epochs"]]}


def logged_steps(run):
    from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader

    events = [
        event
        for path in sorted(Path(run, "tensorboard").glob("events*"))
        for event in LegacyEventFileLoader(str(path)).Load()
    ]
    return [event.step for event in events for value in event.summary.value if value.tag == "order/labels"]


@pytest.mark.parametrize("kind", ["mlp", "cnn", "lengths", "stateful"])
def test_a_run_killed_twice_ends_with_the_weights_of_one_that_never_stopped(each_backend, kind):
    config, rng = config_for(kind), np.random.default_rng(len(kind))
    output = each_backend.train(config, run="whole")
    assert ("sorted by length 2 at a time" in output) == (kind == "lengths")
    each_backend.train(config, "train.checkpoint_every=1", fault=("SIGKILL", int(rng.integers(8, 15))), code=KILLED)
    each_backend.train(config, "train.checkpoint_every=2", fault=("kill in save", int(rng.integers(3, 5))), code=KILLED)
    before = metrics()["epochs"]
    assert before
    assert "Resuming at epoch" in each_backend.train(config, "train.checkpoint_every=7")
    assert outcome("run") == outcome("whole")
    assert metrics()["epochs"][: len(before)] == before
    assert logged_steps("run") == [0, 1, 2]
    logs = [History(Path(run, "tensorboard")).epochs for run in ("run", "whole")]
    assert all(logs[0][n].audit == logs[1][n].audit and (logs[0][n].strip == logs[1][n].strip).all() for n in range(3))
    assert len(list(Path("run/checkpoints").iterdir())) == 2


@pytest.fixture(scope="module")
def unbroken_run(_servers, tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("unbroken")):
        _servers("tensorflow").train(config_for("mlp"))
    return folder / "run"


@pytest.fixture
def whole(unbroken_run):
    """Write the config of a run that never stopped, copy that run to `whole`, and return its outcome."""
    config_for("mlp")
    return outcome(shutil.copytree(unbroken_run, "whole"))


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_a_signal_saves_and_exits(reshuffle, whole, name):
    output = reshuffle.train("config.yaml", fault=(name, 2), code=128 + getattr(signal, name))
    assert "Stopped and saved at epoch 1, step 9" in output
    assert "Resuming at epoch 1, step 9" in reshuffle.train("config.yaml")
    assert outcome("run") == whole


def test_a_full_disk_loses_nothing_already_saved(reshuffle, whole):
    output = reshuffle.train("config.yaml", "train.checkpoint_every=4", fault=("full disk", 4), code=2)
    assert "No space left on device" in output
    assert "Resuming at epoch 1, step 3" in reshuffle.train("config.yaml")
    assert outcome("run") == whole


def test_a_damaged_checkpoint_falls_back_and_the_replay_changes_nothing(reshuffle):
    reshuffle.train(config_for("mlp"), "train.checkpoint_every=15")
    before, model = metrics(), Path("run/model.keras").read_bytes()
    newest = max(Path("run/checkpoints").iterdir())
    newest.write_bytes(newest.read_bytes()[:-100])
    output = reshuffle.train("config.yaml")
    assert "is damaged" in output
    assert "Resuming at epoch 1, step 6" in output
    assert (metrics(), Path("run/model.keras").read_bytes(), logged_steps("run")) == (
        before,
        model,
        [0, 1, 2],
    )


def test_no_altered_checkpoint_loads_as_something_else(tmp_path):
    saved = {"variables": {str(n): np.arange(n, 9.0) for n in range(3)}}
    Checkpoints(tmp_path).save(Progress(step=4), saved)
    [path] = tmp_path.iterdir()
    original, refused = path.read_bytes(), 0
    for place in range(len(original)):
        path.write_bytes(original[:place] + bytes([original[place] ^ 1 << place % 8]) + original[place + 1 :])
        if loaded := Checkpoints(tmp_path).load():
            assert loaded[0] == Progress(step=4)
            np.testing.assert_equal(loaded[1], saved)
        refused += not loaded
    assert refused > len(original) // 2


def test_more_epochs_continue_a_finished_run_from_anywhere(reshuffle, whole):
    reshuffle.train("config.yaml", "train.epochs=1")
    shutil.move("run", "moved")
    shutil.move("blobs.csv", "renamed.csv")
    reshuffle.train("config.yaml", "data.path=renamed.csv", "data.records_dir=other", run="moved")
    assert outcome("moved") == whole


def test_a_schedule_keeps_the_length_that_it_began_with(reshuffle):
    data = {"path": blobs(), "label": "y", "split": {"validation": 0}}
    config = write_config(data=data, model={"units": []}, train={"schedule": {"name": "cosine", "floor": 1e-5}})
    for epochs in (2, 4):
        reshuffle.train(config, f"train.epochs={epochs}")
    assert [epoch["learning_rate"] for epoch in metrics()["epochs"]][1:] == pytest.approx([1e-5] * 3)


def test_any_other_change_is_refused_showing_what_differs(reshuffle, whole):
    output = reshuffle.train("config.yaml", "seed=4", "data.batch_size=5", "train.epochs=2", run="whole", code=2)
    for change in ("seed: was 0, is 4", "data.batch_size: was 11, is 5", "train.epochs: was 3, is 2"):
        assert change in output
    blobs(count=121)
    assert "the data for train: was 120 rows" in reshuffle.train("config.yaml", run="whole", code=2)
    assert outcome("whole") == whole


def test_two_processes_cannot_write_one_run(reshuffle):
    Path("run").mkdir()
    with FileLock("run/.lock"):
        assert "another process is training" in reshuffle.train(config_for("mlp"), code=2)
