"""A colour for each label, the same in the image, the terminal and the Order tab."""

import numpy as np
from numpy.typing import NDArray

Colours = NDArray[np.uint8]

GREY = (150, 150, 150)
"""For an example with no label."""

# Both sets were designed for colour-blind readers: Okabe and Ito's, and Paul Tol's "muted".
_FEW = "0072b2 e69f00 009e73 f0e442 cc79a7 56b4e9 d55e00"
_SEVERAL = "332288 88ccee 117733 ddcc77 882255 44aa99 cc6677 999933 aa4499 dddddd"
_VIRIDIS = "482475 414487 355f8d 2a788e 21918c 22a884 44bf70 7ad151 bddf26 fde725"


def palette(count: int, *, ordered: bool) -> Colours:
    """Return `count` rows of red, green and blue.

    No eye tells dozens of hues apart, so many classes, like quantiles, run from dark to light: sorted data
    is then a gradient and shuffled data is noise. Every other class is paler, to show where each ends.
    """
    for colours in () if ordered else (_parse(_FEW), _parse(_SEVERAL)):
        if count <= len(colours):
            return colours[:count]
    stops = _parse(_VIRIDIS)
    places = np.linspace(0, len(stops) - 1, count)
    ramp = np.stack([np.interp(places, np.arange(len(stops)), channel) for channel in stops.T], axis=1)
    if not ordered:
        ramp[1::2] += (255 - ramp[1::2]) * 0.25
    return ramp.round().astype(np.uint8)


def mix_palette(count: int) -> Colours:
    """Return the same for the sources of a mix, in other colours than a few labels have."""
    return _parse(_SEVERAL)[:count] if count <= len(_SEVERAL.split()) else palette(count, ordered=False)


def _parse(colours: str) -> Colours:
    return np.frombuffer(bytes.fromhex(colours), np.uint8).reshape(-1, 3)
