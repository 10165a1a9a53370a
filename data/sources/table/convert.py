"""Turns cells into rows under a plan, and refuses any cell that does not fit it."""

import numpy as np

from reshuffle.data.schema import MOST_CLASSES, Array, Codebook, Field, Ids, Rows, Values
from reshuffle.data.sources import Request
from reshuffle.data.sources.columns import Roles
from reshuffle.data.sources.table.categories import Categories
from reshuffle.data.sources.table.cells import CellError, Cells
from reshuffle.data.sources.table.header import has_header
from reshuffle.data.sources.table.plan import MOST_CATEGORIES, Plan
from reshuffle.data.sources.table.times import read_times
from reshuffle.data.text import MISSING_CELLS, tokenise
from reshuffle.errors import UserError


class Converter:
    def __init__(self, request: Request, roles: Roles, plan: Plan) -> None:
        self._request, self._config, self._roles, self._plan = request, request.config, roles, plan
        like = request.like
        known = {field.name: field.spellings for field in (like.fields if like else ())}
        begun = known.get("categories") or [()] * len(plan.categories)
        self._categories = {
            name: Categories(spellings, plan.missing.get(name, MISSING_CELLS))
            for name, spellings in zip(plan.categories, begun, strict=True)
        }
        self._tokens = Codebook(*known.get("tokens", ()))
        self._keys = {role: Codebook() for role in roles.keys}
        self.labels = Codebook(like.labels if like else ())

    @property
    def fields(self) -> tuple[Field, ...]:
        fields = []
        if names := self._plan.numbers:
            fields.append(Field(name="numbers", kind="numbers", shape=(len(names),), columns=names))
        if names := self._plan.categories:
            words = tuple(column.codebook.spellings for column in self._categories.values())
            shape = (len(names),)
            fields.append(Field(name="categories", kind="categories", shape=shape, columns=names, spellings=words))
        if self._roles.text is not None:
            fields.append(
                Field(
                    name="tokens",
                    kind="categories",
                    shape=(),
                    columns=(self._roles.text,),
                    varying=True,
                    text=True,
                    spellings=(self._tokens.spellings,),
                )
            )
        return tuple(fields)

    def rows(self, cells: Cells) -> Rows:
        values: Values = {}
        if names := self._plan.numbers:
            values["numbers"] = np.stack([self._numbers(cells, name) for name in names]).T.copy()
        if names := self._plan.categories:
            values["categories"] = np.stack([self._category(cells, name) for name in names]).T.copy()
        if self._roles.text is not None:
            values["tokens"] = tokenise(cells.text(self._roles.text), self._tokens)
        keys = {role: self._key(cells, role, name) for role, name in self._roles.keys.items()}
        return Rows(values, self._label(cells), keys)

    def _numbers(self, cells: Cells, name: str) -> Array:
        exact = self._exact(cells, name)
        with np.errstate(over="ignore"):
            values = exact.astype(np.float32)
        if (bad := np.isinf(values)).any():
            cells.refuse(name, bad, ", which is infinite or too large for a 32-bit float. Correct or empty it.")
        return values

    def _exact(self, cells: Cells, name: str) -> Array:
        if name in cells.typed:
            return cells.typed[name]
        words, places = cells.words(name)
        separator = cells.chunk.separator
        values = words.numbers(places, self._plan.decimal(separator), only=self._config.decimal is not None)
        if (bad := np.isnan(values) & ~words.missing[places]).any():
            cells.refuse(name, bad, f", which is not a number. {self._advice(cells, name, bad)}")
        for mark in self._plan.unsure_marks(separator):
            if (undecided := words.ambiguous[mark][places]).any():
                cells.refuse(name, undecided, ', which may be a fraction or thousands. Set data.decimal to "." or ",".')
        return np.asarray(values)

    def _advice(self, cells: Cells, name: str, bad: Array) -> str:
        if bad[0] and cells.chunk.spans[0].opens_file and not has_header(self._request):
            return "If this row is a header, remove data.header and data.columns."
        if name == self._roles.label:
            return "Correct it, or set data.task: classification."
        if name == self._roles.keys.get("time"):
            return "Correct it, or set data.date_format."
        if self._request.like:
            return "The training files hold numbers there. Correct it, or train with data.categorical."
        return "Correct it, or list the column in data.categorical."

    def _category(self, cells: Cells, name: str) -> Array:
        spellings, places = cells.spellings(name)
        codes = self._categories[name].codes(spellings)
        asked_for = self._roles.listed or name in self._roles.categorical
        if codes.max() > MOST_CATEGORIES and not asked_for and name != self._roles.label:
            # Stops the writing, and so bounds memory, until the survey leaves the column out.
            raise CellError(f'{cells.chunk.spans[0].path}: column "{name}" holds too many categories.')
        return np.asarray(codes[places])

    def _names(self, cells: Cells, name: str, codebook: Codebook) -> Array:
        """Return the code of each class, id or group, and -1 where there is none."""
        spellings, places = cells.spellings(name)
        missing = self._plan.missing[name]
        codes = np.full(len(spellings), -1, np.int64)
        present = [word not in missing for word in spellings]
        codes[present] = codebook.codes([word for word in spellings if word not in missing])
        return np.asarray(codes[places])

    def _key(self, cells: Cells, role: str, name: str) -> Ids:
        if role == "time":
            return read_times(cells, name, self._plan, self._config.date_format, lambda: self._exact(cells, name))
        codes = self._names(cells, name, self._keys[role])
        if (bad := codes < 0).any():
            cells.refuse(name, bad, f", so the row has no {role}. Fill it in, or remove the row.")
        return codes

    def _label(self, cells: Cells) -> Array:
        name = self._roles.label
        if name is None:
            return np.full(cells.rows, np.nan, np.float32)
        if self._config.task == "regression":
            label = self._numbers(cells, name)
        else:
            codes = self._names(cells, name, self.labels)
            label = np.where(codes < 0, np.nan, codes).astype(np.float32)
        if len(self.labels) > MOST_CLASSES:
            raise UserError(
                f'{cells.chunk.spans[0].path}: column "{name}" holds more than {MOST_CLASSES:,} classes, '
                "which is the limit. If it is a quantity, set data.task: regression."
            )
        if self._request.labelled and not self._config.sequence and (bad := np.isnan(label)).any():
            advice = "Fill it in, or remove the row."
            if self._config.task == "classification" and cells.text(name)[int(bad.argmax())].as_py().strip():
                advice += " If that is a class, list the label in data.categorical."
            cells.refuse(name, bad, f", so the label is missing. {advice}")
        return label
