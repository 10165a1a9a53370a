"""Other people's TFRecord files: indexed where they lie or, if compressed, imported once.

container -> wire -> example -> decoding turn bytes into arrays. `inference` chooses a plan, `indexing`
follows it into the store, and `reader` serves batches from the files.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from reshuffle.data.config import DataConfig
from reshuffle.data.schema import Schema
from reshuffle.data.sources import Request
from reshuffle.data.sources.finding import find_files
from reshuffle.data.sources.tfrecord.container import Chunk, packing, read_chunks
from reshuffle.data.sources.tfrecord.decoding import RecordFeature
from reshuffle.data.sources.tfrecord.example import Column
from reshuffle.data.sources.tfrecord.indexing import Indexer, columns_of
from reshuffle.data.sources.tfrecord.inference import Plan, Profile
from reshuffle.data.sources.tfrecord.wire import BadRecord
from reshuffle.data.store import StoreWriter
from reshuffle.errors import UserError

# A shard whose first bytes are damaged must be refused, not passed over, so its name counts too.
_SHARD_NAME = re.compile(r"tfrec|-\d+-of-\d+(\.gz)?$", re.IGNORECASE)
_COMPANIONS = {
    ".json",
    ".csv",
    ".txt",
    ".md",
    ".py",
    ".pbtxt",
    ".yaml",
    ".idx",
    ".index",
    ".tfindex",
    ".crc",
    ".md5",
}


def _is_shard(path: Path) -> bool:
    if not path.is_file() or not path.stat().st_size:
        return False
    named = _SHARD_NAME.search(path.name) is not None and path.suffix.lower() not in _COMPANIONS
    return named or packing(path) is not None


def find(paths: Sequence[Path], config: DataConfig) -> list[Path]:
    return find_files(paths, _is_shard, "TFRecord files")


def read(request: Request, writer: StoreWriter) -> Schema:
    in_place = all(packing(path) != "compressed" for path in request.files)
    begin = partial(Indexer, request, writer, in_place=in_place)
    if request.like:
        plan, indexer = Plan(tuple(RecordFeature(**x) for x in request.like.reading["features"]), {}), None
    else:
        plan, indexer = _infer(request, begin)
    if indexer is None:
        indexer = begin(plan)
        _scan(request.files, indexer.add)
    note = (
        "The files are read where they lie, so they must stay as they are."
        if in_place
        else "Compressed files allow no random access, so the records were copied."
    )
    return indexer.finish(plan.left_out, [note])


def _infer(request: Request, begin: Callable[[Plan], Indexer]) -> tuple[Plan, Indexer | None]:
    """Return the plan that fits all the records and, if the first few gave the same, its finished pass."""
    profile = Profile(request.config, request.paths[0])
    indexer: Indexer | None = None

    def visit(chunk: Chunk, columns: dict[str, Column]) -> None:
        nonlocal indexer
        first = not profile.records
        profile.see(chunk, columns)
        running, indexer = indexer, None
        if first or running:
            # The fault may be the early plan's. If it is the data's, the second pass meets it again.
            with suppress(UserError, BadRecord):
                plan = profile.plan()
                running = running or begin(plan)
                if running.plan.features == plan.features:
                    running.add(chunk, columns)
                    indexer = running

    _scan(request.files, visit)
    if not profile.records:
        raise UserError(f"{request.paths[0]}: holds no records.")
    return profile.plan(), indexer


def _scan(files: Sequence[Path], visit: Callable[[Chunk, dict[str, Column]], None]) -> None:
    for path in files:
        for chunk in read_chunks(path):
            try:
                visit(chunk, columns_of(chunk))
            except BadRecord as error:
                raise UserError(f"{chunk.where(error.row)}: {error}") from None
