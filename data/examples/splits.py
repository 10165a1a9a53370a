"""Decides which split each example is in. Only `split`, the data and what earlier runs trained on have a say."""

from collections.abc import Callable
from functools import partial

import numpy as np

from reshuffle.data.config import DataConfig
from reshuffle.data.examples import Examples
from reshuffle.data.examples.by_time import split_by_time
from reshuffle.data.examples.duplicates import find_duplicates, join
from reshuffle.data.examples.recordings import is_recording
from reshuffle.data.examples.seen import Seen
from reshuffle.data.examples.shares import (
    SPLITS,
    TEST,
    TRAIN,
    VALIDATION,
    Assignment,
    common_split,
    held_out_shares,
    shares_of,
)
from reshuffle.data.hashing import derive_key, mix
from reshuffle.data.types import Array, Ids, slices
from reshuffle.errors import UserError

_PLACE_BITS, _MOST_BIN_BITS = 47, 16
_STRETCH_ROWS, _STRETCHES = 100, (5, 50)  # few enough to be long, and enough for training to span the whole recording


def split_examples(examples: Examples, seen: Seen, notes: list[str]) -> tuple[dict[str, Examples], str | None]:
    """Return the splits that the config asks to be cut from `examples`, and the method in words.

    No example that is `seen` is held out.
    """
    wanted = held_out_shares(examples.config)
    if not wanted:
        return {"train": examples}, None
    method = choose_method(examples)
    marks = seen.among(examples)
    if marks is not None:
        notes.append(f"{marks.sum():,} examples are not held out, since train.init_from was trained on them.")
    if method == "stretches":
        notes.append(
            "Neighbouring rows are near copies, as in a recording, so whole stretches are held out. "
            "Set data.split.group to hold out whole recordings, or data.split.method to choose another split."
        )
    if method == "time":
        found = split_by_time(examples, [TRAIN, *wanted], notes)
        for split in wanted:  # to train on them would put later rows in training than in validation
            if (held := seen.among(found[split])) is not None:
                found[split] = found[split].subset(held, False)
                notes.append(
                    f"Of those, {held.sum():,} fall in the time of the {SPLITS[split]} split, and are left out."
                )
    else:
        split_of = _by_units(examples, method, marks, notes)
        found = {split: examples.subset(split_of, split) for split in [TRAIN, *wanted]}
        if lost := len(examples) - sum(map(len, found.values())):
            notes.append(f"Examples left out because they have rows in two splits: {lost:,}.")
    for split in [*wanted, TRAIN]:
        if not len(found[split]) and marks is not None and split != TRAIN:
            raise UserError(
                f"train.init_from: was trained on {marks.sum():,} of these {len(examples):,} examples, which leaves "
                f"none for {SPLITS[split]}. Give new ones as data.{SPLITS[split]}_path, or set "
                f"data.split.{SPLITS[split]}: 0."
            )
        if not len(found[split]):
            shorter = ", shorten the window" * bool(examples.window)
            raise UserError(
                f"data.split: {len(examples):,} examples, split {_WORDS[method]}, leave none for "
                f"{SPLITS[split]}. Change the shares or the method{shorter}, or set data.split.validation: 0."
            )
    return {SPLITS[split]: each for split, each in found.items()}, _WORDS[method]


_WORDS = {
    "stratified": "at random within each class",
    "random": "at random",
    "stretches": "into unbroken stretches",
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
    if is_recording(examples):
        return "stretches"
    return "stratified" if examples.has_classes else "random"


def _by_units(examples: Examples, method: str, seen: Array | None, notes: list[str]) -> Assignment:
    """Assign units whole: examples, batches, sequences or groups. One with an example that is `seen` is trained on."""
    config, store, series = examples.config, examples.store, examples.series
    stratified = examples.has_classes and method != "random"

    def strata_at(piece: slice) -> Array:
        if not stratified:
            return np.zeros(piece.stop - piece.start, np.uint16)
        return np.fmax(examples.labels_at(piece), 0).astype(np.uint16)  # no label counts as the first class

    noun = "sequences" if examples.window and method in ("id", "group") else "examples"
    if noun == "sequences":  # each is stood for by its first window
        owners, firsts = np.unique(series.sequence_of(examples.starts[:]), return_index=True)
        hashes = examples.sequence_hashes()[owners]
        duplicates, originals = (firsts[found] for found in find_duplicates(len(hashes), hashes.__getitem__, notes))
    else:
        duplicates, originals = find_duplicates(len(examples), examples.hashes, notes)
    kept = f"{len(duplicates):,} {noun} repeat earlier ones. Identical {noun} stay in one split."
    if method in ("stratified", "random", "stretches"):

        def groups_at(piece: slice) -> Ids:
            groups = np.arange(piece.start, piece.stop)
            inside = slice(*duplicates.searchsorted([piece.start, piece.stop]))
            groups[duplicates[inside] - piece.start] = originals[inside]
            return groups

        notes += [kept] if len(duplicates) else []
        places = partial(_in_stretches, examples) if method == "stretches" else partial(_shuffled, config)
        return _assign(len(examples), lambda piece: places(groups_at(piece)), strata_at, seen, config)

    strata = np.empty(len(examples), np.uint16)
    for piece in slices(len(examples)):
        strata[piece] = strata_at(piece)
    if method == "batches":
        first = np.arange(0, len(examples), config.batch_size)
        mixed = np.minimum.reduceat(strata, first) != np.maximum.reduceat(strata, first)
        links = duplicates // config.batch_size, originals // config.batch_size
    else:
        starts = examples.starts[:]
        if method == "group" or store.has("id"):
            names = store.column("group" if method == "group" else "id")[series.rows(starts)]
        else:
            names = series.sequence_of(starts)
        spelled, first, units = np.unique(names, return_index=True, return_inverse=True)
        mixed, links = units[strata != strata[first][units]], (units[duplicates], units[originals])
    unit_strata = strata[first]
    unit_strata[mixed] = strata.max() + 1  # units of several classes are a stratum
    del strata
    groups = join(len(first), *links)
    if np.bincount(groups).max() > max(2, len(groups) // 5):
        groups = np.arange(len(groups))
        kept = (
            f"{len(duplicates):,} {noun} repeat earlier ones, in too many places for a split {_WORDS[method]} "
            "to keep them together. They are taken as natural, and fall in any split."
        )
    notes += [kept] if len(duplicates) else []
    if seen is not None:
        seen = np.isin(
            groups, groups[np.flatnonzero(seen) // config.batch_size if method == "batches" else units[seen]]
        )
    unit_splits = _assign(
        len(groups), lambda x: _shuffled(config, groups[x]), unit_strata[groups].__getitem__, seen, config
    )
    if method == "batches":
        return np.repeat(unit_splits, min(config.batch_size, len(examples)))[: len(examples)]
    if method == "group" and config.sequence:  # the group may change within an example
        row_groups = series.arranged(store.column("group"))
        unit = np.minimum(np.searchsorted(spelled, row_groups), len(spelled) - 1)
        row_splits = np.where(spelled[unit] == row_groups, unit_splits[unit], np.int8(TRAIN))
        return common_split(row_splits, starts, examples.extents + config.reach)
    return unit_splits[units]


def _shuffled(config: DataConfig, groups: Ids) -> Ids:
    """Return a random place in line for each group."""
    return (mix(groups, derive_key(config.split.seed, "split")) >> np.uint64(64 - _PLACE_BITS)).view(np.int64)


def _in_stretches(examples: Examples, index: Ids) -> Ids:
    """Return places that line up stretches of rows at random, each unbroken.

    Under `data.mix` each file is cut on its own, so that no source is held out whole.
    """
    store, rows = examples.store, examples.starts[index]
    bounds = store.file_starts if examples.config.mix else np.array([0, len(store)])
    count = int(np.clip(len(store) // (len(bounds) - 1) // _STRETCH_ROWS, *_STRETCHES))
    file, width = np.searchsorted(bounds, rows, "right") - 1, (1 << _PLACE_BITS) // count
    sizes = bounds[file + 1] - bounds[file]
    stretch, within = np.divmod((rows - bounds[file]) * count, sizes)
    places: Ids = np.argsort(_shuffled(examples.config, np.arange(count)))[stretch] * width + within * (width // sizes)
    return places


def _assign(
    count: int,
    places_at: Callable[[slice], Ids],
    strata_at: Callable[[slice], Array],
    seen: Array | None,
    config: DataConfig,
) -> Assignment:
    """Give each split its share of every stratum of `count` units, lined up by their places: training comes first.

    Those of one place go to the same split. Those that are `seen` go to training, whatever that leaves of the shares.
    """
    counts, barred = np.zeros((2, 1 << 16), np.int64)
    for piece in slices(count):
        strata = strata_at(piece)
        counts += np.bincount(strata, minlength=len(counts))
        barred += 0 if seen is None else np.bincount(strata[seen[piece]], minlength=len(counts))
    stratified = counts.max() > 1
    counts = np.trim_zeros(counts, "b") if stratified else np.array([count])
    free = counts - (barred[: len(counts)] if stratified else barred.sum())

    def keys_at(piece: slice) -> Ids:
        """In the order of these keys, the strata follow each other, and in each the seen units come first."""
        places = places_at(piece)
        if seen is not None:
            places = places >> 1 | (~seen[piece]).astype(np.int64) << _PLACE_BITS - 1
        return places | (strata_at(piece).astype(np.int64) << _PLACE_BITS if stratified else 0)

    options, (begins, stops) = config.split, shares_of(config)[VALIDATION]
    ends = np.cumsum(counts)
    tested = _apportion(options.test, counts, counts - 1)
    held = _apportion(1 / options.folds if options.folds else stops - begins, counts, counts - tested - 1)
    if seen is not None:  # where too few are left, both splits shrink alike
        tested = np.where(tested + held > free, tested * free // np.maximum(tested + held, 1), tested)
    rest = free - tested
    if options.folds:
        # Counting on from one stratum to the next spreads the odd examples over the folds.
        before = np.cumsum(rest) - rest
        edges = [
            ends
            - free
            + sum((before + rest + fold) // options.folds - (before + fold) // options.folds for fold in range(upto))
            for upto in (options.fold, options.fold + 1)
        ]
    else:
        edges = [ends - tested - np.minimum(held, rest), ends - tested]
    least, *limits = _ranked(count, keys_at, len(counts), np.array([ends - counts, *edges, ends - tested, ends]))
    ranges = {VALIDATION: limits[:2], TEST: limits[2:]}
    for lowest, _ in () if options.folds else ranges.values():
        lowest += lowest == least  # copies that straddle the edge would all be held out, and might be their whole class
    split_of = np.zeros(count, np.int8)
    for piece in slices(count):
        keys = keys_at(piece)
        strata = keys >> _PLACE_BITS
        for split, (lowest, beyond) in ranges.items():
            split_of[piece][(keys >= lowest.take(strata)) & (keys < beyond.take(strata))] = split
    return split_of


def _ranked(count: int, keys_at: Callable[[slice], Ids], strata: int, ranks: Ids) -> Ids:
    """Return the keys that would stand at `ranks` if all were sorted. Past the last stands one above them all.

    One pass counts the keys in narrow bins, and a second keeps only those of the bins in which the ranks fall.
    """
    shift = _PLACE_BITS - min(_MOST_BIN_BITS, (count // strata >> 6).bit_length())
    sizes = np.zeros(strata << _PLACE_BITS >> shift, np.int64)
    for keys in map(keys_at, slices(count)):
        np.add.at(sizes, keys >> shift, 1)
    bins = np.minimum(np.searchsorted(np.cumsum(sizes), ranks, "right"), len(sizes) - 1)
    wanted = np.zeros(len(sizes), bool)
    wanted[bins] = True
    kept = [keys[wanted.take(keys >> shift)] for keys in map(keys_at, slices(count))]
    ordered = np.sort(np.concatenate([*kept, [strata << _PLACE_BITS]]))
    return ordered.take(ranks - np.cumsum(sizes * ~wanted).take(bins))


def _apportion(share: float, counts: Ids, most: Ids) -> Ids:
    """Return about `share` of each count, at most `most`, that add up to that share of their total."""
    exact = counts * round(share, 12)
    most = np.maximum(most, 0)
    given = np.minimum(exact.astype(np.int64), most)
    wanted = max(round(counts.sum() * round(share, 12)), int(share > 0))
    by_claim = np.argsort(given - exact, kind="stable")
    given[by_claim[(given < most)[by_claim]][: max(0, wanted - given.sum())]] += 1
    return given
