"""Times an epoch of ours and of a stock `fit`, on whichever backend Keras is loaded."""

import json
import tempfile
from statistics import median
from time import perf_counter
from typing import Any, ClassVar

import keras
import numpy as np
from keras import layers

from benchmarks.measuring import python
from reshuffle import train
from reshuffle.cli.process import set_up_training
from reshuffle.config import load_config

EPOCHS = 4
MODELS: dict[str, dict[str, Any]] = {
    "mlp": {"name": "mlp", "units": [128, 64]},
    "lstm": {"name": "lstm", "units": [64]},
    "cnn": {"name": "cnn", "units": [16, 32]},
}


class Clock(keras.callbacks.Callback):
    """Times from the end of one epoch to the end of the next: all logging counts, and compiling does not."""

    ends: ClassVar[list[float]] = []

    def on_train_begin(self, logs: Any = None) -> None:
        self.ends.clear()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.ends.append(perf_counter())

    @classmethod
    def epoch_seconds(cls) -> float:
        return float(median(np.diff(cls.ends)))


def our_epoch(
    data: dict[str, Any], model: dict[str, Any], seed: int = 0, **options: Any
) -> tuple[float, dict[str, Any]]:
    """Train as `reshuffle train` does. Return examples a second, and metrics.json."""
    options = {"epochs": EPOCHS, "backend": keras.backend.backend(), "callbacks": [f"{__name__}:Clock"]} | options
    data = {"label": "y", "split": {"validation": 0}, "batch_size": 64} | data
    config = load_config({"seed": seed, "data": data, "model": model, "train": options})
    with tempfile.TemporaryDirectory(dir=".") as folder:
        metrics = train(config, run_dir=folder, quiet=True, set_up=set_up_training).metrics
    return metrics["examples"]["train"] / Clock.epoch_seconds(), metrics


def our_epoch_apart(data: dict[str, Any], model: dict[str, Any], **options: Any) -> tuple[float, dict[str, Any]]:
    """The same in a process of its own, since `train` sets TensorFlow's threads and XLA's flags for good."""
    code = (
        "import json, sys; from benchmarks.fitting import our_epoch; data, model, options = json.loads(sys.argv[1]);"
        "print(json.dumps(our_epoch(data, model, **options)))"
    )
    speed, metrics = json.loads(python("-c", code, json.dumps([data, model, options], default=str)).splitlines()[-1])
    return speed, metrics


def stock_model(name: str, shape: tuple[int, ...]) -> keras.Model:
    body = {
        "mlp": lambda: [layers.Dense(128, "relu"), layers.Dense(64, "relu")],
        "lstm": lambda: [layers.LSTM(64)],
        "cnn": lambda: [
            *(layers.Conv2D(16, 3, activation="relu"), layers.MaxPooling2D()),
            *(layers.Conv2D(32, 3, activation="relu"), layers.MaxPooling2D(), layers.Flatten()),
        ],
    }[name]
    return keras.Sequential([keras.Input(shape), *body(), layers.Dense(10, "softmax")])  # type: ignore[no-untyped-call]


def stock_epoch(model: keras.Model, count: int, inputs: dict[str, Any], epochs: int = 3, **options: Any) -> float:
    """Return examples a second. `inputs` are arguments of `fit`, and `options` of `compile`."""
    model.compile(options.pop("optimizer", "adam"), "sparse_categorical_crossentropy", metrics=["accuracy"], **options)
    model.fit(**inputs, epochs=epochs, verbose=0, callbacks=[Clock()])
    return count / Clock.epoch_seconds()
