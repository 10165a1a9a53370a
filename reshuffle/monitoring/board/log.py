"""What a run writes for TensorBoard."""

import json
import textwrap
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from reshuffle.monitoring.audit.image import OrderImage
from reshuffle.monitoring.audit.population import Population
from reshuffle.monitoring.audit.report import EpochOrder
from reshuffle.monitoring.board import events
from reshuffle.monitoring.board.history import EPOCH_TAG, PLUGIN, SOURCE_TAG, EpochRecord, History, SourceOrder
from reshuffle.terminal import quoted

_LINE = 100


class BoardLog:
    """Logs each epoch as one event, so that a kill leaves it whole or absent."""

    def __init__(self, folder: Path, population: Population, hparams: events.Hparams) -> None:
        self._population = population
        self._hparams = hparams
        self._history = History(folder)
        self._file = events.EventsFile(folder)
        self._picture: OrderImage | None = None
        self._words = np.array([*map(quoted, population.names), quoted(None), quoted(None)], object)

    def write_epoch(self, epoch: int, scalars: Mapping[str, float], order: EpochOrder) -> None:
        """Log `epoch`. It shows once, however often a resume replays it.

        A replay with the same outcome writes nothing. Any other voids that epoch and those after it.
        """
        numbers = {tag: float(number) for tag, number in scalars.items()}
        record = EpochRecord(order.digest, order.steps, numbers, order.audit, order.strip)
        history, population = self._history, self._population
        if epoch in history.epochs and _outcome(history.epochs[epoch]) == _outcome(record):
            return
        strips = {number: logged.strip for number, logged in history.epochs.items() if number < epoch}
        # TensorBoard takes only a second start for a restart, so the first run must write one too.
        restart = not history.started or len(strips) < len(history.epochs)
        if self._picture is None:
            self._picture = SourceOrder.of(population, order.batch_size, order.steps).picture()

        measures = {f"order/{name}": number for name, number in order.audit.measures().items()}
        values = [events.scalar(tag, number) for tag, number in (numbers | measures).items()]
        values += [
            events.text("order/labels", self._format_head(order)),
            events.text("order/verdict", _verdict(order)),
            events.image("order/picture", self._picture.png({**strips, epoch: order.strip})),
            events.string(EPOCH_TAG, record.to_json(), PLUGIN),
        ]
        if not strips:
            source = SourceOrder.of(population, order.batch_size, order.steps)
            values += [events.string(SOURCE_TAG, source.to_json(), PLUGIN)]
            values += [events.hyperparameters(self._hparams)]
        written = [events.session_start(epoch)] * restart + [events.summary(epoch, values)]
        self._file.write(*written)
        for event in written:
            history.apply(event)

    def _format_head(self, order: EpochOrder) -> str:
        if self._population.regression:
            words = np.array(["-" if value != value else f"{value:.6g}" for value in order.head.tolist()])
        else:
            words = self._words[self._population.codes(order.head)]
        lines, width = [], order.batch_size
        # TensorBoard does not wrap a block of text.
        a_line = max(1, _LINE // (1 + max(map(len, words.tolist()))))
        for step, at in enumerate(range(0, len(words), width)):
            batch = words[at : at + width][order.head_filled[at : at + width]].tolist()
            parts = (" ".join(batch[start : start + a_line]) for start in range(0, len(batch), a_line))
            lines.append(f"step {step}: " + "\n  ".join(parts))
        if rest := order.audit.fed - int(order.head_filled.sum()):
            lines.append(f"... and {rest:,} more examples")
        return "\n".join(lines)


def write_report(folder: Path, tag: str, text: str, png: bytes | None = None, step: int = 0) -> None:
    """Show plain `text`, and a picture, under `tag`. `folder` is the run's `tensorboard` folder.

    They go into a folder of their own: TensorBoard stops following a file once a newer one is beside it.
    """
    values = [events.text(tag, text)]
    if png is not None:
        values.append(events.image(f"{tag}/picture", png))
    events.EventsFile(folder / "reports").write(events.summary(step, values))


def _outcome(record: EpochRecord) -> str:
    """Return what a faithful replay repeats, as JSON so that NaN equals NaN."""
    scalars = {tag: n for tag, n in record.scalars.items() if not tag.endswith(("seconds", "per_second"))}
    return json.dumps([record.digest, scalars], sort_keys=True)


def _verdict(order: EpochOrder) -> str:
    facts = f"{order.audit.fed:,} examples in {order.steps:,} steps: {order.audit.coverage()}."
    problems = [textwrap.fill(problem, _LINE) for problem in order.audit.problems]
    return "\n".join([facts, *(problems or ["No problems."]), f"Digest: {order.digest}"])
