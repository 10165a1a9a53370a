"""Gathers what each kind needs to know of each column, so that all the rows decide, wherever a cell sits."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.data.columns.cells import Cells
from reshuffle.data.columns.date import DateStatistics
from reshuffle.data.columns.date_formats import are_serial_days
from reshuffle.data.columns.identifiers import CounterStatistics
from reshuffle.data.columns.image import ImageStatistics
from reshuffle.data.columns.label import LabelStatistics
from reshuffle.data.columns.number import NumberStatistics, likely_numbers
from reshuffle.data.columns.numerals import matches
from reshuffle.data.columns.roles import Roles, is_time_name
from reshuffle.data.columns.statistics import Distinct, Statistics
from reshuffle.data.columns.tensor import ListStatistics
from reshuffle.data.hashing import hash_texts, mix
from reshuffle.data.sources.batch import SourceBatch
from reshuffle.data.sources.names import ColumnNames, refuse_too_many
from reshuffle.data.types import Array, Stored

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")


@dataclass(frozen=True)
class Profile(Statistics):
    """Of the values in one column, however they are nested."""

    filled: int = 0
    distinct: Distinct = Distinct()
    """Not gathered for fractions, but in a label."""
    two_letters: int = 0
    """The cells such as country codes, among which NA is Namibia."""
    has_empty: bool = False
    """Whether, among words, any cell is empty."""
    kinds: frozenset[str] = frozenset()
    """Of a feature in TFRecords: "floats", "integers" or "bytes". No reader takes a mixture."""
    pixels: bool = False
    """Whether the values are uint8."""
    binary: bool = False
    """Whether they are bytes that are neither text nor images."""
    number: NumberStatistics = NumberStatistics()
    counter: CounterStatistics = CounterStatistics()
    date: DateStatistics = DateStatistics()
    image: ImageStatistics = ImageStatistics()
    lists: ListStatistics = ListStatistics()
    label: LabelStatistics = LabelStatistics()

    @property
    def holds_codes(self) -> bool:
        return self.two_letters == self.filled > 0

    def holds_serial_days(self, name: str) -> bool:
        span = self.number.range
        return are_serial_days(name, span.low, span.high) and self.number.count == self.filled and not self.number.units

    @classmethod
    def of(cls, column: Cells, roles: Roles, new_class: Callable[[], Array]) -> Self:
        name, cells = column.name, column.items
        filled, pixels = len(cells) - cells.array.null_count, pa.types.is_uint8(cells.array.type)
        found = partial(cls, filled=filled, lists=ListStatistics.of(column), pixels=pixels)
        if cells.config.format == "tfrecord" and filled:
            kind = "bytes" if cells.is_bytes else "floats" if pa.types.is_floating(cells.array.type) else "integers"
            found = partial(found, kinds=frozenset([kind]))
        if name in roles.texts or (pixels and column.is_list and name not in roles.labels):
            return found()
        imaged = name in roles.images or (cells.config.format == "images" and name not in roles.labels)
        if name not in roles.categorical and (image := ImageStatistics.of(cells, named=imaged)).found:
            return found(image=image)
        if cells.is_bytes and name not in roles.categorical and _is_binary(cells.array.drop_null()[:64].to_pylist()):
            return found(binary=True)
        values = likely_numbers(cells)
        number = NumberStatistics.of(cells, values)
        whole = not number.fractions and abs(number.range.low) + abs(number.range.high) < np.inf
        if name in roles.labels:
            found = partial(found, label=LabelStatistics.of(column, values, whole=whole))
        if column.is_list:
            return found(number=number, filled=number.count if cells.is_numeric else filled)
        if whole and number.count:
            found = partial(found, counter=CounterStatistics.of(values, new_class))
        unix = name in roles.maybe_times and is_time_name(name) and number.range.low > 3e8
        serial = are_serial_days(name, number.range.low, number.range.high)
        dates = DateStatistics.of(cells, named=unix or serial or name in (*roles.dates, *roles.times))
        found = partial(found, number=number, date=dates)
        plain = cells.is_numeric or (cells.numbers is not None and not cells.typed)
        if plain and not number.padded and number.range.high <= 2**53:
            if not (whole or name in roles.labels):
                return found(filled=number.count)
            distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
            return found(filled=number.count, distinct=Distinct.of(mix(distinct.astype("f8").view("u8")), counts))
        words = cells.words.trimmed
        empty = np.asarray(pc.binary_length(words)) == 0
        missing = empty if cells.typed else cells.numerals.missing
        counts = np.bincount(cells.words.places, minlength=len(words)) * ~missing
        hashes = hash_texts(words.filter(counts > 0).cast(pa.binary()).to_pylist())
        return found(
            filled=int(counts.sum()),
            distinct=Distinct.of(hashes, counts[counts > 0]),
            two_letters=int(counts[matches(words, "^[A-Z]{2}$")].sum()),
            has_empty=bool(empty.any()),
        )


def _is_binary(sample: list[bytes]) -> bool:
    """Whether most are no text. One in an encoding other than UTF-8 has just a few odd letters."""
    texts = [(value[:1024], value[:1024].decode(errors="replace")) for value in sample if value]
    odd = [_CONTROL.search(raw) is not None or text.count("\ufffd") > max(3, len(text) // 4) for raw, text in texts]
    return 2 * sum(odd) > len(odd)


class Survey(Stored):
    """Of some rows of a source. Columns are matched by name to those of the first file."""

    rows: int = 0
    names: tuple[str, ...] = ()
    """All the columns, read or not."""
    complete: bool = True
    """See `ColumnNames`."""
    ignored: frozenset[str] = frozenset()
    """The columns that only later files have."""
    profiles: dict[str, Profile] = {}

    @classmethod
    def of(cls, batch: SourceBatch, columns: Mapping[str, Cells], roles: Roles) -> Self:
        def new_class() -> Array:
            label = next((columns[name] for name in roles.labels if name in columns), None)
            if label is None or label.is_list:
                return np.zeros(len(batch), bool)
            return np.asarray(np.diff(label.words.places, prepend=-1) != 0)

        profiles = {name: Profile.of(cells, roles, new_class) for name, cells in columns.items()}
        names = batch.names
        return cls.model_construct(rows=len(batch), names=names.names, complete=names.complete, profiles=profiles)

    def merged(self, other: "Survey", where: object) -> "Survey":
        if not (self.rows and other.rows):
            return self if self.rows else other
        mine, profiles, names = ColumnNames(self.names, where), dict(self.profiles), self.names
        extra = (
            [name for name in other.names if name not in self.profiles and mine.get(name) is None]
            if other.names != names
            else []
        )
        if not self.complete:
            refuse_too_many(len(names := (*names, *extra)), where)
        for name, profile in other.profiles.items():
            own = name if name in profiles or not self.complete else mine.get(name)
            if own is not None:
                profiles[own] = profiles[own] + profile if own in profiles else profile
        ignored = self.ignored | other.ignored | frozenset(extra if self.complete else ())
        return self.model_copy(
            update={"rows": self.rows + other.rows, "names": names, "ignored": ignored, "profiles": profiles}
        )
