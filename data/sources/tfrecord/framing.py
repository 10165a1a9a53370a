"""The TFRecord container: length, its checksum, payload, its checksum."""

import struct
from collections.abc import Iterable

import google_crc32c
import numpy as np
from numpy.typing import NDArray

HEADER_BYTES = 12
FOOTER_BYTES = 4


def masked_crcs(payloads: Iterable[bytes]) -> NDArray[np.uint32]:
    """Return the checksum that a TFRecord file holds for each of `payloads`."""
    crcs = np.fromiter(map(google_crc32c.value, payloads), np.uint32)
    return ((crcs >> 15 | crcs << 17) + np.uint32(0xA282EAD8)).astype("<u4")


def frame(payloads: list[bytes]) -> bytes:
    """Return `payloads` as consecutive records."""
    lengths = [struct.pack("<Q", len(payload)) for payload in payloads]
    checks = (masked_crcs(part).view("V4").tolist() for part in (lengths, payloads))
    records = zip(lengths, next(checks), payloads, next(checks), strict=True)
    return b"".join(part for record in records for part in record)
