"""A file or folder behind any fsspec URL is a `Source`.

Filesystems differ in how far a version can be believed. An S3 ETag or an HDFS file id changes with
every write, and a time only once its tick has passed. A time that shows no seconds may have a tick
of a minute or a day, so it is no version. A file without a version is read twice, and every time.
"""

import posixpath
import re
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar
from urllib.parse import unquote

from .. import events
from ..config.locations import without_secrets
from ..errors import Error, InvalidInput, Unavailable, Unsupported, missing_extra
from ..formats.codecs import Emit
from ..formats.files import file_entry
from ..local.hashing import hash_stream, stream_of
from ..local.staging import Staging
from ..model.manifest import FOLDER, MAX_ATTRIBUTES, Entry
from ..posix.interrupts import interruptibly
from . import hdfs, keys, web
from .listing import Moving

try:
    import fsspec
except ImportError as error:
    raise missing_extra("ingesting from a URL", "remote") from error

T = TypeVar("T")
Info = dict[str, Any]

_PIECE = 8 << 20
_TICK = 1.1  # seconds; HTTP dates, and the ETags that nginx makes of them, are whole seconds
_EVEN_TICK = 2.1  # FAT's times are even seconds
_EXACT = ("fileId", "ETag", "etag", "generation", "sha", "Content-MD5", "Digest")
_TIMES = ("modificationTime", "Last-Modified", "mtime", "modify", "last_modified")
_FIELDS = ("size", *_EXACT, *_TIMES, "created")
_SECONDS = re.compile(r"(?:(?<![\d:+-])\d\d?:\d\d:|^\d{12})(\d\d(?:\.\d+)?)")  # 12:00:SS, or FTP's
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
            self._require_no_keys_below()
            name = posixpath.basename(self._path.partition("?")[0])
            name = posixpath.basename(unquote(name)) if self._is_http else name
            return {name or "data": {**top, "name": self._path}}
        try:
            found = {path: {**info, "name": path} for path, info in self._ask(self._find).items()}
        except FileNotFoundError:
            raise Moving("a part of it was removed") from None
        paths = ((path, _is_folder(info)) for path, info in found.items())
        members = keys.members(self.location, self._path, paths)
        return {name: found[path] for name, path in members.items()}

    def _require_no_keys_below(self) -> None:
        """In a bucket, the source's own name may be that of a file and of a folder."""
        if self._protocol in _FLAT:
            with suppress(Unavailable, FileNotFoundError):  # one may read, and yet not list
                for path in self._ask(self._find):
                    if path.startswith(f"{self._path}/") and path != f"{self._path}/":
                        raise keys.clash(self.location, self._path, path)

    def _find(self) -> dict[str, Info]:
        """List every file and folder. fsspec's general `find` omits those it cannot list."""
        if self._protocol in _FLAT:
            # s3fs makes folders up, and each would hide an object of its name.
            return dict(self._fs.find(self._path, withdirs=self._protocol != "s3", detail=True))
        found: dict[str, Info] = {}
        folders = [self._path]
        while folders:
            folder = folders.pop()
            for info in self._fs.ls(folder, detail=True):
                if (path := info["name"]) in found and _is_folder(found[path]) != _is_folder(info):
                    raise keys.clash(self.location, path, f"{path}/")
                if path.strip("/") != folder.strip("/") and path not in found:
                    found[path] = info
                    folders += [path.rstrip("/")] if info["type"] == "directory" else []
        # In a tar, a file hides the folder of its name from `ls`.
        for path, info in (getattr(self._fs, "dir_cache", None) or {}).items():
            if (folder := path.rpartition("/")[0]) in found and not _is_folder(found[folder]):
                raise keys.clash(self.location, folder, info["name"])
        return found

    def versions(self) -> dict[str, str]:
        self._listing = self._list()
        return {name: _version(info) for name, info in self._listing.items()}

    def read(self, names: list[str], staging: Staging | None) -> Iterator[tuple[Entry, bool]]:
        files = {name: self._listing[name] for name in names if not _is_folder(self._listing[name])}
        if tick := max(map(self._tick, files.values()), default=0):
            interruptibly(time.sleep, tick)
        events.begin("downloading", sum(info.get("size") or 0 for info in files.values()))
        unversioned = []
        try:
            for name in names:
                if info := files.get(name):
                    entry, lasts = self._read(name, info, staging), _is_versioned(info)
                    unversioned += [] if lasts else [entry]
                    yield entry, lasts
                else:
                    yield Entry(name, FOLDER), True
            # Only after all the first reads, so that there was a moment when each file was so.
            for entry in unversioned:
                if hash_stream(stream_of(self._pieces(files[entry.name])))[0] != entry.id:
                    raise Moving(f"{entry.name!r} read differently the second time")
        except FileNotFoundError:
            raise Moving("a part of it was removed") from None

    def _tick(self, info: Info) -> float:
        """Return how long a write to this file may still leave its version as it is."""
        if not _is_versioned(info) or (_is_exact(info) and not self._is_http):
            return 0
        return _TICK if self._is_http or _seconds(info) % 2 else _EVEN_TICK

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


def _is_exact(info: Info) -> bool:
    return any(info.get(field) for field in _EXACT)


def _seconds(info: Info) -> float:
    """Return the seconds past the minute of a file's last write, or 0 if its time shows none."""
    when = next(filter(None, map(info.get, _TIMES)), "")
    if isinstance(when, int | float):  # a whole minute in any smaller unit divides by 60 too
        return when % 60
    return float(match[1]) if (match := _SECONDS.search(str(when))) else 0


def _is_versioned(info: Info) -> bool:
    return _is_exact(info) or bool(_seconds(info))


def _version(info: Info) -> str:
    if _is_folder(info):
        return "folder"
    fields = ascii([str(info.get(field)) for field in _FIELDS])
    return fields if _is_versioned(info) else f"unsure {fields}"  # which is in no memo
