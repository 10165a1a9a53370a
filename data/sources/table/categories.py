"""Codes for the categories of one column."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from reshuffle.data.schema import MISSING, Array, Codebook


class Categories:
    """Spellings that differ only as programs write one value differently share the first one's code."""

    def __init__(self, known: Sequence[str], missing: frozenset[str]) -> None:
        self.codebook = Codebook(known)
        self._missing = missing
        self._codes = {spelling: code for code, spelling in enumerate(known)}
        self._firsts = {_value(spelling): spelling for spelling in reversed(known)}

    def codes(self, spellings: Sequence[str]) -> Array:
        if new := [word for word in spellings if word not in self._codes]:
            firsts = [
                MISSING if word in self._missing else self._firsts.setdefault(_value(word), word)
                for word in new
            ]
            self._codes.update(zip(new, self.codebook.codes(firsts).tolist(), strict=True))
        return np.array([self._codes[word] for word in spellings], np.int32)


_WHOLE = re.compile(r"-?\d+\.0")


def _value(spelling: str) -> str:
    """Return one spelling for TRUE and true, for 3.0 and 3, and for all forms of spaces and accents."""
    if spelling.lower() in ("true", "false"):
        return spelling.lower()
    if _WHOLE.fullmatch(spelling):
        return spelling[:-2]
    return unicodedata.normalize("NFC", " ".join(spelling.split()))
