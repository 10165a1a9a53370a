"""Finds the features of `tf.train.Example` and `SequenceExample` records.

Example, SequenceExample   1: Features   2: FeatureLists
Features, FeatureLists     1: entries, each with   1: name   2: Feature or FeatureList
FeatureList                1: Feature, one a step
Feature                    1: BytesList   2: FloatList   3: Int64List, each with   1: values
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reshuffle.data.sources.tfrecord.wire import NOT_AN_EXAMPLE, BadRecord, Spans, fields, refuse, varints
from reshuffle.data.types import MOST_COLUMNS, Array, Ids

FIRST, SECOND, THIRD = 0x0A, 0x12, 0x1A
"""The tags of length-delimited fields 1, 2 and 3."""

_KINDS = {FIRST: "string", SECOND: "float32", THIRD: "int64"}
_UNPACKED = {"": (), "string": (), "float32": (0x0D,), "int64": (0x08,)}
TOO_MANY_NAMES = f"brings the features past the limit of {MOST_COLUMNS:,}."


@dataclass(frozen=True)
class Lists:
    """The values of one feature in some records: a list a record or, in a feature list, a list a step."""

    kind: str
    """Of the values: "string", "float32", "int64", or "" if there are none."""
    rows: Ids
    """The record of each list."""
    counts: Ids
    """The length of each list."""
    pieces: Spans
    """The strings, or the runs of numbers."""
    integers: Ids | None = None

    def numbers(self) -> Array:
        return self.pieces.joined().view("<f4") if self.integers is None else self.integers


@dataclass(frozen=True)
class Feature:
    """Where one feature lies in those records that have it. It is parsed only if it is asked for."""

    name: str
    messages: Spans
    stepped: bool
    """Whether it is a feature list."""

    @cached_property
    def lists(self) -> Lists:
        steps = fields(self.messages, (FIRST,)).values if self.stepped else self.messages
        holders = fields(steps, tuple(_KINDS))
        filled = holders.values.ends > holders.values.begins  # an empty list is of no kind
        tags = holders.tags[filled]
        kind = _KINDS[int(tags[0])] if len(tags) else ""
        if (tags != tags[:1]).any():
            other = int(np.argmax(tags != tags[0]))
            raise other_kind(holders.values.rows[filled][other], self.name, _KINDS[int(tags[other])], kind)
        found = fields(holders.values, (FIRST, *_UNPACKED[kind]))
        pieces, integers = found.values, None
        if kind == "int64":
            integers, counts = varints(pieces)
        elif kind == "float32":
            refuse(pieces.sizes & 3 != 0, pieces.rows)
            counts = pieces.sizes >> 2
        else:
            counts = np.ones(len(pieces), np.int64)
        counts = sum_by(holders.owners[found.owners], counts, len(steps))
        return Lists(kind, steps.rows, counts, pieces, integers)


def other_kind(row: int | np.integer, name: str, found: str, before: str) -> BadRecord:
    return BadRecord(
        row,
        f'"{name}" is {found} here, but {before} before. Write it one way, or list it in data.exclude.',
    )


def sum_by(owners: Ids, amounts: Ids, size: int) -> Ids:
    """Return the total of `amounts` for each of `size` owners."""
    totals = np.zeros(size, np.int64)
    np.add.at(totals, owners, amounts)
    return totals


def find_features(records: Spans) -> dict[str, Feature]:
    """Return the features of `records` by name. A feature list that shares a name gets "[]" after it."""
    parts = fields(records, (FIRST, SECOND))
    if (parts.tags == FIRST).all():
        return _entries(parts.values, stepped=False)
    features = _entries(parts.values.pick(parts.tags == FIRST), stepped=False)
    for name, column in _entries(parts.values.pick(parts.tags == SECOND), stepped=True).items():
        features[f"{name}[]" if name in features else name] = column
    return features


def _entries(maps: Spans, *, stepped: bool) -> dict[str, Feature]:
    entries = fields(maps, (FIRST,)).values
    halves = fields(entries, (FIRST, SECOND))
    if len(halves.tags) == 2 * len(entries) and _in_pairs(halves.tags, halves.owners):
        keys, values = halves.values.pick(slice(0, None, 2)), halves.values.pick(slice(1, None, 2))
    else:  # either half may come first, or be left out
        keys, values = (_one_each(entries, halves.values, halves.owners, halves.tags == x) for x in (FIRST, SECOND))
    names, places = keys.distinct()
    order = np.argsort(places.astype(np.uint16) if len(names) < 1 << 16 else places, kind="stable")
    groups = np.split(order, np.cumsum(np.bincount(places))[:-1])
    if len(names) > MOST_COLUMNS:
        raise BadRecord(keys.rows[groups[MOST_COLUMNS][0]], TOO_MANY_NAMES)
    features = {}
    for raw, group in zip(names, groups, strict=False):
        messages = values.pick(group)
        name = raw.decode(errors="replace")
        if "\ufffd" in name or min(name, default=" ") < " ":  # another message's bytes, read as a name
            raise BadRecord(messages.rows[0], NOT_AN_EXAMPLE)
        if (repeated := messages.rows[:-1] == messages.rows[1:]).any():  # in a map, the last one holds
            messages = messages.pick(np.append(~repeated, True))
        features[name] = Feature(name, messages, stepped)
    return features


def _in_pairs(tags: Array, owners: Ids) -> bool:
    return bool(
        (tags[::2] == FIRST).all()
        and (tags[1::2] == SECOND).all()
        and (owners[::2] == owners[1::2]).all()
        and (np.diff(owners[::2]) == 1).all()
    )


def _one_each(entries: Spans, halves: Spans, owners: Ids, chosen: Array) -> Spans:
    owners = owners[chosen]
    refuse(np.bincount(owners, minlength=len(entries)) > 1, entries.rows)
    begins, ends = entries.ends.copy(), entries.ends.copy()
    begins[owners], ends[owners] = halves.begins[chosen], halves.ends[chosen]
    return Spans(entries.data, entries.rows, begins, ends)
