"""Turns a source's batches into the values of a schema's fields, and sets aside the rows that do not fit."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np
import pyarrow as pa

from reshuffle.data.columns.cells import BadRows, Cells
from reshuffle.data.columns.field import Field
from reshuffle.data.columns.image import Images
from reshuffle.data.columns.schema import Schema
from reshuffle.data.config import DataConfig
from reshuffle.data.hashing import Hashes, mix
from reshuffle.data.sources.batch import SourceBatch
from reshuffle.data.types import MOST_RECORD_BYTES, Ids, Values
from reshuffle.errors import UserError

_PIECE_BYTES = 16 << 20
_BACKBONE_BYTES = 16 << 10  # what a row counts as under a backbone, which is too slow for large pieces


@dataclass(frozen=True)
class Rows:
    batch: SourceBatch
    """Without its bad rows."""
    values: dict[str, Values]
    hashes: Hashes
    """Of each row's inputs."""
    tally: Counter[str]
    problems: dict[int, Callable[[], str]]
    """By its place in the whole batch, what is wrong with each bad row."""


def cells_of(batch: SourceBatch, config: DataConfig) -> dict[str, Cells]:
    columns = zip(batch.table.column_names, batch.table.columns, strict=True)
    return {name: Cells(name, array, batch, config) for name, array in columns if name}


def own_cells(field: Field, cells: Mapping[str, Cells], batch: SourceBatch, config: DataConfig) -> list[Cells]:
    """Return the cells of the field's columns, by whatever names this file gives them."""
    names = batch.names
    own = [
        names.require(name, "the first file has it") if names.complete else names.get(name) for name in field.columns
    ]
    if len(set(filter(None, own))) < len(list(filter(None, own))):
        raise UserError(f"{names.where}: lacks one of two columns whose names differ only by case.")
    absent = partial(Cells, array=pa.nulls(len(batch)), batch=batch, config=config)
    return [
        cells[found] if found and found in cells else absent(name)
        for name, found in zip(field.columns, own, strict=True)
    ]


def pieces(batch: SourceBatch, schema: Schema, config: DataConfig) -> Iterator[SourceBatch]:
    """Cut `batch` so that each piece takes bounded memory once images are decoded and empty steps are filled."""
    sizes = np.full(len(batch), _BACKBONE_BYTES * bool(config.backbone), np.int64)
    for field in (x.raw for x in schema.fields if x.varying or any(x.columns.values())):
        steps: Ids | int = 1
        if (
            field.varying
            and (name := batch.names.get(field.column))
            and (name in batch.steps or isinstance(field, Images))
        ):
            steps = Cells(name, batch.table[name], batch, config).levels[0][0]
        sizes += steps * prod(field.shape) * field.dtype.itemsize
    if sizes.max() > MOST_RECORD_BYTES:
        place = batch.place(int(sizes.argmax()))
        raise UserError(f"{place}: would unpack to more than the limit of {MOST_RECORD_BYTES >> 20} MiB.")
    cuts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // _PIECE_BYTES)) + 1
    yield from map(batch.take, np.split(np.arange(len(batch)), cuts))


def convert(whole: SourceBatch, cells: Mapping[str, Cells], schema: Schema, config: DataConfig) -> Rows:
    """`cells` are those of the `whole` batch."""
    problems: dict[int, Callable[[], str]] = {
        row: partial(lambda row: f"{whole.place(row)}: {whole.problems[row]}", row) for row in whole.problems
    }
    while len(kept := np.delete(np.arange(len(whole)), list(problems))):
        batch = whole.take(kept)
        cells = cells_of(batch, config) if problems else cells
        columns = {field.name: own_cells(field, cells, batch, config) for field in schema.fields}
        try:
            values = {field.name: field.store(columns[field.name]) for field in schema.fields}
        except BadRows as first:
            for bad in [first, *_bad_rows_of_each_column(schema, columns)]:
                problems = {int(kept[row]): partial(bad.describe, row) for row in bad.rows.tolist()} | problems
            continue
        hashes, tally = np.zeros(len(batch), np.uint64), Counter[str]()
        for field in schema.with_role("input"):
            hashes = mix(hashes) ^ field.hashes(values[field.name])
        for field in schema.with_role("input", "target"):
            tally |= field.tally(values[field.name])
        return Rows(batch, values, hashes, tally, problems)
    return Rows(whole.take(kept), {}, np.zeros(0, np.uint64), Counter(), problems)


def _bad_rows_of_each_column(schema: Schema, columns: Mapping[str, list[Cells]]) -> Iterator[BadRows]:
    """A field stops at its first bad column. This finds the others in one round."""
    for field in (field for field in schema.fields if len(field.columns) > 1):
        for (name, shape), cells in zip(field.columns.items(), columns[field.name], strict=True):
            try:
                field.model_copy(update={"columns": {name: shape}}).store([cells])
            except BadRows as bad:
                yield bad
