"""A real TensorBoard, and the Order tab in a real browser."""

import io
import re
import shutil
from urllib.parse import urljoin

import numpy as np
import pytest
from PIL import Image

from reshuffle.monitoring.board.runs import find_runs
from reshuffle.training.run_folder import RunFolder
from tests.monitoring.board.asking import MARKUP, WIDE, eventually, get
from tests.monitoring.board.runs import log_run, write_table


def showing(page, run, beside=""):
    tab = page.frame_locator("iframe[src*=reshuffle_order]")
    tab.get_by_label("Run", exact=True).select_option(run)
    tab.get_by_label("Beside it").select_option(beside)
    tab.get_by_text("Whole epoch").click()
    return tab


def go_to(tab, step):
    tab.get_by_label("Go to step").fill(str(step))
    tab.get_by_label("Go to step").press("Enter")


def hover(tab, name, share=0.01):
    canvas = tab.get_by_label(f"The labels of {name}, in order")
    canvas.hover(position={"x": canvas.bounding_box()["width"] * share, "y": 10})
    return tab.get_by_role("tooltip")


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
    expect(many.locator(".verdict")).to_contain_text("No problems in 120 epochs")
    expect(two.locator(".verdict")).to_contain_text("Batches are badly mixed")
    assert many.locator("canvas").first.bounding_box()["y"] == two.locator("canvas").first.bounding_box()["y"]


def test_zoomed_to_a_step_a_cell_has_the_id_label_and_colour_that_were_fed(root, page, expect):
    tab = showing(page, "many")
    expect(tab.locator("canvas")).to_have_count(1 + 120)
    go_to(tab, 100)
    canvas = tab.get_by_label("The labels of epoch 2, in order")
    canvas.hover(position={"x": canvas.bounding_box()["width"] * 5.5 / 32, "y": 10})
    row = list(RunFolder(root / "runs/many").open_data().batches("train", 2))[100].ids[5]
    expect(tab.get_by_role("tooltip")).to_contain_text(f"c{row // 64:02}id {row}epoch 2, step 100, row 5 ")
    drawn = canvas.evaluate("c => [...c.getContext('2d').getImageData(c.width * 5.5 / 32, 1, 1, 1).data]")
    expect(tab.locator(".tooltip i")).to_have_css("background-color", "rgb({}, {}, {})".format(*drawn))


def test_a_mix_has_a_second_strip_that_shows_the_source_of_each_example(root, page, expect):
    tab = showing(page, "mix")
    expect(tab.locator(".legend.mix")).to_contain_text("mixed.csv 75% of each epoch: 3.15 passes over its 100 examples")
    expect(tab.locator(".epochs .row").last).to_contain_text("105 + 315")
    go_to(tab, 2)
    canvas = tab.get_by_label("The sources of epoch 1, in order")
    for slot, row in enumerate(list(RunFolder(root / "runs/mix").open_data().batches("train", 1))[2].ids[:4]):
        canvas.hover(position={"x": canvas.bounding_box()["width"] * (slot + 0.5) / 32, "y": 5})
        expect(tab.get_by_role("tooltip")).to_contain_text(f"{'mixed' if row < 100 else 'two'}.csvid {row}epoch 1, ")
        drawn = canvas.evaluate(f"c => [...c.getContext('2d').getImageData(c.width * {slot}.5 / 32, 1, 1, 1).data]")
        expect(tab.locator(".tooltip i").last).to_have_css("background-color", "rgb({}, {}, {})".format(*drawn))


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


def test_data_that_is_moved_or_reordered_after_a_hover_is_noticed(root, page, expect):
    table = write_table(root / "moving.csv", ["a", "b"], 50)
    log_run(root / "runs/moving", table, 1)
    page.reload()
    tab = showing(page, "moving")
    notice = tab.locator(".panel .notice")
    expect(hover(tab, "epoch 0")).to_contain_text("✓")

    header, *rows = table.read_text().splitlines(keepends=True)
    table.write_text("".join([header, *reversed(rows)]))
    expect(notice).to_contain_text("has changed")
    expect(hover(tab, "epoch 0")).to_contain_text("from the logged overview")

    table.rename(root / "moved.csv")
    page.reload()
    expect(notice).to_contain_text("moving.csv")
    expect(hover(tab, "epoch 0")).to_contain_text("from the logged overview")

    table.write_text("".join([header, *rows]))
    expect(notice).to_be_empty()
    expect(hover(tab, "epoch 0")).to_contain_text("✓")


def test_a_run_that_is_trained_again_under_its_name_is_shown_as_it_is_now(root, page, expect):
    log_run(root / "runs/again", root / "two.csv", 1)
    page.reload()
    tab = showing(page, "again")
    expect(hover(tab, "epoch 0")).to_contain_text("✓")
    shutil.rmtree(root / "runs/again")
    folder = log_run(root / "runs/again", root / "mixed.csv", 2)
    expect(tab.locator("canvas")).to_have_count(1 + 2)
    first = next(folder.open_data().batches("train", 0)).ids[0]
    expect(hover(tab, "epoch 0", 0.002)).to_contain_text(f"id {first}epoch 0, step 0, row 0 of its batch✓")
    expect(tab.locator(".panel .notice")).to_be_empty()


def test_viewing_a_run_never_executes_its_code(root, page, expect):
    code = root / "own.py"
    code.write_text(f"open({str(root / 'executed')!r}, 'w').close()\ndef own(*_): pass\n")
    own = f"{code}:own"
    sections = {"model": {"name": own}, "train": {"loss": own, "metrics": [own], "callbacks": [own]}}
    log_run(root / "runs/own", root / "rare.csv", 1, sections, transform=own)
    (root / "executed").unlink(missing_ok=True)
    page.reload()
    tab = showing(page, "own")
    tab.get_by_role("button", name="rare").click()
    go_to(tab, 1)
    expect(hover(tab, "epoch 0")).to_contain_text("✓")
    assert not (root / "executed").exists()


def test_a_released_run_has_its_overview_and_verdict(page, expect):
    tab = showing(page, "released")
    expect(tab.get_by_label("The labels of epoch 0, in order")).to_be_visible()
    expect(tab.locator(".verdict")).to_contain_text("No problems")


def test_a_number_in_a_cell_is_whole_or_marked_as_cut(page, expect):
    tab = showing(page, "prices")
    canvas = tab.get_by_label("The labels of epoch 0, in order")
    canvas.evaluate("c => { const all = (c.written = []); c.getContext('2d').fillText = (text) => all.push(text); }")
    for width in (1400, 1240, 1000):
        page.set_viewport_size({"width": width, "height": 900})
        go_to(tab, 0)
        expect(hover(tab, "epoch 0")).to_contain_text("✓")
    page.set_viewport_size(WIDE)
    tab.get_by_text("Zoom in").click()
    expect(hover(tab, "epoch 0")).to_contain_text("✓")
    written = set(canvas.evaluate("c => c.written"))
    cut = {text for text in written if text.endswith("…")}
    assert cut
    assert written - cut
    assert all(re.fullmatch(r"(under )?50\d\d( to 50\d\d| and over)?", text) for text in written - cut)


def test_every_example_of_a_picked_class_is_marked_where_it_really_was(root, page, expect):
    tab = showing(page, "rare")
    expect(tab.locator(".sampling")).to_contain_text("sample: 2,048 of 80,000 examples")
    tab.get_by_role("button", name="rare").click()
    data = RunFolder(root / "runs/rare").open_data()
    for epoch in (0, 1):
        ids = [row for batch in data.batches("train", epoch) for row in batch.ids]
        places = [place for place, row in enumerate(ids) if row % 1700 == 3]
        assert len(places) == 48
        alone = next(place for place in places if sum(abs(other - place) < 1000 for other in places) == 1)
        expect(hover(tab, f"epoch {epoch}", alone / 80_000)).to_contain_text(f"rareid {ids[alone]}epoch {epoch}, ")
        solid = tab.get_by_label(f"The labels of epoch {epoch}, in order").evaluate(
            "c => [...c.getContext('2d').getImageData(0, c.height - 1, c.width, 1).data].filter((_, at) => at % 4 == 3)"
        )
        marked = [x for x, alpha in enumerate(solid) if alpha == 255]
        columns = [place * len(solid) / 80_000 for place in places]
        assert all(min(abs(x - column) for x in marked) < 4 for column in columns)
        assert all(min(abs(x - column) for column in columns) < 4 for x in marked)


def test_go_to_step_shows_that_step_of_each_run_or_says_why_not(page, expect):
    tab = showing(page, "two", "wide")
    axes, box = tab.locator(".axis"), tab.get_by_label("Go to step")
    for step in range(7):
        go_to(tab, step)
        expect(axes).to_have_text([f"step {step}"] * 2)
    tab.get_by_text("Zoom out").click()
    expect(box).to_have_value("")
    go_to(tab, 6)
    expect(axes).to_have_text(["step 6"] * 2)
    tab.get_by_label("Beside it").select_option("many")
    expect(axes).to_have_text(["step 6"] * 2)
    go_to(tab, 10)
    expect(tab.get_by_role("alert")).to_have_text(["There is no step 10: steps run from 0 to 9."])
    expect(axes).to_have_text(["step 0step 9", "step 10"])
    for step in (999, -1, 1.5):
        go_to(tab, step)
        expect(tab.get_by_role("alert")).to_contain_text([f"There is no step {step}:"] * 2)


@pytest.mark.parametrize(
    ("run", "level", "words"),
    [
        ("wide", "good", "Each example came once per epoch. The order changed every epoch. Batches were well mixed."),
        ("buffered", "problem", "would leave them. buffer_size is 10: remove it."),
        ("fixed", "remark", "Every epoch has the same order, because shuffle is none."),
    ],
)
def test_every_run_has_a_verdict_that_names_its_setting(page, expect, run, level, words):
    expect(showing(page, run).locator(f".verdict.{level}")).to_contain_text(words)


@pytest.mark.parametrize(("width", "beside"), [(1400, "two"), (780, "two"), (700, ""), (420, "")])
def test_strips_are_wide_and_no_text_is_cut_in_any_window(page, expect, width, beside):
    page.set_viewport_size({"width": width, "height": 900})
    tab = showing(page, "balanced", beside)
    expect(tab.locator(".epochs").first).to_contain_text(re.compile(r"\d+ repeated, \d+ missing"))
    assert min(tab.locator("canvas").evaluate_all("all => all.map((c) => c.clientWidth)")) > 300
    assert not tab.locator(".row > span, body").evaluate_all("all => all.filter((e) => e.scrollWidth > e.clientWidth)")


def test_the_legend_and_verdict_stay_in_view_of_the_last_epoch(page, expect):
    tab = showing(page, "many", "two")
    hover(tab, "epoch 119")
    for part in (".legend", ".verdict", ".pinned canvas"):
        for place in (0, 1):
            expect(tab.locator(part).nth(place)).to_be_in_viewport(ratio=0.99)


def test_two_runs_zoom_pan_and_scroll_together(page, expect):
    tab = showing(page, "many", "two")
    axes = tab.locator(".axis")
    expect(axes).to_have_text(["step 0step 153", "step 0step 9"])
    canvas = tab.get_by_label("The labels of epoch 0, in order").first
    canvas.dblclick(position={"x": 0, "y": 10})
    expect(axes).to_have_text(["step 0step 19", "step 0step 1"])
    box = canvas.bounding_box()
    page.mouse.move(box["x"] + 0.9 * box["width"], box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"], box["y"] + 10, steps=3)
    page.mouse.up()
    expect(axes).to_have_text(["step 17step 36", "step 1step 2"])
    page.set_viewport_size({"width": 700, "height": 560})
    tab.locator(".epochs").first.hover()
    page.mouse.wheel(0, 500)
    eventually(lambda: tab.locator(".epochs").last.evaluate("list => list.scrollTop"))


def test_a_reload_keeps_the_chosen_runs(page, expect):
    tab = showing(page, "wide", "fixed")
    page.reload()
    expect(tab.locator("h2")).to_contain_text(["wide", "fixed"])


def test_hparams_and_time_series_open_on_loss_and_accuracy(browser, server, page, expect):
    other = browser.new_page(viewport=WIDE)
    other.goto(f"{server}#timeseries")
    expect(other.locator("scalar-card").first).to_contain_text("Loss/train")
    expect(other.locator("metrics-card-groups-component .card-group:has(card-view) .group-title")).to_have_text(
        ["Loss", "Scores"]
    )
    other.goto(f"{server}#hparams")
    table = other.locator("tf-hparams-table-view")
    columns = ["Loss/train", "Loss/validation", "Scores/accuracy/train", "Scores/accuracy/validation"]
    headings = table.locator(".table-header", has_text="/")
    expect(headings).to_contain_text(columns)
    expect(headings.first).to_have_text(columns[0])
    expect(table).to_contain_text(re.compile(r"extended/tensorboard\s+examples\s+3\.0000"))
    other.close()


def test_japanese_labels_are_drawn_in_the_tab_and_the_logged_image(browser, server, page, expect):
    legend = showing(page, "japanese").locator(".legend", has_text="猫")
    eventually(lambda: legend.evaluate("() => [...document.fonts].some((font) => font.status == 'loaded')"))
    other = browser.new_page(viewport=WIDE)
    other.goto(f"{server}?runFilter=japanese#images")
    source = other.locator("tf-image-loader", has_text="japanese").locator("img[src]").get_attribute("src")
    image = np.asarray(Image.open(io.BytesIO(other.request.get(urljoin(server, source)).body())))
    other.close()
    legend = image[-28:-8]
    starts = [int(np.argmax((legend == 17 + code).any(axis=0))) + 19 for code in (0, 1)]  # after each swatch
    cat, dog = (legend[:, start : start + 16] for start in starts)
    assert cat.any()
    assert dog.any()
    assert not np.array_equal(cat, dog)  # as two empty boxes are
