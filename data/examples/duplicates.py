"""Finds the examples that must stay in one split because they are identical."""

import numpy as np

from reshuffle.data.hashing import Hashes
from reshuffle.data.types import Ids

# Duplicates are natural, as with a few yes-or-no columns, where the mean example comes this often.
_NATURAL_COPIES = 10
# An example that makes up this share of the data is a common case, and belongs in every split.
_COMMON_SHARE = 0.05


def find_duplicates(hashes: Hashes, notes: list[str]) -> tuple[Ids, Ids]:
    """Return the examples that repeat an earlier one, and for each the first of its kind."""
    ordered = np.sort(hashes)
    again = ordered[1:][ordered[1:] == ordered[:-1]]
    del ordered
    none = np.empty(0, np.int64)
    if not len(again):
        return none, none
    distinct = len(hashes) - len(again)
    if len(hashes) > _NATURAL_COPIES * distinct:
        notes.append(
            f"Only {distinct:,} of the {len(hashes):,} examples are distinct. Such duplicates are taken as "
            "natural, so identical examples fall in any split."
        )
        return none, none
    kinds, copies = np.unique(again, return_counts=True)
    common = copies > max(_NATURAL_COPIES, _COMMON_SHARE * len(hashes))
    if common.any():
        notes.append(
            f"{int(copies[common].sum()):,} examples repeat {int(common.sum())} very common ones. Such duplicates "
            "are taken as natural, and fall in any split."
        )
        kinds = kinds[~common]
    if not len(kinds):
        return none, none
    members = np.flatnonzero(kinds.take(np.searchsorted(kinds, hashes), mode="clip") == hashes)
    _, first, kind = np.unique(hashes[members], return_index=True, return_inverse=True)
    originals = members[first][kind]
    return members[members != originals], originals[members != originals]


def join(count: int, these: Ids, those: Ids) -> Ids:
    """Return, for each of `count` things, the lowest that links between `these` and `those` lead to."""
    lowest = np.arange(count)
    while (lowest[these] != lowest[those]).any():
        ends = lowest[these], lowest[those]
        np.minimum.at(lowest, np.maximum(*ends), np.minimum(*ends))
        while ((further := lowest[lowest]) != lowest).any():
            lowest = further
    return lowest
