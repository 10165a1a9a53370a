from tests.tools import blobs, metrics, write_config

SHARING = """
import reshuffle
from reshuffle.training.step import TrainingStep

traced, call = set(), TrainingStep.__call__
TrainingStep.__call__ = lambda step, batch: (traced.add(step), call(step, batch))[1]
compiled = reshuffle.CompiledSteps()
for name, overrides in [("first", []), ("shared", OTHER)]:
    reshuffle.train("config.yaml", overrides=overrides, run_dir=name, compiled=compiled)
assert len(traced) == 1
reshuffle.train("config.yaml", overrides=OTHER, run_dir="alone")
assert len(traced) == 2
"""


def test_a_run_with_another_seed_fold_and_rate_compiles_nothing_and_ends_as_it_does_alone(each_backend):
    train = {"epochs": 2, "backend": each_backend.backend, "class_weight": "balanced"}
    data = {"path": blobs(count=100), "label": "y", "split": {"folds": 3}}
    write_config(data=data, model={"units": [8], "dropout": 0.3}, train=train)
    output = each_backend(script="OTHER = ['seed=1', 'data.split.fold=2', 'train.learning_rate=0.02']" + SHARING)
    first, shared, alone = map(metrics, ("first", "shared", "alone"))
    assert first["weights_digest"] != shared["weights_digest"] == alone["weights_digest"]
    assert shared["validation"] == alone["validation"]
    assert "trains only fold 2 of 3" in output
