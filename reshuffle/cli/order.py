"""`reshuffle order`."""

import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from reshuffle.config import load_config, parse_section
from reshuffle.data.config import OrderConfig, Seed
from reshuffle.data.module import DataModule
from reshuffle.errors import UserError
from reshuffle.files import atomic_write
from reshuffle.monitoring.audit.chart import Chart
from reshuffle.monitoring.audit.image import is_order_image
from reshuffle.monitoring.audit.listing import Listing
from reshuffle.monitoring.audit.replay import Replay
from reshuffle.monitoring.audit.report import Audit
from reshuffle.monitoring.audit.strips import Strip
from reshuffle.monitoring.audit.verdict import judge_run
from reshuffle.monitoring.board.history import History, SourceOrder
from reshuffle.section import Section
from reshuffle.terminal import print_line, printable
from reshuffle.training.config import TrainConfig
from reshuffle.training.run_folder import RunFolder

MOST_LISTED = 40
"""An epoch of at most this many examples is also printed batch by batch."""
MOST_OF_A_RANGE = 50_000_000
"""A longer range is neither audited nor put through a buffer, since both take memory for every number."""

Row = tuple[int, Strip, Audit | None]


class _RangeConfig(Section):
    seed: Seed = 0
    data: OrderConfig = OrderConfig()
    train: TrainConfig = TrainConfig()


def order(
    *,
    config: Path | None = None,
    size: int | None = None,
    run: Path | None = None,
    overrides: Sequence[str] = (),
    split: str = "train",
    epochs: int | None = None,
    step: int | None = None,
    as_json: bool = False,
    plot: Path | None = None,
) -> None:
    """Show the orders of a config, of the numbers below `size`, or of a run."""
    if [config, size, run].count(None) != 2:
        raise UserError("order: give exactly one of --config, --range and --run.")
    if config is None and split != "train":
        raise UserError("--split: applies only with --config.")
    if run and overrides:
        raise UserError("--set: does not apply to --run, which shows what was really fed.")
    if plot and (as_json or step is not None):
        raise UserError("--plot: draws whole epochs, so it cannot be used with --json or --step.")
    if plot and (plot.suffix.lower() != ".png" or not plot.parent.is_dir()):
        raise UserError(f"--plot {plot}: must name a .png file in a folder that exists.")
    if plot and plot.exists() and not is_order_image(plot):
        raise UserError(f"--plot {plot}: exists, and is not an image of orders. Choose another name.")

    digests: dict[int, str] = {}
    if run:
        folder = RunFolder(run)
        digests = _recorded_digests(folder, epochs)
        try:
            replay, count = Replay.of_split(folder.open_data()), len(digests)
        except UserError as error:
            if not as_json and step is None:
                _show_logged(History(folder.tensorboard), digests, plot)
            raise UserError(f"The orders cannot be recomputed, and so are not verified. {error}") from None
    elif config:
        loaded = load_config(config, overrides)
        replay, count = Replay.of_split(DataModule(loaded.data, loaded.seed), split), loaded.train.epochs
    else:
        replay, count = _open_range(size or 0, overrides)
    chosen = list(digests) or range(epochs or count)

    with _until_the_reader_leaves():
        if as_json or step is not None:
            _list_steps(replay, chosen, digests, step, as_json=as_json)
        else:
            _show_replayed(replay, chosen, digests, plot, warn=split == "train")


def _recorded_digests(folder: RunFolder, most: int | None) -> dict[int, str]:
    _ = folder.identity  # Refuses what is not a run.
    entries = [entry for entry in folder.read_metrics()["epochs"][:most] if entry.get("order_digest")]
    if not entries:
        raise UserError(f"{folder.path}: has not finished an epoch yet.")
    return {entry["epoch"]: entry["order_digest"] for entry in entries}


def _open_range(size: int, overrides: Sequence[str]) -> tuple[Replay, int]:
    loaded = parse_section(_RangeConfig, {}, overrides, "--set")
    moved = size // loaded.data.batch_size if loaded.data.shuffle == "batches" else size
    if moved > max(MOST_OF_A_RANGE, loaded.data.buffer_size or moved):
        raise UserError(
            f"data.buffer_size: a buffer's order is replayed in memory, for at most {MOST_OF_A_RANGE:,} "
            "items. Lower --range, or remove the key."
        )
    return Replay.of_range(size, loaded.data, loaded.seed), loaded.train.epochs


def _list_steps(
    replay: Replay, epochs: Sequence[int], digests: Mapping[int, str], step: int | None, *, as_json: bool
) -> None:
    listing, most = Listing(replay), 0
    for epoch in epochs:
        if digests:
            replay.verify(epoch, digests[epoch])
        most = max(most, replay.order(epoch).steps)
        for batches in replay.batches(epoch) if step is None else replay.batches(epoch, step, step + 1):
            if as_json:
                sys.stdout.write(listing.json_lines(epoch, batches))
            else:
                print_line("\n  ".join([f"epoch {epoch}, step {step}", *listing.origins(batches)]))
    if step is not None and step >= most:
        raise UserError(f"--step: steps run from 0 to {most - 1:,}, but it is {step:,}.")


def _show_replayed(
    replay: Replay, epochs: Sequence[int], digests: Mapping[int, str], plot: Path | None, *, warn: bool
) -> None:
    population, first = replay.population, replay.order(0)
    audited = replay.examples is not None or len(population) <= MOST_OF_A_RANGE

    def rows() -> Iterator[Row]:
        found = None
        for epoch in epochs:
            if not audited:
                yield epoch, replay.cells(epoch, 0, replay.order(epoch).steps * first.width).codes, None
                continue
            found = replay.audit(epoch, found)
            if digests:
                replay.verify(epoch, digests[epoch], found.digest)
            yield epoch, found.strip, found.audit

    source = SourceOrder.of(population, first.width, first.steps)
    _introduce(source)
    if len(population) <= MOST_LISTED:
        listing = Listing(replay)
        for epoch in epochs:
            print_line(f"{f'epoch {epoch}':<9} {' '.join(listing.bracketed(replay.batches(epoch)))}")
        print_line()
    _show(source, rows(), plot, audited=audited, warn=warn)
    if not audited:
        print_line(f"\nA range of over {MOST_OF_A_RANGE:,} is not audited.")
    if digests:
        print_line("\nVerified: each epoch matches the digest that the run recorded.")


def _show_logged(history: History, digests: Mapping[int, str], plot: Path | None) -> None:
    if history.source:
        _introduce(history.source)
        logged = sorted(history.epochs.keys() & digests.keys())
        rows = [(epoch, history.epochs[epoch].strip, history.epochs[epoch].audit) for epoch in logged]
        _show(history.source, rows, plot, audited=True, warn=True)
        print_line("\nThis is the overview that the run logged.")


def _introduce(source: SourceOrder) -> None:
    print_line(f"{source.examples:,} examples in batches of {source.batch_size:,}; shuffle: {source.shuffle}")
    for name, note in zip(source.mix or (), source.mix_notes or (), strict=True):
        print_line(f"  {printable(name, 80)}: {note}")
    print_line()


def _show(source: SourceOrder, rows: Iterable[Row], plot: Path | None, *, audited: bool, warn: bool) -> None:
    chart = Chart(source.names, ordered=source.regression)
    chart.source(source.strip, audited=audited)
    strips, audits = {}, {}
    for epoch, strip, audit in rows:
        chart.epoch(epoch, strip, audit)
        strips[epoch] = strip
        if audit and warn:
            audits[epoch] = audit
    print_line()
    chart.legend()
    if audited:
        print_line("A full shuffle scores about 1.00 for mixing and both distances; 0.00 is unmixed, or unmoved.")
    if audits:
        print_line("\n" + judge_run(audits, source.shuffle, source.buffer_size).text)
    if plot:
        with atomic_write(plot) as scratch:
            scratch.write_bytes(source.image().png(strips))
        print_line(f"\nWrote {plot}")


@contextmanager
def _until_the_reader_leaves() -> Iterator[None]:
    """End quietly when the output is piped into something like `head`."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more at exit.
