"""Decides which split each example is in. Only `split.seed` and the data have a say."""

import numpy as np

from reshuffle.data.config import DataConfig
from reshuffle.data.examples import Examples
from reshuffle.data.examples.by_time import split_by_time
from reshuffle.data.examples.duplicates import find_duplicates, join
from reshuffle.data.examples.recordings import note_recording
from reshuffle.data.examples.shares import NEITHER, SPLITS, TEST, TRAIN, VALIDATION, Assignment, common_split, shares_of
from reshuffle.data.hashing import derive_key, mix
from reshuffle.data.types import Array, Ids
from reshuffle.errors import UserError


def split_examples(examples: Examples, notes: list[str]) -> tuple[dict[str, Examples], str | None]:
    """Return the splits that the config asks to be cut from `examples`, and the method in words."""
    config = examples.config
    wanted = [split for split, (first, end) in shares_of(config).items() if first < end]
    if not wanted:
        return {"train": examples}, None
    method = choose_method(examples)
    if method == "time":
        found = split_by_time(examples, [TRAIN, *wanted], notes)
    else:
        split_of = _at_random(examples, method, notes)
        found = {split: examples.subset(split_of == split) for split in [TRAIN, *wanted]}
        if lost := int((split_of == NEITHER).sum()):
            notes.append(f"Examples left out because they have rows in two splits: {lost:,}.")
    for split in [*wanted, TRAIN]:
        if not len(found[split]):
            shorter = ", shorten the window" * bool(examples.window)
            raise UserError(
                f"data.split: {len(examples):,} examples, split {_WORDS[method]}, leave none for "
                f"{SPLITS[split]}. Change the shares or the method{shorter}, or set data.split.validation: 0."
            )
    if method in ("stratified", "random") and config.split.method is None:
        note_recording(examples, notes)
    return {SPLITS[split]: each for split, each in found.items()}, _WORDS[method]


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
        forecast = config.horizon and config.split.by_time == "forward"
        return "id" if named and not forecast and np.ptp(examples.store.column("id")) else "time"
    # An id that goes on in another file is two sequences, which batches would not keep together.
    ids = examples.store.column("id") if examples.store.has("id") else None
    if config.shuffle == "batches" and (ids is None or len(np.unique(ids)) == len(examples.series.bounds) - 1):
        return "batches"
    if config.sequence:
        return "id"
    return "stratified" if examples.has_classes else "random"


def _at_random(examples: Examples, method: str, notes: list[str]) -> Assignment:
    """Assign units at random. A unit is an example, a batch, a sequence or a group."""
    config, store, series = examples.config, examples.store, examples.series
    stratified = examples.has_classes and method != "random"
    strata = np.nan_to_num(examples.labels).astype(np.uint16) if stratified else np.zeros(len(examples), np.uint16)
    noun = "sequences" if examples.window and method in ("id", "group") else "examples"
    if noun == "sequences":  # each is stood for by its first window
        owners, firsts = np.unique(series.sequence_of(examples.starts), return_index=True)
        duplicates, originals = (firsts[found] for found in find_duplicates(examples.sequence_hashes()[owners], notes))
    else:
        duplicates, originals = find_duplicates(examples.hashes(), notes)
    kept = f"{len(duplicates):,} {noun} repeat earlier ones. Identical {noun} stay in one split."
    if method in ("stratified", "random"):
        groups = np.arange(len(examples))
        groups[duplicates] = originals
        notes += [kept] if len(duplicates) else []
        return _assign(groups, strata, config)

    if method == "batches":
        names = np.arange(len(examples)) // config.batch_size
    elif method == "group" or examples.store.has("id"):
        names = store.column("group" if method == "group" else "id")[series.rows(examples.starts)]
    else:
        names = series.sequence_of(examples.starts)
    spelled, first, units = np.unique(names, return_index=True, return_inverse=True)
    unit_strata = strata[first]
    unit_strata[units[strata != unit_strata[units]]] = strata.max() + 1  # mixed units are a stratum
    groups = join(len(first), units[duplicates], units[originals])
    if np.bincount(groups).max() > max(2, len(groups) // 5):
        groups = np.arange(len(groups))
        kept = (
            f"{len(duplicates):,} {noun} repeat earlier ones, in too many places for a split {_WORDS[method]} "
            "to keep them together. They are taken as natural, and fall in any split."
        )
    notes += [kept] if len(duplicates) else []
    unit_splits = _assign(groups, unit_strata[groups], config)
    if method == "group" and config.sequence:  # the group may change within an example
        row_groups = series.arranged(store.column("group"))
        unit = np.minimum(np.searchsorted(spelled, row_groups), len(spelled) - 1)
        row_splits = np.where(spelled[unit] == row_groups, unit_splits[unit], np.int8(TRAIN))
        return common_split(row_splits, examples.starts, examples.extents + config.reach)
    return unit_splits[units]


def _assign(groups: Ids, strata: Array, config: DataConfig) -> Assignment:
    """Give each split its share of every stratum. Equal `groups` go to the same split. Overwrites `groups`."""
    counts = np.bincount(strata)
    if counts.max() == 1:
        strata, counts = np.zeros_like(strata), counts.sum(keepdims=True)
    # Sorting by stratum, then by a random number, lines each stratum up in a random order.
    keys = groups.view(np.uint64)
    parts = [slice(start, start + (1 << 16)) for start in range(0, len(keys), 1 << 16)]  # to bound memory
    for part in parts:
        noise = mix(keys[part], derive_key(config.split.seed, "split")) >> np.uint64(17)
        keys[part] = strata[part].astype(np.uint64) << np.uint64(47) | noise
    ordered = np.append(keys, np.uint64(1 << 63))
    ordered.sort()

    options, shares = config.split, shares_of(config)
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
    split_of = np.zeros(len(keys), np.int8)
    for split, (first, end) in {VALIDATION: edges, TEST: (ends - tested, ends)}.items():
        if not options.folds:
            # Copies that straddle the edge would all be held out, and might be their whole class.
            whole = ordered[first] == ordered[ends - counts]
            first = np.where(whole, np.searchsorted(ordered, ordered[first], side="right"), first)
        lowest, beyond = ordered[first], ordered[end]
        for part in parts:
            split_of[part][(keys[part] >= lowest[strata[part]]) & (keys[part] < beyond[strata[part]])] = split
    return split_of


def _apportion(share: float, counts: Ids, most: Ids) -> Ids:
    """Return about `share` of each count, at most `most`, that add up to that share of their total."""
    exact = counts * round(share, 12)
    most = np.maximum(most, 0)
    given = np.minimum(exact.astype(np.int64), most)
    wanted = max(round(counts.sum() * round(share, 12)), int(share > 0))
    by_claim = np.argsort(given - exact, kind="stable")
    given[by_claim[(given < most)[by_claim]][: max(0, wanted - given.sum())]] += 1
    return given
