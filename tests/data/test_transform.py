import signal
from pathlib import Path

import numpy as np
import pytest

from reshuffle import UserError
from reshuffle.cli.order import order
from reshuffle.training.run_folder import RunFolder
from tests.inference.test_tasks import DATA, TRAIN, mixed_table
from tests.tools import blobs, metrics, module, read_csv, walks, write_config

NOISE = """
import numpy as np
open("ran", "w").close()

def noise(batch, rng):
    inputs = batch.inputs if isinstance(batch.inputs, dict) else {"numbers": batch.inputs}
    noisy = inputs | {"numbers": inputs["numbers"] + rng.normal(size=inputs["numbers"].shape)}
    weights = batch.weights * 0 + 2 if isinstance(batch.weights, np.ndarray) else batch.weights
    return batch._replace(inputs=noisy, weights=weights)
"""


def noisy(seed=0, **data):
    Path("own.py").write_text(NOISE)
    return module(seed, transform="own.py:noise", **data)


def test_only_training_batches_change_and_each_by_its_seed_epoch_and_step():
    keys = {"path": blobs(), "batch_size": 20, "shuffle": "none"}
    data, plain = noisy(**keys), module(**keys)
    assert not Path("ran").exists()

    def added(data, split="train", epoch=0):
        pairs = zip(data.batches(split, epoch), plain.batches(split, epoch), strict=True)
        return [round(float((one.inputs - other.inputs)[0, 0]), 4) for one, other in pairs]

    assert added(data) == added(noisy(**keys))
    assert len({*added(data), *added(data, epoch=1), *added(noisy(1, **keys))}) == 15
    assert added(data, "validation") == [0, 0]
    for batch, (inputs, _) in zip(data.batches("train", 3), data.dataset("train", 3), strict=True):
        assert np.array_equal(batch.inputs, inputs)


def test_the_trainers_padding_makes_no_difference():
    from reshuffle.data.batching.loader import Loader
    from reshuffle.data.orders.base import widened

    data = noisy(path=walks(), batch_size=4, sequence={"id": "id", "time": "t", "labels": "each"})
    wide, loader = widened(data.order("train", 1), 3), Loader(data.splits["train"], data.preprocessing, rounded=True)
    chunks = loader.stream(wide, 0, 1, then=data.transforming("train", 1))
    for batch, chunk in zip(data.batches("train", 1), chunks, strict=True):
        [[inputs], [weights]], (rows, steps) = (chunk.inputs["numbers"], chunk.masks["y"]), batch.weights.shape
        assert np.array_equal(inputs[:rows, :steps], batch.inputs["numbers"])
        assert weights.sum() == batch.weights.sum() == 2 * batch.inputs["numbers_mask"].sum()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("None", "must return the batch"),
        ("batch._replace(inputs=batch.inputs[:1])", r"from float32 \(32, 2\) into float32 \(1, 2\)"),
        ("batch._replace(labels=batch.labels / 2)", "must keep shapes and types"),
        ("batch._replace(weights=batch.ids)", "data.weight"),
    ],
)
def test_a_batch_that_the_model_could_not_take_is_refused(body, words):
    Path("own.py").write_text(f"def change(batch, rng):\n    return {body}\n")
    with pytest.raises(UserError, match=words):
        next(module(path=blobs(), batch_size=32, transform="own.py:change").batches())


def test_a_killed_run_of_every_task_resumes_exactly_and_only_training_runs_the_transform(each_backend):
    mixed_table()
    Path("own.py").write_text(NOISE)
    train = TRAIN | {"checkpoint_every": 4}
    config = write_config(data=DATA | {"transform": "own.py:noise", "text": None}, model={"units": [4]}, train=train)
    each_backend.train(config, run="whole")
    each_backend.train(config, fault=("SIGKILL", 4), code=-signal.SIGKILL)
    Path("own.py").rename("moved.py")
    assert "Resuming at epoch 1, step 2" in each_backend.train(config, "data.transform=moved.py:noise")
    for key in ("weights_digest", "validation"):
        assert metrics()[key] == metrics("whole")[key]
    assert Path("run/transform.py").read_text() == NOISE
    assert RunFolder(Path("run")).inference_config.data.transform.endswith("run/transform.py:noise")
    Path("ran").unlink()
    order(run=Path("run"))
    each_backend("predict", "--run", "run", "--data", "t.parquet", "--output", "out.csv")
    assert len(read_csv("out.csv")) == 120
    assert not Path("ran").exists()
