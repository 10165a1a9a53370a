"""The Order tab on a long run, in a real TensorBoard and a real browser. Needs `chromium` on the path."""

import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

from benchmarks import samples
from benchmarks.browser import CHROMIUM, launch
from benchmarks.measuring import Row, python

EPOCHS = 200


def opening() -> Iterator[Row]:
    if not CHROMIUM:
        return
    path = samples.arrays(samples.floats(1_000_000, 3)[0], np.arange(1_000_000) * 77 // 1_000_000)["path"]
    data = f"{{format: arrays, path: {path}, label: y, batch_size: 1000, split: {{validation: 0}}}}"
    Path("c.yaml").write_text(f"{{data: {data}, model: {{units: []}}, train: {{epochs: {EPOCHS}}}}}")
    python("-m", "reshuffle", "train", "--config", "c.yaml")
    size = sum(file.stat().st_size for file in Path("runs").glob("*/tensorboard/*"))
    yield Row("logs of 200 epochs of a million examples", size / 1e6, "", 0, "MB")

    command = [sys.executable, "-m", "tensorboard.main", "--logdir", "runs", "--host", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server, sync_playwright() as driver:
        try:
            address = next(found[0] for line in server.stderr or () if (found := re.search(r"http://\S+/", line)))
            page = launch(driver).new_page()
            page.goto(f"{address}#text")
            button = page.get_by_role("tab", name="Order")
            button.wait_for()
            page.wait_for_load_state("networkidle")
            began = time.perf_counter()
            button.click()
            page.frame_locator("iframe[src*=reshuffle_order]").locator("canvas").nth(EPOCHS).wait_for()
            yield Row("the tab's first opening", time.perf_counter() - began, "", 0, "s")
        finally:
            server.terminate()
