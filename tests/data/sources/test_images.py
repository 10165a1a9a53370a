import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from reshuffle.data.config import DataConfig
from reshuffle.data.prepare import open_store
from reshuffle.errors import UserError

RED = (200, 30, 60)


def load(path="d", like=None, labelled=True, **keys):
    config = DataConfig(format="images", path=path, **keys)
    return open_store(config, config.path, like, labelled=labelled)


def pixels(store):
    return store.reader.take(np.arange(len(store)), store.schema.fields[0])


def labels(store):
    return [store.schema.labels[int(code)] for code in store.column("label")]


def save(path, image=None, form="PNG", **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (image or Image.new("RGB", (9, 7), RED)).save(path, form, **options)


def test_a_class_is_a_top_folder_and_other_things_are_neither_classes_nor_examples():
    for path in "cat/b.PNG", "cat/deep/er/a.png", "dog/no_suffix", "cover.png", ".cache/a.png", "dog/._a.png":
        save(f"d/{path}")
    Path("d/notes").mkdir()
    Path("d/notes/a.txt").write_text("text")
    Path("d/cat/Thumbs.db").write_bytes(b"\0")
    store = load()
    assert labels(store) == ["cat", "cat", "dog"]
    assert pixels(store).shape == (3, 64, 64, 3)
    assert store.schema.notes == (
        "Skipped 2 files of other kinds than pictures: Thumbs.db, a.txt.",
        "Skipped 1 file in no class folder: cover.png.",
    )
    assert store.locate(1).endswith("a.png")
    assert labels(load("d/*/*")) == ["cat", "cat", "dog"]


@pytest.mark.parametrize(
    ("image", "form", "options", "seen"),
    [
        (Image.new("RGB", (9, 7), RED), "WEBP", {"lossless": True}, RED),
        (Image.new("RGB", (900, 700), RED), "JPEG", {"progressive": True}, RED),
        (Image.new("RGB", (9, 7), RED).convert("CMYK"), "JPEG", {}, RED),
        (Image.new("RGB", (9, 7), RED).quantize(), "GIF", {}, RED),
        (Image.new("RGB", (9, 7), RED).quantize(), "PNG", {"transparency": 0}, (255,) * 3),
        (Image.new("RGBA", (9, 7), (0, 0, 0, 0)), "PNG", {}, (255,) * 3),
        (Image.new("RGBA", (9, 7), (255, 0, 0, 128)), "PNG", {}, (255, 127, 127)),
        (Image.new("LA", (9, 7), (0, 128)), "PNG", {}, (127,) * 3),
        (Image.new("L", (9, 7), 90), "JPEG", {}, (90,) * 3),
        (Image.new("1", (9, 7), 1), "PNG", {}, (255,) * 3),
        (Image.new("I;16", (9, 7), 100 * 257), "PNG", {}, (100,) * 3),
        (Image.new("I;16B", (9, 7), 100 * 257), "TIFF", {}, (100,) * 3),
        (Image.new("F", (9, 7), 0.2), "TIFF", {}, (51,) * 3),
    ],
)
def test_any_mode_under_any_name_gives_what_a_viewer_shows(image, form, options, seen):
    save("d/a/1.JPG", image, form, **options)
    np.testing.assert_allclose(pixels(load(image_size=[4, 6]))[0], np.broadcast_to(seen, (4, 6, 3)), atol=2)


@pytest.mark.parametrize("form", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_exif_rotation_is_applied_once(form):
    blocks = np.random.default_rng(0).integers(256, size=(2, 3), dtype=np.uint8)
    image, expected = Image.fromarray(np.kron(blocks, np.ones((16, 16), np.uint8))), []
    for orientation in range(1, 9):
        image.getexif()[274] = orientation
        save(f"d/a/{orientation}.jpg", image, form, exif=image.getexif(), lossless=True)
        expected.append(ImageOps.exif_transpose(image).resize((24, 30), Image.Resampling.BILINEAR))
    np.testing.assert_allclose(pixels(load(image_size=[30, 24]))[..., 0], np.array(expected), atol=3)


def test_all_unreadable_files_are_named_at_once():
    save("d/a/good.png")
    save("d/a/cut.jpg", Image.effect_noise((99, 99), 50), "JPEG")
    Path("d/a/cut.jpg").write_bytes(Path("d/a/cut.jpg").read_bytes()[:900])
    Path("d/a/empty.png").touch()
    Path("d/a/page.jpg").write_text("<html>")
    png = Path("d/a/good.png").read_bytes()
    for name, side in ("huge", 10_000), ("vast", 60_000):
        header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
        Path(f"d/a/{name}.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(UserError, match="5 files cannot be read") as caught:
        load()
    lines = str(caught.value).splitlines()[1:]
    assert [Path(line.split(":")[0]).stem for line in lines] == ["cut", "empty", "huge", "page", "vast"]
    assert all("limit of 80,000,000 pixels" in lines[number] for number in (2, 4))


def test_a_class_missing_from_validation_shifts_no_label():
    for path in "d/a", "d/b", "d/c", "v/c":
        save(f"{path}/1.png")
    like = load(image_size=[5, 5]).schema
    for path in "v", "v/c":
        assert load(path, like).column("label").tolist() == [2]
    assert labels(load(["d/a", "d/c"])) == ["a", "c"]


@pytest.mark.parametrize(("path", "count"), [("new", 2), ("new/*", 2), ("new/1.png", 1)])
def test_prediction_needs_no_class_folders(path, count):
    for file in "d/a/1.png", "new/1.png", "new/2.png":
        save(file)
    Path("new/list.txt").write_text("1, 2")
    store = load(path, load(image_size=[5, 3]).schema, labelled=False)
    assert pixels(store).shape == (count, 5, 3, 3)
    assert np.isnan(store.column("label")).all()


@pytest.mark.parametrize(
    ("files", "message"),
    [(["1.png"], "a folder for each class"), (["train/a/1.png", "test/a/1.png"], "are splits")],
)
def test_a_path_at_the_wrong_depth_is_refused(files, message):
    for file in files:
        save(f"d/{file}")
    with pytest.raises(UserError, match=message):
        load()


def test_the_flowers_load_close_to_a_full_decode(real_data):
    store = load(real_data / "images/flowers")
    assert len(store) == 400
    assert store.schema.labels == ("daisy", "dandelion", "roses", "sunflowers", "tulips")
    found = pixels(store)
    for row in range(0, 400, 57):
        with Image.open(store.locate(row)) as image:
            expected = np.asarray(image.resize((64, 64), Image.Resampling.BILINEAR), float)
        assert np.abs(found[row] - expected).mean() < 4


@pytest.mark.parametrize("names", [("training_set", "test_set"), ("seg_train", "seg_test", "seg_pred")])
def test_folders_of_splits_are_no_classes_however_they_are_spelt(names):
    for name in names:
        save(f"d/{name}/cat/a.png")
    with pytest.raises(UserError, match="are splits, not classes"):
        load()
