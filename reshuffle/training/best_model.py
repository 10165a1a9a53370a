"""Makes a run's best model again, from the run folder alone."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import keras

from reshuffle.errors import UserError
from reshuffle.loading import GivenFunction, run_file
from reshuffle.models.config import BUILT_IN, ModelConfig
from reshuffle.models.pretrained import head_of
from reshuffle.models.registry import build_model
from reshuffle.spec import DataSpec
from reshuffle.training.model_file import passes_probe
from reshuffle.training.own_code import gather
from reshuffle.training.run_folder import RunFolder

log = logging.getLogger(__name__)


def load_model(folder: RunFolder, spec: DataSpec, config: ModelConfig) -> keras.Model:
    """Return the model that `config` builds, with the best weights.

    The user's function may depend on something outside the run, such as a file of weights or constants. If it fails,
    or no longer gives what was trained, Keras rebuilds the model from its own file. If that fails too, it is refused.
    """
    recorded, mixed = folder.model_record().probe, folder.config.train.precision != "float32"
    if config.name in BUILT_IN:
        return load_weights(build_model(spec, config, folder.config.seed), folder)
    reasons = []
    for way, load in _ways(folder, spec, config):
        try:
            model = load()
            if recorded is None or passes_probe(model, spec, recorded, mixed_precision=mixed):
                return model
            reasons.append(f"{way} gives other outputs than the model that was trained.")
        except Exception as error:  # the user's code may raise anything
            reasons.append(f"{way} fails: {' '.join(str(error).split()):.300}")
    raise UserError("\n  ".join([f"{folder.path}: its model cannot be made again from this folder.", *reasons]))


def _ways(folder: RunFolder, spec: DataSpec, config: ModelConfig) -> Iterator[tuple[str, Callable[[], keras.Model]]]:
    if isinstance(config.name, GivenFunction) or not config.name.startswith(GivenFunction.PLACE):
        yield config.name, lambda: load_weights(build_model(spec, config, folder.config.seed), folder)
    if folder.config.data.shuffle != "stateful":  # such a model is built anew for each number of rows
        yield "keras.models.load_model", partial(_load_whole, folder, config)


def _load_whole(folder: RunFolder, config: ModelConfig) -> keras.Model:
    modules = []
    with suppress(Exception):  # a model of Keras's own layers needs none of them
        modules = run_file(config.file) if config.file else []
    own = {name: value for module in modules for name, value in vars(module).items() if callable(value)}
    names = {module.__name__ for module in modules}
    own = {name: value for name, value in own.items() if getattr(value, "__module__", None) in names}
    return keras.models.load_model(folder.model_path, own, compile=False)


def load_weights(model: keras.Model, folder: RunFolder, key: str = "") -> keras.Model:
    """Give `model` the run's best weights, and return it."""
    folder.model_record()
    try:
        (head_of(model) if folder.config.model.freeze else model).load_weights(folder.model_path)
    except (ValueError, KeyError) as error:
        raise UserError(f"{key}{folder.model_path}: does not fit this model: {str(error)[:300]}") from None
    return model


def warn_unless_loadable(folder: RunFolder, spec: DataSpec) -> None:
    """Say so now, while the function is at hand, if a model that was given as one cannot be had without it."""
    if not isinstance(folder.config.model.name, GivenFunction):
        return
    alone = RunFolder(folder.path)
    try:
        load_model(alone, spec, alone.inference_config.model)
    except UserError as error:
        problem = gather(folder.config).problem
        log.warning(
            "Warning: %s%s\nThe Predictor that train returns works, and so does Predictor(run, model=function). "
            "For the folder to be enough, put the function and all that it uses in a .py file.",
            *(error, problem and f"\n  The function is not stored, since {problem}."),
        )
