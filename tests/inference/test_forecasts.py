"""Forecasts from training to the export."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import reshuffle
from reshuffle.cli.evaluate import evaluate
from reshuffle.errors import UserError

MONTHS = pd.date_range("2019-01-31", periods=52, freq="ME").strftime("%Y-%m-%d")


def trained(frame, name, label="y", keys=None, **sequence):
    data = {"label": label, "task": "regression", "sequence": {"window": 4, "horizon": 1} | sequence} | (keys or {})
    config = {"data": data, "model": {"name": name, "units": [4]}, "train": {"epochs": 1}}
    return reshuffle.train(config, data=frame, run_dir=Path("run").absolute(), quiet=True)


def served(predictor, **raw):
    import tensorflow as tf

    model = tf.saved_model.load("saved" if Path("saved").exists() else str(predictor.export("saved")))
    [specs] = model.serve.input_signature
    return model.serve({name: tf.constant(np.asarray(x).tolist(), specs[name].dtype) for name, x in raw.items()})


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    """Two shops, with 48 months of history, and then four that have only a price and an offer."""
    rng, (shop, month) = np.random.default_rng(0), np.divmod(np.arange(104), 52)
    frame = pd.DataFrame({"shop": np.array(["a", "b"])[shop], "month": MONTHS[month], "area": 50.5 + 9 * shop})
    frame["price"], frame["offer"] = rng.normal(size=104).round(2), rng.choice(["no", "yes"], 104)
    frame["y"], frame["z"] = np.where(month < 48, [month + 100 * shop, month % 12], np.nan)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("panel"))
        yield trained(frame, "mlp", ["y", "z"], id="shop", horizon=2, steps=3, known=["price", "offer"]), frame


def test_each_predicted_step_has_its_series_time_and_ahead_and_the_export_agrees(panel):
    predictor, frame = panel
    found = predictor.predict(frame, keep=["price"]).to_pandas()
    assert list(found) == ["id", "prediction_y", "prediction_z", "shop", "time", "ahead", "price"]
    assert found["time"].tolist() == frame["month"][found["id"] + 3 + found["ahead"]].tolist()
    assert found["price"].astype(float).tolist() == frame["price"][found["id"] + 3 + found["ahead"]].tolist()
    last = predictor.predict(frame, latest=True).to_pandas()
    assert last["id"].tolist() == [44] * 3 + [96] * 3
    last = last.tail(3)
    assert last[["id", "shop", "time", "ahead"]].to_numpy().tolist() == [
        [96, "b", MONTHS[47 + n], n] for n in (2, 3, 4)
    ]
    raw = {name: [frame[name][96:100]] for name in frame if name != "shop"}
    answer = served(predictor, **raw, **{f"future_{name}": [frame[name][101:]] for name in ("price", "offer")})
    for name in ("prediction_y", "prediction_z"):
        np.testing.assert_allclose(answer[name][0], last[name], 1e-4)


def test_no_forecast_is_made_without_its_known_values(panel, caplog):
    predictor, frame = panel
    history = frame.dropna()
    assert predictor.predict(history).to_pandas()["time"].max() == MONTHS[47]
    assert "add 4 rows to the end of each series" in caplog.text
    assert "cells are empty" not in caplog.text
    predictor.predict(frame.assign(price=frame["price"].where(frame["y"].notna())))
    assert "whose cells are empty: price." in caplog.text
    with pytest.raises(UserError, match="has no row to forecast"):
        predictor.predict(history.tail(4))


def test_evaluate_gives_the_error_at_each_step_beside_the_last_value_and_the_last_season(panel, capsys, monkeypatch):
    predictor, frame = panel
    reports = []
    monkeypatch.setattr("reshuffle.cli.evaluate.write_report", lambda *arguments: reports.append(arguments))
    evaluate(predictor.path, None)
    lines = capsys.readouterr().out.splitlines()
    y, z = (np.loadtxt(lines[n + 1 : n + 4]) for n, line in enumerate(lines) if line.startswith("ahead"))
    assert y[:, [0, 2, 3]].tolist() == [[2, 2, 12], [3, 3, 12], [4, 4, 12]]
    assert not z[:, 3].any()
    found = predictor.predict(frame).to_pandas().merge(frame, left_on=["shop", "time"], right_on=["shop", "month"])
    found = found[(found["id"] % 52).between(33, 42)]
    errors = (found["prediction_y"] - found["y"]).abs().groupby(found["ahead"]).mean()
    np.testing.assert_allclose(y[:, 1], errors, 1e-3)
    assert {"y/forecasts", "z/error_by_step"} <= reports[0][3].keys()


def test_a_forecast_goes_past_the_end_of_a_short_file_to_the_next_business_days():
    days = pd.bdate_range("2024-01-01", periods=60).strftime("%d/%m/%Y")
    frame = pd.DataFrame({"day": days, "y": np.sin(range(60))})
    predictor = trained(frame, "mlp", steps=2, stride=3)
    found = predictor.predict(frame.tail(5)[::-1]).to_pandas()
    assert found["time"].tolist() == ["2024-03-22", "2024-03-25", "2024-03-25", "2024-03-26"]
    answer = served(predictor, day=[days[-4:]], y=[frame["y"][-4:]])
    np.testing.assert_allclose(answer["prediction"][0], found["prediction"][2:], 1e-4)

    import tensorflow as tf

    served(predictor, day=[days[[-5, -4, -2, -1]]], y=[frame["y"][-4:]])  # a holiday
    for wrong in (days[[-6, -5, -2, -1]], days[:-5:-1], ["", *days[-3:]]):
        with pytest.raises(tf.errors.InvalidArgumentError, match="Give a missing row its time"):
            served(predictor, day=[wrong], y=[frame["y"][-4:]])


def test_carried_state_forecasts_from_the_last_row_of_an_irregular_series_as_its_export_does():
    times = np.random.default_rng(0).exponential(5, 43).cumsum().round(3)
    frame = pd.DataFrame({"t": times, "y": np.sin(times)})
    predictor = trained(frame, "gru", keys={"shuffle": "stateful", "batch_size": 2}, time="t")
    last = predictor.predict(frame).to_pandas().iloc[-1]
    assert predictor.predict(frame, latest=True).predictions.tolist() == [last["prediction"]]
    assert (last["id"], last["time"] > times[-1]) == (40, True)
    answer = served(predictor, t=[times], y=[frame["y"]], future_t=[[last["time"]]], sequence_lengths=[43])
    np.testing.assert_allclose(answer["prediction"], [last["prediction"]], 1e-4)
