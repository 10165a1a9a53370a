"""What Optuna decides: which settings to try next, and when a trial is too poor to finish.

Its study is made anew from the trials so far, with a seed for each. So a resumed search goes as an unbroken one does.
"""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from reshuffle.data.hashing import derive_key
from reshuffle.experiments.config import Range, Space
from reshuffle.experiments.study import Trial

_RANDOM_TRIALS = 8
_WARM_UP_EPOCHS = 3


class Search:
    """One trial's view of the others. Lower costs are better."""

    def __init__(self, space: Space, trials: Sequence[Trial], seed: int, number: int) -> None:
        self._space = space
        self._distributions = {key: _distribution(values) for key, values in space.items()}
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=derive_key(seed, "tune", number) % 2**32
        )
        pruner = optuna.pruners.MedianPruner(n_warmup_steps=_WARM_UP_EPOCHS, n_min_trials=3)
        with _quietly():
            study = optuna.create_study(sampler=sampler, pruner=pruner)
        study.add_trials(self._told(trial) for trial in trials if trial.state != "running")
        self._trial = study.ask(self._distributions)

    def suggest(self) -> dict[str, Any]:
        found = self._trial.params
        return {key: found[key] if isinstance(x, Range) else json.loads(found[key]) for key, x in self._space.items()}

    def should_prune(self, epoch: int, cost: float) -> bool:
        """Whether `cost`, the best so far, is worse than the median of the finished trials at this epoch."""
        self._trial.report(cost, epoch)
        return self._trial.should_prune()

    def _told(self, trial: Trial) -> optuna.trial.FrozenTrial:
        """A trial that diverged or failed counts as the worst, so that the search keeps away from it."""
        params = dict(self._within_space(trial.settings))
        return optuna.trial.create_trial(
            state=TrialState.PRUNED if trial.state == "pruned" else TrialState.COMPLETE,
            value=math.inf if trial.cost is None else trial.cost,
            params=params,
            distributions={key: self._distributions[key] for key in params},
            intermediate_values=dict(enumerate(trial.curve)),
        )

    def _within_space(self, settings: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        """The config's own values, which trial 0 has, may lie outside."""
        for key, values in self._space.items():
            value = settings[key]
            if not isinstance(values, Range):
                yield from [(key, json.dumps(choice)) for choice in values if choice == value][:1]
            elif isinstance(value, int if values.is_whole else int | float) and values.low <= value <= values.high:
                yield key, value


def _distribution(values: Range | list[Any]) -> BaseDistribution:
    if not isinstance(values, Range):
        return CategoricalDistribution([*map(json.dumps, values)])  # a choice may be a list or a section
    if values.is_whole:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)


@contextmanager
def _quietly() -> Iterator[None]:
    before = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(before)
