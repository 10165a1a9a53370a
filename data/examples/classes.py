"""From the labels as the sources spell them to classes, which keep their index in every split."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np
from numpy.typing import NDArray

from reshuffle.data.config import DataConfig
from reshuffle.errors import UserError, listed
from reshuffle.spec import TargetSpec

_NUMBER = re.compile(r"[+-]?(0|[1-9][0-9]*)(\.[0-9]*)?(e[+-]?[0-9]{1,3})?")  # 007 is a name, not 7
_MANY = 20


def _identity(spelling: str, config: DataConfig | None = None) -> str | Decimal:
    """Return what two spellings of one class have in common."""
    if config and config.label_spelling == "exact":
        return spelling
    folded = " ".join(unicodedata.normalize("NFKC", spelling).casefold().split())
    folded = folded.removesuffix(".").rstrip() or folded
    return Decimal(folded) if _NUMBER.fullmatch(folded) else folded


def find_classes(spellings: Sequence[str], config: DataConfig) -> tuple[tuple[str, ...], list[str]]:
    """Return the classes, numbers first and sorted, each as it was first spelled; and notes on merging."""
    variants: dict[str | Decimal, list[str]] = {}
    for spelling in dict.fromkeys(filter(None, spellings)):
        variants.setdefault(_identity(spelling, config), []).append(spelling)
    merged = [group for group in variants.values() if len(group) > 1]
    for group in merged:
        letters = [spelling for spelling in group if len(spelling) == 1]
        if len(letters) > 1 and config.label_spelling is None:
            raise UserError(
                f'The labels "{letters[0]}" and "{letters[1]}" differ only by case. Set data.label_spelling '
                "to merge if they are one class, or to exact if they are two."
            )
    names = [variants[identity][0] for identity in variants]
    names.sort(key=lambda name: (0, Decimal(name), "") if _NUMBER.fullmatch(name) else (1, 0, name))
    if not merged:
        return tuple(names), []
    groups = listed(" = ".join(f'"{spelling}"' for spelling in group) for group in merged)
    return tuple(names), [f"Labels taken as one class: {groups}. data.label_spelling: exact keeps them apart."]


def refuse_quantities(name: str, classes: Sequence[str], rows: int, config: DataConfig) -> None:
    """Raise if the classes are plainly measurements: fractions, and most rows have one of their own."""
    if len(classes) < max(_MANY, rows / 2) or name in config.categorical or config.format == "images":
        return
    if all(map(_NUMBER.fullmatch, classes)) and not all(float(each).is_integer() for each in classes):
        raise UserError(
            f'data.label: "{name}" holds {len(classes):,} different numbers in {rows:,} rows, such as '
            f"{classes[0]}. Set data.task: regression or, if they are classes, list the label in data.categorical."
        )


def class_indices(spellings: Sequence[str], classes: Sequence[str], config: DataConfig) -> NDArray[np.float32]:
    """Return the class of each spelling, or NaN where it is none of `classes`."""
    index = {_identity(name, config): number for number, name in enumerate(classes)}
    return np.array([index.get(_identity(spelling, config), np.nan) for spelling in spellings], np.float32)


def find_class_named(name: object, classes: Sequence[str]) -> int | None:
    """Return the index of a class as a config spells it, where `true` is `True` and `1` is `1.0`."""
    if name in classes:
        return classes.index(name)
    return next((index for index, each in enumerate(classes) if _identity(each) == _identity(str(name))), None)


def with_positives(targets: Sequence[TargetSpec], config: DataConfig) -> tuple[TargetSpec, ...]:
    """Return the targets with the positive classes that `data.positive` names. A bare name is for all that have it."""
    found = {target.name: target for target in targets}
    if isinstance(config.positive, dict):
        by_label = dict(zip(config.labels, targets, strict=True))
        wanted = [(name, [by_label[label]]) for label, name in config.positive.items()]
    else:
        wanted = [] if config.positive is None else [(config.positive, list(targets))]
    for name, candidates in wanted:
        binary = [target for target in candidates if target.is_binary]
        if not binary:
            first = candidates[0]
            has = f"has {len(first.classes):,}" if first.task == "classification" else f"is {first.task}"
            raise UserError(f'data.positive: needs two classes, but "{first.name}" {has}. Remove the key.')
        indices = {x.name: index for x in binary if (index := find_class_named(name, x.classes)) is not None}
        if not indices:
            raise UserError(f'data.positive: "{name}" is none of {listed(c for x in binary for c in x.classes)}.')
        found |= {label: replace(found[label], positive=index) for label, index in indices.items()}
    return tuple(found.values())


def as_json(classes: Sequence[str]) -> list[str] | list[int]:
    """Return the classes as whole numbers if that spells every one of them exactly, and else as text."""
    if all(re.fullmatch(r"0|-?[1-9][0-9]{0,14}", name) for name in classes):
        return [int(name) for name in classes]
    return list(classes)
