"""The plain Keras scripts that do what the bundled configs and `predict` do: `plain.py NAME`."""

import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from keras import layers

SAMPLES = Path(__file__).parent.parent / "configs" / "samples"


def fit(
    body: list[Any], x: Any, y: Any, rate: float, loss: str = "sparse_categorical_crossentropy", **options: Any
) -> None:
    """Train as the template does: with validation, TensorBoard's curves, and the best model saved."""
    model, mixed = keras.Sequential([keras.Input(x.shape[1:]), *body]), np.random.default_rng(0).permutation(len(x))
    model.compile(keras.optimizers.Adam(rate), loss, metrics=["mae" if loss == "mse" else "accuracy"])
    callbacks = [
        keras.callbacks.TensorBoard("logs"),
        keras.callbacks.ModelCheckpoint("plain.keras", save_best_only=True),
    ]
    model.fit(x[mixed], y[mixed], validation_split=0.2, callbacks=callbacks, verbose=2, **options)


def standardised(x: Any) -> Any:
    return ((x - x.mean()) / x.std()).fillna(0).to_numpy("float32")


def penguins() -> None:
    table = pd.read_csv(SAMPLES / "penguins.csv")
    y, x = table.pop("species").factorize()[0], standardised(pd.get_dummies(table, dtype=float))
    fit([layers.Dense(128, "relu"), layers.Dense(64, "relu"), layers.Dense(3, "softmax")], x, y, 1e-3, epochs=10)


def digits() -> None:
    arrays = np.load(SAMPLES / "digits.npz")
    body = [
        layers.RandomRotation(0.02, fill_mode="constant"),
        layers.Conv2D(32, 3, activation="relu"),
        layers.MaxPooling2D(),
    ]
    fit(
        [*body, layers.Flatten(), layers.Dense(10, "softmax")],
        arrays["x"][..., None] / 255,
        arrays["y"],
        3e-3,
        epochs=15,
    )


def vowels() -> None:
    table = pd.read_csv(SAMPLES / "vowels.csv")
    rows, groups = standardised(table.iloc[:, 2:-1]), table.groupby("utterance")
    x = keras.utils.pad_sequences([rows[index] for index in groups.indices.values()], dtype="float32", padding="post")
    y = groups["speaker"].first().to_numpy() - 1
    fit([layers.Masking(), layers.LSTM(64), layers.Dense(9, "softmax")], x, y, 2e-3, epochs=25, batch_size=6)


def temperatures() -> None:
    series = standardised(pd.read_csv(SAMPLES / "seattle-temps.csv")["temp"])
    x, y = (series[start : start + 364 * 24].reshape(-1, 24, 1) for start in (0, 1))
    fit([layers.GRU(32, return_sequences=True), layers.Dense(1)], x, y, 1e-2, "mse", epochs=40, batch_size=8)


def predict() -> None:
    x = (pd.read_csv("new.csv").drop(columns="y").to_numpy("float32") - 0.1) * 0.9
    found = keras.models.load_model("run/model.keras").predict(x, batch_size=8192, verbose=0)
    table = pd.DataFrame(found)
    table.insert(0, "prediction", found.argmax(axis=1))
    table.to_csv("plain.csv", index_label="id")


def evaluate() -> None:
    table = pd.read_csv("new.csv")
    y, model = table.pop("y").to_numpy(), keras.models.load_model("run/model.keras")
    found = model.predict((table.to_numpy("float32") - 0.1) * 0.9, batch_size=8192, verbose=0)
    print(-np.log(found[np.arange(len(y)), y]).mean(), pd.crosstab(y, found.argmax(axis=1)))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
