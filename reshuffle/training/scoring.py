"""Runs a model over examples without training it: for validation, `evaluate` and `predict` alike."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import keras
import numpy as np

from reshuffle.data.batching.loader import Chunk, Loader, round_length
from reshuffle.data.examples import Examples
from reshuffle.data.orders.slots import Slots
from reshuffle.data.orders.stateful import stateful_order
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.data.threads import prefetch
from reshuffle.data.types import Array, Ids
from reshuffle.errors import UserError
from reshuffle.keras_compat import Isolation, all_layers
from reshuffle.models.config import ModelConfig
from reshuffle.models.registry import build_model, copy_weights
from reshuffle.spec import DataSpec, unwrapped
from reshuffle.training.backends.engine import Engine, Forward
from reshuffle.training.held_out import Tally
from reshuffle.training.objective import Objective, RunningScores, as_numbers, score_weights

_BATCH_VALUES = 1 << 24  # that a batch's layers may hold together
_BLOCK_VALUES = 1 << 22  # of the outputs that are gathered before they are handed on
_STATEFUL_BYTES = 1 << 20


class TargetOutputs(NamedTuple):
    labels: Array
    known: Array
    """False where there is no label."""
    values: Array
    """For each row, `TargetSpec.output_shape` probabilities or values."""


@dataclass(frozen=True)
class Outputs:
    """In source order, one row per example or, under `labels: each` and in a forecast of many steps, per step."""

    index: Ids
    """The example's place among those that were given."""
    step: Ids
    """The step within the example under `labels: each`, or among those that it forecasts. Otherwise 0."""
    weights: Array | None
    """The example's sample weight."""
    targets: dict[str, TargetOutputs]

    def where(self, chosen: Array) -> "Outputs":
        targets = {name: TargetOutputs(*(x[chosen] for x in each)) for name, each in self.targets.items()}
        return Outputs(
            self.index[chosen], self.step[chosen], None if self.weights is None else self.weights[chosen], targets
        )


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
        self._engine, self.spec, self._config, self._preprocessing = engine, spec, config, preprocessing
        self._seed, self._precision = seed, engine.config.precision
        self._isolation = Isolation(seed, self._precision, deterministic=engine.config.deterministic)
        with engine.explaining_errors():
            self.model = build_model(spec, config, seed, self._precision) if model is None else model
        self._forwards: dict[int | None, tuple[Any, Forward]] = {}
        self._scores: dict[Objective, RunningScores] = {}

    def scores(
        self, found: Iterable[Outputs], objective: Objective, thresholds: Mapping[str, float] | None = None
    ) -> dict[str, float]:
        """Return the loss and the scores over every label that is known, each at its sample weight.

        Without `thresholds`, these are the examples on which `train.threshold` chooses them.
        """
        if objective not in self._scores:
            self._scores = {objective: RunningScores(objective, defaults=False)}
        scores, wanted = self._scores[objective], objective.config.threshold
        scores.reset()
        tallies = {target.name: Tally(target, (thresholds or {}).get(target.name)) for target in self.spec.targets}
        unset = [tally for tally in tallies.values() if tally.target.is_binary and tally.threshold is None]
        for tally in unset:
            tally.threshold = None if isinstance(wanted, str) else wanted
        for outputs in found:
            for name, tally in tallies.items():
                tally.add(*outputs.targets[name], outputs.weights)
            labels, known, values = (
                dict(zip(outputs.targets, part, strict=True)) for part in zip(*outputs.targets.values(), strict=True)
            )
            labels, values = keras.tree.map_structure(keras.ops.convert_to_tensor, (labels, values))
            scores.update(labels, values, objective.losses(labels, values), score_weights(known, outputs.weights))
        for tally in unset if isinstance(wanted, str) else ():
            tally.choose_threshold(str(wanted))
        for tally in tallies.values():
            if tally.weight and tally.threshold not in (None, wanted):
                scores.recount(tally)
        asked = as_numbers(scores.results())
        defaults = {self.spec.prefix(x.target) + key: n for x in tallies.values() for key, n in x.scores().items()}
        return {"loss": asked["loss"]} | defaults | asked

    def outputs(self, examples: Examples) -> Iterator[Outputs]:
        """Yield the model's outputs for all of `examples`, a bounded number at a time unless it is stateful.

        Workers call this together. Each runs the first worker's model over its share, and all get all the outputs.
        """
        self._take_first_workers_weights()
        if self.spec.stateful_rows:
            yield self._gathered(self._run_with_state(examples, self.spec.stateful_rows))
            return
        loader = Loader(examples, self._preprocessing, rounded=True, as_bytes=True)
        each = examples.config.steps * sum(prod(target.output_shape) for target in self.spec.targets)
        if self.spec.labels_each:
            each *= examples.window or int(np.mean(np.asarray(examples.extents)))
        block, cluster = max(1, _BLOCK_VALUES // max(each, 32)), self._engine.cluster
        for start in range(0, len(examples), block):
            mine = np.array_split(np.arange(start, min(start + block, len(examples))), cluster.workers)[cluster.rank]
            batches = list(self._batches(examples, mine))
            chunks = prefetch(lambda slots: loader.load(slots).of_one_shape()[0], batches, 1)
            yield self._gathered(self._run(chunks, examples, None, 1))

    def _take_first_workers_weights(self) -> None:
        """Only that worker reads the best model back, and each has batch statistics of its own."""
        if self._engine.cluster.workers > 1:
            self.model.set_weights(
                self._engine.gather([] if self._engine.cluster.rank else self.model.get_weights())[0]
            )

    def _run_with_state(self, examples: Examples, batch_size: int) -> list[Array]:
        """State is carried along a run of windows, so each run goes whole to the worker in whose share it begins."""
        runs, cluster = examples.runs, self._engine.cluster
        starts = np.cumsum(runs) - runs
        mine = starts * cluster.workers // len(examples) == cluster.rank
        if not mine.any():
            return []
        examples = examples.subset(np.repeat(mine, runs))
        loader = Loader(examples, self._preprocessing, rounded=True, as_bytes=True)
        order = stateful_order(runs[mine], batch_size, None)
        steps = min(order.steps, loader.steps_in(_STATEFUL_BYTES, order.width))
        index, *rest = self._run(loader.stream(order, 0, steps), examples, order.width, steps)
        return [index + starts[mine][0], *rest]

    def _batches(self, examples: Examples, index: Ids) -> Iterator[Slots]:
        """Yield batches of a bounded cost, the longest examples first. Those of one length have one shape."""
        lengths = np.zeros_like(index)
        if examples.lengths is not None:
            index = index[np.argsort(-examples.lengths[index].astype(np.int64), kind="stable")]
            lengths = round_length(examples.lengths[index].astype(np.int64))
        # What an RNN holds for each step soon outgrows the cache.
        most = min(len(index), 512 if any(part.sequential for part in self.spec.inputs) else 8192)
        widths = {n: _BATCH_VALUES // values_held(self.model, self.spec, n) for n in np.unique(lengths).tolist()}
        start = 0
        while start < len(index):
            width = max(min(widths[lengths[start]], most), self._engine.parts)
            real, start = index[start : start + width], start + width
            yield Slots(np.pad(real, (0, width - len(real)), mode="edge")[None], np.arange(width)[None] < len(real))

    def _run(self, chunks: Iterable[Chunk[Array]], examples: Examples, rows: int | None, steps: int) -> list[Array]:
        """Return the arrays of an `Outputs`: the index, the step, each target's three, and the weights if any."""
        found = []
        with self._isolation, self._engine.explaining_errors():
            forward = self._forward(rows, examples.lengths is not None)
            for chunk in chunks:
                slots = chunk.ids.slots
                inputs = {name: padded_to(values, steps) for name, values in chunk.inputs.items()}
                values = self.spec.by_target(forward(unwrapped(inputs), padded_to(keep_flags(slots), steps)))
                real, index = slots.filled, slots.index
                step, weights = np.zeros_like(index), chunk.weights
                if self.spec.label_steps:
                    extents = np.broadcast_to(examples.target_range(index)[1], index.shape)
                    index, step = np.broadcast_arrays(index[..., None], np.arange(next(iter(values.values())).shape[2]))
                    real = real[..., None] & (step < extents[..., None])
                    weights = None if weights is None else np.broadcast_to(weights[..., None], real.shape)
                arrays = [index, step]
                for name in (target.name for target in self.spec.targets):
                    arrays += [chunk.targets[name], chunk.masks[name], values[name][: len(chunk)]]
                found.append([array[real] for array in (*arrays, weights) if array is not None])
        return _joined(found)

    def _gathered(self, mine: list[Array]) -> Outputs:
        """Return what `_run` gave on all the workers, in source order."""
        joined = _joined(self._engine.gather(mine))
        if (np.diff(joined[0]) < 0).any():
            in_order = np.argsort(joined[0], kind="stable")
            joined = [array[in_order] for array in joined]
        index, step, *rest = joined
        weights = rest.pop() if len(rest) % 3 else None
        targets = [TargetOutputs(*rest[start : start + 3]) for start in range(0, len(rest), 3)]
        for target, outputs in zip(self.spec.targets, targets, strict=True):
            first = outputs.values[0]
            if target.task == "classification" and ((abs(first.sum(axis=-1) - 1) > 0.05).any() or first.min() < 0):
                raise UserError(f"{self._config.name}: must give class probabilities. End it with a softmax.")
            if target.task == "multilabel" and (first.min() < 0 or first.max() > 1):
                raise UserError(f"{self._config.name}: must give each label's probability. End it with a sigmoid.")
        named = {target.name: outputs for target, outputs in zip(self.spec.targets, targets, strict=True)}
        return Outputs(index, step, weights, named)

    def _forward(self, rows: int | None, varying: bool) -> Forward:
        """Return the compiled call. A stateful model is made afresh for just the `rows` that are in use."""
        if rows not in self._forwards:
            model = self.model
            if rows:
                model = build_model(replace(self.spec, stateful_rows=rows), self._config, self._seed, self._precision)
            network = self._engine.accelerated(model, self._config, self.spec)
            self._forwards[rows] = model, self._engine.forward(network, varying=varying)
        model, forward = self._forwards[rows]
        if rows:
            copy_weights(self.model, model)
        return forward


def _joined(parts: list[list[Array]]) -> list[Array]:
    """Concatenate the parts' arrays place by place. A part with no rows has no arrays."""
    parts = [part for part in parts if part]
    return parts[0] if len(parts) == 1 else [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]


def values_held(model: keras.Model, spec: DataSpec, length: int) -> int:
    """Return about how many values the model's layers hold for one example whose varying axes are `length` long."""

    def size(shape: Iterable[int | None]) -> int:
        return prod(length if side is None else side for side in shape)

    steps = max((size(part.shape[:1]) for part in spec.inputs if part.sequential), default=1)
    total = 0
    for layer in all_layers(model):
        total += sum(size(x.shape[1:]) for x in keras.tree.flatten(getattr(layer, "output", [])) if x is not None)
        if isinstance(layer, keras.layers.RNN):
            total += 8 * steps * getattr(layer.cell, "units", 64)
        elif isinstance(layer, keras.layers.Embedding):
            total += steps * layer.output_dim
        elif isinstance(layer, keras.layers.MultiHeadAttention):
            total += 3 * layer.num_heads * steps**2
    return max(total, 16 * sum(size(part.shape) for part in spec.inputs), 1)  # a subclassed model shows no shapes


def keep_flags(slots: Slots) -> Array:
    return np.ones(slots.index.shape, np.float32) if slots.fresh is None else (~slots.fresh).astype(np.float32)


def padded_to(values: Array, steps: int) -> Array:
    """Return `values` with zeros added to make `steps` steps, so that the last chunk is not compiled for."""
    if len(values) == steps:
        return values
    padded = np.zeros((steps, *values.shape[1:]), values.dtype)
    padded[: len(values)] = values
    return padded
