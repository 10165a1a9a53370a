import numpy as np
import pyarrow as pa
import pytest

from reshuffle.data.schema import Codebook
from reshuffle.data.text import TOKEN_REWRITES, tokenise


def tokens_of(texts):
    codebook = Codebook()
    ragged = tokenise(texts, codebook)
    words = np.array(codebook.spellings, object)[ragged.values]
    return [row.tolist() for row in np.split(words, np.cumsum(ragged.lengths)[:-1])]


@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        (" Where's my\ncard?! ", "where ' s my card ? !"),
        ("我的card丢了。", "我 的 card 丢 了 。"),
        ("カードがない", "カ ー ド が な い"),
        ("บัตร", "บ ั ต ร"),
        ("Привет\xa0МИР €5", "привет мир € 5"),
        ("नमस्ते दुनिया", "नमस्ते दुनिया"),
        (" \t", ""),
    ],
)
def test_a_text_is_cut_into_words_marks_and_unspaced_characters(text, tokens):
    assert tokens_of([text]) == [tokens.split()]


def test_codes_continue_the_codebook_and_empty_texts_have_none():
    ragged = tokenise(pa.chunked_array([["", "b A"], [None, "a", ""]]), Codebook(["a"]))
    assert (ragged.values.tolist(), ragged.lengths.tolist()) == ([1, 0, 0], [0, 2, 0, 1, 0])
    assert ragged.values.dtype == np.int32
    assert len(tokenise([], Codebook())) == 0


def test_plain_tensorflow_gives_the_same_tokens():
    import tensorflow as tf

    texts = [
        "ΟΔΟΣ ΣΟΦΟΣ.",
        "İSTANBUL ıI İ\u0307",
        "STRAẞE ǅ ﬁ Å",
        "e\u0301 👩‍🎨 a\u200bb\u2028c\x85d\x01e",
        "",
    ]
    texts += [" ".join(map(chr, range(start, start + 0x400))) for start in range(1, 0x3400, 0x400)]
    spaced = tf.strings.lower(texts, encoding="utf-8")
    for pattern, replacement in TOKEN_REWRITES:
        spaced = tf.strings.regex_replace(spaced, pattern, replacement)
    theirs = [[token.decode() for token in row] for row in tf.strings.split(spaced).to_list()]
    assert theirs == tokens_of(texts)
