"""`reshuffle check`."""

import inspect
import sys
import traceback
from pathlib import Path

from reshuffle.cli.process import quiet_start
from reshuffle.errors import UserError
from reshuffle.loading import load_function
from reshuffle.terminal import print_line


def check(target: str, epochs: int = 3, steps_per_epoch: int | None = None) -> None:
    """Check what the function `target` returns. Exits with 1 on a finding, and for no other reason."""
    with quiet_start():
        from reshuffle.monitoring.checker import check as checker

    try:
        function = load_function(target)
        try:
            inspect.signature(function).bind()
        except TypeError:
            raise UserError(f"{target}: must be callable with no arguments.") from None
        made = function()
    except UserError:
        raise
    except Exception as error:
        file, frames = target.rpartition(":")[0], traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename).absolute() == Path(file).absolute()]
        place = f"{file}, line {lines[-1]}" if lines else target
        raise UserError(f"{place}: {type(error).__name__}: {error}") from error
    datasets = made if isinstance(made, tuple | list) else [made]
    if not 1 <= len(datasets) <= 2:
        raise UserError(f"{target}: must return a dataset, or (train, validation), not {len(datasets)} values.")
    report = checker.check(datasets[0], datasets[1] if datasets[1:] else None, epochs, steps_per_epoch)
    print_line(str(report))
    if report.findings:
        sys.exit(1)
