"""The model in training: compiled, fed a chunk at a time, and read or restored whole."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import keras
import numpy as np

from reshuffle.config import Config
from reshuffle.data.batching.loader import Chunk, Loader
from reshuffle.data.module import DataModule
from reshuffle.data.orders.base import Order, widened
from reshuffle.data.orders.slots import BatchIds
from reshuffle.data.schema import Array
from reshuffle.errors import UserError
from reshuffle.models.registry import (
    build_model,
    learnt_weights,
    state_variables,
    track_state,
    with_augmentation,
)
from reshuffle.spec import unwrapped
from reshuffle.training.backends.engine import Engine, Steps
from reshuffle.training.objective import Objective, make_optimizer, scores_of
from reshuffle.training.scoring import copy_weights, keep_flags, padded_to

# A chunk is long enough to hide the cost of a call, and short enough for Ctrl-C to be prompt.
_CHUNK_BYTES = 4 << 20
_MOST_STEPS = 512


class Learner:
    def __init__(self, config: Config, data: DataModule, engine: Engine, schedule_epochs: int) -> None:
        self._engine = engine
        self._loader = Loader(data.splits["train"], data.preprocessing, rounded=True)
        self._varying = data.splits["train"].lengths is not None
        first = widened(data.order("train", 0), engine.replicas)
        self._chunk_steps = min(first.steps, _MOST_STEPS, self._loader.steps_in(_CHUNK_BYTES, first.width))
        self._lanes = data.spec.stateful_rows or 0
        spec = replace(data.spec, stateful_rows=(self._lanes and first.width // engine.replicas) or None)
        self.objective = Objective(config.train, data.spec)

        keras.config.set_dtype_policy(config.train.precision)
        keras.utils.set_random_seed(config.seed)
        with engine.scope():
            model = build_model(spec, config.model, config.seed)
            engine.tune(model, config.model, spec)
            model = self.model = with_augmentation(model, spec, config.model)
            track_state(model)
            optimizer = make_optimizer(config.train, first.steps, schedule_epochs)
            model.compile(
                optimizer,
                self.objective.loss,
                weighted_metrics=self.objective.new_metrics(),
                jit_compile=False,
            )
            # Keras makes these variables during the first step, which is too late to restore them.
            model.optimizer.build(model.trainable_variables)
            nothing = keras.ops.zeros((1,))
            model.compute_metrics(None, nothing, keras.ops.ones((1, spec.classes or 1)), nothing)
        # A callback that saves this model must not store our loss and metrics, which no one else can load.
        model.get_compile_config = lambda: None
        self._variables = [*model.variables, *model.optimizer.variables, *model.metrics_variables]
        groups = {"model": model.variables, "optimizer": model.optimizer.variables, "scores": model.metrics_variables}
        self._names = [name for group, variables in groups.items() for name in _named(group, variables)]
        self._train = engine.trainer(model, varying=self._varying)

    def chunks(self, order: Order, start: int) -> Iterator[tuple[BatchIds, Any]]:
        """Yield the rest of an epoch, on the devices already. Each worker reads only its own rows."""
        wide, cluster = widened(order, self._engine.replicas), self._engine.cluster
        share = wide.width // cluster.workers
        rows = slice(cluster.rank * share, (cluster.rank + 1) * share)

        def stage(chunk: Chunk[Array]) -> tuple[BatchIds, Any]:
            slots = chunk.ids.slots
            [labels], [mask] = chunk.targets.values(), chunk.masks.values()
            weights = self.objective.weights(labels, mask, *self._loader.totals(slots).values())
            steps = Steps(unwrapped(chunk.inputs), keep_flags(slots)[:, rows], labels, weights)
            if not self._varying:
                steps = keras.tree.map_structure(lambda values: padded_to(values, self._chunk_steps), steps)
            return chunk.ids.part(0, len(chunk), order.width), self._engine.stage(steps)

        def stage_all(chunk: Chunk[Any]) -> list[tuple[BatchIds, Any]]:
            return list(map(stage, chunk.of_one_shape()))

        for staged in self._loader.stream(wide, start, self._chunk_steps, rows, threads=1, then=stage_all):
            yield from staged

    def train(self, staged: Any, start: int, stop: int) -> dict[str, float]:
        """Take the steps of a chunk from `start` to `stop`, and return the epoch's scores so far."""
        return scores_of(self._train(staged, start, stop))

    def reset_scores(self) -> None:
        self.model.reset_metrics()

    def copy_weights_to(self, model: Any) -> None:
        """Give another copy of the model these weights or, under the optimizer's `use_ema`, their moving averages."""
        copy_weights(self.model, model)
        self.model.optimizer.finalize_variable_values(model.trainable_variables)

    def version_1_names(self) -> list[str | None]:
        """Return the name of each variable of a version 1 checkpoint, in its order. None marks one to drop."""
        return list(self._names)

    def state(self) -> dict[str, Array]:
        """Return the weights, seeds, carried RNN state, optimizer and running scores, by name."""
        values = self._engine.read(self.model, self._variables)
        carried = set(map(id, state_variables(self.model)))
        named = zip(self._names, self._variables, values, strict=True)
        return {name: value[: self._lanes] if id(variable) in carried else value for name, variable, value in named}

    def restore(self, state: Mapping[str, Array]) -> None:
        if set(state) != set(self._names):
            raise UserError(
                f"The checkpoint has {len(state)} variables, but this model and optimizer have "
                f"{len(self._variables)}. Resume with the same model and the same version of Keras."
            )
        carried = set(map(id, state_variables(self.model)))
        values = [
            padded_to(value, variable.shape[0] * self._engine.replicas) if id(variable) in carried else value
            for variable, value in zip(self._variables, map(state.__getitem__, self._names), strict=True)
        ]
        self._engine.write(self.model, self._variables, values)

    @property
    def learning_rate(self) -> float:
        return float(np.asarray(self.model.optimizer.learning_rate))

    def weights_digest(self) -> str:
        digest = hashlib.sha256()
        for weight in learnt_weights(self.model):
            digest.update(np.ascontiguousarray(weight.numpy()).data)
        return digest.hexdigest()[:32]


def _named(group: str, variables: list[Any]) -> dict[str, Any]:
    """Name variables by their paths, without the numbers that Keras hands out afresh in each process."""
    named, seen = {}, Counter[str]()
    for variable in variables:
        seen[path := re.sub(r"_\d+(?![^_/])", "", variable.path)] += 1
        named[f"{group}/{path}.{seen[path]}"] = variable
    return named
