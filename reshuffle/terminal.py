"""Printing for people. Names and labels from their files stay text, whatever they hold."""

import re
import sys

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Return `text` with the characters that would steer a terminal spelt out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_line(text: str = "") -> None:
    print(plain(text), flush=True)


def print_error(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def spell_score(name: str, score: float | None) -> str:
    return "-" if score is None else f"{score:.2%}" if name == "accuracy" else f"{score:#.4g}".removesuffix(".")


def spell_scores(scores: dict[str, float]) -> str:
    return "  ".join(f"{name} {spell_score(name, score)}" for name, score in scores.items())


def tabulate(rows: list[list[str]]) -> str:
    """Return `rows` in columns: the first to the left, and the rest to the right."""
    from rich.cells import cell_len

    cells = [[plain(cell).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        lines.append("  ".join([row[0] + gaps[0], *(gap + cell for gap, cell in zip(gaps[1:], row[1:], strict=True))]))
    return "\n".join(line.rstrip() for line in lines)
