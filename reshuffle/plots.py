"""What the matplotlib figures share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
from matplotlib.figure import Figure


@contextmanager
def drawing(width: float, height: float, png: io.BytesIO) -> Iterator[Any]:
    """Yield a figure, and write it to `png` afterwards. A label with `$` in it stays text."""
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure((width, height), dpi=110, layout="constrained")
        yield figure
        figure.savefig(png, format="png")
