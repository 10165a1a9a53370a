"""What `check` returns."""

from dataclasses import dataclass, field
from textwrap import indent
from typing import Literal

Code = Literal["same-order", "poorly-mixed", "split-leak", "uneven-coverage"]


@dataclass(frozen=True)
class Finding:
    code: Code
    message: str
    """What is wrong, with the evidence."""
    fix: str
    """Python that puts it right."""

    def __str__(self) -> str:
        return f"{self.code}: {self.message}\n\n{indent(self.fix, '    ')}"


@dataclass
class Report:
    """Prints as the `check` command does."""

    summary: str
    """How much was read."""
    findings: list[Finding] = field(default_factory=list)
    unjudged: list[str] = field(default_factory=list)
    """What could not be judged, and why."""

    def __str__(self) -> str:
        findings = [str(finding) for finding in self.findings] or ["No findings."]
        unjudged = "\n".join(f"Not judged: {note}" for note in self.unjudged)
        return "\n\n".join(filter(None, [self.summary, *findings, unjudged]))
