"""A file or folder behind any fsspec URL is a `Source`.

Filesystems differ in how far a version can be believed. An S3 ETag or an HDFS file id changes with
every write, and a timestamp only once its second has passed. Without either, a file is read twice.
"""

import posixpath
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

from .. import events
from ..config.locations import without_secrets
from ..errors import Error, InvalidInput, Unavailable, Unsupported, missing_extra
from ..formats.codec import Emit
from ..formats.files import file_entry
from ..local.hashing import hash_stream, stream_of
from ..local.staging import Staging
from ..model.manifest import FOLDER, MAX_ATTRIBUTES, Entry
from ..model.names import check_member_name
from ..posix.interrupts import interruptibly
from . import hdfs, web
from .walk import Moving

try:
    import fsspec
except ImportError as error:
    raise missing_extra("ingesting from a URL", "remote") from error

T = TypeVar("T")
Info = dict[str, Any]

_PIECE = 8 << 20
_TICK = 1.1  # seconds; HTTP dates, and the ETags that nginx makes of them, are whole seconds
_EXACT = ("fileId", "ETag", "etag", "generation", "sha", "Content-MD5", "Digest")
_TIMES = ("modificationTime", "Last-Modified", "mtime", "modify", "last_modified", "created")
_FIELDS = ("size", *_EXACT, *_TIMES)
_FLAT = ("s3", "gs", "gcs", "abfs", "zip")  # their `find` is one listing, which fails as a whole


class RemoteSource:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.location = without_secrets(url)
        # Only its hash is kept.
        self.identity = f"download {url} {options.get('endpoint_url', '')}"
        self._listing: dict[str, Info] = {}
        self._seen = False
        settings = {"skip_instance_cache": True, "use_listings_cache": False, **options}
        try:
            url, settings = web.prepared(url, settings)
            self._fs, self._path = fsspec.core.url_to_fs(url, **settings)
        except ImportError as error:
            raise Unsupported(f"cannot read {self.location}: {error}") from None
        except (ValueError, TypeError, OSError) as error:
            raise InvalidInput(
                f"cannot open {self.location} ({type(error).__name__})", advice="check its scheme"
            ) from None
        protocols = self._fs.protocol
        self._protocol = protocols if isinstance(protocols, str) else protocols[0]
        self._hdfs = hdfs.client_in(self._fs)
        self._is_http = self._protocol in ("http", "https")

    def _ask(self, request: Callable[[], T]) -> T:
        return interruptibly(lambda: self._answer(request))

    def _answer(self, request: Callable[[], T]) -> T:
        """Make a request, and replace its error, whose text may quote a signed URL."""
        try:
            return request()
        except (Error, Moving):
            raise
        except Exception as error:
            cause = web.cause_of(error)
            reply = getattr(cause, "response", None)
            status = getattr(cause, "status", None) or getattr(reply, "status_code", None)
            if isinstance(cause, FileNotFoundError) or status in (404, 410):
                raise FileNotFoundError(self.location) from None
            reason = f"HTTP {status}" if status else type(cause).__name__
            raise Unavailable(
                f"cannot read {self.location} ({reason})",
                advice="check the address and your access to it",
            ) from None

    def _info(self, path: str) -> Info | None:
        self._fs.invalidate_cache()
        try:
            return dict(self._ask(lambda: self._fs.info(path)))
        except FileNotFoundError:
            return None

    def marker(self, name: str) -> object:
        top = self._info(self._path)
        is_file = self._is_http or (top is not None and top["type"] != "directory")
        path = self._path.partition("?")[0] if self._is_http else self._path
        info = self._info(posixpath.join(posixpath.dirname(path) if is_file else path, name))
        # A marker is empty, so its ETag never changes. Its time does.
        return info and [str(info.get(field)) for field in (*_FIELDS, "LastModified")]

    def _list(self) -> dict[str, Info]:
        """Return what fsspec says of each file and empty folder, by member name."""
        top = self._info(self._path)
        if top is None:
            if self._seen:
                raise Moving("it was removed")
            raise InvalidInput(f"{self.location} does not exist", advice="check the address")
        self._seen = True
        if top["type"] != "directory":
            name = posixpath.basename(self._path.partition("?")[0])
            name = posixpath.basename(unquote(name)) if self._is_http else name
            return {name or "data": {**top, "name": self._path}}
        try:
            found = self._ask(self._find)
        except FileNotFoundError:
            raise Moving("a part of it was removed") from None
        start = len(self._path.strip("/"))
        listed = {
            path.strip("/")[start:].lstrip("/"): {**info, "name": path}
            for path, info in found.items()
        }
        parents = {posixpath.dirname(name) for name in listed}
        return {
            check_member_name(name): info
            for name, info in listed.items()
            if name and name not in parents
        }

    def _find(self) -> dict[str, Info]:
        """List every file and folder. fsspec's general `find` omits those it cannot list."""
        if self._protocol in _FLAT:
            return dict(self._fs.find(self._path, withdirs=True, detail=True))
        found: dict[str, Info] = {}
        folders = [self._path]
        while folders:
            folder = folders.pop()
            for info in self._fs.ls(folder, detail=True):
                if (path := info["name"]).strip("/") != folder.strip("/") and path not in found:
                    found[path] = info
                    folders += [path.rstrip("/")] if info["type"] == "directory" else []
        return found

    def versions(self) -> dict[str, str]:
        self._listing = self._list()
        return {name: _version(info) for name, info in self._listing.items()}

    def read(self, names: list[str], staging: Staging | None) -> Iterator[tuple[Entry, bool]]:
        files = {name: self._listing[name] for name in names if not _is_folder(self._listing[name])}
        if any(map(self._is_timed, files.values())):
            interruptibly(time.sleep, _TICK)
        events.begin("downloading", sum(info.get("size") or 0 for info in files.values()))
        try:
            for name in names:
                if info := files.get(name):
                    yield self._read(name, info, staging), _is_versioned(info)
                else:
                    yield Entry(name, FOLDER), True
        except FileNotFoundError:
            raise Moving("a part of it was removed") from None

    def _is_timed(self, info: Info) -> bool:
        exact = any(info.get(field) for field in _EXACT) and not self._is_http
        return _is_versioned(info) and not exact

    def _read(self, name: str, info: Info, staging: Staging | None) -> Entry:
        start = bytearray()  # enough for any .npy header

        def copy(emit: Emit) -> None:
            for piece in self._pieces(info):
                start.extend(piece[: MAX_ATTRIBUTES - len(start)])
                emit(piece)

        id, size = staging.add(copy) if staging else hash_stream(copy)
        if web.is_page_instead(name, info, start):
            raise Unavailable(
                f"{self.location} answered with a web page, such as a login page",
                advice="check your access, and that the address is that of the raw file",
            )
        if info.get("size") not in (None, size):
            raise Moving(f"{name!r} does not have the size it reports")
        if not _is_versioned(info) and hash_stream(stream_of(self._pieces(info)))[0] != id:
            raise Moving(f"{name!r} read differently the second time")
        if self._hdfs and "fileId" in info:
            path = info["name"]
            if self._ask(lambda: hdfs.is_under_construction(self._hdfs, path, size)):
                raise Moving(f"{name!r} is still being written")
        return file_entry(name, id, size, lambda count: bytes(start[:count]))

    def _pieces(self, info: Info) -> Generator[bytes, None, None]:
        options: dict[str, Any] = {"cache_type": "none"}
        if self._is_http:
            options = self._ask(lambda: web.reading_options(self._fs, info))
        with self._ask(lambda: self._fs.open(info["name"], "rb", **options)) as file:
            opened = self._ask(lambda: file.details) if self._protocol == "s3" else info
            if opened.get("ETag") != info.get("ETag"):
                raise Moving(f"{info['name']} was replaced")
            read = partial(hdfs.read, file) if self._hdfs else file.read
            while piece := self._ask(lambda: read(_PIECE)):
                yield piece


def _is_folder(info: Info) -> bool:
    return bool(info["type"] == "directory" or (info["name"].endswith("/") and info["size"] == 0))


def _is_versioned(info: Info) -> bool:
    return any(info.get(field) for field in (*_EXACT, *_TIMES))


def _version(info: Info) -> str:
    if _is_folder(info):
        return "folder"
    return ascii([str(info.get(field)) for field in _FIELDS])
