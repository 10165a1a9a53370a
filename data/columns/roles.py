"""Gives the columns of a source the roles that the config names."""

from collections.abc import Iterable
from dataclasses import dataclass

from reshuffle.data.columns.field import Role
from reshuffle.data.config import DataConfig, SequenceConfig
from reshuffle.data.sources.names import ColumnNames
from reshuffle.errors import UserError


@dataclass(frozen=True)
class Roles:
    """Columns by what they are for, as the source spells them."""

    labels: dict[str, str]
    """With the name that the config gives each."""
    keys: dict[Role, str]
    features: tuple[str, ...]
    """The candidates, in order."""
    chosen: frozenset[str]
    """Those that the config asks for by name, which are never left out."""
    categorical: frozenset[str]
    dates: frozenset[str]
    texts: frozenset[str]
    images: frozenset[str]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys([*self.features, *self.labels, *self.keys.values()]))


def choose_roles(names: ColumnNames, config: DataConfig, *, strict: bool) -> Roles:
    """A label is a feature only with a horizon. Unless `strict`, a column that is not among `names` is passed over."""

    def found(wanted: Iterable[str | None], key: str) -> dict[str, str]:
        own = {name: names.require(name, f"data.{key}") if strict else names.get(name) for name in wanted if name}
        return {column: name for name, column in own.items() if column is not None}

    sequence = config.sequence or SequenceConfig()
    labels = found(config.labels, "label")
    named: dict[Role, dict[str, str]] = {
        "id": found([sequence.id], "sequence.id"),
        "time": found([sequence.time], "sequence.time"),
        "group": found([config.split.group], "split.group"),
        "weight": found([config.weight], "weight"),
    }
    keys = {role: column for role, columns in named.items() for column in columns}
    texts, images = found(config.texts, "text"), found(config.images, "image")
    categorical, dates = found(config.categorical, "categorical"), found(config.dates, "dates")
    found([*config.shapes, *config.dtypes], "shapes or data.dtypes")
    taken = {*found(config.exclude, "exclude"), *([] if config.features else keys.values())}
    if config.features is None:
        features = [name for name in names.names if config.horizon or name not in labels]
    else:
        features = list(found(config.features, "features"))
    features = [name for name in dict.fromkeys([*features, *texts, *images]) if name not in taken]
    if (answers := [name for name in features if name in labels]) and not config.horizon:
        raise UserError(f'data.features: holds the label "{answers[0]}", so the model would see its own answer.')
    chosen = {*(features if config.features else ()), *categorical, *dates, *texts, *images, *labels}
    return Roles(labels, keys, tuple(features), *map(frozenset, (chosen, categorical, dates, texts, images)))
