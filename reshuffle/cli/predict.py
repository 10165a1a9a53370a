"""`reshuffle predict`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reshuffle.buckets import Url, local_only
from reshuffle.cli.process import starting_inference
from reshuffle.data.types import Array
from reshuffle.errors import UserError
from reshuffle.inference.predictions import Predictions, free_name
from reshuffle.inference.predictions_file import write_predictions
from reshuffle.inference.predictor import Predictor
from reshuffle.terminal import print_line


def predict(
    run: Path,
    data: Path,
    output: Path,
    *,
    overwrite: bool = False,
    sources: bool = False,
    keep: Sequence[str] = (),
    latest: bool = False,
) -> None:
    if local_only(output, "--output").exists() and not overwrite:
        raise UserError(f"{output}: exists already. Choose another name, or add --overwrite.")
    predictor = Predictor(run)
    with starting_inference(predictor.config):
        examples = predictor.read(data, keep=keep)
    local = (path for path in examples.store.source_paths if not isinstance(path, Url))
    if output.exists() and any(map(output.samefile, local)):
        raise UserError(f"{output}: is the file to predict on. Choose another name.")
    output.parent.mkdir(parents=True, exist_ok=True)

    def columns_of(part: Predictions) -> dict[str, Array]:
        columns = part.columns()
        if sources:
            columns[free_name("source", columns)] = np.array([*map(examples.store.locate, part.ids.tolist())], object)
        return columns

    count = write_predictions(output, map(columns_of, predictor.stream(examples, latest=latest)))
    print_line(f"Wrote {count:,} predictions to {output}")
