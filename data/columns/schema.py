"""Decides the kind and role of every column, once, for every format."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self

import pydantic

from reshuffle.data.columns.category import MISSING, MOST_CATEGORIES, Categories
from reshuffle.data.columns.date import Dates, Times
from reshuffle.data.columns.field import Field, Role
from reshuffle.data.columns.identifiers import FEWEST_ROWS
from reshuffle.data.columns.image import Images
from reshuffle.data.columns.label import Classes
from reshuffle.data.columns.number import Numbers
from reshuffle.data.columns.numerals import MISSING_CELLS, MISSING_NUMBERS
from reshuffle.data.columns.pretrained import Features, Tokens, for_backbone
from reshuffle.data.columns.roles import Roles, choose_roles
from reshuffle.data.columns.survey import Profile, Survey
from reshuffle.data.columns.tensor import Pixels
from reshuffle.data.columns.text import Text
from reshuffle.data.columns.time_columns import time_columns, time_fields
from reshuffle.data.config import DataConfig
from reshuffle.data.hashing import derive_key
from reshuffle.data.sources.names import ColumnNames, is_unnamed
from reshuffle.data.types import MOST_CLASSES, Stored
from reshuffle.errors import UserError

AnyField = Annotated[
    Numbers | Categories | Classes | Text | Dates | Times | Pixels | Images | Tokens | Features,
    pydantic.Field(discriminator="kind"),
]
_RESERVED_NAMES = ("numbers", "categories", "pixels", "tokens", "label", "id", "time", "group", "weight", "hash")


class Schema(Stored):
    """How a source is read. With its rows, this is all that a shard depends on."""

    fields: tuple[AnyField, ...]
    columns: tuple[str, ...] = ()
    """Of a table with no header: all of them, by position."""
    optional: tuple[str, ...] = ()
    """The columns that a file may lack altogether: features that some training records lack, or unread labels."""
    known: tuple[str, ...] = ()
    """The inputs whose future is known."""
    histories: tuple[str, ...] = ()
    """The inputs that are a label's past."""

    def with_role(self, *roles: Role) -> list[Field]:
        return [field for field in self.fields if field.role in roles]

    def unfitted(self) -> Self:
        return self.model_validate(self.model_dump(exclude={"fields": {"__all__": {"fitted"}}}))

    @property
    def key(self) -> int:
        return derive_key(self.model_dump_json())

    def without(self, *roles: Role) -> Self:
        """Return the schema for files that need no column of those roles."""
        fields = tuple(field for field in self.fields if field.role not in roles)
        unread = {field.column for field in self.with_role("target")} - {x for field in fields for x in field.columns}
        return self.model_copy(update={"fields": fields, "optional": (*self.optional, *sorted(unread))})

    def keeping(self, columns: Sequence[str]) -> Self:
        """Return the schema that also stores `columns` as they are written."""
        kept = [
            Categories(name=f"kept_{number}", role="kept", columns={name: ()}, merging="literal")
            for number, name in enumerate(columns)
        ]
        return self.model_copy(update={"fields": (*self.fields, *kept)})


@dataclass(frozen=True)
class Resolved:
    schema: Schema
    left_out: dict[str, str]
    """The reason, for each column that is no feature although the config does not say so."""


def resolve(survey: Survey, config: DataConfig, where: object, reference: Schema | None = None) -> Resolved:
    """Return the schema that fits all the surveyed rows.

    Under a `reference`, kinds and roles stay as they are. Only decimal marks and dates may be spelt otherwise.
    """
    order = sorted(survey.names) if config.format == "tfrecord" else survey.names
    names = ColumnNames(order, where, positional=not config.header or config.columns is not None)
    left_out: dict[str, str] = {}
    schema = reference or _Chooser(survey, config, choose_roles(names, config, strict=True), where, left_out).schema()
    own = {
        name: names.get(name)
        if name in schema.optional
        else names.require(name, "--keep" if field.role == "kept" else "the training files have it")
        for field in schema.fields
        for name in field.columns
    }
    profiles = {name: survey.profiles.get(column or "", Profile()) for name, column in own.items()}
    for name, profile in profiles.items():
        if len(profile.kinds) > 1:
            raise UserError(f'{where}: "{name}" holds {" in some files and ".join(sorted(profile.kinds))} in others.')
    for name in (field.column for field in schema.with_role("kept")):
        if set(profiles[name].lists.lengths) - {"0 1"}:
            raise UserError(f'{where}: "{name}" holds lists, and --keep copies one cell for each row.')
    quantities = [name for field in schema.fields if isinstance(field, Numbers | Times) for name in field.columns]
    marks: dict[str, str] = {}
    for proof in sorted(frozenset[str]().union(*(profiles[name].number.marks for name in quantities))):
        marks[proof[:-1]] = marks.get(proof[:-1], "") + proof[-1]
    fields = []
    for field in schema.fields:
        changes: dict[str, Any] = {}
        if isinstance(field, Numbers | Times):
            changes["marks"] = field.marks | marks  # a later file may be too short to tell
        if isinstance(field, Dates | Times):
            readings = field.readings(config.date_format)
            changes["reading"], changes["order"] = profiles[field.column].date.reading(readings, field.order)
        fields.append(field.model_copy(update=changes))
    return Resolved(schema.model_copy(update={"fields": tuple(fields)}), left_out)


class _Chooser:
    def __init__(
        self, survey: Survey, config: DataConfig, roles: Roles, where: object, left_out: dict[str, str]
    ) -> None:
        self._survey, self._config, self._roles, self._where, self._left_out = survey, config, roles, where, left_out

    def schema(self) -> Schema:
        config, roles, survey = self._config, self._roles, self._survey
        targets = {name: self._target(name, f"label{number or ''}") for number, name in enumerate(roles.labels)}
        inputs, times = [], time_columns(survey, roles)
        for name in (name for name in roles.features if name not in times or config.features):
            found = self._past(targets[name]) if name in targets else self._input(name)
            if isinstance(found, str) and name in roles.chosen:
                raise UserError(f'{self._where}: column "{name}" cannot be a feature: {found}.')
            if isinstance(found, str):
                self._left_out[name] = found
            else:
                inputs.append(found)
        if not inputs:
            reasons = "".join(f" {name}: {why}." for name, why in self._left_out.items())
            raise UserError(f"{self._where}: no column is left to learn from.{reasons} See data.features.")
        fields = [*self._gathered(inputs), *targets.values(), *(self._key(*each) for each in roles.keys.items())]
        fields += time_fields(times, survey.profiles)
        fields = [*for_backbone(fields, config.backbone)] if config.backbone else fields
        sparse = [name for field in inputs for name in field.columns if self._is_sparse(name)]
        positional = survey.names if not config.has_header else ()
        known = [name for name in roles.known if name not in times]  # the calendar has those
        ahead = {"known": known, "histories": [name for name in roles.features if name in targets]}
        return Schema.model_validate({"fields": fields, "columns": positional, "optional": sparse} | ahead)

    def _profile(self, name: str) -> Profile:
        return self._survey.profiles.get(name, Profile())

    def _is_sparse(self, name: str) -> bool:
        present = sum(count for key, count in self._profile(name).lists.lengths.items() if key.startswith("0 "))
        return self._config.format == "tfrecord" and present < self._survey.rows

    def _unit(self, name: str) -> str | None:
        """Return the unit, or "", if the column holds numbers."""
        profile = self._profile(name)
        if name in self._roles.categorical:
            return None
        return profile.number.unit(profile.filled, profile.distinct.count, self._at(name)) if profile.filled else ""

    def _at(self, name: str) -> str:
        return f'{self._where}: column "{name}"'

    def _input(self, name: str) -> Field | str:
        """Return a field of this one column, or the reason why it is none."""
        config, roles, profile = self._config, self._roles, self._profile(name)
        free = name not in roles.chosen
        if name in roles.texts:
            return Text(name="tokens", columns={name: ()}, merging="forms")
        if profile.image.found:
            varying = profile.lists.form(None, self._at(name), numbers=False)[1]
            return Images(
                name="pixels",
                columns={name: profile.image.shape(config)},
                varying=varying,
                scale=profile.image.scale(),
                paths=profile.image.paths,
            )
        if profile.binary or (name in config.shapes and not (profile.number.count or profile.pixels)):
            raise UserError(
                f"{self._at(name)} holds bytes of no known type. List it in data.exclude or, in TFRecords, give the "
                f"type, as in data.dtypes: {{{name}: uint8}}, and a shape in data.shapes."
            )
        if free and is_unnamed(name):
            return "it has no name, as row numbers from R or pandas have"
        if not profile.filled and (free or config.format == "tfrecord"):
            return "it is empty"
        unit = "" if profile.pixels and name not in roles.categorical else self._unit(name)
        shape, varying = profile.lists.form(config.shapes.get(name), self._at(name), numbers=unit is not None)
        plain = not shape and not varying
        like_dates = profile.date.are_dates(profile.filled) or profile.holds_serial_days(name)
        dated = like_dates and not unit and name not in roles.categorical
        if plain and (dated or name in roles.dates):
            return Dates(name="dates", columns={name: ()})
        if free and plain and (reason := self._identifies(name, numbers=unit is not None)):
            return reason
        if unit is None:
            if len(shape) > 1:
                raise UserError(f"{self._at(name)} holds categories of shape {shape}. Save them with one axis.")
            return self._categories(name, shape, varying=varying)
        if profile.pixels and shape and config.format != "table":
            return Pixels(name="pixels", columns={name: shape}, varying=varying)
        return Numbers(
            name="numbers",
            columns={name: shape},
            varying=varying,
            wide=profile.number.inexact,
            units={name: unit} if unit else {},
        )

    def _identifies(self, name: str, *, numbers: bool) -> str | None:
        profile = self._profile(name)
        if numbers:
            whole = not (profile.number.fractions or profile.number.units)
            return (
                profile.counter.reason(name, profile.filled, profile.distinct, profile.number.range) if whole else None
            )
        if profile.distinct.count >= FEWEST_ROWS and profile.distinct.nearly_unique(profile.filled):
            return "its text is different in nearly every row"
        crowded = profile.distinct.count > MOST_CATEGORIES
        return f"it holds more than {MOST_CATEGORIES:,} different texts" if crowded else None

    def _categories(self, name: str, shape: tuple[int, ...] = (), *, varying: bool = False) -> Categories:
        config, profile = self._config, self._profile(name)
        # Where the missing cells are the empty ones, NA among two-letter codes is Namibia.
        missing = MISSING_CELLS - {"NA"} if profile.has_empty and profile.holds_codes else MISSING_CELLS
        return Categories(
            name="categories",
            columns={name: shape},
            varying=varying,
            merging="case" if config.category_spelling == "merge" else "trimmed",
            missing=tuple(sorted(missing)) if config.format == "table" else (MISSING,),
        )

    def _past(self, target: Field) -> Field:
        """Return a label as the input that it is under a horizon."""
        if isinstance(target, Numbers):
            return target.model_copy(update={"name": "numbers", "role": "input"})
        return self._categories(target.column, varying=target.varying)

    def _target(self, name: str, field_name: str) -> Field:
        profile, config = self._profile(name), self._config
        if not profile.filled and config.sequence:  # where a missing label is no bad row
            raise UserError(f"{self._at(name)} is the label, but no cell has a value. Check data.label.")
        task, label = config.task_of(self._roles.labels[name]), profile.label
        unit = self._unit(name) if task in (None, "regression") else None
        listed = bool(profile.number.count and profile.number.count == profile.filled)
        shape, varying = profile.lists.form(config.shapes.get(name), self._at(name), numbers=listed)
        flags = len(shape) == 1 and not (varying or label.not_binary)
        if task is None and (varying or label.joined or (flags and label.not_one_hot)):
            task = "multilabel"
        elif task is None:
            measures = unit is not None and label.is_quantity(
                name,
                profile.filled,
                profile.distinct.count,
                fractions=profile.number.fractions,
                forecast=config.horizon > 0,
                tabular=config.format == "table" and not (config.texts or config.images),
            )
            task = (
                "regression" if (not flags if shape else measures) and config.format != "images" else "classification"
            )
        if (varying and task != "multilabel") or len(shape) > 1 or (varying and profile.number.fractions):
            raise UserError(f"{self._at(name)} holds lists of varying length or several axes, which no task takes.")
        if task == "regression":
            units = {name: unit} if unit else {}
            return Numbers(
                name=field_name, role="target", columns={name: shape}, wide=profile.number.inexact, units=units
            )
        if profile.distinct.count > 1.1 * MOST_CLASSES or len(label.values) > MOST_CLASSES:
            raise UserError(
                f"{self._at(name)} holds more than {MOST_CLASSES:,} classes, which is the limit. "
                "If it is a quantity, set data.task: regression."
            )
        multilabel = task == "multilabel"
        return Classes(
            name=field_name,
            role="target",
            columns={name: ()},
            varying=multilabel,
            missing=self._missing(name),
            flags=flags,
        )

    def _key(self, role: Role, name: str) -> Field:
        if role == "weight":
            return Numbers(name=role, role=role, columns={name: ()})
        return Categories(name=role, role=role, columns={name: ()}, missing=self._missing(name))

    def _missing(self, name: str) -> tuple[str, ...]:
        """Return the spellings that are no class, id or group."""
        profile, missing = self._profile(name), MISSING_CELLS
        if name in self._roles.categorical or self._config.format != "table":
            return (MISSING,)
        if profile.filled and profile.number.count == profile.filled:
            missing = MISSING_NUMBERS
        elif profile.holds_codes:
            missing = MISSING_CELLS - {"NA"}
        return tuple(sorted(missing))

    def _gathered(self, singles: list[Field]) -> list[Field]:
        """Return the inputs with their final names: plain numbers and categories side by side, then the rest."""
        groups: dict[object, list[Field]] = {"numbers": [], "categories": []}
        for field in singles:
            lists, shape = self._profile(field.column).lists, field.columns[field.column]
            if type(field) in (Numbers, Categories) and not (shape or field.varying):
                groups[field.name].append(field)
            elif type(field) is Numbers and field.varying and len(shape) <= lists.steps:
                groups.setdefault(lists.pattern, []).append(field)  # sequences that always have equal lengths
            else:
                groups[field.column,] = [field]
        kinds = ["numbers" if isinstance(field, Dates) else field.name for field in singles]
        taken, fields = set(_RESERVED_NAMES), []
        for key, (first, *others) in ((key, members) for key, members in groups.items() if members):
            alone = kinds.count(first.name) == 1 and (isinstance(first, Text) or not first.varying)
            name = (
                first.name if isinstance(key, str) or alone else _safe_name("steps" if others else first.column, taken)
            )
            taken.add(name)
            changes: dict[str, Any] = {
                "name": name,
                "columns": {x.column: x.columns[x.column] for x in (first, *others)},
            }
            if numbers := [x for x in (first, *others) if isinstance(x, Numbers)]:
                changes |= {
                    "wide": any(x.wide for x in numbers),
                    "units": {k: v for x in numbers for k, v in x.units.items()},
                }
            fields.append(first.model_copy(update=changes))
        return fields


def _safe_name(name: str, taken: Collection[str]) -> str:
    safe = re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")
    safe = safe if safe[:1].isalpha() else f"x{safe}"
    base, number = safe, 1
    while safe in taken or re.fullmatch(
        r".*_(mask|remainder)|(future|constant)(_categories)?|elapsed|clock|label\d+|kept_\d+", safe
    ):
        safe, number = f"{base}_{number}" + "x" * (base == "kept"), number + 1
    return safe
