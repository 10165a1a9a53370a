"""Made-up data, written into the working folder."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from PIL import Image

from reshuffle import DataModule
from reshuffle.data.types import Array


def module(**data: Any) -> DataModule:
    return DataModule.from_config({"data": {"label": "y", "split": {"validation": 0}} | data})


def config(sections: dict[str, Any]) -> str:
    Path("config.yaml").write_text(json.dumps(sections, default=str), encoding="utf-8")
    return "config.yaml"


def floats(rows: int, *shape: int) -> tuple[Array, Array]:
    """Return inputs, and ten classes that can be learnt from them."""
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((rows, *shape), np.float32), rng.integers(0, 10, rows).astype(np.int32)
    x[..., 0] += y.reshape(-1, *[1] * (len(shape) - 1))
    return x, y


def pixels(rows: int, *shape: int) -> tuple[Array, Array]:
    rng = np.random.default_rng(0)
    return rng.integers(0, 256, (rows, *shape), np.uint8), rng.integers(0, 10, rows, np.int32)


def categories(codes: Array) -> dict[str, Array]:
    """Return a column of words for each column of `codes`."""
    words = np.array([f"v{code}" for code in range(codes.max() + 1)])
    return {f"c{number}": words[column] for number, column in enumerate(codes.T)}


def arrays(x: Array, y: Array) -> dict[str, Any]:
    """Save the arrays, and return the keys of `data` that read them."""
    path = Path("-".join(map(str, [*x.shape, x.dtype])) + ".npz")
    if not path.exists():
        np.savez(path, x=x, y=y)
    return {"format": "arrays", "path": str(path)}


def table(name: str, x: Array, **columns: Any) -> str:
    data = pa.table({f"x{number}": x[:, number] for number in range(x.shape[1])} | columns)
    (pyarrow.csv.write_csv if name.endswith(".csv") else pyarrow.parquet.write_table)(data, name)
    return name


def foreign_records(name: str, x: Array, y: Array, shards: int = 1) -> list[str]:
    """Write Examples as TensorFlow's guide does: a `TFRecordWriter` loop."""
    import tensorflow as tf

    Path(name).mkdir(exist_ok=True)
    paths = [f"{name}/{shard:04d}.tfrecord" for shard in range(shards)]
    for path, rows, labels in zip(paths, np.array_split(x, shards), np.array_split(y, shards), strict=True):
        with tf.io.TFRecordWriter(path) as writer:
            for row, label in zip(rows, labels.tolist(), strict=True):
                features = {
                    "x": tf.train.Feature(float_list=tf.train.FloatList(value=row.tolist())),
                    "y": tf.train.Feature(int64_list=tf.train.Int64List(value=[label])),
                }
                writer.write(tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString())
    return paths


def photographs(count: int, size: tuple[int, int], suffix: str) -> str:
    """Write smooth noise with grain, which compresses about as a photograph does."""
    rng, folder = np.random.default_rng(0), Path(f"images-{count}-{size[0]}-{suffix}")
    for number in range(0 if folder.exists() else count):
        coarse = Image.fromarray(rng.integers(0, 230, (12, 12, 3), np.uint8)).resize(size)
        (folder / str(number % 5)).mkdir(parents=True, exist_ok=True)
        image = np.asarray(coarse) + rng.integers(0, 20, (*size[::-1], 1), np.uint8)
        Image.fromarray(image).save(folder / str(number % 5) / f"{number}.{suffix}", quality=90)
    return str(folder)
