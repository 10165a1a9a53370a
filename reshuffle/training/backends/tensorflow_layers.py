"""Quicker layers for the built-in models on a CPU. They change no weight and no formula."""

from functools import partial
from typing import Any

import keras
import tensorflow as tf

from reshuffle.models.layers import Block, StandIn
from reshuffle.training.backends.recurrent import Recurrent


class LateBiasBlock(Block):
    """A bias commutes with the maximum, and after the pool there is a quarter as much to add and to sum."""

    def __init__(self, convolution: keras.layers.Conv2D) -> None:
        super().__init__(convolution)
        self.supports_jit = False

    def call(self, maps: Any) -> Any:
        kernel, bias = (weight.value for weight in self.shared)
        maps = tf.nn.max_pool2d(tf.nn.conv2d(maps, kernel, 1, "VALID"), 2, 2, "VALID")
        # TensorFlow is slow to broadcast along a short axis, so the bias is first repeated for a whole image.
        _, height, width, channels = maps.shape
        flat = tf.reshape(maps, (-1, height * width * channels)) + tf.tile(bias, [height * width])
        return tf.reshape(flat, (-1, height, width, channels))


class CompiledRecurrent(Recurrent):
    """XLA compiles this layer alone. The step stays a graph, whose branches the cores can take one each."""

    def __init__(self, layer: keras.layers.RNN | keras.layers.Bidirectional) -> None:
        super().__init__(layer)
        self._compiled = tf.function(partial(super().call), jit_compile=True, autograph=False, reduce_retracing=True)
        self.supports_jit = False

    def call(self, sequences: Any, mask: Any = None) -> Any:
        return self._compiled(sequences, mask)


class FusedLSTM(StandIn):
    """Where XLA is not used: one kernel for each direction of an LSTM, in place of a graph loop of many small ones.

    It assumes default settings, and padding on the right.
    """

    def __init__(self, layer: keras.layers.LSTM | keras.layers.Bidirectional) -> None:
        super().__init__(layer)
        self._every_step = layer.return_sequences
        self.supports_jit = False

    def compute_mask(self, *_: Any) -> None:
        """The next layer is given the mask directly."""

    def call(self, sequences: Any, mask: Any = None) -> Any:
        lengths = None if mask is None else tf.reduce_sum(tf.cast(mask, tf.int32), 1)
        onwards = self._read(sequences, lengths, *self.shared[:3])
        if len(self.shared) == 3:
            return onwards
        backwards = self._read(_reversed(sequences, lengths), lengths, *self.shared[3:])
        return tf.concat([onwards, _reversed(backwards, lengths) if self._every_step else backwards], -1)

    def _read(self, sequences: Any, lengths: Any, kernel: Any, recurrent_kernel: Any, bias: Any) -> Any:
        rows, units = tf.shape(sequences)[0], recurrent_kernel.shape[0]
        start, unused = tf.zeros((rows, units)), tf.zeros(units)
        *_, outputs = tf.raw_ops.BlockLSTM(
            seq_len_max=tf.shape(sequences, tf.int64)[1],
            x=tf.transpose(sequences, (1, 0, 2)),
            h_prev=start,
            cs_prev=start,
            w=_gates_swapped(tf.concat([kernel, recurrent_kernel], 0)),
            b=_gates_swapped(bias.value),
            wci=unused,
            wcf=unused,
            wco=unused,
            forget_bias=0,
            cell_clip=0,
        )
        if self._every_step:
            return tf.transpose(outputs, (1, 0, 2))
        return outputs[-1] if lengths is None else tf.gather_nd(outputs, tf.stack([lengths - 1, tf.range(rows)], 1))


def _reversed(sequences: Any, lengths: Any) -> Any:
    return tf.reverse(sequences, [1]) if lengths is None else tf.reverse_sequence(sequences, lengths, seq_axis=1)


def _gates_swapped(weights: Any) -> Any:
    """From Keras's order of gates to BlockLSTM's. BlockLSTMV2 has Keras's, but is given the other's gradient."""
    entry, forget, cell, output = tf.split(weights, 4, -1)
    return tf.concat([entry, cell, forget, output], -1)
