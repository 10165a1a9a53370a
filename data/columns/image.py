"""Images, encoded in a cell or named by a path: decoded once to what a viewer shows, at one size."""

import io
import os
import unicodedata
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from reshuffle.buckets import Url, threads_for
from reshuffle.data.columns.cells import Cells
from reshuffle.data.columns.field import Exported
from reshuffle.data.columns.statistics import Range, Statistics
from reshuffle.data.columns.tensor import Pixels
from reshuffle.data.config import DataConfig
from reshuffle.data.sources.images import is_image
from reshuffle.data.threads import count_cores
from reshuffle.data.types import Array, Values

DEFAULT_SIZE = (64, 64)
MOST_PIXELS = 80_000_000
SMALL_FILE = 4096
"""Decoding a file under this size is mostly Python, which threads only slow down."""
# Of Pillow's many formats, some start other programs to decode.
_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF", "AVIF")
_DEEP = (b"II", b"MM", b"Pf")  # how the formats that can hold 32 bits begin
_DEEP_SUFFIXES = (".tif", ".tiff", ".pfm")


class _Unreadable(Exception):
    """Says why an image cannot be decoded."""


@dataclass(frozen=True)
class ImageStatistics(Statistics):
    found: bool = False
    sizes: frozenset[tuple[int, int]] = frozenset()
    """Of images in TFRecords: their one height and width, or some of several."""
    coloured: bool = False
    levels: Range = Range()
    """Of the images of 32-bit floats or integers, which have no white of their own."""
    paths: bool = False

    @classmethod
    def of(cls, cells: Cells, *, named: bool) -> Self:
        """`named` says that the config takes the column for images."""
        if not (named or (cells.is_bytes and any(is_image(x or b"") for x in cells.array[:64].to_pylist()))):
            return cls()
        sizes, coloured, levels = set[tuple[int, int]](), False, Range()
        for source in filter(None, sources_of(cells)):
            deep = source.startswith(_DEEP) if isinstance(source, bytes) else source.suffix.lower() in _DEEP_SUFFIXES
            if deep or (cells.config.format == "tfrecord" and not (coloured and len(sizes) > 1)):
                with suppress(_Unreadable), _opened(source) as image:
                    sideways = image.format != "TIFF" and _orientation(image) > 4  # Pillow turns a TIFF itself
                    sizes.add(image.size if sideways else image.size[::-1])
                    coloured |= image.mode == "P" or Image.getmodebase(image.mode) != "L"
                    if image.mode in ("I", "F") and deep:
                        values = np.asarray(image, np.float64)
                        levels += Range.of(values[np.isfinite(values)])
        return cls(True, frozenset(sorted(sizes)[:2]), coloured, levels, not cells.is_bytes)

    def shape(self, config: DataConfig) -> tuple[int, int, int]:
        records = config.format == "tfrecord"
        size = config.image_size or (min(self.sizes) if records and len(self.sizes) == 1 else DEFAULT_SIZE)
        return (*size, 1 if records and not self.coloured else 3)

    def scale(self) -> tuple[float, float] | None:
        """Return the levels of black and white: 0 and 1, 255 or 65,535 if the images suit that, or else their own."""
        low, high = min(0, self.levels.low), self.levels.high
        if high <= low:
            return None
        return low, next((white for white in (1, 255, 65535) if not low and white / 8 < high <= white), high)


def sources_of(cells: Cells) -> list[Path | bytes | None]:
    """Return each cell's bytes, or the file that it names. A cell is only ever a path, and never a URL."""
    if cells.is_bytes:
        return list(cells.array.to_pylist())
    folder, words = cells.batch.origins[0].parent, cells.words
    paths = [_path_of(word, folder) if word else None for word in words.trimmed.to_pylist()]
    return [paths[place] for place in words.places]


def _path_of(cell: str, folder: Path) -> Path:
    """A table from Windows has backslashes, and one from macOS may spell an accent otherwise than the file's name."""
    name = cell.replace("\\", "/")
    forms = () if name.isascii() else (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return folder / next((form for form in forms if _is_file(folder / form)), name)


def _is_file(path: Path) -> bool:
    """A cell may hold what no local file can be called, which `Path.is_file` would raise for."""
    return path.is_file() if isinstance(path, Url) else os.path.isfile(path)  # noqa: PTH113


class Images(Pixels):
    kind: Literal["image"] = "image"  # type: ignore[assignment]
    scale: tuple[float, float] | None = None
    """The levels of black and white in images of 32 bits."""
    paths: bool = False
    """Whether the cells name files, rather than holding the images."""
    crop: bool = False
    """Whether an image of other proportions loses its edges, rather than being stretched."""
    interpolation: str = "bilinear"
    """By Keras's name."""

    def store(self, columns: Sequence[Cells]) -> Values:
        items, lengths = columns[0].steps((), varying=self.varying)
        sources = sources_of(items)
        pixels, problems = np.zeros((len(sources), *self.shape), np.uint8), {}
        waiting = iter(range(len(sources)))

        def work() -> None:
            for number in waiting:
                try:
                    pixels[number] = self._decode(sources[number])
                except _Unreadable as problem:
                    named = f' "{path}"' if isinstance(path := sources[number], Path) else ""
                    problems[number] = f'the image{named} in "{items.name}" cannot be read: {problem}.'

        small = items.is_bytes and items.array.nbytes < SMALL_FILE * len(items)
        waiting_on = threads_for(items.batch.origins[0]) if self.paths else 0
        with ThreadPoolExecutor(cores := 1 if small else max(count_cores(), waiting_on)) as pool:
            for worker in [pool.submit(work) for _ in range(cores)]:
                worker.result()
        items.reject(np.isin(np.arange(len(sources)), list(problems)), problems.__getitem__)
        return Values(pixels, lengths)

    def _decode(self, source: Path | bytes | None) -> Array:
        """Return the image in our shape. A grey one has just one channel."""
        height, width, channels = self.shape
        with _opened(source) as image:
            image.draft(None, (max(height, width),) * 2)  # JPEG can skip detail while it decodes
            image.load()
            if _orientation(image) > 1:
                with suppress(Exception):  # it is turned before its metadata, which may be damaged, is rewritten
                    ImageOps.exif_transpose(image, in_place=True)
            plain, method = self._plain(image), Image.Resampling[self.interpolation.rstrip("35").upper()]
            if self.crop:
                plain = ImageOps.fit(plain, (width, height), method)
            else:
                plain = plain.resize((width, height), method, reducing_gap=2)
            plain = plain.convert("L") if channels == 1 and plain.mode != "L" else plain
            return np.frombuffer(plain.tobytes(), np.uint8).reshape(height, width, -1)

    def _plain(self, image: Image.Image) -> Image.Image:
        """Return `image` as opaque 8-bit grey or RGB."""
        if image.mode.startswith(("I", "F")):
            levels = np.nan_to_num(np.asarray(image, np.float64))
            own = 0, 65535 if image.mode != "F" else 1 if levels.max() <= 1 else 255
            black, white = self.scale if self.scale and image.mode in ("I", "F") else own
            return Image.fromarray(np.rint((levels.clip(black, white) - black) * (255 / (white - black))).astype("u1"))
        if image.has_transparency_data:
            page = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(page, image.convert("RGBA")).convert("RGB")
        return image if image.mode in ("L", "RGB") else image.convert("RGB")

    def exported(self) -> Exported:
        import tensorflow as tf

        def encode(parts: Sequence[Any]) -> Any:
            images = tf.reshape(parts[0], tf.concat([[-1], tf.shape(parts[0])[-3:-1], self.shape[-1:]], 0))
            resized = tf.clip_by_value(self._exported_resize(images) / 255, 0, 1)
            shaped = tf.reshape(resized, tf.concat([tf.shape(parts[0])[:-3], self.shape], 0))
            return tf.ensure_shape(shaped, (*parts[0].shape[:-3], *self.shape))

        return Exported({self.column: ((None, None, self.shape[-1]), "uint8")}, encode)

    def _exported_resize(self, images: Any) -> Any:
        import tensorflow as tf

        size, given = tf.constant(self.shape[:2]), tf.shape(images)[1:3]
        if self.crop:
            kept = tf.cast(tf.round(tf.cast(size, "float64") * tf.reduce_min(given / size)), "int32")
            images = tf.image.resize_with_crop_or_pad(images, tf.maximum(kept[0], 1), tf.maximum(kept[1], 1))
        return tf.image.resize(images, size, self.interpolation, antialias=True)


@contextmanager
def _opened(source: Path | bytes | None) -> Iterator[Image.Image]:
    if isinstance(source, Url):
        try:
            source = source.read_bytes()
        except FileNotFoundError:
            raise _Unreadable("no such file") from None
    if source is None or (isinstance(source, Path) and not _is_file(source)):
        raise _Unreadable("there is none" if source is None else "no such file")
    try:
        # Given a path, Pillow maps an uncompressed TIFF, and scrambles it if it is to be turned sideways.
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MOST_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise _Unreadable(f"past the limit of {MOST_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise _Unreadable("not a JPEG, PNG, WebP, GIF, BMP, TIFF, AVIF or PNM image") from None
    except Exception as error:  # Pillow's decoders raise nearly every built-in type on damaged files
        raise _Unreadable(getattr(error, "strerror", None) or str(error) or "damaged") from None


def _orientation(image: Image.Image) -> int:
    if image.info.keys() & {"exif", "xmp", "Raw profile type exif"}:
        with suppress(Exception):  # a viewer shows an image whose metadata is damaged
            return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1
