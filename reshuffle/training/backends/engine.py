"""What differs between backends: the compiled call, and the devices that it runs on."""

import json
import logging
import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from reshuffle.data.types import Array
from reshuffle.errors import UserError
from reshuffle.models.config import ModelConfig
from reshuffle.spec import DataSpec
from reshuffle.training.config import TrainConfig

log = logging.getLogger(__name__)
_OUT_OF_MEMORY = re.compile("ResourceExhaustedError|RESOURCE_EXHAUSTED|Out of memory allocating|std::bad_alloc")


class Batch(NamedTuple):
    """What a step takes, with all but the first two by target. Staged, each array has an axis of steps in front."""

    inputs: Any
    keep: Any
    """0 for a row whose carried state is reset first, and otherwise 1."""
    labels: Any
    score_weights: Any
    """The mask times the sample weight."""
    loss_weights: Any
    """Those times the class weight, over the whole batch's total."""


class Step(Protocol):
    """What an engine needs of training/step.py."""

    layers: list[Any]
    variables: list[Any]

    def __call__(self, batch: Batch) -> None: ...

    def results(self) -> dict[str, Any]: ...


Train = Callable[[Any, int, int], dict[str, Any]]
"""Runs the staged steps from `start` to `stop`, and returns the running scores."""
Forward = Callable[[Any, Array], Any]
"""Returns the model's outputs, as float32 arrays, for the `inputs` and `keep` of some steps."""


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
            raise UserError("TF_CONFIG names several workers, but train.backend: jax runs on one machine.")
        return cluster


class Engine:
    """One device. Backends add the gradients and the compiled calls, and may spread over more."""

    cluster = Cluster()
    replicas = 1
    """Copies of the step, over all workers, that each take a share of a batch."""
    parts = 1
    """Into how many parts one step cuts its batch: one for each core or, on JAX, each device."""
    devices = ""
    """In words."""
    has_gpu = False

    def __init__(self, config: TrainConfig) -> None:
        self.config = config

    def scope(self) -> AbstractContextManager[Any]:
        """The training model's variables are made within this."""
        return nullcontext()

    def accelerated(self, model: Any, config: ModelConfig, spec: DataSpec) -> Any:
        """Return a model that computes the same from the same variables, with quicker layers where there are any."""
        raise NotImplementedError

    def in_parts(self, network: Callable[[Any], Any], inputs: Any) -> Any:
        return network(inputs)

    def gradients(self, forward: Callable[[], tuple[Any, Any]], weights: list[Any], variables: list[Any]) -> Any:
        """Return the gradients, over all replicas, of the first thing that `forward` returns; and the second thing.

        `variables` is all that `forward` may read or change.
        """
        raise NotImplementedError

    def apply(self, optimizer: Any, gradients: list[Any], weights: list[Any]) -> None:
        optimizer.apply(gradients, weights)

    def stage(self, batches: Batch) -> Any:
        """Copy arrays to the devices. Called from another thread while the last ones are in use."""
        raise NotImplementedError

    def trainer(self, step: Step, *, varying: bool) -> Train:
        raise NotImplementedError

    def forward(self, model: Any, *, varying: bool) -> Forward:
        raise NotImplementedError

    def read(self, variables: list[Any]) -> list[Array]:
        return [variable.numpy() for variable in variables]

    def write(self, variables: list[Any], values: list[Array]) -> None:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value)

    def anyone(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether it is set on any worker. All must call this together."""
        return list(flags)

    def gather(self, arrays: list[Array]) -> list[list[Array]]:
        """Return every worker's arrays, which may differ in number and shape. All must call this together."""
        return [arrays]

    @contextmanager
    def explaining_errors(self) -> Iterator[None]:
        """Turn a failure that is no fault in the code into a `UserError`."""
        try:
            yield
        except Exception as error:
            if explanation := self._explanation(error):
                raise UserError(explanation) from None
            raise

    def _explanation(self, error: Exception) -> str | None:
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(f"{type(error).__name__} {error}"):
            return (
                f"There is too little memory for this model with {self.devices}. Lower data.batch_size, or make "
                "the model or its inputs smaller."
            )
        return None

    def _with_or_without_xla(self, compiled: Callable[..., Any], plain: Callable[..., Any]) -> Callable[..., Any]:
        """Return `compiled` until it fails to compile, which is before any of its steps has run; then `plain`."""
        failed = False

        def call(*arguments: Any) -> Any:
            nonlocal failed
            if not failed:
                try:
                    return compiled(*arguments)
                except Exception as error:
                    if not self._cannot_compile(error):
                        raise
                    if self.config.jit is True:
                        raise UserError(
                            f"train.jit: XLA cannot compile this model. Set it to auto or false. {error!s:.400}"
                        ) from None
                    log.warning("Note: XLA cannot compile this model, so it runs without, which can be slower.")
                    failed = True
            return plain(*arguments)

        return call

    def _cannot_compile(self, error: Exception) -> bool:
        raise NotImplementedError


def convolves(layers: list[Any]) -> bool:
    """Whether a layer runs the backend's own convolution."""
    return any("Conv" in type(layer).__name__ for layer in layers)
