"""Works out from the records themselves what each feature is, since TFRecords carry no schema."""

import math
import re
from dataclasses import dataclass

import numpy as np

from reshuffle.data.config import DataConfig
from reshuffle.data.hashing import mix
from reshuffle.data.schema import MOST_COLUMNS
from reshuffle.data.sources.cells import Survey
from reshuffle.data.sources.features import input_names, is_chosen, place, require
from reshuffle.data.sources.pictures import DEFAULT_SIZE, Unreadable, is_picture, measure
from reshuffle.data.sources.tfrecord.container import Chunk
from reshuffle.data.sources.tfrecord.decoding import Coding, RecordFeature, bytes_per_list, words_of
from reshuffle.data.sources.tfrecord.example import TOO_MANY_NAMES, Column, other_kind
from reshuffle.data.sources.tfrecord.tensors import Header, is_tensor, split_tensors
from reshuffle.data.sources.tfrecord.wire import BadRecord, Spans
from reshuffle.errors import UserError

_CONTROL = re.compile(rb"[\x00-\x08\x0e-\x1a]")


@dataclass(frozen=True)
class Plan:
    """How to read the records."""

    features: tuple[RecordFeature, ...]
    left_out: dict[str, str]


class _Traits:
    """What the records so far show of one feature."""

    def __init__(self, name: str, config: DataConfig) -> None:
        self.name, self._config = name, config
        self.stored, self.stepped = "", False
        self.coding: Coding = "list"
        self.binary = False
        self.filled = 0
        """How many records have a value."""
        self.counts: set[int] = set()
        """The least and the greatest number of values in a list that has any."""
        self.sizes: set[tuple[int, int]] = set()
        self.channels = 1
        self.headers: set[Header] = set()
        self.survey = Survey(name)
        self.lengths = 0
        """Equal for two features that have the same number of steps in each record."""

    def see(self, column: Column, chunk: Chunk, before: int) -> None:
        lists = column.lists
        if not lists.kind:
            return
        if not self.stored:
            self.stored, self.stepped = lists.kind, column.stepped
            if lists.kind == "string":
                self._recognise(lists.pieces)
        elif lists.kind != self.stored:
            raise other_kind(lists.pieces.rows[0], self.name, lists.kind, self.stored)
        counts = lists.counts
        if self.coding == "raw":
            counts = -(-bytes_per_list(lists) // np.dtype(self._config.dtypes[self.name]).itemsize)
        elif self.coding == "tensor":
            self.headers.update(split_tensors(lists.pieces)[1])
        elif self.coding == "picture":
            self._measure(lists.pieces)
        elif not self.stepped and not self.survey.settled and max([counts.max(), *self.counts]) == 1:
            cells = words_of(lists.pieces) if lists.kind == "string" else lists.numbers()
            self.survey.see(cells, new_file=chunk.first == 0)
        if (some := counts > 0).any():
            seen = [*self.counts, int(counts[some].min()), int(counts.max())]
            self.counts = {min(seen), max(seen)}
            self.filled += 1 + int(np.count_nonzero(np.diff(lists.rows[some])))
        weights = mix(lists.rows + before + 1)
        self.lengths += int(weights.sum() if self.stepped else weights @ counts.astype(np.uint64))
        self.lengths %= 2**64

    def _recognise(self, strings: Spans) -> None:
        sample = strings.pick(np.flatnonzero(strings.sizes)[:64]).blobs()
        if self.name in self._config.dtypes:
            self.coding = "raw"
        elif not sample or self.name in (*self._config.categorical, self._config.text):
            return
        elif any(map(is_picture, sample)):
            self.coding = "picture"
        elif is_tensor(sample[0]):
            self.coding = "tensor"
        else:
            self.binary = 2 * sum(map(_is_binary, sample)) > len(sample)

    def _measure(self, strings: Spans) -> None:
        for row, blob in zip(strings.rows.tolist(), strings.blobs(), strict=True):
            if self.channels == 3 and (self._config.image_size or len(self.sizes) > 1):
                return
            try:
                height, width, channels = measure(blob)
            except Unreadable as problem:
                raise BadRecord(row, f'the picture in "{self.name}" cannot be read: {problem}.') from None
            self.sizes.add((height, width))
            self.channels = max(self.channels, channels)

    def describe(self, where: object, records: int) -> RecordFeature:
        config, name = self._config, self.name
        dtype, varying = self.stored, self.stepped or max(self.counts) > 1
        shape: tuple[int, ...] = ()
        given = config.shapes.get(name)
        if self.coding == "picture":
            size = config.image_size or (next(iter(self.sizes)) if len(self.sizes) == 1 else DEFAULT_SIZE)
            dtype, shape = "uint8", (*size, self.channels)
        elif self.coding == "tensor":
            dtype, shape, varying = self._tensor_form(where)
        elif self.stored == "string" and self.coding == "list":
            if self.binary or given:
                raise UserError(
                    f'{where}: "{name}" holds bytes of no known type. Give it, as in data.dtypes: '
                    f"{{{name}: uint8}}, and a shape in data.shapes, or leave it out of data.features."
                )
        elif name not in config.categorical or self.coding == "raw":
            dtype = config.dtypes.get(name, dtype)
            if self.coding == "list" and name in config.dtypes and (self.stored, dtype) != ("int64", "uint8"):
                raise UserError(
                    f'data.dtypes: "{name}" is a list of {self.stored}. The key applies to bytes, and as '
                    "uint8 to integers that are pixels. Remove it."
                )
            shape, varying = self._list_form(where, given)
        if name == config.text:
            if dtype != "string" or varying:
                raise UserError(f'{where}: data.text needs one string a record, which "{name}" is not.')
            varying = True
        if name in config.categorical and shape:
            shape, varying = (), True
        return RecordFeature(
            name=name,
            dtype=dtype,
            shape=shape,
            varying=varying,
            stored=self.stored,
            coding=self.coding,
            stepped=self.stepped,
            optional=self.filled < records,
        )

    def _list_form(self, where: object, given: tuple[int, ...] | None) -> tuple[tuple[int, ...], bool]:
        least, most = min(self.counts), max(self.counts)
        if least < most:
            if self.stepped:
                raise UserError(
                    f'{where}: the steps of "{self.name}" have from {least:,} to {most:,} values. '
                    "Pad them to one length, or leave it out of data.features."
                )
            return given or (), True
        if given and math.prod(given) != most:
            raise UserError(
                f'data.shapes: {list(given)} is {math.prod(given):,} values, but "{self.name}" has {most:,} in {where}.'
            )
        return given or ((most,) if most > 1 else ()), self.stepped

    def _tensor_form(self, where: object) -> tuple[str, tuple[int, ...], bool]:
        dtype, shape = min(self.headers)
        if self.name in self._config.shapes:
            raise UserError(f'data.shapes: "{self.name}" in {where} has a shape of its own. Remove the key.')
        if self.stepped or len(self.headers) == 1:
            return dtype, shape, self.stepped
        return dtype, shape[1:], True


def _is_binary(value: bytes) -> bool:
    """Whether `value` is no text. One in an encoding other than UTF-8 has just a few odd letters."""
    text = value[:1024].decode(errors="replace")
    return _CONTROL.search(value[:1024]) is not None or text.count("\ufffd") > max(3, len(text) // 4)


class Profile:
    """What the records so far show of all the features that might be inputs."""

    def __init__(self, config: DataConfig, where: object) -> None:
        self._config, self._where = config, where
        self._traits: dict[str, _Traits] = {}
        self.records = 0
        self._unused = {config.label, *config.key_columns.values()}

    def see(self, chunk: Chunk, columns: dict[str, Column]) -> None:
        config = self._config
        for name, column in columns.items():
            if name not in self._traits:
                if len(self._traits) == MOST_COLUMNS:
                    raise BadRecord(column.messages.rows[0], TOO_MANY_NAMES)
                self._traits[name] = _Traits(name, config)
            wanted = name in config.features if config.features else name not in self._unused
            if wanted or name == config.text or (name == config.label and config.horizon):
                self._traits[name].see(column, chunk, self.records)
        self.records += len(chunk)

    def plan(self) -> Plan:
        config, where = self._config, self._where
        names = sorted(self._traits)  # writers put them in no fixed order
        require([*config.shapes, *config.dtypes], names, where, "feature")
        features, left_out = [], {}
        for name in input_names(config, names, where, "feature"):
            require([name], self._traits, where, "feature")
            traits = self._traits[name]
            if not traits.counts:
                if is_chosen(name, config):
                    raise UserError(f'{where}: the feature "{name}" has no value in any record.')
                left_out[name] = "it has no value in any record"
                continue
            feature = traits.describe(where, self.records)
            if feature.scalar and not feature.optional and not is_chosen(name, config) and traits.survey.reason:
                left_out[name] = traits.survey.reason
            else:
                features.append(feature)
        return Plan(tuple(place(self._gathered(features), config)), left_out)

    def _gathered(self, features: list[RecordFeature]) -> list[RecordFeature]:
        """Return `features`, with the lists of numbers that always have equal lengths in one field."""
        groups: dict[int, list[str]] = {}
        for x in features:
            simple = len(x.shape) <= x.stepped and (x.stepped or x.coding != "tensor")
            if x.varying and simple and x.kind(self._config) == "numbers":
                groups.setdefault(self._traits[x.name].lengths, []).append(x.name)
        shared = [names for names in groups.values() if len(names) > 1]
        fields = {name: f"steps{number or ''}" for number, names in enumerate(shared) for name in names}
        return [x.model_copy(update={"field": fields.get(x.name, "")}) for x in features]
