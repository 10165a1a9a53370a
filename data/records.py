"""Our own shards: standard `tf.train.Example` records, laid out so that reading needs no parsing.

The fields of fixed size come first, at the same offset in every record. Each varying field follows as a
further serialised Example, which protobuf defines as merging into the first.
"""

from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from reshuffle.data.framing import FOOTER_BYTES, HEADER_BYTES, frame, masked_crcs
from reshuffle.data.mapped import MappedFiles
from reshuffle.data.schema import Array, Field, Ids, Ragged, Stored, Values, spread

if TYPE_CHECKING:
    from reshuffle.data.store import Store

SHARD_BYTES = 256 << 20


class Layout(Stored):
    """Where the values lie in the shards."""

    rows_per_shard: int
    offsets: dict[str, int]
    """Of each fixed field, from the start of its record."""
    record_bytes: int | None
    """None where records vary, and the column "starts" holds their offsets."""


def shard_name(number: int) -> str:
    return f"part-{number:05d}.tfrecord"


def _opening(tag: int, size: int) -> bytes:
    """Return the bytes that open a length-delimited protobuf field."""
    varint = bytearray([tag << 3 | 2])
    while size >= 0x80:
        varint.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*varint, size])


def _entry(name: str, size: int, floats: bool) -> bytes:
    """Return what precedes `size` bytes of values in an entry of `Features.feature`."""
    prefix = _opening(1, size)
    for tag in (2 if floats else 1, 2):  # float_list or bytes_list, within the entry's value
        prefix = _opening(tag, len(prefix) + size) + prefix
    prefix = _opening(1, len(name.encode())) + name.encode() + prefix
    return _opening(1, len(prefix) + size) + prefix


@lru_cache(maxsize=4096)
def _lone_example(name: str, size: int, floats: bool) -> bytes:
    entry = _entry(name, size, floats)
    return _opening(1, len(entry) + size) + entry


def _fixed_records(fields: dict[str, Array]) -> tuple[Array, dict[str, int]]:
    """Return framed records as the rows of an array, their last checksum unset, and each field's offset."""
    raw = {name: np.ascontiguousarray(x).reshape(len(x), -1).view(np.uint8) for name, x in fields.items()}
    body, ends = b"", {}
    for name, values in raw.items():
        body += _entry(name, values.shape[1], fields[name].dtype == np.float32) + bytes(values.shape[1])
        ends[name] = len(body)
    template = np.frombuffer(frame([_opening(1, len(body)) + body]), np.uint8)
    records = np.tile(template, (len(fields["label"]), 1))
    offsets = {}
    for name, values in raw.items():
        offsets[name] = len(template) - FOOTER_BYTES - len(body) + ends[name] - values.shape[1]
        records[:, offsets[name] : offsets[name] + values.shape[1]] = values
    return records, offsets


class RecordWriter:
    """Appends rows to numbered shards in a folder."""

    def __init__(self, folder: Path) -> None:
        self.layout: Layout | None = None
        self._folder = folder
        self._rows = 0
        self._bytes = 0
        self._thread = ThreadPoolExecutor(1)
        self._pending: Future[None] | None = None

    def write(self, values: Values) -> dict[str, Ids]:
        """Write rows, and return the index columns that reading them back needs."""
        varying = {name: x for name, x in values.items() if isinstance(x, Ragged)}
        records, offsets = _fixed_records({n: x for n, x in values.items() if not isinstance(x, Ragged)})
        body = records[:, HEADER_BYTES:-FOOTER_BYTES]
        payloads: list[bytes] = body.view(f"V{body.shape[1]}").ravel().tolist()
        sizes = np.full(len(records), records.shape[1])
        index = {}
        for name, ragged in varying.items():
            raw, step = ragged.values.tobytes(), ragged.values[:1].nbytes
            floats = ragged.values.dtype == np.float32
            ends = (np.cumsum(ragged.lengths) * step).tolist()
            for row, (start, end) in enumerate(zip([0, *ends], ends, strict=False)):
                payloads[row] += _lone_example(name, end - start, floats) + raw[start:end]
            sizes = np.fromiter(map(len, payloads), np.int64) + HEADER_BYTES + FOOTER_BYTES
            index[f"offset_{name}"] = sizes - FOOTER_BYTES - ragged.lengths * step
        starts = np.concatenate([[0], np.cumsum(sizes)])
        if varying:
            records = np.frombuffer(frame(payloads), np.uint8)
            index["starts"] = starts[:-1] + self._bytes
            self._bytes += len(records)
        else:
            records[:, -FOOTER_BYTES:] = masked_crcs(payloads).view(np.uint8).reshape(-1, FOOTER_BYTES)
        self.layout = self.layout or Layout(
            rows_per_shard=max(1, SHARD_BYTES // int(sizes.mean())),
            offsets=offsets,
            record_bytes=None if varying else int(sizes[0]),
        )
        self.flush()
        self._pending = self._thread.submit(self._append, records.ravel(), starts, self.layout.rows_per_shard)
        return index

    def flush(self) -> None:
        """Wait for the last rows to be written, which goes on while the next are made."""
        pending, self._pending = self._pending, None
        if pending:
            pending.result()

    def _append(self, records: Array, starts: Ids, rows_per_shard: int) -> None:
        done, count = 0, len(starts) - 1
        while done < count:
            shard, within = divmod(self._rows + done, rows_per_shard)
            stop = min(count, done + rows_per_shard - within)
            with (self._folder / shard_name(shard)).open("ab") as file:
                file.write(records[starts[done] : starts[stop]].data)
            done = stop
        self._rows += count


class RecordReader:
    """Random access to the rows of our own shards."""

    def __init__(self, store: "Store", layout: Layout) -> None:
        self._store = store
        self._layout = layout
        shards = -(-len(store) // layout.rows_per_shard)
        self._files = MappedFiles([store.folder / shard_name(number) for number in range(shards)])
        self._gaps = self._files.starts - (np.cumsum(self._files.sizes) - self._files.sizes)

    def _addresses(self, rows: Ids) -> Ids:
        size = self._layout.record_bytes
        addresses: Ids = rows * size if size else self._store.column("starts")[rows]
        if len(self._gaps) > 1:
            addresses += self._gaps.take(rows // self._layout.rows_per_shard)
        return addresses

    def take(self, rows: Ids, field: Field) -> Array | Ragged:
        addresses = self._addresses(rows)
        if not field.varying:
            return self._files.gather(addresses + self._layout.offsets[field.name], field.dtype, field.shape)
        addresses += self._store.column(f"offset_{field.name}")[rows]
        lengths = self._store.column(f"length_{field.name}")[rows]
        return Ragged(self._files.gather_runs(addresses, lengths, field.dtype, field.shape), lengths)

    def take_windows(self, starts: Ids, window: int, field: Field) -> Array:
        """Return the `window` consecutive rows from each of `starts`, end to end, of a field of fixed size."""
        size, per_shard = self._layout.record_bytes, self._layout.rows_per_shard
        if size is None or (starts // per_shard != (starts + window - 1) // per_shard).any():
            return cast(Array, self.take(spread(starts, window), field))
        addresses = self._addresses(starts) + self._layout.offsets[field.name]
        return self._files.gather(addresses, field.dtype, field.shape, window, size)

    def read_ahead(self, first: int, last: int) -> None:
        start, stop = self._addresses(np.array([first, last])).tolist()
        self._files.read_ahead(start, stop + (self._layout.record_bytes or 1))
