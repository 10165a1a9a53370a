"""Finds the examples that must stay in one split because they are identical."""

from collections.abc import Callable, Iterator

import numpy as np

from reshuffle.data.examples import Examples
from reshuffle.data.hashing import Hashes
from reshuffle.data.types import Ids, slices

# Duplicates are natural, as with a few yes-or-no columns, where the mean example comes this often.
_NATURAL_COPIES = 10
# An example that makes up this share of the data is a common case, and belongs in every split.
_COMMON_SHARE = 0.05
_MOST_IN_ONE_PASS = 1 << 18


def find_duplicates(count: int, hashes_at: Callable[[slice], Hashes], notes: list[str]) -> tuple[Ids, Ids]:
    """Return those of `count` examples that repeat an earlier one, ascending, and for each the first of its kind."""
    kinds, copies = _repeated(count, hashes_at)
    none = np.empty(0, np.int64)
    distinct = count - int(copies.sum())
    if count > _NATURAL_COPIES * distinct:
        notes.append(
            f"Only {distinct:,} of the {count:,} examples are distinct. Such duplicates are taken as "
            "natural, so identical examples fall in any split."
        )
        return none, none
    common = copies > max(_NATURAL_COPIES, _COMMON_SHARE * count)
    if common.any():
        notes.append(
            f"{int(copies[common].sum()):,} examples repeat {int(common.sum())} very common ones. Such duplicates "
            "are taken as natural, and fall in any split."
        )
        kinds = kinds[~common]
    if not len(kinds):
        return none, none
    firsts, duplicates, originals = np.full(len(kinds), count), [], []
    for piece in slices(count):
        hashes = hashes_at(piece)
        kind = np.searchsorted(kinds, hashes)
        members = np.flatnonzero(kinds.take(kind, mode="clip") == hashes)
        kind, members = kind[members], members + piece.start
        np.minimum.at(firsts, kind, members)
        again = members != firsts[kind]
        duplicates.append(members[again])
        originals.append(firsts[kind[again]])
    return np.concatenate(duplicates), np.concatenate(originals)


def _repeated(count: int, hashes_at: Callable[[slice], Hashes]) -> tuple[Hashes, Ids]:
    """Return the hashes that come more than once, ascending, and how often each comes after its first."""

    def repeats(ordered: Hashes) -> tuple[Hashes, Ids]:
        return np.unique(ordered[1:][ordered[1:] == ordered[:-1]], return_counts=True)

    kinds, copies = map(np.concatenate, zip(*map(repeats, sorted_hashes(count, hashes_at)), strict=True))
    return kinds, copies


def sorted_hashes(count: int, hashes_at: Callable[[slice], Hashes]) -> Iterator[Hashes]:
    """Yield all the hashes, ascending. Many come a quarter at a time, at 2 bytes an example."""
    passes = 4 if count > _MOST_IN_ONE_PASS else 1
    for number in range(passes):
        held = bytearray()  # grows in place, where joining pieces would need twice the room
        for hashes in map(hashes_at, slices(count)):
            held += hashes.compress((hashes >> np.uint64(62)) * np.uint64(passes > 1) == number).data
        ordered = np.frombuffer(held, np.uint64)
        ordered.sort()
        yield ordered
        del ordered


def count_shared(many: Examples, few: Examples) -> int:
    """Return how many of `few` are identical to one of `many`. Only `few` take memory."""
    hashes = np.concatenate([few.hashes(piece) for piece in slices(len(few))])
    hashes.sort()
    shared = np.zeros(len(hashes), bool)
    for piece in slices(len(many)):
        others = np.sort(many.hashes(piece))
        places = np.searchsorted(hashes, others)
        shared[places[hashes.take(places, mode="clip") == others]] = True
    return int((np.searchsorted(hashes, hashes[shared], "right") - np.flatnonzero(shared)).sum())


def join(count: int, these: Ids, those: Ids) -> Ids:
    """Return, for each of `count` things, the lowest that links between `these` and `those` lead to."""
    lowest = np.arange(count)
    while (lowest[these] != lowest[those]).any():
        ends = lowest[these], lowest[those]
        np.minimum.at(lowest, np.maximum(*ends), np.minimum(*ends))
        while ((further := lowest[lowest]) != lowest).any():
            lowest = further
    return lowest
