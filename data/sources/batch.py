"""What a source is asked for, and what it yields."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from reshuffle.data.config import DataConfig
from reshuffle.data.sources.names import ColumnNames
from reshuffle.data.types import Array, Ids

BATCH_BYTES = 4 << 20


@dataclass
class Segment:
    """Of a large file in `count` about equal shares, those from `start` up to `stop`."""

    start: int
    stop: int
    count: int
    lines: int = 0
    """How many a text reader found. It numbers them from 1, since it has not seen those before."""

    def of(self, total: int) -> tuple[int, int]:
        return total * self.start // self.count, total * self.stop // self.count


class CutInsideCell(Exception):
    """A segment ends within quotes, so the next cannot be read alone."""


@dataclass(frozen=True)
class Request:
    config: DataConfig
    select: Callable[[ColumnNames], list[str]]
    """Returns the columns to read, of those that a file has."""
    scratch: Path
    """A folder with room for an unpacked file."""
    trained_on: tuple[str, ...] = ()
    """For validation, test and new files: all the columns that the training files had."""
    optional: tuple[str, ...] = ()
    """Those of them that a file with no header may lack, as one to predict on lacks its labels."""
    segment: Segment | None = None
    """What to read of a file that `table.can_be_split`."""
    notes: list[str] = field(default_factory=list)
    """The source adds a whole sentence for anything that it skips or assumes."""


class Location(NamedTuple):
    """Where a column's cells lie in a file that can be read in place."""

    ends: Ids
    sizes: Array
    bare: str
    """The dtype of the values, if each cell ends in them, unencoded. Otherwise empty."""


@dataclass(frozen=True, eq=False)
class SourceBatch:
    """Consecutive rows."""

    table: pa.RecordBatch
    """The selected columns. Each cell is text, bytes, a number, a date, or a list of those, as the file has it."""
    names: ColumnNames
    """All the columns, selected or not."""
    origins: Sequence[Path]
    """The one file that the rows come from, or a file for each."""
    place: Callable[[int], str]
    """Gives the file and the line, row or record of a row. May be slow."""
    separator: str = ""
    """Of delimited text. Files with another were saved by another program, and may spell numbers otherwise."""
    problems: Mapping[int, str] = field(default_factory=dict)
    """What is wrong with each row that could not be read. Its cells are null."""
    steps: frozenset[str] = frozenset()
    """The columns whose outer lists the format declares to be sequences."""
    locate: Callable[[str], Location] | None = None

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def take(self, rows: Ids) -> "SourceBatch":
        """Return some of the rows, in rising order, each still knowing its place."""
        if len(rows) == len(self):
            return self
        place, locate = self.place, self.locate

        def located(name: str) -> Location:
            assert locate
            ends, sizes, bare = locate(name)
            return Location(ends[rows], sizes[rows], bare)

        consecutive = len(rows) and rows[-1] - rows[0] == len(rows) - 1
        return replace(
            self,
            table=self.table.slice(int(rows[0]), len(rows)) if consecutive else self.table.take(rows),
            origins=[self.origins[row] for row in rows] if len(self.origins) > 1 else self.origins,
            place=lambda row: place(int(rows[row])),
            problems={new: self.problems[old] for new, old in enumerate(rows.tolist()) if old in self.problems}
            if self.problems
            else {},
            locate=locate and located,
        )


def nested(values: pa.Array, shape: Sequence[int]) -> pa.Array:
    """Return flat `values` as cells of `shape`."""
    for size in reversed(shape):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values


def listed_by(counts: Ids, values: pa.Array) -> pa.Array:
    """Return `values` as lists of `counts` each."""
    return pa.LargeListArray.from_arrays(np.concatenate([[0], np.cumsum(counts)]), values)
