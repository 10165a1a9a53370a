"""Rows as standard `tf.train.Example` records, laid out so that reading needs no parsing.

The fields of fixed size come first, at the same offset in every record. Each other follows as a further
serialised Example, which protobuf defines as merging into the first.
"""

import struct
from collections.abc import Mapping
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from reshuffle.data.sources.tfrecord.framing import FOOTER_BYTES, HEADER_BYTES, frame, masked_crcs
from reshuffle.data.types import Array, Ids, Values


class Records(NamedTuple):
    framed: Array
    """The bytes of the records, end to end."""
    sizes: Ids
    offsets: dict[str, int]
    """Of each fixed feature, from the start of its record."""
    varying_offsets: dict[str, Ids]
    remainder_bytes: int
    """How much of each record the fixed remainders take."""


def remainder_name(name: str) -> str:
    return f"{name}_remainder"


def split_doubles(values: Array) -> tuple[Array, Array]:
    """Return float64 `values` rounded to float32, which is all that a float_list holds, and what that lost.

    A remainder is the difference between the two bit patterns, as float64. Outside float32's range it is 0.
    """
    with np.errstate(over="ignore"):
        rounded = values.astype("<f4")
    lost = values.view("<i8") - rounded.astype("<f8").view("<i8")
    remainders = lost.astype("<i4")
    remainders[remainders != lost] = 0
    return rounded, remainders


def join_doubles(rounded: Array, remainders: Array) -> Array:
    doubles = rounded.astype("<f8")
    doubles.view("<i8")[...] += remainders
    return doubles


def encode_records(fields: Mapping[str, Values]) -> Records:
    fixed: dict[str, Array] = {}
    remainders: dict[str, Array] = {}
    varying: dict[str, Values] = {}
    for name, values in fields.items():
        parts = split_doubles(values.array) if values.array.dtype == np.float64 else (values.array,)
        for group, part_name, part in zip((fixed, remainders), (name, remainder_name(name)), parts, strict=False):
            if values.lengths is None:
                group[part_name] = part
            else:
                varying[part_name] = Values(part, values.lengths)
    first = next(iter(fields.values()))
    count = len(first.array if first.lengths is None else first.lengths)
    records, offsets, remainder_bytes = _fixed_records(count, fixed, remainders)
    layout = f"{HEADER_BYTES}x{records.shape[1] - HEADER_BYTES - FOOTER_BYTES}s{FOOTER_BYTES}x"
    bodies = map(itemgetter(0), struct.iter_unpack(layout, records.data))  # one at a time, so each is in the cache
    sizes, varying_offsets = np.full(count, records.shape[1]), dict[str, Ids]()
    if not varying:
        records[:, -FOOTER_BYTES:] = masked_crcs(bodies).view(np.uint8).reshape(-1, FOOTER_BYTES)
        return Records(records.ravel(), sizes, offsets, varying_offsets, remainder_bytes)
    payloads: list[bytes] = list(bodies)
    for name, (array, lengths, _) in varying.items():
        raw, step, floats = array.tobytes(), array[:1].nbytes, array.dtype == np.float32
        ends = (np.cumsum(np.asarray(lengths)) * step).tolist()
        for row, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
            payloads[row] += _lone_example(name, end - start, floats) + raw[start:end]
        sizes = np.fromiter(map(len, payloads), np.int64) + HEADER_BYTES + FOOTER_BYTES
        varying_offsets[name] = sizes - FOOTER_BYTES - np.asarray(lengths) * step
    return Records(np.frombuffer(frame(payloads), np.uint8), sizes, offsets, varying_offsets, remainder_bytes)


def _fixed_records(count: int, *examples: Mapping[str, Array]) -> tuple[Array, dict[str, int], int]:
    """Return framed records as the rows of an array, their last checksum unset; each feature's offset; and the
    size of all but the first of the `examples` that each is merged from."""
    payload, offsets, sizes, raw = b"", dict[str, int](), [], {}
    for features in [examples[0], *filter(None, examples[1:])]:
        body, ends = b"", {}
        for name, values in features.items():
            raw[name] = np.ascontiguousarray(values).reshape(count, -1).view(np.uint8)
            body += _entry(name, raw[name].shape[1], values.dtype == np.float32) + bytes(raw[name].shape[1])
            ends[name] = len(body)
        payload += _opening(1, len(body)) + body
        offsets |= {
            name: HEADER_BYTES + len(payload) - len(body) + end - raw[name].shape[1] for name, end in ends.items()
        }
        sizes.append(len(payload))
    records = np.tile(np.frombuffer(frame([payload]), np.uint8), (count, 1))
    for name, values in raw.items():
        records[:, offsets[name] : offsets[name] + values.shape[1]] = values
    return records, offsets, sizes[-1] - sizes[0]


def _opening(tag: int, size: int) -> bytes:
    """Return the bytes that open a length-delimited protobuf field."""
    varint = bytearray([tag << 3 | 2])
    while size >= 0x80:
        varint.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*varint, size])


def _entry(name: str, size: int, floats: bool) -> bytes:
    """Return what precedes `size` bytes of values in an entry of `Features.feature`."""
    prefix = _opening(1, size)
    for tag in (2 if floats else 1, 2):  # float_list or bytes_list, within the entry's value
        prefix = _opening(tag, len(prefix) + size) + prefix
    prefix = _opening(1, len(name.encode())) + name.encode() + prefix
    return _opening(1, len(prefix) + size) + prefix


@lru_cache(maxsize=4096)
def _lone_example(name: str, size: int, floats: bool) -> bytes:
    entry = _entry(name, size, floats)
    return _opening(1, len(entry) + size) + entry
