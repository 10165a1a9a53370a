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
    given_mark: str | None = None
    """`data.decimal`."""
    marks: dict[str, str] = field(default_factory=dict)
    """By separator, the decimal marks that cells prove. Files with another were saved by another program."""
    missing: dict[str, frozenset[str]] = field(default_factory=dict)
    """For a class, id or group column, the spellings that stand for no value."""
    time: str | None = None
    """Which of `times.READINGS` orders the time column. None where several fit and disagree."""
    date_order: str | None = field(default=None, compare=False)
    """The order of day and month, where the cells prove it."""
    left_out: dict[str, str] = field(default_factory=dict, compare=False)

    def decimal(self, separator: str) -> str | None:
        """Return the mark that decides cells such as 1,234 in files with `separator`, if anything settles it."""
        marks = self.marks.get(separator, "")
        return self.given_mark or (marks if len(marks) == 1 else None)

    def unsure_marks(self, separator: str) -> str:
        """Return the marks that could stand for a fraction or for thousands in such a cell."""
        marks = self.marks.get(separator, "")
        if self.given_mark:
            return ""
        if len(marks) == 1:  # among commas, a quoted "1,2" may as well be a list
            return "." if marks == separator == "," else ""
        return ".," if marks or separator == ";" else ","


def columns_of(schema: Schema, name: str) -> tuple[str, ...]:
    return next((field.columns for field in schema.fields if field.name == name), ())
