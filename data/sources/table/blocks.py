"""A text file, plain or compressed, as blocks of whole lines."""

import io
import lzma
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
from fsspec.compression import compr
from fsspec.utils import infer_compression

from reshuffle.data.sources.batch import CutInsideCell, Segment
from reshuffle.data.types import MOST_RECORD_BYTES
from reshuffle.errors import UserError

_LONGEST_AT_A_CUT = 4 << 20


class Block(NamedTuple):
    utf8: bytes
    """Whole lines, each ending in a line feed."""
    line: int
    """The number of the first, from 1."""
    last: bool


def read_blocks(path: Path, encoding: str, size: int, segment: Segment | None = None) -> Iterator[Block]:
    """Yield the text of `path`, or the lines that begin in its `segment`, about `size` characters at a time."""
    advice = "Set data.encoding to the file's encoding, such as cp1252 or utf-16."
    unpacked = compr[infer_compression(path.name)]
    try:
        with (
            path.open("rb") as raw,
            # Undecodable bytes are let through as surrogates, which gives their place when encoding fails.
            io.TextIOWrapper(
                _lines_in(raw, segment) if segment else unpacked(raw, mode="rb"), encoding, "surrogateescape"
            ) as file,
        ):
            line, ahead = 1, file.read(2).removeprefix("\ufeff")
            while ahead:
                text, rest = file.read(size), file.readline(MOST_RECORD_BYTES + 1)
                if len(rest) > MOST_RECORD_BYTES:
                    line += (ahead + text).count("\n")
                    raise UserError(f"{path}, line {line}: is past the limit of {MOST_RECORD_BYTES >> 20} MiB.")
                text, ahead = "".join([ahead, text, rest]), file.read(1)
                text = text if text.endswith("\n") else text + "\n"
                try:
                    utf8, bad = text.encode(), text.find("\0")
                except UnicodeEncodeError as error:
                    bad = error.start
                if bad >= 0 and text.startswith("PAR1"):
                    raise UserError(f"{path}: is a Parquet file. Give it a name that ends in .parquet.")
                if bad >= 0:
                    line += text.count("\n", 0, bad)
                    problem = "holds a NUL byte, so it is not" if text[bad] == "\0" else "is not"
                    raise UserError(f"{path}, line {line}: {problem} {encoding} text. {advice}")
                if "\ufeff" in text:  # files that were joined end to end
                    utf8 = text.replace("\n\ufeff", "\n").removeprefix("\ufeff").encode()
                yield Block(utf8, line, not ahead)
                line += int(np.count_nonzero(np.frombuffer(utf8, np.uint8) == ord("\n")))
            if segment:
                segment.lines = line - 1
    except UnicodeError as error:
        raise UserError(f"{path}: is not {encoding} text. {advice}") from error
    except LookupError as error:
        raise UserError(f'data.encoding: "{encoding}" is not a text encoding that Python knows.') from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{path}: cannot be read: {error}.") from error


def _lines_in(file: BinaryIO, segment: Segment) -> Any:
    """Return the bytes of the lines that begin in `segment`, as a file."""
    size, edges = file.seek(0, io.SEEK_END), []
    for edge in segment.of(size):
        if 0 < edge < size:
            file.seek(edge - 1)
            if not file.readline(_LONGEST_AT_A_CUT).endswith(b"\n"):
                raise CutInsideCell
            edge = file.tell()
        edges.append(edge)
    return pa.PythonFile(file, "r").get_stream(edges[0], edges[1] - edges[0])
