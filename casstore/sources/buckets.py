"""An object or a prefix in Cloud Storage or Azure Blob Storage is a `Source`.

Every read names the version that was listed, so a cut one can go on where it stopped.
"""

import posixpath
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import islice
from typing import TypeVar

from .. import events
from ..config.locations import without_secrets
from ..errors import InvalidInput, Unavailable
from ..formats.codecs import Emit
from ..formats.files import file_entry
from ..local.hashing import hash_stream
from ..local.staging import Staging
from ..model.file import File
from ..model.manifest import FOLDER, MAX_ATTRIBUTES, Entry
from ..posix.interrupts import interruptibly
from ..transport.accounts.base import Options
from ..transport.buckets import open_bucket
from ..transport.buckets.base import Listing, Stored
from ..transport.failures import Refused, Transient
from ..transport.patience import Patience, retry
from . import keys
from .listing import Moving

T = TypeVar("T")


class BucketSource:
    def __init__(self, url: str, options: Options) -> None:
        self.location = without_secrets(url)
        if self.location != url:
            raise InvalidInput(
                f"the URL of {self.location} must hold no credentials or query",
                advice="pass them as storage_options",
            )
        self._bucket, key = open_bucket(url, options)
        sys.audit("casstore.read", File(url, storage_options=options))  # for any build round this
        self._top = key.rstrip("/")
        self.identity = f"download {url} {self._bucket.endpoint}"
        self._listing: dict[str, Stored] = {}
        self._seen = False

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            raise Unavailable(
                f"cannot read {self.location} ({refusal})",
                advice=f"check the address and {self._bucket.to_check}",
            ) from None

    def _ask(self, request: Callable[[], T]) -> T:
        with self._asking():
            return retry(self.location, lambda: interruptibly(request), under_way=self._seen)

    def _head(self, key: str) -> Stored | None:
        with suppress(FileNotFoundError):
            return self._ask(lambda: self._bucket.head(key)) if key else None
        return None

    def _below(self, most: int | None = None) -> list[Stored]:
        listing = Listing(self._top and f"{self._top}/", page_size=most)
        return self._ask(lambda: [*islice(self._bucket.list(listing, self.location), most)])

    def marker(self, name: str) -> object:
        folder = posixpath.dirname(self._top) if self._head(self._top) else self._top
        return self._head(posixpath.normpath(posixpath.join(folder, name)))

    def versions(self) -> dict[str, str]:
        self._listing = self._list()
        if not self._listing and not self._below(1):
            if self._seen:
                raise Moving("it was removed")
            raise InvalidInput(f"{self.location} does not exist", advice="check the address")
        self._seen = True
        return {
            name: "folder" if _is_folder(each) else f"{each.size} {each.version}"
            for name, each in self._listing.items()
        }

    def _list(self) -> dict[str, Stored]:
        if file := self._head(self._top):
            with suppress(Unavailable):  # one may read, and yet not list
                for inner in (each.key for each in self._below(2) if each.key != f"{file.key}/"):
                    raise keys.clash(self.location, file.key, inner)
            return {posixpath.basename(file.key): file}
        found = {f"{self._bucket.name}/{each.key}": each for each in self._below()}
        paths = ((path, _is_folder(each)) for path, each in found.items())
        members = keys.members(self.location, f"{self._bucket.name}/{self._top}", paths)
        return {name: found[path] for name, path in members.items()}

    def read(self, names: list[str], staging: Staging | None) -> Iterator[tuple[Entry, bool]]:
        events.begin("downloading", sum(self._listing[name].size for name in names))
        for name in names:
            listed = self._listing[name]
            yield (
                Entry(name, FOLDER) if _is_folder(listed) else self._read(name, listed, staging),
                True,
            )

    def _read(self, name: str, listed: Stored, staging: Staging | None) -> Entry:
        start = bytearray()  # enough for any .npy header

        def copy(emit: Emit) -> None:
            for piece in self._pieces(listed):
                start.extend(piece[: MAX_ATTRIBUTES - len(start)])
                emit(piece)

        id, size = staging.add(copy) if staging else hash_stream(copy)
        if size != listed.size:
            raise Moving(f"{name!r} does not have the size it reports")
        return file_entry(name, id, size, lambda count: bytes(start[:count]))

    def _pieces(self, listed: Stored) -> Iterator[bytes]:
        if not listed.version:
            raise Unavailable(f"cannot read {self.location} (its server gives no version)")
        at, patience = 0, Patience(self.location, True)
        while True:
            try:
                reply = self._bucket.get(listed.key, at, version=listed.version, fresh=True)
                with self._asking(), closing(reply):
                    while (piece := interruptibly(next, reply, None)) is not None:
                        at, patience = at + len(piece), Patience(self.location, True)
                        yield piece
                return
            except Transient as error:
                patience.spend(error)
            except (FileNotFoundError, FileExistsError):
                raise Moving(f"{listed.key!r} was replaced or removed") from None


def _is_folder(listed: Stored) -> bool:
    return listed.key.endswith("/") and not listed.size
