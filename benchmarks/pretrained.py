"""Pretrained backbones on real data. It needs the `pretrained` extra, scikit-learn, and RESHUFFLE_REAL_DATA.

`python -m benchmarks.pretrained [flowers] [banking] [speed] [--seeds N]` prints the rows of docs/pretrained.md.
"""

import argparse
import os
from collections.abc import Iterator
from contextlib import chdir
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

import numpy as np

import reshuffle
from benchmarks.measuring import ROOT, Row, process_seconds, python
from reshuffle.cli.process import set_up_training
from reshuffle.yaml_text import format_yaml

DATA = Path(os.environ.get("RESHUFFLE_REAL_DATA", ".")).absolute()
RESNET, MINILM = "hf://timm/resnet18.a1_in1k", "hf://sentence-transformers/all-MiniLM-L6-v2"
FLOWERS = {"format": "images", "path": str(DATA / "images/flowers")}

# As in Keras's guide to transfer learning: a frozen base under a new layer, and `fit` on a cached dataset.
USUAL_SCRIPT = """
import sys, keras, keras_hub
preset, folder = sys.argv[1:]
splits = keras.utils.image_dataset_from_directory(
    folder, image_size=(224, 224), crop_to_aspect_ratio=True, validation_split=0.2, subset="both", seed=0
)
convert = keras_hub.layers.ImageConverter.from_preset(preset)
train, validation = (each.map(lambda x, y: (convert(x), y)).cache().prefetch(2) for each in splits)
base = keras_hub.models.Backbone.from_preset(preset)
base.trainable = False
inputs = keras.Input((224, 224, 3))
features = keras.layers.GlobalAveragePooling2D()(base(inputs, training=False))
model = keras.Model(inputs, keras.layers.Dense(len(splits[0].class_names), activation="softmax")(features))
model.compile("adam", "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(train, validation_data=validation, epochs=10, verbose=2)
"""


def accuracies(data: dict[str, Any], backbone: str, split: str, seeds: int) -> tuple[float, float]:
    """Return the defaults' mean accuracy, and that of a logistic regression on the same features."""
    from sklearn.linear_model import LogisticRegression

    config = {"data": data, "model": {"backbone": backbone}}
    runs = [
        reshuffle.train(config | {"seed": seed}, run_dir=mkdtemp(dir="."), quiet=True, set_up=set_up_training)
        for seed in range(seeds)
    ]
    module = reshuffle.DataModule.from_config(config)

    def arrays(name: str) -> tuple[Any, Any]:
        batches = list(module.batches(name))
        return np.concatenate([x.inputs for x in batches]), np.concatenate([x.labels for x in batches])

    peer = LogisticRegression(C=0.1, max_iter=1000).fit(*arrays("train")).score(*arrays(split))
    return mean(run.metrics[split]["accuracy"] for run in runs), peer


def scored(work: str, ours: float, peer: float, target: float) -> str:
    return f"| {work} | {ours:.1%} | {peer:.1%} | {target:.0%}{' **missed**' * (ours < target)} |"


def flowers(seeds: int) -> Iterator[str]:
    yield scored("flowers, the 80 validation images", *accuracies(FLOWERS, RESNET, "validation", seeds), 0.86)
    splits = [{"test": 0.2, "seed": seed} for seed in range(10)]
    ours, peer = zip(*(accuracies(FLOWERS | {"split": x}, RESNET, "test", seeds) for x in splits), strict=True)
    yield scored("flowers, 80 test images in each of ten splits", mean(ours), mean(peer), 0.86)


def banking(seeds: int) -> Iterator[str]:
    files = {key: str(DATA / f"text/banking77-{name}.csv") for key, name in [("path", "train"), ("test_path", "test")]}
    data = files | {"text": "text", "label": "category"}
    yield scored("banking77, the test file", *accuracies(data, MINILM, "test", seeds), 0.91)


def speed(_: int) -> Iterator[Row]:
    """Whole commands, once each, with the preset downloaded already."""
    config = {"data": FLOWERS | {"records_dir": "timed"}, "model": {"backbone": RESNET}, "train": {"epochs": 10}}
    Path("flowers.yaml").write_text(format_yaml(config), encoding="utf-8")
    python("-c", f"import keras_hub; keras_hub.models.Backbone.from_preset({RESNET!r})")
    theirs = process_seconds("-c", USUAL_SCRIPT, RESNET, FLOWERS["path"])
    for work in ("computing the features", "with the features stored"):
        ours = process_seconds("-m", "reshuffle", "train", "--config", "flowers.yaml")
        yield Row(f"ten epochs of flowers, {work}", ours, "a frozen base under `fit`", theirs, "s", 5)


def main() -> None:
    groups = {group.__name__: group for group in (flowers, banking, speed)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=", ".join(groups))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    os.environ |= {"PYTHONPATH": str(ROOT), "TF_ENABLE_ONEDNN_OPTS": "1"}  # as `train` sets it, for the peer too
    with TemporaryDirectory(prefix="benchmark-", dir=".") as folder, chdir(folder):
        for name in arguments.groups or groups:
            for row in groups[name](arguments.seeds):
                print(row, flush=True)


if __name__ == "__main__":
    main()
