"""What differs between backends: the compiled call, and the devices that it runs on."""

import json
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

from reshuffle.data.schema import Array
from reshuffle.errors import UserError
from reshuffle.models.config import ModelConfig
from reshuffle.spec import DataSpec
from reshuffle.training.config import TrainConfig


class Steps(NamedTuple):
    """The arrays of several steps. Each begins with the axes (steps, rows)."""

    inputs: Any
    keep: Any
    """0 for a row whose carried state is reset first, and otherwise 1."""
    labels: Any
    weights: Any


Train = Callable[[Any, int, int], dict[str, Any]]
"""Runs the staged steps from `start` to `stop`, and returns the running metrics."""
Forward = Callable[[Any, Array], Array]
"""Returns the model's outputs for the `inputs` and `keep` of some steps."""


@dataclass(frozen=True)
class Cluster:
    """This process's place among the workers. Known before TensorFlow loads."""

    workers: int = 1
    rank: int = 0

    @classmethod
    def find(cls, config: TrainConfig) -> "Cluster":
        text = os.environ.get("TF_CONFIG")
        if config.strategy == "multi_worker" and not text:
            raise UserError("train.strategy: multi_worker reads its cluster from TF_CONFIG, which is not set.")
        if not text or config.strategy in ("single", "mirrored"):
            return cls()
        try:
            found = json.loads(text)
            tasks = [(role, n) for role in ("chief", "worker") for n in range(len(found["cluster"].get(role, ())))]
            cluster = cls(len(tasks), tasks.index((found["task"]["type"], int(found["task"]["index"]))))
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(
                'TF_CONFIG: must name this worker, as in {"cluster": {"worker": ["HOST:PORT", "HOST:PORT"]}, '
                '"task": {"type": "worker", "index": 0}}.'
            ) from None
        if cluster.workers > 1 and config.backend == "jax":
            raise UserError("TF_CONFIG names several workers, but train.backend: jax runs on one device.")
        return cluster


class Engine:
    """One device. Backends add the compiled calls, and may spread over more."""

    cluster = Cluster()
    replicas = 1
    """Over all workers."""
    parts = 1
    """Into how many a CPU cuts each batch."""
    devices = ""
    """In words."""
    has_gpu = False

    def scope(self) -> AbstractContextManager[Any]:
        """The training model's variables are made within this."""
        return nullcontext()

    def tune(self, model: Any, config: ModelConfig, spec: DataSpec) -> None:
        """Swap in quicker kernels for a built-in model. It computes, and is saved, as before."""

    def stage(self, steps: Steps) -> Any:
        """Copy arrays to the devices. Called from another thread while the last ones are in use."""
        raise NotImplementedError

    def trainer(self, model: Any, *, varying: bool) -> Train:
        raise NotImplementedError

    def forward(self, model: Any, *, varying: bool) -> Forward:
        raise NotImplementedError

    def read(self, model: Any, variables: list[Any]) -> list[Array]:
        return [variable.numpy() for variable in variables]

    def write(self, model: Any, variables: list[Any], values: list[Array]) -> None:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def anyone(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether it is set on any worker. All must call this together."""
        return list(flags)
