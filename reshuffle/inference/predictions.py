"""What `predict` gives: a model's outputs, in the words and units of the training data."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from reshuffle.data.examples.classes import as_json
from reshuffle.data.types import Array, Ids
from reshuffle.spec import TargetSpec, unwrapped
from reshuffle.training.held_out import decide


@dataclass(frozen=True)
class Predictions:
    """One row per example or, under `labels: each` or in a forecast, per step."""

    ids: Ids
    """Each example's position in the given data."""
    steps: Ids
    """Under `labels: each`, the step within the example; in a forecast, among those predicted. Otherwise 0."""
    outputs: dict[str, Array]
    """By target, what the model gave."""
    beside: dict[str, Array]
    """The columns that say what each row is of, such as `step`, `file` and those that were kept."""
    targets: tuple[TargetSpec, ...]
    thresholds: dict[str, float]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        arrays: dict[str, Any] = {}
        for name in ("ids", "steps"):
            arrays[name] = np.concatenate([getattr(part, name) for part in parts])
        for name in ("outputs", "beside"):
            groups = [getattr(part, name) for part in parts]
            arrays[name] = {key: np.concatenate([group[key] for group in groups]) for key in groups[0]}
        return replace(parts[0], **arrays)

    @property
    def predictions(self) -> Any:
        """Labels as the training data spells them, or values in the label's units. With several targets, a dict."""
        return unwrapped({target.name: self._predicted(target) for target in self.targets})

    @property
    def probabilities(self) -> Any:
        """A column for each of `classes`, or None for regression. With several targets, a dict."""
        return unwrapped({x.name: self.outputs[x.name] if x.classes else None for x in self.targets})

    @property
    def classes(self) -> Any:
        return unwrapped({target.name: target.classes or None for target in self.targets})

    def _predicted(self, target: TargetSpec) -> Array:
        values = self.outputs[target.name]
        if target.task == "regression":
            values = values + np.array(target.offset, np.float64) if any(target.offset) else values
            return values if target.shape else values[:, 0]
        chosen = decide(target, values, self.thresholds.get(target.name))
        if target.task == "classification":
            return np.array(as_json(target.classes), object).take(chosen)
        sets, places = np.unique(chosen, axis=0, return_inverse=True)
        names = np.array(target.classes, object)
        return np.array(["|".join(names[each]) for each in sets], object).take(places.ravel())

    def columns(self) -> dict[str, Array]:
        """Return the columns that `reshuffle predict` writes, by name."""
        named = [("id", self.ids)]
        for target in self.targets:
            suffix, predicted = f"_{target.name}" * (len(self.targets) > 1), self._predicted(target)
            if predicted.ndim > 1:
                places = np.ascontiguousarray(predicted.reshape(len(predicted), -1).T)
                named += [(f"prediction{suffix}_{number}", values) for number, values in enumerate(places)]
            else:
                named.append((f"prediction{suffix}", predicted))
            if target.classes:
                names = (f"p{suffix}_{name}" for name in target.classes)
                named += zip(names, np.ascontiguousarray(self.outputs[target.name].T), strict=True)
        columns: dict[str, Array] = {}
        for name, values in [*named, *self.beside.items()]:
            columns[free_name(name, columns)] = values
        return columns

    def to_pandas(self) -> Any:
        return pa.table(self.columns()).to_pandas()


def free_name(name: str, columns: dict[str, Array]) -> str:
    """Return `name` or, if that is taken, as the input's own `id` is, `input_NAME`."""
    while name in columns:
        name = f"input_{name}"
    return name
