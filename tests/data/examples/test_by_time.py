import numpy as np
import pytest

from tests.tools import flat, ids_of, module, write_csv


def read_and_predicted(data, split):
    """Return the values of `y` that the batches of a split have as inputs, and as labels."""
    [past], read, predicted = data.spec.forecast.pasts, [], []
    for batch in data.batches(split, 0):
        numbers = batch.inputs["numbers"] if isinstance(batch.inputs, dict) else batch.inputs
        values = numbers[slice(None) if batch.filled is None else batch.filled][..., past.channel]
        read += np.round(values * past.scale + past.shift)[values != 0].tolist()
        predicted += (batch.labels if batch.weights is None else batch.labels[batch.weights > 0]).ravel().tolist()
    return np.array(read, int), np.array(predicted, int)


@pytest.mark.parametrize("case", range(40))
def test_no_training_example_reads_or_predicts_a_held_out_row(case):
    rng = np.random.default_rng(case)
    days = [np.arange(rng.integers(0, 20), rng.integers(130, 160)) for _ in range(rng.integers(1, 4))]
    days = [each[rng.random(len(each)) > case % 3 * 0.04] for each in days]
    shop, day = np.repeat(np.arange(len(days)), [*map(len, days)]), np.concatenate(days)
    order = rng.permutation(len(day))
    y = np.where(rng.random(len(day)) < case % 2 * 0.05, "", day.astype(str))
    write_csv("t.csv", shop=shop[order], when=np.datetime64("2023-01-01") + day[order], y=y[order])
    window, horizon, steps, stride = rng.integers((2, 1, 1, 1), (9, 4, 7, 3)).tolist()
    sequence = {"id": "shop", "window": window, "horizon": horizon}
    sequence |= {"labels": "each"} if case % 5 == 0 else {"steps": steps}
    keys = {"shuffle": "stateful"} if case % 4 == 0 else {}
    sequence |= {} if keys else {"stride": stride}
    split = {"test": 0.15} | ({"folds": 3, "fold": case // 7 % 3} if case % 7 < 2 else {})
    data = module(path="t.csv", task="regression", sequence=sequence, split=split, **keys)
    train, validation, test = (read_and_predicted(data, name) for name in ("train", "validation", "test"))
    assert max(train[0].max(), train[1].max()) < validation[1].min()
    assert max(validation[0].max(), validation[1].max()) < test[1].min()


@pytest.mark.parametrize(("steps", "share", "years"), [(1, 0.25, 3), (3, 0.25, 3), (3, 0.1, 3), (1, 0.2, 3)])
def test_a_short_panel_is_validated_on_the_last_years_of_every_series(steps, share, years):
    shop, year = np.divmod(np.arange(480), 12)
    write_csv("t.csv", shop=shop, year=2000 + year, y=100 * shop + year)
    sequence = {"id": "shop", "time": "year", "window": 6, "horizon": 1, "steps": steps}
    data = module(path="t.csv", task="regression", sequence=sequence, split={"validation": share})
    assert sorted(read_and_predicted(data, "validation")[1]) == (100 * shop + year)[year >= 12 - years].tolist()


def test_folds_by_time_train_only_on_the_past():
    write_csv("t.csv", x=np.sin(range(100)), y=np.arange(100) % 2)
    for fold in range(4):
        data = module(path="t.csv", split={"method": "time", "folds": 4, "fold": fold})
        assert sorted(flat(ids_of(data))) == list(range(20 * fold + 20))
        assert flat(ids_of(data, "validation")) == list(range(20 * fold + 20, 20 * fold + 40))


def test_a_plain_table_is_split_by_its_only_date_column():
    write_csv("t.csv", day=np.datetime64("2023-06-01") - np.arange(50), y=np.arange(50) % 2)
    assert flat(ids_of(module(path="t.csv", split={"method": "time"}), "validation")) == list(range(10))


def test_rows_of_the_future_take_no_share():
    write_csv("t.csv", t=range(130), y=[*range(100), *[""] * 30])
    data = module(path="t.csv", task="regression", sequence={"time": "t", "window": 4, "horizon": 1})
    assert read_and_predicted(data, "validation")[1].tolist() == list(range(80, 100))


def test_under_carried_state_the_rows_after_the_last_whole_window_are_trained_on_and_scored():
    write_csv("t.csv", y=range(103))
    sequence = {"window": 16, "horizon": 2, "labels": "each"}
    data = module(path="t.csv", task="regression", sequence=sequence, shuffle="stateful", batch_size=2)
    assert [sorted(each) for each in read_and_predicted(data, "train")] == [[*range(80)], [*range(2, 82)]]
    assert [sorted(each) for each in read_and_predicted(data, "validation")] == [[*range(80, 101)], [*range(82, 103)]]
