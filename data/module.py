"""`DataModule`: from a config to batches."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, count
from typing import Any, Self

import numpy as np

from reshuffle.config import ConfigSource, load_config
from reshuffle.data.batching.batches import Batch, batches_of
from reshuffle.data.batching.loader import Loader
from reshuffle.data.classes import find_classes, refuse_quantities
from reshuffle.data.config import DataConfig
from reshuffle.data.examples import Examples, find_examples
from reshuffle.data.examples.splits import SPLITS, split
from reshuffle.data.frames import naming_frames
from reshuffle.data.orders import held_out_order, training_order
from reshuffle.data.orders.base import Order
from reshuffle.data.orders.buckets import choose_pool
from reshuffle.data.prepare import open_store
from reshuffle.data.preprocessing import Preprocessing, fit_preprocessing
from reshuffle.data.schema import Array
from reshuffle.data.spec import describe
from reshuffle.errors import UserError, suggest
from reshuffle.spec import DataSpec

_CHUNK_BYTES = 8 << 20


class DataModule:
    """A user's data: stored, split, and served in an order that depends only on the seed and the epoch."""

    def __init__(self, config: DataConfig, seed: int = 0, *, preprocessing: Preprocessing | None = None) -> None:
        """Build the records where they are absent or stale, and fix the splits."""
        self.config = config
        self.seed = seed
        self.stores = {"train": open_store(config, config.path)}
        latest = self.stores["train"]
        for name, paths in {"validation": config.validation_path, "test": config.test_path}.items():
            if paths:
                latest = self.stores[name] = open_store(config, paths, latest.schema)
        self.notes = list(dict.fromkeys(note for store in self.stores.values() for note in store.schema.notes))
        """What was skipped, assumed or merged, in whole sentences."""
        self.classes: tuple[str, ...] | None = None
        """The labels as the source spells them, by index. None for regression."""
        if config.task == "classification":
            self.classes, merged = find_classes(latest.schema.labels, config)
            self.notes += merged
            refuse_quantities(self.classes, sum(map(len, self.stores.values())), config)
        found = {name: find_examples(store, config, self.classes, self.notes) for name, store in self.stores.items()}
        cut, self.split_method = split(found.pop("train"), self.notes)
        self.splits: dict[str, Examples] = {name: (cut | found)[name] for name in SPLITS if name in cut | found}
        for name, examples in self.splits.items():
            if config.shuffle == "stateful" and not examples.label_counts(np.arange(len(examples))).any():
                raise UserError(f"data.label: no window of the {name} split has a label in {config.label}.")
        if config.drop_remainder and self.size("train") < config.batch_size:
            raise UserError(
                f"data.drop_remainder: the {self.size('train'):,} training examples do not fill one batch of "
                f"{config.batch_size:,}, so all would be dropped. Lower data.batch_size."
            )
        if preprocessing:
            if (preprocessing.source.fields, preprocessing.classes) != (
                self.stores["train"].schema.fields,
                self.classes,
            ):
                raise UserError(
                    f"{config.path[0]}: has other columns, categories or classes than the run was trained on."
                )
            self.preprocessing = preprocessing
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
        chunks = loader.stream(order, 0, loader.steps_in(_CHUNK_BYTES, order.width))
        return chain.from_iterable(batches_of(chunk, self.config) for chunk in chunks)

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
        return training_order(self.splits["train"], self.config, (self.seed, int(epoch)), self.length_pool)

    def loader(self, split: str) -> Loader:
        if split not in self._loaders:
            self._loaders[split] = Loader(self._examples(split), self.preprocessing)
        return self._loaders[split]

    @cached_property
    def preprocessing(self) -> Preprocessing:
        return fit_preprocessing(self.splits["train"], self.classes)

    @cached_property
    def spec(self) -> DataSpec:
        """The shapes of the inputs and the number of classes: what building a model needs."""
        return describe(self.preprocessing, self.config)

    @cached_property
    def length_pool(self) -> int:
        """How many batches at a time are sorted by length. 1 where none are."""
        config, train = self.config, self.splits["train"]
        if config.shuffle != "examples" or not config.bucket_by_length or config.buffer_size or train.lengths is None:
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
