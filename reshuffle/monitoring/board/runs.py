"""The runs under TensorBoard's folder, as the Order tab asks about them."""

import os
import re
from pathlib import Path
from threading import Lock
from time import monotonic
from typing import TYPE_CHECKING, Any

from reshuffle.data.hashing import derive_key
from reshuffle.errors import UserError
from reshuffle.monitoring.audit.palette import Colours, mix_palette, palette
from reshuffle.monitoring.audit.strips import Strip
from reshuffle.monitoring.audit.verdict import judge_run
from reshuffle.monitoring.board.events import PATTERN
from reshuffle.monitoring.board.history import EpochRecord, History, SourceOrder, pack

if TYPE_CHECKING:
    from reshuffle.monitoring.audit.replay import Replay

_FRESH_SECONDS = 1


def find_runs(logdir: str, logdir_spec: str = "") -> dict[str, Path]:
    """Return each run's `tensorboard` folder by the run's name, for TensorBoard's flags of those names."""
    roots = [("", logdir)]
    if logdir_spec:
        named = (re.fullmatch(r"(?:([^:/\\]{2,}):(?!//))?(.*)", part) for part in logdir_spec.split(","))
        roots = [(match[1] or match[2], match[2]) for match in named if match]
    found, visited = {}, set()
    for prefix, root in roots:
        top = Path(root).expanduser().absolute()
        for place, folders, files in os.walk(top, followlinks=True):
            folder = Path(place)
            folders[:] = [name for name in folders if not name.startswith(".")]
            if folder.resolve() in visited:
                folders.clear()
            elif folder.name == "tensorboard" and any(Path(name).match(PATTERN) for name in files):
                name = Path(prefix, folder.relative_to(top).parent).as_posix()
                found[folder.parent.name if name == "." else name] = folder
            visited.add(folder.resolve())
    return found


def _strips(labels: Strip, sources: Strip | None) -> dict[str, Any]:
    return {"strip": pack(labels), "mix_strip": None if sources is None else pack(sources)}


def _css(colours: Colours) -> list[str]:
    return ["#" + colour.tobytes().hex() for colour in colours]


class Run:
    """The overview comes from a run's logs alone, and detail from its data.

    Only orders are computed: no model, loss, callback or transform of the run's is ever imported or called.
    """

    def __init__(self, folder: Path) -> None:
        self._history = History(folder)
        self._logs_lock, self._data_lock = Lock(), Lock()
        self._opened: Replay | str | None = None
        """The run's orders, or why they cannot be had."""
        self._expires = 0.0
        self._first_file = ""
        self._settings: object = None
        self._verified: set[tuple[int, str]] = set()

    def overview(self, known: str) -> dict[str, Any]:
        """Return every epoch's strip and audit, or only the version where it is the one `known`."""
        source, records, first_file = self._logs()
        if not known:  # The page was loaded anew.
            self._expires = 0
        version = f"{derive_key(first_file, *(record.digest for record in records.values())):x}"
        if version == known or source is None or not records:
            return {"version": version}
        rows = [
            {
                "epoch": epoch,
                "digest": record.digest,
                "slots": record.steps * source.batch_size,
                **_strips(record.strip, record.mix_strip),
                "audit": {**vars(record.audit), "coverage": record.audit.coverage()},
            }
            for epoch, record in records.items()
        ]
        audits = {epoch: record.audit for epoch, record in records.items()}
        return {
            "version": version,
            "source": {**vars(source), **_strips(source.strip, source.mix_strip), "log": first_file},
            "colours": _css(palette(len(source.names), ordered=source.regression)),
            "mix_colours": _css(mix_palette(len(source.mix or ()))),
            "epochs": rows,
            "verdict": vars(judge_run(audits, source.shuffle, source.buffer_size)),
        }

    def check_data(self) -> None:
        """Refuse data that is no longer the run's. It is not opened before some detail has been asked for."""
        if self._opened is not None:
            self.cells(None, 0, 1)

    def cells(self, epoch: int | None, start: int, stop: int, code: int | None = None) -> dict[str, Any]:
        """Return a part of an epoch, or of the source, recomputed and checked against what was fed.

        Its strip may be a sample. Its marks take in every example with the label `code`.
        """
        source, records, first_file = self._logs()
        if source is None or not records or (epoch is not None and epoch not in records):
            raise UserError(f"Epoch {epoch or 0} has not been logged.")
        slots = source.slots if epoch is None else records[epoch].steps * source.batch_size
        if not 0 <= start < stop <= slots:
            raise UserError(f"Slots run from 0 to {slots:,}, but {start:,} to {stop:,} were asked for.")
        with self._data_lock:
            replay = self._replay(first_file)
            proof = min(records) if epoch is None else epoch
            if (proof, records[proof].digest) not in self._verified:
                replay.verify(proof, records[proof].digest)
                self._verified.add((proof, records[proof].digest))
            cells = replay.cells(epoch, start, stop)
            marks = None if code is None else list(map(vars, replay.find(epoch, start, stop, code)))
        return {
            **_strips(cells.codes, cells.mix_codes),
            "positions": cells.positions.ravel().tolist(),
            "ids": cells.ids.ravel().tolist(),
            "values": [str(value).removesuffix(".0") for value in replay.population.values(cells.labels).flat]
            if source.regression
            else None,
            "marks": marks,
        }

    def _logs(self) -> tuple[SourceOrder | None, dict[int, EpochRecord], str]:
        with self._logs_lock:
            self._history.refresh()
            return self._history.source, dict(sorted(self._history.epochs.items())), self._history.first_file

    def _replay(self, first_file: str) -> "Replay":
        """Return the run's orders from its config and data as they are now, or were a moment ago."""
        # Every TensorBoard imports this file as it starts, and most never need the data module.
        from reshuffle.monitoring.audit.replay import Replay
        from reshuffle.training.run_folder import RunFolder

        if (began := monotonic()) > self._expires or first_file != self._first_file:
            try:
                data = RunFolder(self._history.folder.parent).open_data()
                self._opened, settings = Replay.of_split(data), (first_file, data.config, data.seed)
            except (UserError, OSError) as error:
                self._opened, settings = str(error), None
            if settings != self._settings:
                self._verified.clear()
            self._first_file, self._settings = first_file, settings
            # Data that is slow to open is looked at less often.
            self._expires = monotonic() + _FRESH_SECONDS + min(10 * (monotonic() - began), 30)
        if not isinstance(self._opened, Replay):
            raise UserError(self._opened)
        return self._opened
