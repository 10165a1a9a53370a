import json
from pathlib import Path

import numpy as np
import pytest

import reshuffle as library
from reshuffle.errors import UserError
from tests.tools import blobs, contents, metrics, read_csv, write_config, write_csv

USING = """
import numpy as np, pandas as pd, reshuffle, tensorflow as tf
frame, whole = pd.read_csv("t.csv"), reshuffle.Predictor("cv")
each = np.array([reshuffle.Predictor(f"cv/fold-{n}").predict(frame).predictions for n in range(3)])
assert np.ptp(each, axis=0).mean() > 0.01
np.testing.assert_allclose(whole.predict(frame).predictions, each.mean(axis=0), atol=1e-5)

written = pd.read_csv("cv/predictions.csv")
np.testing.assert_allclose(written.prediction, each[written.fold, written.id], atol=1e-5)
tested = np.setdiff1d(np.arange(len(frame)), written.id)
assert np.isclose(whole.evaluate()["mae"], abs(each.mean(axis=0) - frame.y)[tested].mean(), 1e-4)

served = tf.saved_model.load(str(whole.export("saved")))
raw = {name: tf.constant(frame[name], spec.dtype) for name, spec in served.serve.input_signature[0].items()}
np.testing.assert_allclose(served.serve(raw)["prediction"], each.mean(axis=0), atol=1e-4)
"""


def test_folds_resume_leave_the_test_split_alone_and_are_used_as_one_model(reshuffle):
    rng = np.random.default_rng(0)
    x, shop = rng.normal(size=100).round(4), np.arange(100) // 5
    write_csv("t.csv", x=x, shop=shop, kind=rng.choice(["a", "b"], 100), y=(3 * x + rng.normal(size=100)).round(4))
    data = {"path": "t.csv", "label": "y", "split": {"group": "shop", "validation": 0.1, "test": 0.2}}
    write_config(data=data, model={"units": [8]}, train={"epochs": 2, "jit": False})
    command = ["cross-validate", "--config", "config.yaml", "--folds", "3", "--run-dir", "cv"]
    assert "--run-dir cv to carry on" in reshuffle(*command, fault=("SIGINT", 3), code=130)
    with pytest.raises(UserError, match="not trained yet"):
        library.Predictor("cv")
    finished = contents("cv/fold-0/tensorboard")
    reshuffle(*command)
    assert contents("cv/fold-0/tensorboard") == finished

    summary, runs = json.loads(Path("cv/summary.json").read_text()), [metrics(f"cv/fold-{n}") for n in range(3)]
    assert summary["folds"] == [run["validation"] for run in runs]
    errors = [scores["mae"] for scores in summary["folds"]]
    assert (summary["mean"]["mae"], summary["std"]["mae"]) == pytest.approx((np.mean(errors), np.std(errors)))
    assert [run["test"] for run in runs] == [None] * 3
    rows = read_csv("cv/predictions.csv")
    ids = [int(row["id"]) for row in rows]
    assert ids == sorted(set(ids))
    assert len(ids) == 80
    assert len({(int(row["id"]) // 5, row["fold"]) for row in rows}) == 16
    reshuffle(script=USING)


def test_a_folder_of_the_users_is_refused_untouched():
    Path("mine").mkdir()
    Path("mine/summary.json").write_text("mine")
    with pytest.raises(UserError, match="did not make it"):
        library.cross_validate({"data": {"path": blobs(), "label": "y"}}, run_dir="mine")
    assert contents("mine") == {Path("mine/summary.json"): b"mine"}
