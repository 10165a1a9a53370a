"""The `train` section of the config."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from reshuffle.section import BadKey, Named, Section, anchored

Positive = Annotated[int, Field(gt=0)]
ClassWeights = dict[Annotated[str, BeforeValidator(str)], Annotated[float, Field(ge=0)]]


class ScheduleConfig(Section):
    """How the learning rate changes."""

    name: Literal["constant", "cosine", "plateau"] = "constant"
    """`cosine` falls to `floor` over the epochs that the run began with; `plateau` falls when progress stops."""
    warmup_epochs: Annotated[float, Field(ge=0)] = 0
    """`cosine`: how long the rate first takes to rise from 0."""
    factor: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """`plateau`: what the rate is multiplied by."""
    patience: Positive = 2
    """`plateau`: after how many epochs with no new best."""
    floor: Annotated[float, Field(ge=0)] = 0
    """The lowest learning rate."""

    @model_validator(mode="after")
    def _keys_fit_the_schedule(self) -> Self:
        unused = {
            "constant": "warmup_epochs factor patience floor",
            "cosine": "factor patience",
            "plateau": "warmup_epochs",
        }
        self.refuse(unused[self.name], f"does not apply to the {self.name} schedule")
        return self


class TrainConfig(Section):
    """How the model is trained, and where."""

    epochs: Positive = 10
    """Passes over the training split. Raise it to continue a finished run. `auto` has its own default."""
    init_from: Annotated[Path, AfterValidator(anchored)] | None = None
    """A run whose best weights, and fitted preprocessing, to start from. Relative to the config file."""
    optimizer: Named = Named(name="adam")
    """A Keras optimizer: `adam`, or `{name: SGD, momentum: 0.9}`. `auto` has its own default."""
    learning_rate: Annotated[float, Field(gt=0)] = 1e-3
    """The first learning rate or, with a warm-up, the highest. `auto` has its own default."""
    schedule: ScheduleConfig = ScheduleConfig()
    """How the learning rate changes."""
    clip_norm: Annotated[float, Field(gt=0)] | None = None
    """The largest norm of all gradients together."""
    loss: Named | None = None
    """A Keras loss, or your own class or function as `FILE.py:name`. Default: cross-entropy, or mean squared error."""
    metrics: tuple[Named, ...] = ()
    """Keras metrics, or your own, to report beside the default scores."""
    label_form: Literal["binary", "one_hot", "index"] | None = None
    """How your own loss or metric takes classes, where it would run in several forms."""
    class_weight: Literal["balanced"] | ClassWeights | dict[str, ClassWeights] | None = None
    """Weighs each example's loss: `balanced`, so that every class counts the same; or a mapping by class, such as
    `{fraud: 20}`, where any other class has 1; or one such mapping for each label."""
    threshold: Literal["f1", "balanced_accuracy"] | Annotated[float, Field(gt=0, lt=1)] | None = None
    """Of two classes: the probability from which the positive one is predicted; or `f1` or `balanced_accuracy`, to
    choose it on validation. Default: the likelier class; under `auto`, `f1` where the positive one is under a tenth."""
    monitor: str = "loss"
    """The validation score that picks the best epoch. With no validation, the last epoch is kept."""
    patience: Positive | None = None
    """Stop after this many epochs with no new best. `auto` has its own default, unless `epochs` is set."""
    callbacks: tuple[Named, ...] = ()
    """Keras callbacks, such as `{name: CSVLogger, filename: log.csv}`."""
    checkpoint_every: Positive | None = None
    """Steps between checkpoints. Default: about every 30 seconds, and at the end."""
    backend: Literal["tensorflow", "jax"] = "tensorflow"
    """What Keras runs on."""
    strategy: Literal["auto", "single", "mirrored", "multi_worker"] = "auto"
    """`auto` takes the cluster in TF_CONFIG if there is one, and otherwise every GPU."""
    precision: Literal["float32", "mixed_float16", "mixed_bfloat16"] = "float32"
    """What the layers compute in. Weights stay float32."""
    jit: Literal["auto"] | bool = "auto"
    """Whether XLA compiles the step. `auto`: where that is quicker, and the model allows it."""
    deterministic: bool = False
    """Use only GPU kernels that repeat bit for bit. CPU runs always do."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.backend == "jax" and self.strategy == "multi_worker":
            raise BadKey("strategy", "multi_worker needs backend: tensorflow. JAX runs on one machine.")
        if self.schedule.floor > self.learning_rate:
            raise BadKey("schedule.floor", f"must not be above the learning rate, which is {self.learning_rate:g}.")
        if "learning_rate" in self.optimizer.arguments:
            raise BadKey("optimizer.learning_rate", "is set by train.learning_rate.")
        return self
