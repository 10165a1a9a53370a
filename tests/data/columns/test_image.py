from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from reshuffle.errors import UserError
from tests.data.columns.encoding import exported, in_order, inputs, table
from tests.tools import write_csv


def photos(height, width):
    """Save two images with detail at every scale."""
    Path("img").mkdir(exist_ok=True)
    random = np.random.default_rng(0)
    coarse = random.integers(0, 200, (2, 5, 5, 3), np.uint8)
    pixels = np.array([Image.fromarray(each).resize((width, height)) for each in coarse]) // 4 * 3
    pixels += random.integers(0, 60, pixels.shape, np.uint8)
    for number, each in enumerate(pixels):
        Image.fromarray(each).save(f"img/{number}.png")
    return pixels


@pytest.mark.parametrize(("size", "most"), [((16, 24), 0), ((9, 11), 1), ((50, 37), 1), ((300, 200), 4)])
def test_the_export_resizes_as_training_did(size, most):
    pixels = photos(*size)
    data = table({"image": "photo", "image_size": [16, 24]}, photo=["img/0.png", "img\\1.png"])
    assert np.abs(exported(data, pixels) - inputs(data)).max() * 255 <= most + 0.01


def test_a_tables_images_lie_beside_it_and_one_that_changes_is_read_again():
    photos(8, 8)
    write_csv("img/t.csv", photo=["0.png", "1.png"], a=[0.5, 1.5], y=[0, 1])
    keys = {"path": "img/t.csv", "image": "photo", "image_size": [8, 8]}
    assert list(inputs(in_order(**keys))) == ["numbers", "pixels"]
    Image.new("RGB", (8, 8), "white").save("img/1.png")
    assert inputs(in_order(**keys))["pixels"][1].min() == 1


def test_a_path_finds_its_file_however_the_accents_are_spelt():
    for name in ("caf\u00e9.png", "the\u0301.png"):
        Image.new("RGB", (8, 8), "white").save(name)
    assert inputs(table({"image": "photo"}, photo=["cafe\u0301.png", "th\u00e9.png"])).min() == 1


def test_a_cell_is_a_path_and_never_a_url():
    photos(8, 8)
    with pytest.raises(UserError, match=r"line 3: the image .* no such file"):
        table({"image": "photo"}, photo=["img/0.png", Path("img/1.png").absolute().as_uri()])


@pytest.mark.parametrize(("dtype", "tops"), [("f4", (1, 1.001)), ("f4", (0.5, 3000)), ("i4", (200, 100_000))])
def test_images_of_32_bits_share_one_scale(dtype, tops):
    for name, top in zip("ab", tops, strict=True):
        Path("d", name).mkdir(parents=True)
        Image.fromarray(np.linspace(0, top, 64).astype(dtype).reshape(8, 8)).save(f"d/{name}/0.tif")
    found = inputs(in_order(format="images", path="d", label=None, image_size=[8, 8]))
    np.testing.assert_allclose(found.max(axis=(1, 2, 3)), np.divide(tops, tops[1]), atol=1 / 255)


def test_bytes_are_scaled_alike_here_and_in_the_export():
    x = np.random.default_rng(0).integers(0, 256, (4, 5, 5), np.uint8)
    np.savez("t.npz", x=x, y=[0, 1, 0, 1])
    data = in_order(format="arrays", path="t.npz")
    np.testing.assert_allclose(inputs(data), x / 255, atol=1e-7)
    np.testing.assert_allclose(exported(data, x), inputs(data), atol=1e-7)
