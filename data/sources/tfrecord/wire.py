"""Protobuf's wire format, for many messages at once: each NumPy operation advances all of them a field.

Nothing is copied or trusted. A message is a span of one array of bytes, and so is each of its fields.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from reshuffle.data.types import Array, Ids, steps_within

MOST_FIELDS = 1 << 22

_NOWHERE = 1 << 60
_FEW_BYTES = 512  # a round costs about as much as looking at this many bytes one by one


class BadRecord(Exception):
    """Record number `row`, among those being parsed, cannot be used."""

    def __init__(self, row: int | np.integer, problem: str) -> None:
        super().__init__(problem)
        self.row = int(row)


NOT_AN_EXAMPLE = "is not a tf.train.Example or SequenceExample, and only those can be read."


def refuse(bad: Array, rows: Ids, problem: str = NOT_AN_EXAMPLE) -> None:
    """Raise for the first of `rows` that is `bad`, if any is."""
    if bad.any():
        raise BadRecord(rows[bad].min(), problem)


def windows(data: Array, width: int) -> Array:
    """Return a view of `data` whose item `i` is the `width` bytes from `i` on."""
    return np.ndarray(len(data) - width + 1, f"V{width}", data, strides=(1,))


@dataclass(frozen=True)
class Spans:
    """Stretches of `data`, each within one record."""

    data: Array
    rows: Ids
    """The record of each, in rising order."""
    begins: Ids
    ends: Ids

    def __len__(self) -> int:
        return len(self.rows)

    def pick(self, chosen: Array | slice) -> "Spans":
        return Spans(self.data, self.rows[chosen], self.begins[chosen], self.ends[chosen])

    @classmethod
    def of_records(cls, data: Array, begins: Ids, ends: Ids) -> Self:
        return cls(data, np.arange(len(begins)), begins, ends)

    @property
    def sizes(self) -> Ids:
        return self.ends - self.begins

    def blobs(self) -> list[bytes]:
        view = self.data.data
        return [view[begin:end].tobytes() for begin, end in zip(self.begins.tolist(), self.ends.tolist(), strict=True)]

    def joined(self) -> Array:
        """Return a new array of all the spans' bytes, end to end."""
        sizes = self.sizes
        if not sizes.any():
            return np.zeros(0, np.uint8)
        if sizes[0] == sizes.min() == sizes.max() < 1 << 16:
            return windows(self.data, int(sizes[0]))[self.begins].view(np.uint8)
        if sizes.mean() > 32:
            return np.frombuffer(bytearray().join(self.blobs()), np.uint8)
        return self.data.take(np.repeat(self.begins, sizes) + steps_within(sizes))

    def distinct(self) -> tuple[list[bytes], Ids]:
        """Return the different contents, and which of them each span has."""
        found: dict[bytes, int] = {}
        places, sizes = np.zeros(len(self), np.int64), self.sizes
        rest = np.arange(len(self))
        # Names and categories are mostly a few values, each of which one comparison can pick out.
        while len(rest) > 64 and 0 < (size := int(sizes[rest[0]])) < 256:
            alike = np.flatnonzero(sizes[rest] == size)
            strings = windows(self.data, size)[self.begins[rest[alike]]]
            equal = alike[strings.view(f"S{size}") == strings[:1].view(f"S{size}")]
            places[rest[equal]] = found[strings[0].tobytes()] = len(found)
            rest = np.delete(rest, equal)
            if len(equal) * 32 < len(rest):
                break
        places[rest] = [found.setdefault(blob, len(found)) for blob in self.pick(rest).blobs()]
        return list(found), places


@dataclass(frozen=True)
class Fields:
    """The fields of some messages, in the order in which they lie."""

    values: Spans
    tags: Array
    owners: Ids
    """Which of the messages each belongs to."""


def _step(data: Array, at: Ids) -> tuple[Array, Ids, Ids]:
    """Return the tag and the span of the value of the field at each of `at`. An unsound one ends nowhere."""
    tags = data.take(at, mode="clip")
    byte = data.take(at + 1, mode="clip")
    begins, number = at + 2, (byte & 0x7F).astype(np.int64)
    longer = np.flatnonzero(byte >= 0x80)
    for shift in range(7, 70, 7):
        if not len(longer):
            break
        byte = data.take(begins[longer], mode="clip")
        number[longer] |= (byte & 0x7F).astype(np.int64) << min(shift, 42)  # too long for a length already
        begins[longer] += 1
        longer = longer[byte >= 0x80]
    ends = begins + number
    ends[longer] = _NOWHERE
    if (others := np.flatnonzero(tags & 0x87 != 2)).size:
        types, after = tags[others] & 0x87, at[others] + 1
        varint = (types == 0) & (ends[others] != _NOWHERE)
        ends[others] = np.select([varint, types == 5], [begins[others], after + 4], _NOWHERE)
        begins[others] = after
    return tags, begins, ends


def _follow(data: Array, at: int, stop: int) -> Ids:
    """Return where the fields of one message begin, by taking the step from every byte of it."""
    starts: list[int] = []
    while at < stop and len(starts) <= MOST_FIELDS:
        base, limit = at, min(stop, at + (1 << 16))
        nexts = _step(data, np.arange(base, limit))[2].data
        while at < limit:
            starts.append(at)
            at = nexts[at - base]
    return np.array(starts, np.int64)


def fields(messages: Spans, allowed: tuple[int, ...]) -> Fields:
    """Return the fields of `messages`. Raise if one overruns its message, or has a tag not `allowed`."""
    data, at, stops = messages.data, messages.begins, messages.ends
    owners, more = np.arange(len(at)), at < stops
    rounds, total = [], 0
    while True:
        if not more.all():
            owners, at, stops = owners[more], at[more], stops[more]
        tags, begins, ends = _step(data, at)
        rounds.append((owners, tags, begins, ends))
        total += len(owners)
        more = ends < stops
        if total > MOST_FIELDS:
            raise BadRecord(messages.rows[owners[-1]], f"is past the limit of {MOST_FIELDS:,} separate values.")
        if not more.any():
            break
        if len(rounds) >= 16 and (ends - at)[more].sum() < _FEW_BYTES:  # a few messages of many small fields
            pairs = zip(ends[more].tolist(), stops[more].tolist(), strict=True)
            starts = [_follow(data, *pair) for pair in pairs]
            owners = np.repeat(owners[more], [len(part) for part in starts])
            at = np.concatenate(starts)
            stops, more = at, np.ones(len(at), bool)  # one last round takes them all
        else:
            at = ends
    if len(rounds) == 1:
        owners, tags, begins, ends = rounds[0]
    elif len({len(part[0]) for part in rounds}) == 1 and stops is not at:
        owners, tags, begins, ends = (np.stack(parts, axis=1).ravel() for parts in zip(*rounds, strict=True))
    else:
        columns = [np.concatenate(parts) for parts in zip(*rounds, strict=True)]
        order = np.argsort(columns[0], kind="stable")
        owners, tags, begins, ends = (column[order] for column in columns)
    rows = messages.rows[owners]
    bad = ends > messages.ends[owners]
    refuse(bad | np.logical_and.reduce([tags != tag for tag in allowed]), rows)
    return Fields(Spans(data, rows, begins, ends), tags, owners)


def varints(runs: Spans) -> tuple[Ids, Ids]:
    """Return the integers that are packed in `runs`, end to end, and how many each run holds."""
    raw, sizes = runs.joined(), runs.sizes
    last = raw < 0x80
    if last.all():
        return raw.astype(np.int64), sizes
    refuse((sizes > 0) & (runs.data.take(runs.ends - 1, mode="clip") >= 0x80), runs.rows)
    stops = np.flatnonzero(last) + 1
    starts = np.concatenate([[0], stops[:-1]])
    counts = np.diff(np.searchsorted(stops, np.cumsum(sizes), side="right"), prepend=0)
    widths = stops - starts
    if widths.max() > 10:
        refuse(widths > 10, np.repeat(runs.rows, counts))
    values = (raw[starts] & 0x7F).astype(np.int64)
    longer = np.flatnonzero(widths > 1)
    for place in range(1, int(widths.max())):
        values[longer] |= (raw[starts[longer] + place] & 0x7F).astype(np.int64) << 7 * place
        longer = longer[widths[longer] > place + 1]
    return values, counts
