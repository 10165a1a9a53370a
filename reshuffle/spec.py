"""What a model is told about the data. It is all that `data/` and `models/` share."""

from dataclasses import dataclass, field
from typing import Any, Literal

from reshuffle.backbone import Backbone

When = Literal["past", "future", "constant"]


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
    pretrained: bool = False
    """Whether `DataSpec.backbone` is to read it."""
    when: When = "past"
    """Which rows it holds. "future": the predicted rows, with their `known` columns and calendar, shaped (steps,
    width), or like the past under `labels: each`. "constant": one row, of the columns that never change in a series."""
    words: tuple[str, ...] = field(default=(), repr=False)
    """For a text: the token that each index from 2 on stands for."""
    quantiles: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    """For a row of numbers: evenly spaced quantiles of each in the training split, or () where none were taken."""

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
    labelled: int = 0
    """Under `multilabel`: how many labels `class_counts` is out of."""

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
class PastSpec:
    """Where a target's own past is among the inputs: `inputs[input][..., channel] * scale + shift` is in the units
    that the model gives that target in."""

    target: str
    input: str
    channel: int
    scale: float
    shift: float
    missing: int | None = None
    """The channel that is 1 where the value is missing, and so reads as 0. None where training has no such row."""


@dataclass(frozen=True)
class ForecastSpec:
    horizon: int
    """How many rows after the window's last the first predicted row stands."""
    steps: int = 1
    """How many consecutive rows are predicted. Above 1, labels and outputs have an axis for them."""
    pasts: tuple[PastSpec, ...] = ()
    """For each target that is one number, and is among the features."""
    seasons: tuple[int, ...] = ()
    """How many rows a day, a week and a year have, as far as each is several."""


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
    backbone: Backbone | None = None
    """One that is to be trained. A frozen one's features come as numbers."""
    forecast: ForecastSpec | None = None
    """Set where the labels lie after the inputs. The future is given by the inputs whose `when` says so."""
    padded: bool = False
    """Whether the last window of a series may end in padding, which is zeros and has no mask."""

    @property
    def label_steps(self) -> tuple[int | None, ...]:
        """The time axis, or none, that comes before a label's own shape, in labels and in outputs."""
        if self.labels_each:
            return self.inputs[0].shape[:1]
        return (self.forecast.steps,) if self.forecast and self.forecast.steps > 1 else ()

    def by_target(self, outputs: Any) -> dict[str, Any]:
        """Return a model's outputs by name. A lone one may be bare."""
        return dict(outputs) if isinstance(outputs, dict) else {self.targets[0].name: outputs}

    def prefix(self, target: TargetSpec) -> str:
        """Return what the names of a target's scores begin with."""
        return f"{target.name}/" * (len(self.targets) > 1)

    @property
    def images(self) -> list[InputSpec]:
        """The inputs that are images: pixels, and numbers that are square or have a few channels."""

        def is_image(part: InputSpec) -> bool:
            if self.aligned or None in part.shape or len(part.shape) not in (2, 3):
                return False
            shaped = part.shape[0] == part.shape[1] or part.shape[2:] in ((1,), (2,), (3,), (4,))
            return part.kind == "pixels" or (part.kind == "numbers" and shaped)

        return list(filter(is_image, self.inputs))

    @property
    def continues_windows(self) -> bool:
        """Whether every target is a number that is forecast from a window of its own past."""
        pasts = self.forecast.pasts if self.forecast and not self.labels_each else ()
        numbers = all(target.task == "regression" for target in self.targets)
        return numbers and len(pasts) == len(self.targets) and None not in self.inputs[0].shape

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
