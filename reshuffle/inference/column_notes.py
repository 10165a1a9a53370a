"""Says which columns of new data tell the model little, since they are mostly empty or mostly unseen in training."""

from collections.abc import Iterator

import numpy as np

from reshuffle.data.columns.category import MISSING, UNKNOWN, Categories
from reshuffle.data.columns.field import Field
from reshuffle.data.columns.number import Numbers
from reshuffle.data.examples import Examples
from reshuffle.data.preprocessing import Preprocessing, TrainingValues
from reshuffle.data.types import Ids
from reshuffle.errors import listed


def column_notes(examples: Examples, preprocessing: Preprocessing) -> list[str]:
    """Return a sentence for each of the two faults that some column has. It reads a few thousand rows at most."""
    found: dict[str, dict[str, list[float]]] = {"empty": {}, "unseen in training": {}}
    rows = examples.input_rows()[:]
    for field in preprocessing.source.with_role("input"):
        for column, *shares in _shares(examples, field, rows):
            for columns, share in zip(found.values(), shares, strict=True):
                columns.setdefault(column, []).append(share)
    notes = []
    for fault, columns in found.items():
        if most := [f"{name} ({np.mean(each):.0%})" for name, each in columns.items() if np.mean(each) > 0.5]:
            notes.append(f"The values of these columns are mostly {fault}: {listed(most, 20)}.")
    return notes


def _shares(examples: Examples, field: Field, rows: Ids) -> Iterator[tuple[str, float, float]]:
    """Yield, for each place on the field's last axis: its column, and the shares that are empty and unseen."""
    if not (isinstance(field, Categories) or field.dtype.kind == "f"):
        return
    values = TrainingValues(examples, field, rows)
    stepless = float((examples.store.column(f"length_{field.name}")[rows] == 0).mean()) if field.varying else 0
    indices = field.indices(values.spellings) if isinstance(field, Categories) else None
    for place, (name, cells) in enumerate(zip(field.column_at, values.sample().T, strict=True)):
        if indices is None:
            empty, unseen = np.isnan(cells), np.zeros(0, bool)
        else:
            empty = np.array([word == MISSING for word in values.spellings[place]], bool)[cells]
            unseen = (np.array(indices[place]) == UNKNOWN)[cells] & ~empty
        lacking = 0 if _is_usually_empty(field, place) else max(stepless, empty.sum() / max(1, len(cells)))
        yield name, lacking, unseen.sum() / max(1, len(cells))


def _is_usually_empty(field: Field, place: int) -> bool:
    """Whether training shows that, as for a column of remarks. It is then no news."""
    if isinstance(field, Categories):
        return field.fitted[place][:1] == (MISSING,)
    if isinstance(field, Numbers) and field.fitted.quantiles and place in field.fitted.flagged:
        flag = field.fitted.quantiles[field.shape[-1] + field.fitted.flagged.index(place)]
        return flag[len(flag) // 2] == 1
    return False
