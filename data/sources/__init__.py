"""One module for each format. A source yields Arrow batches, and decides nothing about kinds or roles."""

from collections.abc import Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from reshuffle.data.sources.batch import Request, SourceBatch
from reshuffle.data.sources.files import SourceFile


class Source(Protocol):
    def find(self, paths: Sequence[Path]) -> list[SourceFile]:
        """Return the files to read, in source order. It runs at every start, so it must be cheap."""

    def read(self, files: Sequence[SourceFile], request: Request) -> Iterator[SourceBatch]:
        """Yield every row of `files`, in order, a few megabytes at a time."""


def load_source(name: str) -> Source:
    return cast(Source, import_module(f"reshuffle.data.sources.{name}"))
