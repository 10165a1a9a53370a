"""How cells are spelt, and how a text becomes tokens.

The constants load no library, so that an exported model can apply them in plain TensorFlow.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from reshuffle.data.schema import Codebook, Ragged

if TYPE_CHECKING:
    import pyarrow as pa

MISSING_CELLS = frozenset({"", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT", "NULL", "null", "\\N"})
"""Trimmed cells of a table that stand for no value. "None" is not one: it is often a real category."""

CATEGORY_REWRITES = ((r"(?i)^true$", "true"), (r"(?i)^false$", "false"), (r"^(-?[0-9]+)\.0$", r"\1"))
"""Make one spelling of what programs write differently. Valid in both RE2 and Python."""

_UNSPACED = (
    r"\p{Han}\p{Hiragana}\p{Katakana}\x{30FC}\p{Bopomofo}\p{Yi}"
    r"\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tai_Le}\p{New_Tai_Lue}\p{Tai_Tham}\p{Javanese}\p{Balinese}"
)

TOKEN_REWRITES = (
    # TensorFlow lower-cases a final sigma and a dotted I by their context, and Arrow letter by letter.
    (r"\x{03C2}", "\u03c3"),
    (r"i\x{0307}+", "i"),
    (rf"([\p{{P}}\p{{S}}{_UNSPACED}])", r" \1 "),
    (r"[\p{Z}\p{Cc}\x{200B}\x{FEFF}]", " "),
)
"""RE2 patterns and their replacements. Lower-case a text, apply these in turn, and split it at spaces."""


def tokenise(texts: "Sequence[str] | pa.Array | pa.ChunkedArray", codebook: Codebook) -> Ragged:
    """Return the int32 codes of each text's tokens. An empty or null text has none.

    A token is a word, a punctuation mark, a symbol, or one character of a script written without spaces.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    given = texts if isinstance(texts, pa.Array | pa.ChunkedArray) else pa.array(texts, pa.large_string())
    spaced = pc.utf8_lower(pa.table([given], ["text"])[0].combine_chunks().fill_null(""))
    for pattern, replacement in TOKEN_REWRITES:
        spaced = pc.replace_substring_regex(spaced, pattern, replacement)
    pieces = pc.ascii_split_whitespace(spaced)
    words = pieces.flatten()
    filled = pc.not_equal(words, "")
    owners = pc.list_parent_indices(pieces).filter(filled).to_numpy()
    tokens = words.filter(filled).dictionary_encode()
    codes = codebook.codes(tokens.dictionary.to_pylist())[tokens.indices.to_numpy()]
    return Ragged(codes, np.bincount(owners, minlength=len(given)).astype(np.int64))
