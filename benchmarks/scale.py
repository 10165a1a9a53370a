"""What grows with the data, and what must not. Linux only."""

import subprocess
import sys
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks import samples
from benchmarks.fitting import MODELS, our_epoch_apart
from benchmarks.measuring import Row, drain, seconds
from reshuffle import DataModule
from reshuffle.data.config import OrderConfig
from reshuffle.data.orders import range_order


def watched(*arguments: str) -> tuple[float, int]:
    """Run `reshuffle`. Return its seconds, and its most memory outside the page cache."""
    began, most = time.perf_counter(), 0
    with (
        Path("output").open("w") as output,
        subprocess.Popen([sys.executable, "-m", "reshuffle", *arguments], stdout=output) as child,
    ):
        while child.poll() is None:
            status = dict(line.split(":", 1) for line in Path(f"/proc/{child.pid}/status").read_text().splitlines())
            most = max(most, int(status.get("RssAnon", "0 kB").split()[0]) * 1024)
            time.sleep(0.005)
        elapsed = time.perf_counter() - began
    if child.returncode:
        raise RuntimeError(Path("output").read_text())
    return elapsed, most


def traced_bytes(config: str) -> tuple[int, int]:
    """Return what a data module holds once it is split and has read an epoch, and its most until then."""
    next(DataModule.from_config(config).batches())  # what is imported on first use would count against one size
    tracemalloc.start()
    try:
        data = DataModule.from_config(config)
        drain(data.batches())
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def growth() -> Iterator[Row]:
    found, traced = {}, []
    for rows in (1_000_000, 10_000_000):
        path = samples.arrays(*samples.floats(rows, 32))["path"]
        Path("c.yaml").write_text(
            f"{{data: {{format: arrays, path: {path}, label: y, batch_size: 64}}, "
            f"model: {{name: mlp}}, train: {{epochs: 2}}}}"
        )
        found[rows] = [watched("prepare", "--config", "c.yaml"), watched("train", "--config", "c.yaml")]
        traced.append(traced_bytes("c.yaml"))
    for name, small, large in zip(("prepare", "train"), *found.values(), strict=True):
        yield Row(f"{name}, 10 million rows", large[0], "ten times 1 million", 10 * small[0], "s", 1)
        yield Row(f"{name}, memory for each further row", (large[1] - small[1]) / 9e6, "", 0, "bytes")
    for name, fewer, more in zip(("held", "at its peak"), *traced, strict=True):
        yield Row(f"the data module's memory for each further row, {name}", (more - fewer) / 9e6, "", 0, "bytes")

    # From a checkpoint near each end of the epoch of 125,000 steps, until the next one is written.
    times = []
    for step in (1000, 123_000):
        run = ["train", "--config", "c.yaml", "--run-dir", f"run-{step}", "--set"]
        _to_checkpoint([*run, f"train.checkpoint_every={step}"], step)
        times.append(_to_checkpoint([*run, "train.checkpoint_every=1000"], step + 1000))
    yield Row("resuming at the end of 10 million rows", times[1], "at the start", times[0], "s", 0.95)

    for shuffle in ("examples", "blocks"):

        def first_batch(size: int, shuffle: str = shuffle) -> float:
            config, step = OrderConfig.model_validate({"shuffle": shuffle}), size // 32 * 2 // 3
            return 1e6 * seconds(lambda: range_order(size, config, 0, 0).slots(step, step + 1))

        yield Row(
            f"a step of a billion ids, {shuffle}", first_batch(10**9), "of a million", first_batch(10**6), "µs", 0.1
        )


def _to_checkpoint(arguments: list[str], step: int) -> float:
    began, folder = time.perf_counter(), Path(arguments[arguments.index("--run-dir") + 1], "checkpoints")
    with subprocess.Popen([sys.executable, "-m", "reshuffle", *arguments], stdout=subprocess.DEVNULL) as child:
        while not any(folder.glob(f"epoch-000000-step-{step:010d}.npz")):
            if child.poll() is not None:
                raise RuntimeError(f"no checkpoint at step {step}")
            time.sleep(0.002)
        child.kill()
    return time.perf_counter() - began


def sorted_classes() -> Iterator[Row]:
    """One epoch over 1 GB sorted into ten classes that overlap, which is seven groups of blocks."""
    rng, y = np.random.default_rng(0), np.arange(1_000_000) // 100_000
    x = rng.standard_normal((len(y), 256), np.float32)
    x += rng.normal(0, 0.15, (10, 256)).astype(np.float32)[y]
    keys, errors = samples.arrays(x, y) | {"split": {"validation": 0.05}}, {}
    for shuffle in ("blocks", "examples"):
        _, metrics = our_epoch_apart(keys | {"shuffle": shuffle}, MODELS["mlp"], epochs=2)
        errors[shuffle] = 100 * (1 - metrics["epochs"][0]["validation"]["accuracy"])
    yield Row("errors after an epoch of blocks", errors["blocks"], "of examples", errors["examples"], "%")
