"""The lists of one feature as an Arrow column. Reading a file and reading in place both come through here."""

import numpy as np
import pyarrow as pa

from reshuffle.data.config import DataConfig
from reshuffle.data.sources.batch import Location, listed_by, nested
from reshuffle.data.sources.tfrecord.example import Feature, Lists, other_kind, sum_by
from reshuffle.data.sources.tfrecord.tensors import is_tensor, split_tensors
from reshuffle.data.sources.tfrecord.wire import Spans, refuse
from reshuffle.data.types import Ids
from reshuffle.errors import UserError


def as_arrow(feature: Feature, count: int, config: DataConfig) -> pa.Array:
    """Return a cell for each of `count` records: a value, a list of them or, for a feature list, a list of those."""
    lists = feature.lists
    values, counts = _values(lists, feature.name, config)
    if feature.stepped:
        return listed_by(np.bincount(lists.rows, minlength=count), listed_by(counts, values))
    counts = sum_by(lists.rows, counts, count)
    if counts.max(initial=0) > 1 or pa.types.is_nested(values.type):
        return listed_by(counts, values)
    return values if counts.all() else values.take(pa.array(np.cumsum(counts) - 1, mask=counts == 0))


def locate(feature: Feature, starts: Ids, offset: int, config: DataConfig) -> Location:
    """Return where the feature lies in the records that begin at `starts`, which are `offset` into their file."""
    messages = feature.messages
    ends, sizes = starts.copy(), np.zeros(len(starts), np.uint32)
    ends[messages.rows], sizes[messages.rows] = messages.ends, messages.sizes
    runs, dtype, _ = _bytes_of_numbers(feature.lists, feature.name, config)
    runs = runs.pick(runs.sizes > 0)
    bare = not feature.stepped and np.diff(runs.rows).all() and (runs.ends == ends[runs.rows]).all()
    return Location(ends + offset, sizes, dtype if bare else "")


def _values(lists: Lists, name: str, config: DataConfig) -> tuple[pa.Array, Ids]:
    """Return all the values, flat, and how many of them each list has."""
    if name in config.dtypes and lists.kind in ("float32", "int64"):
        if (lists.kind, config.dtypes[name]) != ("int64", "uint8"):
            raise UserError(
                f'data.dtypes: "{name}" is a list of {lists.kind}. The key applies to bytes, and as '
                "uint8 to integers that are pixels. Remove it."
            )
        numbers, problem = lists.numbers(), f'"{name}" does not fit uint8. See data.dtypes.'
        refuse((numbers < 0) | (numbers > 255), np.repeat(lists.rows, lists.counts), problem)
        return pa.array(numbers.astype(np.uint8)), lists.counts
    if lists.kind != "string":
        return pa.array(lists.numbers()) if lists.kind else pa.nulls(0), lists.counts
    runs, dtype, shape = _bytes_of_numbers(lists, name, config)
    if not dtype:
        offsets = pa.py_buffer(np.concatenate([[0], np.cumsum(runs.sizes)]))
        strings = pa.Array.from_buffers(pa.large_binary(), len(runs), [None, offsets, pa.py_buffer(runs.joined())])
        return strings, lists.counts
    size = np.dtype(dtype).itemsize * int(np.prod(shape))
    refuse(runs.sizes % size != 0, runs.rows, f'"{name}" is no whole number of {dtype} values. See data.dtypes.')
    owners = np.repeat(np.arange(len(lists.counts)), lists.counts)
    values = nested(pa.array(runs.joined().view(np.dtype(dtype).newbyteorder("<"))), shape)
    return values, sum_by(owners, runs.sizes, len(lists.counts)) // size


def _bytes_of_numbers(lists: Lists, name: str, config: DataConfig) -> tuple[Spans, str, tuple[int, ...]]:
    """Return where floats, or a raw or serialised tensor, lie; their dtype; and a tensor's axes but the first.

    For anything else, return the values as they are, and no dtype.
    """
    pieces = lists.pieces
    if lists.kind != "string":
        return pieces, "float32" if lists.kind != "int64" else "", ()
    if name in config.dtypes:
        return pieces, config.dtypes[name], ()
    if not any(map(is_tensor, pieces.pick(np.flatnonzero(pieces.sizes)[:1]).blobs())):
        return pieces, "", ()
    runs, headers = split_tensors(pieces)
    dtype, shape = next((header for header in headers if 0 not in header[1]), (next(iter(headers))[0], ()))
    for (other, other_shape), row in headers.items():
        if other != dtype or (other_shape[1:] != shape[1:] and 0 not in other_shape):
            raise other_kind(row, name, f"{other} of shape {other_shape}", f"{dtype} of shape {shape}")
    return runs, dtype, shape[1:]
