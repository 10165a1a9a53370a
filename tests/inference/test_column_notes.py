import numpy as np

from reshuffle.inference.column_notes import column_notes
from tests.tools import module, write_csv


def test_a_column_that_was_mostly_empty_in_training_too_is_not_named():
    rows = np.arange(40)
    full = {"a": np.sin(rows), "kind": np.where(rows % 3, "p", "q")}
    sparse = {"b": np.where(rows % 4, "", np.cos(rows)), "remark": np.where(rows % 4, "", "late")}
    write_csv("t.csv", **full, **sparse, y=rows % 2)
    write_csv("new.csv", **dict.fromkeys([*full, *sparse], ("", "")), y=[0, 1])
    data = module(path="t.csv", test_path="new.csv")
    assert column_notes(data.splits["test"], data.preprocessing) == [
        "The values of these columns are mostly empty: a (100%), kind (100%)."
    ]
