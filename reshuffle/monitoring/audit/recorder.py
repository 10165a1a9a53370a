"""Watching an epoch go by, at a few nanoseconds per example."""

from collections.abc import Mapping
from dataclasses import astuple, replace

import numpy as np

from reshuffle.data.orders.slots import BatchIds, Slots
from reshuffle.data.types import Array, Ids
from reshuffle.monitoring.audit.digest import OrderDigest
from reshuffle.monitoring.audit.mixing import batch_positions, measure_mixing
from reshuffle.monitoring.audit.population import Population
from reshuffle.monitoring.audit.report import Audit, EpochOrder
from reshuffle.monitoring.audit.strips import EMPTY, Codes, strip_positions
from reshuffle.monitoring.audit.verdict import find_problems, find_unmet_shares

HEAD = 2048
_LANDMARKS = 4096


class _Sample:
    """The labels, or the sources, in some slots that were chosen before the epoch began."""

    def __init__(self, positions: Ids) -> None:
        self.positions = positions.ravel()
        self.labels = np.zeros(positions.shape, np.float32)
        self.filled = np.zeros(positions.shape, bool)

    def add(self, start: int, labels: Array, filled: Array) -> None:
        low, high = self.positions.searchsorted((start, start + len(labels)))
        if low < high:
            here = self.positions[low:high] - start
            self.labels.ravel()[low:high] = labels[here]
            self.filled.ravel()[low:high] = filled[here]

    def codes(self, population: Population) -> Codes:
        return np.where(self.filled, population.codes(self.labels), EMPTY)


class OrderRecorder:
    """Audits one epoch from its steps, which may come in chunks of any length.

    Coverage, breaks and the digest take in every example. Distances and mixing take a bounded sample.
    """

    def __init__(self, population: Population, batch_size: int, steps: int) -> None:
        self._population = population
        self._batch_size = batch_size
        self._steps = steps
        slots = steps * batch_size
        self._samples = {
            "head": _Sample(np.arange(min(slots, HEAD // batch_size * batch_size or HEAD))),
            "strip": _Sample(strip_positions(slots)),
            "batches": _Sample(batch_positions(batch_size, steps)),
        }
        if population.mix:
            self._samples["mix"] = _Sample(strip_positions(slots))
        self._by_source = np.zeros(len(population.mix.names) if population.mix else 0, np.int64)
        self._digest = OrderDigest()
        self._count = self._breaks = 0
        self._seen = np.zeros(len(population), bool)
        self._spacing_bits = (max(len(population) - 1, 0) // _LANDMARKS).bit_length()
        self._landmarks = np.full(-(-len(population) >> self._spacing_bits), -1)
        self._last_step = np.full(batch_size if population.shuffle == "stateful" else 0, -2)

    def add(self, batches: BatchIds) -> None:
        """Take in the next steps."""
        self._digest.add(batches)
        start = batches.first_step * self._batch_size
        index, filled, labels = batches.slots.index.ravel(), batches.slots.filled.ravel(), batches.labels.ravel()
        real = index if filled.all() else index[filled]
        self._count += len(real)
        self._seen[real] = True
        marked = np.flatnonzero(index & ((1 << self._spacing_bits) - 1) == 0)
        marked = marked[filled[marked]]
        self._landmarks[index[marked] >> self._spacing_bits] = start + marked
        for name in ("head", "strip", "batches"):
            self._samples[name].add(start, labels, filled)
        if mix := self._population.mix:
            sources = mix.source_of(index)
            self._samples["mix"].add(start, sources, filled)
            self._by_source += np.bincount(sources[filled], minlength=len(self._by_source))
        if len(self._last_step):
            self._follow_rows(batches.slots)

    def _follow_rows(self, slots: Slots) -> None:
        index = np.vstack([self._last_step, np.where(slots.filled, slots.index, -2)])
        carried = slots.filled if slots.fresh is None else slots.filled & ~slots.fresh
        self._breaks += int(np.count_nonzero(carried & (index[1:] != index[:-1] + 1)))
        self._last_step = index[-1]

    def state(self) -> dict[str, Array]:
        """Return plain arrays from which `restore` carries on: one bit per example, and at most 140 kB more."""
        state: dict[str, Array] = {
            "counts": np.array([self._count, self._breaks, *astuple(self._digest)], np.int64),
            "seen": np.packbits(self._seen),
            "landmarks": self._landmarks.copy(),
            "last_step": self._last_step.copy(),
            **({"by_source": self._by_source.copy()} if self._population.mix else {}),
        }
        for name, sample in self._samples.items():
            state |= {f"{name}_labels": sample.labels.copy(), f"{name}_filled": sample.filled.copy()}
        return state

    def restore(self, state: Mapping[str, Array]) -> None:
        self._count, self._breaks, *digest = state["counts"].tolist()
        self._digest = OrderDigest(*digest)
        self._seen = np.unpackbits(state["seen"], count=len(self._seen)).view(bool)
        self._landmarks[:] = state["landmarks"]
        self._last_step[:] = state["last_step"]
        self._by_source[:] = state.get("by_source", 0)
        for name, sample in self._samples.items():
            sample.labels[:], sample.filled[:] = state[f"{name}_labels"], state[f"{name}_filled"]

    def finish(self, previous: EpochOrder | None) -> EpochOrder:
        """Return the epoch's digest, audit and strip. `previous` is the epoch before, if there was one."""
        population, digest = self._population, self._digest.hex()
        stateful = population.shuffle == "stateful"
        distinct = int(np.count_nonzero(self._seen))
        remainder = len(population) - self._steps * self._batch_size
        dropped = remainder if 0 < remainder < self._batch_size else 0
        mixing = measure_mixing(self._samples["batches"].codes(population))
        audit = Audit(
            fed=self._count,
            repeated=self._count - distinct,
            missing=len(population) - distinct - dropped,
            dropped=dropped,
            source_distance=_distance(self._landmarks, np.arange(len(self._landmarks))),
            previous_distance=_distance(self._landmarks, previous.landmarks) if previous else None,
            mixing=mixing.score if mixing else None,
            # A stateful row keeps to one sequence for many steps, so its batches are no independent draws.
            poorly_mixed=mixing is not None and mixing.poor and not stateful,
            breaks=self._breaks if stateful else None,
            by_source=self._by_source.tolist() if population.mix else None,
        )
        same = previous is not None and previous.digest == digest
        problems = find_problems(audit, population.shuffle, population.buffer_size, self._steps, same_order=same)
        problems += find_unmet_shares(audit, population.mix.names, population.mix.shares) if population.mix else []
        sources = self._samples.get("mix")
        return EpochOrder(
            digest=digest,
            audit=replace(audit, problems=problems),
            batch_size=self._batch_size,
            steps=self._steps,
            strip=self._samples["strip"].codes(population),
            head=self._samples["head"].labels,
            head_filled=self._samples["head"].filled,
            landmarks=self._landmarks,
            mix_strip=np.where(sources.filled, sources.labels, EMPTY).astype(np.int32) if sources else None,
        )


def _distance(places: Ids, others: Ids) -> float | None:
    """Return Spearman's footrule between two orders, over its mean for unrelated ones."""
    both = (places >= 0) & (others >= 0)
    count = int(both.sum())
    if count < 2:
        return None
    ranks = np.argsort(others[both][np.argsort(places[both])])
    return float(np.abs(ranks - np.arange(count)).sum() / ((count**2 - 1) / 3))
