from pathlib import Path

import numpy as np
import pytest

from tests.tools import blobs, metrics, walks, write_config, write_csv


def classifier(**train):
    train = {"epochs": 3, "learning_rate": 0.03} | train
    return write_config(data={"path": blobs(), "label": "y"}, model={"units": [8]}, train=train)


def regressor(**train):
    x = np.random.default_rng(0).normal(size=100)
    return write_config(data={"path": write_csv("t.csv", x=x, y=x), "label": "y", "task": "regression"}, train=train)


def test_a_metric_of_the_users_is_monitored_in_its_own_direction(reshuffle):
    Path("m.py").write_text("from keras import metrics\nclass Off(metrics.MeanAbsoluteError): pass")
    reshuffle.train(regressor(epochs=3, metrics=["m.py:Off"], monitor="Off"))
    scores = [epoch["validation"]["Off"] for epoch in metrics()["epochs"]]
    assert metrics()["best_epoch"] == np.argmin(scores) != np.argmax(scores)


def test_keras_callbacks_can_monitor_any_score_and_no_metric_is_lost(reshuffle):
    top = [{"name": "SparseTopKCategoricalAccuracy", "k": k} for k in (1, 3)]
    stopping = {"name": "EarlyStopping", "monitor": "val_accuracy", "min_delta": 2}
    reshuffle.train(classifier(callbacks=[stopping], metrics=[*top, {"name": "MeanIoU", "num_classes": 3}]))
    scores = metrics()["validation"]
    assert len(metrics()["epochs"]) == 2
    assert (scores[top[0]["name"]], scores[top[0]["name"] + "_2"]) == (scores["accuracy"], 1)
    assert 0 < scores["MeanIoU"] <= scores["accuracy"]


def test_a_callback_saves_a_model_that_plain_keras_opens_though_quicker_layers_ran(reshuffle):
    np.savez("a.npz", x=np.random.default_rng(0).integers(0, 256, (80, 6, 6), "u1"), y=np.arange(80) % 2)
    train = {"epochs": 1, "callbacks": [{"name": "ModelCheckpoint", "filepath": "saved.keras"}]}
    model = {"name": "cnn", "units": [2], "augment": ["RandomFlip"]}
    reshuffle.train(write_config(data={"format": "arrays", "path": "a.npz", "label": "y"}, model=model, train=train))
    reshuffle(
        script="""
import keras, numpy as np
saved, best = (keras.models.load_model(path) for path in ("saved.keras", "run/model.keras"))
assert all(type(layer).__module__.startswith("keras.") for layer in saved.layers + best.layers)
np.testing.assert_array_equal(saved(np.ones((1, 6, 6))), best(np.ones((1, 6, 6))))
"""
    )


def test_metrics_that_make_their_variables_late_are_checkpointed_whole(each_backend):
    each_backend.train(regressor(epochs=1, learning_rate=0.01, metrics=["R2Score", "PearsonCorrelation"]))
    assert 0 < metrics()["validation"]["R2Score"] < metrics()["validation"]["PearsonCorrelation"]
    with np.load(max(Path("run/checkpoints").iterdir())) as saved:
        assert any(name.startswith("variables/scores/") and "squared_sum" in name for name in saved)


def test_a_moving_average_is_scored_and_does_not_disturb_training(each_backend):
    each_backend.train(classifier(), run="plain")
    each_backend.train("config.yaml", "train.optimizer={name: adam, use_ema: true}")
    assert metrics()["epochs"][-1]["loss"] == pytest.approx(metrics("plain")["epochs"][-1]["loss"], abs=1e-5)
    assert metrics()["validation"]["loss"] > metrics("plain")["validation"]["loss"] + 0.05


@pytest.mark.parametrize(
    ("make", "train", "message"),
    [
        (classifier, {"metrics": [{"name": "Precision", "class_id": 7}]}, "train.metrics: Precision fails"),
        (classifier, {"schedule": {"name": "cosine"}, "callbacks": ["ReduceLROnPlateau"]}, "Remove one"),
        (classifier, {"schedule": {"name": "plateau", "floor": 0.5}}, "must not be above"),
        (regressor, {"loss": "sparse_categorical_crossentropy"}, "needs classes"),
        (regressor, {"metrics": ["accuracy"]}, "needs classes"),
    ],
)
def test_controls_that_cannot_work_are_refused(reshuffle, make, train, message):
    assert message in reshuffle.train(make(**train), code=2)


SUBCLASS = """
import keras, numpy as np
class Net(keras.Model):
    def __init__(self, spec):
        super().__init__()
        self.projection, self.top = np.random.normal(size=(2, 16)), keras.layers.Dense(spec.classes, "softmax")
    def call(self, x):
        return self.top(keras.ops.matmul(x, self.projection.astype("f4")))
def build(spec):
    return Net(spec)
"""


def test_a_subclass_with_no_config_and_a_random_constant_is_the_same_model_everywhere(reshuffle):
    Path("m.py").write_text(SUBCLASS)
    model, train = {"name": "m.py:build"}, {"learning_rate": 0.05}
    reshuffle.train(write_config(seed=3, data={"path": blobs(), "label": "y"}, model=model, train=train))
    assert metrics()["validation"]["accuracy"] > 0.8
    assert f"{metrics()['validation']['accuracy']:.2%}" in reshuffle("evaluate", "--run", "run")


def test_a_model_whose_own_step_would_be_ignored_is_refused(reshuffle):
    Path("m.py").write_text(SUBCLASS.replace("    def call(", "    def train_step(self, data): pass\n    def call("))
    config = write_config(data={"path": blobs(), "label": "y"}, model={"name": "m.py:build"})
    assert "its train_step would never be called" in reshuffle.train(config, code=2)


def test_a_stateful_model_that_would_read_padding_is_not_exported(reshuffle):
    Path("m.py").write_text("""
import keras
from reshuffle.models.parts import make_inputs, make_model, step_mask
def build(spec, masked):
    inputs, layer = make_inputs(spec), keras.layers.GRU(4, stateful=spec.stateful_rows is not None)
    mask = step_mask(spec.inputs[0], inputs) if masked else None
    return make_model(spec, inputs, layer(inputs["numbers"], mask=mask))
""")
    data = {"path": walks(), "label": "y", "shuffle": "stateful", "sequence": {"id": "id", "time": "t", "window": 3}}
    for run, code in {"true": 0, "false": 2}.items():
        reshuffle.train(
            write_config(data=data, model={"name": "m.py:build"}, train={"epochs": 1}),
            f"model.options.masked={run}",
            run=run,
        )
        output = reshuffle("export", "--run", run, "--output", f"saved-{run}", code=code)
    assert "depends on padding" in output
