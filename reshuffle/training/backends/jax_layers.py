"""The built-in CNN's block for JAX on a CPU, where XLA's own convolution and pool are several times slower."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from reshuffle.models.layers import Block

_FEW_CHANNELS = 8


class ProductsBlock(Block):
    """A matrix product over patches, then the pool, then the bias, of which there is by then a quarter to add."""

    def call(self, maps: Any) -> Any:
        kernel, bias = (weight.value for weight in self.shared)
        return _pooled(_convolved(maps, kernel)) + bias


def _convolved(maps: Any, kernel: Any) -> Any:
    """Patches are copied in runs that fill a vector: along the channels or, where those are few, along the width."""
    rows, height, width, channels = maps.shape
    shifted = [maps[:, y : y + height - 2, x : x + width - 2] for y in range(3) for x in range(3)]
    if channels < _FEW_CHANNELS:
        patches = jnp.stack([each[..., n] for each in shifted for n in range(channels)]).reshape(9 * channels, -1).T
    else:
        patches = jnp.stack(shifted, 3).reshape(-1, 9 * channels)
    return (patches @ kernel.reshape(9 * channels, -1)).reshape(rows, height - 2, width - 2, -1)


@jax.custom_gradient  # type: ignore[untyped-decorator]
def _pooled(maps: Any) -> Any:
    """The maximum of each 2x2 square. Both sides are even, since the model crops what no output depends on."""
    rows, height, width, filters = maps.shape
    squares = maps.reshape(rows, height // 2, 2, width // 2, 2, filters)
    a, b, c = (squares[:, :, y, :, x] for y, x in ((0, 0), (0, 1), (1, 0)))
    largest = squares.max(axis=(2, 4))  # XLA would repeat an elementwise maximum for each patch that it is part of
    winner = jnp.where(a == largest, 0, jnp.where(b == largest, 1, jnp.where(c == largest, 2, 3)))

    def gradient(upstream: Any) -> Any:
        won = winner[:, :, None, :, None] == np.arange(4).reshape(2, 1, 2, 1)
        return jnp.where(won, upstream[:, :, None, :, None], 0).reshape(rows, height, width, filters)

    return largest, gradient
