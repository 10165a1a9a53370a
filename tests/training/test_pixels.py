from pathlib import Path

import numpy as np

from tests.tools import metrics, write_config

MODEL = """
import keras
import numpy as np
from keras import ops

LEVELS = np.arange(256, dtype="f4") / np.float32(255)

class Checked(keras.Layer):
    def call(self, x):
        # A pixel that is not one of the levels, to the last bit, makes the loss NaN, which ends the run.
        known = ops.all(ops.any(ops.equal(x[..., None], LEVELS), axis=-1))
        return ops.where(known, x, np.nan)

def build(spec):
    inputs = keras.Input(spec.inputs[0].shape)
    return keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Flatten()(Checked()(inputs))))
"""


def test_a_model_sees_the_floats_of_the_batches_to_the_last_bit(each_backend):
    rng = np.random.default_rng(0)
    pixels = rng.permuted(np.tile(np.arange(256, dtype="u1"), (20, 1)), axis=1)
    np.savez("images.npz", x=pixels.reshape(20, 16, 16), y=rng.normal(size=20))
    Path("model.py").write_text(MODEL)
    config = write_config(
        data={"format": "arrays", "path": "images.npz", "label": "y"}, model={"name": "model.py:build"}
    )
    each_backend.train(config, "train.epochs=1", "train.jit=true")
    [epoch] = metrics()["epochs"]
    assert np.isfinite([epoch["loss"], epoch["validation"]["loss"]]).all()
