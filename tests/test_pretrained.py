"""`model.backbone`, on tiny presets that are made here. `.ci/pretrained` runs these where KerasHub is installed."""

import logging
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import reshuffle
from reshuffle import DataModule, Predictor, UserError
from tests.tools import blobs, flat, ids_of, read_csv, write_config, write_csv

needs_hub = pytest.mark.skipif(not find_spec("keras_hub"), reason="needs the pretrained extra: see .ci/pretrained")
WORDS = ["red", "green", "blue", "the", "a", "very", "thing", "##s", ",", "!"]
SCALE, OFFSET = [0.02, 0.01, 0.015], [-2.0, -1.0, -1.5]


@pytest.fixture(scope="module")
def presets(tmp_path_factory):
    import keras
    from keras_hub import layers, models, tokenizers

    folder = tmp_path_factory.mktemp("presets")
    keras.utils.set_random_seed(0)
    stacks = {"stackwise_num_filters": [64], "stackwise_num_blocks": [1], "stackwise_num_strides": [1]}
    resnet = models.ResNetBackbone([64], [3], **stacks, block_type="basic_block")
    converter = layers.ResNetImageConverter(image_size=(16, 16), scale=SCALE, offset=OFFSET, interpolation="bicubic")
    vocabulary = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    sizes = {"num_layers": 1, "num_heads": 2, "hidden_dim": 16, "intermediate_dim": 16, "max_sequence_length": 10}
    bert = models.BertTextEmbedder(
        models.BertBackbone(len(vocabulary), **sizes),
        models.BertTextEmbedderPreprocessor(tokenizers.BertTokenizer(vocabulary, lowercase=True), sequence_length=10),
        pooling_mode="max",
    )
    tokenizer = tokenizers.DistilBertTokenizer(vocabulary)
    distilled = [
        models.DistilBertBackbone(len(vocabulary), **sizes),
        models.DistilBertTextClassifierPreprocessor(tokenizer, sequence_length=10),
    ]
    for name, parts in {"resnet": [resnet, converter], "bert": [bert], "distilbert": distilled}.items():
        for part in parts:
            part.save_to_preset(str(folder / name))
    return folder


def image_config(presets, **model):
    """A table of images that are twice as wide as high. The class is the colour, and the edges are noise."""
    rng, names = np.random.default_rng(0), [f"{number}.png" for number in range(30)]
    for number, name in enumerate(names):
        pixels = rng.integers(0, 256, (16, 32, 3), np.uint8)
        pixels[:, 8:24] //= 4
        pixels[:, 8:24, number % 3] += 150
        Image.fromarray(pixels).save(name)
    path = write_csv("images.csv", file=names, size=rng.normal(size=30), y=[WORDS[n % 3] for n in range(30)])
    shutil.copytree(presets / "resnet", "preset", dirs_exist_ok=True)
    data = {"path": path, "image": "file", "label": "y", "batch_size": 8}
    return {"data": data, "model": {"backbone": "preset"} | model, "train": {"epochs": 2}}


def text_config(presets, name="bert", **model):
    texts = [f"{'very ' * (n // 3)}{WORDS[n % 3]} things{'!' * (n % 2)}" for n in range(27)] + ["", "RED, ünknown 猫"]
    path = write_csv("texts.csv", text=texts, y=[WORDS[n % 3] for n in range(29)])
    shutil.copytree(presets / name, "preset", dirs_exist_ok=True)
    data = {"path": path, "text": "text", "label": "y", "batch_size": 8, "bucket_by_length": False}
    return {"data": data, "model": {"backbone": "preset"} | model, "train": {"epochs": 2}}, texts


def stored_features(config, name):
    data = DataModule.from_config(config)
    store = data.stores["train"]
    return store.take(np.arange(len(store)), next(x for x in store.schema.fields if x.name == name)).array


def standardised(vectors):
    vectors = np.asarray(vectors)
    return (vectors - vectors.mean(1, keepdims=True)) / vectors.std(1, keepdims=True)


def served(run, **raw):
    import tensorflow as tf

    saved = tf.saved_model.load(str(Predictor(run).export(f"{run}-saved")))
    return saved.serve({name: tf.constant(values) for name, values in raw.items()})["probabilities"].numpy()


def probabilities(run, path):
    table = Predictor(run).predict(path).to_pandas()
    return table[[name for name in table if name.startswith("p_")]].to_numpy()


def forget_the_preset():
    shutil.rmtree("preset")
    shutil.rmtree("records")


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(UserError, match=r'needs KerasHub.*pip install -e "\.\[pretrained\]"'):
        DataModule.from_config({"data": {"path": blobs(), "label": "y"}, "model": {"backbone": "resnet_18_imagenet"}})


@pytest.mark.parametrize(
    ("data", "model", "message"),
    [
        ({}, {"freeze": False}, "model.freeze: applies only with model.backbone"),
        ({}, {"backbone": "b", "augment": ["RandomFlip"]}, "model.augment: needs model.freeze: false"),
        ({}, {"backbone": "b", "name": "cnn"}, "model.name: cnn cannot read a backbone's features"),
        ({"sequence": {"window": 2}}, {"backbone": "b"}, "model.backbone: cannot be used with data.sequence"),
        ({"backbone": "b"}, {}, "data.backbone: belongs in the model section"),
    ],
)
def test_keys_that_do_not_fit_a_backbone_are_refused(data, model, message):
    with pytest.raises(UserError, match=message):
        reshuffle.load_config({"data": {"path": "x", "label": "y"} | data, "model": model})


def test_a_folder_is_relative_to_the_config_and_a_preset_is_left_as_it_is():
    Path("configs/mine").mkdir(parents=True)
    for name, meant in {"mine": str(Path("configs/mine").resolve()), "hf://a/b": "hf://a/b", "bert": "bert"}.items():
        path = write_config("configs/c.yaml", data={"path": "x", "label": "y"}, model={"backbone": name})
        assert reshuffle.load_config(path).model.backbone == meant


@needs_hub
def test_image_features_are_what_the_preset_gives_and_are_computed_once(presets, caplog):
    from keras_hub import layers, models

    config = image_config(presets)
    images = np.stack([Image.open(f"{number}.png") for number in range(30)]).astype("float32")
    maps = models.Backbone.from_preset("preset")(layers.ImageConverter.from_preset("preset")(images))
    with caplog.at_level(logging.WARNING):
        assert np.allclose(stored_features(config, "pixels"), standardised(np.mean(maps, (1, 2))), atol=1e-3)
        assert "Computing features: 16 so far" in caplog.text
        caplog.clear()
        assert DataModule.from_config(config | {"seed": 1}).stores["train"].built == 0
        assert not caplog.text

    before, backbone = stored_features(config, "pixels"), models.Backbone.from_preset("preset")
    backbone.weights[0].assign(-backbone.weights[0])
    backbone.save_to_preset("preset")
    assert not np.allclose(stored_features(config, "pixels"), before, atol=0.1)


@needs_hub
def test_text_features_are_what_the_preset_gives(presets):
    from keras_hub import models

    config, texts = text_config(presets)
    expected = models.TextEmbedder.from_preset("preset").predict(texts, verbose=0)
    assert np.allclose(stored_features(config, "tokens"), standardised(expected), atol=1e-3)


@needs_hub
def test_grey_arrays_are_resized_for_the_backbone(presets):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 9, 9), np.uint8)
    config = {"data": {"label": "y"}, "model": {"backbone": str(presets / "resnet")}, "train": {"epochs": 1}}
    run = reshuffle.train(config, data={"x": pixels, "y": np.arange(20) % 2}, run_dir="run", quiet=True)
    assert [(part.kind, part.shape) for part in run.spec.inputs] == [("numbers", (64,))]
    assert np.allclose(served("run", x=pixels), probabilities("run", {"x": pixels}), atol=1e-4)


@needs_hub
def test_a_backbone_that_does_not_suit_or_exist_is_refused(presets):
    config, _ = text_config(presets)
    with pytest.raises(UserError, match=r"reads images, and this data has none"):
        DataModule.from_config(config | {"model": {"backbone": str(presets / "resnet")}})
    with pytest.raises(UserError, match=r"model.backbone: .*nowhere cannot be used"):
        DataModule.from_config(config | {"model": {"backbone": "./nowhere"}})


@needs_hub
def test_images_train_frozen_then_fine_tune_and_each_run_stands_alone(presets):
    config = image_config(presets)
    frozen = reshuffle.train(config, run_dir="frozen", quiet=True)
    forget_the_preset()
    tuning = {"data": config["data"], "model": {"freeze": False}}
    still = reshuffle.train(
        tuning | {"train": {"init_from": "frozen", "epochs": 1, "learning_rate": 1e-12}}, run_dir="still", quiet=True
    )
    # The same split, head and statistics: a stage that learns nothing scores as the one before it.
    assert still.metrics["validation"]["loss"] == pytest.approx(frozen.metrics["validation"]["loss"], rel=1e-3)

    tuning["model"]["augment"] = ["RandomFlip"]
    tuned = reshuffle.train(tuning | {"train": {"init_from": "frozen", "epochs": 2}}, run_dir="tuned", quiet=True)
    first = [run.scorers[0].model.weights[0] for run in (still, tuned)]
    assert len(first[0].shape) == 4
    assert not np.allclose(*first, atol=1e-6)
    with pytest.raises(UserError, match=r"model.freeze: must be false"):
        reshuffle.train(tuning | {"model": {"freeze": True}, "train": {"init_from": "tuned"}}, quiet=True)

    shutil.rmtree("records")
    images = np.stack([Image.open(f"{number}.png") for number in range(30)])
    sizes = np.loadtxt("images.csv", delimiter=",", skiprows=1, usecols=1, dtype="float32")
    for run in ("frozen", "tuned"):
        moved = shutil.move(run, f"moved-{run}")
        assert np.allclose(served(moved, file=images, size=sizes), probabilities(moved, "images.csv"), atol=1e-3)

    Path("moved-frozen/backbone/model.weights.h5").write_bytes(b"")
    shutil.move("moved-frozen", "damaged")
    with pytest.raises(UserError, match="the backbone is missing or damaged"):
        Predictor("damaged").predict("images.csv")


@needs_hub
@pytest.mark.parametrize("name", ["bert", "distilbert"])
def test_texts_train_frozen_then_fine_tune_and_each_run_stands_alone(presets, name):
    config, texts = text_config(presets, name)
    frozen = reshuffle.train(config, run_dir="frozen", quiet=True)
    forget_the_preset()
    train = {"init_from": "frozen", "epochs": 1, "learning_rate": 1e-12}
    still = reshuffle.train(config | {"model": {"freeze": False}, "train": train}, run_dir="still", quiet=True)
    assert flat(ids_of(still.folder.open_data(), "validation")) == flat(ids_of(frozen.folder.open_data(), "validation"))
    expected = probabilities("frozen", "texts.csv")
    for found in (probabilities("still", "texts.csv"), served("frozen", text=texts), served("still", text=texts)):
        assert np.allclose(found, expected, atol=1e-3)


@needs_hub
def test_fine_tuning_resumes_exactly_on_each_backend(presets, each_backend):
    config, _ = text_config(presets, freeze=False)
    path = write_config(**config)
    each_backend.train(path, run="whole")
    each_backend.train(path, "train.epochs=1", run="halves")
    forget_the_preset()
    each_backend.train(path, run="halves")
    assert Predictor("halves").metrics["weights_digest"] == Predictor("whole").metrics["weights_digest"]


@needs_hub
@pytest.mark.skipif(not os.environ.get("RESHUFFLE_DOWNLOAD"), reason="RESHUFFLE_DOWNLOAD is not set")
def test_a_downloaded_preset_learns_and_then_predicts_with_no_hub():
    texts = [f"{start} {thing}" for start in ("I like", "Buy a", "Look, a", "One more") for thing in ("dog", "car")]
    config = {
        "data": {
            "path": write_csv("t.csv", text=texts * 4, y=["animal", "vehicle"] * 16),
            "text": "text",
            "label": "y",
        },
        "model": {"backbone": "hf://sentence-transformers/all-MiniLM-L6-v2"},
    }
    reshuffle.train(config, run_dir="run", quiet=True)
    shutil.rmtree("records")
    write_csv("new.csv", text=["a puppy", "the truck"])
    command = [sys.executable, "-m", "reshuffle", "predict", "--run", "run", "--data", "new.csv", "--output", "out.csv"]
    subprocess.run(command, env=os.environ | {"HF_HUB_OFFLINE": "1", "HF_HOME": "empty"}, check=True)
    assert [row["prediction"] for row in read_csv("out.csv")] == ["animal", "vehicle"]
