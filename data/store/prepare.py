"""Opens the store of a source: a map over the parts that are new, changed or damaged, and then a merge."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import suppress
from functools import reduce
from pathlib import Path

from pydantic import ValidationError

from reshuffle.buckets import Url, threads_for
from reshuffle.data.columns.image import SMALL_FILE
from reshuffle.data.columns.number import Numbers
from reshuffle.data.columns.schema import Schema, resolve
from reshuffle.data.columns.survey import Survey
from reshuffle.data.config import DataConfig
from reshuffle.data.hashing import derive_key
from reshuffle.data.sources import images, load_source, table, tfrecord
from reshuffle.data.sources.files import SourceFile
from reshuffle.data.sources.names import is_unnamed
from reshuffle.data.store.build import MOST_LISTED, SKIP_ADVICE, Builder, Built
from reshuffle.data.store.cache import Cache
from reshuffle.data.store.folder import is_writable, keep_only, link, locked, sizes_in
from reshuffle.data.store.manifest import MANIFEST, STORE_VERSION, Manifest, Part
from reshuffle.data.store.parts import SourcePart, cut_into_parts
from reshuffle.data.store.reader import Store
from reshuffle.data.store.segments import build_parts, segments_of
from reshuffle.data.threads import count_cores
from reshuffle.errors import UserError, listed

_SMALL_TABLE = 256 << 10  # reading one is mostly Python, which threads only slow down
# The keys that decide what a store holds. The split, the order, the seed and, but for a backbone, the model do not.
_SHAPING: dict[str, object] = {
    **dict.fromkeys(
        ("format", "label", "task", "weight", "features", "exclude", "categorical", "category_spelling"), True
    ),
    **dict.fromkeys(
        ("dates", "image", "text", "bad_rows", "header", "columns", "encoding", "separator", "decimal"), True
    ),
    **dict.fromkeys(("date_format", "image_size", "shapes", "dtypes", "file_order", "totals", "workbook"), True),
    "sequence": {"id", "time", "spacing", "known"},
    "split": {"group"},
}


def open_store(
    config: DataConfig,
    paths: Sequence[Path],
    reference: Schema | None = None,
    *,
    apart: Sequence[Path] = (),
    cache: Cache | None = None,
    executor: Executor | None = None,
) -> Store:
    """Return a whole store of the files at `paths`, under `config.records_dir`.

    With a `reference`, the files are read as those were that it came from. Files that `apart` leads to are left out,
    unless `paths` names them outright. Parts are built on `executor`, or else on this machine's cores. Processes that
    ask at once wait for one build or, in a bucket, each make the same.
    """
    cache = cache or Cache(config.cache_size)
    reference, notes = reference and reference.unfitted(), list[str]()
    sources = cut_into_parts(_find(config, paths, reference, apart, notes), images=config.format == "images")
    options = derive_key(STORE_VERSION, config.model_dump_json(include=_SHAPING), config.horizon > 0)  # type: ignore[arg-type]
    if backbone := config.backbone:
        options = derive_key(options, backbone.description.digest, backbone.frozen)
    stem = f"{config.format}-{options >> 32:08x}"
    folder = config.records_dir / f"{stem}{derive_key(*map(str, paths), reference.key if reference else 0) >> 32:08x}"

    def current() -> Store | None:
        for home, manifest in _stores(folder, stem, reference):
            if [part.key for part in manifest.parts] == [source.key for source in sources]:
                sizes = sizes_in(home)
                parts = [_still_good(*pair, home, sizes) for pair in zip(sources, manifest.parts, strict=True)]
                if all(parts):
                    restamped = manifest.model_copy(update={"parts": tuple(parts)})
                    if restamped != manifest and is_writable(home) and not isinstance(home, Url):
                        with locked(home):
                            restamped.write(home)
                    with suppress(FileNotFoundError):  # another process is rebuilding it
                        return Store(home, restamped, sources, config, notes, cache, built=0)
        return None

    if store := current():
        return store
    config.records_dir.mkdir(parents=True, exist_ok=True)
    before = Manifest.read(folder)
    with locked(folder):
        if Manifest.read(folder) != before and (store := current()):
            return store
        folder.mkdir(exist_ok=True)
        files = [file for source in sources for file in source.files]
        plain = config.format == "tfrecord" and tfrecord.allow_random_access(files)
        local = not any(isinstance(path, Url) for path in (folder, *paths))
        builder, where = (
            Builder(config, folder, reference, plain and local),
            files[0].path if len(files) == 1 else paths[0],
        )
        try:
            manifest, built = _build(builder, sources, stem, where, executor)
            manifest = manifest.model_copy(update={"plain_bytes": sum(file.size for file in files) * plain})
            manifest.write(folder)
        finally:
            _tidy(folder)
        return Store(folder, manifest, sources, config, notes, cache, built=built)


def _find(
    config: DataConfig, paths: Sequence[Path], reference: Schema | None, apart: Sequence[Path], notes: list[str]
) -> list[SourceFile]:
    source = load_source(config.format)
    noting = {"images": images.find, "table": table.find}.get(config.format)
    files = noting(paths, notes) if noting else source.find(paths)
    if config.file_order == "text":
        files.sort(key=lambda file: file.path.parts)
    if apart:
        held_out = {file.path for file in source.find(apart)} - set(paths)
        files = [file for file in files if file.path not in held_out] or files
    if config.format == "images" and (reference is None or reference.with_role("target")):
        return images.with_classes(files, notes, held_out=reference is not None)
    return files


def _stores(folder: Path, stem: str, reference: Schema | None) -> Iterator[tuple[Path, Manifest]]:
    """Yield the stores that may hold the source's shards: its own, then any made with the same options, as its own
    was before the files or the store were moved."""

    def homes() -> Iterator[Path]:
        yield folder
        with suppress(FileNotFoundError, NotADirectoryError):
            yield from sorted(x for x in folder.parent.iterdir() if x.name[:-8] == stem and x != folder)

    for home in homes():
        manifest = Manifest.read(home)
        if manifest and (reference.key if reference else 0) in (manifest.reference_key, manifest.contents.key):
            yield home, manifest


def _still_good(source: SourcePart, part: Part, folder: Path, sizes: Mapping[Path, int]) -> Part | None:
    """Return `part`, stamped afresh, if its source is unchanged and its shards are whole."""
    if (found := source.current(part)) is None:
        return None
    shards = tuple(shard.verified(folder, sizes) for shard in found.shards)
    return found.model_copy(update={"shards": shards}) if all(shards) else None


def _kept(builder: Builder, sources: Sequence[SourcePart], stem: str) -> tuple[dict[str, Built], Schema | None]:
    """Return the parts that need not be read again, linked into the builder's folder, and a schema that they had."""
    by_key, kept, schema = {source.key: source for source in sources}, dict[str, Built](), None
    for home, manifest in _stores(builder.folder, stem, builder.reference):
        sizes = sizes_in(home)
        for old in manifest.parts if manifest.in_place == builder.in_place else ():
            if old.key in by_key and old.key not in kept and (part := _still_good(by_key[old.key], old, home, sizes)):
                with suppress(OSError, ValidationError):
                    survey = Survey.model_validate_json(part.survey_path(home).read_bytes())
                    for path in part.paths(home) if home != builder.folder else ():
                        link(path, builder.folder / path.name)
                    shards = tuple(shard.stamped(builder.folder) for shard in part.shards)
                    kept[part.key], schema = (
                        Built(part.model_copy(update={"shards": shards}), survey),
                        manifest.contents,
                    )
    return kept, schema


def _build(
    builder: Builder, sources: Sequence[SourcePart], stem: str, where: Path, executor: Executor | None
) -> tuple[Manifest, int]:
    """Return the manifest, and how many parts were read. Each is written under a likely schema while it is surveyed,
    and again if all the surveys together decide on another."""
    config, reference = builder.config, builder.reference
    built, schema = _kept(builder, sources, stem)
    read: set[str] = set()

    def build(todo: list[SourcePart], schema: Schema | None) -> None:
        if executor:
            found = build_parts(executor, builder, todo, schema, 0)
        else:
            across, within = _threads(todo, config)
            with ThreadPoolExecutor(across) as pool:
                found = build_parts(pool, builder, todo, schema, within)
        built.update({each.part.key: each for each in found})
        read.update(each.part.key for each in found)

    def surveyed() -> Survey:
        surveys = (built[source.key].survey for source in sources if source.key in built)
        return reduce(lambda one, other: one.merged(other, where), surveys, Survey())

    if schema is None and len(sources) + len(segments_of(sources[0], config)) > 2:
        schema = builder.likely_schema(sources)
    build([source for source in sources if source.key not in built], schema)
    if not (survey := surveyed()).rows:
        raise UserError(f"{where}: holds no rows.")
    resolved = resolve(survey, config, where, reference)
    schema = resolved.schema
    build([x for x in sources if built[x.key].part.schema_key != schema.key and built[x.key].survey.rows], schema)
    parts = [built[source.key].part for source in sources]
    if failure := next(filter(None, (built[source.key].failure for source in sources)), None):
        raise failure
    _refuse_bad_rows(parts, sources[0].root, config, where)
    notes = []
    if ignored := sorted(
        name for name in survey.ignored if not is_unnamed(name) and not (reference or config.features)
    ):
        notes.append(f"Ignored the columns that the first file lacks: {listed(ignored)}.")
    if any("," in field.marks.values() for field in schema.fields if isinstance(field, Numbers)):
        notes.append("Numbers are read with a decimal comma.")
    manifest = Manifest(
        reference_key=reference.key if reference else 0,
        contents=schema,
        in_place=builder.in_place,
        parts=tuple(parts),
        left_out=resolved.left_out,
        notes=tuple(notes),
    )
    return manifest, len(read)


def _threads(sources: Sequence[SourcePart], config: DataConfig) -> tuple[int, int]:
    """Return how many parts to build at once, and on how many more threads each converts its batches."""
    files = [file for source in sources for file in source.files]
    small = SMALL_FILE if config.format == "images" else _SMALL_TABLE
    if sum(file.size for file in files) < small * len(files):
        return max(1, threads_for(files[0].path)), 0
    cores, tasks = count_cores(), sum(len(segments_of(source, config)) for source in sources)
    return (cores, 0) if tasks >= 2 * cores else (1, cores * (cores > 1))


def _refuse_bad_rows(parts: Sequence[Part], root: Path, config: DataConfig, where: Path) -> None:
    count = sum(len(part.skipped) for part in parts)
    if not count or (config.bad_rows == "skip" and any(part.shards for part in parts)):
        return
    problems = [
        problem if "://" in problem.partition(" ")[0] or problem[0] == "/" else f"{root}/{problem}"
        for part in parts
        for problem in part.problems
    ]
    noun, most = ("files", MOST_LISTED) if config.format == "images" else ("rows", MOST_LISTED if config.images else 5)
    advice = f" {SKIP_ADVICE.format(noun)}" * (config.bad_rows == "refuse")
    if count == 1:
        raise UserError(problems[0] + advice)
    lines = [*problems[:most], *[f"and {count - most:,} more"] * (count > most)]
    raise UserError("\n  ".join([f"{where}: {count:,} {noun} cannot be read.{advice}", *lines]))


def _tidy(folder: Path) -> None:
    """Remove what the manifest does not name. In a bucket, another machine may be reading or building that."""
    if not isinstance(folder, Url):
        manifest = Manifest.read(folder)
        named = {path for part in manifest.parts for path in part.paths(folder)} if manifest else None
        keep_only(set() if named is None else {folder / MANIFEST, *named}, folder)
