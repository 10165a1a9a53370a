"""What `evaluate` adds to the model's scores: each class's own, and what no model at all would get."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from reshuffle.data.examples import Examples
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.data.schema import Array

if TYPE_CHECKING:
    from reshuffle.training.scoring import Outputs


class Assessment:
    def __init__(self, examples: Examples, preprocessing: Preprocessing) -> None:
        self._examples, self._preprocessing = examples, preprocessing
        self.confusion: Counter[tuple[int, int]] = Counter()
        """By true class and predicted class."""
        self._sums: dict[str, Array] = {}

    def watching(self, found: Iterable["Outputs"]) -> Iterator["Outputs"]:
        """Pass `found` on, and take note of it."""
        for outputs in found:
            labels = outputs.labels[outputs.known]
            if self._preprocessing.classes is not None:
                pairs = labels.astype(np.int64) << 32 | outputs.values[outputs.known].argmax(axis=1)
                cells, counts = np.unique(pairs, return_counts=True)
                self.confusion.update(
                    {divmod(cell, 1 << 32): n for cell, n in zip(cells.tolist(), counts.tolist(), strict=True)}
                )
            for name, guesses in self._guesses(outputs).items():
                errors = np.abs(labels - guesses[outputs.known].astype(np.float64))
                errors = errors[~np.isnan(errors)]
                sums = np.array([len(errors), (errors == 0).sum(), errors.sum(), errors @ errors])
                self._sums[name] = self._sums.get(name, 0) + sums
            yield outputs

    def _guesses(self, outputs: "Outputs") -> dict[str, Array]:
        learnt, examples = self._preprocessing.targets[0], self._examples
        if not learnt.classes:
            guesses = {"always the training mean": np.full(len(outputs.index), learnt.mean[0])}
        else:
            commonest = int(np.argmax(learnt.class_counts))
            guesses = {f'always "{learnt.classes[commonest]}"': np.full(len(outputs.index), commonest)}
        if examples.config.horizon and examples.first_target:
            last = (examples.window or np.take(examples.extents, outputs.index)) - 1
            now = examples.starts[outputs.index] + (outputs.step if examples.config.labels_each else last)
            guesses["the same as the last row"] = examples.first_target.summary[now]
        return guesses

    def baselines(self) -> dict[str, dict[str, float]]:
        """Return the scores of the trivial ways to predict, by name."""
        scores = {}
        for name, (count, right, absolute, squared) in self._sums.items():
            if count and self._preprocessing.classes is not None:
                scores[name] = {"accuracy": right / count}
            elif count:
                scores[name] = {"mae": absolute / count, "rmse": (squared / count) ** 0.5}
        return scores

    def per_class(self) -> Array:
        """Return a row a class: precision, recall, F1 and the number of examples. NaN where undefined."""
        right, true, predicted = np.zeros((3, len(self._preprocessing.classes or ())))
        for (label, guess), count in self.confusion.items():
            true[label] += count
            predicted[guess] += count
            right[label] += count * (label == guess)
        with np.errstate(invalid="ignore"):
            return np.stack([right / predicted, right / true, 2 * right / (true + predicted), true], axis=1)
