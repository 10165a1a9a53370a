"""`pandas.read_csv` alone, which writes nothing."""

import pandas as pd

from benchmarks.measuring import seconds


def csv_seconds(path: str) -> dict[str, float]:
    """Return the time of each of its two quick engines."""
    return {engine: seconds(lambda engine=engine: pd.read_csv(path, engine=engine)) for engine in ("c", "pyarrow")}  # type: ignore[misc]
