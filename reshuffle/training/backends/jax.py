"""The compiled calls on JAX, for one device. Keras's variables become arguments through a `StatelessScope`."""

import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np

from reshuffle.data.types import Array
from reshuffle.keras_compat import all_layers
from reshuffle.models.config import ModelConfig
from reshuffle.models.layers import Block, with_blocks
from reshuffle.models.registry import reset_state, state_variables
from reshuffle.spec import DataSpec
from reshuffle.training.backends.engine import Batch, Engine, Forward, Step, Train, convolves
from reshuffle.training.config import TrainConfig
from reshuffle.training.pixels import with_float_pixels


class JaxEngine(Engine):
    def __init__(self, config: TrainConfig) -> None:
        super().__init__(config)
        device = jax.devices()[0]
        self.has_gpu = device.platform != "cpu"
        self.devices = f"JAX on the {device.device_kind if self.has_gpu else 'CPU'}"

    def accelerated(self, model: Any, config: ModelConfig, spec: DataSpec) -> Any:
        for layer in all_layers(model) if self.has_gpu else ():
            if isinstance(layer, keras.layers.LSTM) and layer.compute_dtype != "float32":
                layer.use_cudnn = False  # JAX reaches cuDNN's LSTM in float32 only, and Keras does not check
        return with_blocks(model, ProductsBlock) if config.name == "cnn" and not self.has_gpu else model

    def gradients(self, forward: Callable[[], tuple[Any, Any]], weights: list[Any], variables: list[Any]) -> Any:
        trained = set(map(id, weights))
        rest = [variable for variable in variables if id(variable) not in trained]

        def loss_at(values: list[Any]) -> Any:
            after, (loss, extra) = _stateless(forward, [*weights, *rest], [*values, *_values(rest)])
            return loss, (after[len(weights) :], extra)

        gradients, (after, extra) = jax.grad(loss_at, has_aux=True)(_values(weights))
        self.write(rest, after)
        return gradients, extra

    def apply(self, optimizer: Any, gradients: list[Any], weights: list[Any]) -> None:
        after = optimizer.stateless_apply(_values(optimizer.variables), gradients, _values(weights))
        self.write([*weights, *optimizer.variables], [*after[0], *after[1]])

    def stage(self, batches: Batch) -> Any:
        return jax.device_put(batches)

    def trainer(self, step: Step, *, varying: bool) -> Train:
        # Within a compiled loop, XLA runs a CPU's convolutions many times slower.
        looped = self.has_gpu or not convolves(step.layers)
        run = self._compiled(steps_function(step, looped=looped), step.layers, donate_argnums=0)

        def train(batches: Batch, start: int, stop: int) -> dict[str, Any]:
            values = _values(step.variables)
            results: dict[str, Any] = {}
            for first in [start] if looped else range(start, stop):
                values, results = run(values, batches, first, stop)
            self.write(step.variables, values)
            return results

        return train

    def forward(self, model: Any, *, varying: bool) -> Forward:
        carried, fixed = state_variables(model), model.variables

        def run(state: list[Any], weights: list[Any], inputs: Any, keep: Any) -> Any:
            def step(state: list[Any], arrays: Any) -> Any:
                def predict() -> Any:
                    reset_state(model, arrays[1])
                    outputs = model(with_float_pixels(arrays[0]), training=False)
                    return jax.tree.map(lambda x: x.astype("float32"), outputs)

                after, outputs = _stateless(predict, [*carried, *fixed], [*state, *weights])
                return after[: len(carried)], outputs

            return jax.lax.scan(step, state, (inputs, keep), unroll=len(keep) == 1)

        call = self._compiled(run, all_layers(model))

        def forward(inputs: Any, keep: Array) -> Any:
            state, outputs = call(_values(carried), _values(fixed), inputs, keep)
            self.write(carried, state)
            return jax.tree.map(np.asarray, outputs)

        return forward

    def _compiled(self, function: Callable[..., Any], layers: list[Any], **options: Any) -> Callable[..., Any]:
        def eager(*arguments: Any) -> Any:
            with jax.disable_jit():
                return function(*arguments)

        jit = self.config.jit
        # Keras's random image layers disown XLA for the sake of a kernel of TensorFlow's, which JAX does not use.
        able = all(layer.supports_jit or ".image_preprocessing." in type(layer).__module__ for layer in layers)
        if not jit or (jit == "auto" and not able):
            return eager
        if self.has_gpu and self.config.deterministic:
            options["compiler_options"] = {"xla_gpu_deterministic_ops": True}
        return self._with_or_without_xla(jax.jit(function, **options), eager)

    def _cannot_compile(self, error: Exception) -> bool:
        # Keras raises JAX's errors again under other types.
        return "jax" in str(error) and bool(re.search("[Tt]racer|traced array|must be concrete", str(error)))


def steps_function(step: Step, *, looped: bool) -> Callable[..., Any]:
    """Return a pure function that takes the steps from `start` to `stop` or, unless `looped`, just the first."""

    def run(values: list[Any], batches: Batch, start: Any, stop: Any) -> Any:
        def advance(number: Any, values: list[Any]) -> list[Any]:
            return _stateless(lambda: step(jax.tree.map(lambda x: x[number], batches)), step.variables, values)[0]

        values = jax.lax.fori_loop(start, stop, advance, values) if looped else advance(start, values)
        return _stateless(step.results, step.variables, values)

    return run


def _stateless(function: Callable[[], Any], variables: list[Any], values: list[Any]) -> tuple[list[Any], Any]:
    """Call `function` as if the variables had `values`. Return their values after it, and its result."""
    with keras.StatelessScope(list(zip(variables, values, strict=True)), collect_losses=True) as scope:
        result = function()
    return [scope.get_current_value(variable) for variable in variables], result


def _values(variables: list[Any]) -> list[Any]:
    return [variable.value for variable in variables]


class ProductsBlock(Block):
    """A matrix product over patches, and a maximum. On a CPU, XLA's own two are several times slower."""

    def call(self, maps: Any) -> Any:
        kernel, bias = _values(self.shared)
        rows, height, width = len(maps), maps.shape[1] - 2, maps.shape[2] - 2
        patches = jnp.concatenate([maps[:, y : y + height, x : x + width] for y in range(3) for x in range(3)], -1)
        products = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(patches.shape[-1], -1)
        maps = products.reshape(rows, height, width, -1) + bias
        # Both sides are even, since the model crops what no output depends on.
        return maps.reshape(rows, height // 2, 2, width // 2, 2, -1).max(axis=(2, 4))
