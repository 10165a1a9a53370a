"""Only the command changes its process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from reshuffle.data import threads
from tests.tools import ROOT, blobs, metrics, write_config


def test_only_greetings_are_held_back_even_if_the_process_dies():
    script = """
import os
from reshuffle.cli.process import quiet_start
with quiet_start():
    os.write(2, b"I0000 00:00:1 port.cc:153] hello\\nF0000 00:00:1 flags.cc:1] fatal\\n")
    os._exit(1)
"""
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    found = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert found.stderr == "F0000 00:00:1 flags.cc:1] fatal\n"


@pytest.mark.parametrize(("reading", "code"), [("pass", 2), ("os.kill(os.getpid(), signal.SIGINT); sleep(60)", 130)])
def test_a_mistake_in_the_data_or_ctrl_c_does_not_wait_for_keras(reading, code):
    Path("keras.py").write_text(
        "import os, time\nwhile True: os.write(2, b'I0000 00:00:1 port.cc:1] hello\\n'); time.sleep(0.001)"
    )
    script = f"""
import os, signal
from time import sleep
from reshuffle import DataModule, cli
signal.signal(signal.SIGINT, signal.default_int_handler)
start = DataModule.__init__
def slowly(*arguments, **keywords):
    {reading}
    start(*arguments, **keywords)
DataModule.__init__ = slowly
cli.main(["train", "--config", "config.yaml", "--run-dir", "run"])
"""
    write_config(data={"path": blobs(), "label": "absent"})
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment, timeout=50)
    assert done.returncode == code
    assert ("absent" in done.stderr) == (code == 2)
    assert len(done.stderr.splitlines()) <= 1
    assert not Path("run").exists()


def test_a_run_on_jax_loads_no_package_that_it_does_not_need_and_can_still_import_them():
    script = """
import sys
from reshuffle import DataModule
from reshuffle.cli.process import importing_keras, set_up_training
from reshuffle.config import load_config
config = load_config({"data": {"path": "blobs.csv", "label": "y"}, "train": {"backend": "jax"}})
with importing_keras(config):
    DataModule(config.data)
set_up_training(config)
from reshuffle.training import learner, loop
print(sorted({"keras", "tensorflow", "scipy.signal", "sklearn", "matplotlib"} & sys.modules.keys()))
import matplotlib
"""
    blobs()
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment) == "['keras']\n"


LIBRARY = """
import gc, os, random, warnings
import keras, numpy as np, tensorflow as tf
import reshuffle

def state():
    threads = tf.config.threading.get_intra_op_parallelism_threads()
    drawn = random.getstate(), np.random.get_state()[1].tolist(), tf.compat.v1.get_seed(0)
    policy = keras.config.dtype_policy().name
    return dict(os.environ), list(warnings.filters), gc.get_freeze_count(), threads, drawn, policy

keras.utils.set_random_seed(5)
keras.config.set_dtype_policy("mixed_float16")
tf.ones(2) + 1
reshuffle.train("config.yaml", run_dir="library", quiet=True)
before = state()
other = ["seed=1", "train.precision=mixed_bfloat16", "train.deterministic=true", "model.name=mlp"]
reshuffle.train("config.yaml", overrides=other, quiet=True).predict("a.npz")
reshuffle.train("config.yaml", run_dir="again", quiet=True)
assert state() == before
assert before[-1] == "mixed_float16" and before[-2][-1] == (5, 0)
tf.random.set_seed(None)
tf.random.normal(())  # which would be refused under determinism
"""


def test_the_library_leaves_its_process_as_it_was_and_gets_the_commands_weights(reshuffle):
    rng = np.random.default_rng(0)
    np.savez("a.npz", x=rng.random((200, 4, 16), "f4"), y=rng.integers(0, 3, 200))
    data = {"format": "arrays", "path": "a.npz", "label": "y", "batch_size": 64}
    config = write_config(data=data, model={"name": "lstm", "units": [16], "dropout": 0.1}, train={"epochs": 1})
    reshuffle.train(config)
    reshuffle(script=LIBRARY)
    assert metrics("library")["weights_digest"] == metrics("again")["weights_digest"] == metrics()["weights_digest"]


def test_a_model_too_large_for_memory_is_refused(each_backend):
    config = write_config(data={"path": blobs(), "label": "y"}, model={"name": "m.py:build"})
    Path("m.py").write_text("""
import keras
def build(spec):
    return keras.Sequential([keras.Input((2,)), keras.layers.Dense(2**47, kernel_initializer="zeros")])
""")
    assert "too little memory for this model" in each_backend.train(config, code=2)


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_a_containers_quota_bounds_the_cores(monkeypatch, files, cores):
    Path("cpu").mkdir()
    for name, text in files.items():
        Path(name).write_text(text + "\n")
    monkeypatch.setattr(threads, "CGROUP", Path.cwd())
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    assert threads.count_cores() == cores


def test_in_a_container_each_core_still_has_its_part_of_the_batch_to_itself():
    Path("keras.py").write_text(
        "from types import SimpleNamespace\nbackend = SimpleNamespace(backend=lambda: 'tensorflow')"
    )
    script = """
import os
from reshuffle import load_config
from reshuffle.cli import process
os.cpu_count, os.sched_getaffinity = lambda: 64, lambda _: range(2)
process._import_keras = process.load_keras
config = load_config({"data": {"path": "a.csv", "label": "y", "batch_size": 64}, "model": {"name": "cnn"}})
with process.importing_keras(config):
    pass
process.set_up_training(config)
print(os.environ["TF_NUM_INTRAOP_THREADS"], os.environ["NPROC"])
"""
    environment = {"PYTHONPATH": str(ROOT), "RESHUFFLE_CACHE_DIR": "", "CUDA_VISIBLE_DEVICES": ""}
    assert subprocess.check_output([sys.executable, "-c", script], text=True, env=environment) == "1 2\n"


@pytest.mark.parametrize(
    ("listed", "visible", "extras"), [("GPU 0: X", "0", "gpu"), ("GPU 0: X", "", ""), ("No devices found.", "0", "")]
)
def test_bin_train_installs_cuda_where_there_is_a_card(listed, visible, extras):
    programs = {"bin/setup": 'echo "[$*]"', ".venv/bin/python": "", "bin/nvidia-smi": f"echo {listed}"}
    for name, text in programs.items():
        Path(name).parent.mkdir(exist_ok=True, parents=True)
        Path(name).write_text(f"#!/bin/sh\n{text}\n")
        Path(name).chmod(0o755)
    environment = {"PATH": f"{Path('bin').absolute()}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": visible}
    assert (
        subprocess.check_output([shutil.copy(ROOT / "bin/train", "bin")], env=environment, text=True) == f"[{extras}]\n"
    )
