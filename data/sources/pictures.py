"""Decodes a picture to what a viewer shows, at a given size, whatever its file is called."""

import io
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from reshuffle.data.schema import Array
from reshuffle.data.threads import count_cores

DEFAULT_SIZE = (64, 64)
MOST_PIXELS = 80_000_000

# Of Pillow's many formats, some start other programs to decode.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF")
_SIGNATURE = re.compile(
    rb"\xff\xd8\xff[\xc0-\xfe]|\x89PNG\r\n|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|II\*\0|MM\0\*|.{4}ftypavif",
    re.DOTALL,
)
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = (5, 6, 7, 8)
_SMALL_FILE = 4096  # decoding one is mostly Python, which threads only slow down


class Unreadable(Exception):
    """Says why a picture cannot be decoded."""


def is_picture(start: bytes) -> bool:
    """Whether `start`, the first 16 bytes or more of something, is that of an encoded picture."""
    return _SIGNATURE.match(start) is not None


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Image.Image]:
    try:
        # Given a path, Pillow maps an uncompressed TIFF, and scrambles it if it is to be turned sideways.
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise Unreadable(f"past the limit of {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise Unreadable("not a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or PNM picture") from None
    except Exception as error:  # Pillow's decoders raise nearly every built-in type on damaged files
        raise Unreadable(getattr(error, "strerror", None) or str(error) or "damaged") from None


def _orientation(image: Image.Image) -> int:
    if image.format != "TIFF" and image.info.keys() & {"exif", "xmp", "Raw profile type exif"}:
        with suppress(Exception):  # a viewer shows a picture whose metadata is damaged
            return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1  # Pillow turns a TIFF itself


def measure(source: Path | bytes) -> tuple[int, int, int]:
    """Return the height, width and channels (1 or 3) of a picture, from its header."""
    with _opened(source) as image:
        height, width = image.size if _orientation(image) in _SIDEWAYS else image.size[::-1]
        return height, width, 1 if image.mode != "P" and Image.getmodebase(image.mode) == "L" else 3


def _plain(image: Image.Image) -> Image.Image:
    """Return `image` as opaque 8-bit grey or RGB."""
    if image.mode.startswith(("I", "F")):
        levels = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode != "F" else 1 if levels.max() <= 1 else 255
        return Image.fromarray(np.rint(levels.clip(0, white) * (255 / white)).astype(np.uint8))
    if image.has_transparency_data:
        page = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(page, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("L", "RGB") else image.convert("RGB")


def decode(source: Path | bytes, shape: tuple[int, ...]) -> Array:
    """Return a picture stretched to `shape`: height, width, channels. A grey one has just one channel."""
    height, width, channels = shape
    with _opened(source) as opened:
        opened.draft(None, (max(height, width),) * 2)  # JPEG can skip detail while it decodes
        opened.load()
        orientation = _orientation(opened)
        size = (height, width) if orientation in _SIDEWAYS else (width, height)
        image = _plain(opened)
        if image.size != size:
            image = image.resize(size, Image.Resampling.BILINEAR, reducing_gap=2)
        if orientation in _TURNS:
            image = image.transpose(_TURNS[orientation])
        if channels == 1 and image.mode != "L":
            image = image.convert("L")
        return np.frombuffer(image.tobytes(), np.uint8).reshape(height, width, -1)


def decode_all(sources: Sequence[Path | bytes], shape: tuple[int, ...]) -> tuple[Array, dict[int, str]]:
    """Decode on all cores. Return the pictures and, by position, why each unreadable one is so."""
    pictures = np.zeros((len(sources), *shape), np.uint8)
    problems = {}
    waiting = iter(range(len(sources)))

    def work() -> None:
        for number in waiting:
            try:
                pictures[number] = decode(sources[number], shape)
            except Unreadable as problem:
                problems[number] = str(problem)

    sample = sources[:: max(1, len(sources) // 4)]
    if all((len(x) if isinstance(x, bytes) else x.stat().st_size) < _SMALL_FILE for x in sample):
        work()
    else:
        cores = count_cores()
        with ThreadPoolExecutor(cores) as pool:
            for worker in [pool.submit(work) for _ in range(min(cores, len(sources)))]:
                worker.result()
    return pictures, dict(sorted(problems.items()))
