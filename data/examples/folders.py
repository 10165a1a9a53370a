"""Splits that the user has made already, as folders such as `train/`, `val/` and `test/`."""

import re
from pathlib import Path

from reshuffle.data.config import DataConfig
from reshuffle.errors import UserError, listed

_NAMES = {"path": "train(ing)?", "validation_path": "val|valid(ation)?|dev|eval", "test_path": "test(ing)?", "": "pred"}
_PATTERNS = {key: re.compile(rf"(?i)(.*[^a-z])?({words})(set)?([^a-z].*)?") for key, words in _NAMES.items()}


def with_split_folders(config: DataConfig, notes: list[str]) -> DataConfig:
    """Return `config` with a path for each split, if its one `path` holds such folders.

    Among images, `train` may be a class, beside `plane`: there, every folder must have a split's name.
    """
    root = config.path[0]
    if len(config.path) > 1 or not root.is_dir():
        return config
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
        return config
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
    notes.append(
        f"Folders are taken as splits: {taken}." + f" Not read: {listed(x.name for x in unused)}." * bool(unused)
    )
    return config.model_copy(update={str(key): tuple(paths) for key, paths in found.items()})
