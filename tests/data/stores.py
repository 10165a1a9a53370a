"""Opens stores, and reads them back as plain lists."""

from dataclasses import dataclass

import numpy as np

from reshuffle.data.columns.text import Text
from reshuffle.data.config import DataConfig
from reshuffle.data.store.prepare import open_store
from reshuffle.data.store.reader import Store


def opened(like=None, labelled=True, **keys):
    """`like` is the store that training read."""
    config = DataConfig(**keys)
    unread = ("group",) if labelled else ("group", "target", "weight")
    return Decoded(open_store(config, config.path, like and like.store.schema.without(*unread)))


@dataclass
class Decoded:
    store: Store

    def __len__(self):
        return len(self.store)

    @property
    def inputs(self):
        return self.store.schema.with_role("input")

    @property
    def notes(self):
        return self.store.notes

    @property
    def left_out(self):
        return self.store.manifest.left_out

    def rows(self, field):
        """Return a field's rows in source order, having taken them shuffled. Categories are spelt out."""
        order = np.random.default_rng(0).permutation(len(self.store))
        values, lengths, _ = self.store.take(order, field, precise=True)
        assert (values.dtype, values.shape[1:], values.flags.writeable) == (field.dtype, field.shape, True)
        if spellings := self.store.spellings(field.name):
            columns = zip(spellings, values.reshape(len(values), len(spellings)).T, strict=True)
            values = np.array([np.array(words, object)[codes] for words, codes in columns]).T.reshape(values.shape)
        rows = values if lengths is None else np.split(values, np.cumsum(lengths)[:-1])
        return [rows[place].tolist() for place in np.argsort(order)]

    @property
    def contents(self):
        """By field."""
        return {field.name: self.rows(field) for field in self.inputs}

    @property
    def features(self):
        """By column: numbers with None for a missing one, spellings, or lists."""
        found = {}
        for field in self.inputs:
            rows = self.rows(field)
            if isinstance(field, Text) or field.varying or any(field.columns.values()):
                found[field.column] = rows
            else:
                found |= {name: [_or_none(row[place]) for row in rows] for place, name in enumerate(field.columns)}
        return found

    @property
    def labels(self):
        """Of the first target, or None where the store has none."""
        field = next(iter(self.store.schema.with_role("target")), None)
        return field and [row if field.varying or len(row) > 1 else _or_none(row[0], "") for row in self.rows(field)]

    @property
    def classes(self):
        return [word for words in self.store.spellings("label") for word in words]

    def key(self, role):
        return self.store.column(role).tolist()


def _or_none(cell, missing=None):
    return None if cell != cell or cell == missing else cell
