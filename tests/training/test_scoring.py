from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as sk

from reshuffle.data.batching.loader import Loader
from reshuffle.models.config import ModelConfig
from reshuffle.spec import TargetSpec, unwrapped
from reshuffle.training.backends import start_engine
from reshuffle.training.config import TrainConfig
from tests.tools import blobs, module, walks, write_csv


def scorer_for(data, spec=None, **model):
    engine = start_engine(TrainConfig())
    from reshuffle.training.scoring import Scorer

    return Scorer(engine, spec or data.spec, ModelConfig(**{"name": "mlp"} | model), data.preprocessing, 0)


def batch_shapes(monkeypatch, data, **model):
    """Score the training split, and return the shape of each batch and the examples in the order that they came."""
    shapes, load = [], Loader.load

    def watched(*arguments):
        chunk = load(*arguments)
        shapes.append(unwrapped(chunk.of_one_shape()[0].inputs).shape[1:])
        return chunk

    monkeypatch.setattr(Loader, "load", watched)
    return shapes, np.concatenate([part.index for part in scorer_for(data, **model).outputs(data.splits["train"])])


def test_one_long_text_does_not_widen_a_batch_of_short_ones(monkeypatch):
    texts = [f"word{n} and more" for n in range(1000)]
    texts[500] = "long " * 8000
    data = module(path=write_csv("t.csv", text=texts, y=np.arange(1000) % 2), text="text", split={"validation": 0})
    shapes, index = batch_shapes(monkeypatch, data, name="lstm", units=[8])
    assert index.tolist() == list(range(1000))
    assert max(length for _, length in shapes) >= 8000
    assert max(rows * length for rows, length in shapes) < 100_000
    assert len(shapes) <= 4


def test_large_images_are_scored_several_at_a_time(monkeypatch):
    np.savez("a.npz", x=np.random.default_rng(0).integers(0, 256, (12, 224, 224, 3), "u1"), y=np.arange(12) % 2)
    data = module(format="arrays", path="a.npz", split={"validation": 0})
    shapes, _ = batch_shapes(monkeypatch, data, name="cnn", units=[16, 32])
    assert 4 <= shapes[0][0] < 12


@pytest.mark.parametrize("each", [False, True])
def test_sample_weights_weigh_the_scores_of_every_target_and_class_weights_do_not(monkeypatch, each):
    from reshuffle.training.objective import Objective

    keys = (
        {"path": walks(), "sequence": {"id": "id", "time": "t", "labels": "each"}}
        if each
        else {"path": blobs(count=31)}
    )
    data, load = module(split={"validation": 0}, **keys), Loader.load

    def with_more(*arguments):
        [chunk] = load(*arguments).of_one_shape()
        targets, masks = chunk.targets | {"z": chunk.targets["y"] * np.float32(3)}, chunk.masks
        masks = masks | {"z": masks["y"] & (targets["y"] > 0)}
        return replace(chunk, targets=targets, masks=masks, weights=chunk.ids.slots.index / 7)

    monkeypatch.setattr(Loader, "load", with_more)
    spec = replace(data.spec, targets=(*data.spec.targets, TargetSpec("z", "regression", deviation=(2,))))
    scorer = scorer_for(data, spec, name="lstm" if each else "mlp", units=[3])
    [outputs] = scorer.outputs(data.splits["train"])
    (y, _, p), (z, known, q), weights = *outputs.targets.values(), outputs.index / 7
    errors = abs(q[:, 0] - z)
    assert 0 < known.sum() < len(known) == (56 if each else 31)
    loss = np.average(-np.log(p[range(len(y)), y]), 0, weights) + np.average((errors / 2) ** 2, 0, weights * known)
    scores = scorer.scores([outputs], Objective(TrainConfig(class_weight="balanced"), spec))
    right = [loss, np.average(p.argmax(1) == y, 0, weights), np.average(errors, 0, weights * known)]
    assert [scores[name] for name in ("loss", "y/accuracy", "z/mae")] == pytest.approx(right, rel=1e-4)


@pytest.mark.parametrize(("threshold", "stored"), [(0.3, None), ("f1", None), ("f1", {"y": 0.3})])
def test_keras_metrics_count_the_classes_that_the_threshold_predicts(threshold, stored):
    from reshuffle.training.objective import Objective
    from reshuffle.training.scoring import Outputs, TargetOutputs

    rng, data = np.random.default_rng(0), module(path=blobs(classes=2), positive=0)
    y, w = (rng.random(200) > 0.2).astype("i4"), rng.random(200).astype("f4")
    p = rng.beta(2 - y, 3 + 3 * y).astype("f4")
    found = Outputs(y, y, w, {"y": TargetOutputs(y, y >= 0, np.stack([p, 1 - p], 1))})
    asked = ["accuracy", "F1Score", "FalsePositives", "MeanIoU", "Recall", {"name": "Recall", "thresholds": 0.5}, "AUC"]
    objective = Objective(TrainConfig(threshold=threshold, metrics=asked), data.spec)
    scores = scorer_for(data).scores([found.where(p < 0.2), found.where(p >= 0.2)], objective, stored)
    true, chosen = y == 0, p >= scores["threshold"]
    assert (chosen != (p > 0.5)).sum() > 10
    right = {
        "accuracy": sk.accuracy_score(true, chosen, sample_weight=w),
        "F1Score": sk.f1_score(true, chosen, average="macro", sample_weight=w),
        "FalsePositives": w[chosen & ~true].sum(),
        "MeanIoU": sk.jaccard_score(true, chosen, average="macro", sample_weight=w),
        "Recall": sk.recall_score(true, chosen, sample_weight=w),
        "Recall_2": sk.recall_score(true, p > 0.5, sample_weight=w),
        "AUC": sk.roc_auc_score(true, p, sample_weight=w),
    }
    assert {name: scores[name] for name in right} == pytest.approx(right, rel=2e-3)
