"""The compiled calls on TensorFlow, for one device."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from reshuffle.data.schema import Array
from reshuffle.models.config import ModelConfig
from reshuffle.models.registry import convolves, has_layer, state_variables
from reshuffle.spec import DataSpec
from reshuffle.training.backends.engine import Engine, Forward, Steps, Train
from reshuffle.training.backends.tensorflow_layers import add_biases_after_pooling, fuse_lstms, run_in_parts


class TensorFlowEngine(Engine):
    def __init__(self, parts: int = 1, *, deterministic: bool = False) -> None:
        self.parts, self._deterministic = parts, deterministic
        gpus = tf.config.list_logical_devices("GPU")
        self.has_gpu = bool(gpus)
        self._device = gpus[0].name if gpus else "/CPU:0"
        self.devices = f"TensorFlow on {name_devices(1)}"

    def tune(self, model: Any, config: ModelConfig, spec: DataSpec) -> None:
        if self.has_gpu:
            return
        parts, varying = self.parts, any(None in part.shape for part in spec.inputs)
        # On one core and at one length, XLA beats the fused kernel.
        if (
            config.name == "lstm"
            and model.compute_dtype == "float32"
            and (parts > 1 or varying or config.bidirectional)
        ):
            fuse_lstms(model)
            model.supports_jit = False
        if config.name == "cnn" and model.compute_dtype == "float32":
            add_biases_after_pooling(model)
        if parts > 1:
            run_in_parts(model, parts)

    def stage(self, steps: Steps) -> Any:
        with tf.device(self._device):
            return tf.nest.map_structure(tf.identity if self.has_gpu else tf.constant, steps)

    def trainer(self, model: Any, *, varying: bool) -> Train:
        def run(steps: Steps, start: Any, stop: Any) -> Any:
            loop(lambda step: train_step(model, steps, step), start, stop)
            return model.get_metrics_result()

        call = compiled(run, xla=self._suits_xla(model, varying))
        return lambda steps, start, stop: call(steps, np.int32(start), np.int32(stop))

    def forward(self, model: Any, *, varying: bool) -> Forward:
        def step(arrays: tuple[Any, Any]) -> Any:
            reset_rows(model, arrays[1])
            return tf.cast(model(arrays[0], training=False), "float32")

        def run(inputs: Any, keep: Any) -> Any:
            if not state_variables(model):
                return step(tf.nest.map_structure(lambda x: x[0], (inputs, keep)))[None]
            return tf.map_fn(step, (inputs, keep), fn_output_signature=tf.float32, parallel_iterations=1)

        # Large batches gain less from XLA than compiling costs. A stateful model's are small.
        xla = bool(state_variables(model)) and self._suits_xla(model, varying)
        call = compiled(run, xla=xla)

        def forward(inputs: Any, keep: Array) -> Array:
            outputs: Array = call(inputs, keep).numpy()
            return outputs

        return forward

    def _suits_xla(self, model: Any, varying: bool) -> bool:
        if varying or not all(layer.supports_jit for layer in model._flatten_layers()):
            return False
        if self.has_gpu:  # XLA runs neither cuDNN's RNNs nor, deterministically, the gradient of a pool
            return not (self._deterministic or has_layer(model, keras.layers.LSTM, keras.layers.GRU))
        # On a CPU, XLA's convolutions are many times slower than oneDNN's.
        return not convolves(model)


def name_devices(count: int) -> str:
    gpus = tf.config.get_visible_devices("GPU")
    name = tf.config.experimental.get_device_details(gpus[0]).get("device_name", "GPU") if gpus else "CPU"
    return f"{count} x {name}" if count > 1 else f"the {name}"


def reset_rows(model: Any, keep: Any) -> None:
    for state in state_variables(model):
        state.assign(state.value * tf.cast(keep, state.dtype)[:, None])


def train_step(model: Any, steps: Steps, step: Any) -> None:
    inputs, keep, labels, weights = tf.nest.map_structure(lambda x: x[step], steps)
    reset_rows(model, keep)
    model.train_step((inputs, labels, weights))


def loop(body: Callable[[Any], None], start: Any, stop: Any) -> None:
    """Trace `body` once, for any range of steps: where a chunk is cut cannot then change the arithmetic."""

    def advance(step: Any) -> Any:
        body(step)
        return (step + 1,)

    tf.while_loop(lambda step: step < stop, advance, (start,), parallel_iterations=1)


def compiled(function: Callable[..., Any], *, xla: bool = False) -> Callable[..., Any]:
    """Return `function` traced on its first call, and once more for all shapes if they turn out to vary."""
    traced: Callable[..., Any] = tf.function(function, jit_compile=xla, autograph=False, reduce_retracing=True)
    return traced
