"""Small data sets, and ways to look at what comes out."""

import csv
import json
import zlib
from pathlib import Path

import numpy as np
import yaml

from reshuffle import DataModule
from reshuffle.spec import TargetSpec

ROOT = Path(__file__).parent.parent
CONFIGS = ROOT / "configs"
QUICK_COMPILING = {"XLA_FLAGS": "--xla_backend_optimization_level=0"}
"""For a test that takes only a few steps. XLA still rewrites and shards the graph, but LLVM does not tune the code."""


def write_csv(path, **columns):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))
    return str(path)


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_config(path="config.yaml", **sections):
    """Unless it names another, the model is an MLP: `auto` trains for longer than most tests need."""
    sections["model"] = {"name": "mlp"} | sections.get("model", {})
    Path(path).write_text(yaml.safe_dump(sections), encoding="utf-8")
    return str(path)


def module(seed=0, **data):
    return DataModule.from_config({"seed": seed, "data": {"label": "y"} | data})


def blobs(path="blobs.csv", count=120, classes=3):
    """Sorted by class, with one column that tells the class and one that does not."""
    rng = np.random.default_rng(0)
    y = np.arange(count) * classes // count
    return write_csv(path, a=(y + rng.normal(0, 0.3, count)).round(5), b=rng.normal(size=count).round(5), y=y)


def walks(path="walks.csv", lengths=(5, 9, 3, 12, 7, 6, 4, 10), seed=0):
    """Sequences by `id` and `t`, whose class is the sign of `x`."""
    ids = np.repeat(np.arange(len(lengths)), lengths)
    x = np.random.default_rng(seed).normal(ids % 2 * 2 - 1, 0.5).round(5)
    return write_csv(path, id=[f"s{n}" for n in ids], t=np.concatenate([np.arange(n) for n in lengths]), x=x, y=ids % 2)


def classes(count):
    """The targets of a spec that is made by hand."""
    return (TargetSpec("y", "classification", tuple(map(str, range(count))), (1,) * count),)


def ids_of(data, split="train", epoch=0):
    return [batch.ids.tolist() for batch in data.batches(split, epoch)]


def epoch_of(data, split="train"):
    """Return all that the first epoch's batches hold, in a form that `==` compares."""

    def arrays(batch):
        inputs = batch.inputs.values() if isinstance(batch.inputs, dict) else [batch.inputs]
        return [batch.ids, batch.labels, *inputs]

    return [(x.shape, zlib.crc32(x.tobytes())) for batch in data.batches(split, 0) for x in arrays(batch)]


def flat(batches):
    return [item for batch in batches for item in batch]


def raw(data, inputs, column=0):
    """Undo the scaling of one column of numbers."""
    scaling = data.preprocessing.source.fields[0].fitted
    return (inputs[..., column] / scaling.factor[column] + scaling.mean[column]).round(3)


def metrics(run="run"):
    return json.loads(Path(run, "metrics.json").read_text())


def contents(folder):
    """Return the bytes of every file below `folder`, but for locks."""
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file() and path.name != ".lock"}
