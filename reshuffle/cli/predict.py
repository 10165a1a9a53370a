"""`reshuffle predict`."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from reshuffle.cli.process import set_up_inference
from reshuffle.data.schema import Array
from reshuffle.errors import UserError
from reshuffle.files import atomic_write
from reshuffle.inference.predictions import free_name
from reshuffle.inference.predictor import Predictor
from reshuffle.terminal import print_line

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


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
    if output.exists() and not overwrite:
        raise UserError(f"{output}: exists already. Choose another name, or add --overwrite.")
    predictor = Predictor(run)
    if predictor.config.model.backbone:  # reading runs it
        set_up_inference(predictor.config.train.backend)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(predictor.read, data, keep=keep)
        set_up_inference(predictor.config.train.backend)  # Keras loads while a large file is read
        examples = reading.result()
    if output.exists() and any(map(output.samefile, examples.store.source_paths)):
        raise UserError(f"{output}: is the file to predict on. Choose another name.")
    output.parent.mkdir(parents=True, exist_ok=True)
    count = 0
    with atomic_write(output) as scratch, scratch.open("wb") as file:
        for part in predictor.stream(examples, latest=latest):
            columns = part.columns()
            if sources:
                located = np.array([*map(examples.store.locate, part.ids.tolist())], object)
                columns[free_name("source", columns)] = located
            table = pa.table([*map(_as_texts, columns.values())], [*map(as_text, columns)])
            pyarrow.csv.write_csv(table, file, pyarrow.csv.WriteOptions(include_header=not count))
            count += len(part.ids)
    print_line(f"Wrote {count:,} predictions to {output}")


def _as_texts(column: Array) -> Any:
    cells = pa.array(column)
    if not pa.types.is_string(cells.type):
        return cells
    coded = cells.dictionary_encode()
    return pa.array(map(as_text, coded.dictionary.to_pylist()), pa.string()).take(coded.indices)


def as_text(cell: str) -> str:
    """Return `cell` so that a spreadsheet shows it rather than running it as a formula."""
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky and not _NUMBER.fullmatch(cell) else cell
