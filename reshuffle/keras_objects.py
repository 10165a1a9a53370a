"""Makes the Keras object that a config names."""

from types import ModuleType
from typing import Any

from reshuffle.errors import UserError, suggest
from reshuffle.loading import load_function
from reshuffle.section import Named

_SHORT = {
    "mse": "meansquarederror",
    "mae": "meanabsoluteerror",
    "mape": "meanabsolutepercentageerror",
    "msle": "meansquaredlogarithmicerror",
    "rmse": "rootmeansquarederror",
}


def find_class(module: ModuleType, named: Named, key: str) -> Any:
    """Return the class in `module`, spelt in any case and with or without underscores, or the user's own."""
    if ":" in named.name:
        return load_function(named.name)
    classes = {name: value for name, value in vars(module).items() if isinstance(value, type)}
    wanted = named.name.replace("_", "").lower()
    for name, kind in classes.items():
        if name.lower() == _SHORT.get(wanted, wanted):
            return kind
    raise UserError(f'{key}: Keras has no "{named.name}". {suggest(named.name, classes)}')


def instantiate(kind: Any, named: Named, key: str, /, **defaults: Any) -> Any:
    try:
        return kind(**(defaults | named.arguments))
    except (TypeError, ValueError) as error:
        raise UserError(f"{key}: {named.name} refused its arguments: {error}") from None
