"""Gives the columns of a source the roles that the config names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from reshuffle.data.config import DataConfig
from reshuffle.data.schema import MOST_COLUMNS
from reshuffle.errors import UserError, suggest

_ROLE_KEYS = {"sequence": "data.sequence.id", "time": "data.sequence.time", "group": "data.split.group"}


def is_position(name: str) -> bool:
    return re.fullmatch(r"-?\d{1,9}", name, re.ASCII) is not None


def folded(name: str) -> str:
    """Return `name` without the differences of case and spacing that people do not mean."""
    return " ".join(name.casefold().split())


class ColumnNames:
    """The columns of one file. With `positional`, a number names one too: "0" the first, "-1" the last."""

    def __init__(self, names: Sequence[str], where: object, *, positional: bool = False, hint: str = "") -> None:
        """`where` begins the message about a column that is not there, and `hint` ends it."""
        if len(names) > MOST_COLUMNS:
            raise UserError(f"{where}: {len(names):,} columns are past the limit of {MOST_COLUMNS:,}.")
        self.names = tuple(names)
        self._where, self._positional, self._hint = where, positional, hint
        self._exact: dict[str, list[str]] = {}
        self._loose: dict[str, list[str]] = {}
        for name in names:
            self._exact.setdefault(name, []).append(name)
            self._loose.setdefault(folded(name), []).append(name)

    def get(self, name: str) -> str | None:
        """Return the column that `name` means, as the file spells it. An exact match comes first."""
        matches = self._exact.get(name) or self._loose.get(folded(name), [])
        if len(matches) > 1:
            raise UserError(f'{self._where}: {len(matches)} columns are named "{name}". Rename all but one.')
        if matches:
            return matches[0]
        if self._positional and is_position(name) and -len(self.names) <= int(name) < len(self.names):
            return self.names[int(name)]
        return None

    def require(self, name: str, wanted_by: str) -> str:
        if (found := self.get(name)) is None:
            advice = f"{suggest(name, self.names)} {self._hint}".strip()
            raise UserError(f'{self._where}: no column "{name}" ({wanted_by}). {advice}')
        return found


@dataclass(frozen=True)
class Roles:
    """Columns by what they are for, as the source spells them."""

    label: str | None
    features: tuple[str, ...]
    """The candidates, in order, without the text."""
    listed: bool
    """The config lists the features, so none may be left out."""
    categorical: frozenset[str]
    text: str | None
    keys: dict[str, str]
    """By role in `DataConfig.key_columns`."""

    @property
    def columns(self) -> list[str]:
        """Each column that has a role, once."""
        named = [*self.features, self.label, self.text, *self.keys.values()]
        return list(dict.fromkeys(name for name in named if name is not None))


def choose_roles(columns: ColumnNames, config: DataConfig) -> Roles:
    """Return the roles of a training source's columns. The label is a feature only with a horizon."""
    label = columns.require(config.label or "", "data.label")
    text = None if config.text is None else columns.require(config.text, "data.text")
    keys = {role: columns.require(name, _ROLE_KEYS[role]) for role, name in config.key_columns.items()}
    categorical = frozenset(columns.require(name, "data.categorical") for name in config.categorical)
    if config.features is None:
        taken = {*keys.values(), *([] if config.horizon else [label])}
        features = [name for name in columns.names if name not in taken]
    else:
        features = [columns.require(name, "data.features") for name in config.features]
    if label in (*features, text) and not config.horizon:
        key = "data.text" if label == text else "data.features"
        raise UserError(f'{key}: holds the label "{label}", so the model would see its own answer.')
    candidates = tuple(name for name in dict.fromkeys(features) if name != text)
    return Roles(label, candidates, config.features is not None, categorical, text, keys)
