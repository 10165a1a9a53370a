"""What a model is told about the data. It is all that `data/` and `models/` share."""

from dataclasses import dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class InputSpec:
    name: str
    kind: Literal["numbers", "pixels", "categories", "mask"]
    """Standardised float32; float32 from 0 to 1; int32 indices, 0 for padding and 1 for unknown; bool."""
    shape: tuple[int | None, ...]
    """Of one example. None is a length that varies."""
    sequential: bool = False
    """Whether the first axis is time."""
    vocabulary: int = 0
    """For categories: one more than the largest index."""

    @property
    def dtype(self) -> str:
        return {"categories": "int32", "mask": "bool"}.get(self.kind, "float32")


@dataclass(frozen=True)
class TargetSpec:
    name: str
    task: Literal["classification", "regression", "multilabel"]
    classes: tuple[str, ...] = ()
    class_counts: tuple[int, ...] = ()
    """In the training split."""
    shape: tuple[int, ...] = ()
    """Of one label: () for a class or a number, and (k,) for a vector or under `multilabel`."""
    mean: tuple[float, ...] = (0,)
    deviation: tuple[float, ...] = (1,)
    """Like `mean`: one for the whole label, or one for each place on its last axis."""
    offset: tuple[float, ...] = (0,)
    """What is taken off a label that is too large for float32 to resolve. A model, and `mean`, know only the rest."""
    positive: int = 1
    """Of two classes, the index of the one that binary losses and scores describe."""

    @property
    def is_binary(self) -> bool:
        return self.task == "classification" and len(self.classes) == 2

    @property
    def output_shape(self) -> tuple[int, ...]:
        """What a model gives for one label: a probability for each class, or values in the label's units."""
        return (*self.shape, len(self.classes)) if self.task == "classification" else self.shape or (1,)

    @property
    def dtype(self) -> str:
        return "int32" if self.task == "classification" else "float32"


@dataclass(frozen=True)
class DataSpec:
    inputs: tuple[InputSpec, ...]
    targets: tuple[TargetSpec, ...]
    labels_each: bool = False
    """Whether every step has a label."""
    forecasts_each_step: bool = False
    """Whether each step's label is among the later steps' inputs."""
    aligned: bool = False
    """Whether the sequential inputs are columns of the same rows, and so of one length."""
    stateful_rows: int | None = None
    """Under `shuffle: stateful`, the fixed batch size that the RNN's state is kept for."""

    def by_target(self, outputs: Any) -> dict[str, Any]:
        """Return a model's outputs by name. A lone one may be bare."""
        return dict(outputs) if isinstance(outputs, dict) else {self.targets[0].name: outputs}

    def prefix(self, target: TargetSpec) -> str:
        """Return what the names of a target's scores begin with."""
        return f"{target.name}/" * (len(self.targets) > 1)

    @property
    def classes(self) -> int | None:
        """How many the first target has, or None for regression."""
        return len(self.targets[0].classes) or None

    @property
    def label_mean(self) -> float:
        return self.targets[0].mean[0]

    @property
    def label_deviation(self) -> float:
        return self.targets[0].deviation[0]


def unwrapped(named: dict[str, Any]) -> Any:
    """Return a lone input or output bare, as Keras models have it, and several as they are."""
    return next(iter(named.values())) if len(named) == 1 else named


def mask_name(name: str) -> str:
    """Return the name of the input that says which steps of the input `name` are real."""
    return f"{name}_mask"
