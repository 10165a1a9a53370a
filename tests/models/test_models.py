from pathlib import Path

import numpy as np
import pytest

from reshuffle.errors import UserError
from reshuffle.models.config import ModelConfig
from reshuffle.spec import DataSpec, InputSpec
from tests.tools import classes, metrics, write_config, write_csv

STEPS = (InputSpec("numbers", "numbers", (None, 2), True), InputSpec("numbers_mask", "mask", (None,), True))
IMAGE = DataSpec((InputSpec("pixels", "pixels", (12, 12)),), classes(3))


def build(spec, **keys):
    from reshuffle.models.registry import build_model

    return build_model(spec, ModelConfig(**keys))


@pytest.mark.filterwarnings("error:.*does not support masking")
@pytest.mark.parametrize("name", ["lstm", "gru", "simple_rnn"])
@pytest.mark.parametrize("each", [False, True])
def test_a_prediction_depends_on_neither_padding_nor_neighbours(name, each):
    spec = DataSpec((*STEPS, InputSpec("categories", "categories", (None, 1), True, 5)), classes(3), each, aligned=True)
    model, rng = build(spec, name=name, units=[4, 3], bidirectional=True), np.random.default_rng(0)
    mask = np.arange(7) < np.array([[3], [7]])
    batch = {
        "numbers": rng.normal(size=(2, 7, 2)).astype("f4"),
        "numbers_mask": mask,
        "categories": (rng.integers(1, 5, (2, 7, 1)) * mask[..., None]).astype("i4"),
    }
    together, alone = model(batch).numpy()[0], model({key: x[:1, :3] for key, x in batch.items()}).numpy()[0]
    np.testing.assert_allclose(together[:3], alone, atol=1e-6)


@pytest.mark.parametrize("name", ["lstm", "gru"])
def test_recurrent_layers_keep_the_settings_that_cudnn_needs(name):
    import keras

    [layer] = [
        x
        for x in build(DataSpec(STEPS, classes(2)), name=name, units=[4], dropout=0.5).layers
        if isinstance(x, keras.layers.RNN)
    ]
    needed = {
        "activation": "tanh",
        "recurrent_activation": "sigmoid",
        "recurrent_dropout": 0,
        "unroll": False,
        "use_bias": True,
    }
    assert needed.items() <= layer.get_config().items()
    assert layer.get_config().get("reset_after", True)


def test_a_cnn_block_is_a_relu_convolution_and_a_pool():
    import keras

    layers = keras.layers
    stock = [
        keras.Input((12, 12, 1)),
        layers.Conv2D(4, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Flatten(),
    ]
    stock, ours = (
        keras.Sequential([*stock, layers.Dense(3, "softmax")]),
        build(IMAGE, name="cnn", units=[4]),
    )
    stock.set_weights(ours.get_weights())
    x = np.random.default_rng(0).random((5, 12, 12), "f4")
    np.testing.assert_allclose(ours(x), stock(x[..., None]), atol=1e-6)
    with pytest.raises(UserError, match=r"room for 2 block"):
        build(IMAGE, name="cnn", units=[4, 4, 4])


def test_an_unknown_category_adds_nothing():
    model = build(DataSpec((InputSpec("categories", "categories", (2,), vocabulary=6),), classes(2)), units=[])
    np.testing.assert_allclose(model(np.array([[1, 1]])), [[0.5, 0.5]])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("None", "must return a keras.Model"),
        (
            "keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(9)])",
            r"must give an output of shape \(3,\)",
        ),
    ],
)
def test_a_model_of_the_users_that_does_not_fit_is_refused(body, message):
    Path("m.py").write_text(f"import keras\ndef build(spec): return {body}")
    with pytest.raises(UserError, match=message):
        build(IMAGE, name="m.py:build")
    with pytest.raises(UserError, match="unexpected keyword argument 'width'"):
        build(IMAGE, name="m.py:build", options={"width": 3})


def test_only_carried_state_can_recall_what_an_earlier_window_held(each_backend):
    """The first row of a sequence holds its class. All later rows are blank."""
    rng = np.random.default_rng(0)
    lengths, classes = rng.integers(4, 8, 120) * 3, rng.integers(0, 2, 120)
    step, y = np.concatenate([np.arange(n) for n in lengths]), np.repeat(classes, lengths)
    write_csv("t.csv", id=np.repeat(np.arange(120), lengths), x=(2 * y - 1) * (step == 0), y=y)
    data = {
        "path": "t.csv",
        "label": "y",
        "batch_size": 8,
        "sequence": {"id": "id", "window": 3, "stride": 3, "labels": "each"},
    }
    config = write_config(data=data, model={"name": "lstm", "units": [8]}, train={"epochs": 6, "learning_rate": 0.02})
    for shuffle in ("stateful", "examples"):
        each_backend.train(config, f"data.shuffle={shuffle}", run=shuffle)
    assert metrics("stateful")["validation"]["accuracy"] > 0.99
    assert metrics("examples")["validation"]["accuracy"] < 0.75
