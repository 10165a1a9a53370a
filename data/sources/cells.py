"""Turns the typed values of arrays and TFRecords into numbers, category codes, labels and keys."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from reshuffle.data.schema import MISSING, MOST_CLASSES, Array, Codebook, Field, Ids, Rows, Schema, Values
from reshuffle.data.sources import Request
from reshuffle.data.sources.counters import COUNTS_ROWS, NAMES_ROWS, Counters, names_rows
from reshuffle.data.sources.features import Feature, fields_of, key_columns, members_by_field
from reshuffle.errors import UserError


@dataclass(frozen=True)
class Words:
    """Strings: the distinct ones, and which of them stands in each place."""

    spellings: list[str]
    places: Ids


Cells: TypeAlias = Array | Words
"""One value a place. A missing one is NaN, masked, or `MISSING`."""
Where: TypeAlias = Callable[[int], str]
"""Gives the file and row of a place."""


def _spell(value: Any) -> str:
    if isinstance(value, np.floating):
        if np.isnan(value):
            return MISSING
        return str(int(value)) if value.is_integer() else str(value)
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def as_words(cells: Cells) -> Words:
    """Return `cells` as a person would write them: 3, not 3.0."""
    if isinstance(cells, Words):
        return cells
    if np.ma.is_masked(cells):
        present = ~np.ma.getmaskarray(cells)
        words = as_words(np.asarray(cells)[present])
        places = np.full(len(cells), len(words.spellings))
        places[present] = words.places
        return Words([*words.spellings, MISSING], places)
    distinct, places = np.unique(np.asarray(cells), return_inverse=True)
    return Words([_spell(value) for value in distinct], places)


def as_codes(cells: Cells, book: Codebook) -> Array:
    words = as_words(cells)
    return book.codes(words.spellings)[words.places]


def as_floats(cells: Array) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):
        floats = cells.astype("<f4", copy=False)
    return floats.filled(np.nan) if isinstance(floats, np.ma.MaskedArray) else floats


def finite_floats(cells: Cells, name: str, where: Where) -> Array:
    """Return `cells` as float32, or raise for the first that is infinite."""
    if isinstance(cells, Words) or cells.dtype.kind not in "biuf":
        raise UserError(f'{where(0)}: "{name}" must hold numbers. If it holds classes, see data.task.')
    floats = as_floats(cells)
    if (infinite := np.isinf(floats)).any():
        raise UserError(
            f'{where(int(np.nonzero(infinite)[0][0]))}: "{name}" is infinite, or too large for float32. '
            "Replace it, with NaN if it is unknown."
        )
    return floats


def side_by_side(parts: Sequence[Array], field: Field) -> Array:
    return np.column_stack(parts) if len(parts) > 1 else parts[0].reshape(len(parts[0]), *field.shape)


def _refuse_missing(missing: Array, what: str, where: Where) -> None:
    if missing.any():
        raise UserError(f"{where(int(missing.argmax()))}: {what} is missing. Fill it in, or remove the row.")


def _blanks(words: Words) -> Array:
    blanks: Array = np.array([not spelling.strip() for spelling in words.spellings], bool)[words.places]
    return blanks


class Encoder:
    """Holds the codebooks of one source while its rows pass through."""

    def __init__(self, request: Request, features: Sequence[Feature]) -> None:
        self.fields = request.like.fields if request.like else fields_of(features, request.config)
        self._request = request
        self._features = features
        self._names = {name: [x.name for x in members] for name, members in members_by_field(features).items()}
        self._classes = Codebook(request.like.labels if request.like else ())
        self._time_form = ""
        self._keys = {role: Codebook() for role in key_columns(request)}
        self.books = {
            field.name: [Codebook(known) for known in field.spellings or [()] * len(field.columns)]
            for field in self.fields
            if field.kind == "categories"
        }

    def encode(self, field: Field, columns: Sequence[Cells], where: Where) -> Array:
        """Return the rows or steps of `field`, given those of its features or category columns."""
        if field.kind == "categories":
            parts = [as_codes(*pair) for pair in zip(columns, self.books[field.name], strict=True)]
        elif field.kind == "numbers":
            parts = [finite_floats(x, name, where) for x, name in zip(columns, self._names[field.name], strict=True)]
        else:
            parts = [np.asarray(columns[0])]
        return side_by_side(parts, field)

    def rows(self, count: int, values: Values, cells: Mapping[str, Cells], where: Where) -> Rows:
        """Return `values` with their labels and keys, which `cells` holds by name."""
        name = self._request.config.label
        if name and self._request.labelled:
            label = self._label(cells[name], name, where)
        else:
            label = np.full(count, np.nan, np.float32)
        roles = key_columns(self._request)
        return Rows(values, label, {role: self._key(role, cells[roles[role]], where) for role in roles})

    def _label(self, cells: Cells, name: str, where: Where) -> Array:
        config = self._request.config
        if not isinstance(cells, Words) and cells.ndim > 1:
            cells = _undo_one_hot(cells, name, where)
        if config.task == "regression":
            label = finite_floats(cells, name, where)
        else:
            if not isinstance(cells, Words) and cells.dtype.kind == "f":
                finite_floats(cells, name, where)
            words = as_words(cells)
            named = np.array([bool(spelling.strip()) for spelling in words.spellings], bool)
            codes = np.full(len(named), np.nan, np.float32)
            codes[named] = self._classes.codes([word for word in words.spellings if word.strip()])
            label = codes[words.places]
            if len(self._classes) > MOST_CLASSES:
                raise UserError(
                    f'{self._request.paths[0]}: the label "{name}" has more than {MOST_CLASSES:,} classes. '
                    "If it is a quantity, set data.task: regression."
                )
        if config.sequence is None:
            _refuse_missing(np.isnan(label), f'the label "{name}"', where)
        return label

    def _key(self, role: str, cells: Cells, where: Where) -> Ids:
        what = f'the {role} key "{self._request.config.key_columns[role]}"'
        if role == "time":
            times, form = _times(cells, what, where)
            self._time_form = self._time_form or form
            if form != self._time_form:
                raise UserError(f"{where(0)}: {what} is {form}, but {self._time_form} before. Save it one way.")
            return times
        words = as_words(cells)
        _refuse_missing(_blanks(words), what, where)
        return as_codes(words, self._keys[role]).astype(np.int64)

    def schema(self, left_out: dict[str, str], notes: Sequence[str] = (), **reading: Any) -> Schema:
        spelled = {name: tuple(book.spellings for book in books) for name, books in self.books.items()}
        fields = [field.model_copy(update={"spellings": spelled.get(field.name, ())}) for field in self.fields]
        return Schema(
            fields=tuple(fields),
            labels=self._classes.spellings,
            left_out=left_out,
            notes=tuple(notes),
            reading={"features": [x.model_dump(mode="json") for x in self._features], **reading},
        )


def _undo_one_hot(labels: Array, name: str, where: Where) -> Array:
    labels = np.ma.filled(labels, 0)
    sound = ((labels == 1).sum(axis=1) == 1) & ((labels == 0).sum(axis=1) == labels.shape[1] - 1)
    if not sound.all():
        raise UserError(
            f'{where(int(np.argmin(sound)))}: the label "{name}" has {labels.shape[1]} values, and they are '
            "not one-hot. Save one class a row, for example with argmax(axis=1)."
        )
    classes: Array = labels.argmax(axis=1)
    return classes


def _times(cells: Cells, what: str, where: Where) -> tuple[Ids, str]:
    """Return integers in the order of `cells`, and their form: only those of one form can be compared."""
    if isinstance(cells, Words) or cells.dtype.kind in "SU":
        words = as_words(cells)
        dates = np.empty(len(words.spellings), "datetime64[us]")
        for number, spelling in enumerate(words.spellings):
            try:
                dates[number] = np.datetime64(spelling.strip().removesuffix("Z"))
            except ValueError:
                raise UserError(
                    f'{where(int(np.argmax(words.places == number)))}: {what} is "{spelling[:40]}". '
                    "Write it as a number, or as a date such as 2024-01-31T12:00."
                ) from None
        cells = dates[words.places]
    _refuse_missing(np.ma.getmaskarray(cells) | np.isnan(np.asarray(cells)), what, where)
    if cells.dtype.kind == "M":
        form = "datetime64[ns]" if "ns" in cells.dtype.name else "datetime64[us]"
        return cells.astype(form).view(np.int64), form
    if cells.dtype.kind != "f":
        return np.asarray(cells, np.int64), "an integer"
    bits = (np.asarray(cells, np.float64) + 0.0).view(np.int64)  # adding 0 makes -0 equal to 0
    return np.where(bits < 0, bits ^ np.iinfo(np.int64).max, bits), "a float"


class Survey:
    """Watches a scalar column for the two ways in which it can merely name its rows."""

    _ENOUGH = 100_000

    def __init__(self, name: str) -> None:
        self._counters = Counters([name])
        self._spellings: set[str] = set()
        self._texts = 0

    @property
    def settled(self) -> bool:
        """Whether further rows need not be seen."""
        return self._texts >= self._ENOUGH if self._texts else self._counters.ruled_out

    def see(self, cells: Cells, *, new_file: bool) -> None:
        if isinstance(cells, Words) or cells.dtype.kind in "SU":
            words = as_words(cells)
            self._texts += len(words.places)
            self._spellings.update(words.spellings)
        elif len(cells):
            with np.errstate(invalid="ignore"):
                numbers = np.ma.filled(cells.astype(np.float64), np.nan)
            first = np.arange(len(cells)) == 0
            self._counters.add(lambda _: numbers, first & new_file, lambda: np.zeros_like(first))

    @property
    def reason(self) -> str | None:
        """Why the column is no feature, if it is none."""
        if self._texts:
            return NAMES_ROWS if names_rows(len(self._spellings), self._texts) else None
        return COUNTS_ROWS if self._counters.found() else None
