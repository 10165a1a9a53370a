"""Cuts a TFRecord file, plain or compressed, into blocks of whole records whose checksums hold."""

import struct
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal

import google_crc32c
import numpy as np

from reshuffle.data.sources.tfrecord.framing import FOOTER_BYTES, HEADER_BYTES, masked_crcs
from reshuffle.data.sources.tfrecord.wire import windows
from reshuffle.data.types import MOST_RECORD_BYTES, Array, Ids
from reshuffle.errors import UserError

BLOCK_BYTES = 2 << 20

Packing = Literal["plain", "compressed"]

_LENGTH = struct.Struct("<Q")
_FRAME_BYTES = HEADER_BYTES + FOOTER_BYTES
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


@dataclass(frozen=True)
class Block:
    """Consecutive records of one file."""

    path: Path
    first: int
    """How many records of the file come before."""
    offset: int
    """Of `data` in the unpacked file."""
    data: Array
    starts: Ids
    stops: Ids
    """Of the payloads in `data`."""

    def __len__(self) -> int:
        return len(self.starts)

    def where(self, record: int) -> str:
        return f"{self.path}, record {self.first + record + 1}"


def _is_header(start: bytes) -> bool:
    return masked_crcs([start[:8]]).tobytes() == start[8:HEADER_BYTES]


def packing(path: Path) -> Packing | None:
    """Return how `path` holds records, judging by its first bytes, or None if it does not seem to."""
    with path.open("rb", buffering=0) as file:
        start = file.read(4096)
    if not start or _is_header(start):  # first, since a length can begin with GZIP's or ZLIB's signature
        return "plain"
    unpacker = zlib.decompressobj(_GZIP_OR_ZLIB)
    try:
        start = unpacker.decompress(start, HEADER_BYTES)
    except zlib.error:
        return None
    return "compressed" if _is_header(start) or (unpacker.eof and not start) else None


class _Unpacker:
    """Reads GZIP or ZLIB streams, one after another. Damage ends the data early, and sets `problem`."""

    def __init__(self, file: BinaryIO) -> None:
        self.problem: str | None = None
        self._file = file
        self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)

    def read(self, size: int) -> bytes:
        parts = []
        while size and not self.problem:
            ended = self._stream.eof
            packed = self._stream.unused_data if ended else self._stream.unconsumed_tail
            packed = packed or self._file.read(1 << 14)
            if ended:
                if not packed:
                    break
                self._stream = zlib.decompressobj(_GZIP_OR_ZLIB)
            try:
                parts.append(self._stream.decompress(packed, size))
            except zlib.error:
                self.problem = "the compressed data is damaged here or soon after"
                break
            size -= len(parts[-1])
            if not (packed or parts[-1] or self._stream.eof):
                self.problem = "the file is cut short"
        return b"".join(parts)


def _damaged(where: str, problem: str) -> UserError:
    return UserError(f"{where}: {problem}. Copy or write the file again.")


def read_blocks(path: Path) -> Iterator[Block]:
    """Yield all the records of `path`, or raise at the first that is damaged."""
    if not (packed := packing(path)):
        raise UserError(
            f"{path}, record 1: is damaged, or this is no TFRecord file (plain, GZIP or ZLIB). "
            "Check data.path and data.format."
        )
    with path.open("rb") as file:
        unpacker = _Unpacker(file) if packed == "compressed" else None
        read: Callable[[int], bytes] = unpacker.read if unpacker else file.read
        raw, first, offset, wanted = b"", 0, 0, BLOCK_BYTES
        while more := read(wanted):
            raw += more
            edges = _edges(raw)
            data = np.frombuffer(raw, np.uint8)
            block = Block(path, first, offset, data, edges[:-1] + HEADER_BYTES, edges[1:] - FOOTER_BYTES)
            if len(block):
                _verify(block)
                yield block
            raw, first, offset = raw[edges[-1] :], first + len(block), offset + int(edges[-1])
            wanted = max(BLOCK_BYTES, _rest_of_record(raw, block.where(len(block))))
        problem = (unpacker and unpacker.problem) or (raw and "the file is cut short")
        if problem:
            raise _damaged(f"{path}, record {first + 1}", problem)


def _edges(raw: bytes) -> Ids:
    """Return where each whole record of `raw` begins, and then where the last one ends."""
    size, last = len(raw), len(raw) - _FRAME_BYTES
    length_at = _LENGTH.unpack_from
    if last < 0 or (step := length_at(raw)[0] + _FRAME_BYTES) > size:
        return np.zeros(1, np.int64)
    if (np.ndarray(size // step, "<u8", raw, strides=(step,)) == step - _FRAME_BYTES).all():
        known, at = np.arange(size // step) * step, size // step * step
    else:
        known, at = np.zeros(0, np.int64), 0
    edges = [at]
    while at <= last:
        at += length_at(raw, at)[0] + _FRAME_BYTES
        edges.append(at)
    return np.concatenate([known, np.array(edges[:-1] if at > size else edges, np.int64)])


def _rest_of_record(start: bytes, where: str) -> int:
    """Return how many bytes the record that begins with `start` lacks, once its length is to be trusted."""
    if len(start) < HEADER_BYTES:
        return 0
    if not _is_header(start):
        raise _damaged(where, "its length fails its checksum")
    length: int = _LENGTH.unpack_from(start)[0]
    if length > MOST_RECORD_BYTES:
        raise UserError(f"{where}: its {length:,} bytes are past the limit of {MOST_RECORD_BYTES >> 20} MiB.")
    return length + _FRAME_BYTES - len(start)


def _verify(block: Block) -> None:
    """Check both checksums of every record, by one CRC over all of them.

    Bytes followed by the complement of their CRC leave the CRC's register at 0. So the stored checksums
    are put in that form, and the register is 0 after the last record only if they all hold. A stored one
    that is XORed with `restart` as well leaves the register at its first value, ready for the next bytes.
    """
    restart = 0x641F6454  # the word that takes CRC-32C's register from 0 to all ones
    copy = block.data[: block.stops[-1] + FOOTER_BYTES].copy()
    words = windows(copy, 4).view("<u4")
    for places in (block.starts - 4, block.stops):
        turned = words[places] - np.uint32(0xA282EAD8)
        words[places] = ~(turned << 15 | turned >> 17) ^ np.uint32(restart)
    if google_crc32c.value(copy.tobytes()) == 0:
        return
    for record, (start, stop) in enumerate(zip(block.starts.tolist(), block.stops.tolist(), strict=True)):
        _rest_of_record(block.data[start - HEADER_BYTES : start].tobytes(), block.where(record))
        stored = block.data[stop : stop + FOOTER_BYTES].tobytes()
        if masked_crcs([block.data[start:stop].tobytes()]).tobytes() != stored:
            raise _damaged(block.where(record), "its contents fail their checksum")
