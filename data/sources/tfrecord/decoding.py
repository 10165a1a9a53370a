"""Turns the lists of one feature into arrays. Indexing and random access both come through here."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from reshuffle.data.schema import MISSING, MOST_RECORD_BYTES, Array, Ids
from reshuffle.data.sources.cells import Cells, Words
from reshuffle.data.sources.features import Feature
from reshuffle.data.sources.pictures import decode_all
from reshuffle.data.sources.tfrecord.example import Column, Lists, other_kind, sum_by
from reshuffle.data.sources.tfrecord.tensors import split_tensors
from reshuffle.data.sources.tfrecord.wire import BadRecord, Spans, refuse

Coding = Literal["list", "raw", "tensor", "picture"]


class RecordFeature(Feature):
    """A feature of TFRecords. `dtype` and `shape` are those of its values once decoded."""

    stored: str
    """The kind of list that holds it: "float32", "int64" or "string"."""
    coding: Coding = "list"
    """What a string holds: itself, bare little-endian numbers, a TensorProto, or an encoded picture."""
    stepped: bool = False
    """It is a feature list of a SequenceExample."""
    optional: bool = False
    """Some training records have no value for it."""


@dataclass(frozen=True)
class Decoded:
    cells: Cells
    """A value for each record or, where `lengths` is given, for each step."""
    lengths: Ids | None


def words_of(strings: Spans) -> Words:
    distinct, places = strings.distinct()
    return Words([value.decode(errors="backslashreplace") for value in distinct], places)


def decode(column: Column, feature: RecordFeature, count: int, *, categories: bool = False) -> Decoded:
    """Return the values of `feature` in `count` records, or raise for one that does not fit it."""
    lists, name = column.lists, feature.name
    if lists.kind not in ("", feature.stored):
        raise other_kind(lists.pieces.rows[0], name, lists.kind, feature.stored)
    if column.stepped != feature.stepped and len(lists.rows):
        forms = ("a plain feature", "a feature list")
        raise other_kind(lists.rows[0], name, forms[column.stepped], forms[feature.stepped])
    width = math.prod(feature.shape)
    refuse(
        unpacked_bytes(column, feature, count) > MOST_RECORD_BYTES,
        np.arange(count),
        f'"{name}" would unpack to more than the limit of {MOST_RECORD_BYTES >> 20} MiB.',
    )
    flat, counts = _elements(lists, feature)
    if feature.varying and (categories or not feature.stepped):  # a list holds any number of steps
        _check_counts(counts % width != 0, counts, lists, feature)
        slots = np.maximum(counts, 1) if feature.stepped else counts // width
        present = np.repeat(counts > 0, slots)
        rows = np.repeat(lists.rows, slots)
    else:
        _check_counts((counts != width) & (counts != 0), counts, lists, feature)
        rows = lists.rows if feature.stepped else np.arange(count)
        present = counts > 0 if feature.stepped else sum_by(lists.rows, counts, count) > 0
    if feature.dtype == "uint8" and feature.shape:
        refuse(~present, rows, f'has no "{name}". Fill it in, or remove the record.')
    lengths = np.bincount(rows, minlength=count) if feature.varying else None
    return Decoded(_spread(flat, present, feature.shape), lengths)


def unpacked_bytes(column: Column, feature: RecordFeature, count: int) -> Ids:
    """Return about how much memory each record needs. Gaps and pictures make that more than its size."""
    size = math.prod(feature.shape) * (1 if feature.dtype == "uint8" else 4)
    if feature.varying and feature.coding == "picture":
        return sum_by(column.lists.rows, np.maximum(column.lists.counts, 1), count) * size
    return np.bincount(column.lists.rows, minlength=count) * size if feature.stepped else np.full(count, size)


def _check_counts(bad: Array, counts: Ids, lists: Lists, feature: RecordFeature) -> None:
    if bad.any():
        number, width = int(bad.argmax()), math.prod(feature.shape)
        needed = f"a multiple of {width:,}" if feature.varying and not feature.stepped else f"{width:,}"
        raise BadRecord(
            lists.rows[number],
            f'"{feature.name}" has {counts[number]:,} values, but needs {needed}. '
            "Correct the record, or see data.shapes and data.features.",
        )


def contents(lists: Lists, feature: RecordFeature) -> Spans:
    """Return where the bare bytes of floats, or of a raw or serialised tensor, lie."""
    if feature.coding != "tensor":
        return lists.pieces
    spans, headers = split_tensors(lists.pieces)
    for (dtype, shape), row in headers.items():
        step = shape[1:] if feature.varying and not feature.stepped else shape
        if dtype != feature.dtype or (step != feature.shape and 0 not in shape):
            raise other_kind(
                row, feature.name, f"{dtype} of shape {shape}", f"{feature.dtype} of shape {feature.shape}"
            )
    return spans


def _elements(lists: Lists, feature: RecordFeature) -> tuple[Cells, Ids]:
    """Return all the values, flat, and how many of them each list has."""
    pieces, name = lists.pieces, feature.name
    if feature.dtype == "string":
        return words_of(pieces), lists.counts
    if feature.coding == "list":
        numbers = lists.numbers()
        if feature.dtype == "uint8":
            rows = np.repeat(lists.rows, lists.counts)
            refuse((numbers < 0) | (numbers > 255), rows, f'"{name}" does not fit uint8. See data.dtypes.')
        return numbers.astype(feature.dtype, copy=False), lists.counts
    if feature.coding == "picture":
        if not feature.varying or feature.stepped:
            refuse(lists.counts > 1, lists.rows, f'"{name}" holds several pictures, where one is expected.')
        pictures, problems = decode_all(pieces.blobs(), feature.shape)
        for number, problem in problems.items():
            raise BadRecord(pieces.rows[number], f'the picture in "{name}" cannot be read: {problem}.')
        return pictures.ravel(), lists.counts * math.prod(feature.shape)
    spans, dtype = contents(lists, feature), np.dtype(feature.dtype).newbyteorder("<")
    problem = f'"{name}" is no whole number of {feature.dtype} values. See data.dtypes.'
    refuse(spans.sizes % dtype.itemsize != 0, spans.rows, problem)
    return spans.joined().view(dtype), bytes_per_list(replace(lists, pieces=spans)) // dtype.itemsize


def bytes_per_list(lists: Lists) -> Ids:
    """Return the total size of the strings in each list."""
    return sum_by(np.repeat(np.arange(len(lists.counts)), lists.counts), lists.pieces.sizes, len(lists.counts))


def _spread(flat: Cells, present: Array, shape: tuple[int, ...]) -> Cells:
    """Return a value of `shape` for each of `present`, missing where it is False."""
    if isinstance(flat, Words):
        if present.all():
            return flat
        places = np.full(len(present), len(flat.spellings))
        places[present] = flat.places
        return Words([*flat.spellings, MISSING], places)
    if present.all():
        return flat.reshape(len(present), *shape)
    values = np.ma.array(np.zeros((len(present), *shape), flat.dtype), mask=True)
    values[present] = flat.reshape(-1, *shape)
    return values
