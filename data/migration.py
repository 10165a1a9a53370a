"""Turns the preprocessing that a version 1 run stored into today's fields, which then read its data as it was read."""

from math import inf
from typing import Any

import numpy as np

from reshuffle.data.columns.category import MISSING, UNKNOWN, Categories
from reshuffle.data.columns.date import Times
from reshuffle.data.columns.field import Field
from reshuffle.data.columns.image import Images
from reshuffle.data.columns.label import Classes
from reshuffle.data.columns.moments import moments
from reshuffle.data.columns.number import Numbers, Scaling
from reshuffle.data.columns.numerals import MISSING_CELLS, MISSING_NUMBERS
from reshuffle.data.columns.schema import Schema
from reshuffle.data.columns.tensor import Pixels
from reshuffle.data.columns.text import Text
from reshuffle.data.config import DataConfig, SequenceConfig
from reshuffle.data.module import DataModule
from reshuffle.data.preprocessing import Preprocessing, TrainingValues
from reshuffle.spec import TargetSpec


def migrate_preprocessing(old: dict[str, Any], config: DataConfig) -> Preprocessing:
    reading, sequence = old["source"]["reading"], config.sequence or SequenceConfig()
    label, marks, classes = reading.get("label", config.labels[0]), reading.get("marks", {}), old["classes"]
    fields = [_input(field, old, config) for field in old["source"]["fields"]]
    if classes is None:
        fields.append(Numbers(name="label", role="target", columns={label: ()}, marks=marks))
        target = TargetSpec(label, "regression", mean=(old["label_mean"],), deviation=(old["label_deviation"],))
    else:
        literal = config.format != "table" or label in reading["literal"]
        numbered = all(name.replace(".", "").lstrip("-").isdigit() for name in classes)
        missing = (
            {MISSING} if literal else (MISSING_NUMBERS if numbered else MISSING_CELLS) - set(old["source"]["labels"])
        )
        fields.append(Classes(name="label", role="target", columns={label: ()}, missing=tuple(sorted(missing))))
        target = TargetSpec(label, "classification", tuple(classes), tuple(old["class_counts"]))
    keys = reading.get("keys") or {
        "sequence": sequence.id,
        "time": next(iter(sequence.times), None),
        "group": config.split.group,
    }
    if keys.get("sequence"):
        fields.append(Categories(name="id", role="id", columns={keys["sequence"]: ()}))
    if keys.get("time"):
        fields.append(
            Times(name="time", role="time", columns={keys["time"]: ()}, marks=marks, order=reading.get("date_order"))
        )
    if keys.get("group"):
        fields.append(Categories(name="group", role="group", columns={keys["group"]: ()}))
    schema = {
        "fields": fields,
        "columns": () if config.has_header else config.columns or tuple(map(str, range(reading["width"]))),
        "optional": [feature["name"] for feature in reading.get("features", ()) if feature.get("optional")],
    }
    return Preprocessing(source=Schema.model_validate(schema), targets=(target,))


def _input(field: dict[str, Any], old: dict[str, Any], config: DataConfig) -> Field:
    name, reading = field["name"], old["source"]["reading"]
    members = [feature for feature in reading.get("features", ()) if feature["field"] == name]
    shape = field["shape"] if config.format == "images" else ()
    columns = {feature["name"]: feature["shape"] for feature in members} or dict.fromkeys(field["columns"], shape)
    common: dict[str, Any] = {"name": name, "columns": columns, "varying": field["varying"]}
    if field["kind"] == "numbers":
        return Numbers(**common, marks=reading.get("marks", {}), fitted=Scaling(**old["scalings"][name], far=inf))
    if field["kind"] == "pixels":
        return Images(**common) if not members or members[0].get("coding") == "picture" else Pixels(**common)
    fitted = tuple(
        tuple(word for index, word in sorted(zip(indices, spellings, strict=True)) if index != UNKNOWN)
        for indices, spellings in zip(old["vocabularies"][name]["indices"], field["spellings"], strict=True)
    )
    if field["text"]:
        return Text(**common, fitted=fitted)
    if config.format == "table":
        return Categories(**common, fitted=fitted, merging="forms", missing=tuple(sorted(MISSING_CELLS)))
    return Categories(**common, fitted=fitted, merging="literal")


def migrated_fingerprints(data: DataModule) -> dict[str, str]:
    """Describe each source by its number of rows, and by any sign that it is not what the run was trained on.

    A version 1 fingerprint was of that version's store, so the run's own statistics are the proof in its place.
    """
    found = {name: f"{len(store):,} rows" for name, store in data.stores.items()}
    train, [target] = data.splits["train"], data.preprocessing.targets
    labels = train.targets[target.name].describe(train.label_positions())
    centre = np.add(labels.mean, labels.offset)
    same = labels.class_counts == target.class_counts and np.allclose(centre, target.mean, 1e-7, 0)
    for field in data.preprocessing.source.with_role("input"):
        values = TrainingValues(train, field, train.input_rows())
        if isinstance(field, Numbers):
            mean, deviation, _ = moments(values, field.shape[-1])
            same &= np.allclose(mean, field.fitted.mean, 2e-7, 1e-9 * deviation + 1e-30)
        elif isinstance(field, Categories):
            same &= field.fit(values).fitted == field.fitted
    if not same:
        found["train"] += " with other values"
    return found
