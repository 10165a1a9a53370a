"""The compiled calls on TensorFlow, for one device."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from reshuffle.keras_compat import all_layers
from reshuffle.models.config import ModelConfig
from reshuffle.models.layers import with_blocks
from reshuffle.models.registry import reset_state, state_variables
from reshuffle.spec import DataSpec
from reshuffle.training.backends.dense import MADE_OF_DENSE, with_dense
from reshuffle.training.backends.engine import Batch, Engine, Forward, Step, Train, convolves
from reshuffle.training.backends.recurrent import Recurrent, with_recurrent
from reshuffle.training.backends.tensorflow_layers import CompiledRecurrent, FusedLSTM, LateBiasBlock
from reshuffle.training.config import TrainConfig
from reshuffle.training.pixels import with_float_pixels


class TensorFlowEngine(Engine):
    def __init__(self, config: TrainConfig, parts: int = 1) -> None:
        super().__init__(config)
        gpus = tf.config.list_logical_devices("GPU")
        self.parts, self.has_gpu = parts, bool(gpus)
        self._device = gpus[0].name if gpus else "/CPU:0"
        self.devices = f"TensorFlow on {name_devices(1)}"

    def accelerated(self, model: Any, config: ModelConfig, spec: DataSpec) -> Any:
        if self.has_gpu or self.config.precision != "float32" or spec.backbone:
            return model
        jit, varying = self.config.jit, any(None in part.shape for part in spec.inputs)
        if config.name == "cnn":
            return model if jit is True else with_blocks(model, LateBiasBlock)
        if not (jit is True or (jit == "auto" and not varying and self.replicas == 1)):  # no XLA
            return with_recurrent(model, FusedLSTM) if config.name == "lstm" and not spec.stateful_rows else model
        if config.name in ("lstm", "gru"):
            return with_recurrent(model, CompiledRecurrent if self.parts > 1 else Recurrent)
        return with_dense(model) if config.name in MADE_OF_DENSE else model

    def in_parts(self, network: Callable[[Any], Any], inputs: Any) -> Any:
        """Cut the batch into branches of one graph, which the cores then take one each.

        A small convolution or RNN step is over before a thread pool has shared it out. Whole branches are not.
        """
        if self.parts == 1:
            return network(inputs)
        rows = tf.shape(tf.nest.flatten(inputs)[0])[0]
        cuts = [slice(rows * part // self.parts, rows * (part + 1) // self.parts) for part in range(self.parts)]
        outputs = [network(tf.nest.map_structure(lambda x, cut=cut: x[cut], inputs)) for cut in cuts]
        return tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), *outputs)

    def gradients(self, forward: Callable[[], tuple[Any, Any]], weights: list[Any], variables: list[Any]) -> Any:
        with tf.GradientTape() as tape:
            loss, extra = forward()
        # An embedding's gradient comes as a slice for each lookup, and Keras would square those before summing them.
        return [None if x is None else tf.convert_to_tensor(x) for x in tape.gradient(loss, weights)], extra

    def stage(self, batches: Batch) -> Any:
        with tf.device(self._device):
            return tf.nest.map_structure(tf.identity if self.has_gpu else tf.constant, batches)

    def trainer(self, step: Step, *, varying: bool) -> Train:
        def run(batches: Batch, start: Any, stop: Any) -> Any:
            loop(lambda number: step(batch_at(batches, number)), start, stop)
            return step.results()

        call = self._compiled(run, self._suits_xla(step.layers, varying))
        return lambda batches, start, stop: call(batches, np.int32(start), np.int32(stop))

    def forward(self, model: Any, *, varying: bool) -> Forward:
        stateful = bool(state_variables(model))

        def step(arrays: tuple[Any, Any]) -> Any:
            reset_state(model, arrays[1])
            outputs = self.in_parts(lambda inputs: model(inputs, training=False), arrays[0])
            return tf.nest.map_structure(lambda x: tf.cast(x, "float32"), outputs)

        def run(inputs: Any, keep: Any) -> Any:
            inputs = with_float_pixels(inputs)
            if not stateful:
                return tf.nest.map_structure(lambda x: x[None], step(batch_at((inputs, keep), 0)))
            outputs = model.compute_output_spec(
                tf.nest.map_structure(lambda x: keras.KerasTensor(x.shape[1:], x.dtype.name), inputs)
            )
            types = tf.nest.map_structure(lambda _: tf.float32, outputs)
            return tf.map_fn(step, (inputs, keep), fn_output_signature=types, parallel_iterations=1)

        # Large batches gain less from XLA than compiling costs. A stateful model's are small.
        call = self._compiled(run, stateful and self._suits_xla(all_layers(model), varying))
        return lambda inputs, keep: tf.nest.map_structure(lambda x: x.numpy(), call(inputs, keep))

    def _compiled(self, function: Callable[..., Any], xla: bool) -> Callable[..., Any]:
        return self._with_or_without_xla(traced(function, xla=True), traced(function)) if xla else traced(function)

    def _cannot_compile(self, error: Exception) -> bool:
        return isinstance(error, tf.errors.InvalidArgumentError | tf.errors.UnimplementedError)

    def _suits_xla(self, layers: list[Any], varying: bool) -> bool:
        if self.config.jit != "auto":
            return self.config.jit
        if varying or not all(layer.supports_jit for layer in layers):
            return False
        if self.has_gpu:  # XLA runs neither cuDNN's RNNs nor, deterministically, the gradient of a pool
            recurrent = any(isinstance(layer, keras.layers.LSTM | keras.layers.GRU) for layer in layers)
            return not (self.config.deterministic or recurrent)
        # On a CPU, XLA's convolutions are many times slower than oneDNN's.
        return not convolves(layers)


def name_devices(count: int) -> str:
    gpus = tf.config.get_visible_devices("GPU")
    name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU") if gpus else "CPU"
    return f"{count} x {name}" if count > 1 else f"the {name}"


def batch_at(batches: Any, number: Any) -> Any:
    return tf.nest.map_structure(lambda x: x[number], batches)


def loop(body: Callable[[Any], None], start: Any, stop: Any) -> None:
    """Trace `body` once, for any range of steps: where a chunk is cut cannot then change the arithmetic."""

    def advance(step: Any) -> Any:
        body(step)
        return (step + 1,)

    tf.while_loop(lambda step: step < stop, advance, (start,), parallel_iterations=1)


def traced(function: Callable[..., Any], *, xla: bool = False) -> Callable[..., Any]:
    """Return `function` traced on its first call, and once more for all shapes if they turn out to vary."""
    # A partial, or TensorFlow would add up the first traces of all the runs in a process, and warn of retracing.
    call: Callable[..., Any] = tf.function(partial(function), jit_compile=xla, autograph=False, reduce_retracing=True)
    return call
