"""The shapes of the batches, worked out without reading one."""

from dataclasses import replace

from reshuffle.data.config import DataConfig
from reshuffle.data.examples.classes import with_positives
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.spec import DataSpec, InputSpec, mask_name


def describe(preprocessing: Preprocessing, config: DataConfig) -> DataSpec:
    inputs: dict[str, InputSpec] = {}
    for field in preprocessing.source.with_role("input"):
        row = field.input_spec()
        shape, stepped = row.shape, config.sequence is not None or field.varying
        if row.name in inputs:
            shape = (*shape[:-1], (inputs[row.name].shape[-1] or 0) + (shape[-1] or 0))
        if stepped:
            shape = (config.sequence.window if config.sequence else None, *shape)
        sequential = stepped or (len(shape) == 2 and row.kind != "categories")  # a 3-D array
        inputs[row.name] = replace(row, shape=shape, sequential=sequential)
        if shape[0] is None and row.kind != "categories":
            inputs[mask_name(row.name)] = InputSpec(mask_name(row.name), "mask", (None,), sequential=True)
    return DataSpec(
        inputs=tuple(inputs.values()),
        targets=with_positives(preprocessing.targets, config),
        labels_each=config.labels_each,
        forecasts_each_step=config.labels_each and config.horizon > 0,
        aligned=config.sequence is not None,
        stateful_rows=config.batch_size if config.shuffle == "stateful" else None,
    )
