import os
from pathlib import Path

import pytest

from reshuffle.cli import compile_cache
from tests.tools import blobs, metrics, write_config

# A fork ends without the exit handlers.
COMMAND = """
import atexit
from reshuffle import cli
try:
    cli.main({})
finally:
    atexit._run_exitfuncs()
"""


def test_a_second_command_compiles_nothing_unless_the_cache_is_damaged_and_the_weights_are_the_same(each_backend):
    data = {"path": blobs(), "label": "y", "split": {"validation": 0}}
    config = write_config(data=data, model={"units": []}, train={"epochs": 1})
    settings = {"RESHUFFLE_CACHE_DIR": "my cache", "JAX_COMPILATION_CACHE_DIR": "", "TF_XLA_FLAGS": ""}

    def kept_after(run):
        output = each_backend(script=COMMAND.format(each_backend.training(config, run=run)), env=settings)
        assert "cache" not in output
        assert metrics(run)["weights_digest"] == metrics("cold")["weights_digest"]
        return {path: path.stat().st_mtime_ns for path in Path("my cache").glob("compiled/*/*")}

    kept = kept_after("cold")
    assert kept
    assert kept_after("warm") == kept
    assert Path("my cache/compiled").stat().st_mode & 0o077 == 0
    for path in kept:
        path.write_bytes(path.read_bytes()[:-9])
    again = kept_after("damaged")
    assert len(again) == len(kept)
    assert min(again.values()) > max(kept.values())


@pytest.mark.parametrize("place", ["a file", "shared", "~nobody-of-this-name"])
def test_a_cache_that_cannot_be_made_or_that_others_can_write_is_not_used(monkeypatch, place):
    Path("a file").touch()
    Path("shared/compiled").mkdir(parents=True)
    Path("shared/compiled").chmod(0o777)
    monkeypatch.setenv("RESHUFFLE_CACHE_DIR", place)
    monkeypatch.setenv("TF_XLA_FLAGS", "")
    monkeypatch.setattr(compile_cache, "_machine", str)
    compile_cache.keep_compiled_code.__wrapped__("tensorflow")
    assert not os.environ["TF_XLA_FLAGS"]


def test_the_files_that_were_used_last_are_kept_within_both_bounds(monkeypatch):
    for number in range(6):
        (path := Path(f"machine-{number % 2}", str(number))).parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(10))
        os.utime(path, (100 if number == 0 else number, number))
    for bound, value, left in [("MOST_FILES", 4, "0345"), ("MOST_BYTES", 25, "05")]:
        monkeypatch.setattr(compile_cache, bound, value)
        compile_cache.trim(Path())
        assert sorted(path.name for path in Path().glob("*/*")) == list(left)
