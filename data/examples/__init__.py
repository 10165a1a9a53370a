"""Examples are rows, windows or whole sequences: always ranges of positions, never copies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from reshuffle.data.classes import class_indices
from reshuffle.data.config import DataConfig
from reshuffle.data.examples.series import Series, arrange
from reshuffle.data.hashing import Hashes, hash_runs, mix
from reshuffle.data.orders.blocks import BLOCK_BYTES
from reshuffle.data.schema import Array, Ids, steps_within
from reshuffle.data.store import Store
from reshuffle.errors import UserError


@dataclass(frozen=True)
class Examples:
    """Some examples of one store, in source order. An example's *index* is its place among them."""

    store: Store
    config: DataConfig
    series: Series
    starts: Ids
    """The position of each example's first row."""
    labels: NDArray[np.float32]
    """Each example's class index or value, of its last step under `labels: each`. NaN for none."""
    row_labels: NDArray[np.float32] | None = None
    """For sequences: the same at every position."""
    spans: Ids | None = None
    """For whole sequences: how many rows each one's input has."""

    def __len__(self) -> int:
        return len(self.starts)

    def subset(self, chosen: NDArray[np.bool_]) -> Self:
        if chosen.all():
            return self
        spans = None if self.spans is None else self.spans[chosen]
        return replace(self, starts=self.starts[chosen], labels=self.labels[chosen], spans=spans)

    def ids(self, index: Ids) -> Ids:
        """Return each example's position in its source, which is that of its first row."""
        return self.series.rows(self.starts.take(index))

    @property
    def window(self) -> int | None:
        return self.config.sequence.window if self.config.sequence else None

    @property
    def extents(self) -> Ids | int:
        """How many rows each example's input has."""
        return (self.window or 1) if self.spans is None else self.spans

    @cached_property
    def lengths(self) -> Ids | None:
        """Steps in each example, where that varies."""
        varying = [field.name for field in self.store.schema.fields if field.varying]
        if self.spans is not None or not varying:
            return self.spans
        lengths: Ids = np.max([self.store.column(f"length_{name}")[self.starts] for name in varying], axis=0)
        return lengths

    @cached_property
    def runs(self) -> Ids:
        """How many windows each unbroken run of them has."""
        follows = (np.diff(self.starts) == self.window) & (np.diff(self.series.sequence_of(self.starts)) == 0)
        return np.diff(np.flatnonzero(np.concatenate([[True], ~follows, [True]])))

    @property
    def block(self) -> int:
        """How many consecutive examples lie in about a block of records."""
        rows = self.config.stride if self.spans is None else float(self.spans.mean())
        return max(1, int(BLOCK_BYTES * len(self.store) / (self.store.record_bytes * rows)))

    def label_counts(self, index: Ids) -> Array:
        """Return how many labels each of these examples has."""
        if not self.config.labels_each:
            return ~np.isnan(self.labels.take(index))
        first = self.starts.take(index) + self.config.horizon
        extents = self.window or np.take(self.extents, index)
        counts: Array = self._labels_before[first + extents] - self._labels_before[first]
        return counts

    @cached_property
    def _labels_before(self) -> Ids:
        return np.concatenate([[0], np.cumsum(~np.isnan(np.asarray(self.row_labels)))])

    def hashes(self) -> Hashes:
        """Return 64 bits an example, equal where the inputs and the label are."""
        rows = self.store.column("hash")
        if self.spans is not None:
            positions = np.repeat(self.starts, self.spans) + steps_within(self.spans)
            hashes = hash_runs(rows[self.series.rows(positions)], self.spans)
        elif self.window:
            hashes = np.zeros(len(self), np.uint64)
            for step in range(self.window):
                hashes = mix(hashes) ^ rows[self.series.rows(self.starts + step)]
        else:
            hashes = rows[self.starts]
        hashes += self.labels.view(np.uint32)
        return hashes

    def sequence_hashes(self) -> Hashes:
        """Return the same for every sequence of the store, whatever examples are made of it."""
        rows = self.series.arranged(self.store.column("hash"))
        return hash_runs(rows + np.asarray(self.row_labels).view(np.uint32), np.diff(self.series.bounds))

    def input_rows(self, at_a_time: int) -> Iterator[Ids]:
        """Yield, once each, the rows that are part of some example's input."""
        positions = self.starts
        if self.config.sequence:
            edges = np.zeros(len(self.store) + 1, np.int32)
            edges[self.starts] += 1
            edges[self.starts + self.extents] -= 1
            positions = np.flatnonzero(np.cumsum(edges, dtype=np.int32))
        for start in range(0, len(positions), at_a_time):
            yield self.series.rows(positions[start : start + at_a_time])

    def targets(self) -> Array:
        """Return the labels that a model is trained on, each row's once."""
        labels = self.labels
        if self.config.labels_each and self.row_labels is not None:
            ahead = replace(self, starts=self.starts + self.config.horizon, series=Series(self.series.bounds))
            labels = self.row_labels[np.concatenate(list(ahead.input_rows(len(self.store))))]
        missing = np.isnan(labels)
        return labels[~missing] if missing.any() else labels


def find_examples(
    store: Store,
    config: DataConfig,
    classes: Sequence[str] | None,
    notes: list[str],
    *,
    labelled: bool = True,
) -> Examples:
    """Return every example of `store`. Unless `labelled`, an example needs no label, nor a row for one."""
    series = arrange(store, config.sequence)
    labels = _row_labels(store, config, classes) if labelled else np.full(len(store), np.nan, np.float32)
    if config.sequence is None:
        return Examples(store, config, series, np.arange(len(store)), labels)
    source = store.manifest.files[0].path
    if varying := [field.columns[0] for field in store.schema.fields if field.varying]:
        raise UserError(f"{source}: {varying[0]} is a sequence in each row already. Remove data.sequence.")
    labels = series.arranged(labels)
    window, horizon = config.sequence.window, config.horizon if labelled else 0
    sizes, needed = np.diff(series.bounds), (window or 1) + horizon
    if sizes.max() < needed:
        raise UserError(
            f"{source}: an example needs {needed:,} rows (data.sequence.window and horizon), "
            f"but the longest sequence has {sizes.max():,}."
        )
    if short := int((sizes < needed).sum()):
        notes.append(f"{short:,} of {len(sizes):,} sequences have fewer than {needed:,} rows, and give no example.")
    spans = None
    if window:
        counts = np.maximum((sizes - needed) // config.stride + 1, 0)
        starts = np.repeat(series.bounds[:-1], counts) + steps_within(counts) * config.stride
        if spare := int(((sizes - needed) % config.stride)[counts > 0].sum()):
            notes.append(f"{spare:,} rows come after the last whole window of their sequence, and are not read.")
        _note_shared_times(store, series, config, notes)
    else:
        starts, spans = series.bounds[:-1][sizes >= needed], sizes[sizes >= needed] - horizon
    last = labels[starts + (needed if spans is None else spans + horizon) - 1]
    if not (window or horizon or config.labels_each):
        last = _sequence_labels(labels, series, store)
    examples = Examples(store, config, series, starts, last, labels, spans)
    if not labelled:
        return examples
    useful = examples.label_counts(np.arange(len(examples))) > 0
    if config.shuffle == "stateful":  # a window with no label still feeds the state
        _refuse_unread_labels(examples, useful, labels)
        return examples
    if not useful.any():
        raise UserError(f"{source}: no example has a label in {config.label}.")
    if not useful.all():
        notes.append(f"{int((~useful).sum()):,} examples have no label, and are left out.")
    return examples.subset(useful)


def _note_shared_times(store: Store, series: Series, config: DataConfig, notes: list[str]) -> None:
    if "time" in config.key_columns:
        times = series.arranged(store.column("time"))
        same = times[1:] == times[:-1]
        same[series.bounds[1:-1] - 1] = False
        if 2.5 * same.sum() > len(times):
            notes.append(
                f"{int(same.sum()):,} rows have the time of the row before. If they belong to different series, "
                "windows are mixing them: name the column that tells them apart in data.sequence.id."
            )


def _refuse_unread_labels(examples: Examples, useful: Array, labels: Array) -> None:
    """Raise if a sequence has windows and labels, but none of its windows has a label."""
    series = examples.series
    owners = series.sequence_of(examples.starts)
    with_labels = np.flatnonzero(np.logical_or.reduceat(~np.isnan(labels), series.bounds[:-1]))
    if len(lost := np.setdiff1d(np.intersect1d(owners, with_labels), owners[useful])):
        raise UserError(
            f"{examples.store.locate(int(series.rows(series.bounds[lost[:1]])[0]))}: this sequence and "
            f"{len(lost) - 1:,} more have labels only in rows where no window of {examples.window} ends, so none "
            "would be learnt. Use a window that divides their lengths, as 1 does, or whole sequences: remove "
            "data.sequence.window and shuffle: stateful."
        )


def _row_labels(store: Store, config: DataConfig, classes: Sequence[str] | None) -> NDArray[np.float32]:
    codes = store.column("label")
    if classes is None:
        return codes
    indices = class_indices(store.schema.labels, classes, config)
    if np.array_equal(indices, np.arange(len(indices))):
        return codes
    missing = np.isnan(codes)
    labels = np.append(indices, np.float32("nan"))[np.where(missing, len(indices), codes).astype(np.int32)]
    if len(unknown := np.flatnonzero(np.isnan(labels) & ~missing)):
        spelling = store.schema.labels[int(codes[unknown[0]])]
        raise UserError(f'{store.locate(unknown[0])}: the label "{spelling}" is not one of the model\'s classes.')
    return labels


def _sequence_labels(labels: Array, series: Series, store: Store) -> NDArray[np.float32]:
    """Return each whole sequence's one label, on whichever of its rows it is written."""
    lowest, highest = (pick.reduceat(labels, series.bounds[:-1]) for pick in (np.fmin, np.fmax))
    if len(changing := np.flatnonzero(lowest < highest)):
        positions = np.arange(*series.bounds[changing[0] : changing[0] + 2])
        positions = positions[~np.isnan(labels[positions])]
        change = positions[labels[positions] != labels[positions[0]]][:1]
        raise UserError(
            f"{store.locate(int(series.rows(change)[0]))}: the label changes inside a sequence. Set "
            "data.sequence.labels: each for a label a step, or data.sequence.window for windows, "
            "or check data.sequence.id."
        )
    one: NDArray[np.float32] = lowest
    return one
