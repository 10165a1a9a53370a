"""The training job, top to bottom: `python train.py --config configs/penguins.yaml`. Edit it as you like.

`reshuffle train` and `reshuffle.train` run this same function, from the copy that was installed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from typing import Any

import reshuffle  # its names load on first use, so Keras loads only once the backend is known


def train(
    config: reshuffle.ConfigSource,
    *,
    data: Any = None,
    validation: Any = None,
    test: Any = None,
    run_dir: str | PathLike[str] | None = None,
    model: Callable[..., Any] | None = None,
    callbacks: Sequence[Any] = (),
    listeners: Sequence[reshuffle.Listener] = (),
    overrides: Sequence[str] = (),
    quiet: bool = False,
    score_test: bool = True,
    compiled: reshuffle.CompiledSteps | None = None,
    set_up: Callable[[reshuffle.Config], None] = lambda _: None,
    meanwhile: Callable[[reshuffle.Config], AbstractContextManager[Any]] = nullcontext,
) -> reshuffle.Predictor:
    """Train, or resume the run in `run_dir`, and return its best model.

    `config` is a YAML file or a dict, and `overrides` are as `--set` takes them. `data`, `validation` and `test`
    are frames to use in place of its paths. `model` is a function from the data's spec to a Keras model.
    The command line imports Keras `meanwhile` as the data is read, and tunes its process in `set_up`, before any
    device starts. `cross_validate` and `tune` call this for each run, without `score_test`, and with the steps that
    their earlier runs `compiled`.
    """
    # 1. Config. On a resume, a key that it leaves unset keeps the run's value.
    settings = reshuffle.load_config(config, overrides, data=data, validation=validation, test=test, model=model)
    with reshuffle.open_run(run_dir, settings, named_after=config) as run:
        settings = run.continued_by(settings)
        settings = reshuffle.open_backbone(settings, run, set_up)  # if it has one, which step 2 then runs
        display = reshuffle.Display(settings, quiet=quiet)

        # 2. Data: stored as records, split, and served in an order that depends only on the seed and the epoch.
        with meanwhile(settings):
            fitted, seen = run.fitted_preprocessing(settings), run.seen_before(settings)
            dataset = reshuffle.DataModule(settings.data, settings.seed, preprocessing=fitted, seen=seen)
            display.summarise(dataset)
            run.check_data(dataset)

        # 3. Model, with its optimizer, loss and metrics, on the devices that are there.
        settings = reshuffle.with_recipe(settings, dataset)  # what `model.name: auto` chooses for this data
        display.show_recipe(settings)
        set_up(settings)
        engine = reshuffle.engine_for(settings)
        learner = reshuffle.Learner(settings, dataset, engine, run.schedule_epochs(settings), compiled)

        # 4. Training. It starts from the last checkpoint, and saves one on Ctrl-C.
        listeners = [reshuffle.OrderLog(run.tensorboard, settings, dataset), *listeners, display]
        with reshuffle.Training(run, settings, dataset, engine, learner, listeners, callbacks) as training:
            display.introduce(learner.model, engine.devices, training.progress, run.schedule_epochs(settings))
            while not training.finished:
                training.train_epoch()
                scores = training.validate()
                training.end_epoch(scores)  # keeps the best model, and may lower the rate or stop early
            training.test(score=score_test)

    # 5. Report.
    display.report(run, stopped_early=training.progress.stopped)
    return reshuffle.Predictor(run, model=model)


if __name__ == "__main__":
    from reshuffle.cli import main

    main(["train", *sys.argv[1:]], job=train)
