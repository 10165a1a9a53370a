"""Ctrl-C and SIGTERM, put off until a checkpoint has been saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class StopRequest:
    signal: int | None = None


class Interrupted(KeyboardInterrupt):
    """Training was asked to stop, and has saved its place."""

    def __init__(self, number: int | None, place: str) -> None:
        super().__init__(f"Stopped and saved at {place}.")
        self.exit_code = 128 + (number or signal.SIGTERM)


@contextmanager
def deferring_signals() -> Iterator[StopRequest]:
    """Note the first signal instead of dying of it. A second Ctrl-C is not put off."""
    request = StopRequest()

    def note(number: int, _frame: object) -> None:
        if request.signal == number == signal.SIGINT:
            raise KeyboardInterrupt
        request.signal = number

    caught = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    # A handler that was not set from Python shows as None, and could not be put back.
    before = {number: signal.signal(number, note) for number in caught if signal.getsignal(number) is not None}
    try:
        yield request
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
