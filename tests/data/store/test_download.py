import os
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

from reshuffle.data.orders import blocks
from reshuffle.data.store import download
from reshuffle.errors import UserError
from tests.tools import epoch_of, module, write_csv

STORE_BYTES = 10_000 * 4_100


@pytest.fixture
def keys(bucket, monkeypatch):
    """Records of 41 MB, whose blocks are mixed 2 at a time."""
    monkeypatch.setattr(blocks, "BLOCKS_AT_A_TIME", 2)
    monkeypatch.setattr(download, "SPARE_PAGES", 64)
    monkeypatch.setattr("reshuffle.data.module._CHUNK_BYTES", 1 << 18)
    rng = np.random.default_rng(0)
    np.savez("t.npz", x=rng.random((10_000, 1024), np.float32), y=np.arange(10_000) % 3)
    keys = {"format": "arrays", "path": "t.npz", "records_dir": bucket.url, "shuffle": "blocks"}
    keys["split"] = {"validation": 0.1}
    assert module(**keys).spec
    shutil.rmtree("cache")
    bucket.relay.sizes.clear()
    return keys


def held():
    """Return the bytes that the cache has on disk, and those that streams have in memory."""
    maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
    nameless = [x[0].split("-") for x in maps if x[-1] == "(deleted)" and x[-2].startswith(os.path.realpath("cache"))]
    disk = sum(int(stop, 16) - int(start, 16) for start, stop in nameless)
    disk += sum(512 * path.stat().st_blocks for path in Path("cache").rglob("*"))
    streams = {x.stat().st_ino: x.stat() for x in Path("/proc/self/fd").iterdir() if "memfd:rec" in str(x.resolve())}
    return disk, 512 * streams[max(streams)].st_blocks


@pytest.mark.parametrize(("size", "passes"), [(8e6, 1), (2.5e6, 1.5)])
def test_a_store_larger_than_the_cache_streams_within_the_limit_and_is_fetched_once_an_epoch(
    bucket, keys, size, passes
):
    """Validation is a tenth of the rows, from all over. Where the cache holds half of it, it costs half a pass more."""
    data, local = module(**keys, cache_size=int(size)), module(**keys | {"records_dir": "records"})
    for epoch in range(2):
        before, used, fetched = bucket.relay.downloaded, [], []
        for ours, theirs in zip(data.batches(epoch=epoch), local.batches(epoch=epoch), strict=True):
            assert np.array_equal(ours.ids, theirs.ids)
            assert np.array_equal(ours.inputs, theirs.inputs)
            used += [held()] if len(fetched) % 8 == 0 else []
            fetched.append(bucket.relay.downloaded - before)
        assert epoch_of(data, "validation") == epoch_of(local, "validation")
        disk, memory = np.max(used, axis=0)
        assert 2e6 < disk <= size
        assert 2e6 < memory < 0.4 * STORE_BYTES
        assert fetched[0] < 0.4 * STORE_BYTES
        assert 0.7 < (bucket.relay.downloaded - before) / STORE_BYTES < passes + 0.15


def test_rows_of_varying_length_and_windows_stream_too(bucket, monkeypatch):
    monkeypatch.setattr(download, "SPARE_PAGES", 4)
    rng = np.random.default_rng(0)
    words = [" ".join(map(str, rng.integers(0, 99, length))) for length in rng.integers(0, 300, 3000)]
    np.savez("series.npz", x=rng.random((3000, 200), np.float32), y=np.arange(3000) % 3)
    for keys in [
        {"path": write_csv("texts.csv", words=words, y=np.arange(3000) % 3), "text": "words"},
        {"path": "series.npz", "format": "arrays", "sequence": {"window": 4}},
    ]:
        data = module(**keys, shuffle="blocks", records_dir=bucket.url, cache_size="900kB")
        assert data.stores["train"].streams
        for split in ("validation", "train", "validation"):
            assert epoch_of(data, split) == epoch_of(module(**keys, shuffle="blocks"), split)


def test_an_order_that_would_thrash_is_refused_and_the_size_that_it_names_is_enough(keys):
    for changes, message in [
        ({"shuffle": "examples", "cache_size": "25MB"}, "Set data.shuffle: blocks"),
        ({"shuffle": "balanced", "cache_size": "25MB"}, "Set data.shuffle: blocks"),
        ({"cache_size": "100kB"}, "cannot hold the records' index"),
    ]:
        with pytest.raises(UserError, match=message) as raised:
            module(**keys | changes)
        assert module(**keys | changes | {"cache_size": re.search(r"\d+MB", str(raised.value))[0]}).size()


def test_a_store_that_fits_is_fetched_once_and_a_damaged_copy_is_mended(bucket, keys):
    expected = epoch_of(module(**keys))
    assert 0.9 * STORE_BYTES < bucket.relay.downloaded < 1.05 * STORE_BYTES
    bucket.relay.sizes.clear()
    assert epoch_of(module(**keys)) == expected
    assert bucket.relay.downloaded < 1e6
    for path in Path("cache/records").glob("*/*"):
        with path.open("r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(b"damage" * 2000)
    assert epoch_of(module(**keys)) == expected


def test_the_copy_of_another_store_makes_way(keys):
    for seed in (1, 2):
        np.savez("t.npz", x=np.random.default_rng(seed).random((6000, 1024), np.float32), y=[0, 1] * 3000)
        epoch_of(module(**keys, cache_size="45MB"))
    assert len(list(Path("cache/records").iterdir())) == 1


@pytest.mark.parametrize(("change", "message"), [("rewritten", "damaged"), ("removed", "has gone")])
def test_records_that_change_during_a_run_stop_it_and_are_rebuilt(bucket, keys, change, message):
    data = module(**keys, cache_size="25MB")
    expected, [shard] = epoch_of(data), bucket.named(".tfrecord")
    bucket.files.rm(shard) if change == "removed" else bucket.files.pipe(shard, bucket.files.cat(shard)[::-1])
    with pytest.raises(UserError, match=message):
        epoch_of(data)
    assert epoch_of(module(**keys)) == expected
