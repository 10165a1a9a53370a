"""Data that is given in memory. It is written once, as a file, and is from then on read like any other.

So a frame gives the same result as its file, and a run that was trained on one can be resumed and evaluated.
"""

import hashlib
import os
import re
import zipfile
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from reshuffle.buckets import local_or_url
from reshuffle.data.config import DataConfig
from reshuffle.data.store.folder import publish, scratch_for
from reshuffle.errors import UserError, listed

_FILE_NAME = re.compile(r"(\w+)-frame-[0-9a-f]{16}")


def as_files(data: Any, config: DataConfig, argument: str = "data") -> tuple[Path, ...]:
    """Return the paths that `data` is, or a file under `config.records_dir` that holds the frame that it is."""
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | os.PathLike) for path in paths):
        return tuple(map(local_or_url, paths))
    if config.mix and argument == "data" and isinstance(data, list | tuple) and data:  # one frame for each weight
        return tuple(path for n, each in enumerate(data) for path in as_files(each, config, f"data_{n}"))
    if config.format not in ("table", "arrays"):
        raise UserError(f"{argument}: must be a path, since data.format is {config.format}.")
    columns = _columns(data, config, argument)
    folder, suffix = config.records_dir / "frames", ".npz" if config.format == "arrays" else ".parquet"
    folder.mkdir(parents=True, exist_ok=True)
    with scratch_for(folder) as scratch:
        written = scratch / argument
        (_write_arrays if config.format == "arrays" else _write_table)(columns, written)
        digest = _digest(written)
        path = folder / f"{argument}-frame-{digest}{suffix}"
        if not (path.exists() and _digest(path) == digest):  # a file that is left alone keeps its records
            publish(written, path)
    return (path,)


@contextmanager
def naming_frames(config: DataConfig) -> Iterator[None]:
    """Make errors speak of the frame that the user gave, and not of the file that they have never seen."""
    try:
        yield
    except UserError as error:
        for path in (*config.path, *(config.validation_path or ()), *(config.test_path or ())):
            if match := _FILE_NAME.fullmatch(path.stem):
                error.args = (str(error).replace(str(path), f"the {match[1]} frame"),)
        raise


def _columns(data: Any, config: DataConfig, argument: str) -> dict[str, Any]:
    if isinstance(data, Mapping):
        pairs = list(data.items())
    elif hasattr(data, "iloc") and hasattr(data, "columns"):
        pairs = _pandas_columns(data, config)
    elif hasattr(data, "__arrow_c_stream__") and not hasattr(data, "dtype"):
        table = pa.table(data)
        pairs = list(zip(table.column_names, table.columns, strict=True))
    else:
        raise UserError(
            f"{argument}: must be a pandas or Polars DataFrame, an Arrow table, a dict of arrays or a path, "
            f"but is of type {type(data).__name__}."
        )
    names = ["_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name, _ in pairs]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise UserError(f"the {argument} frame: has several columns named {listed(repeated)}. Rename them.")
    if not pairs:
        raise UserError(f"the {argument} frame: has no columns.")
    return {name: column for name, (_, column) in zip(names, pairs, strict=True)}


def _pandas_columns(frame: Any, config: DataConfig) -> list[tuple[Any, Any]]:
    """The index is no feature, but the config may name it. One with no name goes by `index`.

    An index of dates orders a sequence that names no time.
    """
    named = set(_words(config.model_dump(exclude_defaults=True))) - set(map(str, frame.columns))
    levels = [("index" if name is None else str(name), level) for level, name in enumerate(frame.index.names)]
    if config.sequence and config.sequence.spacing == "time" and not config.sequence.time:
        dated = {name for name, level in levels if frame.index.get_level_values(level).dtype.kind == "M"}
        named |= dated - set(map(str, frame.columns))
    return [*((name, frame.index.get_level_values(level)) for name, level in levels if name in named), *frame.items()]


def _words(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | tuple | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _words(item)


def _write_table(columns: dict[str, Any], path: Path) -> None:
    arrays = {name: _as_arrow(column, f'the {path.name} frame: "{name}"') for name, column in columns.items()}
    if len({len(array) for array in arrays.values()}) > 1:
        lengths = listed(f'"{name}" has {len(array):,}' for name, array in arrays.items())
        raise UserError(f"the {path.name} frame: its columns have unequal numbers of rows: {lengths}.")
    parquet.write_table(pa.table(arrays), path)


def _as_arrow(column: Any, where: str) -> Any:
    """Return plain values. What Arrow has no type for, such as numbers mixed with words, is text as in a CSV file."""
    if isinstance(column, np.ndarray) and column.ndim != 1:
        raise UserError(
            f"{where} has shape {column.shape}, but a table has one value per row. Set data.format: arrays."
        )
    try:
        array = column if isinstance(column, pa.ChunkedArray) else pa.array(column, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        return _as_text(column)
    if pa.types.is_dictionary(array.type):
        values = array.type.value_type
        plain = pa.large_string() if pa.types.is_string_view(values) else values
        array = array.cast(pa.dictionary(array.type.index_type, plain)).cast(plain) if _is_plain(values) else array
    if not _is_plain(getattr(array.type, "value_type", array.type)):
        return _as_text(column)
    return array.cast(pa.large_string()) if pa.types.is_string_view(array.type) else array


def _is_plain(kind: Any) -> bool:
    return not getattr(kind, "extension_name", "").startswith("pandas.")  # periods and intervals


def _as_text(column: Any) -> Any:
    cells = [str(cell) for cell in column]
    return pa.array([None if cell in ("None", "nan", "NaT", "<NA>") else cell for cell in cells], pa.large_string())


def _write_arrays(columns: dict[str, Any], path: Path) -> None:
    with zipfile.ZipFile(path, "w") as archive:  # `np.savez` would take an array named "file" for its argument
        for name, column in columns.items():
            try:
                array = np.asarray(column)
                if array.dtype.hasobject:
                    array = np.array(array.tolist())
            except ValueError:
                raise UserError(f'the {path.name} frame: the rows of "{name}" differ in shape. Pad them.') from None
            if array.dtype.hasobject:  # some values are missing
                array = _as_arrow(array, f'the {path.name} frame: "{name}"')
                is_text = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
                array = np.array(array.fill_null("").to_pylist() if is_text else array.cast(pa.float64()))
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
