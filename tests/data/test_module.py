import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from reshuffle.errors import UserError
from reshuffle.summary import summarise
from tests.tools import CONFIGS, blobs, flat, ids_of, module, walks, write_csv

ALL = {"validation": 0}


def test_five_records_are_shuffled_anew_each_epoch_and_alike_each_run():
    write_csv("five.csv", x=[0.3, 0.1, 0.9, 0.5, 0.7], y=[0, 0, 1, 2, 2])
    runs = [module(path="five.csv", batch_size=5, split=ALL) for _ in range(2)]
    epochs = [[next(data.batches("train", epoch)) for epoch in range(5)] for data in runs]
    first, second = ([batch.ids.tolist() for batch in run] for run in epochs)
    assert first == second
    assert len(set(map(tuple, first))) == 5
    assert all(batch.labels.tolist() == [[0, 0, 1, 2, 2][n] for n in batch.ids] for batch in epochs[0])


def test_a_loop_that_forgets_the_epoch_still_gets_a_fresh_order():
    data = module(path=blobs())
    assert [[batch.ids.tolist() for batch in data.batches()] for _ in range(2)] == [
        ids_of(data, epoch=n) for n in (0, 1)
    ]


def test_inputs_and_labels_stay_with_their_ids_across_chunks():
    rng = np.random.default_rng(0)
    x, y = rng.normal(3, 2, (30_011, 40)).astype("f4"), rng.integers(0, 4, 30_011)
    np.savez("a.npz", x=x, y=y)
    data = module(format="arrays", path="a.npz", batch_size=100)
    inputs, labels, ids = (np.concatenate(part) for part in zip(*(batch[:3] for batch in data.batches()), strict=True))
    assert np.array_equal(labels, y[ids])
    np.testing.assert_allclose(inputs, (x[ids] - x[ids].mean(0, "f8")) / x[ids].std(0, "f8"), atol=1e-5)


def test_scaling_and_vocabularies_come_from_training_alone():
    write_csv("train.csv", x=[1, 3, 3, 1], same=[7] * 4, kind=list("abab"), y=[0, 1, 0, 1])
    write_csv("valid.csv", x=[1000, "NA"], same=[1e6, 7], kind=["new", "b"], y=[1, 1])
    batch = next(module(path="train.csv", validation_path="valid.csv").batches("validation"))
    assert batch.inputs["numbers"].tolist() == [[998, 0], [0, 0]]
    assert batch.inputs["categories"].tolist() == [[1], [3]]
    assert batch.labels.tolist() == [1, 1]


def test_a_missing_number_becomes_the_mean_and_a_flag():
    write_csv("t.csv", x=[1, "", 3], y=[0, 1, 0])
    assert next(module(path="t.csv", shuffle="none", split=ALL).batches()).inputs.tolist() == [
        [-1, 0],
        [0, 1],
        [1, 0],
    ]


def test_a_large_mean_does_not_swamp_a_small_spread():
    write_csv("t.csv", x=[16_000_001, 16_000_003] * 50, y=[0, 1] * 50)
    assert set(next(module(path="t.csv", split=ALL).batches()).inputs.ravel()) == {-1, 1}


@pytest.mark.parametrize(
    ("spellings", "classes", "indices"),
    [
        (["10", "9", "-1", "9.0"], ("-1", "9", "10"), [2, 1, 0, 1]),
        (["yes", "No", "Yes.", "no"], ("No", "yes"), [1, 0, 1, 0]),
        (["007", "7", "猫", "7"], ("7", "007", "猫"), [1, 0, 2, 0]),
    ],
)
def test_labels_of_any_spelling_become_sorted_classes(spellings, classes, indices):
    data = module(path=write_csv("t.csv", x=[5, 2, 8, 1], y=spellings), shuffle="none", split=ALL)
    assert (data.classes, next(data.batches()).labels.tolist()) == (classes, indices)
    assert any("taken as one class" in note for note in data.notes) == (len(set(spellings)) > len(classes))


def test_single_letters_in_two_cases_are_ambiguous():
    write_csv("t.csv", x=[5, 2, 8], y=["a", "A", "b"])
    with pytest.raises(UserError, match="label_spelling"):
        module(path="t.csv", split=ALL)
    assert module(path="t.csv", split=ALL, label_spelling="exact").classes == ("A", "a", "b")
    assert module(path="t.csv", split=ALL, label_spelling="merge").classes == ("a", "b")


def test_the_summary_names_classes_missing_cells_left_out_columns_and_shared_examples():
    x = np.sin(np.arange(40)).round(4).astype(str)
    x[3] = ""
    write_csv("train.csv", row=range(40), x=x, y=["a", "b"] * 20)
    write_csv("test.csv", row=range(3), x=[x[0], 5, 6], y=["a", "a", "c"])
    text = "\n".join(summarise(module(path="train.csv", test_path="test.csv", split=ALL, drop_remainder=True)))
    for part in (
        "a (20), b (20), c (0)",
        "cannot learn",
        "missing cells: x (1)",
        'Left out: "row"',
        "leaves 8 training",
    ):
        assert part in text
    assert "1 of the 3 test examples also occur in train" in text


def test_a_store_past_memory_names_blocks_and_keeps_its_order(monkeypatch):
    data = module(path=blobs())
    before = ids_of(data)
    monkeypatch.setattr("reshuffle.summary.physical_memory", lambda: 1000)
    assert "Set data.shuffle: blocks" in list(summarise(data))[-1]
    assert ids_of(module(path="blobs.csv")) == before


def test_blocks_serve_every_example_once(monkeypatch):
    monkeypatch.setattr("reshuffle.data.examples.BLOCK_BYTES", 400)
    data = module(path=blobs(count=5000), shuffle="blocks", split=ALL)
    assert sorted(flat(ids_of(data))) == list(range(5000))
    assert ids_of(data) != ids_of(data, epoch=1)


def test_batches_come_from_our_records_without_tensorflow():
    code = (
        f"import sys; from reshuffle import DataModule; next(DataModule.from_config({str(CONFIGS / 'penguins.yaml')!r})"
        ".batches()); sys.exit('tensorflow' in sys.modules or 'keras' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    "keys",
    [
        {"features": ["x"]},
        {"features": ["x", "id"], "shuffle": "batches"},
        {"sequence": {"id": "id", "time": "t"}},
        {"sequence": {"id": "id", "time": "t", "labels": "each"}},
        {"sequence": {"id": "id", "time": "t", "window": 2}, "shuffle": "stateful"},
    ],
)
def test_tf_data_gives_the_very_batches_that_numpy_does(keys):
    import tensorflow as tf

    data = module(path=walks(), batch_size=3, split=ALL, **keys)
    dataset, batches = data.dataset("train", epoch=3), list(data.batches("train", epoch=3))
    both = [*dataset.as_numpy_iterator(), *dataset.prefetch(1).as_numpy_iterator()]  # by itself, and as an input
    for found, batch in zip(both, batches * 2, strict=True):
        expected = (batch.inputs, batch.labels, *([] if batch.weights is None else [batch.weights]))
        tf.nest.map_structure(lambda a, b: np.testing.assert_array_equal(a, b, strict=True), found, expected)


def test_each_pass_over_a_dataset_with_no_epoch_takes_the_next():
    data = module(path=blobs())
    dataset = data.dataset("train")
    for epoch in range(2):
        iter(dataset)  # as Keras opens one that it never reads
        assert flat(y.tolist() for _, y in dataset.as_numpy_iterator()) == flat(
            b.labels for b in data.batches("train", epoch)
        )


STOCK_FIT = """
import keras, numpy as np
from reshuffle import DataModule
data = DataModule.from_config({"data": {"path": "blobs.csv", "label": "y", "batch_size": 20}})
def fresh(**options):
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, activation="softmax")])
    model.compile(keras.optimizers.SGD(0.5), "sparse_categorical_crossentropy", **options)
    return model
by_hand = fresh()
for epoch in (2, 3, 4):
    for batch in data.batches("train", epoch):
        by_hand.train_on_batch(batch.inputs, batch.labels)
for steps in (1, 3):
    model = fresh(steps_per_execution=steps)
    history = data.fit(model, initial_epoch=2, epochs=5, verbose=0)
    assert len(history.history["val_loss"]) == 3
    np.testing.assert_allclose(model.get_weights()[0], by_hand.get_weights()[0], atol=1e-5)
"""


@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_a_stock_fit_gets_each_epochs_own_order_after_initial_epoch_too(backend, monkeypatch):
    blobs()
    monkeypatch.setenv("KERAS_BACKEND", backend)
    done = subprocess.run([sys.executable, "-c", STOCK_FIT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "ran out of data" not in done.stderr


def test_a_batch_that_is_kept_is_never_overwritten():
    np.savez("a.npz", x=np.random.default_rng(0).normal(size=(80_000, 64)), y=np.arange(80_000) % 2)
    data = module(format="arrays", path="a.npz")
    views, tensors = [batch.inputs[3:5] for batch in data.batches("train", 0)], list(data.dataset("train", 0))
    copies = np.array(views)
    for epoch in (1, 2):
        assert len(list(data.batches("train", epoch))) == len(list(data.dataset("train", epoch)))
    assert np.array_equal(views, copies)
    assert np.array_equal([inputs.numpy()[3:5] for inputs, _ in tensors], copies)


def test_measurements_are_not_taken_for_classes():
    write_csv("t.csv", x=np.cos(range(40)), y=np.sin(range(40)).round(4))
    with pytest.raises(UserError, match=r"Set data\.task: regression"):
        module(path="t.csv", task="classification")
    assert module(path="t.csv").classes is None
    assert len(module(path="t.csv", categorical="y").classes) == 40


def test_unicode_forms_of_a_label_are_one_class():
    write_csv("t.csv", x=[3, 1, 4, 2], y=["café", "cafe\u0301", "cat", "ｃａｔ"])
    assert module(path="t.csv", split={"validation": 0}).classes == ("café", "cat")


@pytest.mark.parametrize("path", [".", "**/*"])
def test_stores_and_runs_in_a_searched_folder_are_not_data(path):
    np.savez("a.npz", x=np.sin(range(10)), y=[0, 1] * 5)
    for folder in ("records/arrays-0123456789abcdef", "run/checkpoints"):
        Path(folder).mkdir(parents=True)
        np.savez(f"{folder}/b.npz", x=[1], y=[1])
    Path("run/run.json").touch()
    assert len(module(format="arrays", path=path).stores["train"]) == 10


def test_a_datasets_iterator_keeps_its_place_between_python_and_graphs():
    import tensorflow as tf

    data = module(path=CONFIGS / "samples/penguins.csv", label="species")
    dataset, batches = data.dataset("train", 0), list(data.batches("train", 0))
    iterator = iter(dataset)
    found = [next(iterator), tf.function(lambda given: next(given))(iterator), tf.function(lambda: next(iterator))()]
    found += [iterator.get_next_as_optional().get_value(), *iterator]
    for pipeline in (found, dataset.map(lambda *parts: parts).prefetch(1)):
        for element, batch in zip(pipeline, batches, strict=True):
            tf.nest.map_structure(np.testing.assert_array_equal, element, (batch.inputs, batch.labels))
    first = iter(dataset)
    np.testing.assert_array_equal(tf.function(lambda: next(first))()[1], batches[0].labels)
    assert (len(dataset), dataset.options().autotune.enabled) == (len(batches), False)
    assert tf.function(lambda: dataset.reduce(0, lambda count, _: count + 1))() == len(batches)


def test_many_passes_over_one_dataset_at_once_each_get_a_whole_epoch_of_their_own(monkeypatch):
    monkeypatch.setattr("reshuffle.data.batching.datasets._CHUNK_BYTES", 1000)
    data = module(path=blobs(), batch_size=10)
    dataset = data.dataset()
    passes = zip(*zip(*(dataset.as_numpy_iterator() for _ in range(5)), strict=True), strict=True)
    for epoch, found in enumerate(passes):
        assert [x.tolist() for x, _ in found] == [batch.inputs.tolist() for batch in data.batches(epoch=epoch)]
