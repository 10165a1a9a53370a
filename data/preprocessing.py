"""What is learnt from the training split to turn raw values into inputs, and saved with the model."""

from collections.abc import Iterator

import numpy as np

from reshuffle.data.examples import Examples
from reshuffle.data.schema import MISSING, Array, Field, Ragged, Schema, Stored

PADDING, UNKNOWN = 0, 1
"""The first two indices of every vocabulary."""


class Scaling(Stored):
    """For each place on the last axis: `(value - mean) * factor`, and 0 where the value is missing."""

    mean: tuple[float, ...]
    factor: tuple[float, ...]
    """0 for a column that is constant in training: the model can have learnt nothing from it."""
    flagged: tuple[int, ...]
    """The places that have missing values in training. Each adds an input: 1 where missing, else 0."""


class Vocabulary(Stored):
    """One numbering for all the columns of a field."""

    indices: tuple[tuple[int, ...], ...]
    """For each column, the index of each of the field's spellings."""
    size: int


class Preprocessing(Stored):
    source: Schema
    scalings: dict[str, Scaling]
    vocabularies: dict[str, Vocabulary]
    classes: tuple[str, ...] | None
    """None for regression."""
    class_counts: tuple[int, ...] = ()
    label_mean: float = 0
    label_deviation: float = 1


def fit_preprocessing(train: Examples, classes: tuple[str, ...] | None) -> Preprocessing:
    """Return what the rows of `train` teach. No other row is read."""
    fields, targets = train.store.schema.fields, train.targets()
    regression = classes is None and len(targets) > 0
    return Preprocessing(
        source=train.store.schema,
        scalings={field.name: _fit_scaling(train, field) for field in fields if field.kind == "numbers"},
        vocabularies={field.name: _fit_vocabulary(train, field) for field in fields if field.kind == "categories"},
        classes=classes,
        class_counts=tuple(count_classes(targets, len(classes)).tolist()) if classes else (),
        label_mean=float(targets.mean(dtype=np.float64)) if regression else 0,
        label_deviation=(float(targets.std(dtype=np.float64)) or 1) if regression else 1,
    )


def count_classes(targets: Array, classes: int) -> Array:
    return np.bincount(targets.astype(np.intp), minlength=classes)


def count_missing(examples: Examples) -> dict[str, int]:
    """Return the number of missing cells in each column of `examples` that has any."""
    counts: dict[str, int] = {}
    for field in examples.store.schema.fields:
        if field.kind == "numbers":
            missing = sum(np.isnan(values).sum(axis=0) for values in _values(examples, field) if has_nan(values))
        elif any(MISSING in spellings for spellings in field.spellings):
            codes = [words.index(MISSING) if MISSING in words else len(words) for words in field.spellings]
            missing = sum((values == codes).sum(axis=0) for values in _values(examples, field))
        else:
            continue
        each = np.broadcast_to(missing, field.shape[-1:] or 1)
        counts |= zip(field.columns, each.tolist() if len(field.columns) > 1 else [int(each.sum())], strict=True)
    return {column: count for column, count in counts.items() if count}


def has_nan(values: Array) -> bool:
    return bool(np.isnan(values.min(initial=0)))  # one quick pass, with no mask to allocate


def _values(examples: Examples, field: Field) -> Iterator[Array]:
    """Yield the field's values as tables, with a column for each place on the last axis."""
    store = examples.store
    row_bytes = int(np.prod(field.shape)) * 4
    if field.varying:
        row_bytes *= 1 + int(store.column(f"length_{field.name}").mean())
    for rows in examples.input_rows(max(1, (1 << 19) // row_bytes)):
        values = store.reader.take(rows, field)
        yield (values.values if isinstance(values, Ragged) else values).reshape(-1, *field.shape[-1:] or (1,))


def _fit_scaling(train: Examples, field: Field) -> Scaling:
    count, total, squares = np.zeros((3, field.shape[-1]))
    origin, rows = np.full(field.shape[-1], np.nan), 0
    for values in _values(train, field):
        if not len(values):
            continue
        if has_nan(origin):
            # Sums are taken about a value of the column, so that a large mean cannot swamp the spread.
            origin = np.where(np.isnan(origin), np.fmax.reduce(values, axis=0), origin)
        offsets = values - origin
        rows += len(values)
        count += len(values)
        if has_nan(values):
            missing = np.isnan(offsets)
            count -= missing.sum(axis=0)
            offsets[missing] = 0
        total += np.einsum("ij->j", offsets)
        squares += np.einsum("ij,ij->j", offsets, offsets)
    shift = total / np.maximum(count, 1)
    deviation = np.sqrt(np.maximum(squares / np.maximum(count, 1) - shift**2, 0))
    factor = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 1e-37)
    return Scaling(
        # Rounded to what is applied, so that the last bits of a sum cannot differ between machines.
        mean=np.nan_to_num(origin + shift).astype(np.float32).tolist(),
        factor=factor.astype(np.float32).tolist(),
        flagged=tuple(np.flatnonzero((count < rows) & (count > 0)).tolist()),
    )


def _fit_vocabulary(train: Examples, field: Field) -> Vocabulary:
    sizes = [len(spellings) for spellings in field.spellings]
    starts = np.cumsum([0, *sizes])
    counts = np.zeros(starts[-1], np.int64)
    for codes in _values(train, field):
        np.add.at(counts, (codes + starts[:-1]).ravel(), 1)
    indices, size = [], UNKNOWN + 1
    for spellings, seen in zip(field.spellings, np.split(counts, starts[1:-1]), strict=True):
        # Ranked by count and spelling, so that the order of held-out rows has no say.
        ranks = sorted(
            (-count, word, code)
            for code, (count, word) in enumerate(zip(seen.tolist(), spellings, strict=True))
            if count
        )
        kept = [code for *_, code in ranks[: train.config.vocabulary_size if field.text else None]]
        column = np.full(len(spellings), UNKNOWN)
        column[kept] = np.arange(size, size + len(kept))
        indices.append(column.tolist())
        size += len(kept)
    return Vocabulary(indices=tuple(indices), size=size)
