import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from reshuffle import DataModule, Predictor, UserError, load_config, train
from reshuffle.cli import main
from reshuffle.training.model_file import read_record
from reshuffle.training.run_folder import RunFolder
from tests.tools import ROOT, blobs, contents, flat, ids_of, metrics, write_config


def noise_config():
    """Labels that cannot be learnt, so that an early epoch is the best."""
    rng = np.random.default_rng(0)
    np.savez("noise.npz", x=rng.normal(size=(100, 30)), y=rng.integers(0, 2, 100))
    Path("m.py").write_text("from reshuffle.template.model import build")
    data = {"format": "arrays", "path": "noise.npz", "label": "y", "split": {"seed": 5}}
    model = {"name": "m.py:build", "options": {"blocks": 1}}
    return write_config(data=data, model=model, train={"epochs": 3, "learning_rate": 0.003, "checkpoint_every": 4})


def damage_each_file(names):
    """Run every command on every damage, in this process, and print what came of it."""

    def command(line):
        with pytest.raises(SystemExit) as leaving:
            main(line.split())
        return leaving.value.code or 0

    def outcome():
        found = metrics()
        found["epochs"] = [epoch | {"train_seconds": None} for epoch in found["epochs"]]
        files = [*Path("run").glob("[!.]*.*"), *Path("run/seen").iterdir()]
        return found, {path.name: path.read_bytes() for path in files if path.stem != "metrics"}

    assert command("train --config config.yaml --run-dir run") == 0
    shutil.copytree("run", "sound")
    assert command("predict --run run --data noise.npz --output out.csv") == 0
    predictions = Path("out.csv").read_text()
    more = "train --config config.yaml --run-dir run --set train.epochs=4"
    assert command(more) == 0
    extended = outcome()
    assert extended[0]["best_epoch"] < 2
    assert extended[1].keys() == {
        "run.json",
        "config.yaml",
        "preprocessing.json",
        "model.keras",
        "model.py",
        "0.hashes",
    }
    for name in names:
        for cut in (False, True):
            shutil.rmtree("run")
            shutil.rmtree("saved", ignore_errors=True)
            Path("out.csv").unlink(missing_ok=True)
            shutil.copytree("sound", "run")
            for path in Path("run").glob(name):
                content = path.read_bytes()
                path.unlink()
                if cut:  # at the end of a line, where YAML stays valid
                    path.write_bytes(content[: content.rfind(b"\n", 0, len(content) // 2) + 1])
            before = contents("run")
            lines = ["predict --data noise.npz --output out.csv", "order", *["export --output saved"] * cut]
            codes = [command(f"{line} --run run") for line in lines]
            assert contents("run") == before
            assert codes[0] or Path("out.csv").read_text() == predictions
            codes.append(command("evaluate --run run"))
            assert set(codes) <= {0, 2}
            assert (command(more), outcome()) == (0, extended), (name, cut)


FILES = "run.json config.yaml preprocessing.json metrics.json model.keras model.py checkpoints/* tensorboard/ev* seen/*"


def test_every_file_missing_or_cut_short_is_restored_or_refused_by_every_command(reshuffle):
    noise_config()
    importing = f"import runpy, sys; sys.path.insert(0, {str(ROOT)!r})"
    reshuffle(script=f"{importing}; runpy.run_path({__file__!r})['damage_each_file']({FILES.split()})")
    kept = {path.name for path in Path("sound").iterdir()} - {".lock"}
    assert kept == {name.partition("/")[0] for name in FILES.split()}


def small(**train):
    return {"data": {"path": blobs(), "label": "y"}, "model": {"units": [4]}, "train": {"epochs": 1} | train}


def test_the_best_model_outlives_the_loss_of_all_that_says_so():
    best = train(config := noise_config(), run_dir="run", quiet=True).metrics["best_epoch"]
    model = Path("run/model.keras").read_bytes()
    assert best < 2
    shutil.rmtree("run/checkpoints")
    Path("run/metrics.json").unlink()
    assert train(config, run_dir="run", quiet=True).metrics["best_epoch"] == best
    assert (Path("run/model.keras").read_bytes(), read_record(Path("run/model.keras")).epoch) == (model, best)


@pytest.mark.parametrize("text", ["{}", "[1]", "mine", '{"version": 1}', '{"version": 2}', '{"version": "a"}'])
def test_a_run_json_of_the_users_does_not_make_their_folder_a_run(text):
    Path("mine").mkdir()
    for name in ("run.json", "config.yaml", "metrics.json"):
        Path("mine", name).write_text(text)
    with pytest.raises(UserError, match="is not a run folder"):
        train(small(), run_dir="mine")
    assert [path.read_text() for path in Path("mine").iterdir()] == [text] * 3


@pytest.mark.parametrize("name", ["config.yaml", "metrics.json", "model.py", "preprocessing.json"])
def test_a_file_of_the_users_is_not_overwritten_beside_a_real_run_json(name):
    config = load_config(noise_config())
    RunFolder(Path("mine")).begin(config, DataModule(config.data))
    Path("mine", name).write_text('{"seed": 0}')
    before = contents("mine")
    with pytest.raises(UserError, match=f"{name}: is not what this run wrote"):
        train(config, run_dir="mine", quiet=True)
    assert contents("mine") == before


def test_a_key_left_unset_keeps_the_runs_value_and_one_that_is_set_must_agree():
    config = small(optimizer={"name": "sgd", "momentum": 0.5}, learning_rate=0.1)
    config["data"] |= {"batch_size": 7, "split": {"seed": 3}}
    first = train(config, run_dir="run", quiet=True).config
    bare = {"data": {"path": "blobs.csv", "label": "y"}, "train": {"epochs": 2}}
    resumed = train(bare, run_dir="run", quiet=True)
    assert len(resumed.metrics["epochs"]) == 2
    assert Predictor("run").config.as_yaml() == first.as_yaml().replace("  epochs: 1", "  epochs: 2")
    for override, change in {"data.batch_size=32": "was 7, is 32", "train.optimizer=sgd": "was 0.5, is None"}.items():
        with pytest.raises(UserError, match=rf"(?s)train\.init_from.*{change}"):
            train(bare, overrides=[override], run_dir="run")
    Path("run/config.yaml").write_text(resumed.config.as_yaml().replace("seed: 3", "seed: 4"))
    with pytest.raises(UserError, match=r"data\.split\.seed: was 3, is 4"):
        Predictor("run")


def test_init_from_starts_with_a_runs_best_weights_and_its_preprocessing():
    first = train(small(epochs=3, learning_rate=0.05), run_dir="first", quiet=True)
    expected, fitted = first.predict("blobs.csv").probabilities, Path("first/preprocessing.json").read_text()
    config = small(init_from="first", learning_rate=1e-12) | {"seed": 1}
    config["data"]["split"] = {"validation": 0.6, "seed": 9}  # which would fit another scaling
    with pytest.raises(UserError, match=r"train\.init_from: .*does not fit this model"):
        train(config | {"model": {"units": [5]}}, run_dir="second", quiet=True)
    train(config, run_dir="second", quiet=True)
    shutil.rmtree("first")
    second = train(config, overrides=["train.epochs=2"], run_dir="second", quiet=True)
    assert json.loads(Path("second/preprocessing.json").read_text()) == json.loads(fitted)
    np.testing.assert_allclose(second.predict("blobs.csv").probabilities, expected, atol=1e-6)


def test_init_from_on_the_same_file_validates_on_no_example_that_the_weights_have_seen():
    config = small()
    config["data"]["split"] = {"validation": 0.4, "seed": 9}
    first = train(config, run_dir="first", quiet=True).folder.open_data()
    second = train(small(init_from="first"), run_dir="second", quiet=True).folder.open_data()
    assert ids_of(second, "validation") == ids_of(first, "validation")


def test_init_from_on_a_changed_file_holds_out_no_seen_example_even_once_the_first_run_is_gone():
    config, first = small(init_from="first"), train(small(), run_dir="first", quiet=True).folder.open_data()
    header, *lines = Path("blobs.csv").read_text().splitlines()
    trained = {lines[row] for row in flat(ids_of(first))}
    lines = ["0.5,0.5,0", "0.25,0.5,1", *lines[5:]]
    Path("blobs.csv").write_text("\n".join([header, *lines]))
    shutil.copytree("first", "damaged")
    Path("damaged/seen/0.hashes").write_bytes(Path("first/seen/0.hashes").read_bytes()[:-8])
    with pytest.raises(UserError, match="has no record of its examples"):
        train(config, overrides=["train.init_from=damaged"], quiet=True)
    train(config, run_dir="second", quiet=True)
    shutil.rmtree("first")
    second = train(config, overrides=["train.epochs=2"], run_dir="second", quiet=True)
    validated = flat(ids_of(RunFolder(Path("second")).open_data(), "validation"))
    assert len(validated) == second.metrics["examples"]["validation"] > 10
    assert not trained & {lines[row] for row in validated}


FULL_DISK = """
import resource
from reshuffle.cli import main
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
main(["export", "--run", "run", "--output", "out/saved"])
"""


def test_an_export_that_runs_out_of_space_says_so_and_leaves_nothing(reshuffle):
    train(small() | {"model": {"units": [64, 32]}}, run_dir="run", quiet=True)
    for limit in (4_000, 16_000):  # too little for the variables, and for the graph
        assert "could not be written" in reshuffle(script=FULL_DISK.format(limit=limit), code=2)
        assert not list(Path("out").iterdir())
