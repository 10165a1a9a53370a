"""Printing for people. Names and labels from their files stay text, whatever they hold."""

import io
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Return `text` with the characters that would steer a terminal escaped."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def printable(label: str, most: int) -> str:
    """Return `label` on one line of at most `most` characters, with invisible ones escaped."""
    text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in label[: most + 1])
    return text if len(text) <= most else text[: most - 1] + "…"


def quoted(label: str | None) -> str:
    """Return `label` as one item of a list that is separated by spaces. No label is a dash."""
    if label is None:
        return "-"
    text = printable(label, 80)
    return '"' + text.replace('"', '\\"') + '"' if text in ("", "-") or " " in text or '"' in text else text


def print_line(text: str = "") -> None:
    print(plain(text), flush=True)


def print_error(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


@contextmanager
def status_line(text: str, *, hidden: bool = False) -> Iterator[Callable[[str], None]]:
    """In a terminal, show `text` until the block ends. Yield a function that replaces it."""
    from rich.console import Console
    from rich.text import Text

    console = Console()
    if hidden or console.is_jupyter or not console.is_terminal:
        yield lambda _: None
        return
    with console.status(Text(plain(text)), refresh_per_second=4) as status:
        yield lambda new: status.update(Text(plain(new)))


def format_score(name: str, score: float | None) -> str:
    if score is None:
        return "-"
    return f"{score:.2%}" if name.rpartition("/")[2] == "accuracy" else f"{score:#.4g}".removesuffix(".")


def format_scores(scores: dict[str, float]) -> str:
    return "  ".join(f"{name} {format_score(name, score)}" for name, score in scores.items())


def tabulate(rows: list[list[str]]) -> str:
    """Return `rows` in columns, never cut or wrapped: the first to the left, and the rest to the right."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table.grid(Column(), *(Column(justify="right") for _ in rows[0][1:]), padding=(0, 2))
    for row in rows:
        table.add_row(*(Text(plain(cell).replace("\n", " ")) for cell in row))
    text = io.StringIO()
    Console(file=text, width=1_000_000, height=1, color_system=None, force_jupyter=False).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
