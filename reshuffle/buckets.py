"""Paths in object storage, through fsspec. Credentials are the provider's library's business, and never pass here."""

import errno
import io
import logging
import os
import posixpath
import re
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path, PosixPath
from typing import Any, NoReturn, Self, TypeVar

from reshuffle.errors import UserError
from reshuffle.files import absolute

T = TypeVar("T")
log = logging.getLogger(__name__)

REQUESTS = 8
"""How many are under way at once."""
PATIENCE = 120
"""For how many seconds a request is tried again, once its bucket has been seen to answer."""
_EXTRAS = {"s3": "s3", "gs": "gcs", "gcs": "gcs", "memory": ""}
_URL = re.compile(r"([a-z][a-z0-9+]+):/+([^/]*)(.*)", re.DOTALL | re.IGNORECASE)  # a Path has lost one of the slashes
_BUFFER_BYTES = 4 << 20
_answering: dict[tuple[str, ...], bool] = {}
"""The buckets that have answered, and whether each still does."""


def local_or_url(path: str | Path, folder: Path = Path()) -> Path:
    """Return what a user means by `path` in `folder`, where it may be a URL."""
    if not (found := _URL.fullmatch(str(path))):
        return absolute(path, folder)
    protocol, bucket, key = found[1].lower(), found[2], found[3]
    if protocol == "file":
        return absolute(f"/{bucket}{key}")
    # No message repeats the URL, which may hold a secret.
    if protocol not in _EXTRAS:
        raise UserError(f"{protocol}:// URLs cannot be read. Give a local path, or one in s3:// or gs://.")
    if not re.fullmatch(r"[\w.-]+", bucket) or re.search(r"\?.*=", key):
        raise UserError(
            f"A URL must have the form {protocol}://BUCKET/PATH. Keys and endpoints belong in the environment."
        )
    return Url(f"{protocol}:", bucket, key.lstrip("/"))


def local_only(path: str | os.PathLike[str], name: str) -> Path:
    """Return a path to write to. A URL would become a local folder called `s3:`, and be lost with the machine."""
    if _URL.match(os.fspath(path)):
        raise UserError(f"{name}: must be on a local or mounted disk. Only data and records may lie in a bucket.")
    return Path(path)


def threads_for(path: Path) -> int:
    """Return how many threads should share many small reads like that of `path`. On a disk, they only slow it."""
    return REQUESTS if isinstance(path, Url) else 0


class Url(PosixPath):
    """A path whose first two parts are the protocol and the bucket. It is never taken for a local one.

    Its methods raise FileNotFoundError for what is not there, and UserError for anything else.
    """

    def __str__(self) -> str:
        return re.sub(r"^(\w+):/", r"\1://", super().__str__())

    def __fspath__(self) -> NoReturn:
        raise TypeError(f"{self} is not a local path")

    def info(self) -> dict[str, Any]:  # type: ignore[override,unused-ignore]
        return self._request(lambda files, name: dict(files.info(name)))

    def exists(self, **_: Any) -> bool:
        return self._type() is not None

    def is_file(self, **_: Any) -> bool:
        return self._type() == "file"

    def is_dir(self, **_: Any) -> bool:
        return self._type() == "directory"

    def listing(self) -> list[tuple[Self, dict[str, Any]]]:
        """Return each entry of this folder with its `info`, however many pages that takes."""

        def below(files: Any, name: str) -> list[Any]:  # some programs mark a folder with an empty object of its name
            return [x for x in files.ls(name, detail=True) if x["name"].strip("/") != name.strip("/")]

        return [(self / posixpath.basename(info["name"].rstrip("/")), info) for info in self._request(below)]

    def iterdir(self) -> Iterator[Self]:  # type: ignore[override,unused-ignore]
        yield from (url for url, _ in self.listing())

    def read_bytes(self, start: int | None = None, stop: int | None = None) -> bytes:
        if stop is not None and stop <= (start or 0):  # HTTP has no empty range
            return b""
        return self._request(lambda files, name: bytes(files.cat_file(name, start=start, end=stop)))

    def open(self, mode: str = "rb", buffering: int = -1, *_: Any, **__: Any) -> Any:
        assert mode == "rb", "objects are written whole"
        return io.BufferedReader(_Ranges(self), _BUFFER_BYTES) if buffering else _Ranges(self)

    def write_bytes(self, data: Any) -> int:
        """Readers see the old object or the whole new one."""
        self._request(lambda files, name: files.pipe_file(name, data))
        return len(data)

    def upload(self, local: Path) -> None:
        self._request(lambda files, name: files.put_file(str(local), name))

    def copy_from(self, other: Self) -> None:
        """Nothing is downloaded."""
        self._request(lambda files, name: files.cp_file(other._name, name))

    def unlink(self, missing_ok: bool = True) -> None:
        self._request(lambda files, name: files.rm_file(name))

    def mkdir(self, *_: Any, **__: Any) -> None:
        """A bucket has no folders to make, but must be there itself."""
        if not Url(*self.parts[:2]).exists() and self.parts[0] != "memory:":
            raise UserError(f"{self}: there is no bucket {self.parts[1]}. Check its name, and the endpoint.")

    def _type(self) -> str | None:
        try:
            return str(self.info()["type"])
        except FileNotFoundError:
            return None

    @property
    def _name(self) -> str:
        """What fsspec calls it. No `..` leads out of the bucket."""
        if len(self.parts) < 2 or self.parts[0].removesuffix(":") not in _EXTRAS:
            raise FileNotFoundError(2, "no such object", str(self))
        return (self.parts[1] + posixpath.normpath("/" + "/".join(self.parts[2:]))).rstrip("/")

    def _request(self, call: Callable[[Any, str], T]) -> T:
        """No message quotes the provider's, which can name a key."""
        name, files = self._name, _filesystem(self.parts[0].removesuffix(":"))
        bucket, began, pause = self.parts[:2], time.monotonic(), 0.25
        while True:
            try:
                result = call(files, name)
            except FileNotFoundError as error:
                traceback.clear_frames(error.__traceback__)  # a cycle through them would keep the caller's store open
                raise FileNotFoundError(2, "no such object", str(self)) from None
            except Exception as error:  # each provider's library has types of its own
                kind = type(error).__name__
                if isinstance(error, PermissionError) or re.search("Credential|Token|Refresh|Profile", kind):
                    raise Denied(
                        f"{self}: access is denied ({kind}). Check the credentials, and what they allow."
                    ) from None
                if getattr(error, "errno", None) == errno.EINVAL:
                    raise UserError(f"{self}: the request was refused. The object may have changed.") from None
                if bucket not in _answering or time.monotonic() > began + PATIENCE:
                    raise UserError(
                        f"{self}: cannot be reached ({kind}). Check the network and the endpoint, and start again."
                    ) from None
                if pause == 1 and _answering[bucket]:
                    _answering[bucket] = False
                    log.warning("Note: %s does not answer. Trying again for up to %d s.", Url(*bucket), PATIENCE)
                time.sleep(pause)
                pause = min(2 * pause, 8)
            else:
                _answering[bucket] = True
                return result


class Denied(UserError):
    """The credentials are missing or wrong, or do not allow this."""


class _Ranges(io.RawIOBase):
    """An object as a file. Each read is a request of its own, and so can be tried again."""

    def __init__(self, url: Url) -> None:
        self._url, self._size, self._position = url, url.info()["size"], 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return int(self._position)

    def readinto(self, buffer: Any) -> int:
        raw = self._url.read_bytes(self._position, min(self._position + len(buffer), self._size))
        buffer[: len(raw)] = raw
        self._position += len(raw)
        return len(raw)


def _filesystem(protocol: str) -> Any:
    import fsspec

    try:
        return fsspec.filesystem(protocol, use_listings_cache=False)
    except ImportError:
        raise UserError(
            f'{protocol}:// needs an extra. Run pip install ".[{_EXTRAS[protocol]}]" in the checkout.'
        ) from None
