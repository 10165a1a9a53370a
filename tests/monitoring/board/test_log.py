import itertools
import shutil
import subprocess
import sys

import numpy as np
import pytest
from tensorboard import plugin_util
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import SESSION_START_INFO_TAG as HPARAMS_TAG
from tensorboard.util.tensor_util import make_ndarray

from reshuffle.data.config import OrderConfig
from reshuffle.data.orders import range_order
from reshuffle.monitoring.audit.population import Population
from reshuffle.monitoring.audit.replay import Replay
from reshuffle.monitoring.board.events import files_in
from reshuffle.monitoring.board.history import History
from reshuffle.monitoring.board.log import BoardLog, write_report
from tests.monitoring.board.runs import logged_hparams
from tests.tools import ROOT

HPARAMS = {"data.shuffle": "examples", "train.learning_rate": 0.5, "data.drop_remainder": False}


def five(names=("a", "b", "c")):
    population = Population(5, np.array([0, 0, 1, 2, 2], "float32").take, names, "examples")
    return Replay(population, lambda epoch: range_order(5, OrderConfig(batch_size=3), 0, epoch))


def process(folder, losses, replay=None, seconds=1.0):
    """Log as one process does, from its start."""
    replay = replay or five()
    log = BoardLog(folder, replay.population, HPARAMS)
    for epoch, loss in losses.items():
        log.write_epoch(epoch, {"train/loss": loss, "train/seconds": seconds}, replay.audit(epoch, None))


def board(folder):
    return EventAccumulator(str(folder), size_guidance={"tensors": 0}).Reload()


def series(folder, tag):
    return [(event.step, make_ndarray(event.tensor_proto).tolist()) for event in board(folder).Tensors(tag)]


def test_tensorboard_reads_the_curves_the_labels_as_fed_and_the_hyperparameters(tmp_path):
    process(tmp_path, {0: 2.0, 1: 1.0})
    assert series(tmp_path, "train/loss") == [(0, 2.0), (1, 1.0)]
    assert series(tmp_path, "order/repeated") == [(0, 0), (1, 0)]
    for epoch, text in series(tmp_path, "order/labels"):
        (batches,) = five().batches(epoch)
        names = ["abc"[int(label)] for label in batches.labels[batches.slots.filled]]
        assert text.decode().split() == ["step", "0:", *names[:3], "step", "1:", *names[3:]]
    assert logged_hparams(tmp_path) == HPARAMS


def test_a_released_log_is_continued_and_takes_the_new_hyperparameters(tmp_path):
    folder = shutil.copytree(ROOT / "tests/stored/version-1/table/run/tensorboard", tmp_path / "tensorboard")
    before, old = series(folder, "train/loss"), History(folder)
    assert (len(before), old.source.buffer_size) == (len(old.epochs), None)
    assert logged_hparams(folder)["train.epochs"] != 7
    replay = five()
    BoardLog(folder, replay.population, {"train.epochs": 7}).write_epoch(
        len(before), {"train/loss": 0.5}, replay.audit(0, None)
    )
    assert series(folder, "train/loss") == [*before, (len(before), 0.5)]
    assert len(series(folder, "order/picture")) == len(History(folder).epochs) == len(before) + 1
    assert logged_hparams(folder) == {"train.epochs": 7}


def test_opening_a_log_with_the_same_hyperparameters_changes_no_file(tmp_path):
    process(tmp_path, {0: 2.0})
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    process(tmp_path, {0: 2.0})
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_labels_stay_text_under_markdown(tmp_path):
    process(tmp_path, {0: 1.0}, five(["![x](x.png)", "<b>b</b>", "c\n\n# heading\x1b"]))
    html = plugin_util.markdown_to_safe_html(series(tmp_path, "order/labels")[0][1])
    assert html.count("<") == 4  # <pre><code>, and their ends
    assert all(part in html for part in ("![x](x.png)", "&lt;b&gt;b", r"c\n\n# heading\x1b"))


def test_a_faithful_replay_adds_nothing_and_the_image_keeps_every_epoch(tmp_path):
    process(tmp_path / "whole", {0: 4.0, 1: float("nan"), 2: 2.0, 3: 1.0})
    process(tmp_path / "resumed", {0: 4.0, 1: float("nan"), 2: 2.0})
    process(tmp_path / "resumed", {1: float("nan"), 2: 2.0, 3: 1.0}, seconds=9.0)
    assert series(tmp_path / "resumed", "train/seconds") == [(0, 1), (1, 1), (2, 1), (3, 9)]
    assert series(tmp_path / "resumed", "order/picture") == series(tmp_path / "whole", "order/picture")


@pytest.mark.parametrize(("epoch", "expected"), [(1, [(0, 4.0), (1, 7.0)]), (0, [(0, 7.0)])])
def test_a_replay_that_differs_takes_the_place_of_what_followed(tmp_path, epoch, expected):
    process(tmp_path, {0: 4.0, 1: 3.0, 2: 2.0})
    process(tmp_path, {epoch: 7.0})
    assert series(tmp_path, "train/loss") == expected
    assert [(n, record.scalars["train/loss"]) for n, record in History(tmp_path).epochs.items()] == expected
    assert len(series(tmp_path, HPARAMS_TAG)) == 1


@pytest.mark.parametrize("kept", [0, 5, 50, 70, 1000, -1000, -1])
def test_each_epoch_shows_once_wherever_the_file_was_torn(tmp_path, kept):
    losses = {0: 4.0, 1: 3.0, 2: 2.0}
    process(tmp_path, losses)
    (file,) = files_in(tmp_path)
    file.write_bytes(file.read_bytes()[:kept])
    process(tmp_path, losses)
    assert series(tmp_path, "train/loss") == list(losses.items())
    assert list(History(tmp_path).epochs) == [0, 1, 2]


def test_a_report_does_not_stop_tensorboard_following_the_run(tmp_path):
    replay = five()
    log = BoardLog(tmp_path, replay.population, {})
    log.write_epoch(0, {"train/loss": 2.0}, replay.audit(0, None))
    png = series(tmp_path, "order/picture")[0][1][2]
    write_report(tmp_path, "evaluation", "a <b>\nc", {"picture": png})
    live = board(tmp_path)
    log.write_epoch(1, {"train/loss": 1.0}, replay.audit(1, None))
    assert len(live.Reload().Tensors("train/loss")) == 2
    assert series(tmp_path / "reports", "evaluation") == [(0, b"    a <b>\n    c")]
    assert series(tmp_path / "reports", "evaluation/picture")[0][1][2] == png


def test_fast_epochs_share_an_image_and_the_last_image_has_them_all(tmp_path, monkeypatch):
    losses, replay = dict.fromkeys(range(45), 1.0), five()
    monkeypatch.setattr("reshuffle.monitoring.board.log.monotonic", itertools.count(step=60).__next__)
    process(tmp_path / "slow", losses)
    monkeypatch.setattr("reshuffle.monitoring.board.log.monotonic", lambda: 1)
    process(tmp_path / "fast", losses)
    for _ in range(2):
        BoardLog(tmp_path / "fast", replay.population, HPARAMS).finish()
    slow, fast = (series(tmp_path / name, "order/picture") for name in ("slow", "fast"))
    assert [epoch for epoch, _ in slow] == list(losses)
    assert fast == [*slow[:40], slow[-1]]


def test_two_hundred_epochs_of_a_million_examples_stay_far_under_100_mb(tmp_path, monkeypatch):
    monkeypatch.setattr("reshuffle.monitoring.board.log.monotonic", itertools.count(step=60).__next__)
    labels = (np.arange(10**6) * 77 // 10**6).astype("float32")
    population = Population(len(labels), labels.take, [f"a long name for the class {n}" for n in range(77)], "examples")
    replay = Replay(population, lambda epoch: range_order(10**6, OrderConfig(batch_size=64), 0, epoch))
    log, order = BoardLog(tmp_path, population, {}), replay.audit(0, None)
    for epoch in range(200):
        np.random.default_rng(epoch).shuffle(order.strip)
        log.write_epoch(epoch, {}, order)
    assert files_in(tmp_path)[0].stat().st_size < 50e6


def test_logging_and_the_tab_load_no_framework():
    code = "import sys, reshuffle.monitoring.board.log, reshuffle.monitoring.board.plugin, reshuffle.cli.order;"
    code += "print(sorted({'tensorflow', 'keras', 'jax', 'matplotlib'} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
