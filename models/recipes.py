"""What `model.name: auto` chooses: a network for the kinds of input, and how to train it on this much data.

Every recipe trains at a constant rate, and keeps a moving average of the weights in place of a falling one. No step
then depends on `train.epochs`, so a run can stop when it likes, and a finished one can train on.
"""

from math import ceil
from typing import Any, NamedTuple

from reshuffle.spec import DataSpec

RECIPE_KEYS = ("model.", "train.epochs", "train.patience", "train.optimizer", "train.learning_rate", "train.threshold")
"""How each key that a recipe sets begins."""


class Size(NamedTuple):
    """Of the training split."""

    examples: int
    steps: int
    """In an epoch."""


class Recipe(NamedTuple):
    """Keys of the config's two sections. The user's own take their place."""

    model: dict[str, Any]
    train: dict[str, Any]


def choose_network(spec: DataSpec) -> str:
    if spec.labels_each or spec.stateful_rows:
        return "gru"
    if spec.continues_windows:
        return "forecaster"
    suited = {
        "convnet" if part in spec.images else "text" if part.words else "temporal" if part.sequential else "tabular"
        for part in spec.inputs
    }
    return suited.pop() if len(suited) == 1 else "mixed"


def recipe_for(network: str, spec: DataSpec, size: Size) -> Recipe:
    """Return the settings that go with a network. One that has no recipe gets the config's own defaults."""
    shifts = {"augment": _shifts(spec)}
    recipes = {
        "tabular": Recipe({"units": [128, 128], "dropout": 0.1}, _training(size, 8e-3, steps=8000, most=100)),
        "text": Recipe({"units": [256], "dropout": 0.5}, _training(size, 3e-3, steps=2000, most=40)),
        "convnet": Recipe({"units": [32, 64, 128], "dropout": 0.2} | shifts, _training(size, 3e-3, 1500, most=80)),
        "temporal": Recipe({"units": [64, 64, 64], "dropout": 0.2}, _training(size, 2e-3, steps=3000, most=60)),
        "forecaster": Recipe({"units": [128], "dropout": 0.2}, _training(size, 2e-3, steps=5000, most=60)),
        "mixed": Recipe({"units": [128, 128], "dropout": 0.1} | shifts, _training(size, 3e-3, steps=2000, most=60)),
        "gru": Recipe({"units": [64]}, _training(size, 5e-3, steps=3000, most=60)),
    }
    return recipes.get(network, Recipe({}, {}))


def head_recipe(size: Size) -> Recipe:
    """Return the `mlp` for a backbone's features."""
    return Recipe({"units": [256], "dropout": 0.3}, _training(size, 2e-3, steps=3000, most=60))


def fine_tuning(size: Size) -> dict[str, Any]:
    """Return the training for a backbone that is not frozen: a few epochs of small steps."""
    epochs = 3 if size.examples > 2000 else 6
    return {"optimizer": {"name": "AdamW", "weight_decay": 0.01}, "learning_rate": 3e-5, "epochs": epochs}


def _training(size: Size, rate: float, steps: int, most: int) -> dict[str, Any]:
    """Return AdamW for about `steps` steps, but at most `most` epochs, and no fewer than this much data needs."""
    fewest = 15 if size.examples < 100_000 else 8 if size.examples < 2_000_000 else 3
    epochs = max(fewest, min(most, ceil(steps / size.steps)))
    remembered = min(2 * size.steps, 100 + size.steps // 2, 2000)  # steps, by the moving average
    averaged = {"use_ema": True, "ema_momentum": round(1 - 1 / remembered, 4)}
    return {
        "optimizer": {"name": "AdamW", "weight_decay": 0.02, "beta_2": 0.99, **averaged},
        "learning_rate": rate,
        "epochs": epochs,
        "patience": max(4, min(20, epochs // 4)),
    }


def _shifts(spec: DataSpec) -> list[dict[str, Any]]:
    """Return small shifts, which leave an image's class as it is. A flip can change it, and a shift a quantity."""
    large = spec.images and all(min(part.shape[0] or 0, part.shape[1] or 0) >= 16 for part in spec.images)
    if not large or spec.aligned or any(target.task == "regression" for target in spec.targets):
        return []
    return [{"name": "RandomTranslation", "height_factor": 0.1, "width_factor": 0.1, "fill_mode": "nearest"}]
