"""Quicker ways for TensorFlow to run the built-in models on a CPU. They change no weight and no formula."""

from functools import partial
from typing import Any

import keras
import tensorflow as tf


def run_in_parts(model: Any, parts: int) -> None:
    """Make `model` cut each batch into `parts` branches of one graph, which the cores then take one each.

    A small convolution or RNN step is over before a thread pool has shared it out. Whole branches are not.
    """
    whole = model.call

    def call(inputs: Any, training: bool | None = None, mask: Any = None) -> Any:
        rows = tf.shape(keras.tree.flatten(inputs)[0])[0]
        cuts = [slice(rows * part // parts, rows * (part + 1) // parts) for part in range(parts)]
        shares = [keras.tree.map_structure(lambda x, cut=cut: x[cut], inputs) for cut in cuts]
        return tf.concat([whole(share, training=training) for share in shares], 0)

    model.call = call


def add_biases_after_pooling(model: Any) -> None:
    """A bias commutes with the maximum, and after the pool there is a quarter as much to add and to sum."""
    convolutions, pools = (
        [layer for layer in model.layers if isinstance(layer, kind)]
        for kind in (keras.layers.Conv2D, keras.layers.MaxPooling2D)
    )
    for convolution, pool in zip(convolutions, pools, strict=True):
        convolution.call = lambda maps, of=convolution: tf.nn.conv2d(maps, of.kernel.value, 1, "VALID")
        pool.call = lambda maps, of=convolution: _biased(tf.nn.max_pool2d(maps, 2, 2, "VALID"), of.bias.value)


def _biased(maps: Any, bias: Any) -> Any:
    """TensorFlow is slow to broadcast along a short axis, so the bias is first repeated for a whole picture."""
    _, height, width, channels = maps.shape
    flat = tf.reshape(maps, (-1, height * width * channels)) + tf.tile(bias, [height * width])
    return tf.reshape(flat, (-1, height, width, channels))


def fuse_lstms(model: Any) -> None:
    """Run each LSTM layer as one kernel, in place of a graph loop of a dozen small ones a step."""
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.LSTM):
            layer.inner_loop = partial(_fused_lstm, layer)


def _fused_lstm(layer: Any, sequences: Any, initial_state: list[Any], mask: Any, training: bool = False) -> Any:
    """Stands in for `LSTM.inner_loop`, given default settings and padding on the right."""
    rows, longest = tf.shape(sequences)[0], tf.shape(sequences)[1]
    lengths = tf.fill([rows], longest) if mask is None else tf.reduce_sum(tf.cast(mask, tf.int32), 1)
    if layer.go_backwards:
        sequences = tf.reverse_sequence(sequences, lengths, seq_axis=1)
    unused = tf.zeros(layer.units)
    _, cells, *_, outputs = tf.raw_ops.BlockLSTM(
        seq_len_max=tf.cast(longest, tf.int64),
        x=tf.transpose(sequences, (1, 0, 2)),
        h_prev=initial_state[0],
        cs_prev=initial_state[1],
        w=_gates_swapped(tf.concat([layer.cell.kernel, layer.cell.recurrent_kernel], 0)),
        b=_gates_swapped(layer.cell.bias.value),
        wci=unused,
        wcf=unused,
        wco=unused,
        forget_bias=0,
        cell_clip=0,
    )
    ends = tf.stack([lengths - 1, tf.range(rows)], 1)
    last, last_cell = (values[-1] if mask is None else tf.gather_nd(values, ends) for values in (outputs, cells))
    outputs = tf.transpose(outputs, (1, 0, 2))
    if layer.go_backwards:  # Keras expects these in the order of reading, with the padding first
        outputs = tf.reverse(tf.reverse_sequence(outputs, lengths, seq_axis=1), [1])
    return last, outputs, [last, last_cell]


def _gates_swapped(weights: Any) -> Any:
    """From Keras's order of gates to BlockLSTM's. BlockLSTMV2 has Keras's, but is given the other's gradient."""
    entry, forget, cell, output = tf.split(weights, 4, -1)
    return tf.concat([entry, cell, forget, output], -1)
