from dataclasses import dataclass
from itertools import count

import numpy as np
import pytest

from reshuffle.data.config import DataConfig
from reshuffle.data.prepare import open_store
from reshuffle.data.sources.table import reading
from reshuffle.data.store import Store


@dataclass
class Table:
    """A store, decoded."""

    store: Store

    @property
    def schema(self):
        return self.store.schema

    @property
    def features(self):
        """By column: numbers with None for a missing one, spellings, or lists of tokens."""
        found = {}
        for field in self.schema.fields:
            values = self.store.reader.take(np.arange(len(self.store)), field)
            if field.text:
                rows = np.split(values.values, np.cumsum(values.lengths)[:-1])
                found[field.columns[0]] = [[field.spellings[0][code] for code in row] for row in rows]
                continue
            for place, name in enumerate(field.columns):
                cells = values[:, place].tolist()
                if field.spellings:
                    found[name] = [field.spellings[place][code] for code in cells]
                else:
                    found[name] = [None if np.isnan(cell) else cell for cell in cells]
        return found

    @property
    def labels(self):
        names = self.schema.labels
        return [None if np.isnan(x) else names[int(x)] if names else x for x in self.key("label")]

    def key(self, role):
        return self.store.column(role).tolist()


@pytest.fixture
def load(tmp_path):
    """Read a path, the contents of one file, or contents by file name. The label is "y" by default."""
    folders = (tmp_path / f"source{number}" for number in count())

    def load(source, *, like=None, labelled=True, **keys):
        if isinstance(source, str | bytes):
            source = {"t.csv": source}
        if isinstance(source, dict):
            folder = next(folders)
            folder.mkdir()
            for name, contents in source.items():
                (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
            source = folder
        config = DataConfig(**{"path": source, "label": "y", **keys})
        return Table(open_store(config, config.path, like and like.schema, labelled=labelled))

    return load


@pytest.fixture
def small_chunks(monkeypatch):
    """Make a table of a few hundred rows span many chunks."""
    monkeypatch.setattr(reading, "_SAMPLE_BYTES", 100)
    monkeypatch.setattr(reading, "CHUNK_BYTES", 400)
