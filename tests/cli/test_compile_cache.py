import os
from pathlib import Path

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


def test_a_second_command_compiles_nothing_and_ends_with_the_same_weights(each_backend):
    data = {"path": blobs(), "label": "y", "split": {"validation": 0}}
    config = write_config(data=data, model={"units": []}, train={"epochs": 1})
    settings = {"RESHUFFLE_CACHE_DIR": "my cache", "JAX_COMPILATION_CACHE_DIR": "", "TF_XLA_FLAGS": ""}
    kept = []
    for run in ("cold", "warm"):
        each_backend(script=COMMAND.format(each_backend.training(config, run=run)), env=settings)
        kept.append({path: path.stat().st_ino for path in Path("my cache").glob("compiled/*/*")})
    assert kept[0]
    assert kept[0] == kept[1]
    assert metrics("cold")["weights_digest"] == metrics("warm")["weights_digest"]
    assert Path("my cache/compiled").stat().st_mode & 0o077 == 0


def test_the_files_that_were_used_last_are_kept_within_both_bounds(monkeypatch):
    for number in range(6):
        (path := Path(f"machine-{number % 2}", str(number))).parent.mkdir(exist_ok=True)
        path.write_bytes(bytes(10))
        os.utime(path, (100 if number == 0 else number, number))
    for bound, value, left in [("MOST_FILES", 4, "0345"), ("MOST_BYTES", 25, "05")]:
        monkeypatch.setattr(compile_cache, bound, value)
        compile_cache.trim(Path())
        assert sorted(path.name for path in Path().glob("*/*")) == list(left)
