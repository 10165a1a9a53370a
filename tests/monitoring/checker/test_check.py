from functools import cache

import numpy as np
import pytest
import tensorflow as tf

from reshuffle import UserError, check
from reshuffle.monitoring.checker import reading
from tests.tools import module, walks

Dataset = tf.data.Dataset
N = 600
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(N, 4)).astype("float32")
SORTED = np.arange(N) // 200
MIXED = RANDOM.permutation(SORTED)
RARE = (RANDOM.permutation(N) < 3).astype("int64")
TWINS = RANDOM.integers(0, 400, N)
TOKENS = tf.ragged.constant([RANDOM.integers(1, 999, RANDOM.integers(3, 9)).tolist() for _ in range(N)])
IMAGES = RANDOM.random((N, 3, 3, 1)).astype("float32")


def rows(labels=MIXED, inputs=X):
    return Dataset.from_tensor_slices((inputs, labels))


def twins():
    return rows(MIXED[TWINS], X[TWINS])


def five():
    return rows(np.array([0, 0, 1, 2, 2]), X[:5])


def lists():
    return rows(inputs=TOKENS).map(lambda x, y: (tf.convert_to_tensor(x), y))


def noisy(x, y):
    return x + tf.random.normal(tf.shape(x)), y


def flipped(x, y):
    return tf.image.random_flip_left_right(x), y


def drawn(number):
    return tf.gather(X, number % N), tf.gather(MIXED, number % N)


def split(dataset, train=lambda rest: rest):
    return train(dataset.skip(120)).batch(32), dataset.take(120).batch(32)


def generated(draw):
    random = np.random.default_rng(0)

    def examples():
        while True:
            for index in draw(random).reshape(-1, 20):
                yield X[index], MIXED[index]

    spec = (tf.TensorSpec((None, 4)), tf.TensorSpec((None,), tf.int64))
    return Dataset.from_generator(examples, output_signature=spec)


def frozen(dataset):
    return dataset.shuffle(N, reshuffle_each_iteration=False)


def stepped(dataset, steps):
    return dataset, None, 3, steps


BROKEN = {
    "same-order": {
        "no shuffle": lambda: rows().batch(32),
        "five records": lambda: five().batch(5),
        "cache after shuffle": lambda: rows().shuffle(N).cache().batch(32),
        "no reshuffle": lambda: frozen(rows()).batch(32),
        "unbatched": lambda: frozen(rows()),
        "endless": lambda: rows().shuffle(N).cache().repeat().batch(32),
        "endless, by steps": lambda: stepped(rows().repeat().batch(32), 19),
        "augmented": lambda: rows().map(noisy).batch(32),
        "dict with no label": lambda: Dataset.from_tensor_slices({"a": X, "b": X[:, 0]}).batch(32),
        "ragged": lambda: rows(inputs=TOKENS).batch(32),
        "unknown length, by steps": lambda: stepped(rows().filter(lambda _, y: y > 0).batch(2), 30),
        "long, by steps": lambda: stepped(rows().batch(2), 30),
    },
    "poorly-mixed": {
        "small buffer": lambda: rows(SORTED).shuffle(50).batch(32),
        "whole batches": lambda: rows(SORTED).batch(32).shuffle(N),
        "unbatched": lambda: rows(SORTED).shuffle(50),
        "one-hot": lambda: rows(np.eye(3)[SORTED]).shuffle(50).batch(32),
        "text labels": lambda: rows(np.array(["a", "b", "c"])[SORTED]).shuffle(50).batch(32),
        "regression": lambda: rows(np.sort(X[:, 0])).shuffle(50).batch(32),
        "dict": lambda: Dataset.from_tensor_slices({"x": X, "label": SORTED}).shuffle(50).batch(32),
        "numbers": lambda: Dataset.range(1000).shuffle(10).batch(10),
        "augmented, endless": lambda: stepped(rows(SORTED).shuffle(50).repeat().map(noisy).batch(32), 19),
    },
    "split-leak": {
        "take and skip": lambda: split(rows().shuffle(N)),
        "of duplicates": lambda: split(twins().shuffle(N)),
        "augmented": lambda: split(rows().shuffle(N), lambda rest: rest.map(noisy)),
        "endless": lambda: split(rows().shuffle(N), lambda rest: rest.repeat()),
        "no skip": lambda: (rows().shuffle(N).batch(32), rows().take(120).batch(64)),
        "overlap": lambda: (rows().take(500).shuffle(N).batch(32), rows().skip(490)),
        "padded": lambda: (lists().shuffle(N).padded_batch(32), lists().take(99).padded_batch(7)),
    },
    "uneven-coverage": {
        "repeat first": lambda: rows().repeat().shuffle(N).batch(32),
        "repeat first, by steps": lambda: stepped(rows().repeat().shuffle(100).batch(32), 18),
        "repeat first, finite": lambda: rows().repeat(3).shuffle(N).batch(32),
        "repeat first, ten numbers": lambda: Dataset.range(10).repeat(2).shuffle(20).batch(2),
        "take after shuffle": lambda: rows().shuffle(N).take(300).batch(32),
        "shard after shuffle": lambda: rows().shuffle(N).shard(2, 0).batch(32),
        "random draws": lambda: Dataset.random(0, True).take(N).map(drawn).batch(32),
        "generator draws": lambda: stepped(generated(lambda random: random.choice(N, N)), 30),
    },
}

SOUND = {
    "full shuffle": lambda: rows(SORTED).shuffle(N).batch(32).prefetch(2),
    "unbatched": lambda: rows(SORTED).shuffle(N),
    "cache first": lambda: rows(SORTED).cache().shuffle(N, seed=1).batch(32),
    "small buffer, mixed rows": lambda: rows().shuffle(16).batch(32),
    "whole batches, mixed rows": lambda: rows().batch(32).shuffle(N),
    "two whole batches": lambda: rows().batch(300).shuffle(2),
    "dropped remainder": lambda: rows().shuffle(N).batch(64, drop_remainder=True),
    "duplicate rows": lambda: twins().shuffle(N).batch(32),
    "every row twice": lambda: rows().concatenate(rows()).shuffle(2 * N).batch(32),
    "duplicates, endless": lambda: twins().shuffle(N).repeat().batch(32),
    "duplicates, split": lambda: split(frozen(twins()), lambda rest: rest.shuffle(N)),
    "few distinct rows": lambda: split(frozen(rows(inputs=MIXED)), lambda rest: rest.shuffle(N)),
    "split once": lambda: split(frozen(rows(SORTED)), lambda rest: rest.shuffle(N)),
    "split once, augmented": lambda: split(frozen(rows()), lambda rest: rest.shuffle(N).map(noisy)),
    "sampled validation": lambda: (rows().take(400).shuffle(N), rows().skip(400).shuffle(N).take(50)),
    "five records": lambda: five().shuffle(5).batch(5),
    "two records": lambda: five().take(2).shuffle(2).batch(1),
    "one record": lambda: five().take(1).shuffle(2).batch(1),
    "rare class": lambda: rows(RARE).shuffle(N).batch(32),
    "endless": lambda: rows(SORTED).shuffle(N).repeat().batch(32),
    "endless, by steps": lambda: stepped(rows(SORTED).shuffle(N).repeat().batch(32), 18),
    "endless, dropped remainder": lambda: twins().shuffle(N).batch(64, drop_remainder=True).repeat(),
    "repeat last": lambda: rows().shuffle(N).repeat(2).batch(32),
    "noise": lambda: rows(SORTED).shuffle(N).map(noisy).batch(32),
    "flips": lambda: rows(inputs=IMAGES).shuffle(N).map(flipped).batch(32),
    "flips, endless": lambda: stepped(rows(inputs=IMAGES).shuffle(N).repeat().map(flipped).batch(32), 50),
    "ragged": lambda: rows(inputs=TOKENS).shuffle(N).batch(32),
    "sparse": lambda: rows(inputs=TOKENS.to_sparse()).shuffle(N).batch(32),
    "padded": lambda: lists().shuffle(N).padded_batch(32),
    "buckets": lambda: lists().shuffle(N).bucket_by_sequence_length(lambda x, _: tf.size(x), [6], [32, 16]),
    "unequal pairs": lambda: lists().map(lambda x, _: (x[:, None], x[1:])).take(99).shuffle(N),
    "windows": lambda: Dataset.range(200).window(5, 1, 1, True).flat_map(lambda w: w.batch(5)).shuffle(200),
    "generator": lambda: stepped(generated(lambda random: random.permutation(N)), 30),
    "endless generator": lambda: generated(lambda random: random.permutation(N)),
    "resampled classes": lambda: stepped(
        Dataset.sample_from_datasets([rows().take(50).repeat().shuffle(50), rows().skip(50).repeat()]), 600
    ),
}


@pytest.fixture(autouse=True)
def _seeded():
    tf.random.set_seed(0)


@cache
def run(pipeline):
    made = pipeline()
    return check(*made) if isinstance(made, tuple) else check(made)


@pytest.mark.parametrize(("code", "name"), [(code, name) for code in BROKEN for name in BROKEN[code]])
def test_a_broken_pipeline_gets_its_finding_and_no_other(code, name):
    report = run(BROKEN[code][name])
    assert [finding.code for finding in report.findings] == [code], str(report)
    compile(report.findings[0].fix, "fix", "exec")


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_pipeline_is_not_accused(name):
    report = run(SOUND[name])
    assert not report.findings, str(report)


@pytest.mark.parametrize("name", ["ragged", "sparse", "padded", "unequal pairs", "windows", "generator"])
def test_examples_are_recognised_whatever_shares_their_batch(name):
    assert not [note for note in run(SOUND[name]).unjudged if "no label" not in note]


def test_a_finding_names_its_cause_and_a_buffer_that_fits():
    (finding,) = run(BROKEN["same-order"]["cache after shuffle"]).findings
    assert "All 3 epochs gave the same 600 examples" in finding.message
    assert "cache() comes after shuffle()" in finding.message
    assert finding.fix.startswith("dataset = dataset.cache().shuffle(600)")


def test_a_leak_is_counted():
    (finding,) = run(BROKEN["split-leak"]["overlap"]).findings
    assert finding.message.startswith("10 of the 110 distinct validation examples")


def test_augmentation_is_named_as_what_could_not_be_judged():
    assert "random augmentation" in str(run(SOUND["flips"]))


def test_an_endless_dataset_that_never_comes_round_is_read_only_up_to_the_bound(monkeypatch):
    monkeypatch.setattr(reading, "MOST_EXAMPLES", 6400)
    report = check(Dataset.random(seed=0).batch(100))
    assert report.summary == "Read 6,400 examples, in batches of 100, and stopped before any end."
    assert not report.findings
    assert len(report.unjudged) == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda: [X], "training data must be a tf.data.Dataset, not ndarray"),
        (lambda: [rows(), None, 0], "epochs must be at least 1, but is 0"),
        (lambda: [rows().take(0)], "training dataset is empty"),
        (lambda: [Dataset.range(9).window(3)], "After window"),
        (lambda: [tf.data.TFRecordDataset("absent.tfrecord")], "absent.tfrecord"),
    ],
)
def test_what_cannot_be_checked_is_refused_by_name(arguments, message):
    with pytest.raises(UserError, match=message):
        check(*arguments())


@pytest.mark.parametrize(
    "make",
    [
        lambda: lists().shuffle(N).padded_batch(4, padding_values=(-1, np.int64(0))),
        lambda: rows().shuffle(N).batch(32).map(lambda x, y: (x - tf.reduce_mean(x, 0), y)),
        lambda: rows().shuffle(N).batch(32).map(lambda x, y: (0.7 * x + 0.3 * x[::-1], y)),
    ],
)
def test_examples_that_depend_on_their_batch_are_unjudged_and_not_accused(make):
    report = check(make())
    assert not report.findings
    assert "which example is which" in report.unjudged[0]


def test_a_frozen_order_is_seen_through_endless_augmentation():
    frozen, fresh = (data.repeat().map(noisy).batch(32) for data in (rows().shuffle(N).cache(), rows().shuffle(N)))
    assert [finding.code for finding in check(frozen, steps_per_epoch=19).findings] == ["same-order"]
    assert not check(fresh, steps_per_epoch=19).findings


@pytest.mark.parametrize("labels", ["each", "last"])
@pytest.mark.parametrize("order", [{"shuffle": "stateful"}, {"drop_remainder": True}])
def test_the_data_modules_datasets_are_known_for_batches_whatever_their_shapes(order, labels):
    sequence = {"id": "id", "time": "t", "window": 5, "labels": labels}
    data = module(path=walks(lengths=range(6, 26)), batch_size=4, sequence=sequence, **order)
    report = check(data.dataset().map(lambda *parts: parts).prefetch(1), data.dataset("validation"))
    assert "in batches of 4" in report.summary
    assert not report.findings
    assert ["shuffle: stateful" in note for note in report.unjudged] == [True] * ("shuffle" in order)
    assert "not batched" in check(data.dataset().unbatch(), epochs=1).summary


@pytest.mark.parametrize(
    "order", [{"mix": [1, 4]}, {"shuffle": "balanced"}, {"shuffle": "stateful", "sequence": {"id": "id", "window": 5}}]
)
def test_a_data_module_is_not_accused_of_what_its_order_promises_but_a_cache_after_it_is_found(order):
    path = [walks("a.csv", [40, 5] * 10), walks("b.csv", [10, 5] * 4, seed=1)]
    data = module(path=path, features=["x"], batch_size=4, split={"validation": 0}, **order)
    assert not check(data.dataset()).findings
    (finding,) = check(data.dataset().cache()).findings
    assert (finding.code, finding.fix) == ("same-order", 'dataset = data.dataset("train")  # with no cache()')


def test_elements_that_may_be_batches_or_examples_are_said_to_be_so():
    dataset = rows(np.eye(3)[MIXED].reshape(-1, 20, 3), X.reshape(-1, 20, 4)).shuffle(30)
    assert "batched=True" in check(dataset).unjudged[0]
    for report in (check(dataset, batched=True), check(dataset.unbatch().batch(20))):
        assert (report.summary, report.unjudged) == ("Read 3 epochs of 600 examples, in batches of 20.", [])
