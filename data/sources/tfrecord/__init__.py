"""`format: tfrecord`: other people's TFRecord files, whose bytes go through container, wire, example and features."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from reshuffle.buckets import threads_for
from reshuffle.data.config import DataConfig
from reshuffle.data.sources.batch import Location, Request, SourceBatch
from reshuffle.data.sources.files import SourceFile, find_files
from reshuffle.data.sources.names import ColumnNames
from reshuffle.data.sources.tfrecord.container import Block, packing, read_blocks
from reshuffle.data.sources.tfrecord.example import Feature, find_features, other_kind
from reshuffle.data.sources.tfrecord.features import as_arrow, locate
from reshuffle.data.sources.tfrecord.wire import BadRecord, Spans
from reshuffle.data.threads import prefetch
from reshuffle.data.types import Array, Ids
from reshuffle.errors import UserError

# A shard whose first bytes are damaged must be refused, not passed over, so its name counts too.
_SHARD_NAME = re.compile(r"tfrec|-\d+-of-\d+(\.gz)?$", re.IGNORECASE)
_COMPANIONS = re.compile(r"\.(json|csv|txt|md|py|pbtxt|yaml|idx|index|tfindex|crc|md5)", re.IGNORECASE)


def _is_shard(file: SourceFile) -> bool:
    path = file.path
    named = _SHARD_NAME.search(path.name) and not _COMPANIONS.fullmatch(path.suffix)
    return file.size > 0 and bool(named or packing(path))


def find(paths: Sequence[Path]) -> list[SourceFile]:
    return find_files(paths, _is_shard, "TFRecord files")


def allow_random_access(files: Sequence[SourceFile]) -> bool:
    return "compressed" not in prefetch(packing, [file.path for file in files], threads_for(files[0].path))


def read(files: Sequence[SourceFile], request: Request) -> Iterator[SourceBatch]:
    kinds: dict[str, str] = {}
    for file in files:
        for block in read_blocks(file.path):
            try:
                batch = _batch(block, request, kinds)
            except BadRecord as error:
                raise UserError(f"{block.where(error.row)}: {error}") from None
            yield batch


def _batch(block: Block, request: Request, kinds: dict[str, str]) -> SourceBatch:
    """`kinds` has those of the features in the blocks before, and is added to."""
    records = Spans.of_records(block.data, block.starts, block.stops)
    features = find_features(records)
    names = ColumnNames(sorted(features), block.path, complete=False)  # writers put them in no fixed order
    columns = {name: as_arrow(features[name], len(block), request.config) for name in request.select(names)}
    for name in columns:
        if (lists := features[name].lists).kind and kinds.setdefault(name, lists.kind) != lists.kind:
            raise other_kind(int(lists.rows[0]), name, lists.kind, kinds[name])
    return SourceBatch(
        pa.record_batch(columns or {"": pa.nulls(len(block))}),
        names,
        [block.path],
        block.where,
        steps=frozenset(name for name in columns if features[name].stepped),
        locate=partial(_locate, block, features, request.config),
    )


def _locate(block: Block, features: dict[str, Feature], config: DataConfig, name: str) -> Location:
    if name not in features:
        return Location(block.starts + block.offset, np.zeros(len(block), np.uint32), "")
    return locate(features[name], block.starts, block.offset, config)


def read_in_place(data: Array, ends: Ids, sizes: Ids, name: str, config: DataConfig, *, steps: bool) -> pa.Array:
    """Return the cells of one column that lie at the given places of mapped files. See `Location`."""
    return as_arrow(Feature(name, Spans.of_records(data, ends - sizes, ends), steps), len(ends), config)
