"""The `model` section of the config."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, JsonValue, ValidationInfo, field_validator, model_validator

from reshuffle.errors import suggest
from reshuffle.files import absolute
from reshuffle.section import BadKey, Named, Section, anchored

RECURRENT = ("lstm", "gru", "simple_rnn")
WITH_RECIPES = ("tabular", "text", "convnet", "temporal", "forecaster", "mixed")
BUILT_IN = ("auto", *WITH_RECIPES, "mlp", "cnn", *RECURRENT)
Width = Annotated[int, Field(gt=0, le=65_536)]


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, int) else value


class ModelConfig(Section):
    """The network."""

    name: str = "auto"
    """`auto` chooses [a network and its training](models.md) from the data. Or one of its networks, `mlp`, `cnn`,
    `lstm`, `gru`, `simple_rnn`, `FILE.py:function` or `module:function`. With `units` alone, `mlp`."""
    units: Annotated[tuple[Width, ...], BeforeValidator(_one_or_many), Field(max_length=256)] = (128, 64)
    """The width of each layer; for `cnn`, the filters of each block. `auto` has its own default."""
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0
    """The share of each layer's outputs that is dropped in training. `auto` has its own default."""
    embedding: Width | None = None
    """The size of the vector for a category or token. Default: 8 for columns, and 64 for texts and lists."""
    bidirectional: bool = False
    """RNNs: read each sequence in both directions."""
    stateful: bool | None = None
    """RNNs: carry state between batches. Default: exactly under `shuffle: stateful`, which it must match."""
    augment: tuple[Named, ...] = ()
    """Random Keras layers for images, applied in training only, such as `{name: RandomZoom, height_factor: 0.1}`."""
    backbone: str | None = None
    """A [pretrained network](pretrained.md) that reads the images or texts: a KerasHub preset, such as
    `hf://timm/resnet18.a1_in1k`, or a folder. The other keys then describe the head on its features."""
    freeze: bool = True
    """With `false`, the backbone is trained too."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for your own function."""

    @model_validator(mode="before")
    @classmethod
    def _units_alone_are_an_mlp(cls, values: Any) -> Any:
        return {"name": "mlp"} | values if isinstance(values, dict) and "units" in values else values

    @field_validator("name")
    @classmethod
    def _known_or_own(cls, name: str, info: ValidationInfo) -> str:
        place, _, function = name.rpartition(":")
        if not (place and function.isidentifier()) and name not in BUILT_IN:
            raise ValueError(f'"{name}" is no built-in model, nor FILE.py:function. {suggest(name, BUILT_IN)}')
        if place.endswith(".py"):
            folder: Path = (info.context or {}).get("folder", Path.cwd())
            return f"{absolute(place, folder)}:{function}"
        return name

    @field_validator("backbone")
    @classmethod
    def _preset_or_folder(cls, name: str | None, info: ValidationInfo) -> str | None:
        if name is None or "://" in name:
            return name
        folder = anchored(Path(name), info)
        return str(folder) if "/" in name or folder.is_dir() else name

    @model_validator(mode="after")
    def _keys_fit_the_model(self) -> Self:
        if self.backbone and self.freeze:
            self.refuse("augment", "needs model.freeze: false, since a frozen backbone reads each image only once")
        if self.backbone and self.name in ("cnn", *RECURRENT):
            raise BadKey("name", f"{self.name} cannot read a backbone's features. Use mlp, or remove the key.")
        if self.name not in BUILT_IN:
            self.refuse(
                "units dropout embedding bidirectional",
                "does not apply to your own model, which takes model.options",
            )
        else:
            self.refuse("options", "applies only to your own model")
            if self.name not in RECURRENT:
                self.refuse("bidirectional stateful", f"does not apply to {self.name}")
        return self

    @property
    def file(self) -> Path | None:
        """The file of the user's own model, where it is given by one."""
        place = self.name.rpartition(":")[0]
        return Path(place) if place.endswith(".py") else None
