"""`format: table`: delimited text, Parquet, JSON Lines and .xlsx."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from reshuffle.data.config import DataConfig
from reshuffle.data.sources.batch import Request, SourceBatch
from reshuffle.data.sources.files import SourceFile, find_files
from reshuffle.data.sources.names import ColumnNames
from reshuffle.data.sources.table.totals import without_totals
from reshuffle.errors import UserError, listed

_READERS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data"), "delimited"),
    **dict.fromkeys((".parquet", ".parq", ".pq"), "parquet"),
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "json_lines"),
    **dict.fromkeys((".xlsx", ".xlsm"), "workbook"),
}
_OTHER_FORMATS = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "Save it as .xlsx or CSV."),
    **dict.fromkeys((".feather", ".arrow", ".pkl", ".h5", ".dta", ".sav", ".rds"), "Save it as Parquet or CSV."),
    **dict.fromkeys((".npz", ".npy"), "Set data.format: arrays."),
    **dict.fromkeys((".tfrecord", ".tfrecords"), "Set data.format: tfrecord."),
    **dict.fromkeys((".jpg", ".jpeg", ".png"), "Set data.format: images."),
    ".zip": "Unpack it first.",
}
_MAY_HOLD_ROWS = re.compile(r"(?i)\.(json|xlsb?|ods|numbers|feather|arrow|dta|sav|rds|zip|7z|rar|tar|tgz|zst|gzip)\b")


def _suffix(path: Path) -> str:
    """Return the suffix before any compression's, in lower case."""
    packed = (".gz", ".bz2", ".xz", *(".gzip", ".snappy", ".zstd") * (".parquet." in path.name))
    return (Path(path.stem) if path.suffix.lower() in packed else path).suffix.lower()


def _is_table(file: SourceFile) -> bool:
    path = file.path
    about = path.name.lower().startswith(("readme.", "license.", "licence."))
    return _suffix(path) in _READERS and not about and _suffix(path) != ".json"  # beside tables, that is metadata


def find(paths: Sequence[Path], notes: list[str] | None = None) -> list[SourceFile]:
    others: list[Path] = []

    def wanted(file: SourceFile) -> bool:
        if not (found := _is_table(file)) and _MAY_HOLD_ROWS.search(file.path.name):
            others.append(file.path)
        return found

    files = find_files(paths, wanted, "tables", sift_globs=False)  # text tables have any suffix
    if notes is not None and (unread := sorted(set(others) - {file.path for file in files})):
        notes.append(f"Not read, although they may hold rows: {listed(path.name for path in unread)}.")
    return [replace(file, columns=_partition(file)) for file in files]


def can_be_split(file: SourceFile, config: DataConfig) -> bool:
    """Whether a reader can begin in the middle: of Parquet, or of plain text in which a line feed is one byte."""
    suffix = file.path.suffix.lower()
    plain = re.fullmatch(r"utf.?8(.sig)?|ascii|latin.?\d|iso.?8859.*|(cp|windows.?)125\d", config.encoding.lower())
    return _READERS.get(suffix) == "parquet" or (_READERS.get(suffix) == "delimited" and bool(plain))


def _partition(file: SourceFile) -> dict[str, str | None]:
    """Return the cells that folders such as `city=Oslo` give, as Hive, Spark and Arrow write them."""
    pairs = [map(unquote, folder.split("=", 1)) for folder in file.folders if "=" in folder[1:]]
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def read(files: Sequence[SourceFile], request: Request) -> Iterator[SourceBatch]:
    for file in files:
        if (suffix := _suffix(file.path)) in _OTHER_FORMATS:
            raise UserError(f"{file.path}: {suffix} files are not tables that can be read. {_OTHER_FORMATS[suffix]}")
        reader = import_module(f"{__name__}.{_READERS.get(suffix, 'delimited')}").read
        batches = _partitioned(file, reader, request) if file.columns else reader(file.path, request)
        empty = True
        for batch in filter(len, batches):
            empty = False
            yield batch if request.config.totals == "keep" else without_totals(batch, request.notes)
        if empty and not request.segment:
            request.notes.append(f"{file.path.name}: holds no rows.")


def _partitioned(
    file: SourceFile, reader: Callable[[Path, Request], Iterator[SourceBatch]], request: Request
) -> Iterator[SourceBatch]:
    """Yield the file's batches with the columns that only its folders name."""

    def whole(own: ColumnNames) -> ColumnNames:
        more = [name for name in file.columns if own.get(name) is None]
        return ColumnNames([*own.names, *more], own.where, complete=own.complete)

    def select(own: ColumnNames) -> list[str]:
        return [name for name in request.select(whole(own)) if own.get(name)] or list(own.names[:1])

    for batch in reader(file.path, replace(request, select=select)):
        table, names = batch.table, whole(batch.names)
        for name in names.names[len(batch.names.names) :]:
            table = table.append_column(name, pa.repeat(pa.scalar(file.columns[name], pa.string()), len(batch)))
        yield replace(batch, table=table.select(request.select(names)), names=names)
