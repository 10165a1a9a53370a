"""Numbers, alone or in tensors: kept whole in the store, and standardised for the model."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from math import gcd
from typing import Any, Literal, Self

import numpy as np
import pyarrow as pa
import pydantic

from reshuffle.data.columns.cells import Cells
from reshuffle.data.columns.field import Encoder, Exported, Field, Spellings, TrainingValues
from reshuffle.data.columns.moments import LARGEST, USUAL_LIMIT, moments, without_extremes
from reshuffle.data.columns.numerals import matches
from reshuffle.data.columns.statistics import Range, Statistics
from reshuffle.data.config import DataConfig
from reshuffle.data.types import Array, Stored, Values
from reshuffle.errors import UserError, listed
from reshuffle.spec import InputSpec

_FEW_VALUES = 20
_MOST_UNITS = 8
_LINE = 8192  # NumPy copies a broadcast through buffers of this many values, unless its rows are as long
_FARTHEST = 1e6
_BINS, _MOST_WITH_QUANTILES = 32, 256
_POINT = re.compile(r"^\s*[-+]?(0?\.|\d{4,}\.|\d*\.(\d{0,2}|\d{4,})\s*$|.*\..*[eE])")  # it cannot mark thousands
_POINT_CURRENCIES = frozenset("$£¥₹₩")


@dataclass(frozen=True)
class NumberStatistics(Statistics):
    count: int = 0
    """The cells that are numbers, bare or with a sign of currency or per cent."""
    units: Counter[str] = field(default_factory=Counter)
    """The cells that are numbers with something beside them, by what that is."""
    range: Range = Range()
    fractions: bool = False
    inexact: bool = False
    """Whether float32 would change any."""
    padded: bool = False
    """Whether any is written with leading zeros."""
    marks: frozenset[str] = frozenset()
    """A separator and a decimal mark, for each mark that a cell proves by being no number under the other."""

    @classmethod
    def of(cls, cells: Cells, values: Array) -> Self:
        """`values` are from `likely_numbers`."""
        count, units, marks = len(values) - int(np.count_nonzero(np.isnan(values))), Counter[str](), ""
        written = count and not cells.is_numeric
        if written and cells.numbers is None:
            numerals, places = cells.numerals, cells.words.places
            times = np.bincount(places[~np.isnan(values)], minlength=len(numerals.units))
            for unit, each in zip(numerals.units, times.tolist(), strict=True):
                if unit and each:
                    units[unit_name(unit)] += each
            count -= sum(each for unit, each in units.items() if not _is_sign(unit))
            point, comma = ~np.isnan(numerals.point), ~np.isnan(numerals.comma)
            marks = "." * bool((point & ~comma).any()) + "," * bool((comma & ~point).any())
            # A comma between cells, or a dollar's sign, leaves the comma in a quantity only one use.
            plain = units and (cells.batch.separator == "," or any(_POINT_CURRENCIES & set(unit) for unit in units))
            marks = marks or "." * bool(plain)
        with np.errstate(over="ignore", invalid="ignore"):
            fractions = bool((np.floor(values) < values).any())
            inexact = values.dtype != np.float32 and bool((np.abs(values.astype(np.float32) - values) > 0).any())
        if written and cells.numbers is not None:
            looked_at = cells.array if fractions else cells.array[:64]
            marks = "." * bool(
                any(_POINT.match(cell or "") for cell in cells.array[:4].to_pylist())  # Arrow compiles at every call
                or matches(looked_at.fill_null(""), _POINT.pattern).any()
            )
        padded = bool(written and not fractions and matches(cells.words.trimmed, r"^0\d+$").any())
        marked = frozenset(cells.batch.separator + mark for mark in marks)
        return cls(
            count,
            Counter(dict(units.most_common(4 * _MOST_UNITS))),
            Range.of(values),
            fractions,
            inexact,
            padded,
            marked,
        )

    def unit(self, filled: int, distinct: float, where: str) -> str | None:
        """Return the unit, or "", if the column holds numbers, and None if it does not."""
        words = Counter({unit: count for unit, count in self.units.items() if not _is_sign(unit)})
        many, everything = distinct > _FEW_VALUES, self.count + words.total()
        measured = len(self.units) <= _MOST_UNITS and all(_is_measure(unit, self.fractions) for unit in words)
        if many and measured and len(self.units) > 1 and everything >= 0.9 * filled and 2 * self.units.total() > filled:
            raise UserError(
                f"{where} holds numbers in several units: {listed(self.units)}. Convert them to one, or list the "
                "column in data.categorical or data.exclude."
            )
        mostly = 2 * everything > filled if many else everything >= filled
        if measured and len(words) == 1 and words.total() >= self.count and mostly:
            return next(iter(words))
        # Codes: with leading zeros, or so long that float64 cannot tell neighbours apart.
        blurred = self.range.high > 2**53 and self.range.high - self.range.low < self.range.high / 2**32
        codes = (self.padded or (blurred and distinct > 1)) and not self.fractions
        return "" if 2 * self.count > filled and not codes else None


def likely_numbers(cells: Cells) -> Array:
    """Return the cells as numbers under whichever decimal mark fits each, and NaN for the rest."""
    if cells.typed and not cells.is_numeric:
        return np.full(len(cells), np.nan, np.float32)
    return cells.numerals.read(None)[cells.words.places] if cells.numbers is None else cells.numbers


@lru_cache(maxsize=1024)
def unit_name(written: str) -> str:
    """Return one name for the spellings of a unit, such as " Years" and "year". A lone letter stays as written."""
    unit = written.strip().removesuffix(".")
    if len(unit) == 1:
        return unit
    return re.sub(r"(?<=\w\w)s$", "", unit.lower())


def _is_sign(unit: str) -> bool:
    return unit == "%" or (0 < len(unit) <= 3 and unicodedata.category(unit[-1]) == "Sc")


def _is_measure(unit: str, fractions: bool) -> bool:
    """Whether a suffix measures something, as those of 1st and of seat 12A do not."""
    if len(unit) == 1:
        return fractions or unit in "mgshlLVW°"
    return unit not in ("st", "nd", "rd", "th", "am", "pm") and len(unit.partition(" ")[2]) <= len("meters")


def read_numbers(cells: Cells, marks: Mapping[str, str], advice: str, unit: str = "") -> Array:
    """Return the cells as floats, NaN where missing. `marks` are those that cells prove, by separator."""
    given, separator = cells.config.decimal, cells.batch.separator
    proven = marks.get(separator, "")
    decimal = given or (proven if len(proven) == 1 else None)
    # `unsure` has the marks that could stand for a fraction or for thousands.
    if not decimal:
        unsure = ".," if proven or separator == ";" else ","
    else:  # among commas, the quoted "1,2" that proved the mark may as well be a list
        unsure = "." if proven == separator == "," and not given else ""
    if cells.numbers is not None and (cells.is_numeric or (decimal != "," and "." not in unsure)):
        return cells.numbers
    numerals, places = cells.numerals, cells.words.places
    values = numerals.read(decimal, only=given is not None)
    others = {
        written
        for written in set(numerals.units)
        if written and unit_name(written) != unit and not _is_sign(unit_name(written))
    }
    wrong = np.isnan(values) | np.isin(numerals.units, list(others))
    cells.reject((wrong & ~numerals.missing)[places], f", which is not a number{f' of {unit}' * bool(unit)}. {advice}")
    for mark in unsure:
        if (undecided := numerals.ambiguous(mark)[places]).any():
            cells.refuse(undecided, ', which may be a fraction or thousands. Set data.decimal to "." or ",".')
    numbers: Array = values[places]
    return numbers


class Scaling(Stored):
    """For each place on the last axis: `(value - mean) * factor`, and 0 where the value is missing."""

    mean: tuple[float, ...] = ()
    factor: tuple[float, ...] = ()
    """0 for a column that is constant in training: the model can have learnt nothing from it."""
    flagged: tuple[int, ...] = ()
    """The places that have missing values in training. Each adds an input: 1 where missing, else 0."""
    precise: tuple[int, ...] = ()
    """The places whose offset is so large that rounding to float32 first would blur them."""
    limits: dict[int, float] = {}
    """The places that have extreme values in training. Past its limit, a scaled value grows by its logarithm."""
    far: float = 1000
    """At any other place, a scaled value past this is taken for a placeholder, and treated as past a limit of 4."""
    quantiles: tuple[tuple[float, ...], ...] = ()
    """Of each scaled value in training, flags too, from the least to the greatest. Only for a row of few enough."""

    def bounds(self) -> tuple[Array, Array]:
        """Return, for each place, past what a scaled value is extreme, and the limit that it is drawn in to."""
        pairs = [(self.limits.get(n, self.far), self.limits.get(n, USUAL_LIMIT)) for n in range(len(self.mean))]
        threshold, limit = np.array(pairs, np.float32).T
        return threshold, limit


class Numbers(Field):
    kind: Literal["number"] = "number"
    wide: bool = False
    """Whether the values are stored as float64, since float32 would change some."""
    units: dict[str, str] = {}
    marks: dict[str, str] = {}
    """By separator, the decimal marks that cells prove."""
    fitted: Scaling = pydantic.Field(default_factory=Scaling)  # a default would be deep-copied for each column

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<f8" if self.wide else "<f4")

    @property
    def precise(self) -> bool:
        return bool(self.fitted.precise)

    def store(self, columns: Sequence[Cells]) -> Values:
        parts = []
        lengths: Any = None
        for cells, (name, shape) in zip(columns, self.columns.items(), strict=True):
            items, own = cells.steps(shape, varying=self.varying)
            if shape and items.array.type == pa.uint8() and cells.typed and self.role == "input":
                raise UserError(f'{cells.batch.names.where}: "{name}" is uint8, but not in training. Save them alike.')
            if lengths is not None:
                cells.reject(
                    np.asarray(own != lengths),
                    lambda _: f"{listed(self.columns)} differ in length, as they never do in training.",
                )
            lengths, values = own, read_numbers(items, self.marks, self._advice(cells.config), self.units.get(name, ""))
            if self.role != "input":
                items.reject(np.abs(values) > LARGEST, ", which is infinite or too large. Correct it.")
            if self.is_required(cells.config):
                items.reject(
                    np.isnan(values),
                    f", so the {'label' if self.role == 'target' else self.role} is missing. Fill it in.",
                )
            if self.role == "weight":
                items.reject(values < 0, ", but a weight cannot be negative. Correct it.")
            with np.errstate(over="ignore"):
                parts.append(values.astype(self.dtype, copy=False))
        return Values(self.side_by_side(parts), lengths)

    def _advice(self, config: DataConfig) -> str:
        if self.role == "target":
            return "Correct it, or set data.task: classification."
        header = " If this row is a header, remove data.header and data.columns." * (not config.has_header)
        return f"Correct it, or train with the column in data.categorical.{header}"

    def tally(self, values: Values) -> Counter[str]:
        table, counts = values.array.reshape(-1, self.shape[-1]), Counter[str]()
        if not max(-table.min(initial=0), table.max(initial=0)) < LARGEST:
            for state, found in {"missing": np.isnan(table), "infinite": np.abs(table) > LARGEST}.items():
                for name, count in zip(self.column_at, found.sum(axis=0).tolist(), strict=True):
                    counts[f"{state}:{name}"] += count
        return counts

    def fit(self, training: TrainingValues) -> Self:
        mean, deviation, flagged = moments(training, self.shape[-1])
        sample, limits = training.sample(), {}
        for place, usual in without_extremes(sample, deviation).items():
            mean[place], deviation[place], limits[place] = usual
        factor = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 1e-37)
        with np.errstate(over="ignore", invalid="ignore"):
            inexact = (np.abs(sample.astype(np.float32) - sample) > 0).any(axis=0)
        offset = np.abs(mean) * factor
        precise = inexact & (offset > np.where(np.abs(mean) > 2**24, 4, 2**14))
        scaling = Scaling(
            # Rounded to what is applied, so that the last bits of a sum cannot differ between machines.
            mean=np.where(precise, mean, mean.astype(np.float32)).tolist(),
            factor=factor.astype(np.float32).tolist(),
            flagged=tuple(np.flatnonzero(flagged).tolist()),
            precise=tuple(np.flatnonzero(precise).tolist()),
            limits=limits,
        )
        is_row = len(self.shape) == 1 and not (self.varying or training.config.sequence)
        if is_row and len(mean) <= _MOST_WITH_QUANTILES:
            unfinished = self.model_copy(update={"fitted": scaling})
            scaled = unfinished.encoder(())(sample.astype("f8" if scaling.precise else "f4"), None)
            quantiles = np.sort(scaled.T)[:, np.arange(_BINS + 1) * (len(scaled) - 1) // _BINS].astype(float).round(5)
            scaling = scaling.model_copy(update={"quantiles": tuple(map(tuple, quantiles.tolist()))})
        return self.model_copy(update={"fitted": scaling})

    def describe(self) -> str:
        names = self.column_at
        units = [f"{name} in {unit}" for name, unit in self.units.items()]
        extreme = listed(dict.fromkeys(names[place] for place in self.fitted.limits))
        return "; ".join([super().describe(), *units, *[f"extreme values are drawn in: {extreme}"] * bool(extreme)])

    def input_spec(self) -> InputSpec:
        shape = (*self.shape[:-1], self.shape[-1] + len(self.fitted.flagged))
        return InputSpec(self.name, "numbers", shape, quantiles=self.fitted.quantiles)

    def channels(self, columns: Collection[str]) -> list[int]:
        places = self.places(columns)
        return [*places, *(n for n, place in enumerate(self.fitted.flagged, self.shape[-1]) if place in places)]

    def encoder(self, spellings: Spellings) -> Encoder:
        scaling, width = self.fitted, self.shape[-1]
        flagged, (threshold, limit) = list(scaling.flagged), scaling.bounds()
        nearest = threshold.min()
        # NumPy is slow along a short last axis, so many rows are treated as one long one.
        tiles = 1 << (_LINE // width).bit_length()
        mean, factor = (
            np.tile(np.array(x, "f8" if self.precise else "f4"), tiles) for x in (scaling.mean, scaling.factor)
        )

        @np.errstate(over="ignore", invalid="ignore")
        def scale(values: Array, out: Array | None) -> Array:
            length = width * gcd(values.size // width, tiles)
            lines = values.reshape(-1, length)
            lines -= mean[:length]
            scaled = (
                out if out is not None and not flagged else np.empty(values.shape, "f4") if self.precise else values
            )
            np.multiply(lines, factor[:length], scaled.reshape(-1, length), casting="same_kind")
            if not flagged and -nearest <= scaled.min(initial=0) and scaled.max(initial=0) <= nearest:
                return scaled
            missing = np.isnan(scaled)
            np.copyto(scaled, 0, where=missing)
            if max(-scaled.min(initial=0), scaled.max(initial=0)) > nearest:
                extreme = np.nonzero(np.abs(scaled) > threshold)
                far, edge = scaled[extreme], limit[extreme[-1]]
                scaled[extreme] = np.sign(far) * (edge + np.log1p(np.minimum(np.abs(far) - edge, _FARTHEST)))
            return np.concatenate([scaled, missing[..., flagged]], -1, out) if flagged else scaled

        return scale

    def exported(self) -> Exported:
        import tensorflow as tf

        scaling, raw, place = self.fitted, {}, 0
        for name, shape in self.columns.items():
            places = range(place, place := place + (shape[-1] if shape else 1))
            raw[name] = shape, "float32" if set(scaling.precise).isdisjoint(places) else "float64"
        dtype, (threshold, limit) = "float64" if self.precise else "float32", scaling.bounds()

        def encode(parts: Sequence[Any]) -> Any:
            values = self.exported_side_by_side([tf.cast(part, dtype) for part in parts])
            scaled = tf.cast(
                (values - tf.constant(scaling.mean, dtype)) * tf.constant(scaling.factor, dtype), "float32"
            )
            missing, size = tf.math.is_nan(scaled), tf.abs(scaled)
            drawn_in = tf.sign(scaled) * (limit + tf.math.log1p(tf.clip_by_value(size - limit, 0, _FARTHEST)))
            flags = tf.gather(tf.cast(missing, "float32"), tf.constant(scaling.flagged, "int32"), axis=-1)
            return tf.concat([tf.where(missing, 0.0, tf.where(size > threshold, drawn_in, scaled)), flags], -1)

        return Exported(dict(raw), encode)
