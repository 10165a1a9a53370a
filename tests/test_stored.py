"""Each folder of stored/ is what one format version left: a store, and a run that was killed in mid-epoch.

`finished.json` is the `metrics.json` of the same run unbroken. These files are never made again.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from reshuffle.data.store import Manifest, Store
from tests.tools import ROOT, metrics, read_csv


@pytest.fixture(autouse=True, params=sorted((ROOT / "tests/stored").iterdir()), ids=lambda folder: folder.name)
def _copied(request, tmp_path):
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)


def test_its_records_read_as_the_source_does():
    manifest = Manifest.model_validate_json(Path("store/manifest.json").read_bytes())
    assert manifest.sealed() == manifest
    store, rows = Store(Path("store"), manifest, reused=True), read_csv("table.csv")
    numbers, categories = (store.reader.take(np.arange(len(store)), field)[:, 0] for field in store.schema.fields)
    np.testing.assert_array_equal(numbers, np.array([row["size"] or "nan" for row in rows], "f4"))
    assert [store.schema.fields[1].spellings[0][code] for code in categories] == [row["colour"] for row in rows]
    assert [store.schema.labels[int(code)] for code in store.column("label")] == [row["kind"] for row in rows]


def test_its_model_predicts_as_it_did(reshuffle):
    reshuffle("predict", "--run", "run", "--data", "table.csv", "--output", "now.csv")
    then, now = (np.loadtxt(name, str, delimiter=",", skiprows=1) for name in ("predictions.csv", "now.csv"))
    np.testing.assert_array_equal(now[:, :2], then[:, :2])
    np.testing.assert_allclose(now[:, 2:].astype(float), then[:, 2:].astype(float), atol=1e-5)


def test_its_run_resumes_to_the_same_end(reshuffle):
    assert "Resuming at epoch 1, step 3" in reshuffle.train("config.yaml")
    finished = json.loads(Path("finished.json").read_text())["epochs"]
    for now, then in zip(metrics()["epochs"], finished, strict=True):
        assert now["order_digest"] == then["order_digest"]
        assert now["loss"] == pytest.approx(then["loss"], abs=1e-4)  # CPUs differ in the last bits
    reshuffle("order", "--run", "run")
