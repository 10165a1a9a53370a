import random

import pytest

from reshuffle.data.columns import schema
from reshuffle.data.columns.category import MISSING
from reshuffle.errors import UserError


def text_of(separator=",", **columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def noise(count):
    return random.Random(0).choices(range(50), k=count)


def column(cells, separator="\t"):
    return text_of(separator, a=cells, y=["k"] * len(cells))


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1e3", "+2", ".5", "3.", " 4 "], [1000, 2, 0.5, 3, 4]),
        (["1", "NA", "?", "None", "-", "", "nan"], [1, *[None] * 6]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1,250", "0,5"], [1.25, 0.5]),
        (["1.250", "1.000,5"], [1250, 1000.5]),
        (["1.250", "2"], [1.25, 2]),
        (["1.5-", "1,200.25-", "3"], [-1.5, -1200.25, 3]),
        (["$1,200.50", "12%", "−3", "(4)", "1 000", "5 €"], [1200.5, 12, -3, -4, 1000, 5]),
    ],
)
def test_numbers_are_read_as_people_spell_them(load, cells, numbers):
    assert load(column(cells)).features == {"a": numbers}


@pytest.mark.parametrize(
    ("cell", "separator", "point", "comma"), [("1,250", "\t", 1250, 1.25), ("1.250", ";", 1.25, 1250)]
)
def test_an_ambiguous_mark_is_refused_until_decimal_settles_it(load, cell, separator, point, comma):
    text = column(["7", cell], separator)
    with pytest.raises(UserError, match=r"line 3: .*data\.decimal"):
        load(text)
    assert load(text, decimal=".").features == {"a": [7, point]}
    assert load(text, decimal=",").features == {"a": [7, comma]}


@pytest.mark.parametrize("separator", "\t;")
def test_the_last_row_can_settle_the_decimal_mark(load, small_batches, separator):
    table = load(column(["1.250"] * 300 + ["0,5"], separator))
    assert table.features == {"a": [1250] * 300 + [0.5]}


@pytest.mark.parametrize("place", [0, 1000, 2000])
def test_a_word_among_numbers_is_refused_wherever_it_sits(load, place):
    cells = noise(2000)
    cells.insert(place, "9a")
    with pytest.raises(UserError, match=rf'line {place + 2}: column "a" holds "9a".*data\.categorical'):
        load(column(cells))
    assert load(column(cells), categorical="a").features == {"a": list(map(str, cells))}


@pytest.mark.parametrize("cells", [["07"] * 100 + ["x"] * 200, [""] * 200 + ["x"], ["x"] * 200 + ["07"] * 100])
def test_the_whole_source_decides_a_kind(load, small_batches, cells):
    assert load(column(cells)).features == {"a": cells}


@pytest.mark.parametrize("cell", ["inf", "-Infinity", "1e39", "1e999"])
def test_a_label_past_float32_is_refused(load, cell):
    with pytest.raises(UserError, match=r"line 3: .*infinite or too large"):
        load(text_of(a=[5, 3], y=["1", cell]), task="regression")


def test_none_is_a_category_and_na_is_the_missing_one(load):
    assert load(column(["None", "NA", " Gas ", "?"])).features == {"a": ["None", MISSING, "Gas", MISSING]}


def test_one_value_written_by_two_programs_is_one_category(load):
    cells = ["True", "TRUE", "3", "3.0", "São Paulo", "Sa\u0303o\xa0Paulo", "a", "A"]
    assert load(column(cells)).features == {"a": ["True", "True", "3", "3", "São Paulo", "São Paulo", "a", "A"]}


@pytest.mark.parametrize("labels", [["None", "Apnea"], ["NA", "EU"], ["Cat", "cat.", "1.0", "1"]])
def test_labels_keep_their_spelling(load, labels):
    assert load(text_of(a=noise(len(labels)), y=labels)).labels == labels


@pytest.mark.parametrize("labels", [["cat", ""], ["cat", "NA"], ["1", "None"]])
def test_a_missing_label_is_refused_except_in_a_sequence(load, labels):
    text = text_of(a=[5, 3], y=labels)
    with pytest.raises(UserError, match=r"line 3: .*label is missing"):
        load(text)
    assert load(text, sequence={}).labels == [labels[0], None]


def test_a_sequence_with_no_label_at_all_is_refused(load):
    with pytest.raises(UserError, match='"y" is the label, but no cell has a value'):
        load("a,y\n5,\n3,\n", sequence={})


def test_a_label_listed_as_categorical_is_taken_literally(load):
    assert load("a,y\n5,null\n3,cat\n", categorical="y").labels == ["null", "cat"]


def test_too_many_classes_suggest_regression(load):
    text = text_of(a=[1] * 50_001, y=range(50_001))
    with pytest.raises(UserError, match="task: regression"):
        load(text, task="classification")
    assert load(text).labels == list(range(50_001))


@pytest.mark.parametrize(
    ("name", "cells", "reason"),
    [
        ("n", range(300), "counts the rows"),
        ("n", range(1001, 1301), "counts the rows"),
        ("n", [*range(1, 101)] * 3, "counts the rows"),
        ("ID", range(0, 900, 3), "identifier"),
        ("n", [*range(7), *range(8, 301)], "counts the rows"),
        ("n", [0, *range(299)], "counts the rows"),
        ("n", range(300, 0, -1), "counts the rows"),
        ("PassengerId", [0, *range(0, 897, 3)], "identifier"),
        ("...1", range(0, 900, 3), "no name"),
        ("n", [f"user{number}" for number in range(300)], "different in nearly every row"),
        ("n", ["", "NA", ""] * 100, "empty"),
    ],
)
def test_a_useless_column_is_left_out_unless_listed(load, small_batches, name, cells, reason):
    text = text_of(**{name: cells}, a=noise(300), y=sorted("pqr" * 100))
    table = load(text)
    assert list(table.features) == ["a"]
    assert reason in table.left_out[name]
    assert set(load(text, features=[name, "a"]).features) == {name, "a"}


@pytest.mark.parametrize("starts", [(0, 0), (0, 12), (12, 0)])
def test_a_counter_is_found_across_files(load, starts):
    files = {f"{n}.csv": text_of(n=range(start, start + 12), a=noise(12), y="k" * 12) for n, start in enumerate(starts)}
    assert list(load(files).features) == ["a"]


@pytest.mark.parametrize(
    "cells",
    [range(1, 6), [*range(24)] * 4, [7] * 40, [0, 1] * 20, [*range(99), 5], [n + 0.5 for n in range(40)]],
)
def test_a_real_feature_is_not_taken_for_a_counter(load, small_batches, cells):
    table = load(text_of(a=cells, y=[number % 2 for number in range(len(cells))]))
    assert table.features == {"a": list(cells)}


def test_an_id_that_names_groups_of_rows_is_no_counter(load):
    table = load(text_of(shop_id=sorted([1, 2, 3] * 9), paid=range(0, 81, 3), y="k" * 27))
    assert list(table.features) == ["shop_id", "paid"]


def test_files_with_different_separators_have_decimal_marks_of_their_own(load):
    assert load({"a.csv": "x;y\n2,5;a\n1.125;a\n", "b.csv": "x,y\n1.125,b\n"}).features == {"x": [2.5, 1125, 1.125]}
    with pytest.raises(UserError, match=r"b.csv, line 2: .*data\.decimal"):
        load({"a.csv": "x,y\n2.5,a\n", "b.csv": "x;y\n1,125;b\n"})


def test_a_quoted_list_does_not_turn_fractions_into_thousands(load):
    text = 'x,tags,y\n1.125,"1,2",a\n-2.250,"3,4",b\n'
    with pytest.raises(UserError, match=r'line 2: column "x".*data\.decimal'):
        load(text)
    assert load(text, categorical="tags").features == {"x": [1.125, -2.25], "tags": ["1,2", "3,4"]}


def test_a_column_of_too_many_texts_is_left_out(load, small_batches, monkeypatch):
    monkeypatch.setattr(schema, "MOST_CATEGORIES", 50)
    table = load(text_of(n=[f"k{number // 4}" for number in range(400)], a=noise(400), y="k" * 400))
    assert table.features == {"a": noise(400)}
    assert "more than 50" in table.left_out["n"]


def test_the_label_is_a_feature_only_with_a_horizon(load):
    ahead = {"window": 3, "horizon": 1}
    assert load(text_of(y=range(10)), task="regression", sequence=ahead).features == {"y": list(range(10))}
    assert load("a,y\n5,1\n3,0\n", sequence=ahead).features == {"a": [5, 3], "y": ["1", "0"]}
    assert load("a,y\n5,1\n3,0\n", sequence={"window": 2}).features == {"a": [5, 3]}


def test_fields_follow_the_order_of_features(load):
    table = load("a,b,c,d,y\n1,p,2,q,0\n", features=["d", "c", "b", "a"])
    assert [(field.name, tuple(field.columns)) for field in table.inputs] == [
        ("numbers", ("c", "a")),
        ("categories", ("d", "b")),
    ]


def test_the_text_column_becomes_tokens(load):
    table = load('t,y\n"Hi,\nyou",0\n,1\n007,1\n', text="t")
    assert table.features == {"t": [["hi", ",", "you"], [], ["007"]]}
