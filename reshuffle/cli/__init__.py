"""The command line. Each command imports what it needs as it runs, so that `--help` and mistakes are quick."""

import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option, Typer

import reshuffle
from reshuffle.errors import UserError
from reshuffle.terminal import print_error
from reshuffle.training.signals import Interrupted

if TYPE_CHECKING:
    from reshuffle.config import Config

app = Typer(
    help="Keras training in an explicit, seeded order that changes every epoch.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

ConfigFile = Annotated[Path, Option("--config", help="The YAML config.")]
Overrides = Annotated[list[str] | None, Option("--set", metavar="a.b=value", help="Override a key. Repeatable.")]
Run = Annotated[Path, Option("--run", help="A run folder, or that of cross-validate.")]
Resumed = Annotated[Path | None, Option(help="Resumes the work that is there. Default: a new folder in runs/.")]


def _load(path: Path, overrides: list[str] | None) -> "Config":
    from reshuffle.config import load_config

    return load_config(path, overrides or ())


def _set_up(config: "Config") -> None:
    from reshuffle.cli.process import set_up_training

    set_up_training(config)


def _importing_keras(config: "Config") -> AbstractContextManager[None]:
    from reshuffle.cli.process import importing_keras

    return importing_keras(config)


@contextmanager
def _exiting_if_interrupted() -> Iterator[None]:
    """Typer would take it for any other Ctrl-C, and say nothing."""
    try:
        yield
    except Interrupted as interruption:
        print_error(" ".join([str(interruption), *interruption.__notes__]))
        sys.exit(interruption.exit_code)


@app.command("train")
def _train(
    context: Context,
    config: ConfigFile,
    overrides: Overrides = None,
    run_dir: Annotated[
        Path | None, Option(help="Resumes the run that is there. Default: a new folder in runs/.")
    ] = None,
) -> None:
    """Prepare the records if needed, and train."""
    job = context.obj or reshuffle.train
    with _exiting_if_interrupted():
        job(config, overrides=overrides or (), run_dir=run_dir, set_up=_set_up, meanwhile=_importing_keras)


@app.command("prepare")
def _prepare(
    config: ConfigFile,
    overrides: Overrides = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Build them on this Dask cluster.")] = None,
) -> None:
    """Build the records, and summarise them."""
    loaded = _load(config, overrides)
    from reshuffle.cli.prepare import prepare

    prepare(loaded, scheduler)


@app.command("order")
def _order(
    config: Annotated[Path | None, Option(help="The YAML config.")] = None,
    size: Annotated[
        int | None,
        Option("--range", min=1, max=2**53, metavar="N", help="The numbers 0 to N-1, with no config."),
    ] = None,
    run: Annotated[Path | None, Option(help="A run folder, whose recorded digests are verified.")] = None,
    overrides: Overrides = None,
    split: Annotated[str, Option(help="train, validation or test.")] = "train",
    epochs: Annotated[int | None, Option(min=1, help="How many. Default: train.epochs.")] = None,
    step: Annotated[int | None, Option(min=0, help="Show the source rows or files of this step.")] = None,
    as_json: Annotated[bool, Option("--json", help="One line of JSON per batch.")] = False,
    plot: Annotated[Path | None, Option(metavar="F.png", help="Draw the orders.")] = None,
) -> None:
    """Show the order of each epoch, without training."""
    from reshuffle.cli.order import order

    order(
        config=config,
        size=size,
        run=run,
        overrides=overrides or [],
        split=split,
        epochs=epochs,
        step=step,
        as_json=as_json,
        plot=plot,
    )


@app.command("evaluate")
def _evaluate(
    run: Run,
    data: Annotated[
        Path | None, Option(help="Labelled files. Default: the run's test split, or else validation.")
    ] = None,
    importance: Annotated[bool, Option("--importance", help="Rank the columns by what shuffling each costs.")] = False,
) -> None:
    """Score a run's best model."""
    from reshuffle.cli.evaluate import evaluate

    evaluate(run, data, importance=importance)


@app.command("predict")
def _predict(
    run: Run,
    data: Annotated[Path, Option(help="A file, folder, glob or URL in the run's format. It needs no labels.")],
    output: Annotated[Path, Option(metavar="F.csv", help="Where to write one row per example.")],
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the output if it exists.")] = False,
    sources: Annotated[bool, Option("--sources", help="Add a column with each example's file and row.")] = False,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMN", help="Copy this column beside each prediction. Repeatable.")
    ] = None,
    latest: Annotated[bool, Option("--latest", help="Only predict from the last rows of each series.")] = False,
) -> None:
    """Predict with a run's best model."""
    from reshuffle.cli.predict import predict

    predict(run, data, output, overwrite=overwrite, sources=sources, keep=keep or (), latest=latest)


@app.command("export")
def _export(run: Run, output: Annotated[Path, Option(metavar="DIR", help="A new folder.")]) -> None:
    """Write a SavedModel that takes raw features."""
    from reshuffle.cli.export import export

    export(run, output)


@app.command("check")
def _check(
    target: Annotated[str, Argument(metavar="FILE.py:function", help="Returns a dataset, or (train, validation).")],
    epochs: Annotated[int, Option(min=2, help="How many to read.")] = 3,
    steps_per_epoch: Annotated[int | None, Option(min=1, help="For an endless dataset.")] = None,
) -> None:
    """Diagnose the order of any tf.data pipeline. Exits with 1 on a finding."""
    from reshuffle.cli.check import check

    check(target, epochs, steps_per_epoch)


@app.command("compare")
def _compare(
    config: ConfigFile,
    overrides: Overrides = None,
    seeds: Annotated[int, Option(min=1, help="Runs for each order.")] = 3,
    output: Annotated[Path | None, Option(metavar="DIR", help="Default: a new folder in runs/.")] = None,
) -> None:
    """Train under each order, and show what the order costs."""
    loaded = _load(config, overrides)
    from reshuffle.cli.compare import compare

    with _exiting_if_interrupted():
        compare(loaded, seeds, output, config.stem)


@app.command("cross-validate")
def _cross_validate(
    config: ConfigFile,
    overrides: Overrides = None,
    folds: Annotated[int | None, Option(min=2, help="Default: data.split.folds, or else 5.")] = None,
    run_dir: Resumed = None,
) -> None:
    """Train every fold, and show the scores' mean and spread."""
    _load(config, overrides)  # a mistake in it does not wait for the imports
    with _exiting_if_interrupted():
        reshuffle.cross_validate(config, overrides=overrides or (), folds=folds, run_dir=run_dir, set_up=_set_up)


@app.command("tune")
def _tune(
    config: ConfigFile,
    overrides: Overrides = None,
    trials: Annotated[int, Option(min=1, help="How many in all, with those that the folder holds.")] = 20,
    folds: Annotated[int | None, Option(min=2, help="Cross-validate each trial. Default: data.split.folds.")] = None,
    prune: Annotated[bool, Option(help="Stop poor trials early.")] = True,
    run_dir: Resumed = None,
) -> None:
    """Search tune.space for the settings with the best validation score."""
    _load(config, overrides)
    with _exiting_if_interrupted():
        reshuffle.tune(
            config, overrides=overrides or (), trials=trials, folds=folds, prune=prune, run_dir=run_dir, set_up=_set_up
        )


@app.command("init")
def _init(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Write a working template: configs with their samples, a model to edit, and train.py."""
    from reshuffle.cli.init import init

    init(folder)


def main(arguments: Sequence[str] | None = None, *, job: Callable[..., object] | None = None) -> None:
    """Run a command and exit: with 2 for a mistake of the user's, which gets no traceback.

    `job` is what `train` runs in place of `reshuffle.train`: the function of the user's own train.py.
    """
    logging.getLogger("reshuffle").propagate = False  # so warnings go to standard error once, as they are
    warnings.filterwarnings("ignore", r"Image size .* exceeds limit")  # Pillow's, of an image that is then refused
    sys.path.append(str(Path.cwd()))  # for what a `module:function` imports when it is called
    try:
        _run(arguments, job)
    except SystemExit as leaving:
        if leaving.code and (process := sys.modules.get("reshuffle.cli.process")):
            process.abandon_import(leaving.code if isinstance(leaving.code, int) else 1)
        raise


def _run(arguments: Sequence[str] | None, job: Callable[..., object] | None) -> None:
    try:
        app(arguments, prog_name="reshuffle", obj=job)
    except UserError as error:
        print_error(str(error))
        sys.exit(2)
    except OSError as error:
        if error.errno is None:
            raise
        print_error(f"{error.filename or 'A file could not be read or written'}: {os.strerror(error.errno)}.")
        sys.exit(2)
