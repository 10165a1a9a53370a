"""Which backbone a run uses, and from where: its own copy, that of `train.init_from`, or the preset itself."""

from collections.abc import Callable

from reshuffle.backbone import without_place
from reshuffle.config import Config, parse_section, with_backbone, with_values
from reshuffle.errors import UserError
from reshuffle.training.backends import Cluster, load_keras
from reshuffle.training.run_folder import RunFolder


def open_backbone(config: Config, run: RunFolder, set_up: Callable[[Config], None]) -> Config:
    """Return `config` with its backbone settled. If it has one, Keras is loaded, since reading the data needs it."""
    copy = run.backbone_path if run.backbone_path.exists() else None
    if config.train.init_from and not copy and not (run.begun and config.model.backbone is None):
        other = RunFolder(config.train.init_from)
        config, copy = _continuing(config, other), other.backbone_path
    if config.model.backbone:
        if Cluster.find(config.train).workers > 1:
            raise UserError("model.backbone: runs on one machine, but TF_CONFIG names several workers.")
        set_up(config)
        load_keras(config.train.backend)
    return with_backbone(config, copy)


def _continuing(config: Config, other: RunFolder) -> Config:
    """Return `config` with the backbone of the run that it starts from, whose head fits no other."""
    theirs, size = other.config.model, other.config.data.image_size
    model = theirs.model_dump(include={"backbone", "freeze"}) | config.model.model_dump(exclude_unset=True)
    if without_place(model["backbone"]) != without_place(theirs.backbone):
        raise UserError(f"model.backbone: must be that of train.init_from, which has {theirs.backbone or 'none'}.")
    if not theirs.backbone:
        return config
    if model["freeze"] and not theirs.freeze:
        raise UserError("model.freeze: must be false, since train.init_from has trained its backbone. Remove the key.")
    if config.data.image_size not in (None, size):
        raise UserError("data.image_size: must be that of train.init_from. Remove the key.")
    sections = {"seed": config.seed, "data": with_values(config.data, {"image_size": size}), "train": config.train}
    checked = parse_section(Config, sections | {"model": model}, (), "With the backbone of train.init_from")
    return with_values(checked, {"model.name": config.model.name}) if "name" in model else checked
