"""The indexes of a store's shards as one table. It stays on disk, but for the columns that are asked for whole."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from reshuffle.data.store.mmap import MappedFiles
from reshuffle.data.types import Array, Ids, counting

_STRIDE_BITS = 10


class Index:
    def __init__(self, paths: Sequence[Path], rows: Ids, recodings: Mapping[str, tuple[Array, Ids] | None]) -> None:
        """`rows` counts each shard's. `recodings` lead from the shards' own codes to the store's, by field."""
        self._files, self._ends, self._recodings = MappedFiles.of(paths), np.cumsum(rows), recodings
        with paths[0].open("rb") as file:
            major, _ = np.lib.format.read_magic(file)
            read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
            self._dtype = read_header(file, max_header_size=1 << 24)[2]
        self.names: tuple[str, ...] = self._dtype.names or ()
        # A file ends with its last row, whatever the length of its header.
        self._gaps = self._files.starts + self._files.sizes - self._ends * self._dtype.itemsize
        self._first_shards = np.searchsorted(self._ends, np.arange(0, self._ends[-1], 1 << _STRIDE_BITS), "right")
        self._whole: dict[str, Array] = {}

    def __contains__(self, name: str) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> Array:
        """Return a whole column, which is from then on kept in memory."""
        if name not in self._whole:
            self._whole[name] = np.concatenate([self.take(name, rows) for rows in counting(int(self._ends[-1]))])
        return self._whole[name]

    def take(self, name: str, rows: Ids) -> Array:
        """Return a new array of a column's values in `rows`."""
        assert self._dtype.fields
        (dtype, offset, *_), shards = self._dtype.fields[name], self.shard_of(rows)
        addresses = rows * self._dtype.itemsize + (self._gaps + offset).take(shards)
        return self.recoded(name, self._files.gather(addresses, dtype.base, dtype.shape), shards)

    def recoded(self, name: str, codes: Array, shards: Ids) -> Array:
        """Return the store's codes for those of `shards`. Any other values come back as they are."""
        if (recoding := self._recodings.get(name)) is None:
            return codes
        table, starts = recoding
        return table.take(codes + (starts.take(shards, axis=0).reshape(codes.shape) if len(starts) > 1 else starts[0]))

    def shard_of(self, rows: Ids) -> Ids:
        if len(self._ends) == 1:
            return np.zeros_like(rows)
        # A search for every row would be several times slower. Few lie between a shard's start and the next stride.
        shards = self._first_shards.take(rows >> _STRIDE_BITS)
        if (later := rows >= self._ends.take(shards)).any():
            shards[later] = np.searchsorted(self._ends, rows[later], "right")
        return shards
