"""`reshuffle predict`."""

import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from reshuffle.cli.process import set_up_inference
from reshuffle.errors import UserError
from reshuffle.files import atomic_write
from reshuffle.inference.predictor import Predictor
from reshuffle.terminal import print_line

_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?")


def predict(run: Path, data: Path, output: Path, *, overwrite: bool = False, sources: bool = False) -> None:
    if output.exists() and not overwrite:
        raise UserError(f"{output}: exists already. Choose another name, or add --overwrite.")
    predictor = Predictor(run)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(predictor.read, data)
        set_up_inference(predictor.config.train.backend)  # Keras loads while a large file is read
        examples = reading.result()
    if output.exists() and any(map(output.samefile, examples.store.source_paths)):
        raise UserError(f"{output}: is the file to predict on. Choose another name.")
    classes = predictor.classes or ()
    names = pa.array([as_text(name) for name in classes], pa.string())
    output.parent.mkdir(parents=True, exist_ok=True)
    count = 0
    with atomic_write(output) as scratch, scratch.open("wb") as file:
        for part in predictor.stream(examples):
            columns = part.columns()
            if part.probabilities is not None:
                columns["prediction"] = names.take(part.probabilities.argmax(axis=1))
            if sources:
                columns["source"] = pa.array(map(examples.store.locate, part.ids.tolist()))
            pyarrow.csv.write_csv(pa.table(columns), file, pyarrow.csv.WriteOptions(include_header=not count))
            count += len(part.ids)
    print_line(f"Wrote {count:,} predictions to {output}")


def as_text(cell: str) -> str:
    """Return `cell` so that a spreadsheet shows it rather than running it as a formula."""
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r"))
    return f"'{cell}" if risky and not _NUMBER.fullmatch(cell) else cell
