"""Finds the function that `FILE.py:function` or `module:function` names, and the user's files that it needs."""

import ast
import builtins
import hashlib
import importlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions
from importlib.util import resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

from reshuffle.errors import UserError, suggest

_ENTRY = "__entry__"


class GivenFunction(str):
    """The name, for a config, of a function that was given as an object. It carries the function along."""

    PLACE = "<python>"
    function: Callable[..., Any]

    @classmethod
    def of(cls, function: Callable[..., Any]) -> Self:
        name = cls(f"{cls.PLACE}:build")
        name.function = function
        return name


class Module(NamedTuple):
    path: Path
    source: bytes

    @property
    def is_package(self) -> bool:
        return self.path.name == "__init__.py"


def load_function(name: str) -> Callable[..., Any]:
    """Import and return it. A file can import the modules beside it, and runs again only if one of them changes."""
    if isinstance(name, GivenFunction):
        return name.function
    place, _, attribute = name.rpartition(":")
    if not place:
        raise UserError(f"{name}: must have the form FILE.py:function.")
    if place == GivenFunction.PLACE:
        raise UserError("This run's model was given as a function. Give it again, as model= of reshuffle.train.")
    if place.endswith(".py"):
        module = run_file(Path(place))[0]
    else:
        try:
            with _importing_from(Path.cwd()):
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


def run_file(path: Path) -> list[ModuleType]:
    """Return the file as a module, followed by those of the user's modules that it has imported."""
    if not path.is_file():
        raise UserError(f"{path}: no such file.")
    entry = Module(path.absolute(), path.read_bytes())
    program = _Program({_ENTRY: entry} | imported_modules(entry.source, entry.path.parent))
    try:
        with _importing_from(entry.path.parent):  # for `importlib.import_module`
            program.load(_ENTRY)
    except ModuleNotFoundError as error:
        raise UserError(f"{path}: needs the module {error.name}. Install it, or put it beside this file.") from None
    return program.loaded()


def imported_modules(source: bytes, folder: Path) -> dict[str, Module]:
    """Return, by name, the user's own modules that code in `folder` imports, directly or not."""
    found: dict[str, Module] = {}
    waiting = _imports(source, "")
    while waiting:
        name = waiting.pop()
        if name not in found and (module := _find(name, folder)):
            found[name] = module
            waiting += [name.rpartition(".")[0] or name, *_imports(module.source, _package(name, module))]
    return found


def _imports(source: bytes, package: str) -> list[str]:
    """Return every name that an import statement anywhere in `source` may mean as a module."""
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:  # running the file reports it, with the file's name
        return []
    names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    for node in nodes:
        if isinstance(node, ast.ImportFrom) and node.level <= (package.count(".") + 1 if package else 0):
            base = resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


def _find(name: str, folder: Path) -> Module | None:
    """Return the module if it is the user's: beside their file or on the import path, and not installed."""
    top = name.partition(".")[0]
    sites = [place for place in sys.path if Path(place).name in ("site-packages", "dist-packages")]
    if top in ("reshuffle", "__main__", *sys.stdlib_module_names) or PathFinder.find_spec(top, sites):
        return None
    for place in (folder, *map(Path, sys.path)):
        stem = place.absolute().joinpath(*name.split("."))
        files = [path for path in (stem / "__init__.py", stem.with_suffix(".py")) if path.is_file()]
        if files or any(stem.glob("*.py")) or any(stem.glob("*/*.py")):
            if place != folder and top in packages_distributions():  # installed, as editable
                return None
            return Module(files[0], files[0].read_bytes()) if files else Module(stem / "__init__.py", b"")
    return None


def _package(name: str, module: Module) -> str:
    return name if module.is_package else name.rpartition(".")[0]


class _Program:
    """A file and the user's modules that it imports, under names of their own.

    So a run's copy of `layers.py` is never taken for the `layers` that this process, or another run, has imported.
    """

    def __init__(self, modules: Mapping[str, Module]) -> None:
        self._modules = modules
        self._prefix = f"reshuffle_user_{hashlib.sha256(repr(modules).encode()).hexdigest()[:12]}_"

    def loaded(self) -> list[ModuleType]:
        return [sys.modules[self._prefix + name] for name in self._modules if self._prefix + name in sys.modules]

    def load(self, name: str) -> ModuleType:
        above, _, last = name.rpartition(".")
        parent = self.load(above) if above else None
        if (private := self._prefix + name) not in sys.modules:
            if name not in self._modules:
                raise ModuleNotFoundError(f"No module named {name!r}", name=name)
            found = self._modules[name]
            module = sys.modules[private] = ModuleType(private)
            importer = partial(self._import, _package(name, found))
            vars(module).update(__file__=str(found.path), __builtins__=vars(builtins) | {"__import__": importer})
            try:
                exec(compile(found.source, found.path, "exec"), vars(module))
            except BaseException:
                del sys.modules[private]
                raise
            if parent:
                setattr(parent, last, module)
        return sys.modules[private]

    def _import(
        self,
        package: str,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        name = resolve_name("." * level + name, package)
        if (top := name.partition(".")[0]) not in self._modules:
            return builtins.__import__(name, globals, locals, fromlist)
        module = self.load(name)
        for member in fromlist or ():
            if f"{name}.{member}" in self._modules:
                self.load(f"{name}.{member}")
        return module if fromlist else self.load(top)


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    sys.path.append(place := str(folder))
    try:
        yield
    finally:
        del sys.path[-1 - sys.path[::-1].index(place)]
