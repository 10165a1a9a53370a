"""Images reach the device as bytes, a quarter of the size, and become floats there."""

from typing import Any

import keras
from keras import ops


def with_float_pixels(inputs: Any) -> Any:
    """Return `inputs` with each tensor of bytes as the very floats, from 0 to 1, that `DataModule.batches` gives."""

    def scaled(values: Any) -> Any:
        if keras.backend.standardize_dtype(values.dtype) != "uint8":
            return values
        values = ops.cast(values, "float32")
        # The maximum is 255. Given it as one number, compilers multiply by its inverse, which rounds differently.
        return values / ops.maximum(values, 255)

    return keras.tree.map_structure(scaled, inputs)
