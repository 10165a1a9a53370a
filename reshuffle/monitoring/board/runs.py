"""The runs under TensorBoard's folder, as the Order tab asks about them."""

import os
import re
from dataclasses import asdict
from pathlib import Path
from threading import Lock
from time import monotonic
from typing import TYPE_CHECKING, Any

import numpy as np

from reshuffle.data.hashing import derive_key
from reshuffle.errors import UserError
from reshuffle.monitoring.audit.palette import palette
from reshuffle.monitoring.board.events import PATTERN
from reshuffle.monitoring.board.history import History, pack

if TYPE_CHECKING:
    from reshuffle.monitoring.audit.replay import Replay

_RETRY_SECONDS = 10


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


class Run:
    """The overview comes from a run's logs alone, and detail from its data. Its model is never loaded."""

    def __init__(self, folder: Path) -> None:
        self._history = History(folder)
        self._logs_lock, self._data_lock = Lock(), Lock()
        self._replay: Replay | None = None
        self._failure: tuple[float, str] | None = None
        self._verified: set[tuple[int, str]] = set()

    def overview(self, known: str) -> dict[str, Any]:
        """Return every epoch's strip and audit, or only the version where it is the one `known`."""
        with self._logs_lock:
            self._history.refresh()
            source, epochs = self._history.source, sorted(self._history.epochs.items())
        version = f"{derive_key(*(record.digest for _, record in epochs)):x}"
        if version == known or source is None:
            return {"version": version}
        rows = [
            {
                "epoch": epoch,
                "digest": record.digest,
                "slots": record.steps * source.batch_size,
                "strip": pack(record.strip),
                "audit": {**asdict(record.audit), "coverage": record.audit.coverage()},
            }
            for epoch, record in epochs
        ]
        colours = palette(len(source.names), ordered=source.regression)
        return {
            "version": version,
            "source": {**vars(source), "strip": pack(source.strip)},
            "colours": ["#" + colour.tobytes().hex() for colour in colours],
            "epochs": rows,
        }

    def cells(self, epoch: int | None, start: int, stop: int) -> dict[str, Any]:
        """Return a part of an epoch, or of the source, recomputed and checked against what was fed."""
        with self._logs_lock:
            source, records = self._history.source, dict(self._history.epochs)
        if source is None or not records or (epoch is not None and epoch not in records):
            raise UserError(f"Epoch {epoch or 0} has not been logged.")
        slots = source.slots if epoch is None else records[epoch].steps * source.batch_size
        if not 0 <= start < stop <= slots:
            raise UserError(f"Slots run from 0 to {slots:,}, but {start:,} to {stop:,} were asked for.")
        with self._data_lock:
            proof = min(records) if epoch is None else epoch
            replay = self._verified_replay(proof, records[proof].digest)
            cells = replay.cells(epoch, start, stop)
        values = np.where(np.isnan(cells.labels), "", cells.labels.astype(str)) if source.regression else None
        return {
            "strip": pack(cells.codes),
            "positions": cells.positions.ravel().tolist(),
            "ids": cells.ids.ravel().tolist(),
            "values": None if values is None else values.ravel().tolist(),
        }

    def _verified_replay(self, epoch: int, digest: str) -> "Replay":
        # Every TensorBoard imports this file as it starts, and most never need the data module.
        from reshuffle.monitoring.audit.replay import Replay
        from reshuffle.training.run_folder import RunFolder

        if self._failure and monotonic() < self._failure[0]:
            raise UserError(self._failure[1])
        try:
            if self._replay is None:
                self._replay = Replay.of_split(RunFolder(self._history.folder.parent).open_data())
                self._verified.clear()
            if (epoch, digest) not in self._verified:
                self._replay.verify(epoch, digest)
                self._verified.add((epoch, digest))
        except (UserError, OSError) as error:
            # The data may come back, or the folder may hold a new run by now.
            self._replay, self._failure = None, (monotonic() + _RETRY_SECONDS, str(error))
            raise UserError(str(error)) from None
        return self._replay
