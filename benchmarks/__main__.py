"""Time ours beside its peers, and print a Markdown table for each group."""

import argparse
import os
import subprocess
import sys
from importlib import import_module
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.measuring import HEADING, ROOT, SCALE

GROUPS = {
    "training": "mlp lstm cnn",
    "reading": "columns wide images",
    "preparing": "csv images",
    "disk": "blocks",
    "buckets": "narrow wide",
    "cluster": "csv",
    "to_score": "table series text images",
    "features": "forecasts text dates targets transform mix frames",
    "shapes": "tables orders windows sequences tfrecords",
    "commands": "predict evaluate",
    "scale": "growth sorted_classes",
    "board": "opening",
}
"""A group is a module here, and each of its cases a function there that yields rows."""
CASES = [f"{group}.{case}" for group, cases in GROUPS.items() for case in cases.split()]


def print_rows(case: str) -> None:
    group, function = case.split(".")
    for row in getattr(import_module(f"benchmarks.{group}"), function)():
        print(row, flush=True)


def run_case(case: str, scale: float) -> bool:
    """Run it in a fresh process and a scratch folder. Return whether it finished."""
    settings = {SCALE: str(scale), "PYTHONPATH": str(ROOT), "TF_CPP_MIN_LOG_LEVEL": "3", "RESHUFFLE_CACHE_DIR": ""}
    if data := os.environ.get("RESHUFFLE_REAL_DATA"):
        settings["RESHUFFLE_REAL_DATA"] = os.path.realpath(data)
    command = [sys.executable, "-c", f"from benchmarks.__main__ import print_rows; print_rows({case!r})"]
    began = perf_counter()
    with TemporaryDirectory(prefix="benchmark-", dir=".") as folder:
        done = subprocess.run(command, cwd=folder, env=os.environ | settings, stderr=subprocess.PIPE, check=False)
    failure = f" and failed:\n{done.stderr.decode(errors='replace')}" if done.returncode else ""
    print(f"{case} took {perf_counter() - began:.0f} s{failure}", file=sys.stderr, flush=True)
    return not done.returncode


def main() -> None:
    listing = "\n".join(f"{group}: {cases}" for group, cases in GROUPS.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="GROUP[.CASE]", help="Default: all.")
    parser.add_argument("--scale", type=float, default=1, help="Multiplies the number of made-up examples.")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in (*GROUPS, *CASES)]:
        parser.error(f"there is no {', '.join(unknown)}. The groups and their cases:\n{listing}")
    finished = True
    for name in arguments.names or GROUPS:
        print(f"\n{name}\n\n{HEADING}", flush=True)
        for case in (case for case in CASES if name in (case, case.partition(".")[0])):
            finished &= run_case(case, arguments.scale)
    sys.exit(not finished)


if __name__ == "__main__":
    main()
