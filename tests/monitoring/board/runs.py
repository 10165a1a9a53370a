"""Run folders with real logs of real orders, made without the cost of training."""

import csv
from pathlib import Path

from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG, parse_session_start_info_plugin_data

from reshuffle.config import load_config
from reshuffle.data.module import DataModule
from reshuffle.monitoring.audit.replay import Replay
from reshuffle.monitoring.board.events import read_events
from reshuffle.monitoring.board.log import BoardLog
from reshuffle.training.run_folder import RunFolder

SCORES = ["train/loss", "train/accuracy", "validation/loss", "validation/accuracy"]


def write_table(path: Path, names, each: int) -> Path:
    """Write `each` rows of every label in turn, so that row `i` has the label `names[i // each]`."""
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = ([(row * 37 % 1009) / 7, names[row // each]] for row in range(each * len(names)))
        csv.writer(file).writerows([["x", "label"], *rows])
    return path


def log_run(path: Path, table: Path | list[Path], epochs: int, sections=None, **data) -> RunFolder:
    """Make or extend the run at `path`."""
    data = {"path": table, "label": "label", "split": {"validation": 0}, **data}
    config = load_config({"data": {"records_dir": path.parent.parent / "records", **data}, **(sections or {})})
    module, folder = DataModule(config.data, config.seed), RunFolder(path)
    path.mkdir(parents=True, exist_ok=True)
    folder.begin(config.model_copy(update={"data": module.config}), module)
    replay = Replay.of_split(module)
    log = BoardLog(folder.tensorboard, replay.population, {"data.shuffle": config.data.shuffle, "train.epochs": epochs})
    order, entries = None, []
    for epoch in range(epochs):
        order = replay.audit(epoch, order)
        log.write_epoch(epoch, dict.fromkeys(SCORES, 1 / (1 + epoch)), order)
        entries.append({"epoch": epoch, "order_digest": order.digest})
    folder.write_metrics({"epochs": entries})
    return folder


def logged_hparams(folder):
    """Return the first hyperparameters in a `tensorboard` folder, which are those that TensorBoard shows."""
    events = (event for file in sorted(Path(folder).glob("*tfevents*")) for event, _ in read_events(file))
    first = next(value for event in events for value in event.summary.value if value.tag == SESSION_START_INFO_TAG)
    logged = parse_session_start_info_plugin_data(first.metadata.plugin_data.content).hparams
    return {name: getattr(value, value.WhichOneof("kind")) for name, value in logged.items()}
