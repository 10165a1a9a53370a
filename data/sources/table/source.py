"""The files of one source as one table, whose columns are matched by name."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from reshuffle.data.schema import Schema
from reshuffle.data.sources import Request
from reshuffle.data.sources.columns import Roles, choose_roles
from reshuffle.data.sources.table import suffixes
from reshuffle.data.sources.table.delimited import DelimitedFile
from reshuffle.data.sources.table.files import Chunk, EmptyTable, Span, TableFile, Wanted, joined
from reshuffle.data.sources.table.header import has_header, is_unnamed
from reshuffle.data.sources.table.json_lines import JsonLinesFile
from reshuffle.data.sources.table.plan import Plan, columns_of
from reshuffle.errors import UserError, listed

_MOST_NOTES = 8
# Each column costs a little in every chunk, so a wide table gets larger chunks.
_NARROW = 250


def open_table(path: Path, request: Request) -> TableFile:
    suffix = suffixes.suffix(path)
    if suffix in suffixes.PARQUET:
        from reshuffle.data.sources.table.parquet import ParquetFile

        return ParquetFile(path, positional=not request.config.header)
    if suffix in suffixes.WORKBOOKS:
        from reshuffle.data.sources.table.workbook import WorkbookFile

        return WorkbookFile(path, request)
    if suffix in suffixes.JSON_LINES:
        return JsonLinesFile(path, request.config)
    if suffix in suffixes.OTHER_FORMATS:
        raise UserError(f"{path}: {suffix} files are not tables that can be read. {suffixes.OTHER_FORMATS[suffix]}")
    return DelimitedFile(path, request)


class TableSource:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._notes: dict[str, None] = {}
        self._first = next(self._open(request.files), None) or open_table(request.files[0], request)
        self.width = len(self._first.columns.names)
        self.left_out: dict[str, str] = {}
        if request.like:
            self.roles = _roles_like(request.like, request)
            return
        self.roles = choose_roles(self._first.columns, request.config)
        if not self.roles.listed:
            unnamed = [name for name in self.roles.features if is_unnamed(name) and name != self.roles.label]
            self.left_out = dict.fromkeys(unnamed, "it has no name, as row numbers from R or pandas have")
            features = tuple(name for name in self.roles.features if name not in unnamed)
            self.roles = replace(self.roles, features=features)

    def chunks(self, size: int, plan: Plan | None = None) -> Iterator[Chunk]:
        """Yield the columns that have roles, under the first file's or the training source's names."""
        size *= min(8, 1 + len(self.roles.columns) // _NARROW)
        roles = self.roles
        numbers = set(plan.numbers if plan else ())
        if plan and roles.label and self._request.config.task == "regression":
            numbers.add(roles.label)
        numbers -= set(roles.keys.values())
        wanted = Wanted(roles.columns, size, frozenset(numbers))
        others = self._request.files[self._request.files.index(self._first.path) + 1 :]
        files = chain([self._first], self._open(others))
        return joined((chunk for file in files for chunk in self._read(file, wanted, plan)), size)

    def reading(self, plan: Plan) -> dict[str, Any]:
        """Return what is needed to read other files like these."""
        if self._request.like:
            return self._request.like.reading
        roles = self.roles
        literal = sorted(roles.categorical & {roles.label, *roles.keys.values()})
        return {
            "label": roles.label,
            "keys": roles.keys,
            "literal": literal,
            "width": self.width,
            "date_order": plan.date_order,
            "marks": plan.marks,
        }

    def notes(self) -> list[str]:
        notes = list(self._notes)
        more = len(notes) - _MOST_NOTES
        return notes[:_MOST_NOTES] + [f"There are {more:,} more notes like these."] * (more > 0)

    def _open(self, paths: Sequence[Path]) -> Iterator[TableFile]:
        for path in paths:
            try:
                yield open_table(path, self._request)
            except EmptyTable:
                self._notes[f"{path.name}: holds no rows."] = None

    def _read(self, file: TableFile, wanted: Wanted, plan: Plan | None) -> Iterator[Chunk]:
        own = self._match(file, wanted.columns)
        decimal = plan.decimal(file.separator) if plan else None
        unsure = plan and not decimal and "." in plan.unsure_marks(file.separator)
        numbers = frozenset(() if unsure else (own[name] for name in wanted.numbers))
        opens_file = True
        for table, place in file.pieces(Wanted(list(own.values()), wanted.size, numbers, decimal)):
            if table.num_rows:
                span = Span(file.path, table.num_rows, place, opens_file)
                yield Chunk(table.rename_columns(wanted.columns), [span], file.separator)
                opens_file = False
        self._notes |= dict.fromkeys(file.notes + [f"{file.path.name}: holds no rows."] * opens_file)

    def _match(self, file: TableFile, names: list[str]) -> dict[str, str]:
        """Return what `file` calls each of `names`."""
        first, like = self._first, self._request.like
        if not has_header(self._request) and len(file.columns.names) != self.width:
            counts = f"{len(file.columns.names)} fields, but those of {first.path.name} have {self.width}"
            raise UserError(f"{file.path}: rows have {counts}.")
        wanted_by = "the training files have it" if like else f"{first.path.name} has it"
        own = {name: file.columns.require(name, wanted_by) for name in names}
        if len(set(own.values())) < len(own):
            raise UserError(f"{file.path}: lacks one of two columns whose names differ only by case.")
        if file.columns.names != first.columns.names and not self.roles.listed:
            extra = [n for n in file.columns.names if not is_unnamed(n) and first.columns.get(n) is None]
            if extra:
                note = f"{file.path.name}: ignored the columns that {first.path.name} lacks: {listed(extra)}."
                self._notes[note] = None
        return own


def _roles_like(like: Schema, request: Request) -> Roles:
    """Return the roles that columns had in training, under the names that they had there."""
    features = (*columns_of(like, "numbers"), *columns_of(like, "categories"))
    label = like.reading["label"]
    keys = {role: name for role, name in like.reading["keys"].items() if role != "group"}
    return Roles(
        label=label if request.labelled or label in features else None,
        features=features,
        listed=True,
        categorical=frozenset(like.reading["literal"]),
        text=next(iter(columns_of(like, "tokens")), None),
        keys=keys,
    )
