import csv
import gzip
import io
import random

import pytest

from reshuffle.errors import UserError

CLEAN = "a,b,y\n1.5,red,cat\n-2,blue,dog\n,red,cat\n"
FEATURES = {"a": [1.5, -2, None], "b": ["red", "blue", "red"]}
LABELS = ["cat", "dog", "cat"]

UNTIDY = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "runs of spaces": "  a   b    y\n1.5   red  cat \n -2 blue\tdog\n NA   red  cat\n",
    "spaces round cells": CLEAN.replace(",", " , "),
    "spaces round quotes": 'a, "b" ,y\n1.5, "red" ,cat\n"-2", blue, "dog"\n"",red,cat\n',
    "title": "Pets, by y\nMay 2024\n\n" + CLEAN,
    "padded title that is the label": "y,,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": "\n" + CLEAN.replace("dog\n", "dog\n\n   \n,,\n") + ",,\n",
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "trailing separator on rows": CLEAN.replace("cat\n", "cat,\n").replace("dog\n", "dog,\n"),
    "trailing separator on the header": CLEAN.replace("y\n", "y,\n"),
    "mixed line ends": "a,b,y\r\n1.5,red,cat\r-2,blue,dog\n,red,cat",
    "label in another case": CLEAN.replace("y\n", " Y\n"),
    "pandas index": ",a,b,y\n7,1.5,red,cat\n2,-2,blue,dog\n40,,red,cat\n",
    "pandas index saved twice": "Unnamed: 0,a,b,y\n7,1.5,red,cat\n2,-2,blue,dog\n40,,red,cat\n",
    "R row names": '"a" "b" "y"\n"7" 1.5 "red" "cat"\n"2" -2 "blue" "dog"\n"40" NA "red" "cat"\n',
    "header repeated": CLEAN.replace("dog\n", "dog\na,b,y\n"),
}


@pytest.mark.parametrize("form", UNTIDY)
def test_an_untidy_file_gives_the_examples_of_the_clean_one(load, form):
    table = load(UNTIDY[form])
    assert (table.features, table.labels) == (FEATURES, LABELS)


def test_compressed_and_otherwise_encoded_files_are_read(load):
    assert load({"t.csv.gz": gzip.compress(CLEAN.encode())}).features == FEATURES
    for encoding in "utf-16", "cp1252":
        assert load("a,y\nZürich,é\n".encode(encoding), encoding=encoding).features == {"a": ["Zürich"]}


def test_stray_quotes_in_a_tsv_swallow_no_rows(load):
    cells = ['"open', "plain", 'closed"', '5" nail', '"Great" film']
    table = load("a\ty\n" + "".join(f"{cell}\t{number}\n" for number, cell in enumerate(cells)))
    assert table.features == {"a": cells}


def test_a_quote_that_never_closes_swallows_no_rows(load):
    assert load('y,a\n0,"open\n1,x\n2,z\n').features == {"a": ['"open', "x", "z"]}


@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("seed", range(4))
def test_whatever_the_csv_module_writes_is_read_back_across_chunks(load, small_batches, separator, seed):
    rng = random.Random(seed)
    alphabet = ["é", "x", " ", '"', ",", ";"] + ["\n", "\n\n"] * (seed % 2)
    rows = [[f"k{''.join(rng.choices(alphabet, k=rng.randrange(6)))}k" for _ in range(3)] for _ in range(200)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["a", "y", "b"], *rows])
    table = load(text.getvalue(), features=["a", "b"])
    found = zip(table.features["a"], table.labels, table.features["b"], strict=True)
    assert [" ".join("|".join(row).split()) for row in found] == [" ".join("|".join(row).split()) for row in rows]


def test_a_message_gives_the_real_line_past_titles_gaps_and_line_breaks(load, small_batches):
    text = "Title\n\na,b,y\n" + '1,"two\nlines",0\n\n' * 100
    with pytest.raises(UserError, match=r't\.csv, line 304: column "a" holds "9a".*data\.categorical'):
        load(text + "9a,x,0\n")
    with pytest.raises(UserError, match=r"t\.csv, line 304: 2 fields, but the header has 3\."):
        load(text + "9,x\n")


@pytest.mark.parametrize(
    ("contents", "keys", "message"),
    [
        ("", {}, r"t\.csv: holds no rows"),
        ("a,y\n", {}, "holds no rows"),
        ("a,y\n1,0\n2,0,7\n3,0\n", {}, "line 3: 3 fields, but the header has 2"),
        ("a,y\n1,0,7\n", {}, "line 2: 3 fields, but the header has 2"),
        ("a,b,y\n1,2,0\n3\n", {}, "line 3: 1 field, but the header has 3"),
        (
            "a,species\n1,0\n",
            {"label": "specie"},
            r'no column "specie" \(data.label\). Did you mean "species"',
        ),
        ("a,y\n1,0\n", {"features": ["b"]}, r'no column "b" \(data.features\)'),
        ("a,y\n1,0\n", {"features": ["a", "Y"]}, "see its own answer"),
        ("a,a,y\n1,2,0\n", {}, '2 columns are named "a"'),
        ("a:y\n1:0\n", {}, "data.separator"),
        (b"a,y\n1,x\n2,\xe9\n", {}, r"line 3: is not utf-8 text\. Set data\.encoding"),
        ("a,y\n1,0\n".encode("utf-16-le"), {}, "data.encoding"),
        ("a,y\n1,0\n", {"encoding": "utf-9"}, 'data.encoding: "utf-9"'),
        ({"t.csv.gz": gzip.compress(CLEAN.encode())[:-12]}, {}, r"t\.csv\.gz: cannot be read"),
        ("1.5,2,cat\n2.5,3,dog\n", {}, "data.header: false"),
        ("1.5,2,0\n2.5,3,1\n", {"label": 2}, "data.header: false"),
        ("a,y\n1,0\n2,1\n", {"header": False, "label": -1}, "line 1: .*If this row is a header"),
        ("a,y\n1,0\n", {"header": False}, "data.header is false"),
        ("1,2,0\n", {"columns": ["a", "y"]}, "3 fields, but data.columns names 2"),
        ("y" + ",c" * 20_000 + "\n", {}, "past the limit of 20,000"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_message_that_names_the_cause(load, contents, keys, message):
    with pytest.raises(UserError, match=message):
        load(contents, **keys)


def test_headerless_columns_go_by_position_in_every_key(load):
    table = load("s,1,7,cat,\nt,2,8,dog,\n", header=False, label=-1, categorical=[-2], split={"group": 0})
    assert (table.features, table.labels) == ({"1": [1, 2], "2": ["7", "8"]}, ["cat", "dog"])
    assert table.key("group") == [0, 1]


def test_columns_names_a_headerless_table(load):
    assert load(CLEAN.partition("\n")[2], columns=["a", "b", "y"]).features == FEATURES
    assert load(CLEAN, columns=["a", "b", "y"]).features == FEATURES


def test_empty_lines_in_a_single_column_are_reported(load):
    table = load('y\n1\n\n2\n""\n', task="regression", sequence={"horizon": 1})
    assert table.labels == [1, 2, None]
    assert "skipped empty lines" in table.notes[0]


def test_a_quoted_cell_that_seems_to_hold_rows_is_reported(load):
    table = load('y,a\n0,"open\n1,x\n2,closed"\n3,z\n')
    assert table.labels == ["0", "3"]
    assert "line 2: a quoted cell takes in 2 more line(s)" in table.notes[0]


def test_two_separators_that_both_fit_a_file_with_no_header_are_not_guessed_between(load):
    text = "red|big,0.5,a\nblue|small,0.7,b\n"
    with pytest.raises(UserError, match=r"Set data\.separator"):
        load(text, header=False, label=-1)
    assert load(text, columns=["c", "x", "y"]).labels == ["a", "b"]
    assert load("1,5;a\n-2,25;b\n", header=False, label=-1).features == {"0": [1.5, -2.25]}


def test_files_joined_with_their_byte_order_marks_have_one_header(load):
    assert load('\ufeff"c",y\nred,a\n' * 2).labels == ["a", "a"]


def test_an_empty_row_in_a_series_is_reported(load):
    assert "skipped empty rows" in load("x,y\n1.5,1\n,\n4,4\n", sequence={"window": 1}).notes[0]
    assert not load("x,y\n1.5,1\n4,4\n,\n,\n", sequence={"window": 1}).notes


def test_dates_in_digits_with_the_year_last_are_not_sorted_as_numbers(load):
    text, sequence = "t,x,y\n30012024,.5,a\n31012024,.1,a\n1022024,.7,a\n", {"time": "t"}
    with pytest.raises(UserError, match=r"data\.date_format"):
        load(text, sequence=sequence)
    times = load(text.replace("\n1022", "\n01022"), sequence=sequence, date_format="%d%m%Y").key("time")
    assert times == sorted(times)
