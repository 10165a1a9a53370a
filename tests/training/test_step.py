"""The training step, on specs and batches that are made by hand. Each `check_` runs on both backends."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from reshuffle.config import load_config
from reshuffle.errors import UserError
from reshuffle.spec import DataSpec, InputSpec, TargetSpec
from tests.tools import classes

NUMBERS = (InputSpec("numbers", "numbers", (2,)),)
TARGETS = (
    TargetSpec("kind/of it", "classification", ("a", "b", "c"), (4, 1, 1)),
    TargetSpec("price", "regression", mean=(500,), deviation=(100,)),
    TargetSpec("place", "regression", shape=(2,), mean=(1, 20), deviation=(2, 10)),
    TargetSpec("tags", "multilabel", ("x", "y"), (2, 3), (2,), labelled=6),
)


class Rig:
    """A model and its compiled step. Plain gradient descent at a rate of 1, so a step is the gradient."""

    def __init__(self, spec, model=None, parts=1, build=None, **train):
        import keras

        from reshuffle.models.registry import build_model
        from reshuffle.training.backends import start_engine
        from reshuffle.training.objective import Objective, make_optimizer
        from reshuffle.training.step import TrainingStep

        train = {"backend": keras.backend.backend(), "optimizer": "sgd", "learning_rate": 1} | train
        config = load_config(
            {
                "data": {"format": "arrays", "path": "a.npz", "label": "y"},
                "model": model or {"units": []},
                "train": train,
            }
        )
        self.engine, self.objective = start_engine(config.train, parts=parts), Objective(config.train, spec)
        self.model = build() if build else build_model(spec, config.model, 0, config.train.precision)
        self.model.optimizer = make_optimizer(config.train, 1, 1)
        self.model.optimizer.build(self.model.trainable_variables)
        self.step = TrainingStep(self.model, spec, self.objective, self.engine, config)

    def batch(self, inputs, labels, masks=None, weights=None):
        import keras

        from reshuffle.training.backends.engine import Batch
        from reshuffle.training.objective import score_weights

        masks = masks or {name: np.ones(len(values), bool) for name, values in labels.items()}
        rows = np.ones(len(next(iter(labels.values()))), "f4")
        inputs, keep, labels, masks = keras.tree.map_structure(lambda x: x[None], (inputs, rows, labels, masks))
        in_scores = score_weights(masks, None if weights is None else weights[None])
        totals = {name: each.sum(keepdims=True).ravel() for name, each in in_scores.items()}
        return Batch(inputs, keep, labels, in_scores, self.objective.loss_weights(labels, in_scores, totals))

    def take(self, *batch):
        """Return each weight's gradient, and the scores."""
        before = self.model.get_weights()
        scores = self.engine.trainer(self.step, varying=False)(self.engine.stage(self.batch(*batch)), 0, 1)
        gradients = [old - new for old, new in zip(before, self.model.get_weights(), strict=True)]
        return gradients, {name: float(score) for name, score in scores.items()}


def check_each_of_several_targets_has_its_own_mask_and_all_share_the_weights():
    rng, rig = np.random.default_rng(0), Rig(DataSpec(NUMBERS, TARGETS), class_weight="balanced")
    x, weights = rng.normal(size=(6, 2)).astype("f4"), np.array([0.1, 0.3, 0, 0.05, 0.2, 0.1], "f4")
    kind, price = np.array([0, 0, 1, 2, 1, 0], "i4"), rng.normal(500, 100, 6).astype("f4")
    place, tags = rng.normal(10, 5, (6, 2)).astype("f4"), rng.integers(0, 2, (6, 2)).astype("f4")
    labels = {"kind/of it": kind, "price": price, "place": place, "tags": tags}
    masks = {name: np.arange(6) != number for number, name in enumerate(labels)}
    p = {name: np.asarray(values) for name, values in rig.model(x).items()}
    gradients, scores = rig.take(x, labels, masks, weights)

    def mean(name, values):
        return np.average(values, 0, masks[name] * weights)

    price_error, place_error = (p["price"][:, 0] - price) / 100, (p["place"] - place) / [2, 10]
    loss = mean("kind/of it", -np.log(p["kind/of it"][range(6), kind])) + mean("price", price_error**2)
    loss += mean("place", (place_error**2).mean(1)) + mean("tags", -np.log(abs(1 - tags - p["tags"])).mean(1))
    assert scores == pytest.approx(
        {
            "loss": loss,
            "kind/of it/accuracy": mean("kind/of it", p["kind/of it"].argmax(1) == kind),
            "price/mae": mean("price", abs(price_error)) * 100,
            "price/rmse": mean("price", price_error**2) ** 0.5 * 100,
            "place/mae": mean("place", abs(p["place"] - place).mean(1)),
            "place/rmse": mean("place", ((p["place"] - place) ** 2).mean(1)) ** 0.5,
            "tags/accuracy": mean("tags", ((p["tags"] > 0.5) == tags).mean(1)),
        },
        rel=1e-4,
    )
    of_biases = [
        mean("kind/of it", (p["kind/of it"] - np.eye(3)[kind]) * np.array([[0.5], [2], [2]])[kind]),
        [mean("price", 2 * price_error)],
        mean("place", place_error),
        mean("tags", (p["tags"] - tags) * np.where(tags, [1.5, 1], [0.75, 1]) / 2),
    ]
    found = np.concatenate([gradient for gradient in gradients if gradient.ndim == 1])
    np.testing.assert_allclose(np.sort(found), np.sort(np.concatenate(of_biases)), atol=1e-5)


def check_a_confidently_wrong_example_gets_its_gradient():
    import keras

    image = DataSpec((InputSpec("pixels", "pixels", (4, 4)),), classes(2))
    stack = [keras.Input((4, 4)), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
    for rig, gap in [
        (Rig(image, {"name": "cnn", "units": [1]}, parts=2), 200),
        (Rig(image, loss="binary_crossentropy"), 200),
        (Rig(image, build=lambda: keras.Sequential(stack)), 40),
    ]:
        rig.model.weights[-1].assign([gap, 0])
        gradients, scores = rig.take(np.zeros((4, 4, 4), "f4"), {"y": np.ones(4, "i4")})
        np.testing.assert_allclose(gradients[-1], [1, -1], atol=1e-3)
        assert scores["loss"] == pytest.approx(gap, rel=1e-3)


def check_a_row_that_is_looked_up_many_times_is_clipped_and_stepped_like_any_other():
    spec = DataSpec((InputSpec("categories", "categories", (1,), vocabulary=3),), classes(2))
    batch = np.full((64, 1), 2, "i4"), {"y": np.zeros(64, "i4")}
    gradients, _ = Rig(spec, clip_norm=0.01).take(*batch)
    assert np.linalg.norm(np.concatenate(gradients, axis=None)) == pytest.approx(0.01, rel=1e-3)
    steps, _ = Rig(spec, optimizer="adam", learning_rate=0.01).take(*batch)
    assert abs(steps[0]).max() == pytest.approx(0.01, rel=1e-2)


def check_a_model_that_xla_cannot_compile_trains_unless_jit_is_true():
    import keras

    class Branching(keras.layers.Identity):
        def call(self, x):
            return x if x.sum() > 0 else -x

    def build():
        on_jax = keras.backend.backend() == "jax"
        odd = Branching() if on_jax else keras.layers.Resizing(3, 3, interpolation="bicubic")
        head = keras.layers.Dense(2, "softmax", kernel_initializer="zeros")
        return keras.Sequential([keras.Input((2, 2, 1)), odd, keras.layers.Flatten(), head])

    spec = DataSpec((InputSpec("pixels", "pixels", (2, 2, 1)),), classes(2))
    batch = np.ones((2, 2, 2, 1), "f4"), {"y": np.zeros(2, "i4")}
    for jit in ("auto", False):
        np.testing.assert_allclose(Rig(spec, build=build, jit=jit).take(*batch)[0][-1], [-0.5, 0.5])
    with pytest.raises(UserError, match=r"train\.jit: XLA cannot compile"):
        Rig(spec, build=build, jit=True).take(*batch)


def check_regularizers_and_batch_statistics_take_part():
    import keras

    def build():
        head = keras.layers.Dense(1, kernel_initializer="ones", kernel_regularizer=keras.regularizers.L2(0.5))
        return keras.Sequential([keras.Input((2,)), keras.layers.BatchNormalization(momentum=0), head])

    rig = Rig(DataSpec(NUMBERS, (TargetSpec("y", "regression"),)), build=build)
    gradients, scores = rig.take(np.full((4, 2), 3, "f4"), {"y": np.zeros(4, "f4")})
    np.testing.assert_allclose([gradients[2], gradients[4][:, 0]], [[-3, -3], [1, 1]], atol=1e-3)
    assert scores["loss"] == pytest.approx(0, abs=1e-6)


def check_labels_of_any_shape_for_each_step():
    targets = (TargetSpec("y", "regression", shape=(3, 2)), replace(classes(4)[0], name="z", shape=(3,)))
    spec = DataSpec((InputSpec("numbers", "numbers", (5, 2), True),), targets, labels_each=True)
    rig, x = Rig(spec, {"name": "simple_rnn", "units": [2]}, jit=False), np.ones((2, 5, 2), "f4")
    labels, mask = {"y": np.ones((2, 5, 3, 2), "f4"), "z": np.ones((2, 5, 3), "i4")}, np.arange(5) < [[2], [4]]
    y, z = (np.asarray(rig.model(x)[name])[mask] for name in "yz")
    _, scores = rig.take(x, labels, {"y": mask, "z": mask})
    assert scores["loss"] == pytest.approx(((y - 1) ** 2).mean() - np.log(z[..., 1]).mean(), rel=1e-4)
    assert (scores["y/mae"], scores["z/accuracy"]) == pytest.approx((abs(y - 1).mean(), (z.argmax(-1) == 1).mean()))


def run_all_checks():
    for name, check in vars(sys.modules[__name__]).items():
        if name.startswith("check_"):
            check()


def lower_for_cuda():
    """No GPU is needed for this. Keras chooses cuDNN by JAX's default backend."""
    import jax
    import keras
    from jax.experimental import rnn

    from reshuffle.training.backends.jax import JaxEngine

    jax.default_backend = lambda: "gpu"
    JaxEngine.has_gpu = property(lambda _: True, lambda *_: None)
    # JAX's binding of cuDNN is in its CUDA plugin. Here its own reference stands in, under the same rule.
    reached = []

    def lstm(x, h, c, weights, lengths, **sizes):
        assert {each.dtype.name for each in (x, h, c, weights)} == {"float32"}
        reached.append(True)
        shapes = [sizes[key] for key in ("input_size", "hidden_size", "num_layers", "bidirectional")]
        return rnn.lstm_ref(x, h, c, *rnn.unpack_lstm_weights(weights, *shapes), lengths, **sizes)

    rnn.lstm = lstm
    spec = DataSpec((InputSpec("numbers", "numbers", (4, 4), True),), classes(2))
    models = [{"name": name} for name in ("mlp", "cnn", "lstm", "gru", "simple_rnn")]
    for model in [*models, {"name": "lstm", "bidirectional": True}]:
        for precision in ("float32", "mixed_float16", "mixed_bfloat16"):
            rig = Rig(spec, model | {"units": [2]}, precision=precision)
            batch = rig.batch(np.ones((2, 4, 4), "f4"), {"y": np.ones(2, "i4")})
            reached.clear()
            values = [variable.value for variable in rig.step.variables]
            traced = jax.jit(rig.engine.steps_function(rig.step, looped=True)).trace(values, batch, 0, 1)
            text = traced.lower(lowering_platforms=("cuda",)).as_text()
            assert ("f16" in text) == (precision != "float32")
            assert bool(reached) == (model["name"] == "lstm" and precision == "float32")

    def own():
        return keras.Sequential([keras.Input((4, 4)), keras.layers.LSTM(2, dtype="mixed_float16")])

    with pytest.raises(UserError, match="use_cudnn=False"):
        Rig(spec, build=own)


def test_the_step_gives_the_gradients_and_scores_that_are_worked_out_by_hand(each_backend):
    each_backend.call(run_all_checks)


@pytest.mark.parametrize("each_backend", ["jax"], indirect=True)
def test_the_mlp_the_cnn_and_the_rnns_lower_for_cuda_in_every_precision(each_backend):
    each_backend.call(lower_for_cuda)
