"""The kernels that an engine swaps in on a CPU must compute what Keras's own layers do."""

from functools import partial

import numpy as np
import pytest

from reshuffle.models.config import ModelConfig
from reshuffle.spec import DataSpec, InputSpec
from reshuffle.training.config import TrainConfig
from tests.tools import classes, metrics, write_config

MASK = InputSpec("numbers_mask", "mask", (None,), True)
WINDOWS, VARYING = (InputSpec("numbers", "numbers", (length, 2), True) for length in (6, None))
SPECS = {
    "rows": DataSpec((InputSpec("numbers", "numbers", (4,)),), classes(3)),
    "windows": DataSpec((WINDOWS,), classes(3), aligned=True),
    "carried": DataSpec((WINDOWS,), classes(3), True, aligned=True, stateful_rows=7),
    "varying": DataSpec((VARYING, MASK), classes(3), aligned=True),
    "each": DataSpec((VARYING, MASK), classes(3), True, aligned=True),
    "images": DataSpec((InputSpec("pixels", "pixels", (13, 16, 3)),), classes(3)),
}
RECURRENT = [
    ("carried", {"name": "lstm", "units": [3]}),
    ("varying", {"name": "lstm", "bidirectional": True}),
    ("windows", {"name": "gru", "units": [3]}),
    ("each", {"name": "gru", "bidirectional": True, "units": [3]}),
]


def assert_stand_ins_change_nothing(engine, kind, data, keys, compiled=lambda function: function):
    """Compare outputs, carried states and gradients with those of Keras's own layers."""
    import keras

    from reshuffle.models.registry import build_model, state_variables

    spec, config, rng = SPECS[data], ModelConfig(**{"units": [8, 3]} | keys), np.random.default_rng(0)
    stock = build_model(spec, config)
    network = engine.accelerated(stock, config, spec)
    assert kind in [type(layer).__name__ for layer in network.layers]
    stock.set_weights([rng.normal(0, 0.4, weight.shape).astype("f4") for weight in stock.weights])  # no bias is 0
    carried = state_variables(stock)
    first = [rng.normal(size=state.shape).astype("f4") for state in carried]

    x = rng.normal(size=(7, *(side or 6 for side in spec.inputs[0].shape))).astype("f4")
    x[0] = 1  # which ties the values in each pool
    mask = np.arange(6) < np.array([[1], [6], [3], [2], [5], [6], [4]])
    x = {"numbers": x * mask[..., None], "numbers_mask": mask} if MASK in spec.inputs else x
    counted = mask if spec.labels_each else np.ones(7, bool)
    y = rng.integers(0, 3, counted.shape)

    def results(call):
        def forward():
            engine.write(carried, first)
            outputs = call(keras.tree.map_structure(keras.ops.convert_to_tensor, x))
            loss = keras.ops.sum(keras.losses.sparse_categorical_crossentropy(y, outputs) * counted)
            return loss, [outputs * counted[..., None], *(state * 1 for state in carried)]

        return keras.tree.flatten(engine.gradients(forward, stock.trainable_variables, stock.variables + carried))

    expected, found = (compiled(partial(results, call))() for call in (stock, partial(engine.in_parts, network)))
    for theirs, ours in zip(expected, found, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-5, rtol=1e-5)
        assert np.abs(ours).max() > 1e-4


@pytest.mark.parametrize(
    ("kind", "parts", "data", "keys"),
    [
        ("Dense", 1, "windows", {"name": "mlp"}),
        ("CompiledRecurrent", 2, "windows", {"name": "lstm", "units": [3]}),
        ("FusedLSTM", 3, "varying", {"name": "lstm"}),
        ("FusedLSTM", 1, "varying", {"name": "lstm", "bidirectional": True}),
        ("FusedLSTM", 1, "each", {"name": "lstm", "bidirectional": True}),
        ("LateBiasBlock", 1, "images", {"name": "cnn"}),
        ("LateBiasBlock", 4, "images", {"name": "cnn"}),
        *(("Recurrent", 1, *case) for case in RECURRENT),
    ],
)
def test_on_tensorflow(kind, parts, data, keys):
    from reshuffle.training.backends.tensorflow import TensorFlowEngine

    engine = TensorFlowEngine(TrainConfig(jit=True if kind == "Recurrent" else "auto"), parts)
    engine.has_gpu = False
    assert_stand_ins_change_nothing(engine, kind, data, keys)


def check_on_jax():
    import jax
    import keras

    from reshuffle.training.backends.jax import JaxEngine

    def compiled(function):
        def stateless():
            with keras.StatelessScope():
                return function()

        return jax.jit(stateless)

    cases = [("ProductsBlock", "images", {"name": "cnn"}), ("Dense", "rows", {"name": "tabular"})]
    for kind, data, keys in cases + [("Recurrent", *case) for case in RECURRENT]:
        assert_stand_ins_change_nothing(JaxEngine(TrainConfig()), kind, data, keys, compiled)


@pytest.mark.parametrize("each_backend", ["jax"], indirect=True)
def test_on_jax(each_backend):
    each_backend.call(check_on_jax)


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
