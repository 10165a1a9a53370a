from pathlib import Path

import numpy as np
import pytest

from reshuffle.data.batching.loader import round_length
from reshuffle.errors import UserError
from tests.tools import flat, ids_of, module, raw, walks, write_csv

PLAIN = {"split": {"validation": 0}, "shuffle": "none"}


def test_zero_to_nine_gives_seven_windows_that_each_forecast_the_next():
    data = module(
        path=write_csv("t.csv", y=range(10)), task="regression", sequence={"window": 3, "horizon": 1}, **PLAIN
    )
    [batch] = data.batches()
    assert raw(data, batch.inputs).tolist() == [[n, n + 1, n + 2] for n in range(7)]
    assert (batch.labels.tolist(), batch.ids.tolist()) == (list(range(3, 10)), list(range(7)))


@pytest.mark.parametrize(("horizon", "columns"), [(0, ("x",)), (2, ("x", "y"))])
def test_the_labels_past_is_a_feature_only_with_a_horizon(horizon, columns):
    write_csv("t.csv", x=np.sin(range(9)), y=np.cos(range(9)))
    data = module(path="t.csv", task="regression", sequence={"window": 2, "horizon": horizon}, **PLAIN)
    assert tuple(data.stores["train"].schema.fields[0].columns) == columns


def two_files():
    rng = np.random.default_rng(0)
    for name in ("a.csv", "b.csv"):
        np.savetxt(name, np.c_[rng.normal(size=(96, 4)), rng.integers(0, 2, 96)], "%.4g", ",")
    return {
        "path": ["a.csv", "b.csv"],
        "header": False,
        "label": -1,
        "shuffle": "batches",
        "split": {"validation": 0},
    }


def test_batches_of_two_headerless_files_keep_their_rows_in_order_and_move():
    data = module(**two_files())
    first, second = ids_of(data), ids_of(data, epoch=1)
    assert sorted(first) == sorted(second) == np.arange(192).reshape(6, 32).tolist()
    assert first != second


def test_batches_of_windows_stay_in_order_and_no_window_crosses_a_file():
    data = module(**two_files(), sequence={"window": 8})
    assert flat(sorted(ids_of(data))) == [*range(89), *range(96, 185)]
    rows, batch = (
        np.r_[np.loadtxt("a.csv", delimiter=","), np.loadtxt("b.csv", delimiter=",")],
        next(data.batches()),
    )
    np.testing.assert_allclose(raw(data, batch.inputs), rows[batch.ids[:, None] + np.arange(8), 0], atol=2e-3)


def test_scattered_rows_are_gathered_by_id_and_sorted_by_time():
    days = ["2024-01-10", "2024-01-02", "2024-01-09", "2024-01-01", "2024-01-11"]
    write_csv("t.csv", id=list("abaab"), day=days, x=[30, 40, 20, 10, 50], y=list("pqppq"))
    data = module(path="t.csv", sequence={"id": "id", "time": "day"}, **PLAIN)
    [batch] = data.batches()
    mask = batch.inputs["numbers_mask"]
    assert mask.tolist() == [[True] * 3, [True, True, False]]
    assert raw(data, batch.inputs["numbers"])[mask].tolist() == [10, 20, 30, 40, 50]
    assert (batch.ids.tolist(), batch.labels.tolist()) == ([3, 1], [0, 1])


def test_windows_stay_within_an_id_and_short_sequences_are_counted():
    data = module(path=walks(lengths=(5, 2, 4)), sequence={"id": "id", "time": "t", "window": 3}, **PLAIN)
    assert ids_of(data) == [[0, 1, 2, 7, 8]]
    assert "1 of 3 sequences have fewer than 3 rows" in data.notes[-1]


def test_a_row_with_no_label_is_an_input_and_never_a_target():
    write_csv("t.csv", x=[5, 1, 4, 2, 9], y=["a", "", "", "b", "a"])
    assert ids_of(module(path="t.csv", sequence={"window": 2}, **PLAIN)) == [[2, 3]]
    [batch] = module(path="t.csv", sequence={"window": 2, "labels": "each"}, **PLAIN).batches()
    assert (batch.ids.tolist(), batch.weights.tolist()) == ([0, 2, 3], [[1, 0], [0, 1], [1, 1]])


def test_each_step_is_labelled_by_the_row_a_horizon_ahead():
    sequence = {"id": "id", "horizon": 2, "labels": "each"}
    write_csv("t.csv", id=list("aaaaabbb"), y=[3, 1, 4, 1, 5, 9, 2, 6])
    [batch] = module(path="t.csv", task="regression", sequence=sequence, **PLAIN).batches()
    assert (batch.labels.tolist(), batch.weights.tolist()) == ([[4, 1, 5], [6, 0, 0]], [[1, 1, 1], [1, 0, 0]])


def test_scaling_of_windows_sees_no_later_row():
    write_csv("t.csv", x=[1, 3] * 40 + [900, 901] * 10, y=[0, 1] * 50)
    assert module(path="t.csv", sequence={"window": 4}).preprocessing.source.fields[0].fitted.mean == (2,)


def test_a_text_is_tokenised_by_the_training_vocabulary_in_any_script():
    write_csv("train.csv", say=["Good good cat", "我爱猫", ""], y=[0, 1, 0])
    write_csv("test.csv", say=["cat dog", "猫狗"], y=[0, 1])
    data = module(path="train.csv", test_path="test.csv", text="say", **PLAIN)
    assert next(data.batches()).inputs.tolist() == [[2, 2, 3], [4, 5, 6], [1, 0, 0]]
    assert next(data.batches("test")).inputs.tolist() == [[3, 1], [6, 1]]


def test_lengths_round_up_to_few_shapes_and_waste_under_a_half():
    lengths = np.arange(1, 5000)
    rounded = round_length(lengths)
    assert len(set(rounded)) == 20
    assert (rounded >= lengths).all()
    assert (rounded <= np.maximum(8, 1.5 * lengths)).all()


def test_disk_use_does_not_depend_on_the_window():
    walks(lengths=(300,))
    for window in (2, 64):
        module(path="walks.csv", sequence={"time": "t", "window": window}, features=["x"], **PLAIN)
    assert len(list(Path("records").glob("*/*.tfrecord"))) == 1


@pytest.mark.parametrize(
    ("sequence", "message"),
    [
        ({"id": "id", "window": 13}, "needs 13 rows .* the longest sequence has 12"),
        ({}, r"walks\.csv, row 6: the label changes inside a sequence"),
    ],
)
def test_bad_sequences_are_refused_with_the_cause(sequence, message):
    with pytest.raises(UserError, match=message):
        module(path=walks(), sequence=sequence, **PLAIN)


@pytest.mark.parametrize(("shard_bytes", "columns"), [(900, 2), (1 << 28, 2), (1 << 28, 5000)])
def test_windows_are_their_rows_within_a_shard_and_across_two(shard_bytes, columns, monkeypatch):
    monkeypatch.setattr("reshuffle.data.store.writer.SHARD_BYTES", shard_bytes)
    monkeypatch.setattr("reshuffle.data.sources.arrays._BATCH_BYTES", shard_bytes)
    x = np.random.default_rng(0).normal(size=(60, columns)).astype("f4")
    np.savez("a.npz", x=x, y=np.arange(60) % 2)
    data = module(format="arrays", path="a.npz", sequence={"window": 5}, split={"validation": 0})
    for batch in data.batches():
        np.testing.assert_allclose(raw(data, batch.inputs, 1), x[batch.ids[:, None] + np.arange(5), 1], atol=1e-3)


def test_carried_state_never_loses_a_sequences_only_label():
    write_csv("t.csv", s=np.arange(52) // 13, x=np.sin(range(52)), y=([""] * 12 + ["a"] + [""] * 12 + ["b"]) * 2)
    keys = {"path": "t.csv", "shuffle": "stateful", "split": {"validation": 0}}
    with pytest.raises(UserError, match="row 1: this sequence and 3 more have labels only in rows where no window"):
        module(sequence={"id": "s", "window": 5, "last_window": "drop"}, **keys)
    for window in (1, 5, 20):
        assert sum(x.weights.sum() for x in module(sequence={"id": "s", "window": window}, **keys).batches()) == 4


def test_a_stateful_split_with_no_label_is_refused():
    write_csv("t.csv", x=np.sin(range(50)), y=[*"ab"] * 15 + [""] * 20)
    with pytest.raises(UserError, match="no window of the validation split has a label"):
        module(path="t.csv", shuffle="stateful", sequence={"window": 2})


def test_unread_rows_and_shared_times_are_reported():
    write_csv("t.csv", t=np.repeat(range(11), [1, 3] * 5 + [2]), x=np.sin(range(22)), y=[0, 1] * 11)
    notes = " ".join(module(path="t.csv", sequence={"time": "t", "window": 4, "stride": 4}, **PLAIN).notes)
    assert "2 rows come after the last whole window" in notes
    assert "11 rows have the time of the row before" in notes
