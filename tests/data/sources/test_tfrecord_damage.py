import gzip
import io
import re
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

from reshuffle.data.sources.tfrecord.framing import frame, masked_crcs
from reshuffle.data.types import MOST_COLUMNS
from reshuffle.errors import UserError
from tests.data.sources.recordkit import example, load, write
from tests.tools import module

FILE = Path("a.tfrecord")
PAYLOADS = [example(y=n * 99, x=[n + 0.5, 1.0]) for n in range(3)]
WHOLE = frame(PAYLOADS)
ENDS = np.cumsum([len(payload) + 16 for payload in PAYLOADS])


def refusal(data):
    FILE.write_bytes(data)
    with pytest.raises(UserError) as caught:
        load()
    return str(caught.value)


def altered(data, place, bits):
    return data[:place] + bytes([data[place] ^ bits]) + data[place + 1 :]


def test_any_cut_or_altered_byte_is_traced_to_its_record():
    random = np.random.default_rng(0)
    for place in range(len(WHOLE)):
        where = f"a.tfrecord, record {np.searchsorted(ENDS, place, side='right') + 1}: "
        assert where in refusal(altered(WHOLE, place, int(random.integers(1, 256))))
        if place not in (0, *ENDS):
            assert where in refusal(WHOLE[:place])


def test_a_cut_or_altered_compressed_file_is_refused():
    packed = gzip.compress(WHOLE, mtime=0)
    for place in range(10, len(packed)):
        for data in packed[:place], altered(packed, place, 1):
            assert re.search(r"a.tfrecord, record \d: ", refusal(data))


def test_joined_gzip_members_are_all_read():
    FILE.write_bytes(gzip.compress(WHOLE[:50]) + gzip.compress(WHOLE[50:]) + gzip.compress(WHOLE))
    assert len(load()) == 6


@pytest.mark.parametrize("length", [0x8B1F, 0x9C78])
def test_a_plain_file_that_begins_like_a_compressed_one_is_plain(length):
    candidates = (example(y=0, x=bytes(size)) for size in range(length - 50, length))
    write([next(payload for payload in candidates if len(payload) == length)])
    assert load(dtypes={"x": "uint8"}).store.manifest.in_place


def test_a_shard_with_a_damaged_start_is_not_passed_over():
    Path("d").mkdir()
    Path("d/train-00000-of-00002").write_bytes(WHOLE)
    Path("d/train-00001-of-00002").write_bytes(altered(WHOLE, 0, 1))
    with pytest.raises(UserError, match="00001-of-00002, record 1"):
        load("d")


def test_altered_payloads_with_sound_checksums_load_or_are_refused():
    Image.new("L", (3, 3), 9).save(picture := io.BytesIO(), "PNG")
    tensor = tf.io.serialize_tensor(np.ones((2, 2), np.float32)).numpy()
    payloads = [
        example(y=300, f=[1.0, 2.0], i=[-1, 5, 999], s=["a", "bc"]),
        example({"f": [[1.0, 2.0]] * 20, "s": ["a", "b"]}, y="a"),
        example(y=1.0, p=picture.getvalue(), t=tensor),
    ]
    random, outcomes = np.random.default_rng(0), []
    for payload in payloads * 120:
        place = int(random.integers(len(payload)))
        changes = [
            altered(payload, place, 1 << int(random.integers(8))),
            payload[:place] + random.bytes(3) + payload[place + 3 :],
            payload[:place] + b"\xff" * 11 + payload[place:],
            payload[:place],
        ]
        FILE.write_bytes(frame([payload, changes[random.choice(4, p=[0.5, 0.3, 0.1, 0.1])], payload]))
        try:
            outcomes.append(len(load().contents) > 0)
        except UserError as error:
            outcomes.append(str(error))
    messages = [outcome for outcome in outcomes if outcome is not True]
    assert all("a.tfrecord" in message for message in messages)
    assert len(outcomes) > len(messages) > sum(", record 2: " in message for message in messages) * 0.99 > 150


@pytest.mark.parametrize("length", [2**28 + 1, 2**63 + 5, 2**64 - 1])
def test_a_huge_length_allocates_nothing(length):
    header = struct.pack("<Q", length)
    tracemalloc.start()
    message = refusal(WHOLE + header + masked_crcs([header]).tobytes() + bytes(99))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "record 4: " in message
    assert "past the limit of 256 MiB" in message
    assert peak < 20 << 20


def test_empty_steps_cannot_unpack_to_gigabytes():
    steps = [[0.0] * 50_000] + [None] * 50_000
    assert "record 1: would unpack to more than" in refusal(frame([example({"x": steps}, y=0)]))


def test_too_many_features_are_refused():
    wide = example(y=0, **{f"f{number}": None for number in range(MOST_COLUMNS)})
    assert "record 1: brings the features past the limit of 20,000" in refusal(frame([wide]))


@pytest.mark.parametrize("harm", ["overwritten", "truncated"])
def test_a_file_that_changes_while_it_is_read_in_place_stops_the_epoch(harm):
    write([example(x=[number / 2] * 2000, y=number % 2) for number in range(20)], "shard")
    data = module(format="tfrecord", path="shard")
    next(data.batches())
    with Path("shard").open("r+b") as file:
        file.write(bytes(50_000)) if harm == "overwritten" else file.truncate(10)
    with pytest.raises(UserError, match="shard: has changed while it was being read"):
        next(data.batches())
