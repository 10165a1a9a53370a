import os
from pathlib import Path

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def real_data():
    """The folder of other people's data sets, which is not part of the project."""
    if not os.environ.get("RESHUFFLE_REAL_DATA"):
        pytest.skip("RESHUFFLE_REAL_DATA is not set")
    return Path(os.environ["RESHUFFLE_REAL_DATA"]).resolve()
