"""The audit in words: the problems of one epoch, and the verdict on a run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from reshuffle.monitoring.audit.mixing import POOR
from reshuffle.monitoring.audit.report import Audit
from reshuffle.terminal import quoted

_FEWEST_TO_DIFFER = 24
"""Even a buffer of 2 gives this many items the same order twice less than once in a million."""

_EXACT = "Use shuffle: examples."
_MIXING_ADVICE = {
    "none": f"The source is sorted or clustered by label, and shuffle: none keeps it so. {_EXACT}",
    "batches": f"Neighbours in the source share labels, and shuffle: batches keeps them together. {_EXACT}",
    "blocks": f"The source is sorted or clustered by label over more blocks than are mixed at once. {_EXACT}",
    "examples": "Sequences are batched by length, which goes with their label. Set bucket_by_length: false.",
}
_REMARKS = {
    "none": "Every epoch has the same order, because shuffle is none. Use shuffle: examples, unless that is meant.",
    "batches": "The same examples share a batch in every epoch, because shuffle is batches.",
}


@dataclass(frozen=True)
class Verdict:
    level: Literal["good", "remark", "problem"]
    text: str


def find_problems(audit: Audit, shuffle: str, buffer_size: int | None, steps: int, *, same_order: bool) -> list[str]:
    """Return what is wrong with an epoch, leaving out what `shuffle` does on purpose."""
    problems, once = [], shuffle != "balanced" and not audit.by_source
    if audit.repeated and once:
        problems.append(f"{audit.repeated:,} of the {audit.fed:,} examples fed had already come this epoch.")
    if audit.missing and once:
        problems.append(f"{audit.missing:,} of the examples never came.")
    if audit.breaks:
        problems.append(f"State was carried into a window that does not follow, {audit.breaks:,} times.")
    if audit.poorly_mixed:
        advice = "" if buffer_size and shuffle == "examples" else " " + _MIXING_ADVICE.get(shuffle, _EXACT)
        problems.append(
            f"Batches are badly mixed: their labels are {audit.mixing:.0%} as varied as a full shuffle "
            f"would leave them.{advice}{_buffer_advice(buffer_size)}"
        )
    moved = steps if shuffle == "batches" else audit.fed
    if same_order and shuffle not in ("none", "stateful") and moved >= _FEWEST_TO_DIFFER:
        problems.append(f"The order is the same as in the epoch before.{_buffer_advice(buffer_size)}")
    return problems


def find_unmet_shares(audit: Audit, names: Sequence[str], shares: Sequence[float]) -> list[str]:
    """Return a problem for each source of a mix that is further from its share than rounding can explain."""
    return [
        f"{quoted(name)} gave {count:,} examples, but its share is {share * audit.fed:,.0f}."
        for name, share, count in zip(names, shares, audit.by_source or (), strict=True)
        if abs(count - share * audit.fed) > len(names).bit_length()
    ]


def judge_run(audits: Mapping[int, Audit], shuffle: str, buffer_size: int | None) -> Verdict:
    """Return what the audits of one or more epochs amount to. It claims only what they measured."""
    epochs = f"{len(audits):,} {'epoch' if len(audits) == 1 else 'epochs'}"
    if troubled := [epoch for epoch, audit in audits.items() if audit.problems]:
        heading = f"Problems in {len(troubled):,} of {epochs}. In epoch {troubled[0]}:"
        return Verdict("problem", "\n  ".join([heading, *audits[troubled[0]].problems]))

    last = audits[max(audits)]
    moves = [audit.previous_distance for audit in audits.values() if audit.previous_distance is not None]
    mixing = [audit.mixing for audit in audits.values() if audit.mixing is not None]
    remark = _REMARKS.get(shuffle, "")
    if not remark and moves and not any(moves):
        remark = f"Every epoch has had the same order, under shuffle: {shuffle}."
    elif not remark and buffer_size and (last.source_distance or 0) < POOR and buffer_size < last.fed:
        remark = f"Examples stay near their places in the source.{_buffer_advice(buffer_size)}"
    facts = {
        "shuffle: balanced repeats examples of rare classes on purpose.": shuffle == "balanced",
        "Each source had its share of every epoch.": last.by_source,
        "Each example came once per epoch.": shuffle != "balanced" and not (last.dropped or last.by_source),
        f"drop_remainder left out {last.dropped:,} per epoch.": last.dropped,
        "State was carried only into the window that follows.": last.breaks == 0,
        "The order changed every epoch.": moves and all(moves),
        "Batches were well mixed.": mixing and sum(mixing) >= POOR * len(mixing),
    }
    sentences = [f"No problems in {epochs}.", remark, *(fact for fact, holds in facts.items() if holds)]
    return Verdict("remark" if remark else "good", " ".join(filter(None, sentences)))


def _buffer_advice(buffer_size: int | None) -> str:
    return f" buffer_size is {buffer_size}: remove it." if buffer_size else ""
