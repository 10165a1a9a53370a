import signal
from pathlib import Path

import numpy as np
import pytest
import yaml

from reshuffle import DataModule, Predictor, load_config, train, with_recipe
from reshuffle.models.recipes import Size, choose_network, recipe_for
from reshuffle.spec import DataSpec, ForecastSpec, InputSpec, PastSpec, TargetSpec
from tests.tools import blobs, classes, metrics, module, read_csv, write_config, write_csv

ROW = InputSpec("numbers", "numbers", (3,))
TEXT = InputSpec("text", "categories", (None,), sequential=True, vocabulary=3, words=("a",))
DIGITS = InputSpec("x", "pixels", (28, 28), sequential=True)
STEPS = InputSpec("x", "numbers", (20, 3), sequential=True)


def completed(**sections):
    config = load_config({"data": {"path": blobs(), "label": "y"}} | sections)
    return with_recipe(config, DataModule(config.data))


@pytest.mark.parametrize(
    ("inputs", "keys", "network"),
    [
        ((ROW, InputSpec("categories", "categories", (2,), vocabulary=5)), {}, "tabular"),
        ((TEXT,), {}, "text"),
        ((DIGITS,), {}, "convnet"),
        ((InputSpec("x", "numbers", (28, 28), sequential=True),), {}, "convnet"),
        ((InputSpec("x", "numbers", (8, 8), sequential=True),), {"aligned": True}, "temporal"),
        ((STEPS,), {}, "temporal"),
        ((STEPS,), {"labels_each": True}, "gru"),
        ((STEPS,), {"stateful_rows": 4}, "gru"),
        ((ROW, TEXT, DIGITS), {}, "mixed"),
    ],
)
def test_the_network_follows_the_kinds_of_input(inputs, keys, network):
    assert choose_network(DataSpec(inputs, classes(2), **keys)) == network


def test_ten_million_rows_get_a_few_epochs():
    assert recipe_for("tabular", DataSpec((ROW,), classes(2)), Size(10_000_000, 9766)).train["epochs"] == 3


def test_default_augmentation_changes_no_label():
    def layers(targets):
        recipe = recipe_for("convnet", DataSpec((DIGITS,), targets), Size(1000, 32))
        return [layer["name"] for layer in recipe.model["augment"]]

    assert layers(classes(10)) == ["RandomTranslation"]
    assert layers((TargetSpec("left_edge", "regression"),)) == []


def test_a_key_that_is_set_keeps_its_meaning():
    chosen = completed()
    assert (chosen.model.name, chosen.train.optimizer.name) == ("tabular", "AdamW")
    assert chosen.train.patience
    assert completed(model={"name": "tabular"}) == chosen
    own = completed(model={"dropout": 0}, train={"epochs": 300, "optimizer": "sgd", "learning_rate": 1e-3})
    assert (own.model.name, own.model.dropout, own.train.epochs, own.train.patience) == ("tabular", 0, 300, None)
    assert (own.train.optimizer.model_dump(), own.train.learning_rate) == ({"name": "sgd"}, 1e-3)
    assert completed(train={"epochs": 300, "patience": 2}).train.patience == 2
    assert completed(train={"patience": None}).train.patience is None
    for model in ({"units": [8]}, {"name": "mlp"}):
        named = completed(model=model)
        assert (named.model.name, named.train) == ("mlp", type(named.train)())


def rare_class(path="fraud.csv"):
    rng = np.random.default_rng(0)
    a = rng.normal(size=1500).round(3)
    return write_csv(path, a=a, y=np.where(a + 1.5 * rng.normal(size=1500) > 3, "fraud", "legit"))


def test_only_a_rare_class_that_the_config_does_nothing_about_gets_a_threshold():
    data = {"path": rare_class(), "label": "y"}
    assert completed(data=data).train.threshold == "f1"
    assert completed(data=data, train={"threshold": 0.2}).train.threshold == 0.2
    for sections in (
        {"data": data | {"path": blobs("even.csv", classes=2)}},
        {"data": data | {"positive": "legit"}},
        {"data": data | {"shuffle": "balanced"}},
        {"data": data | {"split": {"validation": 0}}},
        {"model": {"name": "mlp"}},
        {"train": {"threshold": None}},
        {"train": {"class_weight": "balanced"}},
        {"train": {"monitor": "accuracy"}},
    ):
        assert completed(**{"data": data} | sections).train.threshold is None, sections


def test_by_default_a_rare_class_is_predicted_and_its_recall_is_that_of_the_predictions():
    config = {"data": {"path": rare_class(), "label": "y"}, "train": {"epochs": 3, "metrics": ["Recall"]}}
    predictor = train(config, run_dir="run", quiet=True)
    fraud = np.array([row["y"] == "fraud" for row in read_csv("fraud.csv")])
    found, scores = predictor.predict("fraud.csv"), predictor.evaluate("fraud.csv")
    assert (found.probabilities[fraud, 0] > 0.5).mean() < 0.1
    assert [scores["Recall"], scores["recall"]] == pytest.approx([(found.predictions[fraud] == "fraud").mean()] * 2)
    assert scores["recall"] > 0.2


def test_the_default_batch_size_grows_with_the_data_unless_it_is_set():
    path = blobs(count=20_000)
    assert [len(next(module(path=path, **keys).batches()).ids) for keys in ({}, {"batch_size": 32})] == [128, 32]
    assert module(path=path, shuffle="batches").config.batch_size == 32
    assert module(path=blobs("small.csv")).config.batch_size == 32


def test_quantiles_are_those_of_the_inputs_in_training():
    rng = np.random.default_rng(0)
    days = np.datetime64("2020-01-01") + np.arange(200)
    data = module(path=write_csv("t.csv", a=rng.exponential(size=200), day=days, y=np.arange(200) % 2))
    [part], fed = data.spec.inputs, np.concatenate([batch.inputs for batch in data.batches()])
    assert len(part.quantiles) == part.shape[0] > 1
    np.testing.assert_allclose(part.quantiles[0][::16], np.quantile(fed[:, 0], [0, 0.5, 1], method="lower"), atol=1e-4)


def test_a_run_writes_out_its_choice_and_trains_on_or_says_why_not(reshuffle):
    config = write_config(data={"path": blobs(), "label": "y"}, model={"name": "auto"})
    assert "Model: auto chose tabular, with AdamW" in reshuffle.train(config, "train.epochs=2")
    written = yaml.safe_load(Path("run/config.yaml").read_text())
    assert (written["model"]["name"], written["train"]["optimizer"]["use_ema"]) == ("tabular", True)
    assert "Note" not in reshuffle.train(config, "train.epochs=4")
    reshuffle.train("run/config.yaml", run="again")
    assert metrics()["weights_digest"] == metrics("again")["weights_digest"]
    assert metrics()["validation"]["loss"] < metrics()["epochs"][1]["validation"]["loss"]

    stopping = ("train.init_from=run", "train.patience=1", "train.monitor=accuracy")
    assert "Stopped early" in reshuffle.train(config, *stopping, run="stopped")
    output = reshuffle.train(config, "train.epochs=500", run="stopped")
    assert "cannot train on" in output
    assert "train.init_from" in output


def test_every_reader_resumes_exactly_and_exports_what_it_predicts(each_backend):
    import keras
    import tensorflow as tf

    rng = np.random.default_rng(0)
    y = np.arange(40) % 2
    arrays = {
        "image": rng.integers(0, 255, (40, 16, 16), np.uint8),
        "steps": rng.normal(size=(40, 5, 2)).astype("f4"),
        "size": rng.normal(y).astype("f4"),
        "note": np.where(y, "good enough", "rather bad"),
    }
    np.savez("a.npz", y=y, **arrays)
    data = {"format": "arrays", "path": "a.npz", "label": "y", "text": "note", "batch_size": 16}
    config = write_config(data=data, model={"name": "auto"}, train={"epochs": 2, "checkpoint_every": 1})
    assert "auto chose mixed" in each_backend.train(config, run="whole")
    each_backend.train(config, fault=("SIGKILL", 4), code=-signal.SIGKILL)
    assert "Resuming at epoch 1, step 1" in each_backend.train(config)
    assert metrics()["weights_digest"] == metrics("whole")["weights_digest"]
    if each_backend.backend == "jax":  # an export is always made on TensorFlow
        return

    predictor = Predictor("run")
    served = tf.saved_model.load(str(predictor.export("saved")))
    found = served.serve({name: tf.constant(values) for name, values in arrays.items()})["probabilities"]
    np.testing.assert_allclose(found, predictor.predict("a.npz").probabilities, atol=1e-5)
    assert all(
        type(layer).__module__.startswith("keras.") for layer in keras.models.load_model("run/model.keras").layers
    )


def test_a_forecaster_learns_from_the_known_future_and_exports():
    import tensorflow as tf

    rng = np.random.default_rng(0)
    offer, level = rng.integers(0, 2, 600), np.repeat([10, 1000], 300)
    sales = level * (1 + 0.5 * offer + rng.normal(0, 0.01, 600))
    cells = np.where(np.arange(600) == 50, "", sales)
    path = write_csv("t.csv", shop=np.repeat(["a", "b"], 300), t=np.arange(600) % 300, offer=offer, y=cells)
    sequence = {"id": "shop", "time": "t", "window": 12, "horizon": 1, "steps": 2, "known": ["offer"]}
    config = {
        "data": {"path": path, "label": "y", "sequence": sequence},
        "train": {"epochs": 12, "learning_rate": 0.01},
    }
    predictor = train(config, run_dir="run", quiet=True)
    assert predictor.config.model.name == "forecaster"
    assert predictor.metrics["validation"]["rmse"] < 80  # without the offers, 177 at best
    assert tf.saved_model.contains_saved_model(str(predictor.export("saved")))


@pytest.mark.parametrize("window", [10, 30])
def test_an_untrained_forecaster_fades_from_the_last_value_into_the_season(window):
    from reshuffle.models import forecaster

    forecast = ForecastSpec(1, 50, (PastSpec("y", "numbers", 0, scale=2, shift=100),), seasons=(7, 365))
    part = InputSpec("numbers", "numbers", (window, 1), sequential=True)
    model = forecaster.build(DataSpec((part,), (TargetSpec("y", "regression"),), aligned=True, forecast=forecast))
    week = np.arange(window + 50, dtype="f4") % 7
    found = (np.ravel(model(week[None, :window, None])) - 100) / 2
    assert found[0] == pytest.approx(week[window - 1], abs=1e-3)
    np.testing.assert_allclose(found[-7:], week[-7:], atol=0.1)
