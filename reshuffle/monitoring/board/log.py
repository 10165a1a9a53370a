"""What a run writes for TensorBoard."""

import json
import textwrap
from collections.abc import Mapping
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
from tensorboard.plugins.scalar.summary_v2 import scalar_pb

from reshuffle.monitoring.audit.image import OrderImage
from reshuffle.monitoring.audit.population import Population
from reshuffle.monitoring.audit.report import Audit, EpochOrder
from reshuffle.monitoring.audit.verdict import judge_run
from reshuffle.monitoring.board import events
from reshuffle.monitoring.board.history import (
    EPOCH_TAG,
    IMAGE_TAG,
    PLUGIN,
    SOURCE_TAG,
    EpochRecord,
    History,
    SourceOrder,
    to_json,
)

_LINE = 100
# An image of hundreds of strips takes longer to encode than a small epoch does to train.
_EPOCHS_ALWAYS_DRAWN = 40
_SECONDS_BETWEEN_IMAGES = 1
_MAIN_SCORES = ("accuracy", "mae", "rmse")


class BoardLog:
    """Logs each epoch as one event, so that a kill leaves it whole or absent."""

    def __init__(self, folder: Path, population: Population, hparams: events.Hparams) -> None:
        self._population = population
        self._history = History(folder)
        self._file = events.EventFile(folder)
        self._image: OrderImage | None = None
        self._image_due = 0.0
        events.write_hparams(folder, hparams)

    def write_epoch(self, epoch: int, scalars: Mapping[str, float], order: EpochOrder) -> None:
        """Log `epoch`. It shows once, however often a resume replays it.

        A replay with the same outcome writes nothing. Any other voids that epoch and those after it.
        """
        numbers = {tag: float(number) for tag, number in scalars.items()}
        record = EpochRecord(order.digest, order.steps, numbers, order.audit, order.strip, order.mix_strip)
        history = self._history
        if epoch in history.epochs and _outcome(history.epochs[epoch]) == _outcome(record):
            return
        records = {number: logged for number, logged in history.epochs.items() if number < epoch} | {epoch: record}
        # TensorBoard takes only a second start for a restart, so the first run must write one too.
        restart = not history.started or len(records) <= len(history.epochs)
        measures = {f"order/{name}": number for name, number in order.audit.measures().items()}
        summaries = [scalar_pb(tag, n) for tag, n in (numbers | _headlines(numbers) | measures).items()]
        source = history.source
        if source is None or len(records) == 1:
            source = SourceOrder.of(self._population, order.batch_size, order.steps)
            summaries.append(events.plugin_text(SOURCE_TAG, to_json(source), PLUGIN))
        summaries += [
            events.text("order/labels", self._first_labels(order)),
            events.text("order/verdict", self._verdict(order, {n: each.audit for n, each in records.items()})),
            events.plugin_text(EPOCH_TAG, to_json(record), PLUGIN),
        ]
        if epoch < _EPOCHS_ALWAYS_DRAWN or monotonic() > self._image_due:
            summaries.append(self._draw(source, records))
        self._write(*[events.start_event(epoch)] * restart, events.summary_event(epoch, summaries))

    def finish(self) -> None:
        """Log an image of every epoch, where the last ones came too fast to have theirs."""
        history = self._history
        if history.source and (last := max(history.epochs, default=-1)) > history.drawn:
            self._write(events.summary_event(last, [self._draw(history.source, history.epochs)]))

    def _draw(self, source: SourceOrder, records: Mapping[int, EpochRecord]) -> Any:
        self._image_due = monotonic() + _SECONDS_BETWEEN_IMAGES
        self._image = self._image or source.image()
        return events.image(IMAGE_TAG, self._image.png({epoch: record.strip for epoch, record in records.items()}))

    def _write(self, *written: Any) -> None:
        self._file.write(*written)
        for event in written:
            self._history.apply(event)

    def _first_labels(self, order: EpochOrder) -> str:
        if self._population.regression:
            values, digits = self._population.values(order.head), 16 if self._population.origin else 6
            words = np.array(["-" if value != value else f"{value:.{digits}g}" for value in values.tolist()])
        else:
            words = self._population.words[self._population.codes(order.head)]
        lines, width = [], order.batch_size
        # TensorBoard does not wrap a block of text.
        per_line = max(1, _LINE // (1 + max(map(len, words.tolist()))))
        for step, at in enumerate(range(0, len(words), width)):
            batch = words[at : at + width][order.head_filled[at : at + width]].tolist()
            parts = (" ".join(batch[start : start + per_line]) for start in range(0, len(batch), per_line))
            lines.append(f"step {step}: " + "\n  ".join(parts))
        if rest := order.audit.fed - int(order.head_filled.sum()):
            lines.append(f"... and {rest:,} more examples")
        return "\n".join(lines)

    def _verdict(self, order: EpochOrder, audits: Mapping[int, Audit]) -> str:
        facts = f"{order.audit.fed:,} examples in {order.steps:,} steps: {order.audit.coverage()}."
        so_far = judge_run(audits, self._population.shuffle, self._population.buffer_size).text
        lines = [facts, *(order.audit.problems or so_far.splitlines()), f"Digest: {order.digest}"]
        return "\n".join(textwrap.fill(line, _LINE) for line in lines)


def write_report(folder: Path, tag: str, text: str, images: Mapping[str, bytes] | None = None, step: int = 0) -> None:
    """Show plain `text`, and PNG `images` by name, under `tag`. `folder` is the run's `tensorboard` folder.

    They go into a folder of their own: TensorBoard stops following a file once a newer one is beside it.
    """
    summaries = [events.text(tag, text), *(events.image(f"{tag}/{name}", png) for name, png in (images or {}).items())]
    events.EventFile(folder / "reports").write(events.summary_event(step, summaries))


def _headlines(scalars: Mapping[str, float]) -> dict[str, float]:
    """Return the loss and the main scores again, under tags with capitals.

    Time Series opens its first two groups and HParams its first five scalars, both in the order of their tags.
    """
    found = {}
    for tag, number in scalars.items():
        split, _, name = tag.partition("/")
        if name == "loss":
            found[f"Loss/{split}"] = number
        elif name.rpartition("/")[2] in _MAIN_SCORES:
            found[f"Scores/{name}/{split}"] = number
    return found


def _outcome(record: EpochRecord) -> str:
    """Return what a faithful replay repeats, as JSON so that NaN equals NaN."""
    scalars = {tag: n for tag, n in record.scalars.items() if not tag.endswith(("seconds", "per_second"))}
    return json.dumps([record.digest, scalars], sort_keys=True)
