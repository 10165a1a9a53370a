"""The compiled calls on JAX. Keras's variables become arguments through a `StatelessScope`.

On several devices, the step is still that of one whole batch. Its rows are sharded and the variables replicated, and
XLA adds the sums between devices. So dropout masks and batch statistics are those of one device too.
"""

import re
from collections.abc import Callable
from typing import Any

import jax
import keras
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from reshuffle.data.types import Array
from reshuffle.errors import UserError
from reshuffle.keras_compat import all_layers
from reshuffle.models.config import ModelConfig
from reshuffle.models.layers import with_blocks
from reshuffle.models.registry import reset_state, state_variables
from reshuffle.spec import DataSpec
from reshuffle.training.backends.dense import MADE_OF_DENSE, with_dense
from reshuffle.training.backends.engine import Batch, Engine, Forward, Step, Train, convolves
from reshuffle.training.backends.jax_layers import ProductsBlock
from reshuffle.training.backends.recurrent import Recurrent, with_recurrent
from reshuffle.training.config import TrainConfig
from reshuffle.training.pixels import with_float_pixels


class JaxEngine(Engine):
    def __init__(self, config: TrainConfig, parts: int = 1) -> None:
        super().__init__(config)
        devices = jax.local_devices()
        self.has_gpu = devices[0].platform != "cpu"
        name = devices[0].device_kind if self.has_gpu else "CPU"
        mirrored = config.strategy == "mirrored" or (config.strategy == "auto" and self.has_gpu)
        devices = devices if mirrored else devices[: 1 if self.has_gpu or not config.jit else parts]
        self.parts = len(devices)
        self.devices = f"JAX on {self.parts} x {name}" if mirrored and self.parts > 1 else f"JAX on the {name}"
        self._mesh = Mesh(devices, ("rows",))

    def accelerated(self, model: Any, config: ModelConfig, spec: DataSpec) -> Any:
        if self.has_gpu:
            _refuse_half_cudnn(model, config.name)
            return model
        if config.name == "cnn":
            return with_blocks(model, ProductsBlock)
        if self.config.precision != "float32" or spec.backbone:
            return model
        if config.name in ("lstm", "gru"):
            return with_recurrent(model, Recurrent)
        return with_dense(model) if config.name in MADE_OF_DENSE else model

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
        """Give each device its rows. Rows that do not divide evenly go to all, and `_sharded` cuts them."""
        if self.parts == 1:
            return jax.device_put(batches)
        even = batches.keep.shape[1] % self.parts == 0
        return jax.device_put(batches, self._sharding(None, "rows") if even else self._sharding())

    def trainer(self, step: Step, *, varying: bool) -> Train:
        # Within a compiled loop, XLA runs a CPU's convolutions many times slower.
        looped = self.has_gpu or not convolves(step.layers)
        run = self._compiled(self.steps_function(step, looped=looped), step.layers, donate_argnums=0)

        def train(batches: Batch, start: int, stop: int) -> dict[str, Any]:
            values = self._replicated(step.variables)
            results: dict[str, Any] = {}
            for first in [start] if looped else range(start, stop):
                values, results = run(values, batches, first, stop)
            self.write(step.variables, values)
            return results

        return train

    def steps_function(self, step: Step, *, looped: bool) -> Callable[..., Any]:
        """Return a pure function that takes the steps from `start` to `stop` or, unless `looped`, just the first."""

        def run(values: list[Any], batches: Batch, start: Any, stop: Any) -> Any:
            def advance(number: Any, values: list[Any]) -> list[Any]:
                batch = self._sharded(jax.tree.map(lambda x: x[number], batches))
                return _stateless(lambda: step(batch), step.variables, values)[0]

            values = jax.lax.fori_loop(start, stop, advance, values) if looped else advance(start, values)
            return _stateless(step.results, step.variables, values)

        return run

    def forward(self, model: Any, *, varying: bool) -> Forward:
        carried, fixed = state_variables(model), model.variables

        def run(state: list[Any], weights: list[Any], inputs: Any, keep: Any) -> Any:
            def step(state: list[Any], arrays: Any) -> Any:
                def predict() -> Any:
                    reset_state(model, arrays[1])
                    outputs = model(with_float_pixels(self._sharded(arrays[0])), training=False)
                    return jax.tree.map(lambda x: x.astype("float32"), outputs)

                after, outputs = _stateless(predict, [*carried, *fixed], [*state, *weights])
                return after[: len(carried)], outputs

            return jax.lax.scan(step, state, (inputs, keep), unroll=len(keep) == 1)

        call = self._compiled(run, all_layers(model))

        def forward(inputs: Any, keep: Array) -> Any:
            staged = self.stage(Batch(inputs, keep, None, None, None))
            state, outputs = call(self._replicated(carried), self._replicated(fixed), staged.inputs, staged.keep)
            self.write(carried, state)
            return jax.tree.map(np.asarray, outputs)

        return forward

    def _sharding(self, *axes: str | None) -> NamedSharding:
        return NamedSharding(self._mesh, PartitionSpec(*axes))  # type: ignore[no-untyped-call]

    def _sharded(self, batch: Any) -> Any:
        """Tell XLA to share out the rows. One operation at a time, they stay where `stage` put them."""
        if self.parts == 1 or not isinstance(jax.tree.leaves(batch)[0], jax.core.Tracer):
            return batch
        return jax.lax.with_sharding_constraint(batch, self._sharding("rows"))  # type: ignore[no-untyped-call]

    def _replicated(self, variables: list[Any]) -> Any:
        """Return their values on every device, wherever they were last written, so that one program serves all."""
        return _values(variables) if self.parts == 1 else jax.device_put(_values(variables), self._sharding())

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
        if self.parts > 1:
            options["out_shardings"] = self._sharding()
        return self._with_or_without_xla(jax.jit(function, **options), eager)

    def _cannot_compile(self, error: Exception) -> bool:
        # Keras raises JAX's errors again under other types.
        return "jax" in str(error) and bool(re.search("[Tt]racer|traced array|must be concrete", str(error)))


def _refuse_half_cudnn(model: Any, name: str) -> None:
    """Keras does not check this, and would fail deep within the compiler."""
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.LSTM) and layer.use_cudnn and layer.compute_dtype != "float32":
            raise UserError(
                f"{name}: JAX reaches cuDNN's LSTM in float32 only, but {layer.name} is in {layer.compute_dtype}. "
                "Give it use_cudnn=False, or set train.precision: float32."
            )


def _stateless(function: Callable[[], Any], variables: list[Any], values: list[Any]) -> tuple[list[Any], Any]:
    """Call `function` as if the variables had `values`. Return their values after it, and its result."""
    with keras.StatelessScope(list(zip(variables, values, strict=True)), collect_losses=True) as scope:
        result = function()
    return [scope.get_current_value(variable) for variable in variables], result


def _values(variables: list[Any]) -> list[Any]:
    return [variable.value for variable in variables]
