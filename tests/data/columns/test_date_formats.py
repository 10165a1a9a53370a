import numpy as np
import pytest

from reshuffle.errors import UserError

TIME = {"time": "t"}


def text_of(times):
    return "t\ta\ty\n" + "".join(f"{time}\t1\tk\n" for time in times)


@pytest.mark.parametrize(
    "rising",
    [
        "-5|9|10",
        "1700000000000000001|1700000000000000002",
        "1700000000.000000001|1700000000.000000002|1700000001",
        "-1.5|-1e-300|0|1e-12|2.5",
        "0,25|0,5|1,125|2",
        "999|1,000|1,000,000",
        "2023-12-31|2024-01-01 00:00:00.000000001|2024-01-01T00:01",
        "1500-01-01|2024-01-01 10:00:00.5|9999-12-31",
        "2024-01-01T12:00:00+05:30|2024-01-01T07:00:00Z|2024-01-01T03:00:00-0500",
        "2024-01-01 12:00 +02:00|2024-01-01 11:00 UTC",
        "2024/1/9|2024/1/10",
        "13/01/2024|01/02/2024",
        "1/2/2024|1/13/2024|2/1/2024",
        "31.12.2023 23:59|1.1.2024 0:00",
        "1/13/2024 12:30 AM|1/13/2024 9:00 am|1/13/2024 12:00 PM|1/13/2024 1:00 PM",
        "31-Dec-99|Jan 2, 2024|3 February 2024|Monday, April 1st, 2024",
        "2023-12|2024-01",
        "2023Q4|2024-Q1",
        "9:59|10:00:01",
    ],
)
def test_times_keep_their_order(load, rising):
    table = load(text_of(rising.split("|")), sequence=TIME)
    assert table.key("time") == sorted(set(table.key("time")))
    assert list(table.features) == ["a"]


@pytest.mark.parametrize(("last", "day_first"), [("13/12/2024", True), ("12/13/2024", False)])
def test_the_last_row_can_settle_day_and_month(load, small_batches, last, day_first):
    times = load(text_of(["01/02/2024", "02/01/2024"] * 100 + [last]), sequence=TIME).key("time")
    assert (times[0] > times[1]) == day_first


def test_a_fraction_in_the_last_row_keeps_the_order_of_the_whole(load, small_batches):
    times = [*range(200), 100.5]
    assert np.argsort(load(text_of(times), sequence=TIME).key("time")).tolist() == np.argsort(times).tolist()


def test_ambiguous_dates_are_refused_until_date_format_settles_them(load):
    text = text_of(["01/01/2024", "01/02/2024", "02/01/2024"])
    with pytest.raises(UserError, match=r"line 3: .*day-first or month-first.*data\.date_format"):
        load(text, sequence=TIME)
    assert np.argsort(load(text, sequence=TIME, date_format="%d/%m/%Y").key("time")).tolist() == [0, 2, 1]
    with pytest.raises(UserError, match=r"line 2: .*does not fit data\.date_format"):
        load(text, sequence=TIME, date_format="%Y")


def test_only_training_dates_that_prove_an_order_settle_later_files(load):
    later = text_of(["01/02/2024", "02/01/2024"])
    times = load(later, sequence=TIME, like=load(text_of(["13/01/2024"]), sequence=TIME)).key("time")
    assert times[0] > times[1]
    with pytest.raises(UserError, match="date_format"):
        load(later, sequence=TIME, like=load(text_of(["2024-01-13"]), sequence=TIME))


@pytest.mark.parametrize("good", ["2024-01-01", "5", "-2.5"])
@pytest.mark.parametrize("bad", ["", "2024-02-30", "soon"])
def test_a_bad_time_is_named(load, good, bad):
    with pytest.raises(UserError, match='line 4: column "t"'):
        load(text_of([good, good, bad]), sequence=TIME)
