"""Each folder of stored/version-1 is a run that release 0.1.0 left, killed in its second epoch, and each of version-2
one of 0.2.0, with its records. None is made again.

Beside the run lie the command that began it, `finished.json` (the `metrics.json` of the same run unbroken), and what
that release gave for it: `predictions.csv` for the file `new.*`, and `served.json` for its export. Only the paths in
each run's config.yaml were edited, to make them relative.

The source of `folders` has all that is now read or split in another way: `train/` and `test/`, part-2 and part-10, a
row of totals, a hidden sheet with merged cells, and the rows of a recording.

On TensorFlow, 0.1.0 squared an embedding's gradients before it summed them. For a run with an embedding,
`corrected.json` is the end that it reaches from the same checkpoint once that one fault is mended.
"""

import json
import shlex
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest

from reshuffle import Predictor, UserError, train
from reshuffle.cli.order import order
from reshuffle.monitoring.board.history import History
from reshuffle.training.run_folder import RUN_VERSION, RunFolder
from tests.tools import CONFIGS, ROOT, contents, flat, ids_of, metrics, read_csv

STORED = ROOT / "tests/stored"
EVERY_RUN = pytest.mark.parametrize("name", sorted(f"{x.parent.name}/{x.name}" for x in STORED.glob("*/*")))


def unpack(name):
    """Copy a stored run here, and return the arguments that began it."""
    shutil.copytree(STORED / name, ".", dirs_exist_ok=True)
    Path("samples").symlink_to(CONFIGS / "samples")
    return shlex.split(Path("command.txt").read_text())[1:]


def assert_predicts_as_it_did(predictor):
    now, then = predictor.predict(*Path().glob("new.*")).columns(), read_csv("predictions.csv")
    assert list(now) == list(then[0])
    for column, values in now.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(values, [float(row[column]) for row in then], rtol=1e-5, atol=1e-5)
        else:
            assert list(map(str, values)) == [row[column] for row in then]


def assert_ended_as_if_unbroken():
    finished = json.loads(min([*Path().glob("corrected.json"), Path("finished.json")]).read_text())
    assert metrics()["best_epoch"] == finished["best_epoch"]
    for now, then in zip(metrics()["epochs"], finished["epochs"], strict=True):
        assert now["order_digest"] == then["order_digest"]
        assert now["learning_rate"] == pytest.approx(then["learning_rate"])
        assert now["loss"] == pytest.approx(then["loss"], rel=1e-4)  # CPUs differ in the last bits
        assert now["validation"]["loss"] == pytest.approx(then["validation"]["loss"], rel=1e-4)
    logged = History(Path("run/tensorboard")).epochs
    assert [logged[epoch].digest for epoch in range(3)] == [epoch["order_digest"] for epoch in finished["epochs"]]
    assert json.loads(Path("run/run.json").read_text())["version"] == RUN_VERSION


@EVERY_RUN
def test_it_predicts_exports_and_verifies_as_it_did_without_being_written_to(name, capsys):
    import tensorflow as tf

    unpack(name)
    before, predictor = contents("run"), Predictor("run")
    assert_predicts_as_it_did(predictor)
    served = json.loads(Path("served.json").read_text())
    raw = {feature: tf.constant(values, served["types"][feature]) for feature, values in served["inputs"].items()}
    model = tf.saved_model.load(str(predictor.export("saved")))
    found = {key: values.numpy() for key, values in model.serve(raw).items()}
    assert found.keys() == served["outputs"].keys()
    for key, values in found.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(values, served["outputs"][key], rtol=1e-5, atol=1e-5)
        else:
            assert values.astype(str).tolist() == served["outputs"][key]
    options = dict.fromkeys(("config", "size", "epochs", "step", "plot"))
    order(run=Path("run"), overrides=[], split="train", as_json=False, **options)
    assert "Verified" in capsys.readouterr().out
    assert History(Path("run/tensorboard")).epochs[0].digest == metrics()["epochs"][0]["order_digest"]
    assert contents("run") == before


@EVERY_RUN
def test_the_command_that_began_it_resumes_it_to_the_same_end(name, reshuffle):
    assert "Resuming at epoch 1, step" in reshuffle(*unpack(name))
    assert_ended_as_if_unbroken()


@pytest.mark.parametrize("name", ["version-2/table", "version-2/forecast"])
def test_its_records_are_used_as_they_are(name):
    unpack(name)
    assert RunFolder(Path("run")).open_data().stores["train"].built == 0


def test_a_run_that_starts_from_it_takes_its_examples_from_its_data_or_is_refused():
    unpack("version-1/table")
    header, *lines = Path("table.csv").read_text().splitlines()
    trained = {lines[row] for row in flat(ids_of(RunFolder(Path("run")).open_data()))}
    Path("other.csv").write_text("\n".join([header, *lines[::-1]]))
    options = {"overrides": ["train.init_from=run", "train.epochs=1", "data.path=other.csv"], "quiet": True}
    later = train("config.yaml", **options).folder.open_data()
    assert {lines[-1 - row] for row in flat(ids_of(later, "validation"))} == set(lines) - trained
    Path("table.csv").unlink()
    with pytest.raises(UserError, match="has no record of its examples"):
        train("config.yaml", **options)


@pytest.mark.parametrize(("name", "form"), [("Weighted", "one_hot"), ("BinaryWeighted", "binary")])
def test_its_own_loss_keeps_its_label_form_and_the_second_class_stays_positive(name, form):
    unpack("version-1/text")
    path = Path("run/config.yaml")
    path.write_text(path.read_text().replace("loss: null", f"loss: own.py:{name}"))
    fitted = Path("run/preprocessing.json")
    fitted.write_text(fitted.read_text().replace("[32,32]", "[4,60]"))
    predictor = Predictor("run")
    assert (predictor.config.train.label_form, predictor.spec.targets[0].positive) == (form, 1)


KILLED_AT_A_WRITE = """
import os, pathlib, signal
from reshuffle.cli import main
replace = pathlib.Path.replace
def replace_and_die(scratch, target):
    replace(scratch, target)
    if target.name == {name!r}:
        os.kill(os.getpid(), signal.SIGKILL)
pathlib.Path.replace = replace_and_die
main({arguments!r})
"""


def test_a_kill_after_any_write_of_the_migration_loses_nothing(reshuffle):
    arguments = unpack("version-1/table")
    for name in ("model.keras", ".migration.json", "preprocessing.json", "config.yaml", "run.json"):
        reshuffle(script=KILLED_AT_A_WRITE.format(name=name, arguments=arguments), code=-signal.SIGKILL)
        assert_predicts_as_it_did(Predictor("run"))
    reshuffle(*arguments)
    assert_ended_as_if_unbroken()
    assert not Path("run/.migration.json").exists()


@pytest.mark.parametrize("name", ["config.yaml", "metrics.json", "model.keras", "preprocessing.json"])
def test_what_version_1_cannot_prove_is_refused(name, reshuffle):
    arguments, path = unpack("version-1/table"), Path("run", name)
    lines = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(lines[: len(lines) * 3 // 4]))
    checkpoints = contents("run/checkpoints")
    assert name in reshuffle(*arguments, code=2)
    assert contents("run/checkpoints") == checkpoints
