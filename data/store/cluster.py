"""A Dask cluster, as an executor."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from importlib.metadata import version

from reshuffle.errors import UserError

WAIT_SECONDS = 30


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """Yield an executor on the workers of the scheduler at `address`. Dask runs a lost worker's tasks again."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise UserError('--scheduler: needs Dask. Run pip install ".[cluster]" in the checkout.') from None
    try:
        client = Client(address, timeout=WAIT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise UserError(f"--scheduler: no Dask scheduler answers at {address}.") from None
    with client:
        try:
            client.wait_for_workers(1, WAIT_SECONDS)
        except TimeoutError:
            raise UserError(f"--scheduler: {address} has no worker. Start one with: dask worker {address}") from None
        for worker, theirs in client.run(version, "reshuffle", on_error="return").items():
            if theirs != version("reshuffle"):
                raise UserError(f"--scheduler: the worker {worker} does not have Reshuffle {version('reshuffle')}.")
        try:
            yield client.get_executor(pure=False)
        except KilledWorker:
            raise UserError("--scheduler: one part killed several workers in turn. Give them more memory.") from None
        except FileNotFoundError as error:
            raise UserError(
                f"{error.filename}: a worker cannot find it. Put the data and data.records_dir in a bucket, or on a "
                "disk that every worker has at the same path."
            ) from None
