import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from reshuffle.errors import UserError
from tests.data.stores import opened
from tests.tools import module

RED = (200, 30, 60)


def load(path="d", like=None, labelled=True, **keys):
    return opened(like, labelled, format="images", path=path, **keys)


def pixels(store):
    return store.store.take(np.arange(len(store)), store.inputs[0]).array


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
    assert store.labels == ["cat", "cat", "dog"]
    assert pixels(store).shape == (3, 64, 64, 3)
    assert store.notes == [
        "Skipped 2 files of other kinds than images: Thumbs.db, a.txt.",
        "Skipped 1 file in no class folder: cover.png.",
    ]
    assert store.store.locate(1).endswith("a.png")
    assert load("d/*/*").labels == ["cat", "cat", "dog"]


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
        (Image.new("RGB", (9, 7), RED), "PPM", {}, RED),
        (Image.new("L", (9, 7), 90), "PPM", {}, (90,) * 3),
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


def test_a_folder_of_failed_downloads_is_not_read_as_categories():
    Path("d/a").mkdir(parents=True)
    Path("d/a/1.jpg").write_text("<html>Not found</html>")
    with pytest.raises(UserError, match=r"1\.jpg: .*not a JPEG"):
        load()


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
    for path in "v", "v/c":
        data = module(format="images", path="d", validation_path=path, label=None)
        assert next(data.batches("validation")).labels.tolist() == [2]
    save("flat/1.png")
    with pytest.raises(UserError, match="flat: is no class"):
        module(format="images", path="d", validation_path="flat", label=None)
    assert load(["d/a", "d/c"]).labels == ["a", "c"]


@pytest.mark.parametrize(("path", "count"), [("new", 2), ("new/*", 2), ("new/1.png", 1)])
def test_prediction_needs_no_class_folders(path, count):
    for file in "d/a/1.png", "new/1.png", "new/2.png":
        save(file)
    Path("new/list.txt").write_text("1, 2")
    store = load(path, load(image_size=[5, 3]), labelled=False)
    assert pixels(store).shape == (count, 5, 3, 3)
    assert store.labels is None


def test_images_with_no_class_folders_are_refused():
    save("d/1.png")
    with pytest.raises(UserError, match="a folder for each class"):
        load()


def test_the_flowers_load_close_to_a_full_decode(real_data):
    store = load(real_data / "images/flowers")
    assert len(store) == 400
    assert store.classes == ["daisy", "dandelion", "roses", "sunflowers", "tulips"]
    found = pixels(store)
    for row in range(0, 400, 57):
        with Image.open(store.store.locate(row)) as image:
            expected = np.asarray(image.resize((64, 64), Image.Resampling.BILINEAR), float)
        assert np.abs(found[row] - expected).mean() < 4


@pytest.mark.parametrize("names", [("training_set", "test_set"), ("seg_train", "seg_test", "seg_pred")])
def test_folders_of_splits_are_splits_however_they_are_spelt(names):
    for count, name in enumerate(names, 1):
        for number in range(count):
            save(f"d/{name}/cat/{number}.png")
    data = module(format="images", path="d", label=None, split={"validation": 0})
    assert (data.classes, data.size("train"), data.size("test")) == (("cat",), 1, 2)


def test_a_class_may_be_named_as_a_split_is():
    for name in ("train", "plane", "test tube"):
        save(f"d/{name}/a.png")
    assert module(format="images", path="d", label=None, split={"validation": 0}).classes == (
        "plane",
        "test tube",
        "train",
    )


def test_class_folders_of_one_name_never_merge_silently():
    for name in ("apple/healthy", "apple/rot", "grape/healthy"):
        save(f"d/{name}/a.png")
    with pytest.raises(UserError, match="has the same name"):
        load(["d/apple/healthy", "d/apple/rot", "d/grape/healthy"])
    assert "taken as one class: healthy" in load(["d/apple", "d/grape"]).notes[0]


@pytest.mark.parametrize(("dtype", "tops"), [("f4", (1, 1.001)), ("f4", (0.9, 200)), ("i4", (1000, 100_000))])
def test_images_of_32_bits_share_one_scale(dtype, tops):
    for name, top in zip("ab", tops, strict=True):
        save(f"d/{name}/1.tif", Image.fromarray(np.full((4, 4), top, dtype)), "TIFF")
    dim, bright = pixels(load(image_size=[4, 4]))[:, 0, 0, 0].astype(float)
    assert bright >= 200
    assert dim == pytest.approx(bright * tops[0] / tops[1], abs=1)


def test_the_folder_that_an_archive_adds_is_not_taken_for_the_only_class():
    for name in ("d/pets/cat/0.png", "d/pets/dog/0.png", "d/pets/dog/@eaDir/0.png/thumbnail.png"):
        save(name)
    with pytest.raises(UserError, match=r"If .*d/pets holds the classes"):
        load()
    assert load("d/pets").labels == ["cat", "dog"]
