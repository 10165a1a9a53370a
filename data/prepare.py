"""Opens the store of a source, building it first where it is absent, stale or damaged."""

import json
import logging
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from pydantic import ValidationError

from reshuffle.data.config import DataConfig
from reshuffle.data.hashing import derive_key
from reshuffle.data.schema import Schema
from reshuffle.data.sources import Request, load_source
from reshuffle.data.store import MANIFEST, STORE_VERSION, Manifest, Store, StoreWriter, checksum
from reshuffle.errors import UserError
from reshuffle.files import atomic_write

log = logging.getLogger(__name__)

# The keys that decide what a store holds. The split, the order, the seed and the model do not.
_SHAPING = {
    *("format", "label", "task", "features", "categorical", "text", "header", "columns", "encoding"),
    *("separator", "decimal", "date_format", "image_size", "shapes", "dtypes"),
}


def open_store(
    config: DataConfig, paths: Sequence[Path], like: Schema | None = None, *, labelled: bool = True
) -> Store:
    """Return a whole, verified store of the files at `paths`, under `config.records_dir`.

    Processes that ask at once wait for one build. See `Request` for `like` and `labelled`.
    """
    source = load_source(config.format)
    files = source.find(paths, config)
    if like is None and (held_out := [*(config.validation_path or ()), *(config.test_path or ())]):
        # A folder or glob may take in the held-out files. One that is named outright is meant.
        apart = set(source.find(held_out, config)) - set(paths)
        files = [file for file in files if file not in apart] or files
    request = Request(config, tuple(paths), tuple(files), like, labelled)
    roles = {role: column for role, column in config.key_columns.items() if like is None or role != "group"}
    options = [config.model_dump_json(include=_SHAPING), json.dumps(roles), config.sequence is None]
    key = derive_key(STORE_VERSION, *map(str, [*paths, *options, config.horizon > 0, labelled, like is None]))
    folder = config.records_dir / f"{config.format}-{key:016x}"
    digest = _sources_digest(files, like)
    config.records_dir.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if manifest := _sound_manifest(folder, digest):
            return Store(folder, manifest, reused=True)
        if folder.exists():
            (folder / MANIFEST).unlink(missing_ok=True)
            shutil.rmtree(folder)
        folder.mkdir()
        writer = StoreWriter(folder)
        try:
            manifest = writer.finish(source.read(request, writer), digest)
            if not any(file.rows for file in manifest.files):
                raise UserError(f"{paths[0]}: holds no rows.")
            if not manifest.contents.fields:
                reasons = "".join(f" {name}: {why}." for name, why in manifest.contents.left_out.items())
                raise UserError(f"{paths[0]}: no column is left to learn from.{reasons} See data.features.")
            if _sources_digest(files, like) != digest:
                raise UserError(f"{paths[0]}: changed while it was being read. Try again when it is whole.")
        except BaseException:
            with suppress(OSError):
                writer.flush()
            shutil.rmtree(folder)
            raise
        with atomic_write(folder / MANIFEST) as scratch:
            scratch.write_text(manifest.model_dump_json(), encoding="utf-8")
        return Store(folder, manifest, reused=False)


def _sources_digest(files: Sequence[Path], like: Schema | None) -> str:
    # The change time catches an edit that keeps the size and restores the modification time.
    stats = ((path, path.stat()) for path in files)
    parts = [f"{path} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}" for path, stat in stats]
    spelled = json.dumps([parts, like and like.model_dump(mode="json", exclude={"notes"})])
    return f"{derive_key(spelled):016x}"


def _sound_manifest(folder: Path, sources_digest: str) -> Manifest | None:
    """Return the manifest of a store that is finished, current and undamaged."""
    try:
        manifest = Manifest.model_validate_json((folder / MANIFEST).read_bytes())
    except (FileNotFoundError, ValidationError):
        return None
    if manifest.sources_digest != sources_digest or manifest.sealed().seal != manifest.seal:
        return None
    for name, expected in manifest.checksums.items():
        if not (folder / name).exists() or checksum(folder / name) != expected:
            log.warning("%s is damaged or gone, so the records are being rebuilt.", folder / name)
            return None
    return manifest
