"""Random access to the tensors and images in other people's TFRecord files, through a store's index."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
import pyarrow as pa

from reshuffle.data.columns.cells import BadRows, Cells
from reshuffle.data.columns.field import Field
from reshuffle.data.columns.number import Numbers
from reshuffle.data.columns.tensor import Pixels
from reshuffle.data.config import DataConfig
from reshuffle.data.sources.batch import SourceBatch
from reshuffle.data.sources.files import SourceFile
from reshuffle.data.sources.names import ColumnNames
from reshuffle.data.sources.tfrecord import read_in_place
from reshuffle.data.sources.tfrecord.wire import BadRecord
from reshuffle.data.store.mmap import MappedFiles
from reshuffle.data.types import Array, Ids, Values
from reshuffle.errors import UserError

_PARSED_AT_ONCE = 2 << 20
_FEW_FILES = 32


def can_stay_in_place(field: Field) -> bool:
    """Scalars and codes are copied, since saying where they lie would take no less."""
    large = isinstance(field, Pixels) or (isinstance(field, Numbers) and (field.varying or any(field.columns.values())))
    return large and field.role == "input"


def location_names(field: Field) -> dict[str, tuple[str, str]]:
    """Return, for each column, what the index calls the end and the size of its cells."""
    return {name: (f"end_{field.name}_{n}", f"size_{field.name}_{n}") for n, name in enumerate(field.columns)}


class InPlaceReader:
    def __init__(
        self,
        files: Sequence[SourceFile],
        file_rows: Ids,
        index: dict[str, Array],
        forms: Mapping[str, str],
        config: DataConfig,
    ) -> None:
        """`file_rows` counts each file's rows. `forms` are as in `Shard`, for all the shards."""
        self.mapped = MappedFiles.of([file.path for file in files])
        self._files, self._file_ends, self._index, self._forms, self._config = (
            files,
            np.cumsum(file_rows),
            index,
            forms,
            config,
        )
        self._ends = [name for name in index if name.startswith("end_")]
        for name in self._ends:
            index[name] += np.repeat(self.mapped.starts, file_rows)

    def take(self, rows: Ids, field: Field, lengths: Ids | None, *, precise: bool) -> Values:
        if any(self._forms[name] in ("", "steps") for name in field.columns):
            values = self._parse(rows, field)
        else:
            parts = []
            for name, (end, _) in location_names(field).items():
                dtype, shape = np.dtype(self._forms[name]).newbyteorder("<"), field.columns[name]
                ends, width = self._index[end].take(rows), dtype.itemsize * prod(shape)
                if lengths is None:
                    parts.append(self.mapped.gather(ends - width, dtype, shape))
                else:
                    parts.append(self.mapped.gather_runs(ends - lengths * width, lengths, dtype, shape))
            values = field.side_by_side(parts)
        with np.errstate(over="ignore"):
            return Values(
                values.astype(field.dtype if precise or field.dtype.kind != "f" else "f4", copy=False), lengths
            )

    def _parse(self, rows: Ids, field: Field) -> Array:
        places = {name: [self._index[x].take(rows) for x in names] for name, names in location_names(field).items()}
        steps = frozenset(name for name in places if self._forms.get(name) == "steps")
        batch = SourceBatch(pa.record_batch({}), ColumnNames([], self._files[0].path), [], str, steps=steps)
        cuts = np.flatnonzero(np.diff(np.cumsum(places[field.column][1]) // _PARSED_AT_ONCE)) + 1
        parts = []
        try:
            for group in np.split(np.arange(len(rows)), cuts):
                arrays = {
                    name: read_in_place(
                        self.mapped.bytes, ends[group], sizes[group], name, self._config, steps=name in steps
                    )
                    for name, (ends, sizes) in places.items()
                }
                parts.append(field.store([Cells(*each, batch, self._config) for each in arrays.items()]).array)
        except (BadRecord, BadRows):
            raise _changed(self._files[int(np.searchsorted(self._file_ends, rows[0], "right"))]) from None
        return np.concatenate(parts)

    def refuse_changes(self, rows: Ids) -> None:
        """Raise if a file that holds any of `rows` is no longer the one that was indexed."""
        files = self._files
        if len(files) > _FEW_FILES and rows.size < 8 * len(files):
            files = [files[number] for number in np.unique(np.searchsorted(self._file_ends, rows, "right"))]
        for file in files:
            if not file.is_unchanged():
                raise _changed(file)

    def read_ahead(self, firsts: Ids, lasts: Ids) -> None:
        if self._ends:
            ends = self._index[self._ends[0]]
            self.mapped.read_ahead(ends[firsts] - 1, ends[lasts])


def _changed(file: SourceFile) -> UserError:
    return UserError(f"{file.path}: has changed while it was being read in place. Put it back, or begin a new run.")
