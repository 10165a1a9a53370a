import pytest

from tests.data.stores import opened
from tests.tools import module, write_csv


def tokens_of(texts):
    return opened(path=write_csv("t.csv", t=texts, y=[0] * len(texts)), label="y", text="t").features["t"]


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


def test_the_unicode_forms_of_a_word_are_one_token():
    assert tokens_of(["caf\u00e9 が", "cafe\u0301 か\u3099"]) == [["caf\u00e9", "が"]] * 2


def test_plain_tensorflow_gives_the_same_tokens():
    import tensorflow as tf

    texts = [
        "ΟΔΟΣ ΣΟΦΟΣ.",
        "İSTANBUL ıI İ\u0307",
        "STRAẞE ǅ ﬁ Å",
        "e\u0301 👩‍🎨 a\u200bb\u2028c\x85d\x01e",
        "é がか\u3099",
    ]
    texts += [" ".join(map(chr, range(start, start + 0x400))) for start in range(14, 0x3400, 0x400)]
    write_csv("t.csv", t=texts, y=[0] * len(texts))
    data = module(path="t.csv", text="t", shuffle="none", split={"validation": 0})
    [field] = data.preprocessing.source.with_role("input")
    theirs = field.exported().encode([tf.constant(texts)]).to_tensor().numpy()
    assert theirs.tolist() == next(data.batches()).inputs.tolist()
