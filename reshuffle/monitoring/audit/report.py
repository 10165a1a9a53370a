"""What was found about one epoch's order."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Self

import numpy as np

from reshuffle.data.types import Array, Ids
from reshuffle.monitoring.audit.population import Labels
from reshuffle.monitoring.audit.strips import Strip


@dataclass(frozen=True)
class Audit:
    """A measure is None where it does not apply."""

    fed: int
    """How many examples came, repeats included."""
    repeated: int
    """How many of those had come before in this epoch."""
    missing: int
    """How many examples never came, a dropped remainder aside."""
    dropped: int
    """How many were left out because they did not fill a batch."""
    source_distance: float | None
    """How far examples stand from their places in the source: 0 for not at all, about 1 for a shuffle."""
    previous_distance: float | None
    """The same, from their places in the epoch before."""
    mixing: float | None
    """0 where each batch has one label, and about 1 where batches are as mixed as a shuffle leaves them."""
    poorly_mixed: bool
    """Whether `mixing` is low, and chance cannot explain it."""
    breaks: int | None
    """Under `stateful`, how often a row's state was carried into a window that does not follow it."""
    problems: list[str] = field(default_factory=list)
    """In plain words. Empty for a true shuffle, and silent about what the chosen order promises."""
    by_source: list[int] | None = None
    """Under `data.mix`, how many examples came from each source."""

    def measures(self) -> dict[str, float]:
        """Return the numbers that apply, by name."""
        return {name: value for name, value in vars(self).items() if type(value) in (int, float)}

    def coverage(self) -> str:
        """Say in a few words whether each example came exactly once or, under a mix, how many each source gave."""
        if self.by_source:
            return " + ".join(f"{count:,}" for count in self.by_source)
        counts = {"repeated": self.repeated, "missing": self.missing, "dropped": self.dropped}
        return ", ".join(f"{count:,} {word}" for word, count in counts.items() if count) or "each once"


@dataclass(frozen=True)
class EpochOrder:
    """All that is kept of an epoch. Its size does not grow with the data's."""

    digest: str
    audit: Audit
    batch_size: int
    steps: int
    strip: Strip
    head: Labels
    """The labels of the first slots."""
    head_filled: Array
    landmarks: Ids
    """The slot that each of some evenly spaced examples stood in, or -1."""
    mix_strip: Strip | None = None
    """Under `data.mix`, the source of each example in `strip`. A checkpoint has no need of it."""

    def state(self) -> dict[str, Array]:
        """Return plain arrays for a checkpoint."""
        facts = {"digest": self.digest, "batch_size": self.batch_size, "steps": self.steps}
        text = json.dumps({**facts, "audit": asdict(self.audit)})
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return {"facts": np.frombuffer(text.encode(), np.uint8), **arrays}

    @classmethod
    def from_state(cls, state: Mapping[str, Array]) -> Self:
        facts = json.loads(state["facts"].tobytes())
        facts |= {name: state[name] for name in _ARRAYS}
        return cls(audit=Audit(**facts.pop("audit")), **facts)


_ARRAYS = ("strip", "head", "head_filled", "landmarks")
