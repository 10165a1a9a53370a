"""Run folders with real logs of real orders, made without the cost of training."""

import csv
from pathlib import Path

from reshuffle.config import load_config
from reshuffle.data.module import DataModule
from reshuffle.monitoring.audit.replay import Replay
from reshuffle.monitoring.board.log import BoardLog
from reshuffle.training.run_folder import RunFolder


def write_table(path: Path, names, each: int) -> Path:
    """Write `each` rows of every label in turn, so that row `i` has the label `names[i // each]`."""
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = ([(row * 37 % 1009) / 7, names[row // each]] for row in range(each * len(names)))
        csv.writer(file).writerows([["x", "label"], *rows])
    return path


def log_run(path: Path, table: Path, epochs: int, **data) -> RunFolder:
    """Make or extend the run at `path`."""
    data = {"path": table, "label": "label", "split": {"validation": 0}, **data}
    config = load_config({"data": {"records_dir": table.parent / "records", **data}})
    module, folder = DataModule(config.data, config.seed), RunFolder(path)
    path.mkdir(parents=True, exist_ok=True)
    folder.begin(config, module)
    replay = Replay.of_split(module)
    log = BoardLog(folder.tensorboard, replay.population, {"data.shuffle": config.data.shuffle})
    order, entries = None, []
    for epoch in range(epochs):
        order = replay.audit(epoch, order)
        log.write_epoch(epoch, {"train/loss": 1 / (1 + epoch)}, order)
        entries.append({"epoch": epoch, "order_digest": order.digest})
    folder.write_metrics({"epochs": entries})
    return folder
