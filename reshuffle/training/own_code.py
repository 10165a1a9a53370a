"""The user's code that a run keeps: its model, loss, metrics and transform, and the modules that they import."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from reshuffle.config import Config, with_values
from reshuffle.errors import UserError
from reshuffle.loading import GivenFunction, imported_modules
from reshuffle.training.function_source import source_of


@dataclass
class OwnCode:
    files: dict[str, bytes] = field(default_factory=dict)
    """By their paths in the run folder."""
    functions: dict[str, str] = field(default_factory=dict)
    """`FILE.py:function` among these files, by the config key that it stands for."""
    problem: str = ""
    """Why the model's function is not among them."""


def names_own_code(config: Config) -> bool:
    """Whether `config` names any code that is not ours: the user's functions, callbacks or a backbone."""
    return bool(_own_functions(config) or config.train.callbacks or config.model.backbone)


def gather(config: Config) -> OwnCode:
    """Return copies of all the user's own code that `config` names, but for callbacks."""
    names, code, entries = _own_functions(config), OwnCode(), {}
    for key, name in names.items():
        try:
            entries[key], folder = _entry(name)
        except UserError as error:
            code.problem = str(error)
            continue
        for dotted, module in imported_modules(entries[key], folder).items():
            file = dotted.replace(".", "/") + ("/__init__.py" if module.is_package else ".py")
            if code.files.setdefault(file, module.source) != module.source:
                raise UserError(f"{key}: imports {module.path}, but another module of that name is in use. Rename one.")
    for key, source in entries.items():
        stem = key.removeprefix("train.").removeprefix("data.").removesuffix(".name").replace(".", "_")
        while f"{stem}/__init__.py" in code.files or code.files.setdefault(f"{stem}.py", source) != source:
            stem += "_"
        code.functions[key] = f"{stem}.py:{names[key].rpartition(':')[2]}"
    return code


def with_copies(config: Config, functions: Mapping[str, str], folder: Path) -> Config:
    """Return `config` with the copies in `folder` in place of the user's own code."""
    paths = {key: f"{folder}/{name}" for key, name in functions.items()}
    metrics = [
        with_values(named, {"name": paths.pop(f"train.metrics.{number}", named.name)})
        for number, named in enumerate(config.train.metrics)
    ]
    renamed = {key + ".name" * (key == "train.loss"): path for key, path in paths.items()}
    return with_values(config, renamed | {"train.metrics": tuple(metrics)})


def _own_functions(config: Config) -> dict[str, str]:
    names = {"model.name": config.model.name, "train.loss": config.train.loss.name if config.train.loss else ""}
    names |= {f"train.metrics.{number}": named.name for number, named in enumerate(config.train.metrics)}
    names["data.transform"] = config.data.transform or ""
    return {key: name for key, name in names.items() if ":" in name}


def _entry(name: str) -> tuple[bytes, Path]:
    """Return a module that defines the function `name`, and the folder that it imports from."""
    place, _, function = name.rpartition(":")
    if isinstance(name, GivenFunction):
        return source_of(name.function, function).encode(), Path.cwd()
    if place.endswith(".py"):
        return Path(place).read_bytes(), Path(place).absolute().parent
    return f"from {place} import {function}\n".encode(), Path.cwd()
