"""Reads a source: plans from its first rows, writes while it surveys all, and starts again if it must."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from reshuffle.data.schema import Rows, Schema
from reshuffle.data.sources import Request
from reshuffle.data.sources.table.cells import CellError, Cells
from reshuffle.data.sources.table.convert import Converter
from reshuffle.data.sources.table.files import CHUNK_BYTES, Span
from reshuffle.data.sources.table.plan import Plan
from reshuffle.data.sources.table.source import TableSource
from reshuffle.data.sources.table.survey import Survey
from reshuffle.data.store import StoreWriter
from reshuffle.errors import UserError

_SAMPLE_BYTES = 1 << 17


def read_tables(request: Request, writer: StoreWriter) -> Schema:
    source = TableSource(request)
    sample = next(source.chunks(_SAMPLE_BYTES), None)
    if sample is None:
        raise UserError(f"{request.paths[0]}: holds no rows.")
    survey = Survey(request, source.roles)
    survey.add(Cells(sample))
    guess = survey.plan()

    survey = survey.afresh()
    converter, failure = Converter(request, source.roles, guess), None
    for cells in _cells(source, guess):
        survey.add(cells)
        if failure is None:
            try:
                _write(converter.rows(cells), cells.chunk.spans, writer)
            except CellError as error:
                failure = error
    plan = survey.plan()
    if plan != guess:
        writer.restart()
        converter = Converter(request, source.roles, plan)
        for cells in _cells(source, plan):
            _write(converter.rows(cells), cells.chunk.spans, writer)
    elif failure:
        raise failure

    comma = ["Numbers are read with a decimal comma."] if "," in map(plan.decimal, plan.marks) else []
    return Schema(
        fields=converter.fields,
        labels=converter.labels.spellings,
        left_out=source.left_out | plan.left_out,
        notes=(*source.notes(), *comma),
        reading=source.reading(plan),
    )


def _cells(source: TableSource, plan: Plan) -> Iterator[Cells]:
    """Yield the source's chunks, while a thread parses the next."""
    chunks = source.chunks(CHUNK_BYTES, plan)
    with ThreadPoolExecutor(1) as thread:
        ahead = thread.submit(next, chunks, None)
        while chunk := ahead.result():
            ahead = thread.submit(next, chunks, None)
            yield Cells(chunk)


def _write(rows: Rows, spans: list[Span], writer: StoreWriter) -> None:
    writer.add(rows, spans[0].path if len(spans) == 1 else [s.path for s in spans for _ in range(s.rows)])
