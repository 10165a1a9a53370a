"""`python -m benchmarks` measures everything and rewrites the tables of docs/performance.md.

`python -m benchmarks reading training.lstm` measures and rewrites only those. Each group runs in a fresh
process, one after another, in a scratch folder under the working one.
"""

import importlib
import os
import re
import subprocess
import sys
import tempfile

from benchmarks.measuring import ROOT

PAGE = ROOT / "docs" / "performance.md"
_HEADING = "\n| Work | Ours | Peer | Its figure | Ratio | Target |\n| --- | --- | --- | --- | --- | --- |\n"
_TABLE = re.compile(r"<!-- (\S+) -->\n.*?<!-- end -->", re.DOTALL)


def measure(name: str) -> str:
    """Return the rows of one table: `module.group`, or `module.group.backend`."""
    backend = (*name.split("."), "tensorflow")[2]
    environment = os.environ | {"KERAS_BACKEND": backend, "TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONPATH": str(ROOT)}
    environment["TF_ENABLE_ONEDNN_OPTS"] = "1"  # as `train` sets it, so that the peers have it too
    with tempfile.TemporaryDirectory(prefix="benchmark-", dir=".") as folder:
        command = [sys.executable, "-m", "benchmarks", "--here", name]
        done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return "".join(text for text in done.stdout.splitlines(True) if text.startswith("| "))


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["--here"]:
        module, group, *_ = arguments[1].split(".")
        for row in getattr(importlib.import_module(f"benchmarks.{module}"), group)():
            print(row, flush=True)
        return
    for name in _TABLE.findall(PAGE.read_text(encoding="utf-8")):
        if not arguments or any(name == wanted or name.split(".")[0] == wanted for wanted in arguments):
            rows = measure(name)
            print(name, rows or "skipped\n", sep="\n", flush=True)
            table = f"<!-- {name} -->\n{_HEADING}{rows}\n<!-- end -->"
            page = PAGE.read_text(encoding="utf-8")
            [old] = [match[0] for match in _TABLE.finditer(page) if match[1] == name]
            PAGE.write_text(page.replace(old, table if rows else old), encoding="utf-8")


main(sys.argv[1:])
