"""Runs each page's snippets and commands in turn, in a fresh template.

A block that opens with `# NAME.ext` is written to that file. A `console` block's output must match, where
`...` stands for any lines. `text` blocks are not run.
"""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest

from reshuffle.cli.init import init
from reshuffle.config import load_config
from reshuffle.yaml_text import parse_yaml
from tests.tools import CONFIGS, ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
# CI itself runs bin/test, and tests/board starts TensorBoard.
ELSEWHERE = ("bin/test", "tensorboard --logdir runs")
PREFIXES = {"reshuffle": [], "python train.py": ["train"], "bin/train": ["train"]}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def run(reshuffle, line):
    line = shlex.join(shlex.split(line, comments=True))
    if line in ELSEWHERE:
        return ""
    [arguments] = [
        [*to, *shlex.split(line.removeprefix(start))] for start, to in PREFIXES.items() if line.startswith(start)
    ]
    return reshuffle(*arguments, code=int(arguments[0] == "check"))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_every_snippet_and_command_works_as_shown(page, reshuffle):
    init(Path())
    for language, text in blocks(page):
        if named := re.match(r"# (\S+\.\w+)\n", text):
            Path(named[1]).write_text(text[named.end() :], encoding="utf-8")
        elif language == "yaml":
            sections = parse_yaml(text, page.name)
            data = sections.get("data", {})
            whole = data if "path" in data else {"format": "tfrecord", "path": "x", "label": "y"} | data
            load_config(sections | {"data": whole})
        elif language == "python":
            reshuffle(script=text)
        elif language == "sh":
            for line in text.splitlines():
                run(reshuffle, line)
        elif language == "console":
            for command, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                pattern = ".*".join(r"\s*".join(map(re.escape, part.split())) for part in shown.split("...\n"))
                output = run(reshuffle, command)
                assert re.fullmatch(pattern, output.strip(), re.DOTALL), output
        else:
            assert language == "text"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_config_reference_and_schema_are_current():
    made = runpy.run_path(str(ROOT / "docs/generate.py"))
    assert (ROOT / "docs/config.md").read_text(encoding="utf-8") == made["reference"]()
    assert json.loads((CONFIGS / "schema.json").read_text()) == json.loads(made["schema"]())


def test_the_schema_takes_what_the_loader_takes():
    import jsonschema

    schema = json.loads((CONFIGS / "schema.json").read_text())
    for path in CONFIGS.glob("*.yaml"):
        jsonschema.validate(parse_yaml(path.read_text(), path.name), schema)
    jsonschema.validate({"data": {"path": ["a"], "label": -1}, "train": {"optimizer": "sgd"}}, schema)
    with pytest.raises(jsonschema.ValidationError, match="shufle"):
        jsonschema.validate({"data": {"path": "a", "shufle": "none"}}, schema)
