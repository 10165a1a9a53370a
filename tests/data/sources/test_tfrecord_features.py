import io
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from numpy import nan
from numpy.testing import assert_equal
from PIL import Image

from reshuffle.data.sources.tfrecord import container
from reshuffle.data.store import rows as store_rows
from reshuffle.errors import UserError
from tests.data.sources.recordkit import example, load, write

PIXELS = np.random.default_rng(0).integers(256, size=(3, 4, 5, 3), dtype=np.uint8)


@pytest.fixture(params=["", "GZIP", "ZLIB", "a record a chunk"])
def stored(request, monkeypatch):
    """Writes and loads records by each route that they can take."""
    if " " in request.param:
        monkeypatch.setattr(container, "BLOCK_BYTES", 16)

    def route(payloads, **keys):
        write(payloads, compression=request.param if request.param.isupper() else "")
        return load(**keys)

    return route


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def test_the_smallest_case_needs_only_a_label(stored):
    x = np.arange(30.0).reshape(5, 6)
    records = [example(cls=y, feature_reshape=row) for y, row in zip([0, 0, 1, 2, 2], x, strict=True)]
    store = stored(records, label="cls")
    assert store.contents == {"numbers": x.tolist()}
    assert store.labels == ["0", "0", "1", "2", "2"]
    assert load(label="cls", shapes={"feature_reshape": [2, 3]}).contents["numbers"] == x.reshape(5, 2, 3).tolist()


def test_plain_files_are_neither_copied_nor_written_beside_nor_held_open():
    Path("d").mkdir()
    x = np.arange(40 * 5 * 100.0).reshape(40, 5, 100)
    for number, shard in enumerate(x):
        write([example(x=row, y=number * 50) for row in shard], f"d/{number:02}")
    before, handles = sorted(Path("d").iterdir()), len(list(Path("/dev/fd").iterdir()))
    store = load("d")
    assert len(list(Path("/dev/fd").iterdir())) <= handles
    assert sorted(Path("d").iterdir()) == before == [Path("d", path.name) for path in store.store.record_paths]
    assert not list(store.store.folder.glob("*.tfrecord"))
    assert sum(np.load(path).nbytes for path in store.store.folder.glob("*.index")) < x.size * 4 / 10
    store.store.read_ahead(np.array([3]), np.array([150]))
    assert load("d").contents["numbers"] == x.reshape(200, 100).tolist()


def test_absent_features_and_those_of_no_kind_are_missing(stored):
    store = stored(
        [
            example(y="a", town="Rome", age=None, pair=[1.0, 2.0], never=None),
            example(y="b", town=None, age=-(2**40), zone=2**62 + 1),
            example(y="a", town="Rome", age=300, pair=[3.0, 4.0], zone=5),
        ],
        categorical=["zone"],
    )
    expected = {
        "numbers": [[nan], [-(2**40)], [300]],
        "pair": [[1, 2], [nan, nan], [3, 4]],
        "categories": [["Rome", ""], ["", str(2**62 + 1)], ["Rome", "5"]],
    }
    assert_equal(store.contents, expected)
    assert store.left_out == {"never": "it is empty"}


def test_lists_of_varying_length_keep_their_steps(stored):
    rows = [[1, -2], [], [300], [4, 5, 2**20, 7]]
    records = [
        example(y=0, a=row, b=[x / 2 for x in row], tags=list("xyz")[n:], points=[float(x) for x in row * 2])
        for n, row in enumerate(rows)
    ]
    found = stored(records, shapes={"points": [2]}).contents
    assert found["steps"] == [[[x, x / 2] for x in row] for row in rows]
    assert found["tags"] == [["x", "y", "z"], ["y", "z"], ["z"], []]
    assert found["points"] == [np.reshape(row * 2, (-1, 2)).tolist() for row in rows]
    assert load(features=["a"], categorical=["a"]).contents["a"] == [list(map(str, row)) for row in rows]


def test_a_sequence_example_gives_its_context_and_its_steps(stored):
    long = [[float(n), 0.5] for n in range(500)]
    records = [
        example({"xy": long, "z": list(range(500)), "word": ["a"] * 500}, y=1, age=3.0),
        example({"xy": [None, [1.0, 2.0]], "z": [7, None], "word": [None, "b"]}, y=0, age=1.0),
        example({"xy": []}, y=0, age=2.0),
    ]
    expected = {
        "numbers": [[3], [1], [2]],
        "word": [["a"] * 500, ["", "b"], []],
        "steps": [[[n, 0.5, n] for n in range(500)], [[nan, nan, 7], [1, 2, nan]], []],
    }
    assert_equal(stored(records).contents, expected)


def test_pictures_keep_a_common_size_and_grey_stays_grey(stored):
    grey = PIXELS[..., 0]
    assert stored([example(y=0, image=png(x)) for x in grey]).contents["pixels"] == grey[..., None].tolist()
    mixed = stored([example(y=0, image=png(x)) for x in (grey[0], PIXELS[1])]).contents["pixels"]
    assert mixed == [np.stack([grey[0]] * 3, -1).tolist(), PIXELS[1].tolist()]
    assert load(image_size=[2, 7]).inputs[0].shape == (2, 7, 3)
    assert stored([example(y=0, image=png(x)) for x in (grey[0], grey[1].T)]).inputs[0].shape == (
        64,
        64,
        1,
    )


def test_frames_are_a_varying_field_even_when_a_chunk_must_be_cut_up(stored, monkeypatch):
    monkeypatch.setattr(store_rows, "_PIECE_BYTES", 100)
    store = stored([example({"frames": [png(x) for x in PIXELS[n:]]}, y=n) for n in range(3)])
    assert store.contents["frames"] == [PIXELS[n:].tolist() for n in range(3)]


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float16", "float64"])
def test_raw_and_serialised_tensors_give_their_values(stored, dtype):
    x = PIXELS.astype(dtype)
    keys = {"dtypes": {"x": dtype}, "shapes": {"x": [4, 5, 3]}}
    name = "pixels" if dtype == "uint8" else "numbers"
    assert stored([example(y=0, x=row.tobytes()) for row in x], **keys).contents == {name: x.tolist()}
    for rows, field in (list(x), name), ([x[0], x[1, :0], x[2, :2]], "x"):
        store = stored([example(y=0, x=tf.io.serialize_tensor(row).numpy()) for row in rows])
        assert store.contents == {field: [row.tolist() for row in rows]}


def test_integers_can_be_pixels_and_a_label_can_be_one_hot(stored):
    records = [example(x=x, y=np.eye(3)[2 - n]) for n, x in enumerate(PIXELS)]
    store = stored(records, dtypes={"x": "uint8"}, shapes={"x": [4, 5, 3]})
    assert (store.contents, store.labels) == ({"pixels": PIXELS.tolist()}, ["2", "1", "0"])


def test_a_text_is_tokenised_and_what_only_names_the_rows_is_left_out(stored):
    texts = ["Hello, world", "", "hello"] * 4
    store = stored([example(y=0, t=t, index=n, file=f"{n}.jpg") for n, t in enumerate(texts)], text="t")
    assert store.contents == {"tokens": [["hello", ",", "world"], [], ["hello"]] * 4}
    assert list(store.left_out) == ["file", "index"]
    assert load(features=["index"]).contents == {"numbers": [[n] for n in range(12)]}


def test_unpacked_split_merged_and_repeated_entries_read_as_protobuf_reads_them(stored):
    def field(number, body):
        return bytes([number << 3 | 2, len(body)]) + body

    one, two = np.float32(1).tobytes(), np.float32(2).tobytes()
    floats = field(1, field(2, field(2, b"\x0d" + one + field(1, two))) + field(1, b"f"))
    ints = field(1, field(1, b"i") + field(2, field(3, b"\x08\xac\x02\x08\x05")))
    payload = example(y=1, i=[9, 9]) + field(1, floats + ints + field(1, field(1, b"bare")))
    parsed = tf.train.Example.FromString(payload).features.feature
    expected = {
        "f": [list(parsed["f"].float_list.value), [3, 4]],
        "i": [list(parsed["i"].int64_list.value), [6, 7]],
    }
    assert stored([payload, example(y=0, f=[3.0, 4.0], i=[6, 7])]).contents == expected
    assert expected["i"][0] == [300, 5]


def test_many_records_of_any_layout_match_what_was_written():
    random = np.random.default_rng(1)
    x, y = random.random((3000, 8), np.float32), random.integers(-200, 200, 3000).tolist()
    words = [["", "a", "b", "a\0", "long" * 99][n] for n in random.integers(5, size=3000)]
    parts = [[example(x=a), example(y=b), example(w=c)] for a, b, c in zip(x, y, words, strict=True)]
    write([b"".join(part[n] for n in random.permutation(3)) for part in parts])
    store = load(categorical=["w"], category_spelling="exact", task="classification")
    assert store.contents == {"categories": [[word] for word in words], "numbers": x.tolist()}
    assert store.labels == list(map(str, y))


def test_keys_are_read_and_a_horizon_makes_the_label_a_feature(stored):
    rows = [("b", "2024-01-02", 1.5), ("a", "2023-12-31T23:00", None), ("b", "2024-01-01", 2.5)]
    sequence = {"id": "run", "time": "day", "window": 1, "horizon": 1}
    store = stored([example(run=a, day=b, y=c) for a, b, c in rows], task="regression", sequence=sequence)
    assert store.key("id") == [0, 1, 0]
    assert np.argsort(store.key("time")).tolist() == [1, 2, 0]
    assert_equal(store.contents, {"numbers": [[1.5], [nan], [2.5]]})


def test_other_files_are_read_as_training_was():
    write([example(y="u", c="a", x=[1.0], n=1.0), example(y="v", c="a", x=[2.0, 3.0])])
    like = load()
    write([example(y="v", c="new", x=[4.0], extra=1)], "b", "GZIP")
    other = load("b", like)
    assert_equal(other.contents, {"categories": [["new"]], "numbers": [[nan]], "x": [[[4]]]})
    assert other.labels == ["v"]
    write([example(c="a", x=[4.0])], "c")
    assert load("c", like, labelled=False).features["x"] == [[[4]]]
    write([example(cc="a", x=[4.0])], "d")
    with pytest.raises(UserError, match=r'no column "c" .* Did you mean "cc"'):
        load("d", like, labelled=False)


@pytest.mark.parametrize(
    ("rows", "keys", "message"),
    [
        ([{"x": 1.0, "yy": 0}], {}, 'no column "y" .* Did you mean "yy"'),
        ([{"x": 1.0, "y": 0}, {"x": 1.0, "y": None}], {}, "record 2: .* the label is missing"),
        ([{"x": 1.0, "y": ["a", "b"]}], {"task": "classification"}, '"y" holds lists'),
        ([{"x": 1.0, "y": 0}, {"x": 1, "y": 0}], {}, 'record 2: "x" is int64 here, but float32 before'),
        ([{"x": [1.0] * (5 - (n == 17)), "y": 0} for n in range(30)], {}, 'record 18: "x" has 4 values, not 5'),
        ([{"x": [1.0] * 6, "y": 0}], {"shapes": {"x": [2, 2]}}, 'is 4 values, but .* "x" has 6'),
        ([{"x": [1, 2], "y": 0}, {"x": 3, "y": 0}], {"shapes": {"x": [2]}}, "record 2: .* a multiple of 2"),
        ([{"x": bytes(8), "y": 0}], {}, r"data.dtypes: \{x: uint8\}"),
        ([{"x": bytes(7), "y": 0}], {"dtypes": {"x": "int16"}}, "record 1: .* no whole number of int16"),
        ([{"x": png(PIXELS[0]), "y": 0}, {"x": png(PIXELS[0])[:60], "y": 0}], {}, "record 2: the image"),
        ([{"x": png(PIXELS[0]), "y": 0}, {"y": 0}], {}, "record 2: the image .* there is none"),
        ([{"x": 1.0, "y": "a"}], {"task": "regression"}, '"y" holds "a", which is not a number'),
        ([], {}, "holds no rows"),
    ],
)
def test_a_mistake_is_named(stored, rows, keys, message):
    with pytest.raises(UserError, match=message):
        stored([example(**row) for row in rows], **keys)


def test_files_that_disagree_on_a_kind_are_refused():
    write([example(x=1.5, y=0), example(x=2.5, y=1)], "d0")
    write([example(x=1, y=0), example(x=2, y=1)], "d1")
    with pytest.raises(UserError, match='"x" holds floats in some files and integers in others'):
        load("d?")
