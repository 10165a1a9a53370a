import numpy as np
import pytest
import tensorflow as tf

from reshuffle.errors import UserError
from tests.data.sources.recordkit import example, load, write


@pytest.fixture
def folder(real_data):
    return real_data / "tfrecords"


@pytest.mark.parametrize(
    ("path", "label", "count"),
    [
        ("tfx_taxi_gzip/Split-train", "payment_type", 9909),
        ("tfx_taxi_gzip/Split-eval", "payment_type", 5091),
        ("tfx_penguin_gzip/Split-train", "species", 234),
        ("tfx_penguin_gzip/Split-eval", "species", 100),
        ("torchdata/example.tfrecord", "x_byte", 4),
        ("torchdata", "x_byte", 8),
    ],
)
def test_files_load_with_their_stated_counts(folder, path, label, count):
    assert len(load(folder / path, label=label)) == count


def test_tfds_mnist_is_what_tensorflow_decodes(folder):
    store = load(folder / "tfds_mnist", label="label")
    assert (len(store), store.inputs[0].shape) == (10_000, (28, 28, 1))
    spec = {"image": tf.io.FixedLenFeature([], tf.string), "label": tf.io.FixedLenFeature([], tf.int64)}
    records = tf.data.TFRecordDataset(store.store.record_paths).batch(10_000).get_single_element()
    parsed, rows = tf.io.parse_example(records, spec), np.arange(9999, 0, -500)
    assert store.labels == parsed["label"].numpy().astype(str).tolist()
    expected = [tf.io.decode_png(parsed["image"][row]) for row in rows]
    np.testing.assert_array_equal(store.store.take(rows, store.inputs[0]).array, expected)


def test_taxi_trips_are_what_protobuf_parses(folder):
    like = load(folder / "tfx_taxi_gzip/Split-train", label="payment_type")
    store = load(folder / "tfx_taxi_gzip/Split-eval", like, label="payment_type")
    assert len(set(store.classes) - set(like.classes)) == 1
    records = tf.data.TFRecordDataset(store.store.source_paths, "GZIP").batch(9999)
    trips = [tf.train.Example.FromString(x).features.feature for x in records.get_single_element().numpy()]
    names = next(field.columns for field in like.inputs if field.name == "numbers")
    expected = [[[*x[n].float_list.value, *x[n].int64_list.value, np.nan][0] for n in names] for x in trips]
    np.testing.assert_array_equal(store.contents["numbers"], expected)


@pytest.mark.parametrize(("path", "count"), [("Split-train", 10_500), ("Split-eval", 4500)])
def test_tfx_sequences_have_no_feature_complete_enough_to_be_a_label(folder, path, count):
    path = folder / "tfx_sequence_gzip" / path
    with pytest.raises(UserError, match=r"record \d+: .* the label is missing"):
        load(path, label="i", task="regression")
    store = load(path, label="i", task="regression", bad_rows="skip")
    assert len(store) + sum(len(part.skipped) for part in store.store.manifest.parts) == count
    assert [(field.name, field.varying) for field in store.inputs] == [("s", True)]
    assert store.left_out == {"f": "it only counts the rows"}


def test_torchdata_sequences_have_their_steps(folder):
    found = load(folder / "torchdata/sequence_example.tfrecord", label="x_byte").contents
    assert [np.shape(steps) for steps in found["steps"]] == [(3, 20), (5, 20), (7, 20), (9, 20)]


def test_ydf_records_are_the_same_plain_and_compressed(folder):
    plain, packed = (load(folder / f"ydf_toy/toy.{x}*", label="Cat_1") for x in ("nocompress", "tfe"))
    assert (len(plain), plain.store.manifest.in_place, plain.store.fingerprint) == (4, True, packed.store.fingerprint)
    np.testing.assert_equal(plain.contents, packed.contents)
    assert plain.contents["Cat_set_1"][:2] == [["x"], ["x", "y"]]
    write([example(f1="some words", y=0)], "like")
    sentences = load(folder / "ydf_toy/sentences.tfe-tfrecord", load("like", text="f1"), text="f1", labelled=False)
    assert sentences.contents == {"tokens": [["hello", "world"], ["bonjour", "le", "monde"]]}


@pytest.mark.parametrize("name", ["morris_sequence_first_5", "train_numerical_elwc"])
def test_other_payloads_are_refused_by_name(folder, name):
    with pytest.raises(UserError, match=f"{name}.tfrecord, record 1: is not a tf.train.Example"):
        load(folder / f"not_examples/{name}.tfrecord")
