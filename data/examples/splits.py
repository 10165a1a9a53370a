"""Decides which side each example is on. Only `split.seed` and the data have a say."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from reshuffle.data.config import DataConfig
from reshuffle.data.examples import Examples
from reshuffle.data.examples.duplicates import find_repeats, join
from reshuffle.data.hashing import derive_key, mix
from reshuffle.data.schema import Array, Ids
from reshuffle.errors import UserError

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST, NEITHER = range(4)
Sides = NDArray[np.int8]
_FIRST_STEPS = (0, 1, 10**9, int(np.float64(1).view(np.int64)))  # 0, and 1 in each way that a time is stored


def split(examples: Examples, notes: list[str]) -> tuple[dict[str, Examples], str | None]:
    """Return the splits that the config asks to be cut from `examples`, and the method in words."""
    config = examples.config
    shares = _shares(config)
    wanted = [side for side in (VALIDATION, TEST) if shares[side][0] < shares[side][1]]
    if not wanted:
        return {"train": examples}, None
    method = choose_method(examples)
    sides = _by_time(examples, notes) if method == "time" else _by_lot(examples, method, notes)
    for side in [*wanted, TRAIN]:
        if not (sides == side).any():
            raise UserError(
                f"data.split: {len(examples):,} examples, split {_WORDS[method]}, leave none for "
                f"{SPLITS[side]}. Change the shares or the method, or set data.split.validation: 0."
            )
    if lost := int((sides == NEITHER).sum()):
        notes.append(f"Examples left out because they have rows on two sides of the split: {lost:,}.")
    return {SPLITS[side]: examples.subset(sides == side) for side in [TRAIN, *wanted]}, _WORDS[method]


_WORDS = {
    "stratified": "at random within each class",
    "random": "at random",
    "group": "by group",
    "id": "by sequence",
    "time": "by time",
    "batches": "by whole batches",
}


def choose_method(examples: Examples) -> str:
    config = examples.config
    if config.split.group:
        return "group"
    if config.split.method:
        return "id" if config.split.method == "group" else config.split.method
    if examples.window:
        named = config.sequence is not None and config.sequence.id is not None
        return "id" if named and np.ptp(examples.store.column("sequence")) else "time"
    # An id that goes on in another file is two sequences, which batches would not keep together.
    ids = examples.store.column("sequence") if "sequence" in config.key_columns else None
    if config.shuffle == "batches" and (ids is None or len(np.unique(ids)) == len(examples.series.bounds) - 1):
        return "batches"
    if config.sequence:
        return "id"
    return "stratified" if config.task == "classification" else "random"


def _shares(config: DataConfig) -> dict[int, tuple[float, float]]:
    """Return where validation and test lie along a line of all examples. Test is last, as time requires."""
    options = config.split
    rest = 1 - options.test
    if options.folds:
        validation = (rest * options.fold / options.folds, rest * (options.fold + 1) / options.folds)
    else:
        validation = (rest - (0 if config.validation_path else options.validation), rest)
    return {VALIDATION: validation, TEST: (rest, 1)}


def _by_time(examples: Examples, notes: list[str]) -> Sides:
    """Hold out the latest rows: of all by the time column or, with none, of each series."""
    config, series, store = examples.config, examples.series, examples.store
    sides = np.zeros(len(store), np.int8)
    if "time" in config.key_columns and (examples.spans is not None or _one_clock(examples)):
        times = series.arranged(store.column("time"))
        if examples.spans is not None:  # a whole sequence goes by when it began
            times = np.repeat(times[series.bounds[:-1]], np.diff(series.bounds))
        ordered = np.append(np.sort(times), np.iinfo(np.int64).max)
        for side, share in _shares(config).items():
            first, end = (ordered[round(edge * len(times))] for edge in share)
            sides[(times >= first) & (times < end)] = side
    elif examples.window:
        for start, stop in pairwise(series.bounds.tolist()):
            for side, share in _shares(config).items():
                sides[slice(*(start + round(edge * (stop - start)) for edge in share))] = side
    else:
        sides = np.zeros(len(examples), np.int8)
        for side, share in _shares(config).items():
            sides[slice(*(round(edge * len(sides)) for edge in share))] = side
        return sides
    if config.split.folds and config.split.fold < config.split.folds - 1:
        notes.append("With folds by time, training includes rows that are later than this fold.")
    return _of_whole_examples(examples, sides)


def _one_clock(examples: Examples) -> bool:
    """Whether the times of different series can be compared, rather than each counting its own steps."""
    firsts = examples.store.column("time")[examples.series.rows(examples.series.bounds[:-1])]
    counts_steps = not np.ptp(firsts) and firsts[0] in _FIRST_STEPS
    return not counts_steps or len(np.unique(np.diff(examples.series.bounds))) == 1


def _of_whole_examples(examples: Examples, row_sides: Sides) -> Sides:
    """Return the side of each example whose rows, its label's among them, are all on one."""
    changes = np.concatenate([[0], np.cumsum(row_sides[1:] != row_sides[:-1])])
    last = examples.starts + examples.extents + examples.config.horizon - 1
    return np.where(changes[examples.starts] == changes[last], row_sides[examples.starts], np.int8(NEITHER))


def _by_lot(examples: Examples, method: str, notes: list[str]) -> Sides:
    """Deal out units at random. A unit is an example, a batch, a sequence or a group."""
    config, store, series = examples.config, examples.store, examples.series
    stratified = config.task == "classification" and method != "random"
    strata = np.nan_to_num(examples.labels).astype(np.uint16) if stratified else np.zeros(len(examples), np.uint16)
    noun = "sequences" if examples.window and method in ("id", "group") else "examples"
    if noun == "sequences":  # each is stood for by its first window
        owners, firsts = np.unique(series.sequence_of(examples.starts), return_index=True)
        repeats, originals = (firsts[found] for found in find_repeats(examples.sequence_hashes()[owners], notes))
    else:
        repeats, originals = find_repeats(examples.hashes(), notes)
    kept = f"{len(repeats):,} {noun} repeat earlier ones. Identical {noun} stay on one side of the split."
    if method in ("stratified", "random"):
        lots = np.arange(len(examples))
        lots[repeats] = originals
        notes += [kept] if len(repeats) else []
        return _deal(lots, strata, config)

    if method == "batches":
        names = np.arange(len(examples)) // config.batch_size
    elif method == "group" or "sequence" in config.key_columns:
        names = store.column("group" if method == "group" else "sequence")[series.rows(examples.starts)]
    else:
        names = series.sequence_of(examples.starts)
    spelled, first, units = np.unique(names, return_index=True, return_inverse=True)
    unit_strata = strata[first]
    unit_strata[units[strata != unit_strata[units]]] = strata.max() + 1  # mixed units are a stratum
    lots = join(len(first), units[repeats], units[originals])
    if np.bincount(lots).max() > max(2, len(lots) // 5):
        lots = np.arange(len(lots))
        kept = (
            f"{len(repeats):,} {noun} repeat earlier ones, in too many places for a split {_WORDS[method]} "
            "to keep them together. They are taken as the data's nature, and fall on both sides."
        )
    notes += [kept] if len(repeats) else []
    unit_sides = _deal(lots, unit_strata[lots], config)
    if method == "group" and config.sequence:  # the group may change within an example
        groups = series.arranged(store.column("group"))
        unit = np.minimum(np.searchsorted(spelled, groups), len(spelled) - 1)
        return _of_whole_examples(examples, np.where(spelled[unit] == groups, unit_sides[unit], np.int8(TRAIN)))
    return unit_sides[units]


def _deal(lots: Ids, strata: Array, config: DataConfig) -> Sides:
    """Give each side its share of every stratum. Equal `lots` go to the same side. Overwrites `lots`."""
    counts = np.bincount(strata)
    if counts.max() == 1:
        strata, counts = np.zeros_like(strata), counts.sum(keepdims=True)
    # Sorting by stratum, then by a random number, lines each stratum up in a random order.
    keys = lots.view(np.uint64)
    parts = [slice(start, start + (1 << 16)) for start in range(0, len(keys), 1 << 16)]  # to bound memory
    for part in parts:
        noise = mix(keys[part], derive_key(config.split.seed, "split")) >> np.uint64(17)
        keys[part] = strata[part].astype(np.uint64) << np.uint64(47) | noise
    ordered = np.append(keys, np.uint64(1 << 63))
    ordered.sort()

    options, shares = config.split, _shares(config)
    ends = np.cumsum(counts)
    tested = _apportion(options.test, counts, counts - 1)
    rest = counts - tested
    if options.folds:
        # Counting on from one stratum to the next spreads the odd examples over the folds.
        before = np.cumsum(rest) - rest
        edges = [
            ends
            - counts
            + sum((before + rest + fold) // options.folds - (before + fold) // options.folds for fold in range(upto))
            for upto in (options.fold, options.fold + 1)
        ]
    else:
        held = _apportion(shares[VALIDATION][1] - shares[VALIDATION][0], counts, rest - 1)
        edges = [ends - tested - held, ends - tested]
    sides = np.zeros(len(keys), np.int8)
    for side, (first, end) in {VALIDATION: edges, TEST: (ends - tested, ends)}.items():
        if not options.folds:
            # Copies that straddle the edge would all be held out, and might be their whole class.
            whole = ordered[first] == ordered[ends - counts]
            first = np.where(whole, np.searchsorted(ordered, ordered[first], side="right"), first)
        lowest, beyond = ordered[first], ordered[end]
        for part in parts:
            sides[part][(keys[part] >= lowest[strata[part]]) & (keys[part] < beyond[strata[part]])] = side
    return sides


def _apportion(share: float, counts: Ids, most: Ids) -> Ids:
    """Return about `share` of each count, at most `most`, that add up to that share of their total."""
    exact = counts * round(share, 12)
    most = np.maximum(most, 0)
    given = np.minimum(exact.astype(np.int64), most)
    wanted = max(round(counts.sum() * round(share, 12)), int(share > 0))
    by_claim = np.argsort(given - exact, kind="stable")
    given[by_claim[(given < most)[by_claim]][: max(0, wanted - given.sum())]] += 1
    return given
