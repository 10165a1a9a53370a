"""The image of a run's orders: the source and each epoch as a strip, over a legend."""

import io
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from PIL.PngImagePlugin import PngInfo

from reshuffle.data.types import Array
from reshuffle.monitoring.audit.palette import GREY, palette
from reshuffle.monitoring.audit.strips import EMPTY, UNLABELLED, Strip, flattened
from reshuffle.plots import legible
from reshuffle.terminal import printable

_MARGIN, _STRIP_WIDTH, _WIDTH = 96, 512, 616
_LINE = 20
_MOST_STRIPS = 512
_MOST_NAMES = 90
_SOFTWARE = "reshuffle"
# Indices into the PNG's palette: shades from white to black for text, then grey, then the labels.
_INK, _GREY, _FIRST_COLOUR = 15, 16, 17


class OrderImage:
    """Draws a run's image after each epoch. Only the strips that are new are drawn."""

    def __init__(self, names: Sequence[str], source: Strip, *, ordered: bool) -> None:
        self._names = names
        shown = min(len(self._names), 256 - _FIRST_COLOUR)
        self._inks = np.zeros(len(self._names) + 2, np.uint8)
        self._inks[:-2] = _FIRST_COLOUR + np.arange(len(self._names)) * shown // max(len(self._names), 1)
        self._inks[EMPTY], self._inks[UNLABELLED] = 0, _GREY
        shades = np.linspace(255, 20, _INK + 1).astype(np.uint8).repeat(3)
        colours = palette(shown, ordered=ordered)
        self._palette = shades.tobytes() + bytes(GREY) + colours.tobytes()
        heading = "Labels as fed: " + ("down, then across" if source.shape[1] > 1 else "left to right")
        self._top = np.vstack(
            [np.pad(_text(heading, _MARGIN), ((6, 4), (0, 0))), self._rows({"source": source}, 16, 8)]
        )
        self._legend = self._draw_legend()
        self._bands: dict[tuple[object, ...], Array] = {}

    def png(self, epochs: Mapping[int, Strip]) -> bytes:
        """Return the image. Strips get thinner as they get more; past 512, evenly spaced ones are shown."""
        every = 1 << ((len(epochs) - 1) // _MOST_STRIPS).bit_length() if epochs else 1
        shown = sorted(epochs)
        shown = sorted({*shown[::every], *shown[-1:]})
        height, gap, together = (16, 4, 1) if len(shown) <= 40 else (4, 1, 4) if len(shown) <= 100 else (2, 0, 10)
        bands = {}
        for start in range(0, len(shown), together):
            strips = {f"epoch {epoch}": epochs[epoch] for epoch in shown[start : start + together]}
            key = (height, *strips, *(strip.tobytes() for strip in strips.values()))
            bands[key] = self._bands[key] if key in self._bands else self._rows(strips, height, gap)
        self._bands = bands
        note = [_text(f"One epoch in {every} is shown.", _MARGIN)] if every > 1 else []
        image = Image.fromarray(np.vstack([self._top, *bands.values(), *note, self._legend]))
        image.putpalette(self._palette)
        png, info = io.BytesIO(), PngInfo()
        info.add_text("Software", _SOFTWARE)
        image.save(png, "png", pnginfo=info, compress_level=3)
        return png.getvalue()

    def _rows(self, strips: Mapping[str, Strip], height: int, gap: int) -> Array:
        """Return `strips` one under another, with the first one's name beside them."""
        rows = np.zeros((max(len(strips) * (height + gap), _LINE), _WIDTH), np.uint8)
        rows[:_LINE] = _text(next(iter(strips)), 6)
        for place, strip in enumerate(strips.values()):
            if not strip.size:
                continue
            strip = flattened(strip, height // 2)
            columns, depth = strip.shape
            across = np.arange(_STRIP_WIDTH) * columns // _STRIP_WIDTH
            down = np.arange(height) * depth // height
            pixels = self._inks[strip.T][down][:, across]
            if columns <= 64:
                pixels[:, 1:][:, np.diff(across) > 0] = 0
            top = place * (height + gap)
            rows[top : top + height, _MARGIN : _MARGIN + _STRIP_WIDTH] = pixels
        return rows

    def _draw_legend(self) -> Array:
        every = -(-len(self._names) // _MOST_NAMES) or 1
        names = {code: printable(self._names[code], 28) for code in range(0, len(self._names), every)}
        lengths = [_font(font).getlength(words) for words, font in map(legible, names.values())]
        width = min(int(max(lengths, default=0)) + 34, (_WIDTH - 6) // 2)
        left = _MARGIN if width * len(names) <= _STRIP_WIDTH else 6
        across = (_WIDTH - left) // width
        rows = np.zeros((-(-len(names) // across) * _LINE, _WIDTH), np.uint8)
        for place, (code, name) in enumerate(names.items()):
            top, start = place // across * _LINE, left + place % across * width
            rows[top : top + _LINE, start : start + width] = _text(name, 19, width)
            rows[top + 3 : top + 17, start : start + 14] = self._inks[code]
        if every > 1:
            rows = np.vstack([rows, _text(f"One in {every} of {len(self._names):,} classes is named.", left)])
        return np.pad(rows, ((8, 8), (0, 0)))


def is_order_image(path: Path) -> bool:
    """Return whether the file at `path` was drawn by `OrderImage`, and so can be drawn again."""
    try:
        with Image.open(path, formats=["PNG"]) as image:
            return image.info.get("Software") == _SOFTWARE
    except (OSError, Image.DecompressionBombError):
        return False


@cache
def _font(path: str) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(path, 16)  # large, as TensorBoard shows images at half size


def _text(text: str, left: int, width: int = _WIDTH) -> Array:
    image, (words, font) = Image.new("L", (width, _LINE)), legible(text)
    ImageDraw.Draw(image).text((left, 15), words, 255, _font(font), anchor="ls")
    return np.asarray(image, np.uint8) // np.uint8(16)
