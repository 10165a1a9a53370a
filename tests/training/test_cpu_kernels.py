"""The kernels that an engine swaps in on a CPU must compute what Keras's own layers do."""

import numpy as np
import pytest

from reshuffle.models.config import ModelConfig
from reshuffle.spec import DataSpec, InputSpec
from tests.tools import ROOT, classes, metrics, write_config

MASK = InputSpec("numbers_mask", "mask", (None,), True)
SPECS = {
    "windows": DataSpec((InputSpec("numbers", "numbers", (6, 2), True),), classes(3), aligned=True),
    "varying": DataSpec((InputSpec("numbers", "numbers", (None, 2), True), MASK), classes(3), aligned=True),
    "each": DataSpec((InputSpec("numbers", "numbers", (None, 2), True), MASK), classes(3), True, aligned=True),
    "pictures": DataSpec((InputSpec("pixels", "pixels", (13, 16, 3)),), classes(3)),
}


def assert_tuning_changes_nothing(engine, data, **keys):
    """Compare outputs, and the weights after a step of plain gradient descent."""
    import keras

    from reshuffle.models.registry import build_model

    spec, config, rng = SPECS[data], ModelConfig(units=[4, 3], **keys), np.random.default_rng(0)
    stock, tuned = build_model(spec, config), build_model(spec, config)
    weights = [rng.normal(0, 0.4, weight.shape).astype("f4") for weight in stock.weights]  # no bias is 0
    before = [set(vars(layer)) for layer in tuned._flatten_layers()]
    engine.tune(tuned, config, spec)
    assert before != [set(vars(layer)) for layer in tuned._flatten_layers()]

    x = rng.normal(size=(7, *(side or 6 for side in spec.inputs[0].shape))).astype("f4")
    mask = np.arange(6) < np.array([[1], [6], [3], [2], [5], [6], [4]])
    x = {"numbers": x * mask[..., None], "numbers_mask": mask} if MASK in spec.inputs else x
    counted = mask if spec.labels_each else np.ones(7, bool)
    y, found = rng.integers(0, 3, counted.shape), []
    for model in (stock, tuned):
        model.set_weights(weights)
        outputs = np.asarray(model(x))[counted]
        model.compile(keras.optimizers.SGD(1.0), "sparse_categorical_crossentropy", jit_compile=False, run_eagerly=True)
        model.train_on_batch(x, y, counted.astype("f4"))
        found.append([outputs, *model.get_weights()])
    for theirs, ours in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
    assert not np.allclose(found[1][1], weights[0], atol=1e-4)


@pytest.mark.parametrize(
    ("data", "parts", "keys"),
    [
        ("windows", 2, {"name": "lstm"}),
        ("windows", 1, {"name": "lstm", "bidirectional": True}),
        ("varying", 3, {"name": "lstm"}),
        ("varying", 1, {"name": "lstm", "bidirectional": True}),
        ("each", 1, {"name": "lstm", "bidirectional": True}),
        ("pictures", 1, {"name": "cnn"}),
        ("pictures", 4, {"name": "cnn"}),
    ],
)
def test_on_tensorflow(data, parts, keys):
    from reshuffle.training.backends.tensorflow import TensorFlowEngine

    engine = TensorFlowEngine(parts)
    engine.has_gpu = False
    assert_tuning_changes_nothing(engine, data, **keys)


@pytest.mark.parametrize("each_backend", ["jax"], indirect=True)
def test_on_jax(each_backend):
    each_backend(
        script=f"""
import sys; sys.path.append({str(ROOT)!r})
from reshuffle.training.backends.jax import JaxEngine
from tests.training.test_cpu_kernels import assert_tuning_changes_nothing
assert_tuning_changes_nothing(JaxEngine(), "pictures", name="cnn")
"""
    )


@pytest.mark.parametrize("model", ["{name: cnn, units: [4], dropout: 0.2}", "{name: lstm, units: [4], dropout: 0.2}"])
def test_eight_cores_repeat_their_weights(reshuffle, model):
    rng = np.random.default_rng(0)
    np.savez("a.npz", x=rng.normal(size=(1000, 8, 8)).astype("f4"), y=rng.integers(0, 3, 1000))
    config = write_config(data={"format": "arrays", "path": "a.npz", "label": "y", "batch_size": 128})
    for run in ("first", "second", "third"):
        arguments = reshuffle.training(config, f"model={model}", "train.epochs=3", run=run)
        pretend = "import os; os.sched_getaffinity = lambda _: range(8)"
        reshuffle(script=f"{pretend}\nfrom reshuffle.cli import main\nmain({arguments!r})")
    assert len({metrics(run)["weights_digest"] for run in ("first", "second", "third")}) == 1
