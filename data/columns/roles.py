"""Gives the columns of a source the roles that the config names."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from reshuffle.data.columns.field import Role
from reshuffle.data.config import DataConfig, SequenceConfig
from reshuffle.data.sources.names import ColumnNames
from reshuffle.errors import UserError


def is_time_name(name: str) -> bool:
    return bool(re.fullmatch(r"(?i).*(date|time|stamp).*|year|month|week|day|hour|minute|period|when|ds|dt|ts", name))


@dataclass(frozen=True)
class Roles:
    """Columns by what they are for, as the source spells them."""

    labels: dict[str, str]
    """With the name that the config gives each."""
    keys: dict[Role, str]
    features: tuple[str, ...]
    """The candidates, in order."""
    known: tuple[str, ...]
    times: tuple[str, ...]
    """The columns that give the time together."""
    maybe_times: tuple[str, ...]
    """Where the config names none: those among which to look for it."""
    chosen: frozenset[str]
    """Those that the config asks for by name, which are never left out."""
    categorical: frozenset[str]
    dates: frozenset[str]
    texts: frozenset[str]
    images: frozenset[str]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.features, *self.labels, *self.keys.values(), *self.times, *self.maybe_times]))


def choose_roles(names: ColumnNames, config: DataConfig, *, strict: bool) -> Roles:
    """A label is a feature only with a horizon. Unless `strict`, a column that is not among `names` is passed over."""

    def found(wanted: Iterable[str | None], key: str) -> dict[str, str]:
        own = {name: names.require(name, f"data.{key}") if strict else names.get(name) for name in wanted if name}
        return {column: name for name, column in own.items() if column is not None}

    sequence = config.sequence or SequenceConfig()
    labels = found(config.labels, "label")
    named: dict[Role, dict[str, str]] = {
        "id": found([sequence.id], "sequence.id"),
        "group": found([config.split.group], "split.group"),
        "weight": found([config.weight], "weight"),
    }
    keys = {role: column for role, columns in named.items() for column in columns}
    texts, images = found(config.texts, "text"), found(config.images, "image")
    categorical, dates = found(config.categorical, "categorical"), found(config.dates, "dates")
    found([*config.shapes, *config.dtypes], "shapes or data.dtypes")
    times, known = tuple(found(sequence.times, "sequence.time")), found(sequence.known, "sequence.known")
    excluded = found(config.exclude, "exclude")
    for name in known:
        if name in labels or name in excluded:
            why = "a label, so the model would see its own answer" if name in labels else "also in data.exclude"
            raise UserError(f'data.sequence.known: "{name}" is {why}. Remove it.')
    known = {name: given for name, given in known.items() if name not in times}  # the calendar has those
    taken = {*excluded, *([] if config.features else [*keys.values(), *times])} - known.keys()
    if config.features is None:
        features = [name for name in names.names if config.horizon or name not in labels]
    else:
        features = list(found(config.features, "features"))
    features = [name for name in dict.fromkeys([*features, *texts, *images, *known]) if name not in taken]
    if (answers := [name for name in features if name in labels]) and not config.horizon:
        raise UserError(f'data.features: holds the label "{answers[0]}", so the model would see its own answer.')
    chosen = {*(features if config.features else ()), *categorical, *dates, *texts, *images, *labels, *known}
    maybe_times: tuple[str, ...] = ()
    if config.sequence and config.format == "table" and sequence.spacing == "time" and not sequence.time:
        others = {*labels, *keys.values(), *categorical} - {keys.get("group")}
        maybe_times = tuple(x for x in names.names if x not in others and (x in features or is_time_name(x)))
    sets = map(frozenset, (chosen, categorical, dates, texts, images))
    return Roles(labels, keys, tuple(features), tuple(known), times, maybe_times, *sets)
