"""Text: stored as the codes of its tokens, of which the training split's commonest are kept."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pyarrow.compute as pc

from reshuffle.data.columns.category import Categories
from reshuffle.data.columns.cells import Cells
from reshuffle.data.columns.field import Exported, TrainingValues
from reshuffle.data.types import Values
from reshuffle.spec import InputSpec

_UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\x{30FC}\p{Bopomofo}\p{Yi}"
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tai_Le}\p{New_Tai_Lue}\p{Tai_Tham}\p{Javanese}\p{Balinese}"
)

_REWRITES = (
    # TensorFlow lower-cases a final sigma and a dotted I by their context, and Arrow letter by letter.
    (r"\x{03C2}", "\u03c3"),
    (r"i\x{0307}+", "i"),
    (rf"([\p{{P}}\p{{S}}{_UNSPACED}])", r" \1 "),
    (r"[\p{Z}\p{Cc}\x{200B}\x{FEFF}]", " "),
)
"""RE2 patterns and their replacements. Lower-case a text, apply these in turn, and split it at spaces."""
_VOICED = (r" +([\x{3099}\x{309A}])", r"\1 ")  # a decomposed kana keeps its mark, as its composed form does


class Text(Categories):
    """A token is a word, a punctuation mark, a symbol, or one character of a script written without spaces."""

    kind: Literal["text"] = "text"  # type: ignore[assignment]
    varying: bool = True

    @property
    def _rewrites(self) -> list[tuple[str, str]]:
        return [*_REWRITES, *[_VOICED] * (self.merging == "forms")]

    def store(self, columns: Sequence[Cells]) -> Values:
        words = columns[0].steps(())[0].words
        spaced = pc.utf8_lower(words.literal.take(words.places))
        for pattern, replacement in self._rewrites:
            spaced = pc.replace_substring_regex(spaced, pattern, replacement)
        pieces = pc.ascii_split_whitespace(spaced)
        filled = pc.not_equal(pieces.flatten(), "")
        lengths = np.bincount(pc.list_parent_indices(pieces).filter(filled).to_numpy(), minlength=len(spaced))
        tokens = pieces.flatten().filter(filled).dictionary_encode()
        return Values(tokens.indices.to_numpy(), lengths, [tokens.dictionary.to_pylist()])

    def tally(self, values: Values) -> Counter[str]:
        return Counter({f"missing:{self.column}": int(np.count_nonzero(values.lengths == 0))})

    def fit(self, training: TrainingValues, most: int | None = None) -> Self:
        return super().fit(training, training.config.vocabulary_size)

    def describe(self) -> str:
        return "text"

    def input_spec(self) -> InputSpec:
        return replace(super().input_spec(), words=tuple(word for words in self.fitted for word in words))

    def exported(self) -> Exported:
        """The encoded tokens are a ragged tensor."""
        import tensorflow as tf

        lookup = super().exported()

        def encode(parts: Sequence[Any]) -> Any:
            texts = tf.strings.lower(parts[0], encoding="utf-8")
            for pattern, replacement in self._rewrites:
                texts = tf.strings.regex_replace(texts, pattern, replacement)
            tokens = tf.strings.split(texts)
            return tokens.with_flat_values(lookup.encode([tokens.flat_values]))

        return lookup._replace(encode=encode)
