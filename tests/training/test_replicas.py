import json
import re
import signal
import socket
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from reshuffle import Predictor
from reshuffle.errors import UserError
from reshuffle.training import backends
from reshuffle.training.config import TrainConfig
from tests.tools import QUICK_COMPILING, blobs, metrics, walks, write_config, write_csv


def on_workers(reshuffle, count, *overrides, run="run", faults=(), before=()):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]}
    for each in sockets:
        each.close()
    jobs = [
        {
            "arguments": reshuffle.training("config.yaml", "train.strategy=multi_worker", *overrides, run=run),
            "env": {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": rank}})},
            "fault": dict(faults).get(rank),
        }
        for rank in range(count)
    ]
    for rank, script in dict(before).items():
        jobs[rank]["script"] = f"{script}\nfrom reshuffle.cli import main\nmain({jobs[rank]['arguments']!r})"
    return reshuffle.together(jobs)


def uneven(**model):
    """97 examples in batches of 6: the last has one, so most replicas get only padding. Of 4 workers, one has
    nothing to test."""
    data = {"path": blobs(count=121), "test_path": blobs("test.csv", count=3), "label": "y", "batch_size": 6}
    return write_config(
        data=data, model={"units": [8]} | model, train={"epochs": 3, "optimizer": "sgd", "learning_rate": 0.1}
    )


def assert_alike(run, other):
    for ours, theirs in zip(metrics(run)["epochs"], metrics(other)["epochs"], strict=True):
        assert ours["order_digest"] == theirs["order_digest"]
        assert ours["validation"] == pytest.approx(theirs["validation"], abs=1e-5)
        assert (ours["loss"], ours["accuracy"]) == pytest.approx((theirs["loss"], theirs["accuracy"]), abs=1e-5)
    assert (metrics(run)["test"] or {}) == pytest.approx(metrics(other)["test"] or {}, abs=1e-5)


def test_any_number_of_replicas_learns_what_one_device_does(reshuffle):
    reshuffle.train(uneven(), run="one")
    assert metrics("one")["examples"]["train"] == 97
    assert "4 x CPU" in reshuffle.train("config.yaml", "train.strategy=mirrored", run="mirrored", devices=4)
    assert_alike("mirrored", "one")
    for count in (2, 4):
        results = on_workers(reshuffle, count, run=f"workers-{count}")
        assert [code for code, _ in results] == [0] * count, results
        assert "epoch 2" not in results[1][1]
        assert_alike(f"workers-{count}", "one")
        assert len(list(Path(f"workers-{count}/tensorboard").glob("*.reshuffle"))) == 1


NORMALISED = """
import keras
from reshuffle.models.parts import make_inputs, make_model

def build(spec):
    inputs = make_inputs(spec)
    hidden = keras.layers.BatchNormalization()(keras.layers.Dense(8, kernel_regularizer="l2")(inputs["numbers"]))
    return make_model(spec, inputs, keras.layers.Dropout(0.3)(hidden))
"""


@pytest.mark.parametrize("each_backend", ["jax"], indirect=True)
@pytest.mark.parametrize("stateful", [False, True])
def test_jax_on_several_devices_learns_what_one_does_and_resumes_on_another_number(each_backend, stateful):
    """Dropout and batch statistics included. Batches of 6 divide among 3 devices and not among 4."""
    Path("m.py").write_text(NORMALISED)
    data, model = {"label": "y", "batch_size": 6}, {"name": "m.py:build"}
    if stateful:
        sequence = {"id": "id", "time": "t", "window": 2, "labels": "each"}
        data |= {"path": walks(lengths=[5, 9, 3, 12, 7, 6, 4, 10] * 2), "sequence": sequence, "shuffle": "stateful"}
        model = {"name": "gru", "units": [3], "dropout": 0.3}
    else:
        x = np.random.default_rng(0).normal(size=121).round(3)
        data |= {"path": write_csv("t.csv", x=x, w=1 + np.arange(121) % 3, y=1 * (x > 0.5)), "weight": "w"}
    train = {"epochs": 2, "optimizer": "sgd", "learning_rate": 0.1, "class_weight": "balanced", "clip_norm": 0.5}
    config = write_config(data=data, model=model, train=train | {"strategy": "mirrored", "checkpoint_every": 3})
    run = partial(each_backend.train, config, env=QUICK_COMPILING)
    run(run="one", devices=1)
    assert "JAX on 3 x CPU" in run(devices=3, fault=("SIGTERM", 1), code=143)
    assert "Resuming at epoch 0" in run(devices=4)
    assert_alike("run", "one")


COUNTING = """
from reshuffle.training.scoring import Scorer

def counted(*arguments, run=Scorer._run):
    arrays = run(*arguments)
    print(f"scored {len(arrays[0])}.")
    return arrays

Scorer._run = counted
"""


def test_workers_share_the_scoring_and_report_the_scores_of_the_saved_model(reshuffle):
    """Each worker has other batch statistics, and the AUC and the threshold are no sums over examples."""
    Path("m.py").write_text(NORMALISED)
    for name, count in (("train", 40), ("validation", 51), ("test", 30)):
        x, noise = np.random.default_rng(count).normal(size=(2, count)).round(3)
        write_csv(f"{name}.csv", x=x, w=1 + np.arange(count) % 3, y=1 * (x > noise))
    data = {"path": "train.csv", "validation_path": "validation.csv", "test_path": "test.csv", "label": "y"}
    train = {"epochs": 2, "learning_rate": 0.3, "threshold": "f1"}
    write_config(data=data | {"weight": "w", "batch_size": 10}, model={"name": "m.py:build"}, train=train)
    results = on_workers(reshuffle, 2, before=dict.fromkeys(range(2), COUNTING))
    assert [re.findall(r"scored (\d+)\.", output) for _, output in results] == [["26", "26", "15"], ["25", "25", "15"]]
    predictor = Predictor("run")
    for split in ("validation", "test"):
        assert 0.5 < metrics()[split]["auc"] < 1
        assert metrics()[split] == pytest.approx(predictor.evaluate(f"{split}.csv"), abs=1e-5)


def test_gradients_are_clipped_and_weights_averaged_as_on_one_device(reshuffle):
    settings = ("train.clip_norm=0.1", "train.optimizer={name: sgd, use_ema: true}")
    reshuffle.train(uneven(), *settings, run="one")
    reshuffle.train("config.yaml", *settings, "train.strategy=mirrored", devices=2)
    assert_alike("run", "one")
    accumulating = ("train.optimizer.gradient_accumulation_steps=2", "train.strategy=mirrored")
    assert "one device only" in reshuffle.train("config.yaml", *accumulating, run="other", devices=2, code=2)


def test_an_overflow_on_any_replica_skips_the_step(reshuffle):
    """One wild label overflows float16 on one replica only, the second as often as the first."""
    x = np.random.default_rng(0).normal(size=200).round(3)
    data = {"path": write_csv("t.csv", x=x, y=np.where(np.arange(200) % 40, x, 40)), "label": "y", "batch_size": 4}
    train = {"epochs": 2, "precision": "mixed_float16", "optimizer": {"name": "sgd", "use_ema": True}}
    config = write_config(data=data | {"task": "regression"}, model={"units": [8]}, train=train)
    reshuffle.train(config, run="one")
    reshuffle.train(config, "train.strategy=mirrored", devices=2)
    for ours, theirs in zip(metrics()["epochs"], metrics("one")["epochs"], strict=True):
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=0.01)
        assert ours["validation"] == pytest.approx(theirs["validation"], rel=0.01)


def test_the_survivor_of_a_killed_worker_says_what_to_do(reshuffle):
    uneven()
    dying = "import os; from reshuffle.training.learner import Learner; Learner.train = lambda *_: os._exit(9)"
    (code, output), _ = on_workers(reshuffle, 2, before={1: dying})
    assert (code, "Traceback" in output) == (2, False), output
    assert "Another worker has stopped" in output


def test_the_gpus_path_repeats_a_cnns_weights_under_deterministic(reshuffle):
    """On the CPU, which refuses the same operations under XLA."""
    np.savez("a.npz", x=np.random.default_rng(0).integers(0, 256, (20, 6, 6), "u1"), y=np.arange(20) % 2)
    config = write_config(data={"format": "arrays", "path": "a.npz", "label": "y"}, model={"name": "cnn", "units": [2]})
    pretend = """
from reshuffle.training.backends.tensorflow import TensorFlowEngine
TensorFlowEngine.has_gpu = property(lambda self: True, lambda self, value: None)
from reshuffle.cli import main
"""
    for run, seed in (("first", 0), ("second", 0), ("other", 1)):
        arguments = reshuffle.training(config, "train.deterministic=true", "train.epochs=1", f"seed={seed}", run=run)
        reshuffle(script=f"{pretend}main({arguments!r})")
    first, second, other = (metrics(run)["weights_digest"] for run in ("first", "second", "other"))
    assert first == second != other


def test_a_job_that_loses_a_worker_restarts_exactly(reshuffle):
    uneven(dropout=0.3)
    on_workers(reshuffle, 2, run="whole")
    killed = on_workers(reshuffle, 2, "train.checkpoint_every=5", faults={1: ("SIGKILL", 6)})
    assert killed[1][0] == -signal.SIGKILL
    assert "Resuming at epoch" in on_workers(reshuffle, 2)[0][1]
    assert metrics()["weights_digest"] == metrics("whole")["weights_digest"]


STOPPING_AFTER_AN_EPOCH = """
import os, signal
from reshuffle.training.loop import Training
Training.end_epoch = lambda *given, end=Training.end_epoch: (end(*given), os.kill(os.getpid(), signal.SIGTERM))
"""


@pytest.mark.parametrize("sequence", [{"window": 2, "labels": "each"}, {"labels": "each"}])
def test_a_run_begun_on_two_workers_resumes_on_one(reshuffle, sequence):
    data = {"path": walks(lengths=[5, 9, 3, 12, 7, 6, 4, 10] * 2), "label": "y", "batch_size": 3}
    data |= {
        "sequence": {"id": "id", "time": "t"} | sequence,
        "shuffle": "stateful" if "window" in sequence else "examples",
    }
    reshuffle.train(write_config(data=data, model={"name": "gru", "units": [3]}, train={"epochs": 2}), run="one")
    stopped = on_workers(reshuffle, 2, "train.checkpoint_every=3", before={1: STOPPING_AFTER_AN_EPOCH})
    assert [code for code, _ in stopped] == [143, 143], stopped
    assert "Resuming at epoch 1, step" in reshuffle.train("config.yaml")
    assert_alike("run", "one")


def test_a_mix_begun_on_two_workers_resumes_on_one(reshuffle):
    data = {"path": [blobs(), blobs("few.csv", count=9)], "mix": [2, 1], "label": "y", "batch_size": 5}
    reshuffle.train(write_config(data=data, model={"units": [4]}, train={"epochs": 2}), run="one")
    stopped = on_workers(reshuffle, 2, "train.checkpoint_every=3", before={1: STOPPING_AFTER_AN_EPOCH})
    assert [code for code, _ in stopped] == [143, 143], stopped
    assert "Resuming at epoch 1, step" in reshuffle.train("config.yaml")
    assert_alike("run", "one")


PROBE = """
import keras
from reshuffle.models.parts import make_inputs, make_model

def build(spec):
    inputs = make_inputs(spec)
    wide = keras.layers.Dense(400, kernel_initializer="zeros", bias_initializer="ones")(inputs["numbers"])
    return make_model(spec, inputs, keras.layers.Dropout(0.5)(wide))
"""


def test_replicas_draw_different_dropout_masks(reshuffle):
    """After one step on one example per replica, a unit is unchanged only if both replicas dropped it."""
    Path("probe.py").write_text(PROBE)
    data = {"path": blobs(count=2, classes=2), "label": "y", "split": {"validation": 0}}
    config = write_config(data=data, model={"name": "probe.py:build"}, train={"epochs": 1, "strategy": "mirrored"})
    reshuffle.train(config, devices=2)
    on_workers(reshuffle, 2, run="workers")
    for run in ("run", "workers"):
        with np.load(max(Path(run, "checkpoints").iterdir())) as saved:
            assert 0.15 < (saved["variables/model/dense/bias.1"] == 1).mean() < 0.35


@pytest.mark.parametrize("text", ["", "{", '{"cluster": {"worker": ["a:1"]}, "task": {"type": "ps", "index": 0}}'])
def test_a_bad_cluster_is_named(monkeypatch, text):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(UserError, match="TF_CONFIG"):
        backends.Cluster.find(TrainConfig(strategy="multi_worker"))


def test_a_gpu_that_cannot_be_used_is_reported(monkeypatch, caplog):
    monkeypatch.setattr(backends, "gpu_is_present", lambda: True)
    if backends.start_engine(TrainConfig()).has_gpu:
        pytest.skip("this machine's GPU works")
    assert "GPU that tensorflow cannot use" in caplog.text
