"""`data.mix`: which entry of `data.path` each training example comes from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from reshuffle.data.config import DataConfig
from reshuffle.data.examples import Examples
from reshuffle.data.sources import load_source
from reshuffle.data.sources.arrays import origin_of
from reshuffle.data.store.reader import Store
from reshuffle.data.types import Ids
from reshuffle.errors import UserError


@dataclass(frozen=True)
class Mix:
    """The sources of a split. Their files may alternate, so each source is some runs of consecutive examples."""

    names: tuple[str, ...]
    """The entries of `data.path`, without the folders that they all share."""
    shares: tuple[float, ...]
    bounds: Ids
    """Run `i` has the examples from `bounds[i]` up to `bounds[i + 1]`."""
    owners: Ids
    """The source of each run."""

    @classmethod
    def of(cls, train: Examples) -> Self:
        """Raise if a file is in two sources, or if a source has a weight and no example."""
        config, store, series = train.config, train.store, train.series
        assert config.mix
        files = np.searchsorted(store.file_starts, series.rows(series.bounds[:-1]), "right") - 1
        owners = _entry_of_each_file(store, config)[files]  # no sequence crosses a file
        firsts = np.flatnonzero(np.diff(owners, prepend=-1))
        bounds = np.append(train.starts.count_below(series.bounds[firsts]), len(train))
        above = [folder for folder in config.path[0].parents if all(folder in path.parents for path in config.path)]
        names = tuple(path.relative_to(above[0]).as_posix() if above else str(path) for path in config.path)
        mix = cls(names, tuple(weight / sum(config.mix) for weight in config.mix), bounds, owners[firsts])
        for path, share, count in zip(config.path, mix.shares, mix.counts, strict=True):
            if share and not count:
                raise UserError(
                    f"data.mix: {path} has a weight, but no training example: all that it holds is held out, left "
                    "out or too short. Change data.split, or give it a weight of 0."
                )
        return mix

    @cached_property
    def counts(self) -> Ids:
        """How many examples each source has."""
        return np.bincount(self.owners, np.diff(self.bounds), len(self.names)).astype(np.int64)

    def describe(self) -> list[str]:
        """Return, for each source, its share and what that comes to."""
        return [
            f"{100 * share:.3g}% of each epoch: {share * self.bounds[-1] / max(count, 1):,.2f} passes over its "
            f"{count:,} example{'s' * (count != 1)}"
            for share, count in zip(self.shares, self.counts.tolist(), strict=True)
        ]

    def source_of(self, index: Ids) -> Ids:
        return self.owners.take(np.searchsorted(self.bounds, index, "right") - 1)

    def member_at(self, places: Ids) -> Ids:
        """Return the examples at `places` in the sources laid end to end."""
        ends, shifts = self._end_to_end
        return places + shifts.take(np.searchsorted(ends, places, "right"))

    @cached_property
    def _end_to_end(self) -> tuple[Ids, Ids]:
        runs = np.argsort(self.owners, kind="stable")
        ends = np.cumsum(np.diff(self.bounds)[runs])
        return ends, self.bounds[runs + 1] - ends


def refuse_uneven_mix(config: DataConfig) -> None:
    """The config's own checks cannot do this: frames and a list of them take the place of `path` after those."""
    if config.mix and len(config.mix) != len(config.path):
        raise UserError(
            f"data.mix: needs one weight for each entry of data.path, which has {len(config.path):,}, "
            f"but gives {len(config.mix):,}. A folder or a pattern is one entry."
        )


def _entry_of_each_file(store: Store, config: DataConfig) -> Ids:
    entries: dict[Path, int] = {}
    for entry, path in enumerate(config.path):
        for file in load_source(config.format).find([path]):
            origin = origin_of(file) if config.format == "arrays" else file.path
            if (first := entries.setdefault(origin, entry)) != entry:
                raise UserError(
                    f"data.mix: {origin} belongs to two entries of data.path, {config.path[first]} and {path}, "
                    "so it would have two weights. Narrow or remove one of them."
                )
    return np.array([entries[path] for path in store.source_paths])
