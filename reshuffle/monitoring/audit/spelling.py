"""Showing a user's label so that it stays text."""


def printable(text: str, most: int | None = None) -> str:
    """Return `text` with control characters spelled out, cut to `most` characters."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return text if most is None or len(text) <= most else text[: most - 1] + "…"


def word(label: str | None) -> str:
    """Return `label` as one item of a list that is parted by spaces. No label is a dash."""
    if label is None:
        return "-"
    text = printable(label, 80)
    return '"' + text.replace('"', '\\"') + '"' if text in ("", "-") or " " in text or '"' in text else text
