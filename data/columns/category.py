"""Categories: stored as codes, and numbered by the training split. Classes, ids and groups are categories too."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod
from typing import Any, Literal, Self

import numpy as np
import pyarrow.compute as pc

from reshuffle.data.columns.cells import Cells
from reshuffle.data.columns.field import Encoder, Exported, Field, Spellings, TrainingValues
from reshuffle.data.hashing import Hashes, hash_rows, hash_texts
from reshuffle.data.types import Array, Values
from reshuffle.spec import InputSpec

MISSING = ""
"""The spelling of a missing category."""
PADDING, UNKNOWN = 0, 1
"""The first two indices of every vocabulary."""
MOST_CATEGORIES = 100_000
"""In one column, unless the config asks for it by name."""
_REWRITES = ((r"(?i)^true$", "true"), (r"(?i)^false$", "false"), (r"^(-?[0-9]+)\.0$", r"\1"))  # valid in RE2 too

Merging = Literal["literal", "trimmed", "forms", "case"]
"""Which spellings are one category. Each takes in those before it: `forms` are TRUE and true, 3.0 and 3, and the
Unicode forms of a space or an accent. Under `case`, single letters still stay apart, as in grades."""


@lru_cache(maxsize=1 << 16)
def canonical(spelling: str, merging: Merging) -> str:
    """Return what all the spellings of one category have in common."""
    if merging in ("literal", "trimmed"):
        return spelling
    for pattern, replacement in _REWRITES:
        spelling = re.sub(pattern, replacement, spelling)
    spelling = " ".join(spelling.split())
    if unicodedata.is_normalized("NFD", spelling):  # an export can list two forms of a word, but not their mixtures
        spelling = unicodedata.normalize("NFC", spelling)
    return spelling.lower() if merging == "case" and len(spelling) > 1 else spelling


class Vocabulary:
    """Numbers categories as they first come, and counts them. Those of two shards merge in the same way."""

    def __init__(self, merging: Merging = "literal") -> None:
        self.spellings: list[str] = []
        """The first of each category."""
        self.counts: list[int] = []
        self.variants: dict[str, str] = {}
        """Each other spelling that came, with the first."""
        self._merging, self._codes = merging, dict[str, int]()

    def add(self, spellings: Iterable[str], counts: Iterable[int]) -> Array:
        """Return the code of each spelling."""
        codes = []
        for spelling, count in zip(spellings, counts, strict=True):
            codes.append(code := self._codes.setdefault(canonical(spelling, self._merging), len(self._codes)))
            if code == len(self.counts):
                self.spellings.append(spelling)
                self.counts.append(0)
            elif spelling != self.spellings[code]:
                self.variants[spelling] = self.spellings[code]
            self.counts[code] += count
        return np.array(codes, np.int32)


class Categories(Field):
    kind: Literal["category"] = "category"
    merging: Merging = "trimmed"
    missing: tuple[str, ...] = (MISSING,)
    """The spellings that stand for no value."""
    fitted: tuple[tuple[str, ...], ...] = ()
    """For each place on the last axis, the categories of training. They are indexed in turn, from 2."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype("<i4")

    @property
    def shape(self) -> tuple[int, ...]:
        return () if self.varying else super().shape

    @property
    def width(self) -> int:
        """How many vocabularies there are."""
        return prod(self.shape)

    def store(self, columns: Sequence[Cells]) -> Values:
        parts, spellings, lengths = [], [], None
        for cells, shape in zip(columns, self.columns.values(), strict=True):
            items, lengths = cells.steps(shape, varying=self.varying, loose=True)
            words, places = self._words(items)
            if self.is_required(cells.config) and MISSING in words:
                advice = " If that is a class, list the label in data.categorical." * (len(self.missing) > 1)
                problem = (
                    f"the label is missing. Fill it in.{advice}"
                    if self.role == "target"
                    else f"the row has no {self.role}."
                )
                items.reject(np.array([word == MISSING for word in words])[places], f", so {problem}")
            parts.append(places.astype(np.int32))
            spellings += [words] * prod(shape)
        return Values(self.side_by_side(parts), lengths, spellings)

    def _words(self, cells: Cells) -> tuple[list[str], Array]:
        literal, trimmed, places = cells.words
        words, missing = (literal if self.merging == "literal" else trimmed).to_pylist(), set(self.missing)
        if self.role in ("id", "group") and (cells.config.format == "arrays" or (cells.typed and cells.is_numeric)):
            # A split deals out groups by their codes, and released splits of these formats had them sorted.
            order = pc.sort_indices(cells.array.take(np.unique(places, return_index=True)[1])).to_numpy()
            words, places = [words[place] for place in order], np.argsort(order)[places]
        return [MISSING if word in missing else word for word in words], places

    def hashes(self, values: Values) -> Hashes:
        codes = values.array.reshape(-1, self.width).T
        words = [hash_texts(canonical(word, self.merging).encode() for word in each) for each in values.spellings]
        return hash_rows(np.stack([each[own] for each, own in zip(words, codes, strict=True)], 1), values.lengths)

    def tally(self, values: Values) -> Counter[str]:
        names = [name for name, shape in self.columns.items() for _ in range(prod(shape))]
        counts = Counter[str]()
        for name, words, codes in zip(names, values.spellings, values.array.reshape(-1, self.width).T, strict=False):
            if MISSING in words:
                counts[f"missing:{name}"] += int(np.array([word == MISSING for word in words])[codes].sum())
        return counts

    def fit(self, training: TrainingValues, most: int | None = None) -> Self:
        starts = np.cumsum([0, *map(len, training.spellings)])
        counts = np.zeros(starts[-1], np.int64)
        for codes in training:
            np.add.at(counts, (codes + starts[:-1]).ravel(), 1)
        fitted = []
        for spellings, seen in zip(training.spellings, np.split(counts, starts[1:-1]), strict=True):
            # Ranked by count and spelling, so that the order of held-out rows has no say.
            ranks = sorted((-count, word) for count, word in zip(seen.tolist(), spellings, strict=True) if count)
            fitted.append(tuple(word for _, word in ranks[:most]))
        return self.model_copy(update={"fitted": tuple(fitted)})

    def input_spec(self) -> InputSpec:
        return InputSpec(self.name, "categories", self.shape, vocabulary=UNKNOWN + 1 + sum(map(len, self.fitted)))

    def indices(self, spellings: Spellings) -> list[list[int]]:
        """Return the index of each spelling, place by place."""
        found, first = [], UNKNOWN + 1
        for known, words in zip(self.fitted, spellings, strict=True):
            index = {canonical(word, self.merging): number for number, word in enumerate(known, first)}
            found.append([index.get(canonical(word, self.merging), UNKNOWN) for word in words])
            first += len(known)
        return found

    def encoder(self, spellings: Spellings) -> Encoder:
        table = np.array([*(index for place in self.indices(spellings) for index in place), UNKNOWN], np.int32)
        starts = np.cumsum([0, *map(len, spellings[:-1])])
        return lambda codes, out: table.take(codes + starts, out=out, mode="clip")  # "raise" would copy

    def exported(self) -> Exported:
        import tensorflow as tf

        entries = {"": UNKNOWN}  # a table cannot be empty
        # TensorFlow cannot compose accents, so both forms are listed.
        forms: list[Literal["NFC", "NFD"]] = ["NFC", "NFD"] if self.merging in ("forms", "case") else []
        for place, (known, indices) in enumerate(zip(self.fitted, self.indices(self.fitted), strict=True)):
            words = dict(zip(known, indices, strict=True))
            for variants in [known, *([self._respelt(word, form) for word in known] for form in forms)]:
                tidy = self._canonical(tf.constant(variants, "string")).numpy()
                entries |= {f"{place}:{word.decode()}": index for word, index in zip(tidy, words.values(), strict=True)}
        pairs = tf.constant(list(entries)), tf.constant(list(entries.values()), "int32")
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(*pairs), UNKNOWN)
        places = [f"{place}:" for place in range(self.width)] if self.shape else "0:"

        def encode(parts: Sequence[Any]) -> Any:
            return table.lookup(tf.add(places, self._canonical(self.exported_side_by_side(parts))))

        return Exported({name: (shape, "string") for name, shape in self.columns.items()}, encode, [table])

    def _respelt(self, word: str, form: Literal["NFC", "NFD"]) -> str:
        other = unicodedata.normalize(form, word)
        return other if canonical(other, self.merging) == canonical(word, self.merging) else word

    def _canonical(self, words: Any) -> Any:
        """`canonical`, and what `store` does before it, in TensorFlow."""
        import tensorflow as tf

        if self.merging != "literal":
            words = tf.strings.regex_replace(words, r"^[\s\p{Z}]+|[\s\p{Z}]+$", "")
        words = tf.where(tf.reduce_any(words[..., None] == tf.constant(self.missing), -1), MISSING, words)
        if self.merging in ("forms", "case"):
            for pattern, replacement in [(r"[\s\p{Z}]+", " "), *_REWRITES]:
                words = tf.strings.regex_replace(words, pattern, replacement)
        if self.merging == "case":
            words = tf.where(tf.strings.regex_full_match(words, r".\p{M}*"), words, tf.strings.lower(words, "utf-8"))
        return words
