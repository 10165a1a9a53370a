"""`model.name: auto`: fills in, from the recipe that suits the data, the keys that the user left unset."""

from reshuffle.config import Config, parse_section, with_values
from reshuffle.data.module import DataModule
from reshuffle.models.config import WITH_RECIPES
from reshuffle.models.recipes import Size, choose_network, fine_tuning, head_recipe, recipe_for
from reshuffle.training.run_folder import RunFolder

_RARE = 0.1  # of the training examples


def with_recipe(config: Config, data: DataModule) -> Config:
    """Return `config` with all that depends on the data written out. No key that it sets is changed."""
    config = with_values(config, {"data.batch_size": data.config.batch_size})
    model, train = (section.model_dump(exclude_unset=True) for section in (config.model, config.train))
    name = config.model.name
    if name == "auto" and config.train.init_from:  # the weights fit only the network that they came from
        theirs = RunFolder(config.train.init_from).config.model
        name, model = theirs.name, theirs.model_dump() | model
    elif name == "auto":
        name = "mlp" if config.model.backbone else choose_network(data.spec)
    elif name not in WITH_RECIPES and config.model.freeze:
        return config
    size = Size(data.size("train"), data.order("train").steps)
    recipe = recipe_for(name, data.spec, size)
    if config.model.backbone and config.model.name == "auto":
        recipe = head_recipe(size)
    if not config.model.freeze:  # under any head, since the usual rates would wipe out what the backbone knows
        recipe = recipe._replace(train=fine_tuning(size))
    if "epochs" in train or "validation" not in data.splits:
        train.setdefault("patience", None)
    if recipe.train and _needs_threshold(config, data):
        train.setdefault("threshold", "f1")
    sections = {"data": config.data, "model": recipe.model | model | {"name": name}, "train": recipe.train | train}
    return parse_section(Config, sections | {"seed": config.seed}, (), f"With model.name: {name}")


def _needs_threshold(config: Config, data: DataModule) -> bool:
    """Whether a positive class is so rare that it is seldom the likelier one, and the config does nothing about that.

    A threshold costs accuracy, so a run that is judged by accuracy gets none.
    """
    if config.train.class_weight or config.data.shuffle == "balanced" or config.train.monitor.endswith("accuracy"):
        return False
    binary = (target for target in data.spec.targets if target.is_binary)
    return "validation" in data.splits and any(x.class_counts[x.positive] < _RARE * sum(x.class_counts) for x in binary)
