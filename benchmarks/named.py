"""The named models on real data, from RESHUFFLE_REAL_DATA: each must reach about what a plain Keras script does."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import yaml

from benchmarks.measuring import Row, python

# The least accuracy that is wanted, and the config.
_CASES = """
adult:
  - 0.85
  - data: {path: tables/adult-train.csv, test_path: tables/adult-test.csv, header: false, label: -1}
    model: {name: mlp}
    train: {epochs: 5}
mnist-mlp:
  - 0.92
  - data: &mnist
      {format: arrays, path: arrays/mnist-5k-sorted.npz, test_path: arrays/mnist-test.npz, label: y,
       split: {validation: 0}}
    model: {name: mlp}
    train: {epochs: 5}
mnist-cnn:
  - 0.96
  - {data: *mnist, model: {name: cnn, units: [16, 32]}, train: {epochs: 8}}
vowels:
  - 0.95
  - data:
      {path: series/vowels-train.csv, test_path: series/vowels-test.csv, label: label,
       sequence: {id: seq_id, time: step}, split: {validation: 0}}
    model: {name: lstm, units: [64]}
    train: {epochs: 40}
occupancy:
  - 0.90
  - data:
      {path: series/occupancy-train.txt, test_path: series/occupancy-test.txt, label: Occupancy,
       sequence: {time: date, window: 16}}
    model: {name: lstm, units: [32]}
    train: {epochs: 5}
banking77:
  - 0.85
  - data:
      {path: text/banking77-train.csv, test_path: text/banking77-test.csv, label: category, text: text,
       split: {validation: 0}}
    model: {name: gru, units: [64], bidirectional: true, dropout: 0.3}
    train: {epochs: 10, learning_rate: 0.003}
flowers:
  - 0.50
  - data: {format: images, path: images/flowers}
    model: {name: cnn, units: [16, 32, 64], augment: [{name: RandomFlip, mode: horizontal}]}
    train: {epochs: 30}
"""


def scores() -> Iterator[Row]:
    if not (folder := os.environ.get("RESHUFFLE_REAL_DATA")):
        return
    for name, (least, config) in yaml.safe_load(_CASES).items():
        paths = {key: str(Path(folder, path)) for key, path in config["data"].items() if key.endswith("path")}
        Path("c.yaml").write_text(json.dumps(config | {"data": config["data"] | paths}))
        python("-m", "reshuffle", "train", "--config", "c.yaml", "--run-dir", name)
        metrics = json.loads(Path(name, "metrics.json").read_text())
        errors = 100 * (1 - (metrics["test"] or metrics["validation"])["accuracy"])
        yield Row(f"{name}, errors", errors, "the most allowed", 100 * (1 - least), "%", 1)
