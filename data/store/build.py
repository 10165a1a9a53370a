"""Reads one part of a source: surveys it, and writes its shards. It needs nothing of any other part."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import Self

from reshuffle.buckets import threads_for
from reshuffle.data.columns.cells import Cells
from reshuffle.data.columns.image import Images, sources_of
from reshuffle.data.columns.roles import choose_roles
from reshuffle.data.columns.schema import Schema, resolve
from reshuffle.data.columns.survey import Survey
from reshuffle.data.config import DataConfig
from reshuffle.data.sources import load_source
from reshuffle.data.sources.batch import Request, Segment, SourceBatch
from reshuffle.data.sources.files import SourceFile
from reshuffle.data.sources.names import ColumnNames
from reshuffle.data.store.folder import scratch_for, write_whole
from reshuffle.data.store.manifest import Part, Shard, digest_of, stamp_of
from reshuffle.data.store.parts import SourcePart
from reshuffle.data.store.rows import Rows, cells_of, convert, own_cells, pieces
from reshuffle.data.store.writer import ShardWriter
from reshuffle.data.threads import prefetch
from reshuffle.errors import UserError

MOST_LISTED = 200
SKIP_ADVICE = "To leave such {} out, set data.bad_rows: skip."


@dataclass(frozen=True)
class Built:
    part: Part
    survey: Survey
    failure: UserError | None = None
    """Why the part does not fit the schema that it was given, which the whole survey may yet change."""
    lines: int = 0
    """Of a segment of text."""

    def saved(self, folder: Path) -> Self:
        write_whole(self.part.survey_path(folder), self.survey.model_dump_json().encode())
        return self


@dataclass(frozen=True)
class Builder:
    config: DataConfig
    folder: Path
    reference: Schema | None
    in_place: bool

    def likely_schema(self, sources: Iterable[SourcePart]) -> Schema | None:
        """Return the schema that the first batch of all suggests, if it does."""
        with scratch_for(self.folder) as scratch:
            for source in sources:
                if head := next(self._batches(source, self._request(None, scratch)), None):
                    return self._suggested(self._surveyed(head)[1], source)
        return None

    def build(
        self, source: SourcePart, schema: Schema | None, segment: Segment | None = None, threads: int = 0
    ) -> Built:
        """Without a `schema`, the first batch suggests one. Where it cannot, the part is only surveyed."""
        with scratch_for(self.folder) as scratch:
            request = replace(self._request(schema, scratch), segment=segment)
            batches, where = self._batches(source, request), source.files[0].path
            examine = lru_cache(maxsize=1)(self._surveyed)  # the first batch is asked for twice
            if schema is None and (head := next(batches, None)):
                batches, schema = chain([head], batches), self._suggested(examine(head)[1], source)
            writer = _PartWriter(self, source, schema, request)
            survey, failure = Survey(), None

            def read(batch: SourceBatch) -> tuple[SourceBatch, Survey, Rows | UserError | None]:
                cells, surveyed = examine(batch)
                try:
                    return (
                        batch,
                        surveyed,
                        convert(batch, cells, schema, self.config) if schema and not failure else None,
                    )
                except UserError as error:
                    return batch, surveyed, error

            cut = (piece for batch in batches for piece in (pieces(batch, schema, self.config) if schema else [batch]))
            for batch, surveyed, rows in prefetch(read, cut, threads):
                survey = survey.merged(surveyed, where)
                if isinstance(rows, UserError):
                    failure = failure or rows
                elif rows:
                    writer.add(batch, rows)
            built = Built(writer.finish(), survey, failure, segment.lines if segment else 0)
        if not all(prefetch(SourceFile.is_unchanged, source.files, threads_for(where))):
            raise UserError(f"{where}: changed while it was being read. Try again when it is whole.")
        return built if segment else built.saved(self.folder)

    def _request(self, schema: Schema | None, scratch: Path) -> Request:
        known, reference = self.reference or schema, self.reference
        trained_on = (known.columns if known else ()) or tuple(self._needed())
        select = partial(self._select, first=known is None)
        return Request(self.config, select, scratch, trained_on, reference.optional if reference else ())

    def _batches(self, source: SourcePart, request: Request) -> Iterator[SourceBatch]:
        return map(self._unless_hopeless, load_source(self.config.format).read(source.files, request))

    def _suggested(self, survey: Survey, source: SourcePart) -> Schema | None:
        with suppress(UserError):
            return resolve(survey, self.config, source.files[0].path, self.reference).schema
        return None

    def _unless_hopeless(self, batch: SourceBatch) -> SourceBatch:
        """Bad rows are listed together at the end, unless they are all that there is, or too many to list."""
        if len(batch.problems) >= min(len(batch), MOST_LISTED) > 0 and self.config.bad_rows == "refuse":
            first = min(batch.problems)
            raise UserError(f"{batch.place(first)}: {batch.problems[first]} {SKIP_ADVICE.format('rows')}")
        return batch

    def _needed(self) -> Iterator[str]:
        return (name for field in (self.reference.fields if self.reference else ()) for name in field.columns)

    def _select(self, names: ColumnNames, *, first: bool) -> list[str]:
        if self.reference is None:
            wanted = {
                names.get(name) for name in choose_roles(names, self.config, strict=first and names.complete).columns
            }
        elif names.complete:
            wanted = {names.require(name, "the training files have it") for name in self._needed()}
        else:
            wanted = set(map(names.get, self._needed()))
        return [name for name in names.names if name in wanted] or list(names.names[:1])

    def _surveyed(self, batch: SourceBatch) -> tuple[dict[str, Cells], Survey]:
        cells = cells_of(batch, self.config)
        return cells, Survey.of(batch, cells, choose_roles(batch.names, self.config, strict=False))


class _PartWriter:
    """Spreads rows over shards, and keeps count of where they came from and of those that were bad."""

    def __init__(self, builder: Builder, source: SourcePart, schema: Schema | None, request: Request) -> None:
        self._builder, self._source, self._schema, self._request = builder, source, schema, request
        self._segment = request.segment.start if request.segment else 0
        self._shards: list[Shard] = []
        self._writer: ShardWriter | None = None
        self._origins: Counter[Path] = Counter()
        self._tally: Counter[str] = Counter()
        self._linked: dict[str, None] = {}
        self._skipped: list[int] = []
        self._problems: list[str] = []
        self._rows = 0

    def add(self, batch: SourceBatch, rows: Rows) -> None:
        builder, schema, bad = self._builder, self._schema, sorted(rows.problems)
        assert schema
        self._origins.update(batch.origins if len(batch.origins) > 1 else {batch.origins[0]: len(batch)})
        self._skipped += [self._rows + row for row in bad]
        self._problems += [rows.problems[row]() for row in bad[: MOST_LISTED - len(self._problems)]]
        self._rows += len(batch)
        self._tally.update(rows.tally)
        for field in schema.fields if builder.config.images else ():
            if isinstance(field.raw, Images):
                [cells] = own_cells(field, cells_of(batch, builder.config), batch, builder.config)
                paths = sources_of(cells.items)
                self._linked |= {self._source.name(path): None for path in paths if isinstance(path, Path)}
        if rows.values:
            if self._writer is None:
                name = f"part-{self._source.key}-{self._segment:04d}-{len(self._shards):05d}"
                self._writer = ShardWriter(
                    builder.folder, self._request.scratch, name, schema, in_place=builder.in_place
                )
            self._writer.add(rows)
            if self._writer.full:
                self._close()

    def _close(self) -> None:
        self._shards += [self._writer.finish()] if self._writer else []
        self._writer = None

    def finish(self) -> Part:
        self._close()
        source = self._source
        files = [] if self._segment else source.with_linked(self._linked)  # the first segment speaks for the file
        return Part(
            key=source.key,
            stamp=stamp_of(files),
            digest=digest_of(files),
            linked=tuple(self._linked),
            schema_key=self._schema.key if self._schema else 0,
            origins=tuple((source.name(path), rows) for path, rows in self._origins.items()),
            shards=tuple(self._shards),
            skipped=tuple(self._skipped),
            problems=tuple(problem.replace(f"{source.root}/", "", 1) for problem in self._problems),
            tally=self._tally,
            notes=tuple(dict.fromkeys(self._request.notes)),
        )
