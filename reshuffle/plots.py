"""What the images share: matplotlib figures, and a font for any label. matplotlib is imported only when needed."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import distribution
from typing import Any


@contextmanager
def drawing(width: float, height: float, png: io.BytesIO) -> Iterator[Any]:
    """Yield a figure, and write it to `png` afterwards. Labels stay text, `$` too, and show no empty boxes."""
    import matplotlib
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
    from matplotlib.text import Text

    with matplotlib.rc_context({"text.parse_math": False}):
        figure = Figure((width, height), dpi=110, layout="constrained")
        yield figure
        for axis in figure.findobj(Axis):  # An axis writes its ticks' labels anew when it is drawn.
            labels = [tick.get_text() for tick in axis.get_ticklabels()]
            if labels != (shown := [legible(label)[0] for label in labels]):
                axis.set_ticks(axis.get_ticklocs(), shown)
        for text in figure.findobj(Text):
            words, font = legible(text.get_text())
            text.set_text(words)
            if font != bundled_fonts()[0]:
                text.get_fontproperties().set_file(font)
        figure.savefig(png, format="png")


def legible(text: str) -> tuple[str, str]:
    """Return `text` and the path of a font that has all of it. Where none has, it is escaped, as `\\uace0`."""
    default, japanese = bundled_fonts()
    if not (rare := {ord(character) for character in text if not character.isascii() and character != "…"}):
        return text, default
    from matplotlib.font_manager import fontManager, get_font

    # "Last Resort" has a box for every character.
    installed = {font.fname for font in fontManager.ttflist if "LastResort" not in font.name.replace(" ", "")}
    for font in (default, japanese, *sorted(installed)):
        try:
            if all(map(get_font(font).get_char_index, {*rare, *map(ord, text.replace("\n", ""))})):
                return text, font
        except FileNotFoundError:  # matplotlib's list is a cache
            continue
    return text.encode("ascii", "backslashreplace").decode(), default


@cache
def bundled_fonts() -> tuple[str, str]:
    """Return DejaVu Sans and IPAexGothic. Importing the second one's package would change matplotlib's defaults."""
    return (
        str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf/DejaVuSans.ttf")),
        str(distribution("matplotlib-fontja").locate_file("matplotlib_fontja/fonts/ipaexg.ttf")),
    )
