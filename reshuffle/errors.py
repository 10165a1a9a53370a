"""The exception for a user's mistake, and helpers for its messages."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(ValueError):
    """Says where, what, and what to do. The command prints it with no traceback and exits with 2."""


class Diverged(UserError):
    """The loss became NaN or infinite."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """Return a sentence that offers the nearest of `choices`, or lists them when none is near."""
    options = list(choices)
    folded = {option.casefold(): option for option in options}
    if near := get_close_matches(word.casefold(), folded, n=1):
        return f'Did you mean "{folded[near[0]]}"?'
    return f"The choices are: {listed(options, 24)}."


def listed(words: Iterable[object], most: int = 8) -> str:
    """Join `words` with commas, and count those past the first `most`."""
    items = [str(word) for word in words]
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest
