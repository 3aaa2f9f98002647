"""A mirror under a prefix in S3, Cloud Storage or Azure Blob Storage."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from ...errors import Error, ReadOnly, Unavailable, Unsupported
from ...posix.interrupts import checkpoint
from ...transport.buckets import open_bucket
from ...transport.buckets.base import Listing
from ...transport.failures import Refused, Transient
from ...transport.patience import retry
from .base import Listed, Pieces, Withheld, refuse_web_page

T = TypeVar("T")

_PART = 16 << 20  # each thread holds one in memory


class BucketBackend:
    def __init__(self, url: str) -> None:
        self.location, self._subject = url, f"the mirror {url}"
        self.folder: str | None = None
        self._bucket, prefix = open_bucket(url)
        self._prefix = f"{prefix}/" if prefix else ""

    def _unavailable(self, refusal: Refused) -> Unavailable:
        return Unavailable(
            f"{self._subject} answered {refusal}",
            advice=f"check its name and {self._bucket.to_check}",
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            error = self._unavailable(refusal)
            raise Withheld(error) if refusal.is_denied else error from None

    @contextmanager
    def _writing(self, *, if_absent: bool = False) -> Iterator[None]:
        try:
            yield
        except Refused as refusal:
            if if_absent and refusal.status == 501:
                raise Unsupported(
                    f"{self.location} has no conditional writes, which pushing needs",
                    advice="use another",
                ) from None
            if refusal.is_denied and refusal.is_signed:
                raise ReadOnly(
                    f"you may not write to {self._subject}", advice="ask its owner"
                ) from None
            raise self._unavailable(refusal) from None

    def read(
        self, name: str, start: int = 0, stop: int | None = None, *, fresh: bool = False
    ) -> Pieces:
        key, inspect = self._prefix + name, partial(refuse_web_page, self.location, name)
        with self._reading():
            yield from self._bucket.get(key, start, stop, fresh=fresh, inspect=inspect)

    def size(self, name: str) -> int:
        with self._reading():
            return self._bucket.head(self._prefix + name).size

    def write(self, name: str, source: bytes | str, *, if_absent: bool = False) -> bool:
        with self._writing(if_absent=if_absent):
            if isinstance(source, str):
                with open(source, "rb") as file:
                    # Cloud Storage takes no condition on an upload in parts.
                    if (size := os.fstat(file.fileno()).st_size) > _PART and not if_absent:
                        self._write_parts(name, file.fileno(), size)
                        return True
                    source = file.read()
            try:
                self._bucket.put(self._prefix + name, source, if_absent=if_absent)
            except FileExistsError as error:
                if not if_absent:  # as for a blob that someone has leased
                    raise Unavailable(
                        f"{self._subject} will not replace {name} ({error})"
                    ) from None
                return False
        return True

    def _write_parts(self, name: str, fd: int, size: int) -> None:
        bucket, key = self._bucket, self._prefix + name

        def send(request: Callable[..., T], *arguments: object) -> T:
            return retry(self._subject, partial(request, key, *arguments))

        upload, step = send(bucket.begin_upload), max(_PART, -(-size // bucket.MOST_PARTS))
        try:
            receipts = []
            for number, offset in enumerate(range(0, size, step), 1):
                checkpoint()
                receipts.append(send(bucket.put_part, upload, number, os.pread(fd, step, offset)))
            send(bucket.finish_upload, upload, receipts)
        except BaseException as error:
            with suppress(Error, Transient, Refused, OSError):
                bucket.abort_upload(key, upload)
            if not isinstance(error, FileNotFoundError):
                raise
            with suppress(FileNotFoundError, Refused):  # it finished, and the reply was lost
                if send(bucket.head).size == size:
                    return
            raise Transient("the server lost an upload") from None

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError), self._writing():
            self._bucket.delete(self._prefix + name)

    def list(self, folder: str, *, deep: bool = True, after: str = "") -> Iterator[Listed]:
        prefix = self._prefix + (f"{folder}/" if folder else "")
        listing = Listing(prefix, deep, after and self._prefix + after)
        try:
            for key, size, modified, _ in self._bucket.list(listing, self._subject):
                # A key that ends with a slash is a folder, which a console may have marked.
                if key != prefix and not (deep and key.endswith("/")):
                    yield Listed(key.removeprefix(self._prefix).rstrip("/"), size, modified)
        except Refused as refusal:
            raise self._unavailable(refusal) from None
