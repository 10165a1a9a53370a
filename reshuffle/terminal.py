"""Printing for people. Names and labels from their files stay text, whatever they hold."""

import re
import sys

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: str) -> str:
    """Return `text` with the characters that would steer a terminal spelt out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def say(text: str = "") -> None:
    print(plain(text), flush=True)


def complain(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)


def spell_scores(scores: dict[str, float]) -> str:
    return "  ".join(
        f"{name} {score:.4g}" if name != "accuracy" else f"{name} {score:.2%}"
        for name, score in scores.items()
    )
