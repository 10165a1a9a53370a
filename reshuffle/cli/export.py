"""`reshuffle export`."""

from pathlib import Path

from reshuffle.cli.process import set_up_inference
from reshuffle.inference.predictor import Predictor
from reshuffle.terminal import print_line, tabulate


def export(run: Path, output: Path) -> None:
    predictor = Predictor(run)
    set_up_inference(gpu=False)  # or Keras would write cuDNN's operations, which need a GPU
    specs = predictor.export_here(output)
    rows = [[name, spec.name, spec.dtype.name, str(spec.shape)] for name, spec in specs.items()]
    print_line(tabulate([["feature", "in serving_default", "type", "shape"], *rows[:40]]))
    print_line(f"... and {len(rows) - 40:,} more\n" if len(rows) > 40 else "")
    print_line(f"Wrote {output}. Use it so:\n  model = tf.saved_model.load({str(output)!r})")
    print_line("  model.serve({feature: values, ...})")
