from datetime import datetime, timedelta

import numpy as np
import pytest

from tests.data.columns.encoding import exported, inputs, table
from tests.tools import write_csv

START = datetime(2019, 12, 30)
DAYS = [START + timedelta(days=day) for day in range(800)]


def r2(found, label):
    design = np.c_[found, np.ones(len(found))]
    return 1 - (design @ np.linalg.lstsq(design, label)[0] - label).var() / label.var()


def test_a_linear_model_of_a_dates_inputs_finds_trend_weekday_season_and_hour():
    times = [START + timedelta(hours=7 * step) for step in range(3000)]
    found = inputs(table(when=times))
    for effect in (
        [time.timestamp() for time in times],
        [time.weekday() == 2 for time in times],
        [abs(time.timetuple().tm_yday - 183) for time in times],
        [abs(time.hour - 12) for time in times],
    ):
        assert r2(found, np.array(effect, float)) > 0.99


@pytest.mark.parametrize(
    ("cells", "parts"),
    [
        ([f"{year}-01-01" for year in range(1990, 2020)], "trend"),
        ([f"{2000 + n // 12}-{n % 12 + 1:02}-01" for n in range(36)], "trend, season"),
        (DAYS[:40], "trend, weekday"),
        (DAYS, "trend, season, weekday"),
    ],
)
def test_a_date_gives_only_what_its_resolution_allows(cells, parts):
    assert table(when=cells).preprocessing.source.fields[0].describe() == f"a date: {parts}"


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y-%m-%dT00:00:00Z", "%d %b %Y", "%Y%m%d"]
)
def test_any_spelling_gives_the_same_inputs_and_so_does_the_export(spelling):
    expected = inputs(table(when=["", *DAYS]))
    cells = ["", *(day.strftime(spelling) for day in DAYS)]
    data = table(when=cells)
    np.testing.assert_array_equal(inputs(data), expected)
    given = cells if "%b" not in spelling else ["", *map(str, DAYS)]
    np.testing.assert_allclose(exported(data, given), expected, atol=1e-6)


@pytest.mark.parametrize("count", [3, 300])
def test_a_placeholder_date_does_not_flatten_the_trend(count):
    cells = [str(day.date()) for day in DAYS] + ["9999-12-31"] * count
    data = table(when=cells)
    np.testing.assert_allclose(inputs(data)[:-count, 0], inputs(table(when=DAYS))[:, 0], atol=1e-4)
    assert inputs(data)[-1, 0] == 8
    np.testing.assert_allclose(exported(data, cells), inputs(data), atol=1e-6)


@pytest.mark.parametrize("unit", [1, 1000, "days", None])
def test_numbers_are_dates_when_listed(unit):
    expected = inputs(table(when=DAYS))
    seconds = [int((day - datetime(1970, 1, 1)).total_seconds()) for day in DAYS]
    if unit == "days":
        cells = [str((day - datetime(1899, 12, 30)).days) for day in DAYS]
    else:
        cells = [str(x * unit) for x in seconds] if unit else [day.strftime("%Y%m%d") for day in DAYS]
    data = table({"dates": ["when"]}, when=cells)
    np.testing.assert_array_equal(inputs(data), expected)
    np.testing.assert_allclose(exported(data, cells), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("zero", "per_day"), [(datetime(1899, 12, 30), 1), (datetime(1970, 1, 1), 86_400_000)], ids=["sheet", "to_json"]
)
def test_a_new_file_may_give_dates_as_numbers(zero, per_day):
    write_csv("new.csv", joined=[(day - zero).days * per_day for day in DAYS], y=np.arange(len(DAYS)) % 2)
    data = table({"test_path": "new.csv"}, joined=DAYS)
    np.testing.assert_array_equal(inputs(data, "test"), inputs(data))


def test_a_spreadsheets_days_are_dates_under_a_dates_name_alone():
    expected, cells = inputs(table(when=DAYS)), [(day - datetime(1899, 12, 30)).days for day in DAYS]
    np.testing.assert_array_equal(inputs(table(OrderDate=cells)), expected)
    assert inputs(table({"features": ["paid_to_date"]}, paid_to_date=cells)).shape[1] == 1


@pytest.mark.parametrize("cell", ["31012024", "2024-01-45", "soon"])
def test_the_export_refuses_what_is_no_date(cell):
    import tensorflow as tf

    with pytest.raises(tf.errors.InvalidArgumentError, match="takes dates as in"):
        exported(table(when=DAYS), [cell])
