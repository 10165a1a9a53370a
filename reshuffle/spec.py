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
class DataSpec:
    inputs: tuple[InputSpec, ...]
    classes: int | None
    """How many there are, or None for regression."""
    labels_each: bool = False
    """Whether every step has a label."""
    forecasts_each_step: bool = False
    """Whether each step's label is among the later steps' inputs."""
    aligned: bool = False
    """Whether the sequential inputs are columns of the same rows, and so of one length."""
    label_mean: float = 0
    label_deviation: float = 1
    stateful_rows: int | None = None
    """Under `shuffle: stateful`, the fixed batch size that the RNN's state is kept for."""


def unwrapped(inputs: dict[str, Any]) -> Any:
    """Return a lone input bare, as Keras models take it, and several as they are."""
    return next(iter(inputs.values())) if len(inputs) == 1 else inputs


def mask_name(name: str) -> str:
    """Return the name of the input that says which steps of the input `name` are real."""
    return f"{name}_mask"
