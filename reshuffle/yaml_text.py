"""YAML without its surprises: `1e-3` is a number, `no` and `010` are text, and a duplicate key is an error."""

import re
from typing import Any

import yaml

from reshuffle.errors import UserError

MOST_VALUES = 200_000
MOST_DEPTH = 32


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f'the key "{key.value}" is given twice', problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Quotes what either this loader or a stock one would take for something other than text."""


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]{0,30})",
    "float": r"[-+]?([0-9]+\.[0-9]*|\.[0-9]+|[0-9]+(?=[eE]))([eE][-+]?[0-9]+)?",
    "merge": r"<<",
}.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def parse_yaml(text: str | bytes, source: str) -> Any:
    too_much = UserError(f"{source}: past the limit of {MOST_VALUES:,} values, nested {MOST_DEPTH} deep.")
    try:
        loader = _Loader(text)
        node = loader.get_single_node()
        fits = _is_within_limits(node)
        value = loader.construct_document(node) if node and fits else None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{source}{line}: {error.problem}.{_invisible_cause(text)}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{source}: not YAML that can be read: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise too_much from None
    if not fits:
        raise too_much
    return value


def _invisible_cause(text: str | bytes) -> str:
    """Return a sentence about white space that YAML does not take as such, which text from a web page often has."""
    lines = (text if isinstance(text, str) else text.decode(errors="replace")).splitlines()
    for number, line in enumerate(lines, 1):
        if found := re.match(r"(?: *|[^#:]*:)([\t\xa0\u3000])", line):
            kind = "a tab" if found[1] == "\t" else "a non-breaking or wide space"
            return f" Line {number} has {kind}: use plain spaces."
    return ""


def _is_within_limits(root: yaml.Node | None) -> bool:
    """Count before building, since aliases let a few lines stand for billions of values."""
    level, total = [root], 0
    for _ in range(MOST_DEPTH):
        nests = [node.value for node in level if isinstance(node, yaml.CollectionNode)]
        total += sum(map(len, nests))
        if total > MOST_VALUES:
            return False
        level = [node for nest in nests for item in nest for node in (item if isinstance(item, tuple) else [item])]
        if not level:
            return True
    return False


def format_yaml(value: Any) -> str:
    return yaml.dump(value, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=False)
