import gzip
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from openpyxl import Workbook
from PIL import Image
from pyarrow import csv, parquet

from benchmarks.servers import BUCKET, KEYS
from reshuffle import DataModule, buckets
from reshuffle.data.sources import table
from reshuffle.data.store import manifest
from reshuffle.errors import UserError
from tests.tools import blobs, contents, epoch_of, metrics, module, read_csv, write_config, write_csv


def sources():
    """Write one source of each kind, and return the keys that read it."""
    rng, rows = np.random.default_rng(0), csv.read_csv(blobs())
    Path("blobs.csv.gz").write_bytes(gzip.compress(Path("blobs.csv").read_bytes()))
    parquet.write_to_dataset(rows.append_column("city", pa.array(["Oslo", "São Paulo"] * 60)), "hive", ["city"])
    arrays = {"x": rng.normal(size=(40, 3, 2)).astype(np.float32), "y": np.arange(40) % 2}
    np.savez("both.npz", **arrays)
    Path("npy").mkdir()
    for name, array in arrays.items():
        np.save(f"npy/{name}.npy", array)
    names = [f"shop/photos/{'ab'[n % 2]}/{n} +é.png" for n in range(20)]
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).save(name)
    write_csv("shop/t.csv", photo=[name.removeprefix("shop/") for name in names], y=["a", "b"] * 10)
    Path("shop/t.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows.to_pylist()))
    book = Workbook()
    for row in [rows.column_names, *(list(each.values()) for each in rows.to_pylist())]:
        book.active.append(row)
    book.save("shop/t.xlsx")
    for split in ("train", "test"):
        Path("shop/parted", split).mkdir(parents=True)
        blobs(f"shop/parted/{split}/t.csv", count=30 * len(split))
    [records] = module(format="arrays", path="both.npz").stores["train"].record_paths
    shutil.copy(records, "own.tfrecord")
    return [
        {"path": "blobs.csv"},
        {"path": "blobs.csv.gz"},
        {"path": "shop/t.jsonl"},
        {"path": "shop/t.xlsx"},
        {"path": "shop/parted"},
        {"path": "hive"},
        {"path": "hive/*/*.parquet"},
        {"path": "both.npz", "format": "arrays"},
        {"path": "npy", "format": "arrays"},
        {"path": "shop/photos", "format": "images", "label": None},
        {"path": "shop/t.csv", "image": "photo"},
        {"path": "own.tfrecord", "format": "tfrecord", "label": "label"},
    ]


def test_every_kind_of_source_gives_the_same_batches_from_a_bucket_as_from_disk(bucket):
    every = sources()
    for path in ("blobs.csv", "blobs.csv.gz", "hive", "both.npz", "npy", "shop", "own.tfrecord"):
        bucket.upload(path)
    for keys in every:
        remote = keys | {"path": f"{bucket.url}/{keys['path']}", "records_dir": f"{bucket.url}/records"}
        assert epoch_of(module(**remote)) == epoch_of(module(**keys)), keys
        assert module(**remote).stores["train"].built == 0, keys


def test_a_frame_can_keep_its_records_in_a_bucket(bucket):
    frame, config = csv.read_csv(blobs()), {"data": {"label": "y", "records_dir": bucket.url}}
    assert epoch_of(DataModule.from_config(config, data=frame)) == epoch_of(module(path="blobs.csv"))
    assert not list(Path().glob("s3:*"))


def test_training_from_a_bucket_gives_the_weights_of_training_from_disk_and_keeps_no_key(bucket, reshuffle):
    url, env = bucket.upload(blobs()), bucket.environment | {"RESHUFFLE_CACHE_DIR": "cache"}
    config = write_config(data={"path": "blobs.csv", "label": "y"}, train={"epochs": 2})
    reshuffle.train(config, run="disk")
    said = reshuffle.train(config, f"data.path={url}", f"data.records_dir={bucket.url}/records", env=env)
    said += reshuffle("predict", "--run", "run", "--data", url, "--output", "remote.csv", env=env)
    said += reshuffle("evaluate", "--run", "run", "--data", url, env=env)
    reshuffle("predict", "--run", "disk", "--data", "blobs.csv", "--output", "local.csv")
    assert read_csv("remote.csv") == read_csv("local.csv")
    assert [x["loss"] for x in metrics("run")["epochs"]] == [x["loss"] for x in metrics("disk")["epochs"]]
    assert url in Path("run/config.yaml").read_text()
    written = [said.encode(), *contents(".").values(), *bucket.files.cat(bucket.named("")).values()]
    assert not any(key.encode() in each for key in KEYS["owner"] for each in written)


def test_a_listing_of_several_pages_is_read_whole(bucket):
    bucket.files.pipe({f"{bucket.url}/{number}.csv": b"" for number in range(1010)})
    assert [file.path.stem for file in table.find([buckets.local_or_url(bucket.url)])] == list(map(str, range(1010)))


def test_a_store_without_its_manifest_is_never_used(bucket, monkeypatch):
    keys = {"path": blobs(), "records_dir": bucket.url}
    with monkeypatch.context() as patch:
        patch.setattr(manifest.Manifest, "write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            module(**keys)
    assert bucket.named(".tfrecord")
    assert module(**keys).stores["train"].built == 1


def test_two_machines_may_build_one_store_at_once(bucket):
    keys = {"path": bucket.upload(blobs(count=3000)), "records_dir": f"{bucket.url}/records"}
    with ThreadPoolExecutor(2) as pool:
        one, other = pool.map(lambda _: module(**keys), range(2))
    assert epoch_of(one) == epoch_of(other) == epoch_of(module(path="blobs.csv"))
    assert len(bucket.named(".tfrecord")) == len(bucket.named("manifest.json")) == 1


def test_a_changed_source_gets_new_records_and_a_run_on_the_old_ones_goes_on(bucket):
    keys = {"path": bucket.upload(blobs()), "records_dir": f"{bucket.url}/records"}
    running, before = module(**keys), epoch_of(module(path="blobs.csv"))
    Path("blobs.csv").write_text(Path("blobs.csv").read_text().replace("1", "7"))
    bucket.upload("blobs.csv")
    assert epoch_of(module(**keys)) == epoch_of(module(path="blobs.csv")) != before
    assert epoch_of(running) == before


def test_a_source_that_changes_while_it_is_read_is_refused(bucket, monkeypatch):
    url, read = bucket.upload(blobs()), buckets.Url.read_bytes

    def read_and_change(self, *range):
        if str(self) == url:
            bucket.files.pipe(url, Path("blobs.csv").read_bytes().replace(b"1", b"7"))
        return read(self, *range)

    monkeypatch.setattr(buckets.Url, "read_bytes", read_and_change)
    with pytest.raises(UserError, match="changed while it was being read"):
        module(path=url)


def test_those_who_may_only_read_use_a_store_that_is_there(bucket):
    keys = {"path": bucket.upload(blobs()), "records_dir": f"{bucket.url}/records"}
    expected = epoch_of(module(**keys))
    bucket.sign_in("reader")
    assert epoch_of(module(**keys)) == expected
    with pytest.raises(UserError, match="access is denied"):
        module(**keys, exclude=["b"])


def test_wrong_keys_a_missing_bucket_and_a_missing_object_are_named(bucket):
    url = bucket.upload(blobs())
    for keys, message in [
        ({"path": f"{bucket.url}/other.csv"}, "other.csv: no such file"),
        ({"path": "s3://absent/blobs.csv"}, "there is no bucket absent"),
        ({"path": url, "records_dir": "s3://absent/records"}, "there is no bucket absent"),
    ]:
        with pytest.raises(UserError, match=message):
            module(**keys)
    for wrong in ({"AWS_SECRET_ACCESS_KEY": "hunter2"}, {"AWS_ACCESS_KEY_ID": "hunter2"}):
        bucket.sign_in("owner", **wrong)
        with pytest.raises(UserError, match=f"s3://{BUCKET}.*access is denied") as raised:
            module(path=url)
        assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("url", ["s3://id:hunter2@data/t.csv", "s3://data/t.csv?key=hunter2", "ftp://me:hunter2@x/t"])
def test_a_url_that_holds_a_secret_is_refused_and_not_repeated(url):
    for keys in ({"path": url}, {"path": "t.csv", "records_dir": url}):
        with pytest.raises(UserError, match="URL") as raised:
            module(**keys)
        assert "hunter2" not in str(raised.value)


def test_results_are_not_written_to_a_local_folder_that_is_named_like_a_bucket(reshuffle):
    config = write_config(data={"path": blobs(), "label": "y"})
    for command in (["train", "--run-dir"], ["cross-validate", "--run-dir"], ["compare", "--output"]):
        assert "local or mounted" in reshuffle(*command, "s3://data/run", "--config", config, code=2)
    assert "local or" in reshuffle("predict", "--run", "r", "--data", "t.csv", "--output", "s3://data/p.csv", code=2)
    assert not list(Path().glob("s3:*"))


def test_a_server_that_goes_away_is_waited_for_but_not_for_ever(bucket, monkeypatch):
    bucket.sign_in("owner", AWS_MAX_ATTEMPTS="1")
    keys = {"path": blobs(), "records_dir": bucket.url}
    expected = epoch_of(module(**keys))
    shutil.rmtree("cache")
    data, bucket.relay.away = module(**keys), True
    threading.Timer(1.5, setattr, (bucket.relay, "away", False)).start()
    assert epoch_of(data) == expected
    assert not bucket.relay.away
    bucket.relay.away = True
    monkeypatch.setattr(buckets, "PATIENCE", 0)
    with pytest.raises(UserError, match="cannot be reached"):
        module(**keys)
