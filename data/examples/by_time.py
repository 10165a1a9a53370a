"""Holds out the latest rows. No training example reads or predicts one."""

import numpy as np

from reshuffle.data.columns.date import Dates
from reshuffle.data.examples import Examples
from reshuffle.data.examples.shares import NEITHER, TEST, TRAIN, VALIDATION, Assignment, common_split, shares_of
from reshuffle.data.types import Array

_FIRST_STEPS = (0, 1, 10**9, int(np.float64(1).view(np.int64)))  # 0, and 1 in each way that a time is stored


def split_by_time(examples: Examples, wanted: list[int], notes: list[str]) -> dict[int, Examples]:
    config, series = examples.config, examples.series
    forward = config.split.by_time == "forward"
    if config.split.folds and config.split.fold < config.split.folds - 1 and not forward:
        notes.append("With folds by time, training includes rows that are later than this fold.")
    if not examples.window:
        split_of = _of_examples(examples, notes)
        return {split: examples.subset(split_of, split) for split in wanted}
    row_splits, looks_back = _of_rows(examples), forward and config.horizon > 0
    if looks_back and len(series.bounds) > 2 and VALIDATION in wanted:
        _note_unshared(examples, row_splits, notes)
    if config.pads_windows:
        return {split: _tiled(examples, row_splits == split, looks_back and split != TRAIN) for split in wanted}
    split_of = common_split(row_splits, examples.starts[:], examples.extents + config.reach)
    if looks_back:
        by_targets = common_split(row_splits, *examples.target_range())
        split_of = np.where(by_targets == TRAIN, split_of, by_targets)
    later = row_splits[examples.starts[:] + examples.extents + config.reach - 1] == NEITHER
    if lost := int(((split_of == NEITHER) & ~later).sum()):
        notes.append(
            f"Examples left out because they have {'targets' if looks_back else 'rows'} in two splits: {lost:,}."
        )
    return {split: examples.subset(split_of, split) for split in wanted}


def _cut(examples: Examples, times: Array, ordered: Array) -> Assignment:
    """Return the split of each of `times`, by where the shares fall among the `ordered` ones."""
    config = examples.config
    forward = config.split.by_time == "forward"
    shares, split_of = shares_of(config, forward=forward), np.zeros(len(times), np.int8)
    edges = [round(share * len(ordered)) for share in (*shares[VALIDATION], *shares[TEST])]
    if forward and config.horizon and examples.window:
        # Each held-out part gets at least as many times as one forecast has.
        firsts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
        least = examples.window if config.labels_each and not config.pads_windows else config.steps
        for split, at in {TEST: 2, VALIDATION: 0}.items():
            edges[at + 1] = min(edges[at + 1 :])
            if shares[split][0] < shares[split][1]:
                end = np.searchsorted(firsts, edges[at + 1], "right") - (edges[at + 1] < len(ordered))
                edges[at] = min(edges[at], int(firsts[max(0, int(end) - least)]))
    for split, edge in zip((VALIDATION, NEITHER if forward else TRAIN, TEST), edges, strict=False):
        if edge < len(ordered):
            split_of[times >= ordered[edge]] = split
    return split_of


def _of_examples(examples: Examples, notes: list[str]) -> Assignment:
    """Split rows or whole sequences: by when each began, by a table's one date column, or else in source order."""
    store, series = examples.store, examples.series
    dates = [field for field in store.schema.with_role("input") if isinstance(field, Dates)]
    if store.has("time"):
        begins = store.column("time")[series.rows(series.bounds[:-1])]
        return _cut(
            examples, begins[series.sequence_of(examples.starts[:])], np.sort(np.repeat(begins, np.diff(series.bounds)))
        )
    if len(dates) == 1 and examples.config.split.by_time == "forward" and not examples.config.sequence:
        found = store.take(examples.starts[:], dates[0]).array[:, 0]
        if np.isnan(found).mean() <= 0.1 and np.nanmax(found) - np.nanmin(found) > 86_400:
            notes.append(f'The split by time goes by "{dates[0].column}".')
            times = np.nan_to_num(found, nan=-np.inf)
            return _cut(examples, times, np.sort(times))
    places = np.arange(len(examples), dtype=np.min_scalar_type(len(examples)))
    return _cut(examples, places, places)


def _of_rows(examples: Examples) -> Assignment:
    """Return the split of each position: by one clock for all the series or, with none, within each."""
    series, store = examples.series, examples.store
    if not (store.has("time") and _one_clock(examples)):
        sizes = np.diff(series.bounds).tolist()
        cuts = {size: _cut(examples, np.arange(size), np.arange(size)) for size in set(sizes)}
        return np.concatenate([cuts[size] for size in sizes])
    times = series.arranged(store.column("time"))
    # Rows at the end of a file that have no label yet are the future, and take no share.
    known = np.any([labels.known for labels in examples.targets.values()], axis=0)
    counted = store.column("time")
    if examples.config.split.by_time == "forward" and known.any():
        counted = counted[counted <= times[known].max()]
    return _cut(examples, times, np.sort(counted))


def _one_clock(examples: Examples) -> bool:
    """Whether the times of different series can be compared, rather than each counting its own steps."""
    series, times = examples.series, examples.store.column("time")
    firsts, lasts = (times[series.rows(each)] for each in (series.bounds[:-1], series.bounds[1:] - 1))
    if (firsts == lasts).all() and examples.config.follows_time:
        return False
    counts_steps = not np.ptp(firsts) and firsts[0] in _FIRST_STEPS
    return not counts_steps or len(np.unique(np.diff(examples.series.bounds))) == 1


def _tiled(examples: Examples, inside: Array, looks_back: bool) -> Examples:
    """Return windows laid end to end over the positions `inside` a split, so that none of its labels is lost."""
    config, stretches = examples.config, examples.series.stretches
    edges = np.union1d(stretches, np.flatnonzero(np.diff(inside)) + 1)
    firsts, stops = (each[inside[edges[:-1]]] for each in (edges[:-1], edges[1:]))
    if looks_back:
        firsts = np.maximum(firsts - config.horizon, stretches[np.searchsorted(stretches, firsts, "right") - 1])
    return examples.over(firsts, stops - config.reach)


def _note_unshared(examples: Examples, row_splits: Assignment, notes: list[str]) -> None:
    bounds = examples.series.bounds
    for split, words in {VALIDATION: "have no rows in validation", TRAIN: "begin after training ends"}.items():
        if absent := int((~np.logical_or.reduceat(row_splits == split, bounds[:-1])).sum()):
            notes.append(f"All the series are cut at one time, so {absent:,} of the {len(bounds) - 1:,} {words}.")
