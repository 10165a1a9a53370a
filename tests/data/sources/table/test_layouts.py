"""Tables as spreadsheets and cluster jobs leave them."""

import uuid
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from reshuffle.errors import UserError
from tests.tools import flat, ids_of, module, write_csv


def test_a_merged_cell_fills_its_rows_and_a_hidden_sheet_is_passed_over(load):
    book = openpyxl.Workbook()
    for row in [["region", "y"], ["north", 0], [None, 1], [None, 0], ["south", 1], [None, 0], [None, 1]]:
        book.active.append(row)
    book.active.merge_cells("A2:A4")
    book.active.merge_cells("A5:A6")
    old = book.create_sheet("old", 0)
    old.append(["region", "y"])
    old.append(["west", 0])
    old.sheet_state, book.active = "hidden", 1
    book.save("t.xlsx")
    assert load(Path("t.xlsx")).features == {"region": ["north"] * 3 + ["south"] * 2 + [""]}


def test_the_sheets_that_are_not_read_are_named(load):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("February")):
        for row in [["a", "y"], [0.5, 0], [1.5, 1]]:
            sheet.append(row)
    book.create_sheet("Empty")
    book.save("t.xlsx")
    assert load(Path("t.xlsx")).notes == ['t.xlsx: only the sheet "Sheet" is read, and not February.']


@pytest.mark.parametrize(
    ("separator", "cells"),
    [(",", "0.125 2.5 900.25 902.875"), (";", "700,5 2,5 900,25 1.603,25"), ("\t", "$700 $3 $900 $1,603")],
)
def test_a_row_of_totals_is_no_example(load, separator, cells):
    rows = zip(["shop", "a", "b", "c", "Total:"], ["x", *cells.split()], ["y", "0", "1", "1", "2"], strict=True)
    table = load("".join(separator.join(row) + "\n" for row in rows))
    assert table.features["shop"] == ["a", "b", "c"]
    assert table.notes[0].endswith(": the last row holds totals, and is skipped.")


def test_a_last_row_that_is_only_named_total_is_an_example(load):
    assert len(load("brand,price,y\nShell,1.5,p\nBP,1.6,q\nEsso,1.4,p\nTotal,1.7,q\n").labels) == 4


def test_partitions_are_columns_and_unfinished_files_are_not_read(load):
    rows = pa.table({"a": [0.5, 1.5, 2.5, 3.5], "city": ["a b", "a b", "c/d", None], "y": [0, 1, 0, 1]})
    pq.write_to_dataset(rows, "d", partition_cols=["city", "y"])
    Path("d/_temporary").mkdir()
    pq.write_table(rows, "d/_temporary/part-0.parquet")
    table = load(Path("d"))
    found = sorted(zip(*table.features.values(), map(int, table.labels), strict=True))
    assert found == [(0.5, "a b", 0), (1.5, "a b", 1), (2.5, "c/d", 0), (3.5, "", 1)]


def test_uuids_are_identifiers_and_lists_are_tensors(load):
    keys = pa.array([uuid.UUID(int=7919**9 * n).bytes for n in range(30)], pa.uuid())
    vectors, tags = np.arange(60.0).reshape(30, 2).tolist(), [["p"], ["p", "q"], []] * 10
    pq.write_table(pa.table({"key": keys, "vector": vectors, "tags": tags, "y": [0, 1] * 15}), "t.parquet")
    table = load(Path("t.parquet"))
    assert (table.features, list(table.left_out)) == ({"vector": vectors, "tags": tags}, ["key"])


def test_parquet_is_read_under_its_usual_names_and_named_under_any_other(load):
    for name in ("t.parquet.gzip", "t.parq", "000000_0"):
        pq.write_table(pa.table({"a": [0.5, 1.5], "y": [0, 1]}), name, compression="gzip")
    assert load(Path("t.parquet.gzip")).features == load(Path("t.parq")).features == {"a": [0.5, 1.5]}
    with pytest.raises(UserError, match="is a Parquet file"):
        load(Path("000000_0"))


def test_files_of_a_folder_that_may_hold_rows_and_are_not_read_are_named():
    Path("d").mkdir()
    write_csv("d/january.csv", a=[0.5, 1.5], y=[0, 1])
    for name in ("february.xls", "march.csv.zip", "chart.png"):
        Path("d", name).touch()
    notes = module(path="d", split={"validation": 0}).notes
    assert notes == ["Not read, although they may hold rows: february.xls, march.csv.zip."]


def test_part_2_comes_before_part_10(load):
    table = load({f"part-{number}.csv": f"a,y\n{number}.5,k\n" for number in range(1, 13)})
    assert table.features == {"a": [number + 0.5 for number in range(1, 13)]}


def test_folders_named_as_splits_are_the_splits():
    for name, count in (("train", 5), ("val", 3), ("test", 2)):
        Path("d", name).mkdir(parents=True)
        write_csv(f"d/{name}/rows.csv", a=np.arange(count) + count / 10, y=np.arange(count) % 2)
    data = module(path="d")
    assert [data.size(split) for split in ("train", "validation", "test")] == [5, 3, 2]


BAD = "a,b,y\n1.5,p,0\noops,p,1\n2.5,q,1\n3.5,q\n4.5,p,\n5.5,q,0\n"


def test_the_refusal_of_bad_rows_lists_them_and_names_the_key(load):
    with pytest.raises(UserError, match=r"(?s)3 rows cannot be read.*bad_rows: skip.*line 3.*line 5.*line 6"):
        load(BAD)


def test_skipped_rows_are_counted_and_listed_and_the_others_keep_their_ids():
    Path("t.csv").write_text(BAD)
    for _ in ("built", "reused"):
        data = module(path="t.csv", bad_rows="skip", shuffle="none", split={"validation": 0})
        assert flat(ids_of(data)) == [0, 2, 5]
        [note] = [note for note in data.notes if note.startswith("Skipped 3 bad rows")]
        assert all(f"t.csv, line {line}:" in note for line in (3, 5, 6))


def test_banking77_draws_no_note(load, real_data):
    for path in sorted(real_data.glob("text/banking77*")):
        assert load(path, label="category", text="text").notes == []
