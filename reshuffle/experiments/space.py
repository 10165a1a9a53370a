"""The settings that `tune` may try."""

from typing import Any

from pydantic import BaseModel, TypeAdapter

from reshuffle.config import PLACE_KEYS, Config
from reshuffle.errors import UserError, suggest
from reshuffle.experiments.config import Range, Space
from reshuffle.experiments.runner import changed
from reshuffle.models.config import BUILT_IN
from reshuffle.section import Named

# With another split, a trial might also train on the test examples.
_DECIDE_THE_SCORE = (*PLACE_KEYS, "data.split", "data.label", "data.task", "data.weight", "train.monitor")


def space_of(config: Config, resolved: Config) -> Space:
    """Return `tune.space`, checked, or else a space around `resolved`, which is `config` with its recipe."""
    fixed = (*_DECIDE_THE_SCORE, *["train.loss"] * (config.train.monitor == "loss"))
    for key in config.tune.space:
        value_at(resolved, key)
        if any(f"{key}.".startswith(f"{each}.") or each.startswith(f"{key}.") for each in fixed):
            advice = "Set train.monitor to another score." if key.startswith("train.loss") else "Remove it."
            raise UserError(f"tune.space: {key} changes what is scored, so trials could not be compared. {advice}")
    return config.tune.space or _default_space(resolved)


def _default_space(config: Config) -> Space:
    rate, model = config.train.learning_rate, config.model
    space: Space = {
        "train.learning_rate": Range(low=max(rate / 10, config.train.schedule.floor), high=rate * 10, log=True)
    }
    if model.name in BUILT_IN and model.units:
        space["model.dropout"] = [*sorted({0.0, 0.1, 0.3, model.dropout})]
        if not config.train.init_from:
            space["model.units"] = [[max(1, int(width * by)) for width in model.units] for by in (0.5, 1, 2)]
    return space


def value_at(config: Config, key: str) -> Any:
    """Return the value of a dotted key as JSON has it. An argument that is not given is None."""
    node: Any = config
    for part in key.split("."):
        if isinstance(node, BaseModel) and not isinstance(node, Named) and part not in type(node).model_fields:
            raise UserError(f"tune.space: {key}: unknown key. {suggest(part, type(node).model_fields)}")
        node = dict(node).get(part) if isinstance(node, BaseModel | dict) else None
    return as_json(node)


def trial_config(config: Config, resolved: Config, settings: dict[str, Any]) -> Config:
    """Return `config` with a trial's settings. What they leave unset is still the recipe's to choose."""
    kept = {"model.name": config.model.name}  # `units` with no name would be an MLP
    if any(key.startswith("train.optimizer.") for key in settings):
        kept["train.optimizer"] = value_at(resolved, "train.optimizer")
    return changed(config, kept | settings)


def as_json(value: Any) -> Any:
    return TypeAdapter(Any).dump_python(value, mode="json")
