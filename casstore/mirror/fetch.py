"""Downloads into a local store: verified, resumable, and once however many processes ask."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Mapping
from contextlib import closing, suppress

from .. import events
from ..errors import Corrupt
from ..local.hashing import LARGE
from ..local.layout import DOWNLOADS
from ..local.staging import Staging
from ..local.store import LocalStore
from ..local.writer import HashingWriter
from ..model.ids import ObjectId, short
from ..model.units import format_size
from ..posix import threads
from . import blobs
from .backends.base import Backend
from .blobs import RereadPolicy, Vanished
from .index.records import ObjectRecord


def downloads_folder(store: LocalStore) -> str:
    folder = f"{store.root}/{DOWNLOADS}"
    store.modes.ensure_folder(folder, via=f"{store.root}/staging")
    return folder


def fetch(
    backend: Backend, store: LocalStore, wanted: Mapping[ObjectId, ObjectRecord], group: str
) -> None:
    """Put these objects in the store, where the caller's lease or claim keeps them.

    Small ones travel as one batch, under the lock of their `group`; each large one has its own.
    """
    needed = sum(record.size - _resumable(store, id) for id, record in wanted.items())
    if needed > (free := shutil.disk_usage(store.root).free):
        raise OSError(
            errno.ENOSPC,
            f"{format_size(needed)} would come from {backend.location}, "
            f"and {format_size(free)} is free",
        )
    events.begin("downloading", sum(record.size for record in wanted.values()))
    if small := {id: record for id, record in wanted.items() if record.size < LARGE}:
        _fetch_small(backend, store, small, group)
    threads.every(
        lambda id: _fetch_large(backend, store, id, wanted[id]),
        [id for id in wanted if id not in small],
    )


def _fetch_small(
    backend: Backend, store: LocalStore, wanted: Mapping[ObjectId, ObjectRecord], group: str
) -> None:
    def read(id: ObjectId) -> bytes:
        return blobs.read_object(backend, id, wanted[id].token, wanted[id].size, LARGE)

    with (
        store.locks.hold(f"fetch group {group}", f"downloading {short(group)}"),
        Staging(store) as staging,
    ):
        lacking = staging.lacking({id: record.size for id, record in wanted.items()})
        try:
            for data in threads.each(read, lacking):
                staging.add_bytes(data)
                events.advance(len(data))
        finally:  # what has arrived need not travel again
            staging.install(lacking)


def _resumable(store: LocalStore, id: ObjectId) -> int:
    with suppress(FileNotFoundError):
        status = os.stat(f"{store.root}/{DOWNLOADS}/{id}")
        if status.st_uid in (os.geteuid(), store.modes.owner) and status.st_mode & 0o200:
            return status.st_size
    return 0


def _fetch_large(backend: Backend, store: LocalStore, id: ObjectId, record: ObjectRecord) -> None:
    with (
        store.locks.hold(f"fetch {id}", f"downloading {short(id)}") as alone,
        Staging(store) as staging,
    ):
        if not staging.lacking({id: record.size}):
            return
        # A signal handler leaves the file of the download that it has interrupted alone.
        path = f"{downloads_folder(store)}/{id}" if alone else staging.new_path()
        rereads = RereadPolicy(backend, cheap=False)
        while True:
            have = _resumable(store, id) if alone else 0
            if not 0 < have <= record.size:
                have = 0
                with suppress(FileNotFoundError):
                    os.unlink(path)
            fd = (
                os.open(path, os.O_RDWR | os.O_APPEND)
                if have
                else store.modes.create(path, store.modes.mutable)
            )
            try:
                found = _download(backend, store, id, record, fd, have, fresh=bool(rereads))
                if found == id:
                    store.modes.apply(fd, store.modes.immutable)
                    staging.take(id, record.size, path, fd)
                    staging.install([id])
                    return
            finally:
                os.close(fd)
            name = f"{backend.location}/{blobs.file_name(id, record.token)}"
            if found is None:
                if rereads.settled("missing"):
                    raise Vanished(f"{name} is missing")
                continue
            os.unlink(path)
            if not have and rereads.settled(found):  # else the part that we kept may be to blame
                raise Corrupt(f"{name} is damaged", advice="run `casstore mirror verify`")


def _download(
    backend: Backend,
    store: LocalStore,
    id: ObjectId,
    record: ObjectRecord,
    fd: int,
    have: int,
    *,
    fresh: bool,
) -> ObjectId | None:
    """The hash of what arrived, or None if there is no such file. It stops at the stated size."""
    with closing(HashingWriter(fd, durable=store.durable, resume_at=have)) as writer:
        events.advance(have)
        try:
            for piece in (
                backend.read(blobs.file_name(id, record.token), have, fresh=fresh)
                if have < record.size
                else ()
            ):
                room = record.size - writer.size
                writer.write(memoryview(piece)[:room])
                if len(piece) > room:
                    break
        except FileNotFoundError:
            return None
        return writer.finish()
