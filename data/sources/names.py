"""Finds a column by its name, whatever the differences of case and spacing that people do not mean."""

import re
from collections.abc import Sequence

from reshuffle.data.types import MOST_COLUMNS
from reshuffle.errors import UserError, suggest


def is_position(name: str) -> bool:
    return re.fullmatch(r"-?\d{1,9}", name, re.ASCII) is not None


def is_unnamed(name: str) -> bool:
    """Whether `name` is that of a first column with no name: the row names of R, readr or pandas."""
    return re.fullmatch(r"Unnamed: 0(\.\d+)*|__index_level_\d+__|\.\.\.1", name, re.IGNORECASE) is not None


def folded(name: str) -> str:
    return " ".join(name.casefold().split())


def refuse_too_many(count: int, where: object) -> None:
    if count > MOST_COLUMNS:
        raise UserError(f"{where}: {count:,} columns are past the limit of {MOST_COLUMNS:,}.")


class ColumnNames:
    """The columns of one file. With `positional`, a number names one too: "0" the first, "-1" the last."""

    def __init__(
        self, names: Sequence[str], where: object, *, positional: bool = False, complete: bool = True, hint: str = ""
    ) -> None:
        """`where` begins the message about a column that is not there, and `hint` ends it."""
        refuse_too_many(len(names), where)
        self.names, self.where = tuple(names), where
        self.complete = complete
        """False where each row names its own columns: later rows may have more, and an absent one is missing."""
        self._positional, self._hint = positional, hint
        self._exact: dict[str, list[str]] = {}
        self._loose: dict[str, list[str]] = {}
        for name in names:
            self._exact.setdefault(name, []).append(name)
            self._loose.setdefault(folded(name), []).append(name)

    def get(self, name: str) -> str | None:
        """Return the column that `name` means, as the file spells it. An exact match comes first."""
        matches = self._exact.get(name) or self._loose.get(folded(name), [])
        if len(matches) > 1:
            raise UserError(f'{self.where}: {len(matches)} columns are named "{name}". Rename all but one.')
        if matches:
            return matches[0]
        if self._positional and is_position(name) and -len(self.names) <= int(name) < len(self.names):
            return self.names[int(name)]
        return None

    def require(self, name: str, wanted_by: str) -> str:
        if (found := self.get(name)) is None:
            advice = f"{suggest(name, self.names)} {self._hint}".strip()
            raise UserError(f'{self.where}: no column "{name}" ({wanted_by}). {advice}')
        return found
