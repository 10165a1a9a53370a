"""Codes for the categories of one column."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from reshuffle.data.schema import MISSING, Array, Codebook
from reshuffle.data.text import CATEGORY_REWRITES

_REWRITES = [(re.compile(pattern), replacement) for pattern, replacement in CATEGORY_REWRITES]


class Categories:
    """Spellings that differ only as programs write one value differently share the first one's code."""

    def __init__(self, known: Sequence[str], missing: frozenset[str]) -> None:
        self.codebook = Codebook(known)
        self._missing = missing
        self._codes = {spelling: code for code, spelling in enumerate(known)}
        self._firsts = {_value(spelling): spelling for spelling in reversed(known)}

    def codes(self, spellings: Sequence[str]) -> Array:
        if new := [word for word in spellings if word not in self._codes]:
            firsts = [MISSING if word in self._missing else self._firsts.setdefault(_value(word), word) for word in new]
            self._codes.update(zip(new, self.codebook.codes(firsts).tolist(), strict=True))
        return np.array([self._codes[word] for word in spellings], np.int32)


def _value(spelling: str) -> str:
    """Return one spelling for TRUE and true, for 3.0 and 3, and for all forms of spaces and accents."""
    for pattern, replacement in _REWRITES:
        if pattern.match(spelling):
            return pattern.sub(replacement, spelling)
    return unicodedata.normalize("NFC", " ".join(spelling.split()))
