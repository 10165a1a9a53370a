"""How each column of a source is to be read."""

from dataclasses import dataclass, field

from reshuffle.data.schema import Schema

MOST_CATEGORIES = 100_000
"""In one column, unless the config asks for it by name."""


@dataclass(frozen=True)
class Plan:
    """Two plans are equal if they make the same rows."""

    numbers: tuple[str, ...]
    categories: tuple[str, ...]
    decimal: str | None = None
    """The mark that decides cells such as 1,234. None where no cell settles it."""
    point_is_usual: bool = True
    """Without a `decimal`, whether 1.234 is a fraction, or as ambiguous as 1,234."""
    missing: dict[str, frozenset[str]] = field(default_factory=dict)
    """For a class, id or group column, the spellings that stand for no value."""
    time: str | None = None
    """Which of `times.READINGS` orders the time column. None where several fit and disagree."""
    date_order: str | None = field(default=None, compare=False)
    """The order of day and month, where the cells prove it."""
    left_out: dict[str, str] = field(default_factory=dict, compare=False)


def columns_of(schema: Schema, name: str) -> tuple[str, ...]:
    return next((field.columns for field in schema.fields if field.name == name), ())
