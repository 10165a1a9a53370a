import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from reshuffle.data import records, store
from reshuffle.errors import UserError
from tests.tools import blobs, module, write_csv


def contents(data):
    return [(batch.ids.tolist(), batch.inputs.tolist(), batch.labels.tolist()) for batch in data.batches("train", 0)]


def test_tensorflow_reads_the_shards_checksums_and_all(monkeypatch):
    import tensorflow as tf

    monkeypatch.setattr(records, "SHARD_BYTES", 200)
    write_csv("t.csv", a=[1.5, 2.5, -3, 4, 9], words=["a b", "", "c", "b b a", "c"], y=list("xyxyx"))
    paths = module(path="t.csv", text="words", split={"validation": 0}).stores["train"].record_paths
    assert len(paths) > 1
    features = {"numbers": tf.float32, "label": tf.float32, "tokens": tf.string}
    spec = {name: tf.io.FixedLenFeature([], dtype) for name, dtype in features.items()}
    parsed = tf.io.parse_example(next(iter(tf.data.TFRecordDataset(paths).batch(9))), spec)
    assert parsed["numbers"].numpy().tolist() == [1.5, 2.5, -3, 4, 9]
    assert parsed["label"].numpy().tolist() == [0, 1, 0, 1, 0]
    tokens = [np.frombuffer(raw, "<i4").tolist() for raw in parsed["tokens"].numpy()]
    assert tokens == [[0, 1], [], [2], [1, 1, 0], [2]]


@pytest.mark.parametrize("case", range(6))
def test_any_rows_come_back_as_written_whatever_the_sharding(case, monkeypatch):
    rng = np.random.default_rng(case)
    monkeypatch.setattr(records, "SHARD_BYTES", int(rng.integers(100, 9000)))
    x = rng.integers(0, 256, (200, *rng.integers(2, 9, case % 3 + 1))).astype("u1" if case % 2 else "f4")
    np.savez("a.npz", x=x, y=np.arange(200) % 2)
    opened = module(format="arrays", path="a.npz").stores["train"]
    rows = rng.integers(0, 200, 300)
    assert np.array_equal(opened.reader.take(rows, opened.schema.fields[0]), x[rows])


def test_a_store_is_reused_by_any_seed_split_or_order():
    assert not module(path=blobs()).stores["train"].reused
    assert module(seed=3, path="blobs.csv", shuffle="batches", split={"validation": 0.3}).stores["train"].reused


def test_an_edit_is_noticed_even_if_it_keeps_the_size_and_the_date():
    path = Path(write_csv("t.csv", a=[1.5, 7, 3], y=[0, 1, 0]))
    before, stat = contents(module(path="t.csv", split={"validation": 0})), path.stat()
    path.write_bytes(path.read_bytes().replace(b"1.5", b"9.5"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert contents(module(path="t.csv", split={"validation": 0})) != before


@pytest.mark.parametrize("name", ["part-00000.tfrecord", "label.column", "manifest.json"])
@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_damage_is_caught_before_a_batch_is_served(name, harm):
    data = module(path=blobs())
    expected, path = contents(data), data.stores["train"].folder / name
    original = bytearray(path.read_bytes())
    original[original.find(b'"labels":["') + 11 if name == "manifest.json" else len(original) // 2] ^= 4
    path.unlink()
    if harm != "delete":
        path.write_bytes(original if harm == "flip" else original[:-9])
    again = module(path="blobs.csv")
    assert not again.stores["train"].reused
    assert contents(again) == expected


def test_an_interrupted_build_is_never_taken_for_a_whole_one():
    code = (
        "import os; from reshuffle import DataModule; from reshuffle.data.store import StoreWriter;"
        "StoreWriter.finish = lambda *_: os._exit(9);"
        f"DataModule.from_config({{'data': {{'path': '{blobs()}', 'label': 'y'}}}})"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert list(Path("records").glob("*/*.tfrecord"))
    data = module(path="blobs.csv")
    assert (data.stores["train"].reused, len(data.stores["train"])) == (False, 120)


def test_processes_that_start_at_once_build_one_store():
    blobs(count=60_000)
    code = (
        "from reshuffle import DataModule;"
        "data = DataModule.from_config({'data': {'path': 'blobs.csv', 'label': 'y'}});"
        "print(data.stores['train'].reused, next(data.batches()).inputs.sum())"
    )
    children = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    answers = [child.communicate()[0].split() for child in children]
    assert sorted(reused for reused, _ in answers) == ["False", "True", "True"]
    assert len({total for _, total in answers}) == 1


def test_a_rebuild_does_not_disturb_a_module_that_is_reading():
    data = module(path=blobs())
    expected = contents(data)
    module(path=blobs(count=30))
    assert contents(data) == expected


def test_thousands_of_shards_hold_no_file_open(monkeypatch):
    monkeypatch.setattr(records, "SHARD_BYTES", 1)
    before = len(list(Path("/dev/fd").iterdir()))
    data = module(path=blobs(count=2000))
    assert len(data.stores["train"].record_paths) == 2000
    assert sum(len(batch.ids) for batch in data.batches()) == 1600
    assert len(list(Path("/dev/fd").iterdir())) < before + 10


def test_a_row_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(store, "MOST_RECORD_BYTES", 16)
    np.savez("a.npz", x=np.ones((4, 9)), y=[0, 1, 0, 1])
    with pytest.raises(UserError, match="past the limit"):
        module(format="arrays", path="a.npz")
    assert not list(Path("records").glob("*/*"))
