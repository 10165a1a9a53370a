"""The picture of a run's orders: the source and each epoch as a strip, over a legend."""

import struct
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from reshuffle.data.schema import Array
from reshuffle.monitoring.audit.palette import GREY, palette
from reshuffle.monitoring.audit.strips import EMPTY, UNLABELLED, Strip, flattened
from reshuffle.terminal import printable

_MARGIN, _STRIP_WIDTH, _WIDTH = 96, 512, 616
_LINE = 20
_MOST_STRIPS = 512
_MOST_NAMES = 90
_SIGNATURE = b"tEXtSoftware\0reshuffle"
# Indices into the PNG's palette: shades from white to black for text, then grey, then the labels.
_INK, _GREY, _FIRST_COLOUR = 15, 16, 17


@dataclass(frozen=True)
class _Band:
    """Rows of the picture, compressed so that they can stand anywhere in a PNG."""

    raw: bytes
    deflated: bytes


class OrderImage:
    """Draws a run's picture after each epoch. Only what is new is drawn and compressed."""

    def __init__(self, names: Sequence[str], source: Strip, *, ordered: bool) -> None:
        self._names = names
        shown = min(len(self._names), 256 - _FIRST_COLOUR)
        self._inks = np.zeros(len(self._names) + 2, np.uint8)
        self._inks[:-2] = _FIRST_COLOUR + np.arange(len(self._names)) * shown // max(len(self._names), 1)
        self._inks[EMPTY], self._inks[UNLABELLED] = 0, _GREY
        shades = np.linspace(255, 20, _INK + 1).astype(np.uint8).repeat(3)
        colours = palette(shown, ordered=ordered)
        self._palette = shades.tobytes() + bytes(GREY) + colours.tobytes()
        self._top = _band(np.vstack([self._heading(source), self._rows({"source": source}, 16, 8)]))
        self._legend = _band(self._draw_legend())
        self._bands: dict[tuple[object, ...], _Band] = {}

    def png(self, epochs: Mapping[int, Strip]) -> bytes:
        """Return the picture. Strips get thinner as they get more; past 512, evenly spaced ones are shown."""
        every = 1 << ((len(epochs) - 1) // _MOST_STRIPS).bit_length() if epochs else 1
        shown = sorted(epochs)
        shown = sorted({*shown[::every], *shown[-1:]})
        height, gap, together = (16, 4, 1) if len(shown) <= 40 else (4, 1, 4) if len(shown) <= 100 else (2, 0, 10)
        bands = {}
        for start in range(0, len(shown), together):
            strips = {f"epoch {epoch}": epochs[epoch] for epoch in shown[start : start + together]}
            key = (height, *strips, *(strip.tobytes() for strip in strips.values()))
            bands[key] = self._bands.get(key) or _band(self._rows(strips, height, gap))
        self._bands = bands
        note = [_band(_text(f"One epoch in {every} is shown.", _MARGIN))] if every > 1 else []
        return _png([self._top, *bands.values(), *note, self._legend], self._palette)

    def _heading(self, source: Strip) -> Array:
        words = "Labels as fed: " + ("down, then across" if source.shape[1] > 1 else "left to right")
        return np.pad(_text(words, _MARGIN), ((6, 4), (0, 0)))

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
        width = min(int(max(map(_font().getlength, names.values()), default=0)) + 34, (_WIDTH - 6) // 2)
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
    with path.open("rb") as file:
        return _SIGNATURE in file.read(64)


@cache
def _font() -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return matplotlib's font, without importing it. Large, as TensorBoard shows pictures at half size."""
    spec = find_spec("matplotlib")
    path = Path((spec and spec.origin) or "").parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"
    if not path.is_file():
        return ImageFont.load_default(16)
    return ImageFont.truetype(path, 16, layout_engine=ImageFont.Layout.BASIC)


def _text(words: str, left: int, width: int = _WIDTH) -> Array:
    image = Image.new("L", (width, _LINE))
    ImageDraw.Draw(image).text((left, 0), words, 255, _font())
    return np.asarray(image, np.uint8) // np.uint8(16)


def _band(rows: Array) -> _Band:
    lines = np.zeros((len(rows), _WIDTH + 1), np.uint8)  # Each begins with its filter: none.
    lines[:, 1:] = rows
    raw, compressor = lines.tobytes(), zlib.compressobj(3, wbits=-15)
    return _Band(raw, compressor.compress(raw) + compressor.flush(zlib.Z_FULL_FLUSH))


def _png(bands: list[_Band], colours: bytes) -> bytes:
    checksum = 1
    for band in bands:
        checksum = zlib.adler32(band.raw, checksum)
    height = sum(len(band.raw) for band in bands) // (_WIDTH + 1)
    zlib_header, last_block = b"\x78\x01", b"\x03\x00"
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", _WIDTH, height, 8, 3, 0, 0, 0),
        _SIGNATURE,
        b"PLTE" + colours,
        b"".join([b"IDAT", zlib_header, *(band.deflated for band in bands), last_block, checksum.to_bytes(4)]),
        b"IEND",
    ]
    framed = ((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
