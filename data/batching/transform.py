"""`data.transform`: the user's own function on each training batch."""

from dataclasses import replace
from typing import Any

import numpy as np

from reshuffle.data.batching.batches import Batch, mapped, parts_of
from reshuffle.data.batching.loader import Chunk, Padded
from reshuffle.data.config import DataConfig
from reshuffle.data.hashing import derive_key
from reshuffle.data.types import Array
from reshuffle.errors import UserError
from reshuffle.loading import load_function
from reshuffle.spec import DataSpec, mask_name, unwrapped

_GROUPS = ("inputs", "labels", "weights")


class Transform:
    """The function sees a batch as `DataModule.batches` would give it, however the trainer pads or shares it out."""

    def __init__(self, config: DataConfig, spec: DataSpec, seed: int, *, weighted: bool) -> None:
        """This runs the user's file."""
        self._function, self._name = load_function(str(config.transform)), config.transform
        self._spec, self._seed, self._weighted, self._batch_size = spec, seed, weighted, config.batch_size

    def __call__(self, epoch: int, chunk: Chunk[Any]) -> Chunk[Any]:
        """Return `chunk`, which must hold whole batches, transformed. Its arrays are written over."""
        groups = parts_of(chunk, self._spec, weighted=self._weighted)
        by_step = zip(*(zip(*group.values(), strict=True) for group in groups), strict=True)
        for number, arrays in enumerate(by_step):
            step = [dict(zip(group, each, strict=True)) for group, each in zip(groups, arrays, strict=True)]
            self._apply(step, chunk, number, epoch)
        targets = dict(groups[1])
        for target in (target for target in self._spec.targets if any(target.offset)):
            offset = np.array(target.offset)
            targets[target.name] = mapped(targets[target.name], lambda x, offset=offset: (x - offset).astype("f4"))
        if not self._weighted:
            return replace(chunk, targets=targets)
        # The masks now carry the weights. Padding and missing labels stay at 0.
        masks = {
            name: mapped(groups[2][name], lambda x, mask=mask: x * (mask.flat if isinstance(mask, Padded) else mask))
            for name, mask in chunk.masks.items()
        }
        return replace(chunk, targets=targets, masks=masks, weights=None)

    def _apply(self, step: list[dict[str, Array]], chunk: Chunk[Any], number: int, epoch: int) -> None:
        slots, spec = chunk.ids.slots, self._spec
        count = int(slots.filled[number].sum()) if slots.fresh is None else min(self._batch_size, slots.index.shape[1])
        lengths = {
            part.name: _longest(step[0].get(mask_name(part.name), step[0][part.name]))
            for part in spec.inputs
            if part.shape[0] is None
        }
        of_labels = lengths.get(spec.inputs[0].name) if spec.labels_each else None
        views = [
            {name: _cut(x, count, of_labels if place else lengths.get(name)) for name, x in group.items()}
            for place, group in enumerate(step)
        ]
        inputs, labels, weights, *_ = *(unwrapped(dict(group)) for group in views), None
        rows = [
            x[number, :count].copy() for x in (slots.fresh, slots.filled) if x is not None and slots.fresh is not None
        ]
        rng = np.random.default_rng(derive_key("transform", self._seed, epoch, chunk.ids.first_step + number))
        given = self._function(Batch(inputs, labels, chunk.ids.ids[number, :count].copy(), weights, *rows), rng)
        if not isinstance(given, Batch):
            raise self._refusal(
                f"must return the batch, as batch._replace(inputs=...) does, not {type(given).__name__}"
            )
        if weights is None and given.weights is not None:
            raise self._refusal("gives weights, but the batches have none. Name a column in data.weight")
        checked = [self._checked(key, getattr(given, key), group) for key, group in zip(_GROUPS, views, strict=False)]
        for group, found in zip(views, checked, strict=True):
            for name, view in group.items():
                view[...] = found[name]
        for values in step[0].values():  # a padded row repeats a real one, for the sake of batch statistics
            values[count:] = values[np.arange(count, len(values)) % count]

    def _checked(self, key: str, given: Any, views: dict[str, Array]) -> dict[str, Array]:
        """Return copies, since one array may have been given back in the place of another."""
        named = given if isinstance(given, dict) else dict.fromkeys(list(views)[:1], given)
        if named.keys() != views.keys():
            raise self._refusal(f"must give the {key} {', '.join(views)}")
        found = {name: np.array(named[name]) for name in views}
        for name, values in found.items():
            view = views[name]
            if values.shape != view.shape or not np.can_cast(values.dtype, view.dtype, "same_kind"):
                raise self._refusal(
                    f"must keep shapes and types, but turns {name} of the {key} from {view.dtype} {view.shape} "
                    f"into {values.dtype} {values.shape}"
                )
        return found

    def _refusal(self, problem: str) -> UserError:
        return UserError(f"data.transform: {self._name} {problem}.")


def _longest(real: Array) -> int:
    """Return how many steps the longest example has. `real` is 0 at the others."""
    return int(np.flatnonzero(real.reshape(*real.shape[:2], -1).any(axis=(0, 2)))[-1]) + 1


def _cut(values: Array, rows: int, steps: int | None) -> Array:
    return values[:rows] if steps is None else values[:rows, :steps]
