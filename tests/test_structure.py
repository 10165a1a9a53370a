import ast
import re
from graphlib import TopologicalSorter

import pytest

from tests.tools import ROOT

SHARED = {"backbone", "buckets", "errors", "files", "section", "spec"}
# `DataModule.from_config` reads a whole config, whose sections are plain declarations.
ALLOWED = {
    "data": {"data", "config", "loading", *SHARED},
    "models": {"models", "keras_compat", "keras_objects", "loading", *SHARED},
}
LAYERS = [["sources"], ["columns"], ["store"], ["examples"], ["preprocessing", "spec"], ["batching"], ["module"]]


def imports(*paths):
    files = [file for path in paths for file in (path.rglob("*.py") if path.is_dir() else [path.with_suffix(".py")])]
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))]
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    return names | {node.module for node in nodes if isinstance(node, ast.ImportFrom)}


def below(package, names):
    return {name.removeprefix(package).split(".")[0] for name in names if name.startswith(package)}


@pytest.mark.parametrize("folder", ALLOWED)
def test_data_and_models_import_neither_each_other_nor_the_trainer(folder):
    assert folder in below("reshuffle.", imports(ROOT / folder)) <= ALLOWED[folder]


@pytest.mark.parametrize("depth", range(len(LAYERS) - 1))
def test_no_stage_of_the_data_module_imports_a_later_one(depth):
    found = below("reshuffle.data.", imports(*(ROOT / "data" / name for name in LAYERS[depth])))
    assert not found & {name for layer in LAYERS[depth + 1 :] for name in layer}


def test_orders_are_arithmetic_alone():
    assert below("reshuffle.data.", imports(ROOT / "data/orders")) == {"config", "hashing", "orders", "types"}


def test_only_the_tf_data_interface_of_the_data_module_imports_tensorflow_at_once():
    """A kind of column imports it when it is exported."""
    needing = [
        path.name
        for path in (ROOT / "data").rglob("*.py")
        if re.search("^(import|from) (tensorflow|keras)", path.read_text(encoding="utf-8"), re.MULTILINE)
    ]
    assert needing == ["datasets.py"]


def test_training_knows_nothing_of_those_who_watch_or_use_it():
    assert not below("reshuffle.", imports(ROOT / "reshuffle/training")) & {"monitoring", "inference", "cli"}


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions count, and those for type checking too. The package's lazy names do not."""
    files = {
        ".".join(("reshuffle", *path.relative_to(top).with_suffix("").parts)).removesuffix(".__init__"): path
        for top, folder in ((ROOT / "reshuffle", "."), (ROOT, "data"), (ROOT, "models"))
        for path in (top / folder).rglob("*.py")
    }
    graph = {}
    for name, path in files.items():
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8"))))
        found = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
        for node in nodes:
            for alias in node.names if isinstance(node, ast.ImportFrom) else ():
                found.add(member if (member := f"{node.module}.{alias.name}") in files else node.module)
        graph[name] = (found & set(files)) - {"reshuffle", name}
    assert "reshuffle.data.module" in graph["reshuffle.training.loop"]
    TopologicalSorter(graph).prepare()
