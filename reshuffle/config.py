"""The whole config: read from YAML or a dict, overridden by `--set`, and checked."""

import os
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError, model_validator

from reshuffle.backbone import Backbone
from reshuffle.buckets import local_or_url
from reshuffle.data.config import DataConfig, Seed
from reshuffle.errors import UserError
from reshuffle.experiments.config import TuneConfig
from reshuffle.files import absolute
from reshuffle.loading import GivenFunction
from reshuffle.models.config import RECURRENT, ModelConfig
from reshuffle.section import BadKey, Named, Section
from reshuffle.training.config import TrainConfig
from reshuffle.yaml_text import format_yaml, parse_yaml

S = TypeVar("S", bound=Section)
MOST_CONFIG_BYTES = 1 << 20
_OPTIONAL = ("model", "train", "tune")
_DATA_KEYS = ("data.path", "data.validation_path", "data.test_path")
PLACE_KEYS = (*_DATA_KEYS, "data.records_dir", "data.cache_size")
"""The keys that say only where the data and its records lie."""


class Config(Section):
    """A Reshuffle config."""

    seed: Seed = 0
    """Decides the order, the first weights, dropout and augmentation. Not the split."""
    data: DataConfig
    """Where the examples come from, and how they are split and ordered."""
    model: ModelConfig = ModelConfig()
    """The network."""
    train: TrainConfig = TrainConfig()
    """How the model is trained, and where."""
    tune: TuneConfig = TuneConfig()
    """What `reshuffle tune` searches."""

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        data, model = self.data, self.model
        carried = data.shuffle == "stateful"
        if model.stateful is not None and model.stateful != carried:
            raise BadKey(
                "model.stateful",
                f"is {str(model.stateful).lower()}, but data.shuffle is {data.shuffle}. State can be carried only "
                "where each batch continues the one before, which is what shuffle: stateful does.",
            )
        if model.bidirectional and carried:
            raise BadKey("model.bidirectional", "cannot be stateful: the backward half has no past to carry.")
        if model.bidirectional and data.labels_each and data.horizon:
            raise BadKey(
                "model.bidirectional",
                "with a horizon and labels: each, the backward half would read the very rows that it is to "
                "forecast. Use one direction, or labels: last.",
            )
        if model.backbone and data.sequence:
            raise BadKey("model.backbone", "cannot be used with data.sequence: it reads one image or text at a time.")
        if not (model.backbone or self.train.init_from or model.freeze):
            raise BadKey("model.freeze", "applies only with model.backbone. Remove the key.")
        if model.name in RECURRENT and data.format == "table" and not (data.sequence or data.text):
            raise BadKey(
                "model.name",
                f"{model.name} reads sequences, but this table gives single rows. Add data.sequence: "
                "{window: 16} for sliding windows, {id: COLUMN} for whole sequences, or data.text for a text.",
            )
        if model.name in RECURRENT and not model.units:
            raise BadKey("model.units", f"{model.name} needs at least one layer.")
        if data.task == "regression" and self.train.class_weight:
            raise BadKey("train.class_weight", "needs classes, but the task is regression.")
        if data.shuffle == "balanced" and self.train.class_weight == "balanced":
            raise BadKey("train.class_weight", "would correct twice, since shuffle: balanced evens the classes.")
        if data.mix and self.train.class_weight == "balanced":
            raise BadKey(
                "train.class_weight",
                "balanced counts the classes of the training split, but data.mix feeds them in other proportions. "
                "Give each class its weight, as in {fraud: 20}.",
            )
        return self

    def as_yaml(self) -> str:
        return format_yaml(self.model_dump(mode="json"))


ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config
"""A YAML file, the same as a dict, or a config that is checked already."""


def load_config(
    source: ConfigSource,
    overrides: Sequence[str] = (),
    *,
    data: Any = None,
    validation: Any = None,
    test: Any = None,
    model: Callable[..., Any] | None = None,
) -> Config:
    """Return the checked config. Paths in a file are relative to it; all others, to the working folder.

    `data`, `validation` and `test` take the place of its paths, and `model` that of `model.name`.
    """
    if isinstance(source, Config) and not overrides and all(x is None for x in (data, validation, test, model)):
        return source
    given = zip(_DATA_KEYS, ("data", "validation", "test"), (data, validation, test), strict=True)
    frames = {key: (argument, frame) for key, argument, frame in given if frame is not None}
    overrides = [*overrides, *(f"{key}={argument}" for key, (argument, _) in frames.items())]
    if model is not None:
        if not callable(model) or hasattr(model, "fit"):
            raise UserError("model: must be a function that takes the data's spec and returns a new keras.Model.")
        overrides.append(f"model.name={GivenFunction.of(model)}")
    values, name, folder = _read(source)
    section = values.get("data")
    if isinstance(data, Mapping) and isinstance(section, Mapping) and not {"format", "text"} & set(section):
        overrides.insert(0, "data.format=arrays")
    config = with_backbone(parse_section(Config, values, overrides, name, folder))
    if frames:
        from reshuffle.data.frames import as_files  # needs NumPy, which a mistake in the config does not wait for

        paths = {key: as_files(frame, config.data, argument) for key, (argument, frame) in frames.items()}
        config = with_values(config, paths)
    return config if model is None else with_values(config, {"model.name": GivenFunction.of(model)})


def with_backbone(config: Config, copy: Path | None = None) -> Config:
    """Return `config` with its data section told of `model.backbone`. `copy` is the folder in which a run holds it."""
    model, data = config.model, config.data
    if not model.backbone:
        return config
    backbone = Backbone(model.backbone, model.freeze, data.image_size, data.records_dir, copy and copy.absolute())
    return with_values(config, {"data.backbone": backbone})


def _read(source: ConfigSource) -> tuple[Mapping[str, Any], str, Path | None]:
    """Return a config's values, its name for messages, and the folder that its paths are relative to."""
    if isinstance(source, Mapping | Config):
        return source.model_dump(exclude_unset=True) if isinstance(source, Config) else source, "config", None
    if not isinstance(source, str | os.PathLike):
        raise UserError(f"config: must be a path or a dict, but is of type {type(source).__name__}.")
    path = Path(source)
    if not path.is_file():
        raise UserError(f"{path}: no such config file.")
    if path.stat().st_size > MOST_CONFIG_BYTES:
        raise UserError(f"{path}: past the limit of {MOST_CONFIG_BYTES >> 20} MiB for a config.")
    values = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(values, dict):
        raise UserError(f"{path}: is not a config. It needs at least data.path and data.label.")
    return values, str(path), path.absolute().parent


def given_values(section: Section) -> dict[str, Any]:
    """Return the values that were set, and not left to their defaults, by dotted key. A Keras object is one value."""
    values: dict[str, Any] = {}
    for key in section.model_fields_set - {key for key, field in type(section).model_fields.items() if field.exclude}:
        value = getattr(section, key)
        if isinstance(value, Section) and not isinstance(value, Named):
            values |= {f"{key}.{inner}": each for inner, each in given_values(value).items()}
        else:
            values[key] = value
    return values


def with_values(section: S, values: Mapping[str, Any]) -> S:
    """Return a copy of `section` with `values`, by dotted key. They are not checked."""
    for key, value in values.items():
        first, _, rest = key.partition(".")
        inner = with_values(getattr(section, first), {rest: value}) if rest else value
        section = section.model_copy(update={first: inner})
    return section


def flattened(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return nested sections as one dict with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def parse_section(
    kind: type[S],
    values: Mapping[str, Any],
    overrides: Sequence[str],
    source: str,
    folder: Path | None = None,
) -> S:
    """Return `values`, with each `a.b=value` of `overrides` applied, as a `kind`. Errors name `source`."""
    merged = deepcopy(dict(values))
    for override in overrides:
        _override(merged, override)
    # A heading with nothing under it reads as null.
    merged = {key: value for key, value in merged.items() if value is not None or key not in _OPTIONAL}
    try:
        return kind.model_validate(merged, context={"folder": folder or Path.cwd()})
    except ValidationError as error:
        raise UserError("\n".join(f"{source}: {_explain(problem)}" for problem in error.errors()[:5])) from None


def _override(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not (equals and key):
        raise UserError(f'--set {override}: must have the form "a.b=value".')
    # These may hold what YAML would take for syntax, as in *.csv, %d/%m/%Y or a lone comma.
    literal = key in (*_DATA_KEYS, "data.records_dir", "data.date_format", "data.separator", "data.decimal")
    literal &= not text.startswith(("[", '"', "'")) and text not in ("", "null")
    value = text if literal else parse_yaml(text, f"--set {key}")
    if key in _DATA_KEYS and value is not None:
        value = [local_or_url(str(path)) for path in (value if isinstance(value, list) else [value])]
    if (key in ("model.name", "data.transform") and ".py:" in text) or (key == "train.init_from" and value is not None):
        value = str(absolute(str(value)))
    if key == "model.backbone" and isinstance(value, str) and "://" not in value and absolute(value).is_dir():
        value = str(absolute(value))
    *sections, last = key.split(".")
    for section in sections:
        inner = values.get(section)
        # `optimizer: sgd` is short for `optimizer: {name: sgd}`.
        values[section] = inner if isinstance(inner, dict) else {} if inner is None else {"name": inner}
        values = values[section]
    values[last] = value


def _explain(problem: Any) -> str:
    cause = problem.get("ctx", {}).get("error")
    key = ".".join(map(str, [*problem["loc"], *([cause.key] if isinstance(cause, BadKey) else [])]))
    if cause is not None:
        return f"{key}: {cause}"
    if problem["type"] == "missing":
        return f"{key}: is required."
    rule = "should be a section of keys" if problem["type"] == "model_type" else problem["msg"].removeprefix("Input ")
    return f"{key}: {rule.replace('valid tuple', 'list')}, but is {problem['input']!r:.80}."
