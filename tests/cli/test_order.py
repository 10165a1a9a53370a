import json
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from reshuffle import DataModule
from reshuffle.cli import main
from tests.monitoring.board.runs import log_run, write_table

NAMES = ["[red]ant[/red]", "bee\x1b[2J", "cat"]


@pytest.fixture
def order(capsys):
    def run(arguments, code=0):
        with pytest.raises(SystemExit) as exit:
            main(["order", *arguments.split()])
        out, err = capsys.readouterr()
        assert exit.value.code == code, err
        return [json.loads(line) for line in out.splitlines()] if "--json" in arguments and not code else out + err

    return run


@pytest.fixture
def table(tmp_path):
    Path("c.yaml").write_text("data: {path: t.csv, label: label, batch_size: 8}\ntrain: {epochs: 2}\n")
    return write_table(tmp_path / "t.csv", NAMES, 50)


def test_ten_numbers_make_three_batches_and_a_short_one(order):
    lines = order("--range 10 --set data.batch_size=3 --set data.shuffle=none --epochs 1 --json")
    batches = [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9]]
    assert lines == [{"epoch": 0, "step": n, "ids": ids, "labels": ids} for n, ids in enumerate(batches)]
    text = order("--range 10 --set data.batch_size=3 --set data.shuffle=none --set data.drop_remainder=true")
    assert "epoch 9   [0 1 2] [3 4 5] [6 7 8]\n" in text
    assert "1 dropped" in text


@pytest.mark.parametrize("split", ["train", "validation"])
def test_json_is_the_data_modules_batches_with_labels_as_the_source_spells_them(order, table, split):
    data = DataModule.from_config("c.yaml")
    assert order(f"--config c.yaml --split {split} --json") == [
        {"epoch": epoch, "step": step, "ids": list(batch.ids), "labels": [NAMES[i // 50] for i in batch.ids]}
        for epoch in (0, 1)
        for step, batch in enumerate(data.batches(split, epoch))
    ]


def test_regression_labels_are_numbers(order):
    Path("t.csv").write_text("x,y\n5,0.1\n3,2\n9,-1e-3\n")
    Path("c.yaml").write_text("data: {path: t.csv, label: y, task: regression, split: {validation: 0}}")
    (line,) = order("--config c.yaml --set data.shuffle=none --epochs 1 --json")
    assert line["labels"] == [0.1, 2, -0.001]


def test_a_padded_stateful_slot_is_null(order):
    lines = order("--range 10 --set data.shuffle=stateful --set data.batch_size=3 --epochs 1 --json")
    ids = [number for line in lines for number in line["ids"]]
    assert {len(line["ids"]) for line in lines} == {3}
    assert sorted(number for number in ids if number is not None) == list(range(10))
    assert None in ids
    assert all(line["labels"] == line["ids"] for line in lines)


def test_one_step_of_a_trillion_is_had_without_the_rest(order):
    (line,) = order("--range 1000000000000 --set data.shuffle=none --epochs 1 --step 31249999999 --json")
    assert line["ids"] == list(range(10**12 - 32, 10**12))
    assert "not audited" in order("--range 1000000000000 --epochs 1")


def test_a_step_names_its_source_rows(order, table):
    ids = order("--config c.yaml --epochs 1 --step 3 --json")[0]["ids"]
    lines = order("--config c.yaml --epochs 1 --step 3").splitlines()[1:]
    assert [line.rpartition("/")[2] for line in lines] == [f"t.csv, row {row + 1}" for row in ids]


@pytest.mark.parametrize("coloured", [False, True])
def test_the_chart_warns_of_poor_mixing_and_labels_stay_text(order, table, monkeypatch, coloured):
    monkeypatch.delenv("NO_COLOR", raising=False)
    for name, value in {
        "TTY_COMPATIBLE": str(int(coloured)),
        "COLORTERM": "truecolor",
        "TERM": "xterm",
    }.items():
        monkeypatch.setenv(name, value)
    text = order("--config c.yaml --set data.shuffle=batches --plot p.png")
    assert "Problems in 2 of 2 epochs" in text
    assert "[red]ant[/red]" in text
    assert r"bee\x1b[2J" in text
    assert ("\x1b[38;2;0;114;178m█" in text) == coloured
    assert Image.open("p.png").format == "PNG"
    assert "Problems" not in order("--config c.yaml") + order("--config c.yaml --split validation")


def test_a_plot_replaces_an_earlier_plot_but_no_other_file(order):
    order("--range 5 --plot p.png")
    order("--range 6 --plot p.png")
    Image.new("L", (1, 1)).save("mine.png")
    assert "mine.png: exists" in order("--range 5 --plot mine.png", code=2)
    assert Image.open("mine.png").size == (1, 1)


def test_a_trained_run_is_verified_and_equals_what_its_config_foretold(order, table, capsys):
    with pytest.raises(SystemExit):
        main(["train", "--config", "c.yaml", "--run-dir", "run"])
    capsys.readouterr()
    assert order("--run run --json") == order("--config c.yaml --json")
    assert "Verified" in order("--run run")


def test_an_epoch_that_was_cut_short_has_no_digest_and_is_passed_over(order, table):
    folder = log_run(Path("run"), table, 3)
    metrics = folder.read_metrics()
    metrics["epochs"][1]["order_digest"] = None
    folder.write_metrics(metrics)
    assert {line["epoch"] for line in order("--run run --json")} == {0, 2}


@pytest.mark.parametrize("option", ["", "--json", "--step 0"])
def test_a_run_that_does_not_match_its_digests_is_refused(order, table, option):
    folder = log_run(Path("run"), table, 2)
    metrics = folder.read_metrics()
    metrics["epochs"][1]["order_digest"] = "0123"
    folder.write_metrics(metrics)
    assert "Epoch 1 was fed in an order with the digest 0123" in order(f"--run run {option}", code=2)


@pytest.mark.parametrize(
    ("damage", "cause"), [(Path.unlink, "t.csv"), (lambda path: write_table(path, NAMES, 49), "has changed")]
)
def test_a_run_without_its_data_shows_what_it_logged_and_why_that_is_all(order, table, damage, cause):
    log_run(Path("run"), table, 2)
    chart = order("--run run").partition("Verified")[0]
    damage(table)
    text = order("--run run", code=2)
    assert text.startswith(chart)
    assert "not verified" in text
    assert cause in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "exactly one of"),
        ("--range 5 --config c.yaml", "exactly one of"),
        ("--range 5 --split test", "--split: applies only with --config"),
        ("--range 64 --step 2", "steps run from 0 to 1"),
        ("--range 5 --set data.shufle=none", 'Did you mean "shuffle"'),
        ("--range 1000000000 --set data.buffer_size=9", "replayed in memory"),
        ("--range 5 --plot t.csv", "must name a .png"),
        ("--range 5 --plot p.png --json", "cannot be used with --json"),
        ("--config c.yaml --split test", "There is no test split"),
        ("--run .", "is not a run folder"),
        ("--run . --set seed=1", "does not apply to --run"),
    ],
)
def test_a_mistake_is_named(order, table, arguments, message):
    assert message in order(arguments, code=2)


def test_json_ends_quietly_when_its_reader_leaves():
    command = [sys.executable, "-m", "reshuffle", "order", "--range", "1000000000", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["step"] == 0
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
