"""`DataModule`: from a config to batches."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from functools import cached_property, partial
from itertools import chain, count
from typing import Any, Self

import numpy as np

from reshuffle.config import ConfigSource, load_config, with_values
from reshuffle.data.batching.batches import Batch, batches_of
from reshuffle.data.batching.loader import Chunk, Loader
from reshuffle.data.batching.read_ahead import plan_streaming
from reshuffle.data.batching.size import choose_batch_size
from reshuffle.data.batching.transform import Transform
from reshuffle.data.config import DataConfig
from reshuffle.data.examples import Examples, find_examples
from reshuffle.data.examples.folders import with_split_folders
from reshuffle.data.examples.labels import gather_classes
from reshuffle.data.examples.mix import Mix, refuse_uneven_mix
from reshuffle.data.examples.seen import Seen
from reshuffle.data.examples.shares import SPLITS
from reshuffle.data.examples.splits import split_examples
from reshuffle.data.frames import naming_frames
from reshuffle.data.hashing import Hashes
from reshuffle.data.orders import held_out_order, training_order
from reshuffle.data.orders.base import Order
from reshuffle.data.orders.buckets import choose_pool
from reshuffle.data.orders.weighted import mixed_order
from reshuffle.data.preprocessing import Preprocessing, fit_preprocessing
from reshuffle.data.spec import describe
from reshuffle.data.store.cache import Cache
from reshuffle.data.store.prepare import open_store
from reshuffle.data.types import Array, slices
from reshuffle.errors import UserError, listed, suggest
from reshuffle.spec import DataSpec

_CHUNK_BYTES = 8 << 20


class DataModule:
    """A user's data: stored, split, and served in an order that depends only on the seed and the epoch."""

    def __init__(
        self,
        config: DataConfig,
        seed: int = 0,
        *,
        preprocessing: Preprocessing | None = None,
        seen: Seen | None = None,
        executor: Executor | None = None,
    ) -> None:
        """Build the records where they are absent or stale, and fix the splits.

        With the `preprocessing` of a run, the data is read and encoded as that run's was, and nothing is fitted.
        What its weights have `seen` is not held out.
        `executor` builds the records in place of this machine's cores.
        """
        self.notes: list[str] = []
        """What was skipped, assumed or merged, in whole sentences."""
        self.config = config = with_split_folders(config, self.notes)
        self.seed, self.seen = seed, seen or Seen()
        refuse_uneven_mix(config)
        if preprocessing and config.backbone:
            preprocessing = preprocessing.for_backbone(config.backbone)
        held_out = {"validation": config.validation_path or (), "test": config.test_path or ()}
        reference, apart = preprocessing.source if preprocessing else None, [*chain(*held_out.values())]
        cache = Cache(config.cache_size)
        store_of = partial(open_store, config, cache=cache, executor=executor)
        self.stores = {"train": store_of(config.path, reference, apart=apart)}
        reference = self.stores["train"].schema.without("group")
        self.stores |= {name: store_of(paths, reference) for name, paths in held_out.items() if paths}
        self.notes += dict.fromkeys(note for store in self.stores.values() for note in store.notes)
        if preprocessing:
            self.preprocessing = preprocessing
        classes = preprocessing.classes_by_target if preprocessing else gather_classes(self.stores, config, self.notes)
        found, cadence = dict[str, Examples](), preprocessing.timing.cadence if preprocessing else None
        for name, store in self.stores.items():
            found[name] = find_examples(store, config, classes, self.notes, cadence)
            cadence = found["train"].series.cadence
        self.classes = classes.get(next(iter(found["train"].targets)))
        """The first label's, as the source spells them, by index. None for regression."""
        if not found["train"].has_classes and (config.shuffle == "balanced" or config.split.method == "stratified"):
            key = "shuffle" if config.shuffle == "balanced" else "split.method"
            raise UserError(f"data.{key}: needs one class for each example, which the first label does not give.")
        cut, self.split_method = split_examples(found.pop("train"), self.seen, self.notes)
        for name, examples in found.items():
            if (marks := self.seen.among(examples)) is not None:
                self.notes.append(
                    f"train.init_from was trained on {marks.sum():,} of the {len(marks):,} examples of "
                    f"data.{name}_path, so their scores will be too good."
                )
        self.splits: dict[str, Examples] = {name: (cut | found)[name] for name in SPLITS if name in cut | found}
        self.config = config = with_values(config, {"batch_size": choose_batch_size(self.splits["train"])})
        for name, examples in self.splits.items():
            if config.shuffle == "stateful" and not examples.labelled.any():
                raise UserError(f"data.label: no window of the {name} split has a label in {listed(config.labels)}.")
            if examples.weights is not None and not examples.weights.any():
                raise UserError(f"data.weight: every example of the {name} split has a weight of 0.")
        if config.drop_remainder and self.size("train") < config.batch_size:
            raise UserError(
                f"data.drop_remainder: the {self.size('train'):,} training examples do not fill one batch of "
                f"{config.batch_size:,}, so all would be dropped. Lower data.batch_size."
            )
        self.mix = Mix.of(self.splits["train"]) if config.mix else None
        """Under `data.mix`, the sources of the training split."""
        if self.stores["train"].streams:
            plan_streaming(self.splits, self.order(), cache)
        self._passes = count()
        self._loaders: dict[str, Loader] = {}

    @classmethod
    def from_config(cls, config: ConfigSource, *, data: Any = None, validation: Any = None, test: Any = None) -> Self:
        """Return the data of a whole config: a YAML file, or the same as a dict. Frames take the place of its paths."""
        loaded = load_config(config, data=data, validation=validation, test=test)
        with naming_frames(loaded.data):
            return cls(loaded.data, loaded.seed)

    def batches(self, split: str = "train", epoch: int | None = None) -> Iterator[Batch]:
        """Yield one epoch as NumPy arrays. Validation and test come in source order.

        Without `epoch`, each call takes the next one, so that a loop cannot repeat an order by mistake.
        """
        if epoch is None:
            epoch = next(self._passes) if split == "train" else 0
        order, loader = self.order(split, epoch), self.loader(split)
        steps = loader.steps_in(_CHUNK_BYTES, order.width)
        chunks = loader.stream(order, 0, steps, then=self.transforming(split, epoch))
        return chain.from_iterable(batches_of(chunk, self.spec, weighted=self.weighted) for chunk in chunks)

    def dataset(self, split: str = "train", epoch: int | None = None) -> Any:
        """Return the same as a `tf.data.Dataset` of (inputs, labels), with weights where a batch has them.

        Without `epoch`, each pass over the dataset takes the next one.
        """
        from reshuffle.data.batching.datasets import as_dataset

        return as_dataset(self, split, count().__next__ if epoch is None else lambda: epoch)

    def fit(self, model: Any, **arguments: Any) -> Any:
        """Call a compiled Keras model's own `fit`, with each epoch in its order, and return the history."""
        from reshuffle.data.batching.datasets import fit

        return fit(self, model, arguments)

    def size(self, split: str = "train") -> int:
        """Return how many examples `split` has, which is 0 for one that the config does not ask for."""
        return len(self._examples(split)) if split in self.splits or split not in SPLITS else 0

    def order(self, split: str = "train", epoch: int = 0) -> Order:
        if epoch < 0:
            raise UserError(f"epoch: counts from 0, but is {epoch}.")
        if split != "train":
            return held_out_order(self._examples(split), self.config)
        key = self.seed, int(epoch)
        if mix := self.mix:
            return mixed_order(mix.counts, mix.shares, mix.member_at, self.config, key)
        return training_order(self.splits["train"], self.config, key, self.length_pool)

    def newly_seen(self) -> Iterator[Hashes]:
        """Yield, ascending and in pieces, the hashes that training on this data adds to `seen`."""
        cut = [examples for name, examples in self.splits.items() if name not in self.stores]
        return self.seen.added_by(self.splits["train"], cut)

    def loader(self, split: str) -> Loader:
        if split not in self._loaders:
            self._loaders[split] = Loader(self._examples(split), self.preprocessing)
        return self._loaders[split]

    def transforming(self, split: str, epoch: int) -> Callable[[Chunk[Any]], Chunk[Any]]:
        """Return what applies `data.transform` to that epoch's chunks. No code of the user's runs before this."""
        if split != "train" or not self.config.transform:
            return lambda chunk: chunk
        return partial(self._transform, int(epoch))

    @cached_property
    def _transform(self) -> Transform:
        return Transform(self.config, self.spec, self.seed, weighted=self.weighted)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return fit_preprocessing(self.splits["train"])

    @cached_property
    def spec(self) -> DataSpec:
        """The shapes of the inputs and the number of classes: what building a model needs."""
        return describe(self.preprocessing, self.config)

    @cached_property
    def weighted(self) -> bool:
        """Whether batches have weights: the user's, or 0 for the labels that are padding or missing."""
        if self.config.labels_each or self.config.shuffle == "stateful" or self.config.weight:
            return True
        return len(self.config.labels) * self.config.steps > 1 and not all(
            (counts == self.config.steps).all()
            for examples in self.splits.values()
            for piece in slices(len(examples))
            for counts in examples.label_counts(piece).values()
        )

    @cached_property
    def length_pool(self) -> int:
        """How many batches at a time are sorted by length. 1 where none are."""
        config, train = self.config, self.splits["train"]
        plain = config.shuffle == "examples" and not (config.buffer_size or config.mix)
        if not (plain and config.bucket_by_length) or train.lengths is None:
            return 1
        labels: Array = np.nan_to_num(train.labels)
        if self.classes is None:
            labels = np.searchsorted(np.sort(labels)[[len(labels) * part // 4 for part in (1, 2, 3)]], labels)
        return choose_pool(train.lengths, labels.astype(np.int64), config.batch_size)

    def _examples(self, split: str) -> Examples:
        if split not in SPLITS:
            raise UserError(f'There is no split "{split}". {suggest(split, SPLITS)}')
        if split not in self.splits:
            raise UserError(f"There is no {split} split. Set data.split.{split} or data.{split}_path.")
        return self.splits[split]
