"""Numbers as people spell them: with either decimal mark, groups of thousands, a currency or a unit."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from reshuffle.data.types import Array

MISSING_CELLS = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"})
"""Trimmed cells of a table that stand for no value. "None" is not one: it is often a real category."""
MISSING_NUMBERS = MISSING_CELLS | {"None", "none", "na", "NAN", "-nan", "Null", "-", "--", "–", "—", ".", ".."}
"""Among numbers, these too stand for no value."""

_GAP = r"[\p{Zs}'’]"
_CODES = r"USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD|BRL|SEK|NOK|DKK|PLN|Rs\.?|Rp|kr\.?"
_LONGEST = 400
# Arrow compiles a pattern at every call, which takes milliseconds for Unicode's classes. This one has none.
_LIKELY = rf"^\W*((?i:inf)|({_CODES}|[A-Z]?[A-Z][^\w ])?\W*\d[^:]*$)"
_PARTS = (
    rf"^(?P<sign>[-+]?)(?P<before>[A-Z]{{0,2}}\p{{Sc}}|{_CODES})?\p{{Zs}}?"
    r"(?P<digits>[-+]?(?:(?i:inf(?:inity)?)|[.,]?\d(?:[\d.,\p{Zs}'’]*\d)?[.,]?(?:[eE][-+]?\d+)?))"
    r"(?P<after>\p{Zs}?(?:[%\p{Sc}]|[\p{L}°][\p{L}°²³/.]*(?:\p{Zs}\p{L}+\.?)?(?:\^?[23])?))?$"
)


class Numerals(NamedTuple):
    """Something for each of some words."""

    missing: Array
    point: Array
    """The number that it is with a decimal point, or NaN."""
    comma: Array
    units: Array
    """The currency or unit that stands beside the number, with any space before it, or ""."""

    def read(self, decimal: str | None, *, only: bool = False) -> Array:
        """Return the numbers, or NaN. Unless `only`, the other mark serves where it must."""
        first, second = (self.comma, self.point) if decimal == "," else (self.point, self.comma)
        return first if only else np.where(np.isnan(first), second, first)

    def ambiguous(self, mark: str) -> Array:
        """Return the words in which `mark` gives two different numbers, as in 1,234."""
        point, comma = np.abs(self.point), np.abs(self.comma)
        found: Array = point < comma if mark == "." else comma < point
        return found


def matches(words: pa.Array, pattern: str) -> Array:
    return np.asarray(pc.match_substring_regex(words, pattern))


def read_numerals(words: pa.Array) -> Numerals:
    missing = np.asarray(pc.is_in(words, pa.array(sorted(MISSING_NUMBERS))))
    point, comma = np.full((2, len(words)), np.nan)
    found = Numerals(missing, point, comma, np.full(len(words), "", object))
    likely = np.flatnonzero(matches(words, _LIKELY) & (np.asarray(pc.binary_length(words)) <= _LONGEST))
    if not len(likely):
        return found
    text = pc.replace_substring(words.take(likely), "−", "-")
    text = pc.replace_substring_regex(text, r"^(?:\((.*)\)|(.*\d[.,]\d+)-)$", r"-\1\2")  # as accounts write a minus
    sign, before, digits, after = (part.fill_null("") for part in pc.extract_regex(text, _PARTS).flatten())
    units = pc.binary_join_element_wise(before, after, "").dictionary_encode()
    found.units[likely] = np.array(units.dictionary.to_pylist(), object)[units.indices.to_numpy()]
    digits = pc.binary_join_element_wise(sign, digits, "")
    for numbers, mark, other in (found.point, ".", ","), (found.comma, ",", "."):
        grouped = rf"[1-9]\d{{0,2}}(({_GAP}\d{{3}})+|([{other}]\d{{2}})*([{other}]\d{{3}})+)"
        valid = matches(digits, rf"(?i)^[-+]?(inf(inity)?|((\d+|{grouped})([{mark}]\d*)?|[{mark}]\d+)(e[-+]?\d+)?)$")
        plain = pc.replace_substring_regex(digits.filter(valid), f"{_GAP}|[{other}]", "")
        numbers[likely[valid]] = pc.replace_substring(plain, mark, ".").cast(pa.float64()).to_numpy()
    return found
