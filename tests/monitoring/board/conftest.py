"""Logged runs, a real TensorBoard on them, and the Order tab in a real browser."""

import re
import shutil
import subprocess
import sys

import pytest

from benchmarks.browser import CHROMIUM, launch
from reshuffle.monitoring.audit.replay import Replay
from reshuffle.monitoring.board.events import files_in
from reshuffle.monitoring.board.log import BoardLog
from tests.monitoring.board.asking import MARKUP, WIDE, eventually, get
from tests.monitoring.board.runs import log_run, write_table
from tests.tools import ROOT, write_csv


def write_csv_at(path, labels):
    write_csv(path, x=[row * 37 % 1009 / 7 for row in range(len(labels))], label=labels)
    return path


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tab")
    two = write_table(root / "two.csv", [MARKUP, "yes"], 160)
    log_run(root / "runs/two", two, 3, shuffle="batches")
    log_run(root / "runs/live", two, 1)
    log_run(root / "runs/many", write_table(root / "many.csv", [f"c{n:02}" for n in range(77)], 64), 120)
    log_run(root / "runs/gone", write_table(root / "gone.csv", ["a", "b"], 50), 2)
    (root / "gone.csv").unlink()
    edited = log_run(root / "runs/edited", two, 1).path / "config.yaml"
    edited.write_text(re.sub("(?m)^seed: 0", "seed: 1", edited.read_text()))

    log_run(root / "runs/wide", two, 2, batch_size=50)
    log_run(root / "runs/buffered", two, 2, buffer_size=10)
    log_run(root / "runs/balanced", write_csv_at(root / "uneven.csv", ["a"] * 300 + ["b"] * 20), 2, shuffle="balanced")
    log_run(root / "runs/fixed", write_csv_at(root / "mixed.csv", ["a", "b"] * 50), 2, shuffle="none")
    log_run(root / "runs/prices", write_csv_at(root / "prices.csv", range(5000, 5064)), 1, task="regression")
    rare = ["rare" if row % 1700 == 3 else "common" for row in range(80_000)]
    log_run(root / "runs/rare", write_csv_at(root / "rare.csv", rare), 2)
    log_run(root / "runs/japanese", write_table(root / "japanese.csv", ["猫", "犬"], 20), 1)
    log_run(root / "runs/mix", [two, root / "mixed.csv"], 2, mix=[1, 3])
    for epochs in (2, 3):
        log_run(root / "runs/extended", two, epochs)
    shutil.copytree(ROOT / "tests/stored/version-1/table/run", root / "runs/released")

    resumed = log_run(root / "runs/resumed", two, 4)
    (file,) = files_in(resumed.tensorboard)
    file.write_bytes(file.read_bytes()[:-100])
    replay = Replay.of_split(resumed.open_data())
    log = BoardLog(resumed.tensorboard, replay.population, {})
    for epoch, loss in {0: 1.0, 1: 7.0, 2: 8.0, 3: 9.0}.items():
        log.write_epoch(epoch, {"train/loss": loss}, replay.audit(epoch, None))
    return root


@pytest.fixture(scope="module")
def server(root):
    command = [sys.executable, "-m", "tensorboard.main", "--logdir", "runs", "--host", "127.0.0.1", "--port", "0"]
    with (root / "server.log").open("w") as log, subprocess.Popen(command, cwd=root, stderr=log) as process:
        try:
            yield eventually(lambda: re.search(r"http://127.0.0.1:\d+/", (root / "server.log").read_text()))[0]
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not CHROMIUM:
        pytest.skip("there is no chromium on the PATH")
    playwright.expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield launch(driver)


@pytest.fixture(scope="module")
def page(browser, server):
    eventually(lambda: get(server, "data/plugins_listing")["reshuffle_order"]["enabled"])
    page, faults = browser.new_page(viewport=WIDE, color_scheme="dark"), []
    page.on("pageerror", faults.append)
    page.on("request", lambda sent: sent.url.startswith((server, "data:", "blob:")) or faults.append(sent.url))
    page.goto(f"{server}#reshuffle_order")
    yield page
    assert not faults


@pytest.fixture
def expect(page):
    yield pytest.importorskip("playwright.sync_api").expect
    page.set_viewport_size(WIDE)
