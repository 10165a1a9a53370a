import logging
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from reshuffle import Predictor, UserError, train
from reshuffle.loading import load_function
from reshuffle.training.function_source import source_of
from tests.tools import blobs

FILES = {
    "net.py": """
import keras, numpy as np
def build(spec):
    from parts.layers import Scaled
    inputs = keras.Input((2,))
    features = Scaled()(inputs) + np.loadtxt("project/shift.txt", "f4")
    model = keras.Model(inputs, keras.layers.Dense(3, "softmax")(features))
    model.layers[-1].set_weights([np.load("project/start.npy"), np.zeros(3)])
    return model
""",
    "parts/layers.py": """
import keras
from . import constants
class Scaled(keras.layers.Layer):
    def call(self, x):
        return x * constants.SCALE
""",
    "parts/constants.py": "SCALE = 3.0",
    "losses.py": """
import keras, parts.constants
class SparseScaled(keras.losses.SparseCategoricalCrossentropy):
    def call(self, labels, outputs):
        return parts.constants.SCALE * super().call(labels, outputs)
""",
    "shift.txt": "0.5 -0.5",
}


def project(**changed):
    for name, text in (FILES | changed).items():
        Path("project", name).parent.mkdir(parents=True, exist_ok=True)
        Path("project", name).write_text(text)
    np.save("project/start.npy", np.eye(2, 3))
    training = {"epochs": 1, "loss": "project/losses.py:SparseScaled"}
    return {"data": {"path": blobs(), "label": "y"}, "model": {"name": "project/net.py:build"}, "train": training}


def test_a_run_needs_no_module_loss_or_file_that_its_model_was_built_from():
    config, path = project(), list(sys.path)
    trained = train(config, run_dir="run", quiet=True)
    expected = trained.predict("blobs.csv").probabilities
    for change in ({"parts/constants.py": "SCALE = 9.0"}, {"shift.txt": "2 0"}, None):
        project(**change) if change else shutil.rmtree("project")
        predictor = Predictor("run")
        np.testing.assert_allclose(predictor.predict("blobs.csv").probabilities, expected, atol=1e-6)
        assert predictor.evaluate() == pytest.approx(trained.metrics["validation"])
    assert (predictor.export("saved") / "saved_model.pb").exists()
    assert (sys.path, "parts" in sys.modules) == (path, False)
    with pytest.raises(UserError, match=r"the digest of parts/constants\.py: was"):
        train(project(**{"parts/constants.py": "SCALE = 9.0"}), run_dir="run", quiet=True)


def test_a_model_that_cannot_be_made_as_it_was_trained_is_refused():
    lambda_layer = 'keras.layers.Lambda(lambda x: x + np.loadtxt("project/shift.txt", "f4"))(inputs)'
    net = FILES["net.py"].replace('Scaled()(inputs) + np.loadtxt("project/shift.txt", "f4")', lambda_layer)
    train(project(**{"net.py": net}), run_dir="run", quiet=True)
    Predictor("run").predict("blobs.csv")
    Path("project/shift.txt").write_text("2 0")
    with pytest.raises(UserError, match="other outputs than the model that was trained"):
        Predictor("run").predict("blobs.csv")


def test_files_of_one_name_in_two_folders_do_not_meet():
    for number in (1, 2):
        Path(f"f{number}").mkdir()
        Path(f"f{number}/helper.py").write_text(f"N = {number}")
        Path(f"f{number}/m.py").write_text("def get():\n    import helper\n    return helper.N")
    functions = [load_function(f"f{number}/m.py:get") for number in (1, 2)]
    assert [function() for function in functions] == [1, 2]


def test_a_function_is_written_with_all_that_it_uses():
    factor, x = 3, np.ones(2)

    class Times:
        def __call__(self, x):  # not the array of that name
            return x * factor

    def scaled(value, offset):
        return Times()(np.float64(value)) + offset

    for function in (partial(scaled, offset=1), lambda value: scaled(value, 1)):
        exec(source_of(function, "build"), scope := {})
        assert scope["build"](2) == 7
    with pytest.raises(UserError, match='it uses "x", of type ndarray'):
        source_of(lambda: x, "build")


@pytest.mark.parametrize("layer", ["keras", "lambda"])
def test_a_function_with_no_source_predicts_from_its_folder_or_says_why_not(layer, caplog, monkeypatch):
    import keras

    monkeypatch.setattr(logging.getLogger("reshuffle"), "propagate", True)
    shift = np.ones(2, "f4")

    def build(spec):
        first = keras.layers.Lambda(lambda x: x + shift) if layer == "lambda" else keras.layers.Rescaling(1, shift[0])
        return keras.Sequential([keras.Input((2,)), first, keras.layers.Dense(3, "softmax")])

    config = {"data": {"path": blobs(), "label": "y"}, "train": {"epochs": 1}}
    expected = train(config, model=build, run_dir="run", quiet=True).predict("blobs.csv").probabilities
    assert ('it uses "shift"' in caplog.text) == (layer == "lambda")
    if layer == "lambda":
        with pytest.raises(UserError, match="cannot be made again from this folder"):
            Predictor("run").predict("blobs.csv")
    later = Predictor("run", model=build if layer == "lambda" else None)
    np.testing.assert_allclose(later.predict("blobs.csv").probabilities, expected, atol=1e-6)
