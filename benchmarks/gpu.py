"""`python benchmarks/gpu.py [tensorflow|jax]`: checks a GPU's results against the CPU's, and times it.

It needs neither TensorFlow under JAX nor any data. Without a GPU it says so, and times the CPU instead.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from benchmarks.fitting import MODELS, our_epoch
from benchmarks.measuring import Row, seconds
from reshuffle import train
from reshuffle.cli.process import set_up_inference, set_up_training
from reshuffle.config import load_config
from reshuffle.data.module import DataModule
from reshuffle.training.backends import start_engine
from reshuffle.training.config import TrainConfig

CASES = {"mlp": ((32,), 1_000_000), "lstm": ((32, 8), 131_072), "cnn": ((28, 28, 1), 131_072)}


def sample(name: str, rows: int) -> tuple[Any, Any, dict[str, Any]]:
    rng = np.random.default_rng(0)
    x, y = rng.random((rows, *CASES[name][0]), np.float32), rng.integers(0, 10, rows, np.int32)
    x.reshape(rows, -1)[np.arange(rows), -1 - y] += 2
    np.savez(f"{name}-{rows}.npz", x=x, y=y)
    return x, y, {"format": "arrays", "path": f"{name}-{rows}.npz", "label": "y", "batch_size": 64}


def short_runs(backend: str) -> dict[str, Any]:
    """Return the metrics of a short run of each model, whole and stopped half-way, and in mixed precision."""
    found = {}
    for name, model in MODELS.items():
        sections = {"data": sample(name, 2000)[2], "model": model, "train": {"backend": backend, "deterministic": True}}
        runs = [
            ("whole", 2, "float32"),
            ("resumed", 1, "float32"),
            ("resumed", 2, "float32"),
            ("mixed", 2, "mixed_bfloat16"),
        ]
        for run, epochs, precision in runs:
            config = load_config(sections, [f"train.epochs={epochs}", f"train.precision={precision}"])
            found[f"{name} {run}"] = train(config, run_dir=f"{name}-{run}", quiet=True, set_up=set_up_training).metrics
    return found


def agreement(backend: str) -> bool:
    def elsewhere(**environment: str) -> Any:
        command = [sys.executable, __file__, backend, "--short-runs"]
        return json.loads(subprocess.check_output(command, env=os.environ | environment).splitlines()[-1])

    gpu, cpu, sound = elsewhere(), elsewhere(CUDA_VISIBLE_DEVICES="-1", JAX_PLATFORMS="cpu"), True
    for name in CASES:
        whole, resumed, mixed, reference = (
            *(gpu[f"{name} {run}"] for run in ("whole", "resumed", "mixed")),
            cpu[f"{name} whole"],
        )
        loss = reference["validation"]["loss"]
        checks = {
            "same orders as the CPU": all(
                a["order_digest"] == b["order_digest"]
                for a, b in zip(whole["epochs"], reference["epochs"], strict=True)
            ),
            "loss within 2% of the CPU's": abs(whole["validation"]["loss"] - loss) < 0.02 * loss,
            "bfloat16 loss within 10%": abs(mixed["validation"]["loss"] - loss) < 0.1 * loss,
            "resumes bit for bit": whole["weights_digest"] == resumed["weights_digest"],
        }
        for what, holds in checks.items():
            print(f"{name}: {what}: {'yes' if holds else 'NO'}")
        sound &= all(checks.values())
    return sound


def timings(backend: str) -> None:
    set_up_inference(backend)
    engine = start_engine(TrainConfig.model_validate({"backend": backend, "strategy": "single"}))
    print(engine.devices + ("" if engine.has_gpu else ". There is no GPU, so these figures say nothing about one."))
    from benchmarks.peers.keras_fit import fit_rate
    from reshuffle.training.learner import Learner

    for name, (_, rows) in CASES.items():
        x, y, keys = sample(name, rows if engine.has_gpu else 8192)
        speed, _ = our_epoch(keys, MODELS[name], {"backend": backend, "strategy": "single"})
        stock = fit_rate(name, x, y, jit=backend == "jax" or name == "mlp")

        config = load_config({"data": keys | {"split": {"validation": 0}}, "model": MODELS[name]})
        data = DataModule(config.data)
        learner = Learner(config, data, engine, 1)
        batches, staged = next(learner.chunks(data.order(), 0, 0))
        resident = batches.ids.size / seconds(lambda: learner.train(staged, 0, len(batches.slots)))  # noqa: B023
        print(Row(name, speed, "stock fit, 64 steps an execution", stock, "/s", 3 if name == "mlp" else None))
        print(Row(name, speed, "batches already on the device", resident, "/s", None if name == "mlp" else 0.9))


if __name__ == "__main__":
    chosen = os.environ["KERAS_BACKEND"] = (*sys.argv[1:], "tensorflow")[0]
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        if "--short-runs" in sys.argv:
            set_up_inference(chosen)
            print(json.dumps(short_runs(chosen)))
        else:
            agreed = agreement(chosen)
            timings(chosen)
            sys.exit(not agreed)
