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
from reshuffle.data.types import Array
from reshuffle.errors import UserError, listed
from reshuffle.keras_compat import Isolation
from reshuffle.models.registry import build_model, copy_weights, stateful_layers
from reshuffle.spec import unwrapped
from reshuffle.training.backends.engine import Batch, Engine
from reshuffle.training.compiled import CompiledSteps, step_key
from reshuffle.training.metrics import PearsonCorrelation
from reshuffle.training.objective import Objective, as_numbers, make_optimizer, score_weights
from reshuffle.training.scoring import keep_flags, padded_to
from reshuffle.training.step import TrainingStep

# A chunk is long enough to hide the cost of a call, and short enough for Ctrl-C to be prompt.
_CHUNK_BYTES = 4 << 20
_MOST_STEPS = 512


class Learner:
    """`model` is made of stock layers and holds the optimizer, so callbacks can change or save it."""

    def __init__(
        self,
        config: Config,
        data: DataModule,
        engine: Engine,
        schedule_epochs: int,
        compiled: CompiledSteps | None = None,
    ) -> None:
        self._engine, self._data = engine, data
        data.transforming("train", 0)  # a function that is not there is refused before the run begins
        as_bytes = not data.config.transform  # which is promised floats
        self._loader = Loader(data.splits["train"], data.preprocessing, rounded=True, as_bytes=as_bytes)
        self._varying = data.splits["train"].lengths is not None
        first = widened(data.order("train", 0), engine.replicas)
        self._chunk_steps = min(first.steps, _MOST_STEPS, self._loader.steps_in(_CHUNK_BYTES, first.width))
        self._lanes = data.spec.stateful_rows or 0
        spec = replace(data.spec, stateful_rows=(self._lanes and first.width // engine.replicas) or None)

        self._isolation = Isolation(config.seed, config.train.precision, deterministic=config.train.deterministic)
        with self._isolation, engine.explaining_errors():
            self.objective = Objective(config.train, spec)
            self.objective.check_data(weighted=bool(data.config.weight), validated="validation" in data.splits)
            with engine.scope():
                model = build_model(spec, config.model, config.seed, config.train.precision)
                _refuse_own_step(model, config.model.name)
                model.optimizer = make_optimizer(config.train, first.steps, schedule_epochs, engine.replicas)
                model.optimizer.build(model.trainable_variables)
                self._step = TrainingStep(model, spec, self.objective, engine, config)
            self._train = engine.trainer(self._step, varying=self._varying)
            if compiled and (key := step_key(config, spec, model, engine, (first.steps, schedule_epochs))):
                key += f" in chunks of {self._chunk_steps} x {first.width}"
                self._step, self._train = compiled.reuse(key, self._step, self._train, engine)
        self.model = self._step.model
        self._variables = _named(self._step.groups)

    def chunks(self, order: Order, epoch: int, start: int) -> Iterator[tuple[BatchIds, Any]]:
        """Yield the rest of an epoch, on the devices already. Each worker reads only its own rows."""
        wide, cluster = widened(order, self._engine.replicas), self._engine.cluster
        share = wide.width // cluster.workers
        rows = slice(cluster.rank * share, (cluster.rank + 1) * share)
        # The user's transform sees whole batches, so that the number of workers makes no difference.
        transform = self._data.transforming("train", epoch)
        read, kept = (slice(None), rows) if self._data.config.transform else (rows, slice(None))

        def stage(chunk: Chunk[Array]) -> tuple[BatchIds, Any]:
            slots, in_scores = chunk.ids.slots, score_weights(chunk.masks, chunk.weights)
            in_loss = self.objective.loss_weights(chunk.targets, in_scores, self._loader.totals(slots))
            parts = (unwrapped(chunk.inputs), chunk.targets, in_scores, in_loss)
            inputs, *by_target = keras.tree.map_structure(lambda values: values[:, kept], parts)
            batches = Batch(inputs, keep_flags(slots)[:, rows], *by_target)
            if not self._varying:
                batches = keras.tree.map_structure(lambda values: padded_to(values, self._chunk_steps), batches)
            return chunk.ids.part(0, len(chunk), order.width), self._engine.stage(batches)

        def stage_all(chunk: Chunk[Any]) -> list[tuple[BatchIds, Any]]:
            return list(map(stage, transform(chunk).of_one_shape()))

        for staged in self._loader.stream(wide, start, self._chunk_steps, read, threads=1, then=stage_all):
            yield from staged

    def train(self, staged: Any, start: int, stop: int) -> dict[str, float]:
        """Take the steps of a chunk from `start` to `stop`, and return the scores since they were last reset."""
        with self._isolation, self._engine.explaining_errors():
            return as_numbers(self._train(staged, start, stop))

    def reset_scores(self) -> None:
        self._step.scores.reset()

    def copy_weights_to(self, model: Any) -> None:
        """Give another copy of the model these weights or, under the optimizer's `use_ema`, their moving averages."""
        optimizer = getattr(self.model.optimizer, "inner_optimizer", self.model.optimizer)
        weights = self.model.trainable_variables if optimizer.use_ema else []
        with self._engine.explaining_errors():
            latest = [weight.numpy() for weight in weights]
            with self._engine.scope():
                optimizer.finalize_variable_values(weights)  # which can write only to the optimizer's own devices
            copy_weights(self.model, model)
            self._engine.write(weights, latest)

    def state(self) -> dict[str, Array]:
        """Return the weights, seeds, carried RNN state, optimizer and running scores, by name."""
        with self._engine.explaining_errors():
            state = dict(zip(self._variables, self._engine.read(list(self._variables.values())), strict=True))
        return {name: value[: self._lanes] if name.startswith("carried/") else value for name, value in state.items()}

    def restore(self, state: Mapping[str, Array]) -> None:
        """Take back what `state` gave, on any number of devices. A running score that it lacks starts from nothing."""
        missing = [name for name in self._variables if name not in state and not name.startswith("scores/")]
        if odd := missing + [name for name in state if name not in self._variables]:
            raise UserError(
                f"The checkpoint and this model and optimizer differ in these variables: {listed(odd, 3)}. "
                "Resume with the same model and the same version of Keras."
            )
        variables, values = [self._variables[name] for name in state], []
        for (name, value), variable in zip(state.items(), variables, strict=True):
            if name.startswith("carried/"):
                value = padded_to(value, variable.shape[0] * self._engine.replicas)
            elif value.shape != tuple(variable.shape):
                raise UserError(
                    f"The checkpoint's {name} has the shape {value.shape}, but this model's has "
                    f"{tuple(variable.shape)}. Resume with the same model."
                )
            values.append(value)
        self._engine.write(variables, values)

    def version_1_names(self) -> list[str | None]:
        """Return the name of each variable of a version 1 checkpoint, in its order. None marks one to drop."""
        groups = self._step.groups
        order = [*groups["augment"], *groups["model"]]
        for layer in stateful_layers(self.model):  # its state came just before its weights
            place = list(map(id, order)).index(id(layer.variables[0]))
            order[place:place] = keras.tree.flatten(layer.states)
        order += [*groups["optimizer"], None, None]  # Keras's own mean of the loss
        for metric in self._step.scores.metrics:
            order += [None, None] if isinstance(metric, PearsonCorrelation) else metric.variables
        names = {id(variable): name for name, variable in self._variables.items()}
        return [names.get(id(variable)) for variable in order]

    @property
    def learning_rate(self) -> float:
        return float(np.asarray(self.model.optimizer.learning_rate))

    def weights_digest(self) -> str:
        digest = hashlib.sha256()
        for weight in self.model.weights:
            digest.update(np.ascontiguousarray(weight.numpy()).data)
        return digest.hexdigest()[:32]


def _refuse_own_step(model: keras.Model, name: str) -> None:
    for method in ("train_step", "compute_loss"):
        if getattr(type(model), method) is not getattr(keras.Model, method):
            raise UserError(f"{name}: its {method} would never be called. Use train.loss, or add_loss in a layer.")


def _named(groups: dict[str, list[Any]]) -> dict[str, Any]:
    """Name variables by their paths, without the numbers that Keras hands out afresh in each process."""
    named, seen = {}, Counter[str]()
    for group, variables in groups.items():
        for variable in variables:
            seen[path := re.sub(r"_\d+(?![^_/])", "", f"{group}/{variable.path}")] += 1
            named[f"{path}.{seen[path]}"] = variable
    return named
