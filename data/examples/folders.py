"""Splits that the user has made already, as folders such as `train/`, `val/` and `test/`."""

import re
from pathlib import Path

from reshuffle.data.config import DataConfig
from reshuffle.errors import UserError, listed

_NAMES = {"path": "train(ing)?", "validation_path": "val|valid(ation)?|dev|eval", "test_path": "test(ing)?", "": "pred"}
_PATTERNS = {key: re.compile(rf"(?i)(.*[^a-z])?({words})(set)?([^a-z].*)?") for key, words in _NAMES.items()}


def with_split_folders(config: DataConfig, notes: list[str]) -> DataConfig:
    """Return `config` with a path for each split, where entries of `path` hold such folders."""
    paths: dict[str, list[Path]] = {"path": []}
    for root in config.path:
        found = _split_folders(root, config, notes)
        if config.mix and len(found["path"]) > 1:
            raise UserError(
                f"data.mix: {root} has one weight, but {listed(x.name for x in found['path'])} in it would all be "
                "trained on. List those in data.path, each with its weight."
            )
        for key, folders in found.items():
            paths.setdefault(key, []).extend(folders)
    return config.model_copy(update={key: tuple(folders) for key, folders in paths.items()})


def _split_folders(root: Path, config: DataConfig, notes: list[str]) -> dict[str, list[Path]]:
    """Return what `root` gives to each key of the config.

    Among images, `train` may be a class, beside `plane`: there, every folder must have a split's name.
    """
    if not (config.split_folders and root.is_dir()):
        return {"path": [root]}
    found: dict[str | None, list[Path]] = {}
    for folder in sorted(path for path in root.iterdir() if path.is_dir() and not path.name.startswith((".", "_"))):
        key = next((key for key, pattern in _PATTERNS.items() if pattern.fullmatch(folder.name)), None)
        found.setdefault(key, []).append(folder)
    others = found.pop(None, [])
    classes = (
        config.format == "images"
        and others
        and not all(any(x.is_dir() for x in y.iterdir()) for y in found.get("path", [root]))
    )
    if classes or len(found) < 2 or (others and "path" not in found):
        return {"path": [root]}
    if "path" not in found:
        raise UserError(f"{root}: holds folders of held-out data, but none named train. Give one as data.path.")
    unused = [*others, *found.pop("", [])]
    if config.split.folds:  # the folds take the place of the validation folder
        found["path"] += found.pop("validation_path", [])
    for key, given in {
        "validation_path": config.validation_path,
        "test_path": config.test_path or config.split.test,
    }.items():
        unused += (
            [path for path in found.pop(key, []) if not isinstance(given, tuple) or path not in given] if given else []
        )
    taken = listed(f"{path.name} as data.{key}" for key, paths in found.items() for path in paths)
    where, unread = f" of {root.name}" * (len(config.path) > 1), f" Not read: {listed(x.name for x in unused)}."
    notes.append(f"Folders{where} are taken as splits: {taken}." + unread * bool(unused))
    return {str(key): paths for key, paths in found.items()}
