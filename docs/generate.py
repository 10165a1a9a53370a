"""`python docs/generate.py` rewrites what the code makes: the config's reference and schema, and the pictures."""

import io
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, get_args

import numpy as np

from reshuffle.cli.order import order
from reshuffle.config import Config
from reshuffle.data.config import OrderConfig
from reshuffle.data.orders import range_order
from reshuffle.plots import drawing
from reshuffle.section import Named, Section

ROOT = Path(__file__).parent.parent
INTRODUCTION = """# Config reference

A config is YAML. `1e-3` is a number, and `yes`, `no` and `010` are text. An unknown key, a key given twice, and a
key that is changed from its default where it does not apply are errors.

`--set a.b=value` overrides a key, and can be repeated. Paths in a file are relative to that file; paths on the
command line, and `data.records_dir`, are relative to the working folder.

[`configs/schema.json`](../configs/schema.json) gives editors the same keys; the bundled configs name it in a comment.
Both it and this page are written by `python docs/generate.py`.
"""


def reference() -> str:
    return "\n".join([INTRODUCTION, *_tables(Config, "")])


def _tables(section: type[Section], prefix: str) -> Iterator[str]:
    yield f"## {f'`{prefix[:-1]}`' if prefix else 'Top level'}\n"
    yield "| Key | Default | Meaning |\n| --- | --- | --- |"
    inner = []
    for name, field in section.model_fields.items():
        if field.exclude:
            continue
        kinds = [field.annotation, *get_args(field.annotation)]
        inner += [
            (kind, f"{prefix}{name}.")
            for kind in kinds
            if isinstance(kind, type) and issubclass(kind, Section) and kind is not Named
        ]
        value = field.get_default(call_default_factory=True)
        value = value.name if isinstance(value, Named) else value
        default = (
            "required"
            if field.is_required()
            else ""
            if isinstance(value, Section)
            else "`" + json.dumps(value, default=str).replace('"', "") + "`"
        )
        choices = [word for kind in kinds for word in get_args(kind) if isinstance(word, str)]
        meaning = " ".join((field.description or "").split())
        if not all(f"`{word}`" in meaning for word in choices):
            meaning += f" One of {', '.join(f'`{word}`' for word in choices)}."
        yield f"| `{name}` | {default} | {meaning} |"
    yield ""
    for kind, name in inner:
        yield from _tables(kind, name)


def schema() -> str:
    """Return the JSON Schema, widened by the short forms that the loader also takes."""
    found = Config.model_json_schema()
    kinds = found["$defs"]
    kinds["Named"] = {"anyOf": [{"type": "string"}, kinds["Named"]]}
    name = {"type": ["string", "integer"]}

    def widen(node: Any) -> Any:
        if isinstance(node, list):
            return list(map(widen, node))
        if not isinstance(node, dict):
            return node
        node = {key: value if key == "default" else widen(value) for key, value in node.items() if value != "path"}
        if node.get("type") == "string" and "enum" not in node:
            return node | name  # a column may go by its position
        if node.get("type") == "array" and "$ref" not in node.get("items", {"$ref": ""}):
            shown = {key: node.pop(key) for key in ("description", "default") if key in node}
            return shown | {"anyOf": [node, node["items"]]}
        return node

    return json.dumps(widen(found), indent=1) + "\n"


def orders_picture() -> bytes:
    """Draw two epochs of 24 examples under each order: a column a step, and a row for each row of the batch."""
    cases: dict[str, dict[str, Any]] = {
        "none": {"shuffle": "none"},
        "examples": {},
        "examples,\nbuffer_size: 4": {"buffer_size": 4},
        "batches": {"shuffle": "batches"},
        "stateful": {"shuffle": "stateful"},
    }
    png = io.BytesIO()
    with drawing(11, 3.9, png) as figure:
        for column, (title, keys) in zip(figure.subplots(2, len(cases)).T, cases.items(), strict=True):
            column[0].set_title(title)
            for epoch, axes in enumerate(column):
                found = range_order(24, OrderConfig(batch_size=4, **keys), 0, epoch)
                slots = found.slots(0, found.steps)
                axes.imshow(slots.index.T, cmap="viridis", vmin=0, vmax=23)
                for (step, row), number in np.ndenumerate(slots.index):
                    mark = "•" if slots.fresh is not None and slots.fresh[step, row] else ""
                    axes.text(step, row, f"{mark}{number}", ha="center", va="center", color="w" if number < 15 else "k")
                axes.set(xticks=[], yticks=[], xlabel="steps →" * epoch, ylabel=f"epoch {epoch}" * (title == "none"))
    return png.getvalue()


if __name__ == "__main__":
    (ROOT / "docs/config.md").write_text(reference(), encoding="utf-8")
    (ROOT / "configs/schema.json").write_text(schema(), encoding="utf-8")
    (ROOT / "docs/orders.png").write_bytes(orders_picture())
    with tempfile.TemporaryDirectory() as scratch:
        overrides = [f"data.records_dir={scratch}"]
        order(config=ROOT / "configs/penguins.yaml", overrides=overrides, epochs=4, plot=ROOT / "docs/labels.png")
