"""The local disk that holds what is fetched of stores in buckets."""

import os
import shutil
import tempfile
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from reshuffle.buckets import REQUESTS
from reshuffle.data.hashing import derive_key
from reshuffle.data.store.manifest import Shard, checksum
from reshuffle.data.store.pages import PAGE_BYTES
from reshuffle.data.threads import prefetch
from reshuffle.errors import UserError
from reshuffle.files import cache_folder

_SLACK_BYTES = 1 << 18  # for the file system's own bookkeeping


class Cache:
    """Shares out `data.cache_size` among the stores of one run, and removes other runs', the oldest first."""

    def __init__(self, size: int | None) -> None:
        self._size = size or 0
        self._claims: dict[Path, int] = {}
        self._wanted = _SLACK_BYTES

    def claim(self, shards: Sequence[Shard]) -> tuple[Path, bool]:
        """Return the local folder of a store, and whether its records fit there beside its indexes."""
        root = cache_folder("records")
        folder = root / f"{derive_key(*(shard.name for shard in shards)):016x}"
        self._size = self._size or (shutil.disk_usage(root).free + sum(map(_disk_usage, root.iterdir()))) // 2
        indexes = sum(-(-shard.index_size // 4096) * 4096 for shard in shards)
        records = sum(len(shard.checksums) // 4 for shard in shards) * PAGE_BYTES
        self._wanted += indexes + records
        self._claims.pop(folder, None)
        if indexes > self.free:
            raise UserError(
                f"data.cache_size: cannot hold the records' index. Raise it to at least "
                f"{_spelt(self._size - self.free + indexes)}."
            )
        fits = indexes + records <= self.free
        self.reserve(folder, indexes + records * fits)
        folder.mkdir(exist_ok=True)
        os.utime(folder)
        if not fits:
            (folder / "records").unlink(missing_ok=True)
        return folder, fits

    @property
    def free(self) -> int:
        return self._size - _SLACK_BYTES - sum(self._claims.values())

    @property
    def size_for_all(self) -> str:
        """The size at which every store so far would fit, as the config would spell it."""
        return _spelt(self._wanted)

    def reserve(self, folder: Path, size: int) -> None:
        """Make room for `size` more bytes in a store's folder."""
        self._claims[folder] = self._claims.get(folder, 0) + size
        others = deque(path for path in sorted(folder.parent.iterdir(), key=_last_used) if path not in self._claims)
        while others and sum(map(_disk_usage, others)) > self.free:
            shutil.rmtree(others.popleft(), ignore_errors=True)  # whoever has it mapped is not disturbed


def fetch_indexes(shards: Sequence[Shard], remote: Path, local: Path) -> None:
    def fetch(shard: Shard) -> None:
        path = shard.index_path(local)
        if not (path.exists() and checksum(path) == shard.index_checksum):
            with tempfile.NamedTemporaryFile(dir=local, delete=False) as file:  # other processes may be at it too
                file.write(shard.index_path(remote).read_bytes())
            Path(file.name).replace(path)

    list(prefetch(fetch, shards, REQUESTS))


def _spelt(size: int) -> str:
    return f"{-(-size // 10**6)}MB"


def _last_used(folder: Path) -> float:
    with suppress(OSError):
        return folder.stat().st_mtime
    return 0


def _disk_usage(folder: Path) -> int:
    with suppress(OSError):  # another run may be removing it
        return sum(path.stat().st_blocks * 512 for path in folder.iterdir())
    return 0
