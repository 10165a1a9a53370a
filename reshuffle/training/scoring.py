"""Runs a model over examples without training it: for validation, `evaluate` and `predict` alike."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import keras
import numpy as np

from reshuffle.data.batching.loader import Chunk, Loader
from reshuffle.data.examples import Examples
from reshuffle.data.orders.slots import Slots
from reshuffle.data.orders.stateful import stateful_order
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.data.schema import Array, Ids
from reshuffle.data.threads import prefetch
from reshuffle.errors import UserError
from reshuffle.models.config import ModelConfig
from reshuffle.models.registry import build_model, learnt_weights, track_state
from reshuffle.spec import DataSpec, unwrapped
from reshuffle.training.backends.engine import Engine, Forward
from reshuffle.training.objective import Objective, scores_of

_BATCH_BYTES = 1 << 20
_MOST_OUTPUTS = 1 << 22
_SORTED_BATCHES = 16


@dataclass(frozen=True)
class Outputs:
    """A row an example or, under `labels: each`, a row a step, in source order."""

    index: Ids
    """The example's place among those that were given."""
    step: Ids
    """The step within the example under `labels: each`, and otherwise 0."""
    labels: Array
    known: Array
    """False where there is no label."""
    values: Array
    """Class probabilities, or one column of values."""


class Scorer:
    """Holds `model`, an uncompiled copy on one device. It is the one that is saved as `model.keras`."""

    def __init__(
        self,
        engine: Engine,
        spec: DataSpec,
        config: ModelConfig,
        preprocessing: Preprocessing,
        seed: int,
        model: Any = None,
    ) -> None:
        self.model, self._seed = build_model(spec, config, seed) if model is None else model, seed
        self._engine, self.spec, self._config, self._preprocessing = engine, spec, config, preprocessing
        self._forwards: dict[int | None, tuple[Any, Forward]] = {}
        self._metrics: list[Any] = []

    def scores(self, found: Iterable[Outputs], objective: Objective) -> dict[str, float]:
        """Return the loss and the metrics over every label that is known."""
        self._metrics = self._metrics or objective.new_metrics()
        for metric in self._metrics:
            metric.reset_state()
        for outputs in found:
            for metric in self._metrics:
                metric.update_state(outputs.labels, outputs.values, outputs.known.astype(np.float32))
        return scores_of({metric.name: metric.result() for metric in self._metrics})

    def outputs(self, examples: Examples) -> Iterator[Outputs]:
        """Yield the model's outputs for all of `examples`, a bounded number at a time unless it is stateful."""
        loader = Loader(examples, self._preprocessing, rounded=True)
        if self.spec.stateful_rows:
            order = stateful_order(examples.runs, self.spec.stateful_rows, None)
            steps = min(order.steps, loader.steps_in(_BATCH_BYTES, order.width))
            lanes = loader.stream(order, 0, steps)
            yield self._joined(self._run(lanes, examples, order.width, steps))
            return
        width = min(len(examples), loader.steps_in(_BATCH_BYTES, 1), _MOST_OUTPUTS // (self.spec.classes or 1))
        if any(part.sequential for part in self.spec.inputs):
            width = min(width, 512)  # what an RNN holds for each step soon outgrows the cache
        width = max(width, self._engine.parts)
        block = width * _SORTED_BATCHES

        def read(start: int) -> list[Chunk[Array]]:
            index = np.arange(start, min(start + block, len(examples)))
            if examples.lengths is not None:
                index = index[np.argsort(examples.lengths[index], kind="stable")]
            padded = np.pad(index, (0, -len(index) % width), mode="edge").reshape(-1, width)
            slots = Slots(padded, np.arange(padded.size).reshape(padded.shape) < len(index))
            return [chunk for step in range(len(slots)) for chunk in loader.load(slots[step : step + 1]).of_one_shape()]

        for chunks in prefetch(read, range(0, len(examples), block), 1):
            yield self._joined(self._run(chunks, examples, None, 1))

    def _run(self, chunks: Iterable[Chunk[Array]], examples: Examples, rows: int | None, steps: int) -> list[Outputs]:
        forward, found = self._forward(rows, examples.lengths is not None), []
        for chunk in chunks:
            slots = chunk.ids.slots
            inputs = {name: padded_to(values, steps) for name, values in chunk.inputs.items()}
            values = forward(unwrapped(inputs), padded_to(keep_flags(slots), steps))[: len(chunk)]
            [labels], [mask] = chunk.targets.values(), chunk.masks.values()
            real, index = slots.filled, slots.index
            step = np.zeros_like(index)
            if self.spec.labels_each:
                extents = np.broadcast_to(examples.window or np.take(examples.extents, index), index.shape)
                index, step = np.broadcast_arrays(index[..., None], np.arange(values.shape[2]))
                real = real[..., None] & (step < extents[..., None])
            found.append(Outputs(index[real], step[real], labels[real], mask[real], values[real]))
        return found

    def _joined(self, parts: list[Outputs]) -> Outputs:
        index, step, *rest = map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True))
        first = rest[-1][0]
        if self.spec.classes and (abs(first.sum() - 1) > 0.05 or first.min() < 0):
            raise UserError(f"{self._config.name}: must give class probabilities. End it with a softmax.")
        if not (np.diff(index) < 0).any():
            return Outputs(index, step, *rest)
        in_order = np.argsort(index, kind="stable")
        return Outputs(*(values[in_order] for values in (index, step, *rest)))

    def _forward(self, rows: int | None, varying: bool) -> Forward:
        """Return the compiled call. A stateful model is made afresh for just the `rows` that are in use."""
        if rows not in self._forwards:
            model = self.model
            if rows:
                with keras.name_scope("lanes"):
                    model = build_model(replace(self.spec, stateful_rows=rows), self._config, self._seed)
                track_state(model)
            self._engine.tune(model, self._config, self.spec)
            self._forwards[rows] = model, self._engine.forward(model, varying=varying)
        model, forward = self._forwards[rows]
        if rows:
            copy_weights(self.model, model)
        return forward


def copy_weights(source: Any, target: Any) -> None:
    for old, new in zip(learnt_weights(source), learnt_weights(target), strict=True):
        new.assign(old.numpy())


def keep_flags(slots: Slots) -> Array:
    return np.ones(slots.index.shape, np.float32) if slots.fresh is None else (~slots.fresh).astype(np.float32)


def padded_to(values: Array, steps: int) -> Array:
    """Return `values` with zeros added to make `steps` steps, so that the last chunk is not compiled for."""
    if len(values) == steps:
        return values
    padded = np.zeros((steps, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded
