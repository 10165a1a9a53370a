"""The shapes of the batches, worked out without reading one."""

from reshuffle.data.config import DataConfig
from reshuffle.data.preprocessing import Preprocessing
from reshuffle.spec import DataSpec, InputSpec, TargetSpec, mask_name


def describe(preprocessing: Preprocessing, config: DataConfig) -> DataSpec:
    inputs = []
    for field in preprocessing.source.fields:
        shape: tuple[int | None, ...] = field.shape
        if scaling := preprocessing.scalings.get(field.name):
            shape = (*field.shape[:-1], field.shape[-1] + len(scaling.flagged))
        if config.sequence or field.varying:
            shape = (config.sequence.window if config.sequence else None, *shape)
        vocabulary = preprocessing.vocabularies.get(field.name)
        sequential = len(shape) > len(field.shape)
        sequential |= len(shape) == 2 and field.kind != "categories"  # a 3-D array
        inputs.append(InputSpec(field.name, field.kind, shape, sequential, vocabulary.size if vocabulary else 0))
        if shape[0] is None and field.kind != "categories":
            inputs.append(InputSpec(mask_name(field.name), "mask", (None,), sequential=True))
    target = TargetSpec(
        config.label or "label",
        "regression" if preprocessing.classes is None else "classification",
        preprocessing.classes or (),
        preprocessing.class_counts,
        mean=(preprocessing.label_mean,),
        deviation=(preprocessing.label_deviation,),
    )
    return DataSpec(
        inputs=tuple(inputs),
        targets=(target,),
        labels_each=config.labels_each,
        forecasts_each_step=config.labels_each and config.horizon > 0,
        aligned=config.sequence is not None,
        stateful_rows=config.batch_size if config.shuffle == "stateful" else None,
    )
