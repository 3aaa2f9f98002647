"""A memo says what a source held when it was last read, so unchanged files need only a `stat`.

A memo is a hint. A lost or damaged one costs a read, so memos are checksummed and never synced.
"""

import os
from contextlib import suppress
from typing import NamedTuple

from blake3 import blake3

from ..errors import Error
from ..local.layout import MEMOS
from ..local.store import LocalStore
from ..model.ids import object_id
from ..model.manifest import Entry, Manifest
from ..model.skimming import skimmed
from ..posix import filesystems

_MAGIC = b"casstore memo 1\n"
_IN_PROCESS = 256


class Memo(NamedTuple):
    """A memo holds a snapshot, and the version of each entry whose version can be believed."""

    manifest: Manifest
    versions: dict[str, str]

    def recall(self, versions: dict[str, str]) -> dict[str, Entry]:
        """Return the entries whose versions are still the same."""
        entries = self.manifest.entries
        return {name: entries[name] for name, _ in self.versions.items() & versions.items()}


_recent: dict[str, Memo] = {}  # for callers with nowhere to write


def _file_name(source: str) -> str:
    return object_id(os.fsencode(source))


def load(store: LocalStore | None, source: str) -> Memo | None:
    if source in _recent and not (store and store.writable):
        return _recent.get(source)
    if store is None:
        return None
    try:
        with open(f"{store.root}/{MEMOS}/{_file_name(source)}", "rb") as file:
            return parse(file.read())
    except OSError:
        return None


def parse(data: bytes) -> Memo | None:
    body = data[32:]
    if blake3(body).digest() != data[:32] or not body.startswith(_MAGIC):
        return None
    lines, _, listed = body[len(_MAGIC) :].partition(b"\0")
    try:
        manifest = skimmed(listed, object_id(listed))  # an unchanged source needs only the names
        names = manifest.names()
        versions = lines.decode().split("\n") if names else []
        return Memo(manifest, dict(zip(names, versions, strict=True)))
    except (Error, ValueError):
        return None


def save(store: LocalStore | None, source: str, memo: Memo) -> None:
    path = source.partition(" ")[2]
    if path.startswith("/") and filesystems.type_of(path) in ("tmpfs", "ramfs"):
        return  # there, a write through a map need not change any timestamp
    if store is None or not store.writable:
        if len(_recent) >= _IN_PROCESS:
            _recent.clear()
        _recent[source] = memo
        return
    lines = "\n".join([memo.versions.get(name, "") for name in memo.manifest.entries])
    body = _MAGIC + lines.encode() + b"\0" + memo.manifest.data
    with suppress(OSError):
        store.note(MEMOS, _file_name(source), blake3(body).digest() + body)
