"""A real TensorBoard, and the Order tab in a real browser."""

import json
import re
import shutil
import subprocess
import sys
import time
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from reshuffle.monitoring.audit.replay import Replay
from reshuffle.monitoring.board.log import BoardLog
from reshuffle.monitoring.board.runs import find_runs
from reshuffle.training.run_folder import RunFolder
from tests.monitoring.board.runs import log_run, write_table

MARKUP = '<img src="x.png"><b>no</b>'
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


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

    resumed = log_run(root / "runs/resumed", two, 4)
    (file,) = resumed.tensorboard.iterdir()
    file.write_bytes(file.read_bytes()[:-100])
    replay = Replay.of_split(resumed.open_data())
    log = BoardLog(resumed.tensorboard, replay.population, {})
    for epoch, loss in {0: 1.0, 1: 7.0, 2: 8.0, 3: 9.0}.items():
        log.write_epoch(epoch, {"train/loss": loss}, replay.audit(epoch, None))
    return root


@pytest.fixture(scope="module")
def server(root):
    command = [
        sys.executable,
        "-m",
        "tensorboard.main",
        "--logdir",
        "runs",
        "--host",
        "127.0.0.1",
        "--port",
        "0",
    ]
    with (root / "server.log").open("w") as log, subprocess.Popen(command, cwd=root, stderr=log) as process:
        try:
            yield eventually(lambda: re.search(r"http://127.0.0.1:\d+/", (root / "server.log").read_text()))[0]
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on the PATH")
    playwright.expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="module")
def page(browser, server):
    eventually(lambda: get(server, "data/plugins_listing")["reshuffle_order"]["enabled"])
    page, faults = browser.new_page(viewport={"width": 1400, "height": 900}, color_scheme="dark"), []
    page.on("pageerror", faults.append)
    page.on("request", lambda sent: sent.url.startswith((server, "data:", "blob:")) or faults.append(sent.url))
    page.goto(f"{server}#reshuffle_order")
    yield page
    assert not faults


@pytest.fixture
def expect(browser):
    return pytest.importorskip("playwright.sync_api").expect


def eventually(find):
    for _ in range(1200):
        if found := find():
            return found
        time.sleep(0.1)
    raise TimeoutError


def get(server, route):
    try:
        return json.load(build_opener(ProxyHandler({})).open(server + route))
    except HTTPError as error:
        return json.load(error) if error.code == 400 else None


def showing(page, run, beside=""):
    tab = page.frame_locator("iframe[src*=reshuffle_order]")
    tab.get_by_label("Run", exact=True).select_option(run)
    tab.get_by_label("Beside it").select_option(beside)
    tab.get_by_text("Whole epoch").click()
    return tab


def test_the_server_shows_each_epoch_of_a_resumed_run_once(server):
    route = "data/plugin/scalars/scalars?run=resumed/tensorboard&tag=train/loss"
    eventually(lambda: (get(server, route) or [[0]])[-1][-1] == 9)
    assert [point[1:] for point in get(server, route)] == [[0, 1], [1, 7], [2, 8], [3, 9]]


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("run=edited&epoch=0&stop=5", "seed: was 0, is 1"),
        ("run=two&epoch=3&stop=5", "Epoch 3 has not been logged"),
        ("run=two&epoch=0&stop=321", "Slots run from 0 to 320"),
        ("run=../runs/two&epoch=0&stop=5", "There is no run"),
    ],
)
def test_detail_that_cannot_be_verified_is_refused(server, query, message):
    get(server, f"data/plugin/reshuffle_order/overview?{query}")
    assert message in get(server, f"data/plugin/reshuffle_order/cells?{query}")["error"]


def test_runs_are_found_from_any_logdir(root):
    folder = root / "runs/two/tensorboard"
    assert find_runs(str(root))["runs/two"] == folder
    assert find_runs(str(folder)) == find_runs(str(folder.parent)) == {"two": folder}
    assert find_runs("", f"mine:{folder.parent}") == {"mine": folder}


def test_no_epoch_is_sampled_away_and_two_runs_stand_side_by_side(page, expect):
    many, two = (showing(page, "many", "two").locator(".panel").nth(place) for place in (0, 1))
    expect(many.locator("canvas")).to_have_count(1 + 120)
    expect(many.locator(".legend button")).to_have_count(77)
    expect(many.locator(".problems")).to_be_empty()
    expect(two.locator(".problems")).to_contain_text("Batches are badly mixed")
    assert many.locator("canvas").first.bounding_box()["y"] == two.locator("canvas").first.bounding_box()["y"]


def test_zoomed_to_a_step_a_cell_has_the_id_label_and_colour_that_were_fed(root, page, expect):
    tab = showing(page, "many")
    expect(tab.locator("canvas")).to_have_count(1 + 120)
    tab.get_by_label("Go to step").fill("100")
    tab.get_by_label("Go to step").press("Enter")
    canvas = tab.get_by_label("The labels of epoch 2, in order")
    canvas.hover(position={"x": canvas.bounding_box()["width"] * 5.5 / 32, "y": 10})
    row = list(RunFolder(root / "runs/many").open_data().batches("train", 2))[100].ids[5]
    expect(tab.get_by_role("tooltip")).to_contain_text(f"c{row // 64:02}id {row}epoch 2, step 100, row 5 ")
    drawn = canvas.evaluate("c => [...c.getContext('2d').getImageData(c.width * 5.5 / 32, 1, 1, 1).data]")
    expect(tab.locator(".tooltip i")).to_have_css("background-color", "rgb({}, {}, {})".format(*drawn))


def test_labels_stay_text_and_the_theme_is_tensorboards(page, expect):
    tab = showing(page, "two")
    expect(tab.locator(".legend button").first).to_have_text(MARKUP)
    tab.get_by_label("The labels of source, in order").hover(position={"x": 5, "y": 5})
    expect(tab.get_by_role("tooltip")).to_contain_text(f"{MARKUP}id 1")
    expect(tab.locator("img")).to_have_count(0)
    expect(tab.locator("body")).to_have_css("background-color", "rgb(48, 48, 48)")
    page.locator("app-header-dark-mode-toggle button").click()
    page.get_by_role("menuitem", name="Light").click()
    expect(tab.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_new_epochs_appear_during_training(root, page, expect):
    tab = showing(page, "live")
    expect(tab.locator("canvas")).to_have_count(1 + 1)
    log_run(root / "runs/live", root / "two.csv", 3)
    expect(tab.locator("canvas")).to_have_count(1 + 3)


def test_without_its_data_a_run_still_has_its_overview_and_says_why_there_is_no_more(page, expect):
    tab = showing(page, "gone")
    expect(tab.locator("canvas")).to_have_count(1 + 2)
    tab.get_by_text("Zoom in").click()
    expect(tab.locator(".panel .notice")).to_contain_text("gone.csv")
