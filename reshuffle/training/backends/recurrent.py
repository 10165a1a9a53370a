"""The built-in LSTM and GRU for XLA on a CPU, on either backend. They change no weight and no formula.

A step is one matrix product, of `[h, x, 1]` with all the weights. The gradient is written by hand, so that a step
back is one product too, and the weights' gradient is one large product after the loop.

Each sigmoid is computed as `(1 + tanh(x / 2)) / 2`, with the inner half folded into the weights, since XLA's tanh is
cheaper. A name that begins with `d_` is the loss's gradient with respect to the rest of the name.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from reshuffle.models.layers import StandIn, with_stand_ins

States = list[Any]
"""Of shape (rows, units), the output first."""


class _LSTM:
    @staticmethod
    def weights(cell: Any) -> Any:
        matrix = ops.concatenate([cell.recurrent_kernel, cell.kernel, ops.expand_dims(cell.bias, 0)])
        return matrix * np.repeat(np.array([0.5, 0.5, 1, 0.5], np.float32), cell.units)

    @staticmethod
    def forward(products: Any, before: States) -> tuple[Any, States]:
        """Return the four gates, for `backward`, and the states after this step."""
        entry, forget, candidate, output = gates = [ops.tanh(part) for part in ops.split(products, 4, -1)]
        memory = _sigmoid(forget) * before[1] + _sigmoid(entry) * candidate
        return gates, [_sigmoid(output) * ops.tanh(memory), memory]

    @staticmethod
    def backward(gates: Any, before: States, d_after: States) -> tuple[Any, States]:
        """Return the gradient of the products, and what reaches the earlier states other than through them."""
        entry, forget, candidate, output = gates
        shown = ops.tanh(_sigmoid(forget) * before[1] + _sigmoid(entry) * candidate)
        d_memory = d_after[1] + d_after[0] * _sigmoid(output) * _slope(shown)
        d_products = [
            d_memory * candidate * _slope(entry) * 0.5,
            d_memory * before[1] * _slope(forget) * 0.5,
            d_memory * _sigmoid(entry) * _slope(candidate),
            d_after[0] * shown * _slope(output) * 0.5,
        ]
        return ops.concatenate(d_products, -1), [ops.zeros_like(d_memory), d_memory * _sigmoid(forget)]


class _GRU:
    """With `reset_after`, the candidate needs the state's product and the input's apart. So there are four too."""

    @staticmethod
    def weights(cell: Any) -> Any:
        units, kernel, recurrent, bias = cell.units, cell.kernel.value, cell.recurrent_kernel.value, cell.bias.value
        of_state = ops.concatenate([recurrent, ops.zeros_like(kernel), bias[1:]])
        of_input = ops.concatenate([ops.zeros_like(recurrent), kernel, bias[:1]])
        of_gates = (of_state + of_input)[:, : 2 * units] * 0.5
        return ops.concatenate([of_gates, of_state[:, 2 * units :], of_input[:, 2 * units :]], -1)

    @staticmethod
    def forward(products: Any, before: States) -> tuple[Any, States]:
        update, reset, of_state, of_input = ops.split(products, 4, -1)
        update, reset = ops.tanh(update), ops.tanh(reset)
        candidate = ops.tanh(of_input + _sigmoid(reset) * of_state)
        after = candidate + _sigmoid(update) * (before[0] - candidate)
        return [update, reset, of_state, candidate], [after]

    @staticmethod
    def backward(gates: Any, before: States, d_after: States) -> tuple[Any, States]:
        update, reset, of_state, candidate = gates
        d_before = d_after[0] * _sigmoid(update)
        d_of_input = (d_after[0] - d_before) * _slope(candidate)
        d_products = [
            d_after[0] * (before[0] - candidate) * _slope(update) * 0.5,
            d_of_input * of_state * _slope(reset) * 0.5,
            d_of_input * _sigmoid(reset),
            d_of_input,
        ]
        return ops.concatenate(d_products, -1), [d_before]


def _sigmoid(tanh_of_half: Any) -> Any:
    return tanh_of_half * 0.5 + 0.5


def _slope(tanh: Any) -> Any:
    return 1 - tanh * tanh


class Recurrent(StandIn):
    """An LSTM or GRU with default settings, or a bidirectional pair. No gradient reaches a carried state."""

    def __init__(self, layer: keras.layers.RNN | keras.layers.Bidirectional) -> None:
        super().__init__(layer)
        paired = isinstance(layer, keras.layers.Bidirectional)
        self.directions = [layer.forward_layer, layer.backward_layer] if paired else [layer]

    def compute_mask(self, *_: Any) -> None:
        """The next layer is given the mask directly."""

    def call(self, sequences: Any, mask: Any = None) -> Any:
        steps = ops.swapaxes(ops.concatenate([sequences, ops.ones_like(sequences[..., :1])], -1), 0, 1)
        real = None if mask is None else ops.expand_dims(ops.transpose(mask), -1)
        return ops.concatenate([_read(layer, steps, real) for layer in self.directions], -1)


def with_recurrent(model: keras.Model, stand_in: type[StandIn]) -> keras.Model:
    recurrent = keras.layers.RNN | keras.layers.Bidirectional
    return with_stand_ins(model, lambda layer: stand_in(layer) if isinstance(layer, recurrent) else layer)


def _read(layer: Any, steps: Any, real: Any) -> Any:
    """Return what `layer` gives for `steps`, of shape (steps, rows, features). `real` is their mask, or None."""

    def in_order(values: Any) -> Any:
        return ops.flip(values, 0) if layer.go_backwards and values is not None else values

    cell = _LSTM if isinstance(layer, keras.layers.LSTM) else _GRU
    first = layer.states if layer.stateful else layer.get_initial_state(ops.shape(steps)[1])
    first = [state * 1 for state in first]  # a copy, since the gradient reads it after the variable has changed
    loop = _loop(cell, first, in_order(real), every_step=layer.return_sequences)
    outputs, *last = loop(in_order(steps), cell.weights(layer.cell))
    for state, value in zip(layer.states, last, strict=True) if layer.stateful else ():
        state.assign(value)
    if not layer.return_sequences:
        return outputs
    return ops.swapaxes(_masked(real if layer.zero_output_for_mask else None, in_order(outputs), 0.0), 0, 1)


def _loop(cell: type[_LSTM | _GRU], first: States, real: Any, *, every_step: bool) -> Callable[..., Any]:
    """Return a function from steps and weights to the outputs and the last states, with the outputs' gradient."""
    units, masks = first[0].shape[-1], {} if real is None else {"real": real}
    # TensorFlow's scan can stack only what it carries, so the gates are carried too. XLA drops what is not read.
    # They are stacked apart, since XLA does not vectorise a loop that reads several slices of one step of a stack.
    no_gates = [ops.zeros_like(first[0])] * 4

    def loop(steps: Any, weights: Any) -> Any:
        def step(carry: Any, now: dict[str, Any]) -> Any:
            before = carry[1]
            gates, after = cell.forward(ops.matmul(ops.concatenate([before[0], now["x"]], -1), weights), before)
            carry = gates, [_masked(now.get("real"), *pair) for pair in zip(after, before, strict=True)]
            return carry, carry

        (_, last), (gates, after) = ops.scan(step, (no_gates, first), {"x": steps} | masks)

        def gradient(*upstream: Any) -> Any:
            d_outputs, to_state = keras.tree.flatten(upstream)[0], ops.transpose(weights[:units])
            before = [ops.concatenate([start[None], later[:-1]]) for start, later in zip(first, after, strict=True)]

            def step_back(carry: Any, now: dict[str, Any]) -> Any:
                d_after = [carry[1][0] + now["d_output"], *carry[1][1:]] if every_step else carry[1]
                d_products, d_before = cell.backward(now["gates"], now["before"], d_after)
                d_products = _masked(now.get("real"), d_products, 0.0)
                d_before[0] += ops.matmul(d_products, to_state)
                carry = d_products, [_masked(now.get("real"), *pair) for pair in zip(d_before, d_after, strict=True)]
                return carry, carry

            kept, d_last = {"gates": gates, "before": before} | masks, [ops.zeros_like(state) for state in first]
            if every_step:
                kept["d_output"] = d_outputs
            else:
                d_last[0] = d_outputs
            d_products = ops.scan(step_back, (ops.concatenate(no_gates, -1), d_last), kept, reverse=True)[1][0]
            d_weights = ops.tensordot(ops.concatenate([before[0], steps], -1), d_products, ((0, 1), (0, 1)))
            return ops.matmul(d_products, ops.transpose(weights[units:])), d_weights

        return (after[0] if every_step else last[0], *last), gradient

    function: Callable[..., Any] = ops.custom_gradient(loop)
    return function


def _masked(real: Any, values: Any, otherwise: Any) -> Any:
    return values if real is None else ops.where(real, values, otherwise)
