"""The base of every section of the config."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationInfo, model_validator

from reshuffle.buckets import local_or_url
from reshuffle.errors import suggest
from reshuffle.files import absolute


def anchored(path: Path, info: ValidationInfo) -> Path:
    """Return a path of the config as an absolute one. It is relative to the config's file."""
    return absolute(path, _folder(info))


def anchored_or_url(path: Path, info: ValidationInfo) -> Path:
    """The same for a path that may be in a bucket."""
    return local_or_url(path, _folder(info))


def _folder(info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("folder", Path.cwd()))


def anchored_function(name: str, info: ValidationInfo) -> str:
    """The same for `FILE.py:function`. `module:function` stays as it is."""
    place, _, function = name.rpartition(":")
    if not (place and function.isidentifier()):
        raise ValueError(f'"{name}" must have the form FILE.py:function.')
    return f"{anchored(Path(place), info)}:{function}" if place.endswith(".py") else name


class BadKey(ValueError):
    """A key of the section being checked is wrong. The loader puts the section's path before it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(problem)
        self.key = key


class Section(BaseModel):
    """Frozen, and strict about keys. A field's docstring is its entry in the config reference."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and cls.model_config["extra"] == "forbid":
            for key in map(str, values):
                if key not in cls.model_fields:
                    raise BadKey(key, f"unknown key. {suggest(key, cls.model_fields)}")
                # Pydantic would take true for 1.
                if isinstance(values[key], bool) and "bool" not in str(cls.model_fields[key].annotation):
                    raise BadKey(
                        key,
                        f"should be a number or a word, but is {str(values[key]).lower()}. Quote it if it is a name.",
                    )
        return values

    def refuse(self, keys: str, reason: str) -> None:
        """Raise if one of the space-separated `keys` differs from its default."""
        for key in keys.split():
            if getattr(self, key) != type(self).model_fields[key].get_default(call_default_factory=True):
                raise BadKey(key, f"{reason}. Remove the key.")


class Named(Section):
    """A Keras object: its name alone, or `{name: ..., argument: value}`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, JsonValue] = Field(init=False)

    name: str

    @model_validator(mode="before")
    @classmethod
    def _bare_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @property
    def arguments(self) -> dict[str, Any]:
        return dict(self.__pydantic_extra__)
