import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.data.columns.encoding import exported, in_order, inputs, table
from tests.tools import write_csv


def groups(indices):
    """Number the values as they first come."""
    seen = {}
    return [seen.setdefault(index, len(seen)) for index in indices.ravel().tolist()]


@pytest.mark.parametrize(
    ("cells", "merged", "exact"),
    [
        (["male", "Male", "MALE", "female"], [0, 0, 0, 1], [0, 1, 2, 3]),
        (["a", "A", "b"], [0, 1, 2], [0, 1, 2]),
        (["caf\u00e9", "cafe\u0301", "New  York", "new york"], [0, 0, 1, 1], [0, 1, 2, 3]),
    ],
)
def test_spellings_merge_unless_the_key_keeps_them_apart(cells, merged, exact):
    for spelling, expected in (("merge", merged), ("exact", exact)):
        data = table({"category_spelling": spelling}, a=cells * 5)
        assert groups(inputs(data)) == expected * 5
        assert exported(data, cells * 5).tolist() == inputs(data).tolist()


def test_a_new_spelling_of_a_known_category_is_known_here_and_in_the_export():
    later = ["MALE", " Female ", "other", "NA", ""]
    write_csv("test.csv", a=later, y=[0] * 5)
    data = table({"test_path": "test.csv"}, a=["male", "female", ""] * 5)
    male, female, missing = inputs(data)[:3, 0]
    assert inputs(data, "test")[:, 0].tolist() == [male, female, 1, missing, missing]
    assert exported(data, later).tolist() == inputs(data, "test").tolist()


@pytest.mark.parametrize("form", ["csv", "parquet", "npz"])
@pytest.mark.parametrize("name", ["id", "customerID", "n"])
@pytest.mark.parametrize("arrangement", ["in order", "shuffled", "shuffled with holes"])
def test_an_identifier_stays_out_in_any_order_and_format(form, name, arrangement):
    random = np.random.default_rng(0)
    ids = np.arange(600) if arrangement == "in order" else random.permutation(600)
    ids = ids[random.random(600) < 0.8] if "holes" in arrangement else ids
    columns = {name: ids, "a": random.integers(0, 2000, len(ids)), "y": ids < 300}
    write_csv("t.csv", **columns)
    pq.write_table(pa.table(columns), "t.parquet")
    np.savez("t.npz", **columns)
    data = in_order(path=f"t.{form}", format="arrays" if form == "npz" else "table")
    assert list(data.stores["train"].manifest.left_out) == [name]


@pytest.mark.parametrize("cell", ["", "void"])
def test_a_counter_with_an_odd_cell_is_still_a_counter(cell):
    data = table({"bad_rows": "skip"}, n=[cell if n == 5 else n for n in range(600)], a=np.arange(600) % 7)
    assert list(data.stores["train"].manifest.left_out) == ["n"]


@pytest.mark.parametrize(
    ("name", "low", "high", "stays"),
    [("n", 10**7, 10**8, False), ("Account", 1, 10**7, False), ("n", 10**4, 10**9, True), ("n", 10**6, 10**7, True)],
)
def test_scattered_ids_are_told_from_measurements_by_their_name_or_their_length(name, low, high, stays):
    data = table(**{name: np.random.default_rng(0).integers(low, high, 200)}, a=np.arange(200) % 7)
    assert (name not in data.stores["train"].manifest.left_out) == stays


@pytest.mark.parametrize(("cells", "count"), [(["NA", "", "ZA"], 3), (["NA", "?", "ZA"], 2), (["NA", "", "red"], 2)])
def test_na_is_a_country_where_the_missing_cells_are_empty(cells, count):
    assert len(np.unique(inputs(table(country=cells * 4)))) == count


def test_an_id_that_a_few_rows_share_stays_out():
    data = table(customer_id=np.random.default_rng(0).permutation(600) // 3, a=np.arange(600) % 7)
    assert list(data.stores["train"].manifest.left_out) == ["customer_id"]


@pytest.mark.parametrize(
    ("name", "cells", "task"),
    [
        ("y", np.arange(18) * 7500 + 90_000, "regression"),
        ("price", np.arange(600) % 15 * 5, "regression"),
        ("score", np.arange(600) % 5, "classification"),
        ("y", np.arange(600) % 15, "classification"),
        ("y", [200, 404, 500] * 6, "classification"),
        ("y", np.arange(600) % 101, "regression"),
        ("y", np.arange(600) % 100, "classification"),
        ("label", np.arange(600) % 101, "classification"),
    ],
)
def test_a_label_of_whole_numbers_is_a_quantity_only_where_that_is_plain(name, cells, task):
    write_csv("t.csv", a=np.arange(len(cells)) % 7, **{name: cells})
    assert in_order(path="t.csv", label=name).spec.targets[0].task == task


def test_exclude_drops_any_column():
    data = table({"exclude": ["B"]}, a=[1.5, 2.5, 0.5], b=["p", "q", "p"])
    assert [list(field.columns) for field in data.preprocessing.source.with_role("input")] == [["a"]]
