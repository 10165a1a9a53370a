from itertools import count

import pytest

from reshuffle.data.sources.table import delimited, json_lines, parquet, workbook
from tests.data.stores import opened


@pytest.fixture
def load(tmp_path):
    """Read a table: a path, the contents of one file, or contents by file name. The label is "y" by default."""
    folders = (tmp_path / f"source{number}" for number in count())

    def load(source, **keys):
        if isinstance(source, str | bytes):
            source = {"t.csv": source}
        if isinstance(source, dict):
            folder = next(folders)
            for name, contents in source.items():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
            source = folder
        return opened(**{"path": source, "label": "y", **keys})

    return load


@pytest.fixture
def small_batches(monkeypatch):
    """Make a table of a few hundred rows span many batches."""
    for reader in (delimited, json_lines, parquet, workbook):
        monkeypatch.setattr(reader, "BATCH_BYTES", 400)
