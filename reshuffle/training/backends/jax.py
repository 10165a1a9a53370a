"""The compiled calls on JAX, for one device."""

from typing import Any

import jax
import keras
import numpy as np

from reshuffle.data.schema import Array
from reshuffle.models.config import ModelConfig
from reshuffle.models.registry import convolves, state_variables
from reshuffle.spec import DataSpec
from reshuffle.training.backends.engine import Engine, Forward, Steps, Train
from reshuffle.training.backends.jax_layers import convolve_by_products


class JaxEngine(Engine):
    def __init__(self) -> None:
        device = jax.devices()[0]
        self.has_gpu = device.platform != "cpu"
        self.devices = f"JAX on the {device.device_kind if self.has_gpu else 'CPU'}"

    def tune(self, model: Any, config: ModelConfig, spec: DataSpec) -> None:
        if config.name == "cnn" and not self.has_gpu:
            convolve_by_products(model)

    def stage(self, steps: Steps) -> Any:
        return jax.device_put(steps)

    def trainer(self, model: Any, *, varying: bool) -> Train:
        groups = (
            model.trainable_variables,
            model.non_trainable_variables,
            model.optimizer.variables,
            model.metrics_variables,
        )

        def one_step(state: Any, steps: Steps, step: Any) -> Any:
            inputs, keep, labels, weights = jax.tree.map(lambda x: x[step], steps)
            state = (state[0], _reset_rows(model, state[1], keep), *state[2:])
            return tuple(map(list, model.train_step(state, (inputs, labels, weights))[1]))

        def results(state: Any) -> Any:
            with keras.StatelessScope(list(zip(groups[3], state[3], strict=True))):
                return state, model.get_metrics_result()

        @jax.jit(donate_argnums=0)
        def run(state: Any, steps: Steps, start: Any, stop: Any) -> Any:
            return results(jax.lax.fori_loop(start, stop, lambda step, now: one_step(now, steps, step), state))

        @jax.jit(donate_argnums=0)
        def run_one(state: Any, steps: Steps, step: Any) -> Any:
            return results(one_step(state, steps, step))

        # Within a compiled loop, XLA runs a CPU's convolutions many times slower.
        looped = self.has_gpu or not convolves(model)

        def train(steps: Steps, start: int, stop: int) -> dict[str, Any]:
            state = tuple([variable.value for variable in group] for group in groups)
            logs: dict[str, Any]
            if looped:
                state, logs = run(state, steps, start, stop)
            else:
                for step in range(start, stop):
                    state, logs = run_one(state, steps, step)
            for group, values in zip(groups, state, strict=True):
                self.write(model, group, values)
            return logs

        return train

    def forward(self, model: Any, *, varying: bool) -> Forward:
        @jax.jit
        def run(trainable: Any, rest: Any, inputs: Any, keep: Any) -> Any:
            def step(rest: Any, arrays: Any) -> Any:
                outputs, rest = model.stateless_call(
                    trainable, _reset_rows(model, rest, arrays[1]), arrays[0], training=False
                )
                return list(rest), outputs.astype("float32")

            return jax.lax.scan(step, rest, (inputs, keep), unroll=len(keep) == 1)

        def forward(inputs: Any, keep: Array) -> Array:
            groups = (model.trainable_variables, model.non_trainable_variables)
            rest, outputs = run(*([variable.value for variable in group] for group in groups), inputs, keep)
            self.write(model, groups[1], rest)
            return np.asarray(outputs)

        return forward


def _reset_rows(model: Any, non_trainable: list[Any], keep: Any) -> list[Any]:
    carried = set(map(id, state_variables(model)))
    pairs = zip(model.non_trainable_variables, non_trainable, strict=True)
    return [
        value * keep[:, None].astype(value.dtype) if id(variable) in carried else value for variable, value in pairs
    ]
