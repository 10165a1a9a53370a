"""Which of an epoch's measures are worth a warning, and the warning's words."""

from reshuffle.monitoring.audit.report import Audit

_FEWEST_TO_DIFFER = 24
"""Even a buffer of 2 gives this many items the same order twice less than once in a million."""

_EXACT = "Use shuffle: examples."
_MIXING_ADVICE = {
    "none": f"The source is sorted or clustered by label, and shuffle: none keeps it so. {_EXACT}",
    "batches": f"Neighbours in the source share labels, and shuffle: batches keeps them together. {_EXACT}",
    "blocks": f"The source is sorted or clustered by label over more blocks than are mixed at once. {_EXACT}",
    "examples": "If buffer_size is set, it is too small for how the source is sorted: remove it. "
    "If sequences are batched by length, set bucket_by_length: false.",
}


def find_problems(audit: Audit, shuffle: str, steps: int, *, same_as_previous: bool) -> list[str]:
    """Return what is wrong with an epoch, leaving out what `shuffle` does on purpose."""
    problems = []
    if audit.repeated and shuffle != "balanced":
        problems.append(f"{audit.repeated:,} of the {audit.fed:,} examples fed had already come this epoch.")
    if audit.missing and shuffle != "balanced":
        problems.append(f"{audit.missing:,} of the examples never came.")
    if audit.breaks:
        problems.append(f"State was carried into a window that does not follow, {audit.breaks:,} times.")
    if audit.poorly_mixed:
        problems.append(
            f"Batches are badly mixed: their labels are {audit.mixing:.0%} as varied as a full shuffle "
            f"would leave them. {_MIXING_ADVICE.get(shuffle, _EXACT)}"
        )
    moved = steps if shuffle == "batches" else audit.fed
    if same_as_previous and shuffle not in ("none", "stateful") and moved >= _FEWEST_TO_DIFFER:
        problems.append("The order is the same as in the epoch before.")
    return problems
