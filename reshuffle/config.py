"""The whole config: read from YAML or a dict, overridden by `--set`, and checked."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import ValidationError, model_validator

from reshuffle.data.config import DataConfig, Seed
from reshuffle.errors import UserError
from reshuffle.files import absolute
from reshuffle.models.config import RECURRENT, ModelConfig
from reshuffle.section import BadKey, Section
from reshuffle.training.config import TrainConfig
from reshuffle.yaml_text import format_yaml, parse_yaml

S = TypeVar("S", bound=Section)
MOST_CONFIG_BYTES = 1 << 20
_PATH_KEYS = ("data.path", "data.validation_path", "data.test_path")
PLACE_KEYS = (*_PATH_KEYS, "data.records_dir")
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
        if data.shuffle == "balanced" and self.train.class_weight:
            raise BadKey("train.class_weight", "would correct twice, since shuffle: balanced evens the classes.")
        return self

    def as_yaml(self) -> str:
        return format_yaml(self.model_dump(mode="json"))


def load_config(source: Path | Mapping[str, Any], overrides: Sequence[str] = ()) -> Config:
    """Return the checked config. Paths in a file are relative to it; all others, to the working folder."""
    if isinstance(source, Mapping):
        return parse_section(Config, source, overrides, "config")
    if not source.is_file():
        raise UserError(f"{source}: no such config file.")
    if source.stat().st_size > MOST_CONFIG_BYTES:
        raise UserError(f"{source}: past the limit of {MOST_CONFIG_BYTES >> 20} MiB for a config.")
    values = parse_yaml(source.read_bytes(), str(source))
    if not isinstance(values, dict):
        raise UserError(f"{source}: is not a config. It needs at least data.path and data.label.")
    return parse_section(Config, values, overrides, str(source), source.absolute().parent)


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
    merged = {key: value for key, value in merged.items() if value is not None or key not in ("model", "train")}
    try:
        return kind.model_validate(merged, context={"folder": folder or Path.cwd()})
    except ValidationError as error:
        raise UserError("\n".join(f"{source}: {_explain(problem)}" for problem in error.errors()[:5])) from None


def _override(values: dict[str, Any], override: str) -> None:
    key, equals, text = override.partition("=")
    if not (equals and key):
        raise UserError(f'--set {override}: must have the form "a.b=value".')
    # These may hold what YAML would take for syntax, as in *.csv, %d/%m/%Y or a lone comma.
    literal = key in (*_PATH_KEYS, "data.date_format", "data.separator", "data.decimal")
    literal &= not text.startswith(("[", '"', "'")) and text not in ("", "null")
    value = text if literal else parse_yaml(text, f"--set {key}")
    if key in _PATH_KEYS and value is not None:
        value = [absolute(str(path)) for path in (value if isinstance(value, list) else [value])]
    if key == "model.name" and ".py:" in text:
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
