"""Notices a plain table whose rows are a recording, in which a random split puts near copies in two splits."""

import numpy as np

from reshuffle.data.columns.number import Numbers
from reshuffle.data.examples import Examples
from reshuffle.data.hashing import mix

_FEWEST_ROWS, _PAIRS, _SAMPLE_VALUES = 100, 1024, 1 << 21
_NEARER = 0.78  # as for a correlation of about 0.87 between a row and the next; with none, it is 0.5


def note_recording(examples: Examples, notes: list[str]) -> None:
    """Add a note if, in most columns of numbers, a row is nearer to the next than to another of its class."""
    store, config = examples.store, examples.config
    fields = [x for x in store.schema.with_role("input") if isinstance(x, Numbers) and not x.varying]
    if config.format != "table" or config.sequence or len(examples) < _FEWEST_ROWS or not fields:
        return
    count = min(_PAIRS, len(examples) - 1, _SAMPLE_VALUES // sum(int(np.prod(x.shape)) for x in fields) + 64)
    index = np.arange(count) * (len(examples) - 1) // count
    classes = examples.labels_at(index) if examples.has_classes else np.zeros(count)
    shuffled = index[np.lexsort([mix(index.astype(np.uint64)), classes])]
    rows, neighbours, others = (
        np.hstack([store.take(examples.starts[each], x, precise=True).array.reshape(count, -1) for x in fields])
        for each in (shuffled, shuffled + 1, np.roll(shuffled, 1))
    )
    with np.errstate(invalid="ignore"):
        near, far = np.abs(rows - neighbours), np.abs(rows - others)
    nearer, farther = (near < far).sum(axis=0), (near > far).sum(axis=0)
    # A column that the table is sorted by says nothing, and nor does one that seldom changes.
    telling = (rows < neighbours).any(axis=0) & (rows > neighbours).any(axis=0) & (nearer + farther > count / 4)
    shares = np.where(telling, nearer / np.maximum(nearer + farther, 1), 0.5)[nearer + farther > count / 4]
    if len(shares) and np.median(shares) > _NEARER:
        notes.append(
            "Neighbouring rows are near copies, as in a recording, so a random split will flatter the model. Set "
            "data.split.method: time to hold out the last rows, or data.split.group to hold out whole recordings."
        )
