"""`reshuffle export`."""

import tempfile
from functools import partial
from pathlib import Path

from reshuffle.cli.process import set_up_inference
from reshuffle.data.spec import describe
from reshuffle.errors import UserError
from reshuffle.inference.predictor import Predictor
from reshuffle.terminal import print_line, tabulate
from reshuffle.training.backends import start_engine
from reshuffle.training.config import TrainConfig


def export(run: Path, output: Path) -> None:
    if output.exists() and (not output.is_dir() or any(output.iterdir())):
        raise UserError(f"{output}: exists already. Choose a new or empty folder.")
    predictor = Predictor(run)
    set_up_inference(gpu=False)  # or Keras would write cuDNN's operations, which need a GPU
    start_engine(TrainConfig(strategy="single"))
    from reshuffle.inference.serving import refuse_reading_padding, save_served
    from reshuffle.models.registry import build_model

    config, preprocessing = predictor.config.data, predictor.folder.preprocessing
    build = partial(build_model, config=predictor.folder.model_config, seed=predictor.config.seed)
    if config.shuffle == "stateful" and config.sequence:
        # A server keeps no state between calls, so the model reads a whole history, of any length, at once.
        whole = config.sequence.model_copy(update={"window": None})
        config = config.model_copy(update={"shuffle": "none", "sequence": whole})
        try:
            predictor.load_weights(model := build(spec := describe(preprocessing, config)))
            refuse_reading_padding(model, spec)
        except (UserError, ValueError, TypeError) as error:
            raise UserError(
                f"{predictor.config.model.name}: a stateful model is exported to read whole, padded histories, so it "
                f"must also be built from inputs of varying length with a mask: see make_inputs and step_mask. {error}"
            ) from None
    else:
        predictor.load_weights(model := build(describe(preprocessing, config)))
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=output.parent) as scratch:
        specs = save_served(model, preprocessing, config, Path(scratch, "model"))
        Path(scratch, "model").replace(output)
    rows = [[name, spec.name, spec.dtype.name, str(spec.shape)] for name, spec in specs.items()]
    print_line(tabulate([["feature", "in serving_default", "type", "shape"], *rows[:40]]))
    print_line(f"... and {len(rows) - 40:,} more\n" if len(rows) > 40 else "")
    print_line(f"Wrote {output}. Use it so:\n  model = tf.saved_model.load({str(output)!r})")
    print_line("  model.serve({feature: values, ...})")
