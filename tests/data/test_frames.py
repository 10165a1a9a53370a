from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow.csv
import pytest

from reshuffle import DataModule, UserError
from tests.tools import CONFIGS

PENGUINS = CONFIGS / "samples/penguins.csv"


def opened(frame=None, **data):
    return DataModule.from_config({"data": data}, data=frame)


def assert_same(first, second):
    assert first.classes == second.classes
    for split in ("train", "validation"):
        for ours, theirs in zip(first.batches(split, 0), second.batches(split, 0), strict=True):
            np.testing.assert_equal((ours.inputs, ours.labels, ours.ids), (theirs.inputs, theirs.labels, theirs.ids))


FRAMES = {
    "pandas": lambda: pd.read_csv(PENGUINS),
    "categoricals": lambda: pd.read_csv(PENGUINS, dtype=dict.fromkeys(("sex", "species"), "category")),
    "nullable": lambda: pd.read_csv(PENGUINS).convert_dtypes(),
    "objects": lambda: pd.read_csv(PENGUINS).astype(object),
    "an index": lambda: pd.read_csv(PENGUINS).set_index(pd.Index(np.arange(344) ** 2 % 17, name="key")),
    "polars": lambda: pl.read_csv(PENGUINS, null_values="NA"),
    "polars categoricals": lambda: pl.read_csv(PENGUINS, null_values="NA").cast({"sex": pl.Categorical}),
    "arrow": lambda: pyarrow.csv.read_csv(PENGUINS),
    "a path": lambda: PENGUINS,
}


@pytest.mark.parametrize("kind", FRAMES)
def test_a_frame_gives_the_batches_of_its_file(kind):
    assert_same(opened(FRAMES[kind](), label="species"), opened(path=PENGUINS, label="species"))


def test_odd_names_and_cells_are_read_as_they_would_be_from_a_csv_file():
    numbers = np.random.default_rng(0).normal(size=60).round(3)
    frame = pd.DataFrame({0: numbers, 1: [1, "two", None, 3.5] * 15, 2: pd.cut(numbers, 3), "y": [True, False] * 30})
    frame["month"] = pd.PeriodIndex(["2020-01", "2020-02", "2020-03"] * 20, freq="M")
    frame.to_csv("t.csv", index=False)
    read = opened(frame, label="y", features=[0, 1, 2, "month"], categorical=[1, "month"])
    expected = opened(path="t.csv", label="y", features=[0, 1, 2, "month"], categorical=[1, "month"])
    for ours, theirs in zip(read.batches("train", 0), expected.batches("train", 0), strict=True):
        np.testing.assert_equal((ours.inputs, ours.labels), (theirs.inputs, theirs.labels))


def test_the_config_can_name_the_index():
    frame = pd.DataFrame({"y": np.sin(range(60))}, index=pd.date_range("2020", periods=60))[::-1]
    frame.to_csv("t.csv", index_label="index")
    data = {"label": "y", "task": "regression", "sequence": {"time": "index", "window": 4, "horizon": 1}}
    assert_same(opened(frame, **data), opened(path="t.csv", **data))


def test_a_dict_gives_the_batches_of_its_npz_file():
    arrays = {"x": np.random.default_rng(0).normal(size=(40, 3, 2)), "y": np.array(["a", "b"] * 20)}
    np.savez("a.npz", **arrays)
    given = {"x": arrays["x"].tolist(), "y": arrays["y"].astype(object)}
    assert_same(opened(given, label="y"), opened(path="a.npz", format="arrays", label="y"))


def test_an_equal_frame_is_written_once_and_a_changed_one_again():
    frame = pd.read_csv(PENGUINS)
    first = opened(frame, label="species").config.path[0]
    written = first.stat().st_mtime_ns
    assert (opened(frame.copy(), label="species").config.path[0], first.stat().st_mtime_ns) == (first, written)
    frame.loc[0, "year"] = 2020
    opened(frame, label="species")
    assert len(list(Path("records/frames").iterdir())) == 2


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"a": [1, 2], "Why": [0, 1]}), r'^the data frame.*"y"'),
        (pd.DataFrame([[1, 2, 3]], columns=["y", 1, "1"]), "several columns named 1"),
        (pd.DataFrame({"a": [], "y": []}), "^the data frame.* no rows"),
        ({"x": [[1], [1, 2]], "y": [0, 1]}, 'the rows of "x" differ in shape'),
        (np.ones((3, 2)), "but is of type ndarray"),
        (pl.LazyFrame({"y": [1]}), "but is of type LazyFrame"),
    ],
)
def test_a_mistake_speaks_of_the_frame(frame, message):
    with pytest.raises(UserError, match=message):
        opened(frame, label="y")
