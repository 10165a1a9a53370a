"""Input past a limit is refused before it is held. Each reader runs in a process with a cap on its memory."""

import gzip
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq

from reshuffle.data.sources.table import parquet
from tests.tools import ROOT

READ = """
import resource, sys
from reshuffle.errors import UserError
from tests.data.stores import opened
resource.setrlimit(resource.RLIMIT_DATA, (3 << 30,) * 2)
for path in sys.argv[1:]:
    try:
        opened(path=path, label="y")
    except UserError as error:
        print(error)
"""


def workbook_with_a_long_cell(path, mebibytes):
    book = openpyxl.Workbook()
    book.active.append(["a", "y"])
    book.active.append([12345, 0])
    book.save("small.xlsx")
    with zipfile.ZipFile("small.xlsx") as small, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as large:
        for name in small.namelist():
            large.writestr(name, small.read(name).replace(b">12345<", b">" + b"1" * (mebibytes << 20) + b"<"))


def test_input_past_a_limit_is_refused_within_bounded_memory(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    line = gzip.compress(b"a" * (4 << 20)) * 1024
    Path("line.csv.gz").write_bytes(gzip.compress(b"a,y\n1,0\n") + line)
    Path("line.jsonl.gz").write_bytes(line)
    Path("header.csv").write_bytes(b"a," * 32_000_000 + b"y\n")
    Path("keys.jsonl").write_text("".join(f'{{"k{number}": 1, "y": 0}}\n' for number in range(100_000)))
    workbook_with_a_long_cell("cell.xlsx", 8)
    expected = {
        "line.csv.gz": "line 3: is past the limit of 256 MiB",
        "line.jsonl.gz": "line 1: is past the limit of 256 MiB",
        "header.csv": "32,000,001 columns are past the limit of 20,000",
        "keys.jsonl": "columns are past the limit of 20,000",
        "cell.xlsx": "a cell is past the limit of 1 MiB",
    }
    done = subprocess.run([sys.executable, "-c", READ, *expected], capture_output=True, text=True, check=True)
    for (name, message), printed in zip(expected.items(), done.stdout.splitlines(), strict=True):
        assert name in printed
        assert message in printed


def test_long_texts_in_parquet_are_read_a_few_megabytes_at_a_time(load, monkeypatch):
    sizes, read = [], parquet.read
    texts = [f"{number % 3} {'x' * 2000}" for number in range(10_000)]
    pq.write_table(pa.table({"a": texts, "y": np.arange(10_000) % 2}), "t.parquet")
    monkeypatch.setattr(parquet, "read", lambda *x: (sizes.append(b.table.nbytes) or b for b in read(*x)))
    assert len(load(Path("t.parquet"), text="a")) == 10_000
    assert max(sizes) < 1.1 * parquet.BATCH_BYTES < sum(sizes) / 2
