"""Writes a function from a notebook or a script as a module that stands alone."""

import ast
import inspect
import linecache
import symtable
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from typing import Any

from reshuffle.errors import UserError

_NO_CODE = ("nan", "inf")  # floats whose repr is not a literal


def source_of(function: Callable[..., Any], name: str) -> str:
    """Return code that defines `function` as `name`, after the imports, constants and definitions that it uses.

    Raises `UserError`, with the reason, where one of them has no source.
    """
    return "\n\n".join(_define(name, function, {})) + "\n"


def _define(name: str, value: Any, defined: dict[str, Any]) -> Iterator[str]:
    if name in defined:
        if defined[name] is not value:
            raise UserError(f'it uses two things named "{name}"')
        return
    defined[name] = value
    home, public_name = sys.modules.get(getattr(value, "__module__", None) or ""), getattr(value, "__name__", "")
    if inspect.ismodule(value):
        yield f"import {value.__name__} as {name}"
    elif _is_literal(value):
        yield f"{name} = {value!r}"
    elif isinstance(value, partial) and _is_literal((value.args, value.keywords)):
        yield from _define(f"{name}_function", value.func, defined)
        yield f"import functools\n{name} = functools.partial({name}_function, *{value.args!r}, **{value.keywords!r})"
    elif home and home.__name__ != "__main__" and getattr(home, public_name, None) is value:
        yield f"from {home.__name__} import {public_name} as {name}"
    elif inspect.isfunction(value) or inspect.isclass(value):
        node, scope = _definition(value)
        text = f"{name} = {ast.unparse(node)}" if isinstance(node, ast.Lambda) else ast.unparse(node)
        own_name = getattr(node, "name", name)
        for used in sorted((_globals(symtable.symtable(text, name, "exec")) & set(scope)) - {own_name}):
            yield from _define(used, scope[used], defined)
        yield text if own_name == name else f"{text}\n{name} = {own_name}"
    else:
        raise UserError(f'it uses "{name}", of type {type(value).__name__}, which cannot be written as code')


def _is_literal(value: Any) -> bool:
    if type(value) in (tuple, list, set, dict):
        return all(map(_is_literal, value.items() if isinstance(value, dict) else value))
    return value is None or (type(value) in (bool, int, float, str, bytes) and repr(value).lstrip("-") not in _NO_CODE)


def _definition(value: Any) -> tuple[ast.AST, dict[str, Any]]:
    """Return the syntax of a function or class, and the names that it can see.

    `inspect.getsource` finds no class of a notebook, so this goes by the lines of its methods.
    """
    members = vars(value).values() if inspect.isclass(value) else [value]
    functions = [inspect.unwrap(member) for member in members if inspect.isfunction(member)]
    for function in functions:
        code = function.__code__
        with suppress(SyntaxError):
            nodes = ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
            found = [node for node in nodes if _defines(node, value.__name__, code.co_firstlineno)]
            if len(found) == 1:
                closures = [inspect.getclosurevars(each).nonlocals.items() for each in functions]
                return found[0], function.__globals__ | {name: each for pairs in closures for name, each in pairs}
    raise UserError(f'the source of "{value.__name__}" cannot be found')


def _defines(node: ast.AST, name: str, line: int) -> bool:
    if isinstance(node, ast.Lambda):
        return name == "<lambda>" and node.lineno == line
    if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == name:
        return min(part.lineno for part in (node, *node.decorator_list)) <= line <= (node.end_lineno or line)
    return False


def _globals(table: symtable.SymbolTable) -> set[str]:
    names = {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global() and symbol.is_referenced()}
    return names.union(*map(_globals, table.get_children()))
