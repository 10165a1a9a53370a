"""Unless a test says otherwise, `y` is the row's time in steps, so a label tells which row it is of."""

import numpy as np
import pandas as pd
import pytest

from reshuffle import DataModule
from reshuffle.errors import UserError
from tests.tools import flat, module, raw, write_csv

START = np.datetime64("2023-01-02T00:00")
HOUR, DAY = np.timedelta64(60, "m"), np.timedelta64(1, "D")


def forecast(keys=None, split=None, **sequence):
    sequence = {"window": 6, "horizon": 1} | sequence
    keys = {"path": "t.csv", "task": "regression", "shuffle": "none", "batch_size": 10**5} | (keys or {})
    return module(sequence=sequence, split=split or {"validation": 0}, **keys)


def labels(data, split="train"):
    return flat(batch.labels.tolist() for batch in data.batches(split))


def notes(data):
    return " ".join(data.notes)


def test_no_example_spans_a_long_gap_and_max_gap_sets_the_border():
    hours = np.r_[0:50, 53:100, 1640:1700]
    write_csv("t.csv", when=START + hours * HOUR, y=hours)
    data = forecast()
    assert labels(data) == [*range(6, 50), *range(59, 100), *range(1646, 1700)]
    assert "Found 2 gaps in time of over 2 hours" in notes(data)
    assert "t.csv, row 97" in notes(data)
    assert labels(forecast(max_gap="3h"))[44:48] == [53, 54, 55, 59]
    assert len(labels(forecast(spacing="rows"))) == len(hours) - 6
    with pytest.raises(UserError, match="max_gap: needs a unit"):
        forecast(max_gap=3)


def test_a_short_hole_counts_as_missing_so_that_a_horizon_is_a_true_length_of_time():
    hours = np.flatnonzero(np.random.default_rng(0).random(600) > 0.05)
    write_csv("t.csv", when=START + hours * HOUR, y=hours, c=np.array([*"ab"])[hours % 2])
    data = forecast(window=12, horizon=3)
    [batch], [past] = data.batches(), data.spec.forecast.pasts
    np.testing.assert_array_equal(batch.labels, hours[batch.ids] + 14)
    assert set(batch.labels) <= set(hours)
    assert len(set(batch.ids)) == len(batch.ids) > 0.92 * len(hours)
    wanted, numbers = hours[batch.ids, None] + np.arange(12), batch.inputs["numbers"]
    there = np.isin(wanted, hours)
    np.testing.assert_array_equal(numbers[..., past.missing], ~there)
    np.testing.assert_array_equal(batch.inputs["categories"][..., 0] == 1, ~there)
    np.testing.assert_allclose((numbers[..., past.channel] * past.scale + past.shift)[there], wanted[there], atol=1e-3)
    assert f"with {hours[-1] - hours[0] + 1 - len(hours)} rows" in notes(data)


WORKING_DAYS = np.delete(np.busday_offset("2023-01-02", np.arange(200)), [14, 40, 77, 120]).astype("M8[D]")
MONTHS = np.arange("2001-01", "2009-01", dtype="M8[M]")
SCHEDULES = {
    "business days": (WORKING_DAYS, "2023-10-09"),
    "opening hours": (np.add.outer(WORKING_DAYS[:19], np.arange(9, 17) * HOUR).ravel(), "2023-01-30T09"),
    "month starts": (MONTHS.astype("M8[D]"), "2009-01-01"),
    "month ends": ((MONTHS[:-11] + 1).astype("M8[D]") - 1, "2008-02-29"),
    "quarters": (MONTHS[::3], "2009-01-01"),
    "years": (np.arange("1950", "2000", dtype="M8[Y]").astype("M8[D]"), "2000-01-01"),
    "days in digits": ([str(day).replace("-", "") for day in START.astype("M8[D]") + np.arange(89)], "2023-04-01"),
    "months in digits": ([str(month).replace("-", "") for month in MONTHS], "2009-01-01"),
    "weeks in digits": ([100 * year + week for year in (2021, 2022) for week in range(1, 53)], "2023-01-02"),
    "unix times": (1_672_531_200_000 + 86_400_000 * np.arange(31), "2023-02-01"),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_loses_no_example_and_knows_its_next_row(name):
    times, following = SCHEDULES[name]
    write_csv("t.csv", when=times, y=range(len(times)))
    data = forecast(time="when")
    series = data.splits["train"].series
    assert (labels(data), series.real) == (list(range(6, len(times))), None)
    assert series.cadence.advanced(series.times[-1:], 1) == np.datetime64(following, "s").astype(int)


def test_a_night_is_a_gap_where_a_day_holds_many_examples_or_max_gap_says_so():
    write_csv("t.csv", when=SCHEDULES["opening hours"][0], y=range(19 * 8))
    assert len(labels(forecast(window=3))) == 19 * 5
    assert len(labels(forecast(max_gap="3h"))) == 19 * 2


def test_jitter_leaves_a_series_regular():
    write_csv("t.csv", t=60 * np.arange(99) + np.random.default_rng(0).integers(-2, 3, 99), y=range(99))
    data = forecast(time="t")
    assert ([part.name for part in data.spec.inputs], len(labels(data))) == (["numbers"], 93)


def test_an_irregular_series_keeps_its_windows_and_is_given_the_elapsed_time():
    waits = np.random.default_rng(0).exponential(10, 200).round(2) + 0.01
    write_csv("t.csv", t=waits.cumsum().round(2), y=range(200))
    data = forecast(time="t")
    [batch], step = data.batches(), data.preprocessing.timing.cadence.step
    elapsed = np.c_[batch.inputs["elapsed"][:, 1:, 0], batch.inputs["future"][:, 0]]
    np.testing.assert_allclose((2 ** (elapsed + 1) - 1) * step, waits[np.arange(194)[:, None] + np.arange(1, 7)], 1e-3)
    assert 0 < len(labels(forecast(time="t", max_gap=30))) < 194


@pytest.mark.parametrize("keys", [{}, {"features": ["y"]}, {"exclude": ["Date"]}])
def test_a_tables_only_date_column_orders_it(keys):
    days = np.arange(100)[::-1]
    write_csv("t.csv", Date=START.astype("M8[D]") + days, y=days, opened=["2001-05-06"] * 100)
    assert labels(forecast(keys, {"validation": 0.2}), "validation") == list(range(80, 100))


@pytest.mark.parametrize(
    ("name", "first", "step", "known"), [("date", 20230101, 1, ["date"]), ("timestamp", 1_700_000_000, 3600, [])]
)
def test_numbers_that_are_named_and_spelt_as_dates_order_a_table_too(name, first, step, known):
    days = np.arange(30)[::-1]
    write_csv("t.csv", **{name: first + step * days}, y=days)
    assert labels(forecast(known=known)) == list(range(6, 30))


def test_a_date_that_never_moves_leaves_the_rows_and_their_split_alone():
    write_csv("t.csv", exported=["2024-01-31"] * 50, y=range(50))
    assert labels(forecast(split={"validation": 0.2}), "validation") == list(range(40, 50))


def test_a_frames_index_of_dates_orders_it():
    frame = pd.DataFrame({"y": np.arange(30)}, pd.date_range("2024-01-01", periods=30))[::-1]
    config = {"data": {"label": "y", "task": "regression", "sequence": {"window": 3, "horizon": 1}}}
    assert labels(DataModule.from_config(config, data=frame), "validation") == list(range(24, 30))


def test_date_columns_that_disagree_are_refused():
    days = np.arange(50)
    write_csv("t.csv", ordered=START + days * DAY, shipped=START + (days + 3) * DAY, y=days)
    assert len(labels(forecast())) == 44
    write_csv("t.csv", ordered=START + days * DAY, shipped=START + (days * 7 % 50) * DAY, y=days)
    with pytest.raises(UserError, match='"ordered" and "shipped" both hold dates'):
        forecast()


def test_several_columns_give_the_time_and_are_no_features():
    hours = np.random.default_rng(0).permutation(24 * 40)
    moments = (START + (hours - 24 * 20) * HOUR).tolist()
    formats = {"year": "%Y", "month": "%b", "day": "%d", "hour": "%H", "Date": "%d/%m/%Y", "Time": "%H:%M"}
    for names in (["year", "month", "day", "hour"], ["Time", "Date"], ["Date", "hour"]):
        write_csv("t.csv", y=hours, **{name: [each.strftime(formats[name]) for each in moments] for name in names})
        for data in (forecast(time=names), forecast()):
            assert labels(data) == list(range(6, 24 * 40))
            assert [list(field.columns) for field in data.preprocessing.source.with_role("input")] == [["y"]]
    write_csv("t.csv", year=[2023] * 9, month=[2] * 9, day=range(22, 31), y=range(9))
    with pytest.raises(UserError, match="line 9: year, month, day give no real date"):
        forecast(time=["year", "month", "day"])


@pytest.mark.parametrize("minutes", [15, 60])
@pytest.mark.parametrize("written", ["in order", "newest first", "sorted", "with zones"])
def test_the_hour_that_the_clocks_repeat_stays_in_order(minutes, written):
    steps, back = np.arange(300), 27 * 60 // minutes
    clock = np.datetime64("2023-10-28T00:00") + minutes * steps - 60 * (steps >= back)
    order = {"newest first": steps[::-1], "sorted": np.argsort(clock, kind="stable")}.get(written, steps)
    zones = np.where(steps >= back, "+01:00", "+02:00") if written == "with zones" else ""
    write_csv("t.csv", when=np.char.add(clock.astype(str), zones)[order], y=order)
    data = forecast(time="when")
    assert labels(data) == list(range(6, 300))
    np.testing.assert_array_equal(data.splits["train"].series.times, clock.astype("M8[s]").astype(int))


def test_a_spreadsheets_day_numbers_order_a_series():
    write_csv("t.csv", Date=np.arange(45_030, 45_000, -1), y=np.arange(29, -1, -1))
    data = forecast()
    assert labels(data) == list(range(6, 30))
    assert data.splits["train"].series.times[0] == np.datetime64("2023-03-16", "s").astype(int)


def test_repeated_times_that_look_like_several_series_are_refused_naming_the_id():
    day, store = np.divmod(np.arange(300), 3)
    noise = np.random.default_rng(0).integers(0, 2, 300)
    for ids in (np.array([*"abc"])[store], store + 7):
        write_csv("t.csv", day=START + day * DAY, promo=noise, store=ids, y=day)
        with pytest.raises(UserError, match=r"Set data\.sequence\.id: store"):
            forecast()
    with pytest.raises(UserError, match="as if the file held several series"):
        forecast({"features": ["y"]})
    assert len(labels(forecast(id="store"))) == 3 * 94
    write_csv("t.csv", t=[*range(11)] * 2, y=range(22))
    with pytest.raises(UserError, match="as if the file held several series"):
        forecast(time="t")
    write_csv("t.csv", t=np.arange(80) // 4, shop=[*"aabb"] * 20, item=[*"pq"] * 40, y=range(80))
    with pytest.raises(UserError, match="differ in shop, item"):
        forecast(time="t")


def test_the_future_holds_the_known_columns_and_calendar_of_the_predicted_rows_and_nothing_else():
    shop, day = np.divmod(np.arange(120), 40)
    rng = np.random.default_rng(0)
    price, sale, y = rng.normal(size=120).round(3), rng.choice(["no", "yes"], 120), rng.normal(size=120).round(3)
    columns = {"price": price, "sale": sale, "y": y, "area": shop * 2.5 + 1, "kind": np.array([*"aba"])[shop]}
    write_csv("t.csv", shop=shop, when=START + day * DAY, **columns)
    data = forecast(id="shop", horizon=2, steps=3, known=["price", "sale"])
    [batch] = data.batches()
    assert {name: x.shape[1:] for name, x in batch.inputs.items()} == {x.name: x.shape for x in data.spec.inputs}
    assert {x.name: (x.when, x.shape) for x in data.spec.inputs} == {
        "numbers": ("past", (6, 2)),
        "categories": ("past", (6, 1)),
        "future": ("future", (3, 8)),
        "future_categories": ("future", (3, 1)),
        "constant": ("constant", (1,)),
        "constant_categories": ("constant", (1,)),
    }
    rows = batch.ids[:, None] + np.arange(7, 10)
    np.testing.assert_allclose(batch.labels, y[rows], 1e-6)
    np.testing.assert_allclose(raw(data, batch.inputs["future"]), price[rows], atol=2e-3)
    np.testing.assert_array_equal(batch.inputs["future"][..., 1:].argmax(-1), day[rows] % 7)
    assert len(set(zip(batch.inputs["future_categories"].ravel(), sale[rows].ravel(), strict=True))) == 2
    assert len(set(zip(batch.inputs["constant"].ravel(), shop[batch.ids], strict=True))) == 3
    with pytest.raises(UserError, match='known: "y" is a label'):
        forecast(id="shop", known=["y"])


def test_missing_targets_are_masked_step_by_step_and_target_by_target():
    write_csv("t.csv", a=[1.5, 2, 3, "", 5, 6], b=[1.5, 2, "", 4, 5, 6])
    [batch] = forecast({"label": ["a", "b"]}, window=2, steps=2).batches()
    assert batch.labels["a"].tolist() == [[3, 0], [0, 5], [5, 6]]
    assert {name: each.tolist() for name, each in batch.weights.items()} == {
        "a": [[1, 0], [0, 1], [1, 1]],
        "b": [[0, 1], [1, 1], [1, 1]],
    }


def test_the_past_of_a_panels_largest_series_is_not_drawn_in():
    shop, t = np.divmod(np.arange(1200), 30)
    y = np.where(shop == 0, 5000, 10) * (1 + t / 30)
    write_csv("t.csv", shop=shop, y=y)
    data = forecast(id="shop")
    [batch], [past] = data.batches(), data.spec.forecast.pasts
    np.testing.assert_allclose(batch.inputs[:, 0, past.channel] * past.scale + past.shift, y[batch.ids], 1e-4)


def test_dates_written_as_one_number_order_the_rows_too():
    days = np.arange(100)[::-1]
    write_csv("t.csv", day=np.char.replace((np.datetime64("2024-01-01") + days).astype(str), "-", ""), y=days)
    assert labels(forecast()) == list(range(6, 100))
