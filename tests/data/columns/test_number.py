import numpy as np
import pytest

from reshuffle.errors import UserError
from tests.data.columns.encoding import exported, in_order, inputs, table
from tests.tools import write_csv

NORMAL = np.random.default_rng(0).normal(size=1000).round(3)


def standard(values):
    return (values - values.mean()) / values.std()


@pytest.mark.parametrize("offset", [1_760_000_000, 1_760_000_000_000, -4e14])
@pytest.mark.parametrize("form", ["csv", "npz"])
def test_a_large_offset_changes_no_input_label_or_export(offset, form):
    small = np.random.default_rng(0).integers(0, 600, 2000)
    cells = (small + offset).astype(np.int64)
    if form == "npz":
        np.savez("t.npz", a=cells, y=cells[::-1])
    else:
        write_csv("t.csv", a=cells, y=cells[::-1])
    data = in_order(path=f"t.{form}", format="arrays" if form == "npz" else "table", task="regression")
    np.testing.assert_allclose(inputs(data)[:, 0], standard(small), atol=1e-3)
    np.testing.assert_allclose(exported(data, cells), inputs(data), atol=1e-6)
    np.testing.assert_allclose(next(data.batches()).labels.ravel() - offset, small[::-1], atol=1e-3)


@pytest.mark.parametrize(
    "values", [NORMAL, np.exp(NORMAL / 2), 1.0 * (NORMAL > 1.9), NORMAL.clip(0), (NORMAL > -1) * (NORMAL + 9)]
)
def test_a_well_behaved_column_is_standardised_and_no_more(values):
    np.testing.assert_allclose(inputs(table(a=values))[:, 0], standard(values), atol=1e-5)


@pytest.mark.parametrize("extreme", [999_999_999, -9999, 1e30, np.inf, -np.inf])
def test_a_few_extreme_cells_cannot_flatten_a_column(extreme):
    cells, odd = NORMAL.copy(), [3, 500, 700]
    cells[odd] = extreme
    data = table(a=cells)
    found = inputs(data)
    np.testing.assert_allclose(np.delete(found[:, 0], odd), standard(np.delete(NORMAL, odd)), atol=0.05)
    assert np.isfinite(found).all()
    assert np.abs(found).max() < 25
    np.testing.assert_allclose(exported(data, cells), found, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("values", "count"), [(NORMAL, 80), (NORMAL, 600), (NORMAL[:15], 1), (NORMAL.round(), 200)])
def test_nor_can_a_placeholder_that_fills_much_of_it(values, count):
    found = inputs(table(a=[-9999] * count + values[count:].tolist()))[:, 0]
    np.testing.assert_allclose(found[count:], standard(values[count:]), atol=1e-4)
    assert -25 < found[0] < found[count:].min()


def test_a_placeholder_that_training_never_saw_stays_within_reach():
    write_csv("test.csv", a=[999_999_999, "inf", 1], y=[0, 1, 0])
    found = inputs(table({"test_path": "test.csv"}, a=NORMAL), "test")
    assert np.abs(found).max() < 25


def test_infinite_cells_are_counted():
    assert table(a=["inf", "-inf", *NORMAL]).stores["train"].tally["infinite"] == {"a": 2}


@pytest.mark.parametrize("spelling", ["{} km", "{}km", "${:,}", "{:,} €", "{} Years", "£{}", "{}%"])
def test_one_unit_or_currency_throughout_is_a_number(load, spelling):
    values = np.random.default_rng(0).integers(100, 900, 60) * (1 if "€" in spelling else 101)
    text = "a,y\n" + "".join(f'"{spelling.format(value)}",k\n' for value in values)
    assert load(text).features == {"a": values.tolist()}


def test_a_unit_may_be_left_off_and_a_word_among_such_numbers_is_named(load):
    values = np.random.default_rng(0).integers(500, 900, 60) / 10
    cells = [f"{value}{' kg' * (row % 2)}" for row, value in enumerate(values)]
    assert load("a,y\n" + "".join(f"{cell},k\n" for cell in cells)).features == {"a": values.tolist()}
    with pytest.raises(UserError, match='holds "unknown", which is not a number of kg'):
        table(a=[*cells, *["unknown"] * 20])


def test_many_values_in_mixed_units_are_refused():
    with pytest.raises(UserError, match=r"several units: .*K.*M"):
        table(a=[f"{7 * n % 100 / 10}{'K' if n % 3 else 'M'}" for n in range(100)])
    with pytest.raises(UserError, match=r'"a" holds numbers in several units: .*km.*mi'):
        table(a=[f"{7 * n % 100} {'km' if n % 3 else 'mi'}" for n in range(100)])


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd", "3rd"] * 40,
        [f"{row}{seat}" for row in range(1, 11) for seat in "ABC"] * 4,
        ["0420", "420", "0075", "75"] * 30,
    ],
)
def test_codes_that_look_like_numbers_stay_categories(load, cells):
    assert load("a,y\n" + "".join(f"{cell},k\n" for cell in cells)).features == {"a": cells}
