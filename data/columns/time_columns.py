"""Decides which columns give the time of a sequence, and what each of them is."""

import re
from collections.abc import Mapping, Sequence

from reshuffle.data.columns.date import Times
from reshuffle.data.columns.date_formats import PARTS, unix_unit
from reshuffle.data.columns.roles import Roles, is_time_name
from reshuffle.data.columns.survey import Profile, Survey
from reshuffle.errors import UserError

_BY_POSITION = ("year", "month", "day", "hour", "minute", "second")


def time_columns(survey: Survey, roles: Roles) -> tuple[str, ...]:
    """Return those that the config names or else a table's own: its finest dates, or its year, month and so on."""
    if roles.times:
        return roles.times
    full = {
        name: profile
        for name in roles.maybe_times
        if (profile := survey.profiles.get(name)) and profile.filled >= 0.9 * survey.rows > 0
    }
    found = [name for name, profile in full.items() if name in roles.dates or profile.date.are_dates(profile.filled)]
    found = found or [name for name, profile in full.items() if _holds_counted_times(name, profile)]
    clocks = [name for name in found if _holds_clocks(full[name])]
    if dates := [name for name in found if name not in clocks]:
        finest = max(dates, key=lambda name: full[name].distinct.count)
        hours = clocks or [name for name in full if name.lower() == "hour"]
        coarse = not full[finest].distinct.nearly_unique(survey.rows) and not full[finest].date.timed
        return (finest, *hours) if coarse and len(hours) == 1 else (finest,)
    named = {name.lower(): name for name in full}
    count = next((number for number, part in enumerate(_BY_POSITION) if part not in named), len(_BY_POSITION))
    return tuple(named[part] for part in _BY_POSITION[:count]) if count > 1 else ()


def time_fields(columns: Sequence[str], profiles: Mapping[str, Profile]) -> list[Times]:
    """Return the field that orders the rows and, where times have zones, that of the local clock."""
    if len(columns) < 2:
        return [field for column in columns for field in _of_one_column(column, profiles.get(column, Profile()))]
    parts: dict[str, str] = {}
    for column in columns:
        profile, before = profiles.get(column, Profile()), next(reversed(parts.values()), None)
        following = dict(zip((None, *_BY_POSITION), _BY_POSITION, strict=False)) | {"date": "hour"}
        part = next((part for part, names in PARTS.items() if re.fullmatch(names, column, re.IGNORECASE)), None)
        if _holds_dates(profile) or (10**7 < profile.number.range.low <= profile.number.range.high < 10**8):
            part = "clock" if _holds_clocks(profile) else "date"
        if (part := part or following.get(before)) is None or part in parts.values():
            raise UserError(
                f'data.sequence.time: "{column}" is no further part of the time. A list gives a date and a time of '
                f"day, or some of: {', '.join(PARTS)}."
            )
        parts[column] = part
    ordered = sorted(parts, key=lambda column: parts[column] != "date")  # the first column's reading is the field's
    return [Times(name="time", role="time", columns=dict.fromkeys(ordered, ()), parts=parts)]


def _of_one_column(column: str, profile: Profile) -> list[Times]:
    time = Times(name="time", role="time", columns={column: ()})
    if profile.holds_serial_days(column):
        return [time.model_copy(update={"reading": "serial"})]
    return [time, time.model_copy(update={"name": "clock", "local": True})] if profile.date.zoned else [time]


def _holds_dates(profile: Profile) -> bool:
    return 2 * profile.number.count <= profile.filled and profile.filled > 0 and profile.date.are_dates(profile.filled)


def _holds_counted_times(name: str, profile: Profile) -> bool:
    """Whether its name and its numbers are those of Unix times, or of a spreadsheet's days."""
    span = profile.number.range
    unix = is_time_name(name) and unix_unit(span.low, span.high) is not None
    return (unix and profile.number.count == profile.filled) or profile.holds_serial_days(name)


def _holds_clocks(profile: Profile) -> bool:
    return 2 * profile.date.clocks > profile.filled
