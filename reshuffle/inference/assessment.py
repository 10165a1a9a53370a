"""What `evaluate` adds to the model's scores: each class's own, and what no model at all would get."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from reshuffle.data.examples import Examples
from reshuffle.inference.forecast_errors import ForecastErrors
from reshuffle.spec import TargetSpec
from reshuffle.training.held_out import Tally, decide

if TYPE_CHECKING:
    from reshuffle.training.scoring import Outputs

_OF_BASELINES = ("accuracy", "mae", "rmse", "r2")


class Assessment:
    """Of one target. Baselines are scored on the same labels, at the same weights, as the model is."""

    def __init__(self, examples: Examples, target: TargetSpec, threshold: float | None = None) -> None:
        self.target = target
        self.forecast = ForecastErrors(examples, target, threshold) if examples.config.horizon else None
        self.tally = Tally(target, threshold)
        self.confusion: Counter[tuple[int, int]] = Counter()
        """Examples, by true class and predicted class."""
        self._guessed: dict[str, Tally] = {}

    def watching(self, found: Iterable["Outputs"]) -> Iterator["Outputs"]:
        """Pass `found` on, and take note of it."""
        target = self.target
        for outputs in found:
            labels, known, values = outputs.targets[target.name]
            self.tally.add(labels, known, values, outputs.weights)
            if target.task == "classification":
                pairs = labels[known].astype(np.int64) << 32 | decide(target, values[known], self.tally.threshold)
                cells, counts = np.unique(pairs, return_counts=True)
                self.confusion.update(
                    {divmod(cell, 1 << 32): n for cell, n in zip(cells.tolist(), counts.tolist(), strict=True)}
                )
            for name, (guesses, made) in (self.forecast.add(outputs) if self.forecast else {}).items():
                if target.task == "classification":
                    guesses = (guesses[..., None] == np.arange(len(target.classes))).astype(np.float32)
                tally = self._guessed.setdefault(name, Tally(target))
                tally.add(labels, known & made, guesses.reshape(values.shape), outputs.weights)
            yield outputs

    def baselines(self) -> dict[str, dict[str, float]]:
        """Return the scores of the trivial ways to predict, by name. No constant beats the best of them."""
        if not self.tally.weight:
            return {}
        return self._constants() | {name: _main_scores(tally) for name, tally in self._guessed.items()}

    def _constants(self) -> dict[str, dict[str, float]]:
        target = self.target
        if target.task == "regression":
            labels, _, weights = self.tally.rows()
            middle = np.quantile(labels, 0.5, axis=0, weights=weights, method="inverted_cdf")
            constants = {
                "always the training mean": np.array(target.mean),
                "always this data's mean": np.average(labels.astype(np.float64), 0, weights),
                "always this data's median": middle,
            }
            found = {}
            for name, constant in constants.items():
                tally = Tally(target)
                tally.add(labels, np.ones(len(labels), bool), np.broadcast_to(constant, labels.shape), weights)
                found[name] = _main_scores(tally)
            return found
        shares = self.tally.per_class()[:, 3] / self.tally.weight
        # Any constant probability ranks no better than chance.
        described = shares[[target.positive]] if target.is_binary else shares
        described = described[(described > 0) & (described < 1)]
        chance = {"auc": 0.5, "pr_auc": described.mean()} if len(described) else {}
        if target.task == "multilabel":
            return {"always this data's usual labels": {"accuracy": np.maximum(shares, 1 - shares).mean()} | chance}
        trained, here = int(np.argmax(target.class_counts)), int(np.argmax(shares))
        names = {trained: ""} if shares[trained] == shares[here] else {here: "here", trained: "in training"}
        return {
            f'always "{target.classes[index]}"' + f", commonest {where}" * bool(where): {"accuracy": shares[index]}
            | chance
            for index, where in names.items()
        }


def _main_scores(tally: Tally) -> dict[str, float]:
    return {name: score for name, score in tally.scores().items() if name in _OF_BASELINES}
