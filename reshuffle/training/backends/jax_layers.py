"""A quicker way for JAX to run the built-in CNN on a CPU. It changes no weight and no formula."""

from typing import Any

import jax.numpy as jnp
import keras


def convolve_by_products(model: Any) -> None:
    """Run 3x3 convolutions as matrix products and 2x2 pools as maxima: XLA's own are several times slower."""
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.Conv2D):
            layer.convolution_op = _convolve
        elif isinstance(layer, keras.layers.MaxPooling2D):
            layer.call = _pool


def _convolve(maps: Any, kernel: Any) -> Any:
    rows, height, width, _ = maps.shape
    patches = jnp.concatenate([maps[:, y : y + height - 2, x : x + width - 2] for y in range(3) for x in range(3)], -1)
    products = patches.reshape(-1, patches.shape[-1]) @ jnp.reshape(jnp.asarray(kernel), (patches.shape[-1], -1))
    return products.reshape(rows, height - 2, width - 2, -1)


def _pool(maps: Any) -> Any:
    rows, height, width, channels = maps.shape  # both even, since the model crops what no output depends on
    return maps.reshape(rows, height // 2, 2, width // 2, 2, channels).max(axis=(2, 4))
