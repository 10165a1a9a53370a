"""One column of a source's batch, read as numbers, as words or as steps. Each reading is made once."""

from collections.abc import Callable
from contextlib import suppress
from math import prod
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.data.columns.numerals import MISSING_NUMBERS, Numerals, read_numerals
from reshuffle.data.config import DataConfig
from reshuffle.data.sources.batch import SourceBatch
from reshuffle.data.threads import cached
from reshuffle.data.types import Array, Ids
from reshuffle.errors import UserError


class BadRows(Exception):
    """Some rows of a batch cannot be read. They are refused or skipped, as `data.bad_rows` says."""

    def __init__(self, rows: Ids, describe: Callable[[int], str]) -> None:
        self.rows, self.describe = rows, describe


class Words(NamedTuple):
    """The distinct cells as text, so that each is examined once however often it occurs."""

    literal: pa.Array
    trimmed: pa.Array
    places: Ids
    """Which of them each cell is."""


class Cells:
    def __init__(
        self, name: str, array: pa.Array, batch: SourceBatch, config: DataConfig, rows: Callable[[], Ids] | None = None
    ) -> None:
        """`rows()` gives the row of each cell, where the cells are the items of lists."""
        self.name, self.batch, self.config, self._rows = name, batch, config, rows
        array = array.dictionary_decode() if pa.types.is_dictionary(array.type) else array
        self.array = array.storage if isinstance(array, pa.ExtensionArray) else array  # such as pandas' periods
        kind = self.array.type
        self.is_list = _is_list(kind)
        self.is_bytes = kind in (pa.binary(), pa.large_binary(), pa.binary_view())
        self.is_numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
        self.is_numeric |= kind == pa.null() or (kind == pa.bool_() and (self.typed or rows is not None))

    def __len__(self) -> int:
        return len(self.array)

    @property
    def typed(self) -> bool:
        """Whether the format's types are the user's own word. In a table, text may stand for anything."""
        return self.config.format != "table"

    @cached
    def numbers(self) -> Array | None:
        """The cells as floats, NaN where missing, if all are numbers as a program writes them."""
        array = self.array
        if self.is_numeric:
            array = array.cast(pa.string()) if pa.types.is_decimal(array.type) else array
            small = array.type in (pa.float16(), pa.float32(), pa.bool_(), pa.int8(), pa.uint8(), pa.int16())
            return _floats(array.cast(pa.float32() if small else pa.float64(), safe=False))
        for tidy in (False, True) if array.type in (pa.string(), pa.large_string()) else ():
            with suppress(pa.ArrowInvalid):
                _parsed(array[:32], tidy=tidy)  # Arrow fails slowly, so a column of words is told early
                return _parsed(array, tidy=tidy)
        return None

    @cached
    def words(self) -> Words:
        if pa.types.is_nested(self.array.type):
            raise UserError(
                f'{self.batch.names.where}: column "{self.name}" holds {"lists" if self.is_list else "objects"}, '
                "not one number or text in each row. List it in data.exclude."
            )
        array = self.array.cast(pa.float32()) if self.array.type == pa.float16() else self.array
        encoded = (array.cast(pa.string()) if array.type == pa.null() else array).dictionary_encode("encode")
        literal = self._spelt(encoded.dictionary)
        return Words(literal, pc.utf8_trim_whitespace(literal), encoded.indices.to_numpy())

    def _spelt(self, values: pa.Array) -> pa.Array:
        """Return values as a clean CSV file would hold them: 3, not 3.0, and nothing for a null."""
        if self.is_bytes:
            return pa.array([(raw or b"").decode(errors="backslashreplace") for raw in values.to_pylist()], pa.string())
        text = values.cast(pa.string())
        if pa.types.is_floating(values.type):
            whole = pc.and_(pc.equal(pc.floor(values), values), pc.less(pc.abs(values), 2.0**63))
            text = pc.if_else(whole, values.cast(pa.int64(), safe=False).cast(pa.string()), text)
            text = pc.if_else(pc.is_nan(values), "", text)
        return (pc.utf8_capitalize(text) if values.type == pa.bool_() and self.typed else text).fill_null("")

    @cached
    def numerals(self) -> Numerals:
        """The words as numbers, however people spell them."""
        return read_numerals(self.words.trimmed)

    @cached
    def levels(self) -> tuple[list[Ids], pa.Array]:
        """The lengths of the lists at each depth, and the values at the bottom. A plain cell is a list of one."""
        array, lengths = self.array, []
        while _is_list(array.type):
            lengths.append(pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64))
            array = array.flatten()
        return (lengths, array) if lengths else ([np.asarray(array.is_valid(), np.int64)], array.drop_null())

    @property
    def items(self) -> "Cells":
        """The values at the bottom of the lists, with no regard to their rows; or these cells, if they are plain."""
        return (
            Cells(self.name, self.levels[1], self.batch, self.config, lambda: np.zeros(0, np.int64))
            if self.is_list
            else self
        )

    def steps(
        self, shape: tuple[int, ...], *, varying: bool = False, loose: bool = False
    ) -> tuple["Cells", Ids | None]:
        """Return the values of `shape` in each row, flat and null where missing, or any number of such steps.

        With `varying`, also return how many steps each row has. With `loose`, a declared step may hold several.
        """
        if not (self.is_list or shape or varying):
            return self, None
        declared, width = self.name in self.batch.steps, prod(shape)
        lengths, values = self.levels
        owners = np.repeat(np.arange(len(self)), lengths[0]) if declared else np.arange(len(self))
        counts = lengths[-1]
        for outer in reversed(lengths[int(declared) : -1]):
            counts = np.diff(np.concatenate([[0], np.cumsum(counts)])[np.concatenate([[0], np.cumsum(outer)])])
        many = varying and (loose or not declared)
        self._check_shape(
            shape, counts, owners, counts % width != 0 if many else (counts != width) & (counts != 0), many
        )
        slots = counts // width if varying and not declared else np.maximum(counts // width, 1)
        if len(values) < slots.sum() * width:
            present = np.repeat(counts > 0, slots * width)
            values = values.take(pa.array(np.cumsum(present) - 1, mask=~present))
        items = Cells(self.name, values, self.batch, self.config, lambda: np.repeat(owners, slots * width))
        return items, np.bincount(owners, slots, len(self)).astype(np.int64) if varying else None

    def _check_shape(self, shape: tuple[int, ...], counts: Ids, owners: Ids, bad: Array, many: bool) -> None:
        kind, fixed = self.array.type, list[int]()
        while _is_list(kind):
            kind, fixed = kind.value_type, [*fixed, getattr(kind, "list_size", 0)]
        if (all(fixed) and fixed and tuple(fixed) != shape) or not set(fixed[1:]) <= {0, *shape}:
            raise UserError(
                f'{self.batch.names.where}: a row of "{self.name}" has the shape {tuple(fixed)}, but in the first '
                f"training file it has {shape}. Save them alike."
            )
        if bad.any():
            found = dict(zip(owners[bad].tolist(), counts[bad].tolist(), strict=True))
            needed = f"{'a multiple of ' * many}{prod(shape):,}"
            advice = "Correct it" + ", or give the shape of one step in data.shapes" * (
                self.config.format == "tfrecord"
            )
            raise BadRows(
                np.array([*found]),
                lambda row: (
                    f'{self.batch.place(row)}: "{self.name}" has {found[row]:,} values, not {needed}. {advice}.'
                ),
            )

    def reject(self, bad: Array, problem: str | Callable[[int], str]) -> None:
        """Raise `BadRows` if any cell is `bad`. `problem` follows the column's name and the cell, or replaces both."""
        if bad.any():
            places = np.flatnonzero(bad)
            rows, first = np.unique(places if self._rows is None else self._rows()[places], return_index=True)

            def describe(row: int) -> str:
                place = int(places[first[np.searchsorted(rows, row)]])
                if not isinstance(problem, str):
                    return f"{self.batch.place(row)}: {problem(place)}"
                cell = self._spelt(self.array[place : place + 1])[0].as_py().strip()
                shown = f'holds "{cell[:60]}"' if cell else "is empty"
                return f'{self.batch.place(row)}: column "{self.name}" {shown}{problem}'

            raise BadRows(rows, describe)

    def refuse(self, bad: Array, problem: str) -> NoReturn:
        """Raise about the first `bad` cell, for a fault of the whole column that skipping rows would only hide."""
        try:
            self.reject(bad, problem)
        except BadRows as found:
            raise UserError(found.describe(int(found.rows[0]))) from None
        raise AssertionError("no cell is bad")


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and not pa.types.is_map(kind)


def _floats(array: pa.Array) -> Array:
    return np.asarray(array.to_numpy(zero_copy_only=False))


def _parsed(text: pa.Array, *, tidy: bool) -> Array:
    """With `tidy`, spaces are trimmed first, and the spellings of a missing cell are known."""
    if tidy:
        text = pc.utf8_trim_whitespace(text)
        text = pc.if_else(pc.is_in(text, pa.array(sorted(MISSING_NUMBERS), text.type)), None, text)
    return _floats(text.cast(pa.float64()))
