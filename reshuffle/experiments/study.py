"""`study.json`: the trials of a search, which several processes can share and any can resume."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from reshuffle.errors import UserError
from reshuffle.files import write_atomically
from reshuffle.training.run_folder import differences


class Trial(BaseModel):
    number: int
    settings: dict[str, Any]
    state: Literal["running", "complete", "pruned", "diverged", "failed"] = "running"
    validation: dict[str, float | None] | None = None
    error: str | None = None
    cost: float | None = None
    """The monitored score, signed so that lower is better."""
    curve: list[float] = []
    """The lowest cost up to each epoch. With folds, of the first."""


class StudyRecord(BaseModel):
    """What `study.json` holds."""

    identity: dict[str, Any]
    """All that the trials' scores depend on, but for their own settings."""
    trials: list[Trial] = []
    tests: dict[int, dict[str, float | None]] = {}
    """By trial, the test scores of each that was the winner when a search ended."""


class Study:
    """A trial belongs to the process that holds its lock. The system frees the lock of one that is killed."""

    def __init__(self, folder: Path, identity: dict[str, Any]) -> None:
        self.folder, self._path, self._new = folder, folder / "study.json", StudyRecord(identity=identity)
        with self.editing() as record:
            if changes := differences(record.identity, identity):
                raise UserError(f"{folder}: holds a different search. Undo these changes, or use a new one.\n{changes}")

    def trial_path(self, number: int) -> Path:
        return self.folder / f"trial-{number}"

    @contextmanager
    def editing(self) -> Iterator[StudyRecord]:
        """Yield the record with other processes kept out, and save it afterwards."""
        with FileLock(self.folder / ".lock"):
            before = self._path.read_bytes() if self._path.exists() else None
            try:
                record = self._new if before is None else StudyRecord.model_validate_json(before)
            except ValidationError:
                raise UserError(f"{self._path}: is damaged. Restore it, or use a new --run-dir.") from None
            yield record
            if (after := record.model_dump_json().encode()) != before:
                write_atomically(self._path, after)

    @contextmanager
    def claiming(
        self, most: int, suggest: Callable[[list[Trial]], dict[str, Any]]
    ) -> Iterator[tuple[Trial | None, list[Trial]]]:
        """Yield a trial that no process is running, or None once `most` are taken; and all the trials so far.

        What the block writes into the trial is saved, unless it raises.
        """
        with ExitStack() as held:
            with self.editing() as record:
                trials = record.trials
                trial = next((x for x in trials if x.state == "running" and self._lock(x.number, held)), None)
                if trial is None and len(trials) < most:
                    trials.append(trial := Trial(number=len(trials), settings=suggest(trials)))
                    self._lock(trial.number, held)
            yield trial, trials
            if trial:
                with self.editing() as record:
                    record.trials[trial.number] = trial

    def _lock(self, number: int, held: ExitStack) -> bool:
        with suppress(Timeout):
            held.enter_context(FileLock(self.folder / ".locks" / str(number), timeout=0))
            return True
        return False
