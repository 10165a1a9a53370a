"""The Keras callbacks of the config, with state that a checkpoint can hold."""

import inspect
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from reshuffle.data.schema import Array
from reshuffle.errors import UserError
from reshuffle.keras_objects import find_class, instantiate
from reshuffle.training.config import TrainConfig

_WRITERS = (keras.callbacks.CSVLogger, keras.callbacks.ModelCheckpoint, keras.callbacks.TensorBoard)


def make_callbacks(config: TrainConfig, model: Any, steps: int, *, writes: bool, resumed: bool) -> Any:
    """Return a `CallbackList`. Those that write files run on one worker only."""
    callbacks = []
    for named in config.callbacks:
        kind = find_class(keras.callbacks, named, "train.callbacks")
        if kind is keras.callbacks.BackupAndRestore:
            raise UserError("train.callbacks: BackupAndRestore is not needed. The same --run-dir resumes exactly.")
        if kind is keras.callbacks.ReduceLROnPlateau and config.schedule.name == "cosine":
            raise UserError("train.callbacks: ReduceLROnPlateau cannot change a cosine schedule's rate. Remove one.")
        defaults = {"append": resumed} if kind is keras.callbacks.CSVLogger else {}
        callbacks.append(
            instantiate(kind, named, "train.callbacks", **defaults)
            if writes or kind not in _WRITERS
            else keras.callbacks.Callback()
        )
    return keras.callbacks.CallbackList(callbacks, model=model, epochs=config.epochs, steps=steps, verbose=0)


def callback_state(callbacks: Any) -> dict[str, Array]:
    """Return each callback's numbers, and its lists of arrays, such as EarlyStopping's best weights."""
    state = {}
    for number, callback in enumerate(callbacks.callbacks):
        settings = inspect.signature(type(callback)).parameters
        for name, value in vars(callback).items():
            if name in settings:  # not state, and Keras changes some again when it first uses them
                continue
            if isinstance(value, int | float | np.number) and not isinstance(value, bool):
                state[f"{number}.{name}"] = np.array(value)
            elif isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
                state |= {f"{number}.{name}.{place}": item for place, item in enumerate(value)}
    return state


def restore_callbacks(callbacks: Any, state: Mapping[str, Array]) -> None:
    """Call after `on_train_begin`, which resets what this restores."""
    for key, value in state.items():
        number, name, *place = key.split(".")
        callback = callbacks.callbacks[int(number)]
        if not place:
            setattr(callback, name, value.item())
        else:
            setattr(callback, name, [*(getattr(callback, name) if place != ["0"] else ()), value])
