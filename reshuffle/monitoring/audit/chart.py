"""Strips and the audit in a terminal. Where it shows no colour, each label is a character."""

import string

import numpy as np
from rich.console import Console
from rich.text import Text

from reshuffle.monitoring.audit.palette import GREY, palette
from reshuffle.monitoring.audit.report import Audit
from reshuffle.monitoring.audit.strips import Strip
from reshuffle.terminal import printable

_GLYPHS = string.ascii_lowercase + string.ascii_uppercase
_HEADINGS = ("mixing", "from source", "from last", "examples")
_NAME_WIDTH = 10
_RUN = 4
_MOST_NAMES = 100


class Chart:
    """Prints as it goes. Labels are added as plain `Text`, and never read as markup."""

    def __init__(self, names: list[str], *, ordered: bool) -> None:
        self._console = Console(highlight=False, soft_wrap=True)
        self._names = names
        self._width = max(32, min(self._console.width - _NAME_WIDTH - 46, 128)) // _RUN * _RUN
        if self._console.color_system in ("256", "truecolor") and not self._console.no_color:
            colours = [*palette(len(names), ordered=ordered).tolist(), GREY]
            self._cells, self._means = [("█", "#" + bytes(colour).hex()) for colour in colours], " "
        elif all(len(name) == 1 and name.isascii() and name.isalnum() for name in names):
            self._cells, self._means = [(glyph, "") for glyph in [*names, "-"]], ""
        else:
            kinds = min(len(names), len(_GLYPHS))
            glyphs = [_GLYPHS[code * kinds // len(names)] for code in range(len(names))]
            self._cells, self._means = [(glyph, "") for glyph in [*glyphs, "-"]], ": "
        self._cells.append((" ", ""))

    def source(self, strip: Strip, *, audited: bool) -> None:
        """Print the source order, with the audit's headings."""
        self._print("source", strip.reshape(-1, 1), "  ".join(_HEADINGS) if audited else "")

    def epoch(self, epoch: int, strip: Strip, audit: Audit | None) -> None:
        cells = []
        if audit:
            numbers = (audit.mixing, audit.source_distance, audit.previous_distance)
            texts = ["-" if number is None else f"{number:.2f}" for number in numbers]
            cells = [text.rjust(len(heading)) for text, heading in zip(texts, _HEADINGS, strict=False)]
            cells.append(audit.coverage())
        self._print(f"epoch {epoch}", strip, "  ".join(cells))

    def legend(self) -> None:
        if not self._means:  # Each label stands for itself.
            return
        line, every = Text(), -(-len(self._names) // _MOST_NAMES) or 1
        for code in range(0, len(self._names), every):
            entry = Text.assemble(self._cells[code], self._means, printable(self._names[code], 40), "   ")
            if line and line.cell_len + entry.cell_len > self._console.width:
                self._line(line)
                line = Text()
            line += entry
        self._line(line + (f"(one in {every} is named)" if every > 1 else ""))

    def _print(self, name: str, strip: Strip, rest: str) -> None:
        codes = strip.ravel()
        if len(codes) > self._width:
            # Short runs of consecutive examples, so that a batch of one label shows as a bar.
            run = min(strip.shape[1], _RUN)
            columns = ((np.arange(self._width // run) + 0.5) * len(strip) / (self._width // run)).astype(int)
            codes = strip[columns, :run].ravel()
        cells = Text.assemble(*(self._cells[code] for code in codes.tolist()))
        self._line(Text.assemble(name.ljust(_NAME_WIDTH), cells, " " * (self._width - len(codes) + 2), rest))

    def _line(self, line: Text) -> None:
        line.rstrip()
        self._console.print(line)
