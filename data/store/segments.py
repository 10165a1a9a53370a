"""Builds parts on an executor. A large table is read in segments, which its size alone decides."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future
from dataclasses import replace
from functools import reduce
from itertools import accumulate

from reshuffle.data.columns.schema import Schema
from reshuffle.data.config import DataConfig
from reshuffle.data.sources import table
from reshuffle.data.sources.batch import CutInsideCell, Segment
from reshuffle.data.store.build import MOST_LISTED, Builder, Built
from reshuffle.data.store.parts import SourcePart
from reshuffle.errors import UserError

SEGMENT_BYTES = 32 << 20
_MOST_SEGMENTS = 1024


def segments_of(source: SourcePart, config: DataConfig) -> Sequence[Segment | None]:
    """Return an even number of segments, or one None for a part that is read whole."""
    file, *others = source.files
    count = min(file.size // SEGMENT_BYTES // 2 * 2, _MOST_SEGMENTS)
    if not count or others or config.format != "table" or config.images or not table.can_be_split(file, config):
        return [None]
    return [Segment(number, number + 1, count) for number in range(count)]


def build_parts(
    executor: Executor, builder: Builder, sources: Sequence[SourcePart], schema: Schema | None, threads: int
) -> list[Built]:
    """Return each part, built. The error that is raised is that of the earliest row, whoever finishes first."""
    tasks = [
        [
            (each, executor.submit(builder.build, source, schema, each, threads))
            for each in segments_of(source, builder.config)
        ]
        for source in sources
    ]

    def in_turn(source: SourcePart, own: list[tuple[Segment | None, Future[Built]]]) -> Iterator[Built]:
        lines = 0
        for segment, future in own:
            try:
                if unsafe := isinstance(future.exception(), CutInsideCell):  # the rest of the file is read as one
                    assert segment
                    _cancel(own)
                    future = executor.submit(
                        builder.build, source, schema, replace(segment, stop=segment.count), threads
                    )
                built = future.result()
            except UserError as error:
                raise type(error)(_renumbered(str(error), source, lines)) from error.__cause__
            yield _after(lines, built, source)
            lines += built.lines
            if unsafe:
                return

    try:
        return [
            _joined([*in_turn(source, own)], source).saved(builder.folder) if own[0][0] else own[0][1].result()
            for source, own in zip(sources, tasks, strict=True)
        ]
    finally:
        for own in tasks:
            _cancel(own)


def _cancel(tasks: list[tuple[Segment | None, Future[Built]]]) -> None:
    for _, future in tasks:
        future.cancel()


def _renumbered(message: str, source: SourcePart, lines: int) -> str:
    before = re.escape(f"{source.files[0].path.name}, line ")
    return re.sub(rf"(?<={before})\d+", lambda found: str(int(found[0]) + lines), message, count=1)


def _after(lines: int, built: Built, source: SourcePart) -> Built:
    """Return a segment with its lines counted from the start of the file."""
    texts = {
        key: tuple(_renumbered(text, source, lines) for text in getattr(built.part, key))
        for key in ("problems", "notes")
    }
    failure = built.failure and UserError(_renumbered(str(built.failure), source, lines))
    return replace(built, part=built.part.model_copy(update=texts), failure=failure)


def _joined(segments: list[Built], source: SourcePart) -> Built:
    """Return the segments of a file as one part, as if it had been read whole."""
    parts, path = [each.part for each in segments], source.files[0].path
    firsts = [0, *accumulate(sum(rows for _, rows in part.origins) for part in parts)]
    schemas = {each.part.schema_key for each in segments if each.survey.rows}
    whole = {
        "schema_key": schemas.pop() if len(schemas) == 1 else 0,
        "origins": ((source.name(path), firsts[-1]),) * bool(firsts[-1]),
        "shards": tuple(shard for part in parts for shard in part.shards),
        "skipped": tuple(first + row for first, part in zip(firsts, parts, strict=False) for row in part.skipped),
        "problems": tuple(problem for part in parts for problem in part.problems)[:MOST_LISTED],
        "tally": sum((part.tally for part in parts), Counter[str]()),
        "notes": tuple(dict.fromkeys(note for part in parts for note in part.notes)),
    }
    survey = reduce(lambda one, other: one.merged(other, path), (each.survey for each in segments))
    return Built(parts[0].model_copy(update=whole), survey, next(filter(None, (x.failure for x in segments)), None))
