"""Hashes in plain integer arithmetic, so that they are the same on every machine and NumPy version."""

import hashlib
from collections.abc import Iterable
from functools import reduce

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from reshuffle.data.types import Array, Ids, steps_within

Hashes = NDArray[np.uint64]


def derive_key(*parts: int | str) -> int:
    """Return 64 bits that depend on the whole tuple, so that (0, 1) and (1, 0) are unrelated."""
    spelled = ",".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(spelled, digest_size=8).digest(), "little")


def crc_of(arrays: Iterable[Array], start: int = 0) -> int:
    """Return the CRC-32C of the arrays' bytes, end to end."""
    return reduce(google_crc32c.extend, (array.tobytes() for array in arrays), start)


def mix(values: Array, key: int = 0) -> Hashes:
    """Return the outputs of SplitMix64, started at `key`, at the positions `values`. One-to-one."""
    bits = values.astype(np.uint64)
    bits *= np.uint64(0x9E3779B97F4A7C15)
    bits += np.uint64(key)
    bits ^= bits >> np.uint64(30)
    bits *= np.uint64(0xBF58476D1CE4E5B9)
    bits ^= bits >> np.uint64(27)
    bits *= np.uint64(0x94D049BB133111EB)
    bits ^= bits >> np.uint64(31)
    return bits


def hash_rows(values: Array, lengths: Ids | None = None) -> Hashes:
    """Return 64 bits per row, equal for rows of equal bytes. Not proof against crafted collisions."""
    if lengths is not None:
        return hash_runs(hash_rows(values), lengths)
    raw = np.ascontiguousarray(values).reshape(len(values), int(np.prod(values.shape[1:]))).view(np.uint8)
    words = raw.view("<u4") if raw.shape[1] % 4 == 0 else raw
    return mix(np.einsum("ij,j->i", words, mix(np.arange(words.shape[1]), 1)))


def hash_runs(hashes: Hashes, lengths: Ids) -> Hashes:
    """Return one hash for each run of `lengths` consecutive `hashes`. It depends on their order."""
    totals = np.zeros(len(hashes) + 1, np.uint64)
    np.cumsum(mix(hashes ^ mix(steps_within(lengths), 2)), out=totals[1:])
    ends = np.cumsum(lengths)
    runs: Hashes = totals[ends] - totals[ends - lengths]
    return runs


def hash_texts(texts: Iterable[bytes]) -> Hashes:
    return mix(np.fromiter((google_crc32c.value(text) | len(text) << 32 for text in texts), np.uint64))
