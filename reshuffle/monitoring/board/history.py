"""What a run's event files say about its epochs. Unlike TensorBoard's own reader, it samples none away."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from tensorboard.compat.proto.event_pb2 import SessionLog

from reshuffle.monitoring.audit.image import OrderImage
from reshuffle.monitoring.audit.population import Population
from reshuffle.monitoring.audit.report import Audit
from reshuffle.monitoring.audit.strips import UNLABELLED, Strip
from reshuffle.monitoring.board import events

PLUGIN = "reshuffle_order"
EPOCH_TAG = "order/record"
SOURCE_TAG = "order/source"
IMAGE_TAG = "order/picture"


def pack(strip: Strip) -> dict[str, Any]:
    """Return `strip` for JSON, as unsigned little-endian codes that are 2 too high."""
    width = 1 if strip.max(initial=0) - UNLABELLED < 256 else 2
    codes = (strip - UNLABELLED).astype(f"<u{width}").tobytes()
    return {"depth": strip.shape[1], "width": width, "codes": base64.b64encode(codes).decode()}


def unpack(packed: dict[str, Any]) -> Strip:
    codes = np.frombuffer(base64.b64decode(packed["codes"]), f"<u{packed['width']}")
    return codes.astype(np.int32).reshape(-1, packed["depth"]) + np.int32(UNLABELLED)


@dataclass(frozen=True)
class SourceOrder:
    """The examples in source order, and the settings that rearrange them."""

    examples: int
    shuffle: str
    regression: bool
    names: list[str]
    batch_size: int
    slots: int
    """How many positions `strip` spans: it is padded to line up with the first epoch."""
    strip: Strip
    buffer_size: int | None = None
    mix: list[str] | None = None
    """Under `data.mix`, the name of each source."""
    mix_notes: list[str] | None = None
    """Its share and its size, in words."""
    mix_strip: Strip | None = None

    @classmethod
    def of(cls, population: Population, batch_size: int, steps: int) -> Self:
        slots = max(len(population), batch_size * steps)
        kind = population.shuffle, population.regression, population.names
        (strip, mix_strip), mix = population.strips(slots), population.mix
        sources = (list(mix.names), mix.describe(), mix_strip) if mix else (None, None, None)
        return cls(len(population), *kind, batch_size, slots, strip, population.buffer_size, *sources)

    def image(self) -> OrderImage:
        return OrderImage(self.names, self.strip, ordered=self.regression)


@dataclass(frozen=True)
class EpochRecord:
    """What is logged for each epoch."""

    digest: str
    steps: int
    scalars: dict[str, float]
    audit: Audit
    strip: Strip
    mix_strip: Strip | None = None


def to_json(logged: SourceOrder | EpochRecord) -> str:
    return json.dumps(logged, default=lambda value: pack(value) if isinstance(value, np.ndarray) else vars(value))


def _fields(value: Any) -> dict[str, Any]:
    fields: dict[str, Any] = json.loads(value.tensor.string_val[0])
    return fields | {name: unpack(fields[name]) for name in ("strip", "mix_strip") if fields.get(name)}


class History:
    """The epochs that stand in a `tensorboard` folder, after every resume and whatever was torn off."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._clear()
        self.refresh()

    def _clear(self) -> None:
        self.source: SourceOrder | None = None
        self.epochs: dict[int, EpochRecord] = {}
        self.started = False
        self.drawn = -1
        """The epoch of the last image."""
        self._offsets: dict[Path, int] = {}

    def refresh(self) -> None:
        """Read what has been written since the last call, or everything if the folder now holds other logs."""
        files = events.files_in(self.folder)
        if not self._offsets.keys() <= set(files):
            self._clear()
        for path in files:
            for event, offset in events.read_events(path, self._offsets.get(path, 0)):
                self.apply(event)
                self._offsets[path] = offset

    @property
    def first_file(self) -> str:
        """Tells this run from an earlier one of the same name."""
        return str(min(self._offsets, default=""))

    def apply(self, event: Any) -> None:
        if event.session_log.status == SessionLog.START:
            self.started, self.drawn = True, min(self.drawn, event.step - 1)
            self.epochs = {epoch: record for epoch, record in self.epochs.items() if epoch < event.step}
        for value in event.summary.value:
            if value.tag == EPOCH_TAG:
                fields = _fields(value)
                self.epochs[event.step] = EpochRecord(audit=Audit(**fields.pop("audit")), **fields)
            elif value.tag == IMAGE_TAG:
                self.drawn = event.step
            elif value.tag == SOURCE_TAG:
                self.source = SourceOrder(**_fields(value))
