"""One module a format. Each has the two functions of `Source`."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Protocol, cast

from reshuffle.data.config import DataConfig
from reshuffle.data.schema import Schema
from reshuffle.data.store import StoreWriter


@dataclass(frozen=True)
class Request:
    """What to read."""

    config: DataConfig
    paths: tuple[Path, ...]
    """As the user gave them."""
    files: tuple[Path, ...]
    """What `find` made of them."""
    like: Schema | None = None
    """For validation, test and new files: the schema to match. The result has the same fields and columns,
    its spellings and labels begin with these so that codes agree, and the `group` key is not read."""
    labelled: bool = True
    """False for prediction: the label may be absent, and is all NaN unless it is also a feature."""


class Source(Protocol):
    def find(self, paths: Sequence[Path], config: DataConfig) -> list[Path]:
        """Return the files to read, in source order. Cheap: it runs each time that a store is opened."""

    def read(self, request: Request, writer: StoreWriter) -> Schema:
        """Hand every row to `writer`, in source order, a few megabytes at a time."""


def load_source(name: str) -> Source:
    return cast(Source, import_module(f"reshuffle.data.sources.{name}"))
