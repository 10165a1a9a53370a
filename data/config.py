"""The `data` section of the config."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, PlainValidator, model_validator
from pydantic.json_schema import SkipJsonSchema

from reshuffle.backbone import Backbone
from reshuffle.buckets import local_or_url
from reshuffle.errors import suggest
from reshuffle.section import BadKey, Section, anchored_function, anchored_or_url

Positive = Annotated[int, Field(gt=0, lt=2**53)]
Share = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]


def _one_or_many(value: Any) -> Any:
    return [value] if isinstance(value, str | int | Path) else value


def _not_a_key(_: Any) -> None:
    raise ValueError("belongs in the model section.")


def _spelt_tab(value: Any) -> Any:
    return "\t" if value == r"\t" else value


DAY = 86_400
YEAR = 365.2425 * DAY
_SECONDS = {"ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": DAY, "w": 7 * DAY, "mo": YEAR / 12, "y": YEAR}


def read_duration(text: str) -> tuple[float, bool]:
    """Return a length of time, and whether it has a unit. If so, it is in seconds."""
    if not (found := re.fullmatch(rf"(\d{{1,18}}(?:\.\d+)?) ?({'|'.join(_SECONDS)})?", text.lower())):
        raise BadKey("max_gap", f'should be as in 3h, with one of {", ".join(_SECONDS)}, but is "{text}".')
    return float(found[1]) * _SECONDS.get(found[2], 1), bool(found[2])


# Text, since Pydantic would take a `Url` for a local path.
Place = Annotated[Path, BeforeValidator(lambda path: str(path) if isinstance(path, Path) else path)]
Paths = Annotated[
    tuple[Annotated[Place, AfterValidator(anchored_or_url)], ...], BeforeValidator(_one_or_many), Field(min_length=1)
]
Names = Annotated[tuple[str, ...], BeforeValidator(_one_or_many)]
Task = Literal["classification", "regression", "multilabel"]
Dtype = Literal["uint8", "int8", "uint16", "int16", "int32", "int64", "float16", "float32", "float64"]


class SequenceConfig(Section):
    """How rows become sequences. With neither `id` nor `window`, each file is one sequence."""

    id: str | None = None
    """The column that says which sequence a row belongs to."""
    time: str | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The column of dates or numbers that orders a sequence, or a list such as `[year, month, day, hour]`.
    Default: a table's date column."""
    window: Positive | None = None
    """Rows in a sliding window. Without it, an example is a whole sequence."""
    stride: Positive | None = None
    """Rows between the starts of two windows. Default: 1, or `window` under `shuffle: stateful`."""
    horizon: Annotated[int, Field(ge=0, lt=2**53)] = 0
    """How many rows after an input its label stands. Above 0, the label's own past is a feature."""
    labels: Literal["last", "each"] = "last"
    """One label per example, or one per step."""
    steps: Positive = 1
    """How many consecutive rows to predict, the first of them `horizon` ahead."""
    known: Names = ()
    """Columns whose future is known when the forecast is made."""
    calendar: bool | None = None
    """Whether the season, weekday and time of day of the predicted rows are inputs. Default: in a forecast."""
    max_gap: str | None = None
    """The longest hole that is bridged, such as `3h`, or a number where the times are numbers. No example spans a
    longer one. Default: a third of the window."""
    spacing: Literal["time", "rows"] = "time"
    """With `rows`, each row is one step after the last whatever its time, and no date column is looked for."""
    last_window: Literal["pad", "drop"] = "pad"
    """Under `shuffle: stateful`: what becomes of the rows after a sequence's last whole window."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.window is None:
            self.refuse("stride", "applies only with a window")
        if not self.horizon:
            for key in ("steps", "known"):
                if getattr(self, key) not in (1, ()):
                    raise BadKey(key, "is for forecasts. Add horizon: 1 to predict from the next row on.")
        if self.labels == "each":
            self.refuse("steps", "does not apply to labels: each, which predicts one row from every step")
        if self.spacing == "rows":
            self.refuse("max_gap calendar", "does not apply to spacing: rows")
        elif not (self.window or self.horizon):
            self.refuse("max_gap calendar", "applies only with a window or a horizon")
        if self.max_gap is not None:
            read_duration(self.max_gap)
        return self

    @property
    def times(self) -> tuple[str, ...]:
        return _names(self.time)


class SplitConfig(Section):
    """Which examples are held out. Fixed before any shuffling, and unchanged by the top-level `seed`."""

    method: Literal["stratified", "random", "group", "time"] | None = None
    """Default: [by the kind of data](splits.md#methods)."""
    validation: Share = 0.2
    """The share held out for validation. 0 trains on everything."""
    test: Share = 0
    """The share held out for the final test."""
    group: str | None = None
    """A column whose equal values stay in one split."""
    seed: Seed = 0
    """Chooses the split."""
    folds: Annotated[int, Field(ge=2, le=1000)] | None = None
    """K-fold: cuts all but the test share into this many parts, in place of `validation`."""
    fold: Annotated[int, Field(ge=0)] = 0
    """The part to validate on, from 0."""
    by_time: Literal["forward", "blocks"] = "forward"
    """`forward`: held-out forecasts look back into earlier rows, and a fold trains only on its past. `blocks`: no
    example has rows in two splits, a fold trains on all the others, and a panel is split by id by default."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.folds is None:
            self.refuse("fold", "applies only with split.folds")
            if self.validation + self.test >= 1:
                raise BadKey("test", "validation and test together leave nothing to train on.")
        else:
            self.refuse("validation", "does not apply with split.folds, which sets the share")
            if self.fold >= self.folds:
                raise BadKey("fold", f"must be from 0 to {self.folds - 1}, but is {self.fold}.")
        if self.method not in (None, "group"):
            self.refuse("group", f"does not apply to method {self.method}")
        return self


class OrderConfig(Section):
    """The keys of `data` that decide the order of an epoch."""

    shuffle: Literal["examples", "batches", "stateful", "blocks", "balanced", "none"] = "examples"
    """The order of each epoch."""
    buffer_size: Positive | None = None
    """With `examples` or `batches`: shuffle as a tf.data buffer of this many would."""
    batch_size: Annotated[int, Field(gt=0, le=2**24)] = 32
    """Examples per step, over all devices together. The default [grows with the data](models.md#batch-size)."""
    drop_remainder: bool = False
    """Leave out the last, short batch of each training epoch."""
    bucket_by_length: bool = True
    """With `examples`, on sequences of varying length: batch similar lengths together."""

    @model_validator(mode="after")
    def _order_consistent(self) -> Self:
        if self.shuffle not in ("examples", "batches"):
            self.refuse("buffer_size", f"does not apply to shuffle: {self.shuffle}")
        if self.shuffle == "stateful":
            self.refuse("drop_remainder", "does not apply to shuffle: stateful, which pads short rows")
        return self


class DataConfig(OrderConfig):
    """Where the examples come from, and how they are split and ordered."""

    format: Literal["table", "arrays", "images", "tfrecord"] = "table"
    """The kind of source."""
    path: Paths
    """A file, folder, glob or list of them, relative to the config file. Each may be a [URL](buckets.md)."""
    mix: tuple[Annotated[float, Field(ge=0, le=1e18)], ...] | None = None
    """A weight for each entry of `path`: [its share of every epoch](orders.md#mixing-sources)."""
    validation_path: Paths | None = None
    """Files that take the place of `split.validation`."""
    test_path: Paths | None = None
    """Files that take the place of `split.test`."""
    split_folders: bool = True
    """Whether folders such as `train/` and `test/` in an entry of `path` are the splits."""
    file_order: Literal["natural", "text"] = "natural"
    """How files are sorted: `natural` puts `part-2` before `part-10`, and `text` after it."""
    label: str | Annotated[tuple[str, ...], Field(min_length=1)] | None = None
    """The column, array or feature to predict, or a list of them. Image folders need none."""
    task: Task | dict[str, Task] | None = None
    """What the label is, or a mapping by label. Default: found from the label's cells."""
    positive: str | bool | dict[str, str | bool] | None = None
    """Of two classes, the one that precision, recall, f1 and pr_auc describe, or a mapping by label.
    Default: the rarer."""
    weight: str | None = None
    """A column of sample weights, for the loss and for held-out scores."""
    label_spelling: Literal["merge", "exact"] | None = None
    """Whether labels that differ only by case, spaces or a final full stop are one class.
    Default: they are, but single letters in two cases are refused as ambiguous."""
    features: Names | None = None
    """The inputs. Default: all columns but those with another role, and identifiers."""
    exclude: Names = ()
    """Columns that are not features."""
    categorical: Names = ()
    """Numeric-looking columns that are really categories."""
    category_spelling: Literal["merge", "exact"] = "merge"
    """Whether categories that differ only by case, spaces or Unicode form are one. Single letters never are."""
    dates: Names = ()
    """Columns to read as dates although they look like numbers or categories."""
    image: str | tuple[str, ...] | None = None
    """A column of image paths, relative to the table, or a list of them."""
    text: str | tuple[str, ...] | None = None
    """A column to tokenise, or a list of them."""
    vocabulary_size: Positive = 20_000
    """How many of the training split's commonest tokens are kept."""
    bad_rows: Literal["refuse", "skip"] = "refuse"
    """With `skip`, rows that cannot be read are counted, listed and left out."""
    totals: Literal["skip", "keep"] = "skip"
    """What becomes of a table's last row, where it is headed `Total` and sums the rows above."""
    workbook: Literal["displayed", "stored"] = "displayed"
    """`displayed`: the first visible sheet, with merged cells filled. `stored`: the very first, with none filled."""
    header: bool = True
    """With `false`, columns go by position, from 0; -1 is the last."""
    columns: Names | None = None
    """Names for a table with no header row."""
    encoding: str = "utf-8"
    """The encoding of text tables, by its Python name."""
    separator: Annotated[str, Field(min_length=1, max_length=1), BeforeValidator(_spelt_tab)] | None = None
    """Between cells; a space means runs of spaces, and `\\t` a tab. Default: found from the first lines."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. Default: found from the cells, and refused where it is ambiguous."""
    date_format: str | None = None
    """A `strptime` pattern for dates, such as `%d/%m/%Y`. Default: found from the cells."""
    image_size: tuple[Annotated[int, Field(gt=0, le=4096)], Annotated[int, Field(gt=0, le=4096)]] | None = None
    """Height and width. Default: that of `model.backbone`; else 64 by 64, but images in TFRecords that are all one
    size keep it."""
    shapes: dict[str, tuple[Positive, ...]] = Field(default_factory=dict)
    """TFRecords: the shape of a feature that is stored flat."""
    dtypes: dict[str, Dtype] = Field(default_factory=dict)
    """TFRecords: the element type of a feature that is stored as raw bytes."""
    sequence: SequenceConfig | None = None
    """Makes windows or whole sequences of the rows."""
    transform: Annotated[str, AfterValidator(anchored_function)] | None = None
    """`FILE.py:function`, called as `function(batch, rng)` on each training batch. It returns the batch."""
    split: SplitConfig = SplitConfig()
    """Which examples are held out."""
    records_dir: Annotated[Place, AfterValidator(lambda path: local_or_url(path))] = Field(
        default=Path("records"), validate_default=True
    )
    """Where the TFRecords go: a folder, relative to the working one, or a [URL](buckets.md)."""
    cache_size: Annotated[ByteSize, Field(gt=0)] | None = None
    """The most local disk for records that lie in a bucket, such as `20GB`. Default: half of what is free."""
    backbone: SkipJsonSchema[Annotated[Backbone | None, PlainValidator(_not_a_key)]] = Field(None, exclude=True)
    """Not a key: `load_config` copies `model.backbone` here, since it decides how images and texts are stored."""

    @model_validator(mode="after")
    def _keys_fit_the_format(self) -> Self:
        reason = f"does not apply to format: {self.format}"
        if self.format != "table":
            self.refuse("header columns encoding separator decimal image totals workbook", reason)
        if self.format != "tfrecord":
            self.refuse("shapes dtypes", reason)
        if self.format in ("table", "arrays") and self.image_size != (64, 64) and not self.image:
            self.refuse("image_size", f"{reason} without data.image")
        if self.format == "images":
            self.refuse("label weight features exclude categorical dates text sequence", reason)
            if self.task not in (None, "classification"):
                raise BadKey("task", f"{reason}. Remove the key.")
            if self.split.group is not None:
                raise BadKey("split.group", f"{reason}, which has no columns.")
        elif self.label is None:
            raise BadKey("label", "is required: name the column, array or feature to predict.")
        if self.text is None:
            self.refuse("vocabulary_size", "applies only with data.text")
        for key, value in {"task": self.task, "positive": self.positive}.items():
            if isinstance(value, dict) and (unknown := sorted(value.keys() - self.labels)):
                raise BadKey(key, f'"{unknown[0]}" is no label. {suggest(unknown[0], self.labels)}')
        if self.task == "regression":
            self.refuse("label_spelling", "does not apply to regression")
        if both := [name for name in self.exclude if name in (*(self.features or ()), *self.texts, *self.images)]:
            raise BadKey("exclude", f'"{both[0]}" is also named as an input. Remove one of the two.')
        return self

    @model_validator(mode="after")
    def _splits_are_given_once(self) -> Self:
        if self.validation_path and self.split.folds:
            raise BadKey("split.folds", "cannot be used with validation_path. Remove one of them.")
        if self.test_path and self.split.test:
            raise BadKey("split.test", "cannot be used with test_path. Remove one of them.")
        if self.split.method == "group" and not (self.split.group or self.sequence):
            raise BadKey("split.group", "is required by method: group. Name the column.")
        return self

    @model_validator(mode="after")
    def _mix_is_the_only_order(self) -> Self:
        if self.mix is None:
            return self
        if not any(self.mix):
            raise BadKey("mix", "needs a weight above 0.")
        if self.shuffle != "examples":
            raise BadKey(
                "mix",
                f"shuffles each source example by example, so it cannot be used with shuffle: {self.shuffle}. "
                "Remove one of the two keys.",
            )
        self.refuse("buffer_size", "does not apply with data.mix, which shuffles each source whole")
        return self

    @model_validator(mode="after")
    def _no_model_sees_its_answer(self) -> Self:
        for key, names in {"text": self.texts, "features": self.features or ()}.items():
            if (label := next((name for name in self.labels if name in names), None)) and not self.horizon:
                raise BadKey(
                    key,
                    f'holds the label "{label}", so the model would see its own answer. '
                    "The label's past is a feature only with a sequence.horizon.",
                )
        if self.text and self.sequence:
            raise BadKey("text", "cannot be used with data.sequence: a text is a sequence of its own.")
        window = self.sequence.window if self.sequence else None
        if self.shuffle == "stateful":
            if window is None:
                raise BadKey("shuffle", "stateful needs data.sequence.window: the rows that one step reads.")
            if self.stride != window:
                raise BadKey(
                    "sequence.stride",
                    f"must equal the window ({window}) under shuffle: stateful. Over overlapping windows "
                    "the carried state has already read the rows to be predicted, and gaps would break it.",
                )
        if window and self.split.method in ("random", "stratified") and self.stride < window + self.reach:
            raise BadKey(
                "split.method",
                f"{self.split.method} would put overlapping windows, and so the same rows, in both training "
                "and validation, and the score would be too good. Use time or group, or remove the key.",
            )
        if self.shuffle == "stateful" and self.split.method in ("random", "stratified"):
            raise BadKey("split.method", "would cut holes in the series that stateful reads. Use time or group.")
        if self.shuffle == "balanced" and self.labels_each:
            raise BadKey("shuffle", "balanced needs one label per example, but sequence.labels is each.")
        if self.shuffle == "balanced" and self.steps > 1:
            raise BadKey("shuffle", f"balanced needs one label per example, but sequence.steps is {self.steps}.")
        return self

    @property
    def horizon(self) -> int:
        return self.sequence.horizon if self.sequence else 0

    @property
    def steps(self) -> int:
        return self.sequence.steps if self.sequence else 1

    @property
    def reach(self) -> int:
        """How many rows after an input's last its last label stands."""
        return self.horizon + self.steps - 1

    @property
    def follows_time(self) -> bool:
        """Whether the time between rows matters, and not only their order."""
        sequence = self.sequence
        return sequence is not None and sequence.spacing == "time" and bool(sequence.window or sequence.horizon)

    @property
    def pads_windows(self) -> bool:
        return self.shuffle == "stateful" and self.sequence is not None and self.sequence.last_window == "pad"

    @property
    def labels_each(self) -> bool:
        return self.sequence is not None and self.sequence.labels == "each"

    @property
    def stride(self) -> int:
        sequence = self.sequence or SequenceConfig()
        return sequence.stride or (self.shuffle == "stateful" and sequence.window) or 1

    @property
    def labels(self) -> tuple[str, ...]:
        return ("label",) if self.format == "images" else _names(self.label)

    @property
    def texts(self) -> tuple[str, ...]:
        return _names(self.text)

    @property
    def images(self) -> tuple[str, ...]:
        return _names(self.image)

    @property
    def has_header(self) -> bool:
        return self.header and self.columns is None

    def task_of(self, label: str) -> Task | None:
        return self.task.get(label) if isinstance(self.task, dict) else self.task


def _names(one_or_many: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (one_or_many,) if isinstance(one_or_many, str) else one_or_many or ()
