"""TensorBoard's events files and the values in them, without TensorFlow."""

import os
import re
import struct
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from tensorboard.compat.proto import event_pb2, summary_pb2, types_pb2
from tensorboard.plugins.hparams import plugin_data_pb2

from reshuffle.data.framing import FOOTER_BYTES, HEADER_BYTES, frame, masked_crcs

Event: TypeAlias = Any
Value: TypeAlias = Any
Hparams: TypeAlias = Mapping[str, str | int | float | bool]

PATTERN = "events.out.tfevents.*.reshuffle"
HPARAMS_TAG = "_hparams_/session_start_info"
START = event_pb2.SessionLog.START


class EventsFile:
    """A new file, made by the first `write`, that TensorBoard reads after those already in `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path: Path | None = None

    def write(self, *events: Event) -> None:
        if self._path is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            # Files are read in the order of their names, whatever the clock says now.
            stamps = (re.match(r"events\.out\.tfevents\.(\d+)", file.name) for file in files_in(self._folder))
            stamp = max([int(time.time()), *(int(found[1]) + 1 for found in stamps if found)])
            self._path = self._folder / PATTERN.replace("*", f"{stamp:010}.{os.getpid()}")
            events = (event_pb2.Event(wall_time=time.time(), file_version="brain.Event:2"), *events)
        with self._path.open("ab") as file:
            file.write(frame([event.SerializeToString() for event in events]))


def files_in(folder: Path) -> list[Path]:
    return sorted(folder.glob(PATTERN))


def read_events(path: Path, offset: int = 0) -> Iterator[tuple[Event, int]]:
    """Yield each event from `offset` on, with the offset after it. Stops at a torn or damaged one."""
    with path.open("rb") as file:
        file.seek(offset)
        while len(header := file.read(HEADER_BYTES)) == HEADER_BYTES:
            if masked_crcs([header[:8]]).tobytes() != header[8:]:
                return
            payload = file.read(int.from_bytes(header[:8], "little"))
            if masked_crcs([payload]).tobytes() != file.read(FOOTER_BYTES):
                return
            yield event_pb2.Event.FromString(payload), file.tell()


def summary(step: int, values: list[Value]) -> Event:
    return event_pb2.Event(wall_time=time.time(), step=step, summary=summary_pb2.Summary(value=values))


def session_start(step: int) -> Event:
    """Return the event that voids all from `step` on, unless it is the first of its kind in a folder."""
    return event_pb2.Event(wall_time=time.time(), step=step, session_log=event_pb2.SessionLog(status=START))


def scalar(tag: str, number: float) -> Value:
    return summary_pb2.Summary.Value(tag=tag, simple_value=number)


def image(tag: str, png: bytes) -> Value:
    value = summary_pb2.Summary.Value(tag=tag)
    value.image.width, value.image.height = struct.unpack(">II", png[16:24])
    value.image.encoded_image_string = png
    return value


def string(tag: str, content: str, plugin: str) -> Value:
    value = summary_pb2.Summary.Value(tag=tag)
    value.metadata.plugin_data.plugin_name = plugin
    value.metadata.data_class = summary_pb2.DATA_CLASS_TENSOR
    value.tensor.dtype = types_pb2.DT_STRING
    value.tensor.string_val.append(content.encode(errors="backslashreplace"))
    return value


def text(tag: str, plain: str) -> Value:
    """Return `plain` as an indented block, inside which TensorBoard's Markdown interprets nothing."""
    return string(tag, "\n".join(f"    {line}" for line in plain.splitlines()), "text")


def hyperparameters(hparams: Hparams) -> Value:
    data = plugin_data_pb2.HParamsPluginData()
    data.session_start_info.SetInParent()
    for name, setting in hparams.items():
        kind = "bool" if isinstance(setting, bool) else "string" if isinstance(setting, str) else "number"
        setattr(data.session_start_info.hparams[name], f"{kind}_value", setting)
    value = summary_pb2.Summary.Value(tag=HPARAMS_TAG)
    value.metadata.plugin_data.plugin_name = "hparams"
    value.metadata.plugin_data.content = data.SerializeToString(deterministic=True)
    value.tensor.dtype = types_pb2.DT_FLOAT
    value.tensor.tensor_shape.dim.add(size=0)
    return value
