"""TensorBoard's event files, and the summaries for which its own helpers need TensorFlow.

The records are framed here. `EventFileWriter` and `EventFileLoader` import TensorFlow, and `RecordWriter` takes
its checksums in pure Python: 1 ms per 12 kB, where a small table's epoch takes 3 ms and logs 5 to 30 kB.
"""

import io
import secrets
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

import google_crc32c
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import DATA_CLASS_TENSOR, Summary
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.plugins.text.summary_v2 import text_pb

Hparams: TypeAlias = Mapping[str, str | int | float | bool]

PATTERN = "events.out.tfevents.*.reshuffle"


class EventFile:
    """A new file, made by the first `write`, that TensorBoard reads after those already in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path: Path | None = None

    def write(self, *events: Any) -> None:
        if self._path is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            # Files are read in the order of their names, whatever the clock says now.
            stamp = max([int(time.time()), *(int(file.name.split(".")[3]) + 1 for file in files_in(self._folder))])
            self._path = self._folder / PATTERN.replace("*", f"{stamp:010}.{secrets.token_hex(4)}")
            events = (_header(), *events)
        with self._path.open("ab") as file:
            file.write(_framed(events))


def write_hparams(folder: Path, hparams: Hparams) -> None:
    """Set a run's hyperparameters. TensorBoard keeps the first that it reads, so theirs is the first file."""
    path = folder / "events.out.tfevents.0000000000.hparams"
    summary = hparams_pb(hparams, trial_id="", start_time_secs=0)  # With no trial id, the row has the run's name.
    if not path.exists() or _settings([summary]) != _settings(event.summary for event, _ in read_events(path)):
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_framed([_header(), summary_event(-1, [summary])]))  # No restart voids a step below 0.


def files_in(folder: Path) -> list[Path]:
    """Return the files that hold a run's epochs, oldest first."""
    return sorted(folder.glob(PATTERN))


def read_events(path: Path, offset: int = 0) -> Iterator[tuple[Any, int]]:
    """Yield each event from `offset` on, with the offset after it. Stops at a torn or damaged one."""
    with path.open("rb") as file:
        file.seek(offset)
        while _checksum(length := file.read(8)) == file.read(4):
            if _checksum(payload := file.read(int.from_bytes(length, "little"))) != file.read(4):
                return
            yield Event.FromString(payload), file.tell()


def summary_event(step: int, summaries: Iterable[Any]) -> Any:
    values = [value for summary in summaries for value in summary.value]
    return Event(wall_time=time.time(), step=step, summary=Summary(value=values))


def start_event(step: int) -> Any:
    """Return the event that voids all from `step` on, unless it is the first of its kind in a folder."""
    return Event(wall_time=time.time(), step=step, session_log=SessionLog(status=SessionLog.START))


def image(tag: str, png: bytes) -> Any:
    width, height = Image.open(io.BytesIO(png)).size
    return Summary(value=[{"tag": tag, "image": {"width": width, "height": height, "encoded_image_string": png}}])


def text(tag: str, plain: str) -> Any:
    """Return `plain` as an indented block, inside which TensorBoard's Markdown interprets nothing."""
    return text_pb(tag, "\n".join(f"    {line}" for line in plain.splitlines()).encode(errors="backslashreplace"))


def plugin_text(tag: str, content: str, plugin: str) -> Any:
    summary = text_pb(tag, content)
    summary.value[0].metadata.plugin_data.plugin_name = plugin
    summary.value[0].metadata.data_class = DATA_CLASS_TENSOR
    return summary


def _settings(summaries: Iterable[Any]) -> list[Any]:
    """Return hyperparameters parsed, since equal ones need not be equal as bytes."""
    contents = (value.metadata.plugin_data.content for summary in summaries for value in summary.value)
    return list(map(parse_session_start_info_plugin_data, contents))


def _header() -> Any:
    return Event(wall_time=time.time(), file_version="brain.Event:2")


def _framed(events: Iterable[Any]) -> bytes:
    payloads = (event.SerializeToString() for event in events)
    parts = (part for payload in payloads for part in (len(payload).to_bytes(8, "little"), payload))
    return b"".join(part + _checksum(part) for part in parts)


def _checksum(part: bytes) -> bytes:
    crc: int = google_crc32c.value(part)
    return (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")
