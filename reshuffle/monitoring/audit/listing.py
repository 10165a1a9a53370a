"""An order listed example by example: as lines of JSON, or for people."""

import json
from collections.abc import Iterable, Iterator

import numpy as np

from reshuffle.data.orders.slots import BatchIds
from reshuffle.data.types import Array
from reshuffle.monitoring.audit.replay import Replay


class Listing:
    def __init__(self, replay: Replay) -> None:
        self._replay = replay
        self._stateful = replay.population.shuffle == "stateful"
        self._json = np.array([*map(json.dumps, replay.population.names), "null", "null"], object)
        self._words = replay.population.words

    def json_lines(self, epoch: int, batches: BatchIds) -> str:
        """Return one line per batch. Padding is cut off or, where a row's place matters, null."""
        ids, labels = batches.ids.tolist(), self._labels(batches, self._json, "null")
        for step in np.flatnonzero(~batches.slots.filled.all(axis=1)).tolist():
            filled = batches.slots.filled[step]
            ids[step] = self._unpadded(ids[step], filled, "null")
            labels[step] = self._unpadded(labels[step], filled, "null")
        return "".join(
            f'{{"epoch": {epoch}, "step": {step}, "ids": [{", ".join(map(str, row))}], '
            f'"labels": [{", ".join(names)}]}}\n'
            for step, (row, names) in enumerate(zip(ids, labels, strict=True), batches.first_step)
        )

    def bracketed(self, chunks: Iterable[BatchIds]) -> Iterator[str]:
        """Yield each batch's labels in brackets."""
        for batches in chunks:
            for labels, filled in zip(self._labels(batches, self._words, "-"), batches.slots.filled, strict=True):
                yield f"[{' '.join(self._unpadded(labels, filled, '.'))}]"

    def origins(self, batches: BatchIds) -> Iterator[str]:
        """Yield a line for each example of one step: its id, its label, and its file and row."""
        examples = self._replay.examples
        if examples is None:
            yield from self.bracketed([batches])
            return
        labels, ids = self._labels(batches, self._words, "-")[0], batches.ids[0].tolist()
        id_width, label_width = len(str(max(ids))), max(map(len, labels))
        extents = np.broadcast_to(examples.extents, len(examples))[batches.slots.index[0]]
        for row, label, extent, filled in zip(ids, labels, extents, batches.slots.filled[0], strict=True):
            if filled:
                span = f", and the next {extent - 1:,} of its sequence" if extent > 1 else ""
                yield f"id {row:>{id_width}}  {label:<{label_width}}  {examples.store.locate(row)}{span}"
            elif self._stateful:
                yield "(padding)"

    def _labels(self, batches: BatchIds, names: Array, none: str) -> list[list[str]]:
        population = self._replay.population
        if self._replay.examples is None:
            return [list(map(str, row)) for row in batches.ids.tolist()]
        if population.regression:
            texts = np.where(np.isnan(batches.labels), none, population.values(batches.labels).astype(str))
        else:
            texts = names[population.codes(batches.labels)]
        labels: list[list[str]] = texts.tolist()
        return labels

    def _unpadded(self, items: list[str], filled: Array, blank: str) -> list[str]:
        pairs = zip(items, filled.tolist(), strict=True)
        return [item if real else blank for item, real in pairs if real or self._stateful]
