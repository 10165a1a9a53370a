"""The `tune` section of the config."""

from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, JsonValue, Tag, model_validator

from reshuffle.section import BadKey, Section


class Range(Section):
    """Any number from `low` to `high`. Where both are written as whole numbers, a whole number."""

    low: int | float
    high: int | float
    log: bool = False

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, int) and isinstance(self.high, int)

    @model_validator(mode="after")
    def _is_a_range(self) -> Self:
        if self.low >= self.high:
            raise BadKey("high", f"must be above low, which is {self.low:g}.")
        if self.log and self.low <= 0:
            raise BadKey("low", "must be above 0 on a log scale.")
        return self


def _form(value: Any) -> str:
    return "range" if isinstance(value, dict | Range) else "choices"


Choices = Annotated[list[JsonValue], Field(min_length=1)]
Space = dict[str, Annotated[Annotated[Choices, Tag("choices")] | Annotated[Range, Tag("range")], Discriminator(_form)]]


class TuneConfig(Section):
    """What `reshuffle tune` searches. Other commands ignore it."""

    space: Space = Field(default_factory=dict)
    """By config key, such as `train.learning_rate`: a list of choices, or `{low: 1e-4, high: 1e-2, log: true}`.
    Default: [around the config's own values](experiments.md#tuning)."""
