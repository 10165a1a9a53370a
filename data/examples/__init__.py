"""Examples are rows, windows or whole sequences. Each takes a range of rows from each column, and none is stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from reshuffle.data.config import DataConfig
from reshuffle.data.examples.cadence import Cadence
from reshuffle.data.examples.labels import Labels
from reshuffle.data.examples.origins import history_ends
from reshuffle.data.examples.positions import Positions
from reshuffle.data.examples.series import Series, arrange
from reshuffle.data.hashing import Hashes, hash_runs
from reshuffle.data.hashing import mix as mix_bits  # importing the submodule `mix` rebinds that name here
from reshuffle.data.orders.blocks import BLOCK_BYTES
from reshuffle.data.store.reader import Store
from reshuffle.data.types import Array, Ids, slices, steps_within
from reshuffle.errors import UserError, listed

RowRange = tuple[Ids, Ids | int]
"""For each of some examples, the position of a first row, and how many consecutive rows there are."""


@dataclass(frozen=True)
class Examples:
    """Some examples of one store, in source order. An example's *index* is its place among them."""

    store: Store
    config: DataConfig
    series: Series
    targets: Mapping[str, Labels]
    """By name. There are none in data to predict on."""
    starts: Positions
    """The position of each example's first row."""
    spans: Ids | None = None
    """How many rows each one's input has: for whole sequences, and where some windows are cut short and padded."""

    def __len__(self) -> int:
        return len(self.starts)

    def subset(self, marks: Array, mark: int = True) -> Self:
        """Return the examples whose item of `marks` is `mark`."""
        if (starts := self.starts.where(marks, mark)) is self.starts:
            return self
        return replace(self, starts=starts, spans=None if self.spans is None else self.spans[marks == mark])

    def over(self, firsts: Ids, stops: Ids) -> Self:
        """Return the windows of the inputs from each of `firsts` up to its stop, or else each range whole."""
        window, stride, sizes = self.window, self.config.stride, stops - firsts
        if not window:
            return replace(self, starts=Positions.of(firsts[sizes > 0]), spans=sizes[sizes > 0])
        counts = np.maximum((sizes - (1 if self.config.pads_windows else window)) // stride + 1, 0)
        starts = np.repeat(firsts, counts) + steps_within(counts) * stride
        spans = np.minimum(np.repeat(stops, counts) - starts, window) if self.config.pads_windows else None
        spans = None if spans is None or (spans == window).all() else spans
        found = replace(self, starts=Positions.of(starts), spans=spans)
        if (real := self.series.real) is None:
            return found
        # An example's id is its first row, so that must be a real one. Carried state goes on through any that has one.
        before = np.concatenate([[0], np.cumsum(real)])
        return found.subset(
            before[starts + (found.extents if self.config.shuffle == "stateful" else 1)] > before[starts]
        )

    def ids(self, index: Ids) -> Ids:
        """Return each example's position in its source, which is that of its first row."""
        return self.store.ids(self.series.rows(self.starts[index]))

    def input_range(self, index: Ids | slice = slice(None)) -> RowRange:
        """Return the rows that each example takes from an input column."""
        return self.starts[index], (self.window or 1) if self.spans is None else self.spans[index]

    def target_range(self, index: Ids | slice = slice(None)) -> RowRange:
        """Return the rows that each takes from a target: a horizon after each row of its input, or after the last."""
        first, count = self.input_range(index)
        if self.config.labels_each:
            return first + self.config.horizon, count
        return (first + count - 1 + self.config.horizon if self.config.sequence else first), self.config.steps

    @property
    def first_target(self) -> Labels | None:
        """The one that strata and the order log use."""
        return next(iter(self.targets.values()), None)

    @property
    def has_classes(self) -> bool:
        """Whether the first target gives each row one class."""
        return self.first_target is not None and self.first_target.task == "classification"

    def labels_at(self, index: Ids | slice) -> NDArray[np.float32]:
        """Return each one's class index or value of the first target, after its last step. NaN for none."""
        first, count = self.target_range(index)
        if self.first_target is None:
            return np.full(first.shape, np.nan, np.float32)
        return self.first_target.summary.take(first + count - 1 if self.config.labels_each else first)

    @property
    def labels(self) -> NDArray[np.float32]:
        """The same of every example, as a new array."""
        return self._each(np.float32, self.labels_at)

    @cached_property
    def weights(self) -> NDArray[np.float32] | None:
        """Each example's sample weight, which is that of its last label's row."""
        if not self.store.has("weight"):
            return None
        [field] = self.store.schema.with_role("weight")

        def weights_at(index: slice) -> Array:
            first, count = self.target_range(index)
            return self.store.take(self.series.rows(first + count - 1), field).array[:, 0]

        return self._each(np.float32, weights_at)

    def _each(self, dtype: type[np.generic], values_at: Callable[[slice], Array]) -> Array:
        """Return a value for every example. They are worked out a piece at a time, so only the result takes memory."""
        values = np.empty(len(self), dtype)
        for piece in slices(len(self)):
            values[piece] = values_at(piece)
        return values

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
        varying = [field.name for field in self.store.schema.with_role("input") if field.varying]
        if self.config.sequence or not varying:
            return None if self.window else self.spans
        lengths: Ids = np.max([self.store.column(f"length_{name}")[self.starts[:]] for name in varying], axis=0)
        return lengths

    @cached_property
    def runs(self) -> Ids:
        """How many windows each unbroken run of them has."""
        starts = self.starts[:]
        stretch = np.searchsorted(self.series.stretches, starts, side="right")
        follows = (np.diff(starts) == self.window) & (np.diff(stretch) == 0)
        return np.diff(np.flatnonzero(np.concatenate([[True], ~follows, [True]])))

    @property
    def block(self) -> int:
        """How many consecutive examples lie in about a block of records."""
        rows = self.config.stride if self.spans is None else float(self.spans.mean())
        return max(1, int(BLOCK_BYTES * len(self.store) / (self.store.read_bytes * rows)))

    def label_counts(self, index: Ids | slice = slice(None)) -> dict[str, Array]:
        """Return, by target, how many labels each of these examples has."""
        first, count = self.target_range(index)
        return {name: labels.count(first, count) for name, labels in self.targets.items()}

    @property
    def labelled(self) -> Array:
        """Whether each example has a label of any target."""
        return self._each(np.bool_, lambda piece: np.any(list(self.label_counts(piece).values()), axis=0))

    def hashes(self, index: slice = slice(None)) -> Hashes:
        """Return 64 bits for each of these examples, equal where the inputs and the label are."""
        (starts, spans), labels = self.input_range(index), self.labels_at(index)
        if not isinstance(spans, int):
            positions = np.repeat(starts, spans) + steps_within(spans)
            hashes = hash_runs(self.store.hashes(self.series.rows(positions)), spans)
        elif self.window:
            hashes, rows = np.zeros(len(starts), np.uint64), self.store.column("hash")
            for step in range(self.window):
                hashes = mix_bits(hashes) ^ rows[self.series.rows(starts + step)]
        else:
            hashes = self.store.hashes(starts)
        hashes += self.first_target.bits(labels) if self.first_target else labels.view(np.uint32)
        return hashes

    def sequence_hashes(self) -> Hashes:
        """Return the same for every sequence of the store, whatever examples are made of it."""
        rows = self.series.arranged(self.store.column("hash"))
        rows = rows + self.first_target.bits(self.first_target.summary) if self.first_target else rows
        return hash_runs(rows, np.diff(self.series.bounds))

    def input_rows(self) -> Ids | Positions:
        """Return, once each, the rows that are part of some example's input."""
        if self.config.sequence is None:
            return self.starts
        positions, real = self._covered(*self.input_range()), self.series.real
        return self.series.rows(positions if real is None else positions[real[positions]])

    @property
    def is_bridged(self) -> bool:
        """Whether some example's input has a position with no row."""
        return self.series.real is not None and not self.series.real[self._covered(*self.input_range())].all()

    def label_positions(self) -> Ids | Positions:
        """Return, once each, the positions of the rows whose labels a model is given."""
        return self.starts if self.config.sequence is None else self._covered(*self.target_range())

    def _covered(self, first: Ids, count: Ids | int) -> Ids:
        if isinstance(count, int) and count == 1:
            return first
        edges = np.zeros(len(self.series) + 1, np.int32)
        edges[first] += 1
        np.subtract.at(edges, first + count, np.int32(1))
        return np.flatnonzero(np.cumsum(edges, dtype=np.int32))


def find_examples(
    store: Store,
    config: DataConfig,
    classes: Mapping[str, Sequence[str]],
    notes: list[str],
    cadence: Cadence | None = None,
) -> Examples:
    """Return every example of `store`. `classes` are by target, and `cadence` is that of the training data.

    Without targets, an example needs no row for one, so forecasts go on past the end of each series.
    """
    beyond = 0 if store.schema.with_role("target") else config.reach
    series, source = arrange(store, config, notes, cadence, beyond), store.source_paths[0]
    targets = {
        field.column: Labels.of(store, field, series, classes.get(field.column), config)
        for field in store.schema.with_role("target")
    }
    if config.sequence is None:
        examples = Examples(store, config, series, targets, Positions.below(len(store)))
    else:
        if varying := [field.column for field in store.schema.with_role("input") if field.varying]:
            raise UserError(f"{source}: {varying[0]} is a sequence in each row already. Remove data.sequence.")
        if not (config.sequence.window or config.horizon or config.labels_each):
            targets = {name: labels.of_whole_sequences(series) for name, labels in targets.items()}
        examples = _sequences(Examples(store, config, series, targets, Positions.of(series.bounds[:-1])), notes)
    if not targets:
        return examples
    useful = examples.labelled
    if config.shuffle == "stateful":  # a window with no label still feeds the state
        _refuse_unread_labels(examples, useful)
        return examples
    if not useful.any():
        raise UserError(f"{source}: no example has a label in {listed(targets)}.")
    counted = useful if series.real is None else useful[series.real[examples.target_range()[0]]]
    if unlabelled := len(counted) - np.count_nonzero(counted):
        notes.append(f"{unlabelled:,} examples have no label, and are left out.")
    return examples.subset(useful)


def _sequences(whole: Examples, notes: list[str]) -> Examples:
    """Return the windows of each stretch of a sequence, or each whole, as far as they leave room for their labels."""
    config, window, series = whole.config, whole.window, whole.series
    firsts, stops = series.stretches[:-1], series.stretches[1:] - config.reach
    forecasting = not whole.targets and config.horizon and config.follows_time
    if forecasting:
        ends = history_ends(whole.store, series)[series.sequence_of(firsts)]
        stops = np.minimum(stops, ends)
        stale = (stops == ends) & (stops - firsts < (window or 1)) & ~np.isin(firsts, series.bounds) & (stops > firsts)
        if stale.any() and not config.pads_windows:
            notes.append(f"{int(stale.sum()):,} series have no whole window since their last gap, and no forecast.")
    least, sizes = 1 if config.pads_windows else window or 1, stops - firsts
    reach = config.reach if whole.targets else 0
    noun, parts = (
        ("sequence", "sequences") if series.gaps is None else ("stretch between gaps", "stretches between gaps")
    )
    if sizes.max() < least:
        raise UserError(
            f"{whole.store.source_paths[0]}: an example needs {least + reach:,} rows (data.sequence.window, horizon "
            f"and steps), but the longest {noun} has {max(sizes.max() + reach, 0):,}."
            + " To bridge longer holes, raise data.sequence.max_gap."
            * (series.gaps is not None)
        )
    if short := int((sizes < least).sum()):
        notes.append(
            f"{short:,} of {len(sizes):,} {parts} have fewer than {least + reach:,} rows, and give no example."
        )
    found = whole.over(firsts, stops)
    if not window or config.pads_windows:
        return found
    if forecasting and config.shuffle != "stateful":  # whatever the stride, the latest rows give a forecast
        return replace(found, starts=Positions.of(np.union1d(found.starts[:], stops[sizes >= window] - window)))
    if spare := int(((sizes - window) % config.stride)[sizes >= window].sum()):
        notes.append(f"{spare:,} rows come after the last whole window of their sequence, and are not read.")
    return found


def _refuse_unread_labels(examples: Examples, useful: Array) -> None:
    """Raise if a sequence has windows and labels, but none of its windows has a label."""
    series, store = examples.series, examples.store
    owners, known = series.sequence_of(examples.starts[:]), np.any([x.known for x in examples.targets.values()], axis=0)
    with_labels = np.flatnonzero(np.logical_or.reduceat(known, series.bounds[:-1]))
    if len(lost := np.setdiff1d(np.intersect1d(owners, with_labels), owners[useful])):
        raise UserError(
            f"{store.locate(store.ids(series.rows(series.bounds[lost[:1]]))[0])}: this sequence and "
            f"{len(lost) - 1:,} more have labels only in rows where no window of {examples.window} ends, so none "
            "would be learnt. Use a window that divides their lengths, as 1 does, or whole sequences: remove "
            "data.sequence.window and shuffle: stateful."
        )
