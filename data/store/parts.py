"""Cuts a source into parts, so that adding or changing one file disturbs only its own."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from reshuffle.data.hashing import derive_key
from reshuffle.data.sources.arrays import origin_of
from reshuffle.data.sources.files import SourceFile
from reshuffle.data.store.manifest import Part, digest_of, stamp_of

_MOST_ALONE = 512
_SMALL_BYTES = 1 << 20
_IMAGES_TOGETHER, _SMALL_TOGETHER = 256, 64


@dataclass(frozen=True)
class SourcePart:
    files: tuple[SourceFile, ...]
    root: Path
    """The folder that holds the whole source."""

    def name(self, path: Path) -> str:
        return os.path.relpath(path, self.root)

    @cached_property
    def key(self) -> str:
        depth = len(self.root.parts)
        return f"{derive_key(*(f'{file.path.parts[depth:]} {file.size} {file.columns}' for file in self.files)):016x}"

    def with_linked(self, names: Iterable[str]) -> list[SourceFile]:
        """Return the files, and then those that their cells name. One that is not there has no stamp."""
        paths = [self.root / name for name in names]
        return [*self.files, *(SourceFile.at(x) if os.path.isfile(x) else SourceFile(x, x, 0, "") for x in paths)]  # noqa: PTH113

    def current(self, part: Part) -> Part | None:
        """Return `part` with today's stamp, if it was made of these very contents."""
        files = self.with_linked(part.linked)
        same = (stamp := stamp_of(files)) == part.stamp or digest_of(files) == part.digest
        return part.model_copy(update={"stamp": stamp}) if same else None


def cut_into_parts(files: Sequence[SourceFile], *, images: bool) -> list[SourcePart]:
    """Each file is a part, but images and a great many small files go together. Those are cut after the names whose
    hash says so, which no other file can change."""
    root = Path(os.path.commonpath({file.root for file in files}))
    together = _IMAGES_TOGETHER if images else 1 if len(files) <= _MOST_ALONE else _SMALL_TOGETHER
    by_class = images and len({str(file.columns) for file in files}) <= _MOST_ALONE
    groups = [[files[0]]]
    for file in files[1:]:
        last = groups[-1][-1]
        cut = derive_key(*last.path.parts[len(root.parts) :]) % together == 0
        cut |= by_class and file.columns != last.columns if images else last.size > _SMALL_BYTES
        if cut and (images or origin_of(file) != origin_of(last)):
            groups.append([])
        groups[-1].append(file)
    return [SourcePart(tuple(group), root) for group in groups]
