import threading
import time
from pathlib import Path

import pytest

from benchmarks import servers
from reshuffle.data.config import DataConfig
from reshuffle.data.module import DataModule
from reshuffle.data.store import cluster, segments
from reshuffle.errors import UserError
from tests.tools import ROOT, blobs, contents, write_config

distributed = pytest.importorskip("distributed")


def records(folder):
    """A manifest holds the files' times, and so differs."""
    return {path.name: held for path, held in contents(folder).items() if path.suffix in (".tfrecord", ".index")}


def test_the_records_are_the_same_on_any_number_of_workers_and_when_one_is_killed(monkeypatch, tmp_path, reshuffle):
    monkeypatch.setattr(segments, "SEGMENT_BYTES", 16_000)
    path, environment = blobs(count=40_000), {"PYTHONPATH": str(ROOT)}

    def build(folder, executor=None):
        DataModule(DataConfig(path=path, label="y", records_dir=folder), executor=executor)
        return records(folder)

    def kill_in_the_middle(worker):
        while len(list(Path("killed").glob("*/*.index"))) < 8:  # not into scratch folders, which come and go
            time.sleep(0.002)
        worker.kill()

    expected = build("local")
    assert len(expected) > 80
    with (
        servers.dask_scheduler(tmp_path) as address,
        servers.dask_worker(address, tmp_path, environment),
        servers.dask_worker(address, tmp_path, environment) as worker,
    ):
        with distributed.Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, 60)
        with cluster.dask_executor(address) as executor:
            assert build("two", executor) == expected
            threading.Thread(target=kill_in_the_middle, args=(worker,), daemon=True).start()
            assert build("killed", executor) == expected
            assert worker.poll() is not None
            assert build("one", executor) == expected
        config = write_config(data={"path": path, "label": "y"})
        assert "40,000 rows" in reshuffle("prepare", "--config", config, "--scheduler", address)
        Path(path).write_text("a,y\n1,0\n2,1,7\n3,0\n")
        assert "line 3" in reshuffle("prepare", "--config", config, "--scheduler", address, code=2)


def test_an_absent_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "WAIT_SECONDS", 0.2)
    address = f"tcp://{servers.HOST}:{servers.free_ports(1)[0]}"
    with pytest.raises(UserError, match="no Dask scheduler answers"), cluster.dask_executor(address):
        pass
