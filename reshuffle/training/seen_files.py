"""A run's folder `seen`: a file of hashes for each run that led to its weights, and last its own."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import google_crc32c
import numpy as np

from reshuffle.data.hashing import Hashes, crc_of
from reshuffle.data.module import DataModule
from reshuffle.data.types import slices
from reshuffle.files import atomic_write

_WORD = np.dtype("<u8")


def read_seen(run: Path, numbers: Iterable[int]) -> tuple[Hashes, ...] | None:
    """Return those records, mapped from their files, or None if any is missing or damaged."""
    records = []
    for number in numbers:
        try:
            words = np.asarray(np.memmap(_path(run, number), _WORD, "r"))
        except (FileNotFoundError, ValueError):
            return None
        records.append(record := words[:-1])
        if words[-1] != crc_of((record[x] for x in slices(len(record))), 1):
            return None
    return tuple(records)


def write_seen(run: Path, data: DataModule) -> None:
    """Write each record that is not there whole."""
    inherited = (map(record.__getitem__, slices(len(record))) for record in data.seen.records)
    for number, pieces in enumerate(chain(inherited, [data.newly_seen()])):
        if read_seen(run, [number]) is None:
            _path(run, number).parent.mkdir(exist_ok=True)
            with atomic_write(_path(run, number), durable=True) as scratch, scratch.open("wb") as file:
                checksum = 1
                for piece in pieces:
                    file.write(content := piece.astype(_WORD).tobytes())
                    checksum = google_crc32c.extend(checksum, content)
                file.write(checksum.to_bytes(_WORD.itemsize, "little"))


def _path(run: Path, number: int) -> Path:
    return run / "seen" / f"{number}.hashes"
