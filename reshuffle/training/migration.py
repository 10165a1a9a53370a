"""Turns what version 1 stored into today's form. `Learner.version_1_names` supplies the order of its variables.

Reading a run converts it in memory, and leaves the folder alone. Resuming it writes the result, once.
"""

import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from reshuffle.config import load_config, with_values
from reshuffle.data.config import DataConfig
from reshuffle.data.migration import migrate_preprocessing
from reshuffle.data.types import Stored
from reshuffle.errors import UserError
from reshuffle.files import atomic_write, digest_of
from reshuffle.training.checkpoints import Groups
from reshuffle.training.model_file import ModelRecord, add_record, read_record

_BINARY_NAMES = (
    *("Binary", "Hinge", "SquaredHinge", "AUC", "Precision", "Recall"),
    *("Sensitivity", "Specificity", "True", "False"),
)
_LAST_KEY = "\n  deterministic: "


class _Identity(Stored):
    version: int
    data: dict[str, str]
    model: str
    """A built-in model's name, `module:function`, or `file DIGEST:function` for the run's model.py."""
    schedule_epochs: int


def migrate_run(folder: Path, identity: dict[str, Any]) -> dict[str, str]:
    """Return the new text of each file that changes, by name. `identity` is what `run.json` holds."""
    old = _Identity.model_validate(identity)
    text = _read(folder / "config.yaml")
    if _LAST_KEY not in text or not text.endswith("\n"):  # what is left of it may well be valid
        raise UserError(f"{folder / 'config.yaml'}: is cut short. Restore the file, or train in a new --run-dir.")
    config = load_config(folder / "config.yaml")
    config = load_config(config, _old_defaults(config.data))
    fitted = migrate_preprocessing(json.loads(_read(folder / "preprocessing.json")), config.data)
    preprocessing = fitted.model_dump_json()
    own = [
        each.name.rpartition(":")[2] for each in (config.train.loss, *config.train.metrics) if each and ":" in each.name
    ]
    if own and fitted.targets[0].is_binary:  # their names used to decide
        form = "binary" if any(name.startswith(_BINARY_NAMES) for name in own) else "one_hot"
        config = with_values(config, {"train.label_form": form})
    fingerprints = {name: text.partition(" (")[0] for name, text in old.data.items()}  # see `migrated_fingerprints`
    functions, files = {}, {"preprocessing.json": digest_of(preprocessing.encode())}
    if old.model.startswith("file "):
        files["model.py"], _, function = old.model.removeprefix("file ").partition(":")
        functions["model.name"] = f"model.py:{function}"
    new = {"version": 2, "data": fingerprints, "schedule_epochs": old.schedule_epochs, "functions": functions}
    new |= {"files": files, "config": config.model_dump(mode="json")}
    return {"preprocessing.json": preprocessing, "config.yaml": config.as_yaml(), "run.json": json.dumps(new, indent=1)}


def _old_defaults(data: DataConfig) -> list[str]:
    """Return how version 1 read files, made windows and split. Keys are set only where they apply."""
    settings = ["data.split.by_time=blocks", "data.split_folders=false"]
    if data.format != "images":
        settings.append("data.file_order=text")
    if data.format == "table":
        settings += ["data.totals=keep", "data.workbook=stored"]
        if not (data.sequence or data.split.method or data.split.group or data.shuffle == "batches"):
            settings.append(f"data.split.method={'random' if data.task == 'regression' else 'stratified'}")
    if data.sequence:
        settings += ["data.sequence.spacing=rows", "data.sequence.last_window=drop"]
    return settings


def migrate_model(path: Path, metrics: dict[str, Any]) -> None:
    """Write into `model.keras` which epoch it is, which only `metrics.json` used to say."""
    with suppress(UserError):  # a resume says what it makes of a damaged model
        if read_record(path) is None and metrics.get("best_epoch") is not None:
            scores = metrics["validation"]
            scores = scores and {name: float("nan") if score is None else score for name, score in scores.items()}
            with atomic_write(path, durable=True) as scratch:
                shutil.copyfile(path, scratch)
                add_record(scratch, ModelRecord(metrics["best_epoch"], scores))


def migrate_checkpoint(groups: Groups, names: Sequence[str | None]) -> Groups:
    """Return a checkpoint's arrays by name. `names` has one for each of its variables, or None to drop it."""
    values = groups["variables"].values()
    if len(values) != len(names):
        raise UserError(
            f"The checkpoint has {len(values)} variables, but this model and optimizer have {len(names)}, so the run "
            "cannot be resumed. To start from its best weights, give it as train.init_from with a new --run-dir."
        )
    return {
        "variables": {name: value for name, value in zip(names, values, strict=True) if name},
        "callbacks": groups.get("callbacks", {}),
        "OrderLog": {
            f"{part}.{name}": value for part in ("recorder", "previous") for name, value in groups.get(part, {}).items()
        },
    }


def _read(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8")
        if path.suffix == ".json":
            json.loads(text)
    except (FileNotFoundError, ValueError):
        raise UserError(f"{path}: is missing or damaged. Restore the file, or train in a new --run-dir.") from None
    return text
