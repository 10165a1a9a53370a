"""One table with every kind of input and every task, from training to the export."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn import metrics as sk

import reshuffle
from reshuffle.cli.evaluate import evaluate
from reshuffle.cli.order import order
from reshuffle.cli.predict import predict
from reshuffle.summary import summarise
from tests.tools import module, read_csv, write_config

DATA = {"label": ["fraud", "due (ms)", "tags", "place"], "text": ["title", "body"], "image": "photo"}
DATA |= {"image_size": [4, 4], "weight": "w", "path": "t.parquet", "batch_size": 16}
TRAIN = {"epochs": 2, "learning_rate": 0.01, "threshold": "f1", "class_weight": {"fraud": 3}}


def mixed_table(count=120):
    rng = np.random.default_rng(0)
    x, photos = rng.normal(size=count), rng.integers(0, 256, (5, 4, 4, 3), "u1")
    for number, photo in enumerate(photos):
        Image.fromarray(photo).save(f"{number}.png")
    which = rng.integers(0, 5, count)
    frame = pd.DataFrame(
        {
            "id": [f"=row{n}" for n in range(count)],
            "x": np.where(np.arange(count) == 7, 1e12, x),
            "start": 1_760_000_000_000 + rng.integers(0, 50, count),
            "day": (np.datetime64("2024-01-01") + rng.integers(0, 500, count)).astype(str),
            "shop": rng.choice(["north", "South"], count),
            "title": rng.choice(["Good cat", "bad", ""], count),
            "body": rng.choice(["it is a dog, too", "no"], count),
            "photo": [f"{n}.png" for n in which],
            "w": rng.integers(0, 4, count) / 2,
            "fraud": np.where(x + rng.normal(0, 0.5, count) > 0.8, "fraud", "legit"),
            "due (ms)": 1_760_000_000_000 + (20 * x).round(),
            "tags": [["", "a", "a|b", "c|b"][n] for n in np.digitize(x, [-0.7, 0, 0.7])],
            "place": [[v, 100 - v * v] for v in x],
        }
    )
    frame.to_parquet("t.parquet")
    return frame, photos[which]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("tasks"))
        frame, photos = mixed_table()
        config = {"data": DATA | {"test_path": shutil.copy("t.parquet", "test.parquet")}, "train": TRAIN}
        predictor = reshuffle.train(config | {"model": {"units": [8]}}, run_dir=Path("run").absolute(), quiet=True)
        return predictor, Path("t.parquet").absolute(), frame, photos


def test_the_export_gives_what_predict_does_for_every_input_and_task(trained):
    import tensorflow as tf

    predictor, path, frame, photos = trained
    found, model = predictor.predict(path), tf.saved_model.load(str(predictor.export("saved")))
    raw = {name: frame[name].tolist() for name in ("x", "start", "day", "shop", "title", "body")} | {"photo": photos}
    specs = model.serve.input_signature[0]
    served = model.serve({name: tf.constant(values, specs[name].dtype) for name, values in raw.items()})
    assert set(model.signatures["serving_default"].structured_outputs) == set(served)
    for name in ("fraud", "tags"):
        assert served[f"prediction_{name}"].numpy().astype(str).tolist() == found.predictions[name].tolist()
        assert model.classes[name].numpy().astype(str).tolist() == list(found.classes[name])
        np.testing.assert_allclose(served[f"probabilities_{name}"], found.probabilities[name], atol=1e-5)
    for name in ("due (ms)", "place"):
        np.testing.assert_allclose(served[f"prediction_{name}"], found.predictions[name], 0, 1e-3)
    assert len(np.unique(found.predictions["due (ms)"])) > 40
    chosen = found.probabilities["fraud"][:, 0] >= predictor.metrics["validation"]["fraud/threshold"]
    assert (found.predictions["fraud"] == "fraud").tolist() == chosen.tolist()
    assert (chosen != (found.probabilities["fraud"][:, 0] > 0.5)).any()


def test_test_scores_are_those_of_the_written_predictions_at_their_weights(trained):
    predictor, path, frame, _ = trained
    predict(predictor.path, path, Path("out.csv"), keep=["id", "w"])
    assert list(read_csv("out.csv")[0]) == [
        *("id", "prediction_fraud", "p_fraud_fraud", "p_fraud_legit", "prediction_due (ms)", "prediction_tags"),
        *("p_tags_a", "p_tags_b", "p_tags_c", "prediction_place_0", "prediction_place_1", "photo", "input_id", "w"),
    ]
    with pytest.raises(reshuffle.UserError, match='"place" holds lists, and --keep'):
        predictor.predict(path, keep="place")
    out = pd.read_csv("out.csv", keep_default_na=False)
    assert out.input_id.tolist() == ("'" + frame.id).tolist()
    w = {"sample_weight": out.w}
    tags = [
        each.str.get_dummies().reindex(columns=list("abc"), fill_value=0) for each in (frame.tags, out.prediction_tags)
    ]
    right = {
        "fraud/recall": sk.recall_score(frame.fraud, out.prediction_fraud, pos_label="fraud", **w),
        "fraud/accuracy": sk.accuracy_score(frame.fraud, out.prediction_fraud, **w),
        "fraud/pr_auc": sk.average_precision_score(frame.fraud == "fraud", out.p_fraud_fraud, **w),
        "due (ms)/mae": sk.mean_absolute_error(frame["due (ms)"], out["prediction_due (ms)"], **w),
        "tags/f1": sk.f1_score(*tags, average="macro", zero_division=0, **w),
        "place/r2": sk.r2_score(np.stack(frame.place), out[["prediction_place_0", "prediction_place_1"]], **w),
    }
    for scores in (predictor.metrics["test"], predictor.evaluate(path)):
        assert {name: scores[name] for name in right} == pytest.approx(right, rel=1e-4)


def test_evaluate_reports_and_draws_each_target(trained, capsys):
    predictor, *_ = trained
    evaluate(predictor.path, None)
    order(run=predictor.path)
    output = capsys.readouterr().out
    for words in ('weighed by "w"', 'The positive class is "fraud". It is predicted from', "Label tags:", "Verified"):
        assert words in output
    [log] = (predictor.path / "tensorboard/reports").iterdir()
    for tag in ("fraud/roc_and_pr", "tags/roc_and_pr", "place/predicted_against_true"):
        assert f"evaluate/test/{tag}".encode() in log.read_bytes()


def test_mostly_unseen_and_empty_columns_are_named(trained, caplog):
    predictor, path, frame, _ = trained
    new = path.with_name("new.parquet")
    frame.assign(shop="elsewhere", x=np.nan, body="words unheard of", title="").to_parquet(new)
    predictor.read(path)
    assert not caplog.messages
    predictor.read(new)
    assert caplog.messages == [
        "Note: The values of these columns are mostly empty: x (100%), title (100%).",
        "Note: The values of these columns are mostly unseen in training: shop (100%), body (100%).",
    ]


def test_the_order_log_tells_large_labels_apart(capsys):
    frame, _ = mixed_table()
    config = Path(write_config(data={"path": "t.parquet", "label": "due (ms)", "features": ["x"]}))
    order(config=config, epochs=1, step=0, as_json=True)
    batch = json.loads(capsys.readouterr().out)
    assert batch["labels"] == frame["due (ms)"][batch["ids"]].tolist()
    order(config=config, epochs=1)
    assert "h: 17600000000" in capsys.readouterr().out


def test_the_summary_names_each_task_and_the_positive_class():
    mixed_table()
    lines = "\n".join(summarise(module(**DATA, task={"tags": "multilabel"})))
    assert "Label due (ms): regression (inferred" in lines
    assert "Label tags: multilabel, 3 classes\n" in lines
    assert 'The positive class is "fraud"' in lines
    assert "tags: a (" in lines
    assert module(**DATA, positive="Legit").spec.targets[0].positive == 1
    for wrong, words in (("other", "is none of fraud, legit"), ({"tags": "a"}, '"tags" is multilabel')):
        with pytest.raises(reshuffle.UserError, match=words):
            _ = module(**DATA, positive=wrong).spec
