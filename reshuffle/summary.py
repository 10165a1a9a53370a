"""Says what was made of the user's data: its inputs, its splits, and all that was left out or assumed."""

import os
from collections.abc import Iterator
from itertools import combinations
from math import prod
from pathlib import Path

from reshuffle.data.examples.duplicates import count_shared
from reshuffle.data.module import DataModule
from reshuffle.errors import listed

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def summarise(data: DataModule) -> Iterator[str]:
    for store in data.stores.values():
        count, parts = len(store.record_paths), len(store.manifest.parts)
        held = f"{count:,} shard{'s' * (count > 1)}" + ", indexed where they lie" * store.manifest.in_place
        done = (
            "built"
            if store.built == parts
            else f"{store.built:,} of {parts:,} parts rebuilt"
            if store.built
            else "reused"
        )
        yield f"Records: {len(store):,} rows in {held}, {_size(store.record_bytes)} ({done}: {store.folder})"
        for state, counts in store.tally.items():
            yield f"{'':9}{state} cells: {listed(f'{column} ({count:,})' for column, count in counts.items())}"
    for field in data.preprocessing.source.with_role("input"):
        yield f"Input {field.input_spec().name}: {listed(field.columns)} ({field.describe()})"
    yield from _series(data)
    for column, reason in data.stores["train"].manifest.left_out.items():
        yield f'Left out: "{column}": {reason}'
    for label, target in zip(data.config.labels, data.spec.targets, strict=True):
        line = f"Label {target.name}: {target.task}"
        if target.classes or target.shape:
            line += f", {len(target.classes):,} classes" if target.classes else f", {prod(target.shape):,} values"
        if data.config.task_of(label) is None and data.config.format != "images":
            line += " (inferred from its cells; data.task overrules that)"
        yield line
        if target.is_binary:
            why = " (data.positive overrules that)" * (data.config.positive is None)
            yield f'{"":6}The positive class is "{target.classes[target.positive]}"{why}.'
    if data.config.weight:
        yield f"Weight {data.config.weight}: weighs the loss and every score"
    yield from _splits(data)
    yield from (f"Note: {note}" for note in [*data.notes, *_overlaps(data), *_order_notes(data)])


def _series(data: DataModule) -> Iterator[str]:
    config, schema, timing = data.config, data.preprocessing.source, data.preprocessing.timing
    for field in schema.with_role("time")[:1]:
        yield f"Time: {listed(field.columns)}" + (f" ({timing.cadence.describe()})" if timing.cadence else "")
    if timing.is_irregular:
        yield "Input elapsed: the time since the row before"
    if ahead := [*schema.known, *(timing.calendar.names if timing.calendar else ())]:
        yield f"Known of the predicted rows: {listed(ahead)}"
    if timing.constant:
        yield f"Constant within each series: {listed(timing.constant)}"
    if config.horizon:
        reach = f"{config.horizon:,}" + f" to {config.reach:,}" * (config.steps > 1)
        count = len(data.splits["train"].series.bounds) - 1
        yield f"Forecast: {reach} row{'s' * (config.reach > 1)} ahead, in {count:,} series"


def _splits(data: DataModule) -> Iterator[str]:
    if data.split_method:
        yield f"Split {data.split_method}."
    for name, examples in data.splits.items():
        line = f"{name:<10} {len(examples):>9,} examples"
        for target, labels in examples.targets.items():
            if not labels.classes:
                continue
            counts = dict(zip(labels.classes, labels.describe(examples.label_positions()).class_counts, strict=True))
            line += f"\n{'':10} {target}" * (len(examples.targets) > 1)
            line += ": " + listed((f"{label} ({count:,})" for label, count in counts.items()), 12)
            if absent := [label for label, count in counts.items() if not count]:
                line += f"\n{'':10} no examples of: {listed(absent)}"
                line += ". The model cannot learn these." * (name == "train")
        yield line
    if data.mix:
        yield from (f"Mix {name}: {note}" for name, note in zip(data.mix.names, data.mix.describe(), strict=True))


def _overlaps(data: DataModule) -> Iterator[str]:
    """Count the examples that the user's own split files share."""
    pairs = [
        pair for pair in combinations(data.splits, 2) if data.splits[pair[0]].store is not data.splits[pair[1]].store
    ]
    for first, second in pairs:
        if shared := count_shared(data.splits[first], data.splits[second]):
            yield f"{shared:,} of the {data.size(second):,} {second} examples also occur in {first}."


def _order_notes(data: DataModule) -> Iterator[str]:
    config, train = data.config, data.splits["train"]
    if config.drop_remainder and (dropped := len(train) % config.batch_size):
        yield f"drop_remainder leaves {dropped:,} training examples out of each epoch."
    if config.mix and config.bucket_by_length and train.lengths is not None:
        yield "Batches are not sorted by length, since under data.mix each has its share of every source."
    elif config.shuffle == "examples" and config.bucket_by_length and train.lengths is not None:
        pool = data.length_pool
        yield (
            f"Batches are sorted by length {pool} at a time, which keeps their labels mixed."
            if pool > 1
            else "Batches are not sorted by length: with this data, that would unmix them."
        )
    memory = physical_memory()
    if train.store.record_bytes > 0.8 * memory and config.shuffle in ("examples", "balanced"):
        yield (
            f"The records ({_size(train.store.record_bytes)}) will not fit this machine's memory "
            f"({_size(memory)}), so random reads will be slow. Set data.shuffle: blocks."
        )


def physical_memory() -> int:
    """Return the machine's memory in bytes, or its container's where that is less."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else "max"
    return total if limit == "max" else min(total, int(limit))


def _size(count: float) -> str:
    power = min(4, max(1, (len(str(int(count))) - 1) // 3))
    return f"{count / 1000**power:.1f} {' kMGT'[power]}B"
