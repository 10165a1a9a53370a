"""Writes a run's best model as a SavedModel. Keras must be on TensorFlow, with no GPU."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from reshuffle.buckets import local_only
from reshuffle.config import with_values
from reshuffle.data.spec import describe
from reshuffle.errors import UserError
from reshuffle.inference.serving import Member, Served, refuse_reading_padding, save_served
from reshuffle.models.config import ModelConfig
from reshuffle.training.best_model import load_model
from reshuffle.training.run_folder import RunFolder


def export(runs: Sequence[tuple[RunFolder, ModelConfig]], thresholds: dict[str, float], output: Path) -> dict[str, Any]:
    """Write the mean of the runs' models, whole or not at all, and return the spec of each raw feature by name."""
    if local_only(output, "--output").exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output}: exists already. Choose a new or empty folder.")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=output.parent) as scratch:
        try:
            served = Served([_member(*run) for run in runs], thresholds)
            specs = save_served(served, Path(scratch, "model"))
        except tf.errors.OpError as error:  # how TensorFlow reports a full disk
            raise UserError(f"{output}: could not be written: {' '.join(error.message.split()):.300}") from None
        Path(scratch, "model").replace(output)
    return specs


def _member(folder: RunFolder, model_config: ModelConfig) -> Member:
    config, preprocessing = folder.config.data, folder.preprocessing
    if config.shuffle == "stateful":
        # A server keeps no state between calls, so the model reads a whole history, of any length, at once.
        config = with_values(config, {"shuffle": "none", "sequence.window": None})
        spec = describe(preprocessing, config)
        try:
            refuse_reading_padding(model := load_model(folder, spec, model_config), spec)
        except (ValueError, TypeError) as error:
            raise UserError(
                f"{folder.config.model.name}: a stateful model is exported to read whole, padded histories, so it "
                f"must also be built from inputs of varying length with a mask: see make_inputs and step_mask. {error}"
            ) from None
    else:
        model = load_model(folder, spec := describe(preprocessing, config), model_config)
    return Member(model, preprocessing, config)
