"""What a file's name says about its contents."""

from pathlib import Path

COMPRESSORS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
"""The module that opens each."""
PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson", ".json")
WORKBOOKS = (".xlsx", ".xlsm")
OTHER_FORMATS = {
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), "Save it as .xlsx or CSV."),
    **dict.fromkeys((".npz", ".npy"), "Set data.format: arrays."),
    **dict.fromkeys((".tfrecord", ".tfrecords"), "Set data.format: tfrecord."),
    **dict.fromkeys((".jpg", ".jpeg", ".png"), "Set data.format: images."),
    ".zip": "Unpack it first.",
}
"""What to do about each."""
_DELIMITED = (".csv", ".tsv", ".tab", ".psv", ".txt", ".dat", ".data")


def suffix(path: Path) -> str:
    """Return the suffix before any compression's, in lower case."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSORS else path).suffix.lower()


def is_table(path: Path) -> bool:
    """Whether a file that was found in a folder is to be read."""
    about = path.name.lower().startswith(("readme.", "license.", "licence."))
    known = suffix(path) in (*_DELIMITED, *PARQUET, *JSON_LINES, *WORKBOOKS)
    return known and not about and suffix(path) != ".json"  # beside tables, that is metadata
