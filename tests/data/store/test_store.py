import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reshuffle.data.sources import arrays
from reshuffle.data.store import manifest, parts, reader, writer
from reshuffle.data.store.records import join_doubles, split_doubles
from reshuffle.errors import UserError
from tests.data.stores import Decoded
from tests.tools import blobs, module, write_csv

ALL = {"validation": 0}


def contents(data):
    return [(batch.ids.tolist(), batch.inputs.tolist(), batch.labels.tolist()) for batch in data.batches("train", 0)]


def shards(folder="records"):
    return {path.name: path.stat().st_mtime_ns for path in Path(folder).glob("*/*.tfrecord")}


def test_tensorflow_reads_the_shards_checksums_and_all():
    import tensorflow as tf

    write_csv("1.csv", a=[1.5, 2.5, -3], words=["a b", "", "c"], y=list("xyx"))
    write_csv("2.csv", a=[4, 0.1], words=["b b a", "c"], y=list("yx"))
    paths = module(path="*.csv", text="words", split=ALL).stores["train"].record_paths
    features = {"numbers": tf.float32, "numbers_remainder": tf.string, "label": tf.float32, "tokens": tf.string}
    spec = {name: tf.io.FixedLenFeature([], dtype) for name, dtype in features.items()}
    parsed = {
        k: x.numpy() for k, x in tf.io.parse_example(next(iter(tf.data.TFRecordDataset(paths).batch(9))), spec).items()
    }
    remainders = np.frombuffer(b"".join(parsed["numbers_remainder"]), "<i4")
    assert (parsed["numbers"].astype("f8").view("i8") + remainders).view("f8").tolist() == [1.5, 2.5, -3, 4, 0.1]
    assert parsed["label"].tolist() == [0, 1, 0, 0, 1]  # each shard has its own codes
    assert [np.frombuffer(raw, "<i4").tolist() for raw in parsed["tokens"]] == [[0, 1], [], [2], [0, 0, 1], [2]]


def test_any_float64_in_float32s_range_is_kept_to_the_last_bit():
    rng = np.random.default_rng(0)
    values = np.append(
        rng.normal(size=10_000) * 10.0 ** rng.integers(-35, 35, 10_000), [np.nan, np.inf, -0.0, 2**53 - 1]
    )
    np.testing.assert_array_equal(join_doubles(*split_doubles(values)), values)
    assert join_doubles(*split_doubles(np.array([1e-300, -1e300]))).tolist() == [0, -np.inf]


@pytest.mark.parametrize("case", range(6))
def test_any_rows_come_back_as_written_whatever_the_sharding(case, monkeypatch):
    rng = np.random.default_rng(case)
    x = (rng.random((200, *rng.integers(2, 9, case % 3 + 1))) * 256).astype(["u1", "f4", "f8"][case % 3])
    words, y = rng.choice(list("abcdefghij"), 200), rng.choice(list("pqrs"), 200)
    np.savez("whole.npz", x=x, w=words, y=y)
    whole = module(format="arrays", path="whole.npz").stores["train"]
    monkeypatch.setattr(writer, "SHARD_BYTES", int(rng.integers(100, 3000)))
    monkeypatch.setattr(arrays, "_BATCH_BYTES", 1000)
    shutil.rmtree("records")
    store = module(format="arrays", path="whole.npz").stores["train"]
    assert len(store.record_paths) > len(whole.record_paths)
    assert (Decoded(store).features, Decoded(store).labels) == ({"w": words.tolist(), "x": x.tolist()}, y.tolist())


def test_one_table_gives_the_same_batches_in_one_file_or_in_many():
    rng = np.random.default_rng(0)
    columns = {"a": rng.normal(size=90), "c": rng.choice(["u", "V", "vv", "VV"], 90), "y": rng.integers(0, 3, 90)}
    for number in range(9):
        write_csv(f"part-{number}.csv", **{name: cells[number * 10 :][:10] for name, cells in columns.items()})
    one, many = (list(module(path=path).batches("train", 0)) for path in (write_csv("t.csv", **columns), "part-*"))
    np.testing.assert_equal([batch[:3] for batch in many], [batch[:3] for batch in one])


def test_a_store_is_reused_by_any_seed_split_or_order():
    assert module(path=blobs()).stores["train"].built
    assert not module(seed=3, path="blobs.csv", shuffle="batches", split={"validation": 0.3}).stores["train"].built


def test_adding_changing_or_removing_a_file_touches_only_its_shard():
    Path("d").mkdir()
    for number in range(3):
        blobs(f"d/{number}.csv", 30 + number)
    module(path="d")
    before = shards()
    write_csv("d/00.csv", a=[0.1], b=[0.2], y=[7])
    data = module(path="d")
    assert (data.stores["train"].built, len(data.stores["train"]), data.classes[-1]) == (1, 94, "7")
    assert before.items() < shards().items()
    blobs("d/1.csv", 40)
    assert module(path="d").stores["train"].built == 1
    Path("d/00.csv").unlink()
    assert not module(path="d").stores["train"].built
    assert len(shards()) == 3
    assert len(before.items() & shards().items()) == 2


def test_a_file_added_to_a_list_of_paths_costs_one_shard():
    module(path=[blobs("1.csv"), blobs("2.csv", 50)])
    assert module(path=["1.csv", "2.csv", blobs("3.csv", 60)]).stores["train"].built == 1


def test_a_file_that_changes_a_kind_rebuilds_every_shard():
    module(path=write_csv("1.csv", a=[7, 8, 7], y=[0, 1, 0]) and "*.csv", split=ALL)
    write_csv("2.csv", a=["x"] * 5, y=[0] * 5)
    assert Decoded(module(path="*.csv", split=ALL).stores["train"]).features == {"a": ["7", "8", "7", *"xxxxx"]}


def test_adding_or_changing_an_image_rebuilds_a_few_beside_it(monkeypatch):
    monkeypatch.setattr(parts, "_IMAGES_TOGETHER", 8)
    for number in range(120):
        Path(f"d/{number % 2}").mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), number).save(f"d/{number % 2}/{number}.png")
    keys = {"format": "images", "path": "d", "label": None, "image_size": [1, 1]}
    assert module(**keys).stores["train"].built > 8
    for name in ("7.png", "new.png"):
        Image.new("L", (2, 2), 255).save(f"d/1/{name}")
        store = module(**keys).stores["train"]
        assert store.built == 1
        assert Decoded(store).features["image"][store.source_paths.index(Path("d/1", name).resolve())] == [[[255] * 3]]


def test_an_edit_is_noticed_even_if_it_keeps_the_size_and_the_date():
    path = Path(write_csv("t.csv", a=[1.5, 7, 3], y=[0, 1, 0]))
    before, stat = contents(module(path="t.csv", split=ALL)), path.stat()
    path.write_bytes(path.read_bytes().replace(b"1.5", b"9.5"))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert contents(module(path="t.csv", split=ALL)) != before


@pytest.mark.parametrize("moved", [("data", "records"), ("data",), ("records",)])
@pytest.mark.parametrize("read_only", [False, True])
def test_a_store_can_be_copied_with_or_without_its_source_and_opened_read_only(moved, read_only):
    Path("data").mkdir()
    expected = contents(module(path=blobs("data/t.csv")))
    places = {name: Path("elsewhere", name) if name in moved else Path(name) for name in ("data", "records")}
    for name in moved:
        shutil.copytree(name, places[name], copy_function=shutil.copy)
        shutil.rmtree(name)
    for path in [places["records"], *places["records"].rglob("*")] if read_only else []:
        path.chmod(0o555)
    before = {path: path.stat().st_mtime_ns for path in places["records"].rglob("*")}
    data = module(path=places["data"] / "t.csv", records_dir=places["records"])
    assert (data.stores["train"].built, contents(data)) == (0, expected)
    assert str(places["data"]) in data.stores["train"].locate(0)
    assert not read_only or before == {path: path.stat().st_mtime_ns for path in places["records"].rglob("*")}


def test_a_second_start_reads_neither_the_source_nor_the_records(monkeypatch):
    np.savez("a.npz", x=np.random.default_rng(0).normal(size=(3000, 400)), y=np.arange(3000) % 2)
    first = module(format="arrays", path="a.npz").preprocessing
    monkeypatch.setattr(reader.Store, "take", lambda self, rows, field: reader.Values(self.column(field.name)))
    monkeypatch.setattr(manifest, "checksum", None)
    assert module(format="arrays", path="a.npz").preprocessing == first


@pytest.mark.parametrize("name", ["*.tfrecord", "*.index", "manifest.json"])
@pytest.mark.parametrize("harm", ["flip", "cut", "delete"])
def test_damage_is_caught_before_a_batch_is_served(name, harm):
    data = module(path=blobs())
    expected, [path] = contents(data), data.stores["train"].folder.glob(name)
    original = bytearray(path.read_bytes())
    original[original.find(b'{"label":[{"') + 12 if name == "manifest.json" else len(original) // 2] ^= 4
    path.unlink()
    if harm != "delete":
        path.write_bytes(original if harm == "flip" else original[:-9])
    again = module(path="blobs.csv")
    assert again.stores["train"].built
    assert contents(again) == expected


@pytest.mark.parametrize("name", ["*.tfrecord", "*.index"])
def test_damage_that_no_files_times_show_is_caught_before_it_is_served(name, monkeypatch):
    monkeypatch.setattr(manifest, "stamp_of", lambda files: "")
    expected, [path] = contents(module(path=blobs())), Path("records").glob(f"*/{name}")
    path.write_bytes(path.read_bytes()[:-30] + bytes(30))
    with pytest.raises(UserError, match="was damaged"):
        contents(module(path="blobs.csv"))
    assert contents(module(path="blobs.csv")) == expected


def test_an_interrupted_build_is_never_taken_for_a_whole_one():
    code = (
        "import os; from reshuffle import DataModule; from reshuffle.data.store.manifest import Manifest;"
        "Manifest.write = lambda *_: os._exit(9);"
        f"DataModule.from_config({{'data': {{'path': '{blobs()}', 'label': 'y'}}}})"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 9
    assert shards()
    data = module(path="blobs.csv")
    assert (data.stores["train"].built, len(data.stores["train"])) == (1, 120)


def test_a_bad_new_file_costs_no_other_shard():
    module(path=blobs("1.csv") and "*.csv")
    before = shards()
    write_csv("2.csv", a=["9a"], b=[1], y=[0])
    with pytest.raises(UserError, match=r"2\.csv, line 2"):
        module(path="*.csv")
    assert shards() == before


def test_processes_that_start_at_once_build_one_store():
    blobs(count=60_000)
    code = (
        "from reshuffle import DataModule;"
        "data = DataModule.from_config({'data': {'path': 'blobs.csv', 'label': 'y'}});"
        "print(data.stores['train'].built, next(data.batches()).inputs.sum())"
    )
    children = [subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) for _ in range(3)]
    answers = [child.communicate()[0].split() for child in children]
    assert sorted(built for built, _ in answers) == ["0", "0", "1"]
    assert len({total for _, total in answers}) == 1


def test_a_rebuild_does_not_disturb_a_module_that_is_reading():
    data = module(path=blobs())
    expected = contents(data)
    Path("blobs.csv").write_text(Path("blobs.csv").read_text().replace("1", "2"))
    assert contents(module(path="blobs.csv")) != expected == contents(data)


def test_thousands_of_shards_hold_no_file_open(monkeypatch):
    monkeypatch.setattr(writer, "SHARD_BYTES", 1)
    monkeypatch.setattr(arrays, "_BATCH_BYTES", 1)
    np.savez("a.npz", x=np.random.default_rng(0).normal(size=(1100, 2)), y=np.arange(1100) % 2)
    before = len(list(Path("/dev/fd").iterdir()))
    data = module(format="arrays", path="a.npz")
    assert len(data.stores["train"].record_paths) == 1100
    assert sum(len(batch.ids) for batch in data.batches()) == 880
    assert len(list(Path("/dev/fd").iterdir())) < before + 10


def test_a_row_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr(arrays, "MOST_RECORD_BYTES", 16)
    np.savez("a.npz", x=np.ones((4, 9)), y=[0, 1, 0, 1])
    with pytest.raises(UserError, match="past the limit"):
        module(format="arrays", path="a.npz")
    assert not list(Path("records").glob("*/*"))
