import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reshuffle import Predictor, train
from reshuffle.cli.predict import predict
from reshuffle.inference.predictions_file import as_text
from tests.tools import blobs, metrics, read_csv, walks, write_config, write_csv

QUICK = {"epochs": 2, "learning_rate": 0.01}


def predicted(commands, data, run="run", *more):
    commands("predict", "--run", run, "--data", data, "--output", "out.csv", "--overwrite", *more)
    return read_csv("out.csv")


def numbers(rows):
    names = [name for name in rows[0] if name.startswith("p_")] or ["prediction"]
    return np.array([[float(row[name]) for name in names] for row in rows])


def test_predict_needs_only_the_run_folder(each_backend):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 2, 200)
    write_csv("t.csv", a=rng.normal(y * 6), kind=rng.choice(["u", "v"], 200), y=np.array(["=cmd()", "猫, b"])[y])
    each_backend.train(write_config(data={"path": "t.csv", "label": "y"}, train=QUICK))
    shutil.move("run", "moved")
    shutil.rmtree("records")
    Path("t.csv").unlink()
    rows = predicted(each_backend, write_csv("new.csv", KIND=["u", "unseen", "v"], a=[7, -1, 6]), "moved")
    assert list(rows[0]) == ["id", "prediction", "p_=cmd()", "p_猫, b"]
    assert [(row["id"], row["prediction"]) for row in rows] == [
        ("0", "猫, b"),
        ("1", "'=cmd()"),
        ("2", "猫, b"),
    ]
    np.testing.assert_allclose(numbers(rows).sum(axis=1), 1, atol=1e-5)
    assert not Path("records").exists()
    assert "exists already" in each_backend(
        "predict", "--run", "moved", "--data", "new.csv", "--output", "out.csv", code=2
    )
    if each_backend.backend == "jax":
        found = Predictor("moved").predict("new.csv")  # here, on TensorFlow
        assert found.predictions.tolist() == ["猫, b", "=cmd()", "猫, b"]
        np.testing.assert_allclose(found.probabilities, numbers(rows), atol=1e-5)


def test_only_what_a_spreadsheet_would_run_is_quoted():
    cells = ["-1", "+2.5", "<=50K", "-1+1", "@a", " =1", "\tx"]
    assert list(map(as_text, "+-")) == ["+", "-"]  # the classes of some tables
    assert list(map(as_text, cells)) == ["-1", "+2.5", "<=50K", "'-1+1", "'@a", "' =1", "'\tx"]


def test_a_sequence_longer_than_any_in_training_is_read_whole_and_alone(each_backend):
    data = {"path": walks(), "label": "y", "sequence": {"id": "id", "time": "t"}}
    each_backend.train(write_config(data=data, model={"name": "gru", "units": [4], "bidirectional": True}, train=QUICK))
    x = np.sin(np.arange(50)).round(4)
    series = [x, x[:2], [*x[:-1], 9], [9, *x[1:]]]
    columns = {
        "id": [n for n, each in enumerate(series) for _ in each],
        "t": [t for each in series for t in range(len(each))],
    }
    rows = predicted(each_backend, write_csv("new.csv", **columns, x=np.concatenate(series)))
    assert [row["id"] for row in rows] == ["0", "50", "52", "102"]
    assert len({row["p_1"] for row in rows}) == 4
    alone = predicted(each_backend, write_csv("one.csv", id=[0, 0], t=[0, 1], x=x[:2]))
    np.testing.assert_allclose(numbers(alone)[0], numbers(rows)[1], atol=1e-6)


def test_evaluate_gives_each_classs_scores_beside_the_baseline(reshuffle):
    reshuffle.train(write_config(data={"path": blobs(count=100, classes=2), "label": "y"}, train=QUICK))
    write_csv("new.csv", a=[-3, -3, -3, 4, 4], b=[0] * 5, y=[0, 0, 1, 1, 1])
    lines = [line.split() for line in reshuffle("evaluate", "--run", "run", "--data", "new.csv").splitlines()]
    assert lines[3][3] == "80.00%"
    for line in (
        'baseline: always "1", commonest here 60.00% 0.5000 0.6000',
        'baseline: always "0", commonest in training 40.00% 0.5000 0.6000',
        "0 0.667 1.000 0.800 2",
        "1 1.000 0.667 0.800 3",
        "0 2 0",
        "1 1 2",
    ):
        assert line.split() in lines
    [log] = Path("run/tensorboard/reports").iterdir()
    assert b"evaluate/new.csv/picture" in log.read_bytes()
    write_csv("new.csv", a=[1], b=[0], y=["other"])
    assert "not one of the model's classes" in reshuffle("evaluate", "--run", "run", "--data", "new.csv", code=2)
    assert "is not a run folder" in reshuffle("evaluate", "--run", "records", code=2)


def test_a_forecast_is_scored_beside_the_last_value(reshuffle):
    data = {"path": write_csv("t.csv", y=np.arange(100) * 3), "label": "y", "task": "regression"}
    reshuffle.train(write_config(data=data | {"sequence": {"window": 4, "horizon": 2}}, train=QUICK))
    output = reshuffle("evaluate", "--run", "run")
    assert "baseline: the same as the last row 6.000 6.000" in " ".join(output.split())
    assert f"{metrics()['validation']['mae']:#.4g}" in output
    assert predicted(reshuffle, "t.csv")[-1]["id"] == "96"  # the window whose future is not in the file


def table():
    write_csv(
        "t.csv",
        **{
            "Mass (g)": [1, "", 3, 8] * 9,
            "class": ["a", "b", "NA", "3"] * 9,
            "ok": ["true", "false"] * 18,
            "y": list("pq") * 18,
        },
    )
    kinds, flags = ["b", "NA", "new", " a", "3.0"], ["TRUE", "false", "true", "False", "?"]
    write_csv("new.csv", **{"Mass (g)": [2, "", 9, 1, 1], "class": kinds, "ok": flags})
    return {"path": "t.csv"}, {}, "new.csv", {"Mass (g)": [2, np.nan, 9, 1, 1], "class": kinds, "ok": flags}


def text():
    write_csv("t.csv", say=["Good, cat!", "我爱猫", "bad dog"] * 9, n=np.sin(range(27)), y=list("pqr") * 9)
    new = {"say": ["GOOD dog?", "", "猫和狗 cat"], "n": [0.5, 0, 1]}
    return (
        {"path": "t.csv", "text": "say"},
        {"name": "gru", "units": [3], "bidirectional": True},
        write_csv("new.csv", **new),
        new,
    )


def sequences():
    write_csv("new.csv", id=list("aaab"), t=[0, 1, 2, 0], x=[1, 2, -1, 0.5])
    raw = {"x": [[1, 2, -1], [0.5, 77, 77]], "sequence_lengths": [3, 1]}
    return (
        {"path": walks(), "sequence": {"id": "id", "time": "t"}},
        {"name": "lstm", "units": [3]},
        "new.csv",
        raw,
    )


def windows():
    data = {
        "path": write_csv("t.csv", y=50 + np.sin(range(60))),
        "task": "regression",
        "sequence": {"window": 3, "horizon": 1},
    }
    return (
        data,
        {"name": "simple_rnn", "units": [3]},
        write_csv("new.csv", y=[50, 51, 49, 50]),
        {"y": [[50, 51, 49], [51, 49, 50]]},
    )


def stateful():
    data, model, *_ = windows()
    data |= {
        "shuffle": "stateful",
        "batch_size": 4,
        "sequence": {"window": 2, "horizon": 1, "labels": "each"},
    }
    return data, model, "new.csv", {"y": [[50, 51, 49, 50]], "sequence_lengths": [4]}


def images():
    pictures = np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), "u1")
    for number, picture in enumerate(pictures):
        folder = Path("new" if number < 2 else f"pictures/{number % 2}")
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(folder / f"{number}.png")
    data = {"format": "images", "path": "pictures", "label": None, "image_size": [8, 8]}
    return (
        data,
        {"name": "cnn", "units": [2], "augment": ["RandomFlip"]},
        "new",
        {"image": pictures[:2].tolist()},
    )


OWN = """
import keras
from reshuffle.models.parts import make_inputs, make_model

class Scaled(keras.layers.Layer):
    def build(self, shape):
        self.scale = self.add_weight(shape=shape[1:], initializer="random_normal")
    def call(self, x):
        return x * self.scale

def build(spec, width):
    inputs = make_inputs(spec)
    return make_model(spec, inputs, keras.layers.Dense(width)(Scaled()(inputs["numbers"])))
"""


def own_model_on_arrays():
    x = np.random.default_rng(0).normal(5, 3, (40, 3)).astype("f4")
    np.savez("a.npz", x=x, y=np.arange(40) % 2)
    np.savez("new.npz", x=x[:3])
    Path("own.py").write_text(OWN)
    return (
        {"format": "arrays", "path": "a.npz"},
        {"name": "own.py:build", "options": {"width": 4}},
        "new.npz",
        {"x": x[:3].tolist()},
    )


def tfrecords():
    import tensorflow as tf

    def write(path, rows):
        with tf.io.TFRecordWriter(path) as writer:
            for size, marks, tags, *label in rows:
                example = tf.train.Example()
                feature = example.features.feature
                feature["size"].int64_list.value.append(size)
                feature["marks"].float_list.value.extend(marks)
                feature["tags"].bytes_list.value.extend(tag.encode() for tag in tags)
                feature["y"].int64_list.value.extend(label)
                writer.write(example.SerializeToString())

    write("t.tfrecord", [(n * n % 7, [n / 3] * (n % 3 + 1), "abc"[: n % 4], n % 2) for n in range(30)])
    write("new.tfrecord", [(3, [1, 2], "cz"), (5, [], "")])
    raw = {
        "size": [3, 5],
        "marks": [[1, 2], [9, 9]],
        "marks_lengths": [2, 0],
        "tags": [["c", "z"], ["a", "a"]],
        "tags_lengths": [2, 0],
    }
    return {"format": "tfrecord", "path": "t.tfrecord"}, {}, "new.tfrecord", raw


SERVE = """
import json, sys
sys.modules["reshuffle"] = sys.modules["keras"] = None
import tensorflow as tf
answers = {}
for folder, raw in json.load(sys.stdin).items():
    model = tf.saved_model.load(folder + "/saved")
    specs = model.serve.input_signature[0]
    found = model.serve({name: tf.constant(values, specs[name].dtype) for name, values in raw.items()})
    assert set(model.signatures["serving_default"].structured_outputs) == set(found)
    answers[folder] = {key: x.numpy().astype(str).tolist() for key, x in found.items()}
print(json.dumps(answers))
"""


def test_plain_tensorflow_serves_each_kind_of_input_as_predict_does(reshuffle, tmp_path, monkeypatch):
    raws, expected = {}, {}
    for kind in (table, text, sequences, windows, stateful, images, own_model_on_arrays, tfrecords):
        (tmp_path / kind.__name__).mkdir()
        monkeypatch.chdir(tmp_path / kind.__name__)
        data, model, new, raws[kind.__name__] = kind()
        config = write_config(data={"label": "y"} | data, model=model, train=QUICK | {"jit": False})
        train(config, run_dir="run", quiet=True)
        if kind is own_model_on_arrays:  # in new processes, which have only the run's copy of the code
            Path("own.py").unlink()
            expected[kind.__name__] = predicted(reshuffle, new)
            reshuffle("export", "--run", "run", "--output", "saved")
        else:
            predict(Path("run"), Path(new), Path("out.csv"))
            expected[kind.__name__] = read_csv("out.csv")
            Predictor("run").export("saved")
    assert "exists already" in reshuffle("export", "--run", "run", "--output", "saved", code=2)
    done = subprocess.run(
        [sys.executable, "-c", SERVE], input=json.dumps(raws), capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 0, done.stderr
    for name, found in json.loads(done.stdout).items():
        values = np.array(found.get("probabilities", found["prediction"]), float)
        assert values.ravel() == pytest.approx(numbers(expected[name]).ravel(), abs=2e-5), name
        if "probabilities" in found:
            assert found["prediction"] == [row["prediction"] for row in expected[name]]
