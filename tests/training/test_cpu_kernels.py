"""The kernels that an engine swaps in on a CPU must compute what Keras's own layers do."""

from functools import partial

import numpy as np
import pytest

from reshuffle.models.config import ModelConfig
from reshuffle.spec import DataSpec, InputSpec
from reshuffle.training.config import TrainConfig
from tests.tools import ROOT, classes, metrics, write_config

MASK = InputSpec("numbers_mask", "mask", (None,), True)
SPECS = {
    "windows": DataSpec((InputSpec("numbers", "numbers", (6, 2), True),), classes(3), aligned=True),
    "varying": DataSpec((InputSpec("numbers", "numbers", (None, 2), True), MASK), classes(3), aligned=True),
    "each": DataSpec((InputSpec("numbers", "numbers", (None, 2), True), MASK), classes(3), True, aligned=True),
    "images": DataSpec((InputSpec("pixels", "pixels", (13, 16, 3)),), classes(3)),
}


def assert_tuning_changes_nothing(engine, data, **keys):
    """Compare outputs and gradients."""
    import keras

    from reshuffle.models.layers import StandIn
    from reshuffle.models.registry import build_model

    spec, config, rng = SPECS[data], ModelConfig(units=[4, 3], **keys), np.random.default_rng(0)
    stock = build_model(spec, config)
    network = engine.accelerated(stock, config, spec)
    assert any(isinstance(layer, StandIn) for layer in network.layers)
    stock.set_weights([rng.normal(0, 0.4, weight.shape).astype("f4") for weight in stock.weights])  # no bias is 0

    x = rng.normal(size=(7, *(side or 6 for side in spec.inputs[0].shape))).astype("f4")
    mask = np.arange(6) < np.array([[1], [6], [3], [2], [5], [6], [4]])
    x = {"numbers": x * mask[..., None], "numbers_mask": mask} if MASK in spec.inputs else x
    counted = mask if spec.labels_each else np.ones(7, bool)
    y, found = rng.integers(0, 3, counted.shape), []
    for call in (stock, partial(engine.in_parts, network)):

        def forward(call=call):
            outputs = call(keras.tree.map_structure(keras.ops.convert_to_tensor, x))
            return keras.ops.sum(keras.losses.sparse_categorical_crossentropy(y, outputs) * counted), outputs

        gradients, outputs = engine.gradients(forward, stock.trainable_variables, stock.variables)
        found.append([np.asarray(outputs)[counted], *gradients])
    for theirs, ours in zip(*found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5)
        assert np.abs(ours).max() > 1e-4


@pytest.mark.parametrize(
    ("data", "parts", "keys"),
    [
        ("windows", 2, {"name": "lstm"}),
        ("windows", 1, {"name": "lstm", "bidirectional": True}),
        ("varying", 3, {"name": "lstm"}),
        ("varying", 1, {"name": "lstm", "bidirectional": True}),
        ("each", 1, {"name": "lstm", "bidirectional": True}),
        ("images", 1, {"name": "cnn"}),
        ("images", 4, {"name": "cnn"}),
    ],
)
def test_on_tensorflow(data, parts, keys):
    from reshuffle.training.backends.tensorflow import TensorFlowEngine

    engine = TensorFlowEngine(TrainConfig(), parts)
    engine.has_gpu = False
    assert_tuning_changes_nothing(engine, data, **keys)


@pytest.mark.parametrize("each_backend", ["jax"], indirect=True)
def test_on_jax(each_backend):
    each_backend(
        script=f"""
import sys; sys.path.append({str(ROOT)!r})
from reshuffle.training.backends.jax import JaxEngine
from tests.training.test_cpu_kernels import TrainConfig, assert_tuning_changes_nothing
assert_tuning_changes_nothing(JaxEngine(TrainConfig()), "images", name="cnn")
"""
    )


@pytest.mark.parametrize("model", ["{name: cnn, units: [4], dropout: 0.2}", "{name: lstm, units: [4], dropout: 0.2}"])
def test_eight_cores_repeat_their_weights(reshuffle, model):
    rng = np.random.default_rng(0)
    np.savez("a.npz", x=rng.normal(size=(1000, 8, 8)).astype("f4"), y=rng.integers(0, 3, 1000))
    config = write_config(data={"format": "arrays", "path": "a.npz", "label": "y", "batch_size": 128})
    for run in ("first", "second", "third"):
        arguments = reshuffle.training(config, f"model={model}", "train.epochs=3", run=run)
        pretend = "from reshuffle.training import backends; backends.count_cores = lambda: 8"
        reshuffle(script=f"{pretend}\nfrom reshuffle.cli import main\nmain({arguments!r})")
    assert len({metrics(run)["weights_digest"] for run in ("first", "second", "third")}) == 1
