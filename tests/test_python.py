"""`reshuffle.train`, as a script or a notebook uses it."""

import signal
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pandas as pd
import pytest

from reshuffle import train
from reshuffle.cli.init import init
from tests.tools import CONFIGS, ROOT, blobs, metrics, read_csv, write_config

PENGUINS = CONFIGS / "samples/penguins.csv"
SAME_AS_THE_COMMANDS = f"""
import json, pandas as pd, reshuffle
frame = pd.read_csv({str(PENGUINS)!r})
config = {{"data": {{"label": "species"}}, "model": {{"name": "mlp"}}, "train": {{"epochs": 2, "backend": BACKEND}}}}
predictor = reshuffle.train(config, data=frame, test=frame[::5], run_dir="python")
config["data"] |= {{"path": {str(PENGUINS)!r}, "test_path": "test.csv"}}
assert reshuffle.train(config).metrics["weights_digest"] == predictor.metrics["weights_digest"]
assert predictor.metrics == json.loads((predictor.path / "metrics.json").read_text())
assert predictor.evaluate(frame[::5]) == predictor.evaluate() == predictor.metrics["test"]
predictor.predict(frame.drop(columns="species")).to_pandas().to_csv("python.csv", index=False)
assert (predictor.export("saved") / "saved_model.pb").exists()
"""


def test_a_frame_trains_predicts_and_scores_as_its_file_does(each_backend):
    pd.read_csv(PENGUINS)[::5].to_csv("test.csv", index=False)
    data = {"path": str(PENGUINS), "test_path": "test.csv", "label": "species"}
    each_backend.train(write_config(data=data, train={"epochs": 2}))
    each_backend("predict", "--run", "run", "--data", PENGUINS, "--output", "command.csv")
    each_backend(script=SAME_AS_THE_COMMANDS.replace("BACKEND", repr(each_backend.backend)))
    for split in ("validation", "test"):  # the command tunes XLA's kernels, which can change the last bits
        assert metrics("python")[split] == pytest.approx(metrics("run")[split], abs=1e-5)
    pd.testing.assert_frame_equal(pd.read_csv("python.csv"), pd.read_csv("command.csv"), atol=1e-5)
    assert "Verified" in each_backend("order", "--run", "python")


CELLS = [
    f"""
import gc, logging, os, random, signal, sys
import keras, numpy as np, pandas as pd, tensorflow as tf
import reshuffle
from reshuffle.models.parts import flat_features, joined, make_inputs, make_model

tf.ones(3) * 2
frame = pd.read_csv({str(PENGUINS)!r})
config = {{"data": {{"label": "species"}}, "train": {{"epochs": 3}}}}
WIDTH = 8

class Doubled(keras.layers.Layer):
    def call(self, x):
        return 2 * x

def build(spec):
    inputs = make_inputs(spec)
    features = keras.layers.Dense(WIDTH)(joined(flat_features(spec, inputs)))
    return make_model(spec, inputs, keras.layers.Lambda(lambda x: x / WIDTH)(Doubled()(features)))

def process():
    loggers = [(each.level, each.propagate, each.handlers[:]) for each in map(logging.getLogger, ("", "reshuffle"))]
    return {{
        "environment": dict(os.environ),
        "gc": (gc.isenabled(), gc.get_freeze_count()),
        "streams": (sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "random": (random.getstate(), np.random.get_state()[1].tolist()),
        "path": sys.path[:],
        "logging": loggers,
        "policy": keras.config.dtype_policy().name,
        "threads": tf.config.threading.get_intra_op_parallelism_threads(),
    }}

def open_files():
    gc.collect()
    links = [f"/proc/self/fd/{{number}}" for number in os.listdir("/proc/self/fd")]
    return [link for link in map(os.path.realpath, links) if link.startswith(os.getcwd())]
""",
    """
before = process()
whole = reshuffle.train(config, data=frame, model=build, run_dir="whole")
whole.predict(frame).to_pandas().to_csv("notebook.csv", index=False)
reshuffle.train(config, data=frame, overrides=["train.precision=mixed_bfloat16", "train.epochs=1"], quiet=True)
assert process() == before, [key for key, value in process().items() if value != before[key]]
""",
    """
interrupt = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: os.kill(os.getpid(), signal.SIGINT))
reshuffle.train(config, data=frame, model=build, run_dir="run", callbacks=[interrupt])
""",
    """
resumed = reshuffle.train(config, data=frame, model=build, run_dir="run")
assert resumed.metrics["weights_digest"] == whole.metrics["weights_digest"]
""",
    """
del whole, resumed
sys.last_traceback = sys.last_value = sys.last_exc = None
assert process() == before
assert not [name for name in open_files() if "/records/" not in name], open_files()
""",
]


def test_a_notebook_trains_many_times_with_progress_survives_an_interrupt_and_is_left_as_it_was(reshuffle, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").absolute()))
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    nbclient.NotebookClient(notebook, timeout=200, allow_errors=True).execute()
    errors = [[each.evalue for each in cell.outputs if each.output_type == "error"] for cell in notebook.cells]
    assert errors == [[], [], ["Stopped and saved at epoch 1, step 9."], [], []]
    printed = ["".join(output.get("text", "") for output in cell.outputs) for cell in notebook.cells]
    assert "step 9 of 9" in printed[1]
    assert "Warning" not in printed[1]
    assert "Resuming at epoch 1, step 9" in printed[3]
    reshuffle("predict", "--run", "whole", "--data", PENGUINS, "--output", "later.csv")
    later, then = ([float(row["p_Adelie"]) for row in read_csv(name)] for name in ("later.csv", "notebook.csv"))
    assert later == pytest.approx(then, abs=1e-6)


def test_an_interrupt_after_the_last_step_is_not_lost():
    import keras

    late = keras.callbacks.LambdaCallback(on_train_end=lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt, match="at the end of training"):
        train({"data": {"path": blobs(), "label": "y"}, "train": {"epochs": 1}}, run_dir="run", callbacks=[late])
    assert metrics()["best_epoch"] == 0


def test_an_edited_train_py_is_what_runs(reshuffle):
    init(Path())
    text = Path("train.py").read_text()
    assert text == (ROOT / "train.py").read_text()
    Path("train.py").write_text(text.replace("not training.finished", "training.progress.epoch < 2"))
    arguments = ["train.py", "--config", "configs/penguins.yaml", "--run-dir", "run"]
    reshuffle(script=f"import runpy, sys; sys.argv = {arguments}; runpy.run_path('train.py', run_name='__main__')")
    assert len(metrics()["epochs"]) == 2


@pytest.mark.parametrize(("arguments", "code"), [(["--help"], 0), (["--config", "config.yaml"], 2)])
def test_help_and_a_mistake_in_the_config_load_neither_numpy_nor_tensorflow(arguments, code):
    write_config(data={"path": "x.csv", "lable": "y"})
    command = [sys.executable, "-X", "importtime", ROOT / "train.py", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert (done.returncode, imported & {"typer", "numpy", "tensorflow"}) == (code, {"typer"})
