"""One version of a file or folder behind any fsspec URL.

The method is the local one: list, read, list again. What differs is how far a listing's version
can be believed. An S3 ETag or an HDFS file id changes with every write; a timestamp only once
its second has passed; and without either, all we can do is read twice.
"""

from __future__ import annotations

import posixpath
import re
import time
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from .. import events
from ..errors import Error, InvalidInput, Unavailable, Unsupported, missing_extra
from ..formats.codec import Emit
from ..formats.files import file_entry
from ..local.hashing import hash_stream, stream_of
from ..model.manifest import FOLDER, MAX_ATTRIBUTES, Entry, Manifest
from ..model.names import check_member_name
from .memos import Memo
from .walk import Moving

try:
    import fsspec
except ImportError as error:
    raise missing_extra("ingesting from a URL", "remote") from error

if TYPE_CHECKING:
    from ..local.staging import Staging

Info = dict[str, Any]

_PIECE = 8 << 20
_TICK = 1.1  # seconds; HTTP dates, and the ETags that nginx makes of them, are whole seconds
_EXACT = ("fileId", "ETag", "etag", "generation", "sha", "Content-MD5", "Digest")
_TIMES = ("modificationTime", "Last-Modified", "mtime", "modify", "last_modified", "created")


def _without_secrets(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@|\?.*", "", url)


class Remote:
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.root = _without_secrets(url)
        self.identity = f"ingest {url} {options.get('endpoint_url', '')}"  # kept only as a hash
        self.memo: Memo | None = None
        self._seen = False
        settings = {"skip_instance_cache": True, "use_listings_cache": False, **options}
        try:
            self._fs, self._path = fsspec.core.url_to_fs(url, **settings)
        except ImportError as error:
            raise Unsupported(f"cannot read {self.root}: {error}") from None
        except (ValueError, TypeError, OSError) as error:
            raise InvalidInput(
                f"cannot open {self.root} ({type(error).__name__})", advice="check its scheme"
            ) from None
        protocols = self._fs.protocol
        self._protocol = protocols if isinstance(protocols, str) else protocols[0]
        self._is_http = self._protocol in ("http", "https")

    @contextmanager
    def _asking(self) -> Iterator[None]:
        """Each filesystem has its own errors, and their text may quote a signed URL."""
        try:
            yield
        except (Error, Moving):
            raise
        except Exception as error:
            cause = error.__cause__ if self._is_http and error.__cause__ else error
            status = getattr(cause, "status", None)
            if isinstance(cause, FileNotFoundError) or status in (404, 410):
                raise FileNotFoundError(self.root) from None
            reason = f"HTTP {status}" if status else type(cause).__name__
            raise Unavailable(
                f"cannot read {self.root} ({reason})",
                advice="check the address and your access to it",
            ) from None

    def _info(self, path: str) -> Info | None:
        self._fs.invalidate_cache()
        try:
            with self._asking():
                return dict(self._fs.info(path))
        except FileNotFoundError:
            return None

    def marker(self, name: str) -> object:
        top = self._info(self._path)
        is_file = self._is_http or (top is not None and top["type"] != "directory")
        info = self._info(
            posixpath.join(posixpath.dirname(self._path) if is_file else self._path, name)
        )
        # A marker is empty, so its ETag never changes. Its time does.
        return info and (_version(info), str(info.get("LastModified")))

    def _list(self) -> dict[str, Info]:
        """By member name. A folder is listed only if it is empty."""
        top = self._info(self._path)
        if top is None:
            if self._seen:
                raise Moving("it was removed")
            raise InvalidInput(f"{self.root} does not exist", advice="check the address")
        self._seen = True
        if top["type"] != "directory":
            name = posixpath.basename(self._path.partition("?")[0])
            name = posixpath.basename(unquote(name)) if self._is_http else name
            return {name or "data": {**top, "name": self._path}}
        try:
            with self._asking():
                found = self._fs.find(self._path, withdirs=True, detail=True)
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

    def read(self, staging: Staging | None) -> Manifest:
        listing = self._list()
        versions = _versions(listing)
        entries = {name: Entry(name, FOLDER) for name, info in listing.items() if _is_folder(info)}
        for name, version in versions.items() if self.memo else ():
            if self.memo and name not in entries and (entry := self.memo.recall(name, version)):
                entries[name] = entry
        if staging:
            lacking = staging.lacking({e.id: e.size for e in entries.values() if e.kind != FOLDER})
            entries = {name: entry for name, entry in entries.items() if entry.id not in lacking}
        unread = {name: info for name, info in listing.items() if name not in entries}
        if any(self._is_timed(info) for info in unread.values()):
            time.sleep(_TICK)
        events.begin("downloading", sum(info.get("size") or 0 for info in unread.values()))
        try:
            entries |= {name: self._read(name, info, staging) for name, info in unread.items()}
        except (Unavailable, InvalidInput, FileNotFoundError) as error:
            self._require_same(versions)  # the likeliest cause
            raise (
                Moving("a part of it was removed") if isinstance(error, OSError) else error
            ) from None
        self._require_same(versions)
        believed = {name: versions[name] for name, info in listing.items() if _is_versioned(info)}
        manifest = Manifest.of(entries.values())
        if unread or not self.memo or self.memo.manifest.id != manifest.id:
            self.memo = Memo(manifest, believed)
        return manifest

    def _is_timed(self, info: Info) -> bool:
        exact = any(info.get(field) for field in _EXACT) and not self._is_http
        return _is_versioned(info) and not exact

    def _require_same(self, before: dict[str, str]) -> None:
        if changed := set(before.items()) ^ set(_versions(self._list()).items()):
            raise Moving(f"{min(changed)[0]!r} was written to, added or removed")

    def _read(self, name: str, info: Info, staging: Staging | None) -> Entry:
        start = bytearray()  # enough for any .npy header

        def copy(emit: Emit) -> None:
            for piece in self._pieces(info):
                start.extend(
                    piece[: max(0, MAX_ATTRIBUTES - len(start))] if name.endswith(".npy") else b""
                )
                emit(piece)

        id, size = staging.add(copy) if staging else hash_stream(copy)
        if info.get("size") not in (None, size):
            raise Moving(f"{name!r} does not have the size it reports")
        if not _is_versioned(info) and hash_stream(stream_of(self._pieces(info)))[0] != id:
            raise Moving(f"{name!r} read differently the second time")
        if "fileId" in info and self._protocol == "webhdfs":
            self._require_closed(name, info)
        return file_entry(name, id, size, lambda count: bytes(start[:count]))

    def _pieces(self, info: Info) -> Generator[bytes, None, None]:
        # HTTP in one request, which a server answers from one open file. s3fs sends If-Match.
        options = {"block_size": 0} if self._is_http else {"cache_type": "none"}
        with self._asking(), self._fs.open(info["name"], "rb", **options) as file:
            if self._protocol == "s3" and file.details.get("ETag") != info.get("ETag"):
                raise Moving(f"{info['name']} was replaced")
            while piece := file.read(_PIECE):
                yield piece

    def _require_closed(self, name: str, info: Info) -> None:
        """HDFS reports only the complete blocks of a file under construction, but serves more.

        fsspec's files stop at the reported length, so this is a request of our own.
        """
        with self._asking():
            more = self._fs._call("OPEN", path=info["name"], offset=info["size"], length=1).content
        if more:
            raise Moving(f"{name!r} is still being written")


def _is_folder(info: Info) -> bool:
    return bool(info["type"] == "directory" or (info["name"].endswith("/") and info["size"] == 0))


def _is_versioned(info: Info) -> bool:
    return any(info.get(field) for field in (*_EXACT, *_TIMES))


def _version(info: Info) -> str:
    return ascii([str(info.get(field)) for field in ("size", *_EXACT, *_TIMES)])


def _versions(listing: dict[str, Info]) -> dict[str, str]:
    return {name: "" if _is_folder(info) else _version(info) for name, info in listing.items()}
