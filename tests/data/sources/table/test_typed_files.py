import io
import json
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from reshuffle.errors import UserError

COLUMNS = {
    "a": [1.125, None, -2.0],
    "b": ["red", None, "red"],
    "c": [True, False, True],
    "code": [7.0, 8.0, None],
    "t": [datetime(2024, 1, 3), datetime(2024, 1, 1, 12), datetime(2024, 1, 2)],
    "y": [3.0, 2.5, 3.0],
}


def as_parquet(columns):
    file = io.BytesIO()
    parquet.write_table(pa.table(columns), file)
    return {"t.parquet": file.getvalue()}


def as_json_lines(columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    return {"t.jsonl": "".join(json.dumps(row, default=str) + "\n" for row in rows)}


def as_workbook(columns, above=()):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in *above, list(columns), *zip(*columns.values(), strict=True):
        book.active.append(row)
    book.save(file)
    return {"t.xlsx": file.getvalue()}


@pytest.mark.parametrize("write", [as_parquet, as_json_lines, as_workbook])
def test_typed_values_are_spelt_as_in_a_clean_csv(load, write):
    table = load(write(COLUMNS), categorical="code", sequence={"time": "t"})
    assert table.features == {
        "a": [1.125, None, -2],
        "b": ["red", "", "red"],
        "c": ["true", "false", "true"],
        "code": ["7", "8", ""],
    }
    assert table.labels == ["3", "2.5", "3"]
    first, second, third = table.key("time")
    assert second < third < first


@pytest.mark.parametrize(
    ("write", "place"), [(as_parquet, "row 201"), (as_json_lines, "line 201"), (as_workbook, "row 202")]
)
def test_a_bad_cell_is_placed_as_its_format_counts(load, small_batches, write, place):
    with pytest.raises(UserError, match=f'{place}: column "a" .*too large'):
        load(write({"a": [1.5] * 200 + [1e300], "y": ["k"] * 201}), label="a", task="regression")


def test_every_scalar_type_of_parquet_is_read(load):
    columns = {
        "__index_level_0__": [9, 4],
        "a": [Decimal("1.50"), Decimal("2.00")],
        "b": pa.array([0.5, 1], pa.float32()).cast(pa.float16()),
        "c": pa.array(["p", "q"], pa.large_string()).dictionary_encode(),
        "d": pa.array([datetime(2024, 1, 1)] * 2, pa.timestamp("ns", "Europe/Oslo")),
        "e": pa.array([2**63, 1], pa.uint64()),
        "f": pa.nulls(2),
        "y": pa.array([0.1, 123456792.0], pa.float32()),
    }
    table = load(as_parquet(columns))
    assert table.features == {"a": [1.5, 2], "b": [0.5, 1], "e": [2**63, 1], "c": ["p", "q"], "d": [1704070800] * 2}
    assert table.labels == ["0.1", "123456792"]
    assert set(table.left_out) == {"__index_level_0__", "f"}


@pytest.mark.parametrize("write", [as_parquet, as_json_lines])
def test_a_column_of_objects_is_refused_unless_it_is_left_out(load, write):
    files = write({"a": [5], "b": [{"c": 1}], "y": [0]})
    with pytest.raises(UserError, match=r'column "b" holds objects.*data\.exclude'):
        load(files)
    assert load(files, exclude="b").features == {"a": [5]}
    assert load(files, features="a").features == {"a": [5]}


def test_json_keys_may_come_late_and_types_may_mix(load, small_batches):
    text = '{"a": 1, "y": "2024-01-01"}\n' * 100 + '\n{"y": 2, "a": "2.5", "b": "x"}\n{"y": 2, "a": 3}\n'
    table = load({"t.jsonl": text})
    assert table.features == {"a": [1] * 100 + [2.5, 3], "b": [""] * 100 + ["x", ""]}
    assert table.classes == ["2024-01-01", "2"]


def test_a_sheet_may_have_a_title_empty_rows_and_an_empty_margin(load):
    columns = {None: [None] * 3, "a": [1, None, "2"], "y": ["p", None, "q"]}
    table = load(as_workbook(columns, above=[["Pets"], []]))
    assert (table.features, table.labels) == ({"a": [1, 2]}, ["p", "q"])


@pytest.mark.parametrize(
    ("name", "contents", "message"),
    [
        ("t.jsonl", '{"a": 1, "y": 0}\n{"a": 1,\n', "line 2: is not JSON"),
        ("t.jsonl", '[\n{"a": 1, "y": 0}\n]\n', "is a JSON array"),
        ("t.jsonl", '{"a": 1, "y": 0}\nnull\n', "line 2: is not an object"),
        ("t.parquet", "a,y\n1,0\n", "cannot be read as Parquet"),
        ("t.xlsx", "a,y\n1,0\n", "cannot be read as a workbook"),
        ("t.xls", "", r"Save it as \.xlsx"),
        ("t.npz", "", "data.format: arrays"),
    ],
)
def test_a_file_that_is_not_what_its_name_says_is_refused(load, tmp_path, name, contents, message):
    (tmp_path / name).write_text(contents)
    with pytest.raises(UserError, match=message):
        load(tmp_path / name)


def test_pandas_periods_in_parquet_are_their_numbers(load):
    pd.DataFrame({"a": pd.PeriodIndex(["1970-02", "1971-01"], freq="M"), "y": [0, 1]}).to_parquet("t.parquet")
    assert load(Path("t.parquet")).features == {"a": [1, 12]}
