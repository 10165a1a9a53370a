import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from reshuffle.monitoring.audit.replay import Replay
from tests.monitoring.board.runs import logged_hparams
from tests.tools import CONFIGS, blobs, metrics, module, write_config, write_csv


def blob_config(**train):
    return write_config(data={"path": blobs(), "label": "y"}, model={"units": [8]}, train={"epochs": 3} | train)


def test_penguins_train_well_and_leave_a_whole_run(each_backend):
    output = each_backend.train(CONFIGS / "penguins.yaml")
    found = metrics()
    assert found["examples"] == {"train": 275, "validation": 69, "test": 0}
    assert found["validation"]["accuracy"] > 0.95
    assert [epoch["epoch"] for epoch in found["epochs"]] == list(range(10))
    assert len({epoch["order_digest"] for epoch in found["epochs"]}) == 10
    assert {"config.yaml", "model.keras", "checkpoints", "tensorboard"} <= {path.name for path in Path("run").iterdir()}
    assert "tensorboard --logdir run" in output
    assert "Warning" not in output


def test_the_same_command_gives_the_same_weights_and_another_seed_does_not(each_backend):
    for run, seed in {"a": 0, "b": 0, "c": 1}.items():
        each_backend.train(blob_config(), f"seed={seed}", "model.dropout=0.2", run=run)
    assert metrics("a")["weights_digest"] == metrics("b")["weights_digest"] != metrics("c")["weights_digest"]
    data = module(path="blobs.csv")
    assert [epoch["order_digest"] for epoch in metrics("a")["epochs"]] == [
        Replay.of_split(data).audit(n, None).digest for n in range(3)
    ]


def test_hyperparameters_are_the_main_keys_and_the_changed_ones(reshuffle):
    reshuffle.train(blob_config(clip_norm=2, epochs=1), "data.split.validation=0")
    logged = logged_hparams("run/tensorboard")
    assert (logged["data.shuffle"], logged["train.clip_norm"]) == ("examples", 2)
    assert not {"data.path", "data.encoding"} & set(logged)


def test_one_class_is_refused_rather_than_scored_as_perfect(reshuffle):
    config = write_config(data={"path": blobs(classes=1), "label": "y"})
    assert 'Every example has the label "0"' in reshuffle.train(config, code=2)


def test_a_run_that_never_begins_leaves_no_folder(reshuffle):
    assert "cnn needs images" in reshuffle("train", "--config", blob_config(), "--set", "model.name=cnn", code=2)
    assert not list(Path("runs").iterdir())


STOCK = """
import json, keras, numpy as np
from reshuffle import DataModule
data = DataModule.from_config("config.yaml")
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(8, "relu"), keras.layers.Dense(3, "softmax")])
model.compile(keras.optimizers.SGD(0.3), "sparse_categorical_crossentropy", metrics=["accuracy"])
history = data.fit(model, epochs=3, verbose=0).history
import sys; sys.modules["reshuffle"] = None
saved = keras.models.load_model("run/model.keras")
for ours, theirs in zip(saved.get_weights(), model.get_weights(), strict=True):
    np.testing.assert_allclose(ours, theirs, atol=1e-5)
print(json.dumps(history))
"""


def test_our_loop_learns_what_a_stock_fit_learns_short_batch_and_all(reshuffle):
    data = {"path": blobs(), "label": "y", "batch_size": 23}
    reshuffle.train(
        write_config(data=data, model={"units": [8]}, train={"epochs": 3, "optimizer": "sgd", "learning_rate": 0.3})
    )
    done = subprocess.run([sys.executable, "-c", STOCK], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    history, epochs = json.loads(done.stdout), metrics()["epochs"]
    for name in ("loss", "accuracy"):
        assert [epoch[name] for epoch in epochs] == pytest.approx(history[name], abs=1e-5)
        assert [epoch["validation"][name] for epoch in epochs] == pytest.approx(history[f"val_{name}"], abs=1e-5)


def test_regression_is_scored_in_the_labels_own_units(each_backend):
    x = np.random.default_rng(0).normal(size=400)
    data = {"path": write_csv("t.csv", x=x, y=5e6 + 2e4 * x), "label": "y", "task": "regression"}
    each_backend.train(write_config(data=data, train={"optimizer": "sgd", "learning_rate": 0.03}))
    scores = metrics()["validation"]
    assert 10 < scores["mae"] < 0.1 * 2e4
    assert scores["loss"] == pytest.approx(scores["rmse"] ** 2, rel=1e-3)


def noise_config(**train):
    """Labels that cannot be learnt, so that validation gets worse."""
    rng = np.random.default_rng(0)
    np.savez("noise.npz", x=rng.normal(size=(100, 30)), y=rng.integers(0, 2, 100))
    data = {"format": "arrays", "path": "noise.npz", "label": "y", "test_path": "noise.npz"}
    return write_config(data=data, train={"epochs": 30, "learning_rate": 0.01} | train)


def test_patience_stops_the_run_a_plateau_lowers_the_rate_and_the_best_model_stays(each_backend):
    each_backend.train(noise_config(patience=5, schedule={"name": "plateau", "patience": 2, "factor": 0.1}))
    found = metrics()
    losses, best = [epoch["validation"]["loss"] for epoch in found["epochs"]], found["best_epoch"]
    assert (best, len(losses)) == (np.argmin(losses), best + 6)
    assert [epoch["learning_rate"] for epoch in found["epochs"][best:]] == pytest.approx(
        [1e-2] * 3 + [1e-3] * 2 + [1e-4]
    )
    assert found["validation"]["loss"] == min(losses)
    assert f"{found['test']['loss']:#.4g}" in each_backend("evaluate", "--run", "run")


def test_any_optimizer_loss_metric_and_callback_by_name(each_backend):
    train = {
        "epochs": 4,
        "optimizer": {"name": "adamw", "weight_decay": 0.01},
        "clip_norm": 1,
        "schedule": {"name": "cosine", "warmup_epochs": 2},
        "loss": {"name": "categorical_crossentropy", "label_smoothing": 0.1},
        "metrics": ["auc", {"name": "F1Score", "average": "macro"}],
        "monitor": "auc",
        "learning_rate": 0.05,
        "precision": "mixed_float16",
        "callbacks": [
            {"name": "CSVLogger", "filename": "log.csv"},
            {"name": "ModelCheckpoint", "filepath": "m.keras"},
        ],
    }
    each_backend.train(write_config(data={"path": blobs(classes=2), "label": "y"}, train=train))
    found = metrics()
    assert [epoch["learning_rate"] for epoch in found["epochs"]] == pytest.approx([0.025, 0.05, 0.025, 0], abs=1e-6)
    assert found["validation"]["auc"] == max(epoch["validation"]["auc"] for epoch in found["epochs"]) > 0.9
    assert found["validation"]["F1Score"] > 0.8
    assert len(Path("log.csv").read_text().splitlines()) == 5
    assert Path("m.keras").exists()


@pytest.mark.parametrize("setting", ["train.class_weight=balanced", "data.shuffle=balanced", "seed=0"])
def test_a_rare_class_is_learnt_only_when_the_classes_are_evened(reshuffle, setting):
    y = (np.arange(3000) % 30 == 0).astype(int)
    write_csv("t.csv", x=np.random.default_rng(0).normal(y * 1.2), y=y)
    data = {"path": "t.csv", "label": "y", "test_path": "t.csv", "split": {"validation": 0}}
    reshuffle.train(write_config(data=data, train={"epochs": 3, "metrics": ["recall"]}), setting)
    assert (metrics()["test"]["recall"] > 0.6) == (setting != "seed=0")


def test_badly_mixed_batches_are_named_once(reshuffle):
    output = reshuffle.train(blob_config(), "data.shuffle=batches", "data.batch_size=10", "data.split.validation=0")
    assert output.count("badly mixed") == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("train.optimizer=sgd train.learning_rate=1e30", r"became nan .* in epoch 0.* train\.learning_rate"),
        ("train.optimizer=adma", r'train\.optimizer: Keras has no "adma"\. Did you mean "Adam'),
        ("train.optimizer.beta=1 train.optimizer.name=adam", r"train\.optimizer: adam refused its arguments"),
        ("train.monitor=acc", 'no score is named "acc"'),
        ("model.name=cnn", "cnn needs images"),
        ("model.augment=[RandomFlip]", "applies only to images"),
        ("data.label=z", r'blobs\.csv.*"z"'),
        ("data.path=gone.csv", r"gone\.csv: no such file"),
    ],
)
def test_a_mistake_is_named_without_a_traceback(reshuffle, settings, message):
    assert re.search(message, reshuffle.train(blob_config(), *settings.split(), code=2))


def test_a_folder_of_the_users_is_never_written_to(reshuffle):
    Path("run").mkdir()
    Path("run/config.yaml").write_text("mine")
    assert "is not a run folder" in reshuffle.train(blob_config(), code=2)
    assert [(path.name, path.read_text()) for path in Path("run").iterdir()] == [("config.yaml", "mine")]


def test_runs_with_no_folder_given_get_one_each(reshuffle):
    jobs = [{"arguments": ["train", "--config", blob_config(epochs=1)]}] * 2
    assert [code for code, _ in reshuffle.together(jobs)] == [0, 0]
    assert len(list(Path("runs").glob("config-*/model.keras"))) == 2


@pytest.mark.parametrize(
    ("name", "score", "bound"),
    [("digits", "accuracy", 0.95), ("vowels", "accuracy", 0.85), ("temperatures", "mae", 0.4)],
)
def test_each_bundled_config_scores_what_it_promises(reshuffle, name, score, bound):
    output = reshuffle.train(CONFIGS / f"{name}.yaml")
    assert (metrics()["validation"][score] > bound) == (score == "accuracy")
    assert "UserWarning" not in output
