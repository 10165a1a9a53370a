"""Which values make up each of a model's inputs. The spec, the loader and the export all go by this one list."""

from dataclasses import dataclass, replace
from typing import Literal

from reshuffle.data.columns.field import Field
from reshuffle.data.config import DataConfig
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.errors import UserError
from reshuffle.spec import InputSpec, When


@dataclass(frozen=True)
class Feed:
    """A part of an input. Those of one name are joined on the last axis, in turn."""

    source: Field | Literal["calendar", "elapsed"]
    row: InputSpec
    """The input's name and rows, and the shape of this part in one row."""
    channels: list[int] | None = None
    """The places that it takes on the last axis of the field's encoded values, unless that is all."""


def feeds_of(preprocessing: Preprocessing, config: DataConfig) -> list[Feed]:
    """Return the past's feeds first, then the future's, then the constant ones."""
    schema, timing = preprocessing.source, preprocessing.timing
    fields = schema.with_role("input")
    feeds = [_part(field, "past", set(field.columns) - set(timing.constant)) for field in fields]
    if timing.is_irregular:
        feeds.append(Feed("elapsed", InputSpec("elapsed", "numbers", (1,))))
    feeds += [_part(field, "future", set(schema.known)) for field in fields]
    if timing.calendar:
        feeds.append(Feed("calendar", InputSpec("future", "numbers", (timing.calendar.width,), when="future")))
    if timing.is_irregular and config.horizon:
        feeds.append(Feed("elapsed", InputSpec("future", "numbers", (1,), when="future")))
    feeds += [_part(field, "constant", set(timing.constant)) for field in fields]
    return [feed for feed in feeds if feed]


def _part(field: Field, when: When, columns: set[str]) -> Feed | None:
    row = field.input_spec()
    if columns.isdisjoint(field.columns):
        return None
    if when != "past":
        if len(row.shape) != 1 or row.kind == "pixels":
            raise UserError(f'data.sequence.known: "{field.column}" is no number, category, date or vector.')
        row = replace(row, name=when + "_categories" * (row.kind == "categories"), when=when)
    if columns.issuperset(field.columns):
        return Feed(field, row)
    channels = field.channels(columns)
    return Feed(field, replace(row, shape=(len(channels),)), channels)
