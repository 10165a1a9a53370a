"""NumPy arrays with a row an example: `.npz` files, or folders of `.npy` files."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from reshuffle.data.config import DataConfig
from reshuffle.data.schema import MOST_COLUMNS, MOST_RECORD_BYTES, Array, Schema, Values
from reshuffle.data.sources import Request
from reshuffle.data.sources.cells import Encoder, Survey, Where
from reshuffle.data.sources.features import (
    Feature,
    input_names,
    is_chosen,
    label_and_keys,
    members_by_field,
    place,
    require,
)
from reshuffle.data.sources.finding import find_files
from reshuffle.data.sources.npy import SavedArray, open_sets
from reshuffle.data.store import StoreWriter
from reshuffle.errors import UserError, listed

_CHUNK_BYTES = 2 << 20

Sets = dict[Path, dict[str, SavedArray]]


def find(paths: Sequence[Path], config: DataConfig) -> list[Path]:
    return find_files(paths, lambda path: path.suffix.lower() in (".npz", ".npy"), ".npz or .npy files")


def read(request: Request, writer: StoreWriter) -> Schema:
    config, like = request.config, request.like
    sets = open_sets(request.files)
    for origin, arrays in sets.items():
        require(label_and_keys(request), arrays, origin, "array")
    left_out: dict[str, str] = {}
    if like:
        features = [Feature(**feature) for feature in like.reading["features"]]
    else:
        features, left_out = _choose(sets, config, writer.folder)
    encoder, members = Encoder(request, features), members_by_field(features)
    for origin, arrays in sets.items():
        for count, chunk, where in _chunks(origin, _checked(origin, arrays, features, request), writer.folder):
            values: Values = {}
            for field in encoder.fields:
                columns = [chunk[member.name] for member in members[field.name]]
                if field.kind == "categories" and columns[0].ndim == 2:
                    columns = list(columns[0].T)
                values[field.name] = encoder.encode(field, columns, where)
            writer.add(encoder.rows(count, values, chunk, where), origin)
    return encoder.schema(left_out)


def _describe(name: str, array: SavedArray, origin: Path) -> Feature:
    if array.dtype.kind not in "biufSUM" or not array.shape or not array.row_bytes:
        held = "Python objects, which are never loaded" if array.dtype.hasobject else str(array.dtype)
        raise UserError(
            f'{origin}: "{name}" has shape {array.shape} and holds {held}. '
            "Save it as rows of real numbers or strings, or leave it out of data.features."
        )
    dtype = "string" if array.dtype.kind in "SU" else array.dtype.name
    return Feature(name=name, dtype=dtype, shape=() if array.shape[1:] == (1,) else array.shape[1:])


def _choose(sets: Sets, config: DataConfig, scratch: Path) -> tuple[list[Feature], dict[str, str]]:
    """Return the placed inputs, and why each other array is none."""
    origin, arrays = next(iter(sets.items()))
    features, left_out = [], {}
    for name in input_names(config, list(arrays), origin, "array"):
        if not is_chosen(name, config) and (reason := _reason_to_leave_out(name, sets, scratch)):
            left_out[name] = reason
            continue
        feature = _describe(name, arrays[name], origin)
        shape = feature.shape
        if feature.kind(config) == "categories" and shape and (len(shape) > 1 or shape[0] > MOST_COLUMNS):
            raise UserError(
                f'{origin}: "{name}" holds categories of shape {shape} a row. '
                f"Save them with one axis a row, of {MOST_COLUMNS:,} at most."
            )
        features.append(feature)
    return place(features, config), left_out


def _reason_to_leave_out(name: str, sets: Sets, scratch: Path) -> str | None:
    survey = Survey(name)
    for origin, arrays in sets.items():
        require([name], arrays, origin, "array")
        if not arrays[name].shape:
            return "it holds one value, not one a row"
        if arrays[name].dtype.kind == "M":
            return "it holds dates"
        if not _describe(name, arrays[name], origin).scalar:
            return None
        for number, (_, chunk, _) in enumerate(_chunks(origin, {name: arrays[name]}, scratch)):
            survey.see(chunk[name], new_file=number == 0)
            if survey.settled:
                return survey.reason
    return survey.reason


def _checked(
    origin: Path, arrays: dict[str, SavedArray], features: list[Feature], request: Request
) -> dict[str, SavedArray]:
    """Return the arrays to read, once they are known to fit `features` and each other."""
    config = request.config
    require([feature.name for feature in features], arrays, origin, "array")
    for wanted in features:
        found = _describe(wanted.name, arrays[wanted.name], origin)
        if (found.shape, found.kind(config)) != (wanted.shape, wanted.kind(config)):
            raise UserError(
                f'{origin}: a row of "{found.name}" is {found.dtype} of shape {found.shape}, but in the '
                f"first training file it is {wanted.dtype} of shape {wanted.shape}. Save them alike."
            )
    for name in label_and_keys(request):
        shape = _describe(name, arrays[name], origin).shape
        may_be_one_hot = name == config.label and config.task == "classification" and not config.horizon
        if len(shape) > may_be_one_hot:
            raise UserError(f'{origin}: "{name}" has shape {arrays[name].shape}. Save it as one value a row.')
    used = {name: arrays[name] for name in [*label_and_keys(request), *(x.name for x in features)]}
    if len({array.shape[0] for array in used.values()}) > 1:
        lengths = listed(f'"{name}" has {array.shape[0]:,}' for name, array in used.items())
        raise UserError(
            f"{origin}: the arrays have unequal numbers of rows: {lengths}. "
            "Name those that go with the label in data.features."
        )
    return used


def _chunks(
    origin: Path, arrays: dict[str, SavedArray], scratch: Path
) -> Iterator[tuple[int, dict[str, Array], Where]]:
    row_bytes = sum(array.row_bytes for array in arrays.values())
    if row_bytes > MOST_RECORD_BYTES:
        raise UserError(f"{origin}: one row is past the limit of {MOST_RECORD_BYTES >> 20} MiB.")
    rows = max(1, _CHUNK_BYTES // max(row_bytes, 64))
    for number, parts in enumerate(zip(*(x.chunks(rows, scratch) for x in arrays.values()), strict=True)):

        def where(row: int, first: int = number * rows) -> str:
            return f"{origin}, row {first + row + 1}"

        flat = (part[:, 0] if part.shape[1:] == (1,) else part for part in parts)
        yield len(parts[0]), dict(zip(arrays, flat, strict=True)), where
