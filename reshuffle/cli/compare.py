"""`reshuffle compare`: what each order costs on this data."""

import io
import shlex
from dataclasses import dataclass
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np

from reshuffle.buckets import local_only
from reshuffle.cli.process import set_up_training
from reshuffle.config import Config
from reshuffle.data.examples import find_examples
from reshuffle.data.examples.splits import choose_method
from reshuffle.data.module import DataModule
from reshuffle.errors import UserError
from reshuffle.experiments.runner import Runner, changed
from reshuffle.monitoring.audit.palette import GREY, palette
from reshuffle.monitoring.audit.population import Population
from reshuffle.monitoring.audit.replay import Replay
from reshuffle.monitoring.audit.report import EpochOrder
from reshuffle.plots import drawing
from reshuffle.terminal import format_score, print_line, tabulate
from reshuffle.training.run_dir import new_folder


@dataclass(frozen=True)
class Outcome:
    scores: list[float]
    """One per seed."""
    examples_per_second: float
    order: EpochOrder
    """The first epoch of the first seed."""


def compare(config: Config, seeds: int, output: Path | None, name: str) -> None:
    if config.data.shuffle == "stateful":
        raise UserError(
            "data.shuffle: a stateful model can be trained in no other order, so there is nothing to compare."
        )
    if config.data.mix:
        raise UserError(
            "data.mix: is an order of its own, and cannot be used with the others. Add --set data.mix=null."
        )
    runner = Runner(set_up_training)
    data = runner.prepare(changed(config, {"data.shuffle": "examples", "data.buffer_size": None}))
    split = list(data.splits)[-1]
    if split == "train":
        raise UserError("compare needs examples to score on. Set data.split.validation or data.test_path.")
    if output and local_only(output, "--output").exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output}: exists already. Choose a new or empty folder.")
    folder = output or new_folder(f"compare-{name}")
    # Left to itself, `batches` would hold out other examples than the rest do.
    method = choose_method(find_examples(data.stores["train"], data.config, data.preprocessing.classes_by_target, []))
    options = config.data.split.model_dump() | {"method": "group" if method == "id" else method}
    first = data.spec.targets[0]
    score = data.spec.prefix(first) + {"regression": "mae", "multilabel": "f1"}.get(first.task, "accuracy")
    population = Population(data.size(), data.splits["train"].labels_at, data.classes, "examples")

    outcomes = {}
    for label, keys in _orders(data).items():
        print_line(f"Training with {label} ...")
        settings = {f"data.{key}": value for key, value in (keys | {"split": options}).items()}
        variants = [changed(config, settings | {"seed": config.seed + number}) for number in range(seeds)]
        above = folder / label.replace(" ", "-")
        runs = [runner.train(each, above / f"seed-{each.seed}", score_test=True) for each in variants]
        seconds = median(epoch["train_seconds"] for run in runs for epoch in run["epochs"][1:] or run["epochs"])
        audited = Replay.of_split(DataModule(variants[0].data, config.seed)).audit(0, None)
        outcomes[label] = Outcome([run[split][score] for run in runs], audited.audit.fed / seconds, audited)

    rows = [["order", f"{split} {score}", "lowest", "highest", "mixing", "examples/s"]]
    for label, outcome in outcomes.items():
        spread = (format_score(score, pick(outcome.scores)) for pick in (mean, min, max))
        mixing = outcome.order.audit.mixing
        rows.append([label, *spread, "-" if mixing is None else f"{mixing:.2f}", f"{outcome.examples_per_second:,.0f}"])
    print_line(
        f"\n{tabulate(rows)}\nThe mean of {seeds} seeds. Mixing is 0 for batches of one label, 1 for a full shuffle."
    )
    (folder / "compare.png").write_bytes(_plot(outcomes, population, f"{split} {score}"))
    print_line(f"Plot: {folder / 'compare.png'}\nRuns: tensorboard --logdir {shlex.quote(str(folder))}")


def _orders(data: DataModule) -> dict[str, dict[str, Any]]:
    size = data.size("train")
    large = min(20 * data.config.batch_size, size // 2)
    buffers = sorted({max(2, min(100, large // 6)), max(2, large)})
    return {
        "no shuffle": {"shuffle": "none", "buffer_size": None},
        **{f"buffer of {count}": {"shuffle": "examples", "buffer_size": count} for count in buffers},
        "whole batches": {"shuffle": "batches", "buffer_size": None},
        "every example": {"shuffle": "examples", "buffer_size": None},
    }


def _plot(outcomes: dict[str, Outcome], population: Population, score: str) -> bytes:
    colours = np.vstack([palette(len(population.names), ordered=population.regression), [GREY], [(255, 255, 255)]])
    png = io.BytesIO()
    with drawing(11, 1 + 0.6 * len(outcomes), png) as figure:
        strips, scores = figure.subplots(1, 2, sharey=True, width_ratios=(3, 2))
        for row, outcome in enumerate(outcomes.values()):
            pixels = colours[outcome.order.strip.T].astype(np.uint8)
            strips.imshow(pixels, aspect="auto", extent=(0, 1, row + 0.4, row - 0.4), interpolation="nearest")
            scores.plot([min(outcome.scores), max(outcome.scores)], [row, row], color="#999999")
            scores.plot(outcome.scores, [row] * len(outcome.scores), "o", color="#0072b2")
        strips.set_yticks(range(len(outcomes)), list(outcomes))
        strips.set(xticks=[], ylim=(len(outcomes) - 0.5, -0.5), xlabel="labels, from the start of an epoch to its end")
        scores.set_xlabel(f"{score}, one dot per seed")
        scores.grid(axis="x", alpha=0.3)
    return png.getvalue()
