from pathlib import Path

import numpy as np
import pytest

from reshuffle.data.sources import arrays
from reshuffle.errors import UserError
from tests.data.stores import opened

X = np.random.default_rng(0).normal(size=(6, 4))
Y = np.array([0, 0, 1, 2, 2, 1])


def load(path="a.npz", like=None, labelled=True, **keys):
    return opened(like, labelled, **{"format": "arrays", "path": path, "label": "y", **keys})


def values(store):
    return {
        field.name: np.array(store.rows(field), field.dtype if field.dtype != "i4" else str) for field in store.inputs
    }


@pytest.fixture(autouse=True)
def _batches_of_four_rows(monkeypatch, request):
    if "real_data" not in request.fixturenames:
        monkeypatch.setattr(arrays, "_BATCH_BYTES", 256)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize(
    "x",
    [
        X,
        np.asfortranarray(X),
        X.astype(">f4"),
        X.astype("f2"),
        (X * 9).astype(">i2"),
        X > 0,
        X.reshape(6, 2, 2),
    ],
)
def test_every_layout_of_numbers_gives_its_values(save, x):
    save("a.npz", x=x, y=Y)
    store = load()
    np.testing.assert_array_equal(values(store)["numbers"], x)
    assert store.labels == ["0", "0", "1", "2", "2", "1"]


def test_folders_of_npy_files_and_archives_are_read_in_sorted_order():
    for folder, rows in ("d/1", slice(0, 2)), ("d/2", slice(2, 5)):
        Path(folder).mkdir(parents=True)
        np.save(f"{folder}/x.npy", X[rows])
        np.save(f"{folder}/y.npy", Y[rows])
    np.savez("d/3.npz", y=Y[5:], x=X[5:])
    Path("d/README").write_text("not data")
    for path in "d", "d/*":
        np.testing.assert_allclose(values(load(path))["numbers"], X, rtol=1e-6)


@pytest.mark.parametrize("y", [Y.astype(float), Y[:, None], np.eye(3)[Y], Y.astype(str), Y.astype("S")])
def test_labels_are_spelt_the_same_in_any_form(y):
    np.savez("a.npz", x=X, y=y)
    assert load().labels == ["0", "0", "1", "2", "2", "1"]


def test_scalars_are_gathered_and_tensors_get_safe_names():
    pixels = np.arange(24, dtype=np.uint8).reshape(6, 2, 2)
    town, zone = np.array(["a", "b", "", "a", "b", "a"]), np.array([7, np.nan, 7, 8.5, 7, 7])
    np.savez("a.npz", y=Y, age=X[:, 0], town=town, zone=zone, photo=pixels, **{"pad mask": X, "label": X})
    store = load(categorical=["zone"])
    found = values(store)
    assert list(found) == ["numbers", "categories", "pixels", "pad_mask_1", "label_1"]
    np.testing.assert_array_equal(found["pixels"], pixels, strict=True)
    assert found["categories"][:, 0].tolist() == town.tolist()
    assert found["categories"][:, 1].tolist() == ["7", "", "7", "8.5", "7", "7"]


def test_what_only_names_the_rows_is_left_out_unless_listed():
    n = np.arange(1, 13)
    np.savez("a.npz", x=n % 5, y=n // 7, n=n, id=n * n, name=np.array(list("abcdefghijkl")), version=2)
    assert sorted(load().left_out) == ["id", "n", "name"]
    assert "version" in load().notes[0]
    assert values(load(features=["n"]))["numbers"].ravel().tolist() == n.tolist()


def test_other_files_are_read_as_training_was_and_need_no_label_for_prediction():
    np.savez("a.npz", c=np.array(list("aabbcc")), y=Y)
    np.savez("b.npz", c=np.array(list("cz")), y=[2, 9], extra=[1])
    np.savez("c.npz", c=np.array(list("b")))
    like = load()
    other = load("b.npz", like)
    assert values(other)["categories"].tolist() == [["c"], ["z"]]
    assert other.labels == ["2", "9"]
    assert load("c.npz", like, labelled=False).features == {"c": ["b"]}


def test_keys_keep_equality_and_order_and_a_horizon_makes_the_label_a_feature():
    time, y = np.array([0.5, -1.5, -2, 3, 0, 1]), np.array([1, np.nan, 3, 4, 5, 6])
    np.savez("a.npz", y=y, t=time, run=np.array(list("abbcab")))
    store = load(task="regression", sequence={"id": "run", "time": "t", "window": 2, "horizon": 1})
    assert store.key("id") == [0, 1, 1, 2, 0, 1]
    assert np.argsort(store.key("time")).tolist() == np.argsort(time).tolist()
    np.testing.assert_array_equal(values(store)["numbers"][:, 0], y)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        ({"x": X, "yy": Y}, 'a.npz: no column "y"'),
        ({"x": X[:5], "y": Y}, '"x" has 5, "y" has 6'),
        ({"x": X, "y": np.where(np.arange(6) == 5, np.inf, X[:, 0])}, 'a.npz, row 6: column "y" .* infinite'),
        ({"x": X, "y": np.where(Y == 2, np.nan, Y)}, "row 4: .* the label is missing"),
        ({"x": X.astype(object), "y": Y}, "Python objects, which are never loaded"),
        ({"x": X.astype(complex), "y": Y}, "complex128"),
        ({"x": X[:0], "y": Y[:0]}, "holds no rows"),
    ],
)
def test_a_mistake_is_named(saved, message):
    np.savez("a.npz", **saved)
    with pytest.raises(UserError, match=message):
        load()


def test_a_quantity_taken_for_classes_is_refused(monkeypatch):
    monkeypatch.setattr(arrays, "_BATCH_BYTES", 1 << 20)
    np.savez("a.npz", x=np.ones((60_000, 2)), y=np.arange(60_000) / 7)
    with pytest.raises(UserError, match="task: regression"):
        load(task="classification")
    with pytest.raises(UserError, match=r"row 1: .* not one-hot"):
        np.savez("a.npz", x=X, y=X) or load(task="classification")


def test_files_that_disagree_are_named():
    np.savez("a.npz", x=X, y=Y)
    np.savez("b.npz", x=X[:, :3], y=Y)
    with pytest.raises(UserError, match=r"b.npz: .* \(3,\).* \(4,\)"):
        load("*.npz")


def test_a_damaged_archive_is_refused_or_read_as_it_was():
    np.savez_compressed("whole.npz", x=X, y=Y)
    whole, random = Path("whole.npz").read_bytes(), np.random.default_rng(1)
    for place in random.integers(len(whole), size=60).tolist():
        for data in whole[:place], whole[:place] + bytes([whole[place] ^ 0x55]) + whole[place + 1 :]:
            Path("a.npz").write_bytes(data)
            try:
                store = load()
            except UserError:
                continue
            np.testing.assert_allclose(values(store)["numbers"], X, rtol=1e-6)


@pytest.mark.parametrize(("name", "count"), [("mnist-5k-sorted.npz", 5000), ("mnist-test.npz", 10_000)])
def test_mnist_loads_as_numpy_loads_it(real_data, name, count):
    store = load(real_data / "arrays" / name)
    with np.load(real_data / "arrays" / name) as expected:
        assert len(store) == count
        np.testing.assert_array_equal(values(store)["pixels"], expected["x"], strict=True)
        assert store.labels == expected["y"].astype(str).tolist()
