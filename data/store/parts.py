"""Cuts a source into parts, so that adding or changing one file disturbs only its own."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reshuffle.buckets import Url, local_or_url, threads_for
from reshuffle.data.hashing import derive_key
from reshuffle.data.sources.arrays import origin_of
from reshuffle.data.sources.files import SourceFile
from reshuffle.data.store.manifest import Part, digest_of, stamp_of
from reshuffle.data.threads import prefetch

_MOST_ALONE = 512
_SMALL_BYTES = 1 << 20
_IMAGES_TOGETHER, _SMALL_TOGETHER = 256, 64


@dataclass(frozen=True)
class SourcePart:
    files: tuple[SourceFile, ...]
    root: Path
    """The folder that holds the whole source or, where that lies in several places, all that is in the first."""

    def name(self, path: Path) -> str:
        """Return `path` from the root or, in another bucket, whole."""
        if (name := str(path).removeprefix(f"{self.root}/")) != str(path) and ".." not in name:  # far quicker
            return name
        return os.path.relpath(str(path), str(self.root)) if _place(path) == _place(self.root) else str(path)

    @cached_property
    def key(self) -> str:
        return f"{derive_key(*(f'{_below(x.path, self.root)} {x.size} {x.columns}' for x in self.files)):016x}"

    def with_linked(self, names: Iterable[str]) -> list[SourceFile]:
        """Return the files, and then those that their cells name. One that is not there has no stamp."""
        paths = [path_named(name, self.root) for name in names]
        return [*self.files, *prefetch(_linked, paths, threads_for(self.files[0].path))]

    def current(self, part: Part) -> Part | None:
        """Return `part` with today's stamp, if it was made of these very contents."""
        files = self.with_linked(part.linked)
        same = (stamp := stamp_of(files)) == part.stamp or digest_of(files) == part.digest
        return part.model_copy(update={"stamp": stamp}) if same else None


def path_named(name: str, root: Path) -> Path:
    """The reverse of `SourcePart.name`."""
    if "://" in name:
        return local_or_url(name)
    return Path(name) if name.startswith("/") else root / name


def _place(path: Path) -> tuple[str, ...]:
    """The bucket, or nothing for this machine."""
    return path.parts[:2] if isinstance(path, Url) else ()


def _below(path: Path, root: Path) -> tuple[str, ...]:
    return path.parts[len(root.parts) :] if _place(path) == _place(root) else path.parts


def _linked(path: Path) -> SourceFile:
    with suppress(OSError, ValueError) if not isinstance(path, Url) else suppress(FileNotFoundError):
        if (file := SourceFile.at(path)).size and (isinstance(path, Url) or path.is_file()):
            return file
    return SourceFile(path, path, 0, "")


def cut_into_parts(files: Sequence[SourceFile], *, images: bool) -> list[SourcePart]:
    """Each file is a part, but images and a great many small files go together. Those are cut after the names whose
    hash says so, which no other file can change."""
    first = files[0].root
    root = type(first)(os.path.commonpath([str(x) for x in {x.root for x in files} if _place(x) == _place(first)]))
    together = _IMAGES_TOGETHER if images else 1 if len(files) <= _MOST_ALONE else _SMALL_TOGETHER
    by_class = images and len({str(file.columns) for file in files}) <= _MOST_ALONE
    groups = [[files[0]]]
    for file in files[1:]:
        last = groups[-1][-1]
        cut = derive_key(*_below(last.path, root)) % together == 0
        cut |= by_class and file.columns != last.columns if images else last.size > _SMALL_BYTES
        if cut and (images or origin_of(file) != origin_of(last)):
            groups.append([])
        groups[-1].append(file)
    return [SourcePart(tuple(group), root) for group in groups]
