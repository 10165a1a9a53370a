"""Typed, named features, as arrays and TFRecords hold them: which are inputs, and of what fields."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import Literal, TypeVar

from reshuffle.data.config import DataConfig
from reshuffle.data.schema import MOST_COLUMNS, Field, Stored
from reshuffle.data.sources import Request
from reshuffle.errors import UserError, suggest

Kind = Literal["numbers", "pixels", "categories"]


class Feature(Stored):
    """One array or TFRecord feature. `Schema.reading["features"]` lists those that are inputs."""

    name: str
    dtype: str
    """A NumPy name, or "string"."""
    shape: tuple[int, ...] = ()
    """Of one row or, when `varying`, of one step."""
    varying: bool = False
    field: str = ""
    """The field that it goes into. Features that share one lie side by side on its last axis, in order."""

    @property
    def scalar(self) -> bool:
        return not self.shape and not self.varying

    def place_names(self) -> list[str]:
        """Return a name for each value of a scalar or a vector."""
        return [f"{self.name}[{number}]" for number in range(self.shape[0])] if self.shape else [self.name]

    def kind(self, config: DataConfig) -> Kind:
        if self.dtype == "string" or self.name in config.categorical:
            return "categories"
        return "pixels" if self.dtype == "uint8" and self.shape else "numbers"


AnyFeature = TypeVar("AnyFeature", bound=Feature)


def require(names: Iterable[str], present: Collection[str], where: object, noun: str) -> None:
    """Raise for the first of `names` that is not `present`."""
    for name in names:
        if name not in present:
            advice = suggest(name, present) if present else "It holds none."
            raise UserError(f'{where}: has no {noun} "{name}". {advice}')


def key_columns(request: Request) -> dict[str, str]:
    """Return the names of the keys that this request reads, by role."""
    roles = request.config.key_columns
    return {role: name for role, name in roles.items() if request.like is None or role != "group"}


def label_and_keys(request: Request) -> list[str]:
    """Return the names that this request reads whatever the inputs are."""
    label = request.config.label
    return [*([label] if label and request.labelled else []), *key_columns(request).values()]


def input_names(config: DataConfig, present: Sequence[str], where: object, noun: str) -> list[str]:
    """Return the names that the config makes inputs, before any is left out for what it holds."""
    text = [config.text] if config.text else []
    require([*(config.features or ()), *config.categorical, *text], present, where, noun)
    taken = {config.label, *config.key_columns.values()}
    names = list(config.features or (name for name in present if name not in taken))
    past = [config.label] if config.horizon and config.label else []
    names = list(dict.fromkeys([*names, *text, *past]))
    if len(names) > MOST_COLUMNS:
        raise UserError(f"{where}: {len(names):,} {noun}s are past the limit of {MOST_COLUMNS:,}. See data.features.")
    return names


def is_chosen(name: str, config: DataConfig) -> bool:
    """Whether the config asks for `name` in particular, so that it is never left out."""
    return name in (*(config.features or ()), *config.categorical, config.text, config.label)


def place(features: Sequence[AnyFeature], config: DataConfig) -> list[AnyFeature]:
    """Return `features`, each with its `field`. Those that come with the same `field` stay together."""
    kinds = [feature.kind(config) for feature in features]
    taken = {"label", "numbers", "categories", "pixels", "tokens"}
    names: dict[tuple[str, str], str] = {}
    placed = []
    for feature, kind in zip(features, kinds, strict=True):
        group = (feature.field, "" if feature.field else feature.name)
        if feature.name == config.text:
            name = "tokens"
        elif feature.scalar or (kinds.count(kind) == 1 and not feature.varying):
            name = kind
        else:
            name = names[group] = names.get(group) or _safe_name(feature.field or feature.name, taken)
            taken.add(name)
        placed.append(feature.model_copy(update={"field": name}))
    return placed


def _safe_name(name: str, taken: Collection[str]) -> str:
    safe = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    safe = safe if safe[:1].isalpha() else f"x{safe}"
    base, number = safe, 1
    while safe in taken or safe.endswith("_mask"):
        safe, number = f"{base}_{number}", number + 1
    return safe


def members_by_field(features: Iterable[AnyFeature]) -> dict[str, list[AnyFeature]]:
    members: dict[str, list[AnyFeature]] = {}
    for feature in features:
        members.setdefault(feature.field, []).append(feature)
    return members


def fields_of(features: Sequence[Feature], config: DataConfig) -> tuple[Field, ...]:
    """Return the fields that placed `features` make, without their spellings."""
    fields = []
    for name, members in members_by_field(features).items():
        first, kind = members[0], members[0].kind(config)
        columns: tuple[str, ...] = (first.name,)
        shape = first.shape
        if len(members) > 1 or (not first.varying and kind == "categories"):
            columns = tuple(name for member in members for name in member.place_names())
            shape = (len(columns),)
        elif kind != "categories":
            shape = shape or (1,)
        text = first.name == config.text
        fields.append(Field(name=name, kind=kind, shape=shape, columns=columns, varying=first.varying, text=text))
    return tuple(fields)
