"""What a pipeline's stages say about it.

Outputs alone cannot tell some faults from sound pipelines: `repeat(2).shuffle(n)` gives just what a
shuffle of duplicated rows does. The stages settle such ties, and never make a finding by themselves.

They are read through private attributes of TensorFlow's, here alone; without those, more is left unjudged. The
public route, `tf.raw_ops.DatasetToGraphV2`, copies a pipeline's arrays three times and returns nothing past 2 GB.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import tensorflow as tf

_BATCHING = {"Batch", "ParallelBatch", "PaddedBatch", "Rebatch", "DenseToSparseBatch", "GroupByWindow"}
_SELECTING = {"Take", "Skip", "Shard", "TakeWhile"}
_ACROSS_ROWS = {"Mean", "Sum", "Max", "Min", "ReverseV2", "Roll", "GatherV2", "StridedSlice", "RaggedTensorToTensor"}
_BATCH_OPS = ("BatchDataset", "PaddedBatchDataset", "ParallelBatchDataset")


@dataclass(frozen=True)
class Outline:
    batched: bool | None
    """Whether an element holds many examples. None where neither the stages nor the shapes tell."""
    stateful: bool
    """Whether it is a `DataModule`'s, under `shuffle: stateful`."""
    repeats: int | None
    """How many times over one iteration goes through the data. None for without end."""
    shuffled_after_repeat: bool
    cut_after_reshuffle: bool
    """Whether a `take`, `skip` or `shard` picks from an order that changes."""
    frozen_by: str | None
    """The stage that keeps a shuffle from changing: "cache", "reshuffle_each_iteration", or "cached module"."""
    shuffled: bool
    may_augment: bool
    """Whether an example may come out otherwise each time: by chance, by its batch, or in Python."""
    generated: bool
    """Whether it comes from a Python generator, which may have no end."""
    uneven_by_design: bool
    """Whether it mixes datasets, sources or classes, or batches by bucket, so that any number may be left over."""


def outline(dataset: Any) -> Outline:
    stages = list(_stages(dataset))
    kinds = [_kind(stage) for stage in stages]
    counts = [int(getattr(stage, "_count", -1)) for stage in stages if _kind(stage) == "Repeat"]
    repeating = [at for at, stage in enumerate(stages) if kinds[at] == "Repeat" and _repeats(stage)]
    shuffles = [at for at, kind in enumerate(kinds) if kind == "Shuffle"]
    fresh = [at for at in shuffles if getattr(stages[at], "_reshuffle_each_iteration", True) is not False]
    live = [at for at in fresh if "Cache" not in kinds[:at]]
    ops = [_ops(stage) for stage in stages]
    generated = any("GeneratorDataset" in used for used in ops)
    name = dataset.options().dataset_name or ""  # `DataModule.dataset` sets it
    ours, frozen_by = name.startswith("reshuffle."), None
    if shuffles and not live:
        frozen_by = "cache" if fresh else "reshuffle_each_iteration"
    elif ours and "Cache" in kinds and not live:
        frozen_by = "cached module"
    return Outline(
        batched=_is_batched(dataset.element_spec, kinds, ops, ours=ours),
        stateful=name == "reshuffle.stateful",
        repeats=None if min(counts, default=0) < 0 else math.prod(counts),
        shuffled_after_repeat=bool(shuffles and repeating and shuffles[0] < repeating[-1]),
        cut_after_reshuffle=any(_SELECTING & set(kinds[:at]) for at in live),
        frozen_by=frozen_by,
        shuffled=bool(shuffles),
        generated=generated,
        may_augment=generated
        or _depends_on_batch(stages, kinds, ops)
        or any("Random" in op or "PyFunc" in op or "TruncatedNormal" in op for used in ops for op in used),
        uneven_by_design=bool({"DirectedInterleave", "GroupByWindow"} & set(kinds))
        or name in ("reshuffle.balanced", "reshuffle.mix"),
    )


def _depends_on_batch(stages: list[Any], kinds: list[str], ops: list[set[str]]) -> bool:
    """Whether batches are padded with something else than zeros, or then go through what can combine rows."""
    batching = [at for at, kind in enumerate(kinds) if kind in _BATCHING]
    pads = tf.nest.flatten([getattr(stages[at], "_padding_values", ()) for at in batching])
    return any(pad.numpy() for pad in pads) or any(used & _ACROSS_ROWS for used in ops[: max(batching, default=0)])


def _stages(dataset: Any) -> Iterator[Any]:
    """Yield the stages from the last back to the source, by the first input where there are several."""
    while dataset is not None:
        yield dataset
        dataset = next(iter(getattr(dataset, "_inputs", list)()), None)


def _kind(stage: Any) -> str:
    return type(stage).__name__.strip("_").removesuffix("V2").removesuffix("Dataset")


def _repeats(stage: Any) -> bool:
    return int(getattr(stage, "_count", -1)) != 1


def _ops(stage: Any) -> set[str]:
    """Return the kinds of operation in the functions that `stage` calls, and in those that they call."""
    found: set[str] = set()
    for wrapper in getattr(stage, "_functions", list)():
        graph = wrapper.function.graph
        found |= {op.type for op in graph.get_operations()}
        found |= {node.op for inner in graph.as_graph_def().library.function for node in inner.node_def}
    return found


def _is_batched(element_spec: Any, kinds: list[str], ops: list[set[str]], *, ours: bool) -> bool | None:
    specs = [spec for spec in tf.nest.flatten(element_spec) if hasattr(spec, "shape")]
    shapes = [spec.shape for spec in specs if spec.shape.rank is not None]
    if any(shape.rank == 0 for shape in shapes) or len({shape[0] for shape in shapes} - {None}) > 1:
        return False
    # Batches made elsewhere show as inputs beside a vector of labels.
    ranks = {shape.rank for shape in shapes}
    looks_batched = 1 in ranks and len(ranks) > 1
    for kind, used in zip(kinds, ops, strict=True):
        if kind in _BATCHING:
            return True
        if kind == "Unbatch":
            return looks_batched and not ours
        if any(op.startswith(_BATCH_OPS) for op in used) and not ours:
            return looks_batched  # A batch inside `flat_map` is more often a window of a series.
    open_ended = all(shape[0] is None for shape in shapes) and len(shapes) > 1 and ranks != {1}
    if ours or looks_batched or open_ended:
        return True
    # Parts of one fixed length may be a batch with a label per step, or one image and its mask.
    return None if len(shapes) > 1 and None not in {shape[0] for shape in shapes} else False
