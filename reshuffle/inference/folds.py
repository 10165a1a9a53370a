"""The folder that `cross-validate` leaves, as one model: the mean of its folds' models."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Self

import numpy as np

from reshuffle.data.examples import Examples
from reshuffle.data.examples.positions import Positions
from reshuffle.data.types import Array, Ids
from reshuffle.errors import UserError
from reshuffle.spec import DataSpec, TargetSpec
from reshuffle.training.run_folder import RunFolder

if TYPE_CHECKING:
    from reshuffle.training.scoring import Outputs, Scorer

SUMMARY = "summary.json"


def fold_path(folder: Path, fold: int) -> Path:
    return folder / f"fold-{fold}"


def runs_in(folder: RunFolder) -> list[RunFolder]:
    """Return the run of each fold or, for any other folder, itself."""
    first = RunFolder(fold_path(folder.path, 0))
    if folder.begun or not first.begun:
        return [folder]
    if not (folder.path / SUMMARY).exists():
        raise UserError(f"{folder.path}: some folds are not trained yet. Run the same command again to finish them.")
    return [first, *(RunFolder(fold_path(folder.path, n)) for n in range(1, first.config.data.split.folds or 1))]


@dataclass(frozen=True)
class OutOfFold(Examples):
    """The validation examples of all the folds. Each is predicted only by the model that did not train on it."""

    folds: Ids = field(kw_only=True)

    @classmethod
    def of(cls, parts: Sequence[Examples]) -> Self:
        first, starts = parts[0], np.concatenate([part.starts[:] for part in parts])
        order, spans = np.argsort(starts, kind="stable"), None
        if any(part.spans is not None for part in parts):
            spans = np.concatenate([np.broadcast_to(part.extents, len(part)) for part in parts])[order]
        folds = np.repeat(np.arange(len(parts)), [len(part) for part in parts])[order]
        return cls(
            first.store, first.config, first.series, first.targets, Positions.of(starts[order]), spans, folds=folds
        )


def outputs_of(scorers: Sequence["Scorer"], examples: Examples) -> Iterator["Outputs"]:
    """Yield the mean of the models' outputs or, for out-of-fold examples, those of each one's own model."""
    spec = scorers[0].spec
    if isinstance(examples, OutOfFold):
        for fold, scorer in enumerate(scorers):
            chosen = examples.folds == fold
            for outputs in scorer.outputs(examples.subset(chosen)):
                yield replace(_rebased(outputs, scorer.spec, spec), index=np.flatnonzero(chosen)[outputs.index])
        return
    for parts in zip(*(scorer.outputs(examples) for scorer in scorers), strict=True):
        first, *others = (_rebased(part, scorer.spec, spec) for part, scorer in zip(parts, scorers, strict=True))
        for name, own in first.targets.items() if others else ():
            mean = np.mean([part.targets[name].values for part in (first, *others)], axis=0)
            first.targets[name] = own._replace(values=mean)
        yield first


def mean_thresholds(runs: Sequence[RunFolder], spec: DataSpec) -> dict[str, float]:
    """A fold that chose none predicts the likelier class, which is a threshold of 0.5."""
    found = [run.thresholds(spec) for run in runs]
    return {name: fmean(each.get(name, 0.5) for each in found) for some in found for name in some}


def shift_between(source: TargetSpec, target: TargetSpec) -> Array:
    """Return what to add to one fold's values for another's. Each takes its own offset off a very large label."""
    return np.subtract(source.offset, target.offset).astype(np.float32)


def _rebased(outputs: "Outputs", source: DataSpec, spec: DataSpec) -> "Outputs":
    targets = dict(outputs.targets)
    for own, wanted in zip(source.targets, spec.targets, strict=True):
        if (shift := shift_between(own, wanted)).any():
            found = targets[own.name]
            targets[own.name] = found._replace(labels=found.labels + shift, values=found.values + shift)
    return replace(outputs, targets=targets)
