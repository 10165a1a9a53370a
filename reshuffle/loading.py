"""Finds the function that `FILE.py:function` or `module:function` names."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from reshuffle.errors import UserError, suggest


def load_function(name: str) -> Callable[..., Any]:
    """Import and return it. A file runs once, and can import the modules that lie beside it."""
    place, _, attribute = name.rpartition(":")
    if not place:
        raise UserError(f"{name}: must have the form FILE.py:function.")
    if place.endswith(".py"):
        module = _run_file(Path(place))
    else:
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            module = importlib.import_module(place)
        except ModuleNotFoundError as error:
            if not f"{place}.".startswith(f"{error.name}."):
                raise
            raise UserError(f"{name}: there is no module {place}.") from None
    function: Callable[..., Any] | None = getattr(module, attribute, None)
    if not callable(function):
        names = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise UserError(f'{place}: has no function "{attribute}". {suggest(attribute, names)}')
    return function


_files: dict[tuple[Path, bytes], Any] = {}


def _run_file(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"reshuffle_user_{path.stem}", path)
    if not path.is_file() or spec is None:
        raise UserError(f"{path}: no such file.")
    source = path.read_bytes()
    if (path, source) not in _files:
        module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
        sys.path.append(str(path.absolute().parent))
        try:
            exec(compile(source, path, "exec"), vars(module))  # unlike an import, leaves no cache beside the file
        except ModuleNotFoundError as error:
            raise UserError(f"{path}: needs the module {error.name}. Install it, or put it beside this file.") from None
        _files[path, source] = module
    return _files[path, source]
