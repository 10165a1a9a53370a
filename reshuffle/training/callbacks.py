"""Keras's callbacks, called as `fit` calls them, with state that a checkpoint can hold."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import keras
import numpy as np

from reshuffle.data.types import Array
from reshuffle.errors import UserError
from reshuffle.files import write_atomically
from reshuffle.keras_objects import find_class, instantiate
from reshuffle.training.config import TrainConfig
from reshuffle.training.listener import Scores

T = TypeVar("T")
_WRITERS = (keras.callbacks.CSVLogger, keras.callbacks.ModelCheckpoint, keras.callbacks.TensorBoard)
_STEP_HOOKS = ("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end")


class Callbacks:
    """Those of the config, and then the `given` objects. Those that write files run on one worker only."""

    def __init__(self, config: TrainConfig, given: Sequence[Any], model: Any, steps: int, *, writes: bool) -> None:
        named = {}
        for number, each in enumerate(config.callbacks):
            kind = find_class(keras.callbacks, each, "train.callbacks")
            _refuse_clash(kind, config)
            named[str(number)] = instantiate(kind, each, "train.callbacks")
        for number, callback in enumerate(keras.tree.flatten(given or [])):
            if not isinstance(callback, keras.callbacks.Callback):
                raise UserError(f"callbacks: must be Keras callback objects, but one is {callback!r:.80}.")
            _refuse_clash(type(callback), config)
            named[f"{type(callback).__name__}-{number}"] = callback
        self.watches_steps = any(map(_watches_steps, named.values()))
        """Whether steps must be taken one per call, so that a batch hook sees each."""
        self._named = {name: each for name, each in named.items() if writes or not isinstance(each, _WRITERS)}
        self._loggers = [each for each in self._named.values() if isinstance(each, keras.callbacks.CSVLogger)]
        self._model = model
        callbacks = list(self._named.values())
        self.hooks = keras.callbacks.CallbackList(callbacks, model=model, epochs=config.epochs, steps=steps, verbose=0)

    @property
    def stopping(self) -> bool:
        return bool(self._model.stop_training)

    def start(self, state: Mapping[str, Array], replayed: range, *, resumed: bool) -> None:
        """Call `on_train_begin`, and then restore what it resets. The `replayed` epochs have been logged before."""
        self._model.stop_training = False
        appending = [logger.append for logger in self._loggers]
        for logger in self._loggers:
            _drop_rows(Path(logger.filename), logger.sep, replayed)
            logger.append |= resumed
        self.hooks.on_train_begin()
        for logger, append in zip(self._loggers, appending, strict=True):
            logger.append = append
        for key, value in state.items():
            owner, name, *place = key.split(".")
            if callback := self._named.get(owner):
                before = getattr(callback, name) if place and place != ["0"] else ()
                setattr(callback, name, [*before, value] if place else value.item())

    def validating(self, outputs: Iterable[T], score: Callable[[Iterable[T]], Scores]) -> Scores:
        """Return `score(outputs)`, between the `on_test_*` hooks."""
        self.hooks.on_test_begin()
        if any(_overrides(each, "on_test_batch_begin", "on_test_batch_end") for each in self._named.values()):
            outputs = list(outputs)
            for number in range(len(outputs)):
                self.hooks.on_test_batch_begin(number)
                self.hooks.on_test_batch_end(number, score(outputs[: number + 1]))
        scores = score(outputs)
        self.hooks.on_test_end(scores)
        return scores

    def state(self) -> dict[str, Array]:
        """Return each callback's numbers, and its lists of arrays, such as EarlyStopping's best weights."""
        state = {}
        for owner, callback in self._named.items():
            settings = inspect.signature(type(callback)).parameters
            for name, value in vars(callback).items():
                if name in settings:  # not state, and Keras changes some again when it first uses them
                    continue
                if isinstance(value, int | float | np.number) and not isinstance(value, bool):
                    state[f"{owner}.{name}"] = np.array(value)
                elif isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
                    state |= {f"{owner}.{name}.{place}": item for place, item in enumerate(value)}
        return state

    def close(self) -> None:
        """Close the loggers' files, which an interrupted run would leave open."""
        for logger in self._loggers:
            if logger.csv_file:
                logger.csv_file.close()


def _refuse_clash(kind: Any, config: TrainConfig) -> None:
    if kind is keras.callbacks.BackupAndRestore:
        raise UserError("train.callbacks: BackupAndRestore is not needed. The same --run-dir resumes exactly.")
    if kind is keras.callbacks.ReduceLROnPlateau and config.schedule.name == "cosine":
        raise UserError("train.callbacks: ReduceLROnPlateau cannot change a cosine schedule's rate. Remove one.")


def _overrides(callback: Any, *hooks: str) -> bool:
    base = keras.callbacks.Callback
    return any(getattr(getattr(callback, hook), "__func__", None) is not getattr(base, hook) for hook in hooks)


def _watches_steps(callback: Any) -> bool:
    if type(callback) in (keras.callbacks.ModelCheckpoint, keras.callbacks.TensorBoard):
        return bool(getattr(callback, "save_freq", getattr(callback, "update_freq", None)) != "epoch")
    return type(callback) is not keras.callbacks.TerminateOnNaN and _overrides(callback, *_STEP_HOOKS)


def _drop_rows(path: Path, separator: str, epochs: range) -> None:
    """Take the rows of `epochs` off the end of a CSVLogger's file, with any half of a row."""
    if not (epochs and path.is_file()):
        return
    rows = [row for row in path.read_bytes().splitlines(keepends=True) if row.endswith(b"\n")]
    for epoch in reversed(epochs):
        if rows and rows[-1].startswith(f"{epoch}{separator}".encode()):
            rows.pop()
    write_atomically(path, b"".join(rows))
