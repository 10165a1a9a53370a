"""The shapes of the batches, worked out without reading one."""

from collections.abc import Iterator
from dataclasses import replace

from reshuffle.data.columns.number import Numbers
from reshuffle.data.columns.pretrained import is_read_by
from reshuffle.data.config import DataConfig
from reshuffle.data.examples.classes import with_positives
from reshuffle.data.feeds import Feed, feeds_of
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.spec import DataSpec, ForecastSpec, InputSpec, PastSpec, TargetSpec, mask_name


def describe(preprocessing: Preprocessing, config: DataConfig) -> DataSpec:
    inputs: dict[str, InputSpec] = {}
    trained = config.backbone if config.backbone and not config.backbone.frozen else None
    feeds, cadence = feeds_of(preprocessing, config), preprocessing.timing.cadence
    for feed in feeds:
        row, varying = feed.row, not isinstance(feed.source, str) and feed.source.varying
        shape, follows = row.shape, row.when == "past" or (row.when == "future" and config.labels_each)
        stepped = follows and (config.sequence is not None or varying)
        if trained and not isinstance(feed.source, str):
            row = replace(row, pretrained=is_read_by(trained, feed.source))
        if row.name in inputs:
            row = replace(row, quantiles=_quantiles(inputs[row.name]) + _quantiles(row))
            shape = (*shape[:-1], (inputs[row.name].shape[-1] or 0) + (shape[-1] or 0))
        if stepped:
            shape = (config.sequence.window if config.sequence else None, *shape)
        elif row.when == "future":
            shape = (config.steps, *shape)
        sequential = stepped or (follows and len(shape) == 2 and row.kind != "categories")  # a 3-D array
        inputs[row.name] = replace(row, shape=shape, sequential=sequential)
        if shape[0] is None and row.kind != "categories":
            mask = InputSpec(mask_name(row.name), "mask", (None,), sequential=True, when=row.when)
            inputs[mask.name] = mask
    pasts = tuple(past for target in preprocessing.targets for past in _past(target, feeds))
    forecast = ForecastSpec(config.horizon, config.steps, pasts, cadence.seasons if cadence else ())
    return DataSpec(
        inputs=tuple(inputs.values()),
        targets=with_positives(preprocessing.targets, config),
        labels_each=config.labels_each,
        forecasts_each_step=config.labels_each and config.horizon > 0,
        aligned=config.sequence is not None,
        stateful_rows=config.batch_size if config.shuffle == "stateful" else None,
        backbone=trained,
        forecast=forecast if config.horizon else None,
        padded=config.pads_windows,
    )


def _past(target: TargetSpec, feeds: list[Feed]) -> Iterator[PastSpec]:
    """Yield where the target's own past is, if it is one number and an input."""
    for number, feed in enumerate(feeds):
        field, row = feed.source, feed.row
        if not (isinstance(field, Numbers) and row.when == "past" and field.columns.get(target.name) == ()):
            continue
        before = sum(other.row.shape[-1] or 0 for other in feeds[:number] if other.row.name == row.name)
        places = field.channels([target.name])
        channel, missing, *_ = *(before + (feed.channels.index(x) if feed.channels else x) for x in places), None
        mean, factor = field.fitted.mean[places[0]], field.fitted.factor[places[0]]
        yield PastSpec(
            target.name, row.name, channel or 0, 1 / factor if factor else 1, mean - target.offset[0], missing
        )


def _quantiles(part: InputSpec) -> tuple[tuple[float, ...], ...]:
    return part.quantiles or ((),) * (part.shape[-1] or 0)
