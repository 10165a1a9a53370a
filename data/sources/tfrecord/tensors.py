"""Strings that hold a `TensorProto`, as `tf.io.serialize_tensor` writes them."""

import math
import re
from dataclasses import replace

import numpy as np

from reshuffle.data.sources.tfrecord.wire import BadRecord, Spans, fields, refuse, varints

_DTYPES = {
    **{1: "float32", 2: "float64", 3: "int32", 4: "uint8", 5: "int16", 6: "int8", 9: "int64", 10: "bool"},
    **{17: "uint16", 19: "float16", 22: "uint32", 23: "uint64"},
}
_DTYPE, _SHAPE, _CONTENT, _DIMENSION, _SIZE = 0x08, 0x12, 0x22, 0x12, 0x08
_NO_TENSOR = "holds a string that is not a serialised tensor of numbers, unlike those before it."

Header = tuple[str, tuple[int, ...]]


def is_tensor(value: bytes) -> bool:
    if not re.match(rb"\x08.\x12", value, re.DOTALL):
        return False
    try:
        split_tensors(_whole(value))
    except BadRecord:
        return False
    return True


def _whole(value: bytes) -> Spans:
    return Spans.of_records(np.frombuffer(value, np.uint8), np.array([0]), np.array([len(value)]))


def split_tensors(strings: Spans) -> tuple[Spans, dict[Header, int]]:
    """Return the elements' bytes, and each dtype and shape with the first record that has it."""
    try:
        found = fields(strings, (_DTYPE, _SHAPE, _CONTENT))
    except BadRecord as error:
        raise BadRecord(error.row, _NO_TENSOR) from None
    begins, chosen = strings.ends.copy(), found.tags == _CONTENT
    refuse(found.values.ends[chosen] != strings.ends[found.owners[chosen]], found.values.rows[chosen], _NO_TENSOR)
    begins[found.owners[chosen]] = found.values.begins[chosen]
    contents = replace(strings, begins=begins)
    places = replace(strings, ends=begins).distinct()[1]
    headers: dict[Header, int] = {}
    # What precedes the content includes its length, so one tensor with each opening speaks for the rest.
    for number in np.unique(places, return_index=True)[1].tolist():
        row = int(strings.rows[number])
        header = _header(found.values.pick(mine := found.owners == number), found.tags[mine].tolist())
        size = contents.ends[number] - contents.begins[number]
        if header is None or math.prod(header[1]) * np.dtype(header[0]).itemsize != size:
            raise BadRecord(row, _NO_TENSOR)
        headers.setdefault(header, row)
    return contents, headers


def _header(parts: Spans, tags: list[int]) -> Header | None:
    if tags[:2] != [_DTYPE, _SHAPE]:
        return None
    dtype = _DTYPES.get(int(varints(parts.pick(slice(0, 1)))[0][0]))
    dimensions = fields(parts.pick(slice(1, 2)), (_DIMENSION,)).values
    sizes = fields(dimensions, (_SIZE,))
    shape = np.zeros(len(dimensions), np.int64)  # a size of 0 is not written
    shape[sizes.owners] = varints(sizes.values)[0]
    return (dtype, tuple(shape.tolist())) if dtype and len(shape) <= 16 and (shape >= 0).all() else None
