import io

import numpy as np
import pytest
from PIL import Image

from reshuffle.monitoring.audit.image import OrderImage
from reshuffle.monitoring.audit.palette import palette


def pixels(png):
    return np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))


def stripes(image, colours):
    """Return the labels in each run of equal pixel rows that spans the strips' whole width."""
    codes = {tuple(colour): code for code, colour in enumerate(colours.tolist())}
    rows = [tuple(codes.get(tuple(pixel)) for pixel in row) for row in image[:, 150:600:102].tolist()]
    return [row for row, above in zip(rows[1:], rows, strict=False) if row != above and None not in row]


def column(*codes):
    return np.array(codes, "int32")[:, None]


def test_the_image_has_the_source_then_each_epoch_in_the_labels_colours():
    orders = [(0, 0, 1, 2, 2), (2, 0, 1, 0, 2), (1, 2, 2, 0, 0)]
    drawer = OrderImage(["a", "b", "c"], column(*orders[0]), ordered=False)
    drawer.png({0: column(*orders[2])})
    image = pixels(drawer.png({0: column(*orders[1]), 1: column(*orders[2])}))
    assert stripes(image, palette(3, ordered=False)) == orders


def test_two_hundred_epochs_each_keep_a_strip():
    orders = [(epoch % 2, 0, 1, 0, 1) for epoch in range(200)]
    drawer = OrderImage(["a", "b"], column(0, 0, 0, 1, 1), ordered=False)
    image = pixels(drawer.png({epoch: column(*order) for epoch, order in enumerate(orders)}))
    assert stripes(image, palette(2, ordered=False))[1:] == orders


@pytest.mark.parametrize(("classes", "epochs"), [(77, 200), (5000, 3), (2, 3000)])
def test_the_image_stays_small(classes, epochs):
    strips = np.random.default_rng(0).integers(0, classes, (epochs, 256, 8), "int32")
    png = OrderImage([f"class\n{n}" for n in range(classes)], strips[0], ordered=False).png(dict(enumerate(strips)))
    assert len(png) < 150_000
    assert len(pixels(png)) < 1500


@pytest.mark.parametrize("count", [2, 7, 10, 11, 77])
def test_every_class_has_a_colour_of_its_own(count):
    assert len(np.unique(palette(count, ordered=False), axis=0)) == count
