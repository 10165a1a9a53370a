"""Compiled training steps, kept for later runs of the same process."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from reshuffle.config import Config
from reshuffle.models.config import BUILT_IN
from reshuffle.spec import DataSpec
from reshuffle.training.backends.engine import Engine, Train

if TYPE_CHECKING:
    from reshuffle.training.step import TrainingStep

_MOST_STEPS = 16
_MOST_WEIGHTS = 20_000_000


class CompiledSteps:
    """A run takes over an earlier one's step, with its own first values in every variable.

    Seeds and the learning rate are variables, so it computes exactly what it would alone. Only the latest are kept.
    """

    def __init__(self) -> None:
        self._kept: dict[str, tuple[TrainingStep, Train]] = {}

    def reuse(self, key: str, step: "TrainingStep", train: Train, engine: Engine) -> tuple["TrainingStep", Train]:
        """Return the earlier step of this key in the state of `step`, or else `step` itself."""
        if earlier := self._kept.pop(key, None):
            engine.write(earlier[0].variables, engine.read(step.variables))
        found = self._kept[key] = earlier or (step, train)
        while len(self._kept) > _MOST_STEPS or self._weights() > _MOST_WEIGHTS:
            del self._kept[next(iter(self._kept))]
        return found

    def _weights(self) -> int:
        return sum(step.model.count_params() for step, _ in self._kept.values())


def step_key(config: Config, spec: DataSpec, model: Any, engine: Engine, schedule: tuple[int, int]) -> str | None:
    """Return all that is fixed in a compiled step, or None where that is not known, as in the user's own code.

    `schedule` is the steps of an epoch, and the epochs that the learning rate's schedule spans.
    """
    is_known = config.model.name in BUILT_IN and config.model.freeze
    if not is_known or config.train.callbacks or engine.replicas > 1:
        return None
    train = config.train.model_dump(exclude={"learning_rate", "epochs", "patience"})
    rate = (config.train.learning_rate, schedule) if config.train.schedule.name == "cosine" else None
    # Class weights come with each batch.
    targets = [replace(target, class_counts=(), labelled=0) for target in spec.targets]
    # It holds what the model has fitted as constants. Keras numbers layers and objects afresh in each.
    network = re.sub(r'_\d+(?=")|"shared_object_id": \d+', "", model.to_json())
    return repr((config.model, train, rate, targets, network, engine.parts))
