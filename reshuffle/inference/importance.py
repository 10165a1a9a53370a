"""Permutation importance: how much the loss rises when one column's cells are shuffled among the rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np

from reshuffle.data.columns.field import Field
from reshuffle.data.examples import Examples
from reshuffle.data.hashing import derive_key
from reshuffle.data.store.reader import Store
from reshuffle.data.types import Array, Ids, Values, spread
from reshuffle.terminal import status_line

REPEATS = 5
Importances = dict[str, dict[str, float]]
"""By column, the most important first: the "mean" rise of the loss, and its "std" over the repeats."""


def importances(examples: Examples, loss: Callable[[Examples], float], seed: int) -> Importances:
    """Raw cells are shuffled, so all that is made of a column, such as a date's parts, moves together."""
    rows, whole = examples.input_rows()[:], loss(examples)
    columns, found = list(_columns(examples.store)), {}
    with status_line("Importance") as show:
        for number, (name, field, places) in enumerate(columns):
            show(f"Importance: column {number + 1:,} of {len(columns):,}")
            rises = []
            for repeat in range(REPEATS):
                donors = np.arange(len(examples.store))
                donors[rows] = np.random.default_rng(derive_key(seed, "importance", repeat)).permutation(rows)
                store = cast(Store, _Permuted(examples.store, field, places, donors))
                rises.append(loss(replace(examples, store=store)) - whole)
            found[name] = {"mean": float(np.mean(rises)), "std": float(np.std(rises))}
    return dict(sorted(found.items(), key=lambda item: -item[1]["mean"]))


def _columns(store: Store) -> Iterator[tuple[str, Field, list[int] | None]]:
    """Yield each column with its places in its field, or None for all. Lists of one length must move together."""
    for field in store.schema.with_role("input"):
        if field.varying or len(field.columns) == 1:
            yield ", ".join(field.columns), field, None
        else:
            yield from ((name, field, field.places([name])) for name in field.columns)


class _Permuted:
    """A store in which each row has the cells of its donor, at some places of one field."""

    def __init__(self, store: Store, field: Field, places: list[int] | None, donors: Ids) -> None:
        self._store, self._name, self._places, self._donors = store, field.name, places, donors

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)

    def __len__(self) -> int:
        return len(self._store)

    def column(self, name: str) -> Array:
        values = self._store.column(name)
        return values[self._donors] if name == f"length_{self._name}" else values

    def take(self, rows: Ids, field: Field, *, precise: bool = False) -> Values:
        if field.name != self._name:
            return self._store.take(rows, field, precise=precise)
        donated = self._store.take(self._donors[rows], field, precise=precise)
        if self._places is None:
            return donated
        own = self._store.take(rows, field, precise=precise)
        own.array[..., self._places] = donated.array[..., self._places]
        return own

    def take_windows(self, starts: Ids, window: int, field: Field) -> Array:
        return self.take(spread(starts, window), field).array
