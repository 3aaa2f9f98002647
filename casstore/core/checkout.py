"""An artifact as a folder: a copy, or a view made of links."""

from __future__ import annotations

import errno
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from .. import events
from ..errors import REPAIR, Corrupt, InvalidInput
from ..local import hashing
from ..local.layout import VIEWS
from ..local.store import LocalStore
from ..model import names
from ..model.manifest import FOLDER, LINK, NO_OBJECT, Entry, Manifest
from ..posix import disk

if TYPE_CHECKING:
    from .artifact import Artifact


def _folders(manifest: Manifest) -> list[bytes]:
    """Every folder that the entries need, parents first."""
    found: dict[str, None] = {}
    for entry in manifest.entries.values():
        name = entry.name if entry.kind == FOLDER else entry.name.rpartition("/")[0]
        while name and name not in found:
            found[name] = None
            name = name.rpartition("/")[0]
    return sorted(map(names.to_bytes, found))


def _located(artifact: Artifact) -> dict[str, str]:
    members = artifact.manifest.members
    return dict(zip([entry.name for entry in members], artifact.locate(members), strict=True))


@contextmanager
def _folder_fd(folder: str) -> Iterator[int]:
    """Names are used relative to this, so that the longest still fit in a path."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield fd
    finally:
        os.close(fd)


@contextmanager
def _appearing(folder: str | os.PathLike[str]) -> Iterator[str]:
    """A hidden sibling to fill, which then takes the place of a missing or empty folder."""
    target = os.path.realpath(folder)
    occupied = InvalidInput(
        f"{os.fspath(folder)} exists and is not an empty folder", advice="choose a new one"
    )
    if os.path.lexists(target) and (not os.path.isdir(target) or os.listdir(target)):
        raise occupied
    if os.path.isdir(target) and os.path.samefile(target, "."):
        raise InvalidInput(
            "the working folder cannot be replaced", advice="name a new folder in it"
        )
    os.makedirs(os.path.dirname(target), exist_ok=True)
    temporary = f"{os.path.dirname(target)}/.casstore-{os.urandom(6).hex()}"
    os.mkdir(temporary)
    try:
        yield temporary
        try:
            disk.rename(temporary, target)
        except OSError as error:
            raise occupied if error.errno in (errno.ENOTEMPTY, errno.EEXIST) else error from None
    finally:
        with suppress(OSError):
            disk.remove_all(temporary)


def checkout(artifact: Artifact, folder: str | os.PathLike[str]) -> Path:
    manifest = artifact.manifest
    with _appearing(folder) as temporary, _folder_fd(temporary) as fd:
        paths, folders = _located(artifact), _folders(manifest)
        events.begin("copying", manifest.size)
        for name in folders:
            os.mkdir(name, dir_fd=fd)
        for entry in manifest.members:
            _copy(entry, paths[entry.name], fd)
        # Links last: on a filesystem that folds case, none can then redirect a write.
        for entry in manifest.entries.values():
            if entry.kind == LINK:
                target = names.to_bytes(entry.attributes["target"])
                os.symlink(target, names.to_bytes(entry.name), dir_fd=fd)
        disk.sync_paths([*map(names.to_bytes, paths), *folders, b"."], fd)
    return Path(folder)


def _copy(entry: Entry, path: str, folder: int) -> None:
    """The bytes pass through our hands anyway, so they are checked."""
    mode = 0o777 if entry.attributes.get("executable") else 0o666
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with open(path, "rb", buffering=0) as source:
        target = os.open(names.to_bytes(entry.name), flags, mode, dir_fd=folder)
        try:
            cloned = entry.size >= hashing.LARGE and disk.clone(source.fileno(), target)
            state = hashing.hasher(entry.size)
            for piece in hashing.read_pieces(source.fileno(), 0, entry.size + 1):
                state.update(piece)
                if not cloned:
                    disk.write_all(target, piece)
                events.advance(len(piece))
        finally:
            os.close(target)
    if state.hexdigest() != entry.id:
        raise Corrupt(f"the member {entry.name!r} does not match its hash", advice=REPAIR)


def _link_all(
    manifest: Manifest, folder: str, target_of: Callable[[Entry], str], mode: int | None = None
) -> None:
    """Make the links, or mend them. Files that a tool has added are left alone."""
    with _folder_fd(folder) as fd:
        for name in _folders(manifest):
            with suppress(FileExistsError):
                os.mkdir(name, dir_fd=fd)
                if mode is not None:
                    os.chmod(name, mode, dir_fd=fd)
        for entry in manifest.entries.values():
            if entry.kind == FOLDER:
                continue
            name = names.to_bytes(entry.name)
            if entry.id == NO_OBJECT:
                target = names.to_bytes(entry.attributes["target"])
            else:
                target = os.fsencode(target_of(entry))
            with suppress(OSError):
                if os.readlink(name, dir_fd=fd) == target:
                    continue
            with suppress(FileNotFoundError):
                os.unlink(name, dir_fd=fd)
            with suppress(FileExistsError):  # another process is mending it too
                os.symlink(target, name, dir_fd=fd)


def view_at(artifact: Artifact, folder: str | os.PathLike[str]) -> Path:
    paths = _located(artifact)
    with _appearing(folder) as temporary:
        _link_all(artifact.manifest, temporary, lambda entry: paths[entry.name])
    return Path(folder)


def view_in(artifact: Artifact, store: LocalStore) -> Path:
    """The caller holds a lease on the artifact in `store`."""
    paths, view = _located(artifact), f"{store.root}/{VIEWS}/{artifact.id}"

    def target_of(entry: Entry) -> str:
        path = paths[entry.name]
        if path.startswith(f"{store.root}/"):  # relative, so that the store can be moved
            return "../" * (entry.name.count("/") + 2) + path[len(store.root) + 1 :]
        return path

    store.let_gc_notice()
    if not os.path.isdir(view):
        with store.staging() as staging:
            store.modes.ensure_folder(os.path.dirname(view), via=staging.folder)
            store.modes.mkdir(temporary := staging.new_path())
            store.modes.share_with_tools(temporary)
            _link_all(artifact.manifest, temporary, target_of, store.modes.folder)
            try:
                disk.rename(temporary, view)
                return Path(view)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
    _link_all(artifact.manifest, view, target_of, store.modes.folder)  # views are never synced
    return Path(view)
