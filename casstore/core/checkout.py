"""An artifact can be laid out as a folder: either as a copy, or as a view made of links."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from .. import events
from ..errors import REPAIR, Corrupt, InvalidInput
from ..formats.codec import Emit
from ..local import hashing
from ..local.layout import VIEWS
from ..local.staging import Staging
from ..local.store import LocalStore
from ..model import names
from ..model.manifest import FOLDER, LINK, NO_OBJECT, Entry, Manifest
from ..posix import atomic, disk

Locate = Callable[[Sequence[Entry]], list[str]]
"""A `Locate` returns the local path of each of the members that it is given."""


def checkout(manifest: Manifest, locate: Locate, folder: str) -> None:
    def fill(fd: int) -> None:
        paths, folders = _paths(manifest, locate), _folders(manifest)
        events.begin("copying", manifest.size)
        for name in folders:
            os.mkdir(name, dir_fd=fd)
        for entry in manifest.members:
            _copy(entry, paths[entry.name], fd)
        # Links come last, so that none can redirect a write on a filesystem that folds case.
        for entry in manifest.entries.values():
            if entry.kind == LINK:
                target = names.to_bytes(entry.attributes["target"])
                os.symlink(target, names.to_bytes(entry.name), dir_fd=fd)
        disk.sync_paths([*map(names.to_bytes, paths), *folders, b"."], fd)

    _create(folder, fill)


def view_at(manifest: Manifest, locate: Locate, folder: str) -> None:
    _create(folder, lambda fd: _link_all(manifest, _paths(manifest, locate), fd))


def view_in(manifest: Manifest, locate: Locate, store: LocalStore) -> str:
    """Make or mend the artifact's view in `store`, where the caller has leased the artifact."""
    paths, view = _paths(manifest, locate), f"{store.root}/{VIEWS}/{manifest.id}"
    for name, path in paths.items():
        if path.startswith(f"{store.root}/"):  # a relative link lets the store be moved
            paths[name] = "../" * (name.count("/") + 2) + path[len(store.root) + 1 :]

    def link(folder: str) -> None:
        with _folder_fd(folder) as fd:
            _link_all(manifest, paths, fd, store.modes.folder)

    def fill(temporary: str) -> None:
        store.modes.mkdir(temporary)
        store.modes.share_with_tools(temporary)
        link(temporary)

    store.let_gc_notice()
    if not os.path.isdir(view):
        with Staging(store) as staging:
            store.modes.ensure_folder(os.path.dirname(view), via=staging.folder)
            if atomic.place(view, fill, prefix=f"{staging.folder}/"):
                return view
    link(view)  # views are never synced, so a power cut may have taken some links
    return view


def _paths(manifest: Manifest, locate: Locate) -> dict[str, str]:
    members = manifest.members
    return dict(zip([entry.name for entry in members], locate(members), strict=True))


def _folders(manifest: Manifest) -> list[bytes]:
    """Return every folder that the entries need, parents first."""
    found: dict[str, None] = {}
    for entry in manifest.entries.values():
        name = entry.name if entry.kind == FOLDER else entry.name.rpartition("/")[0]
        while name and name not in found:
            found[name] = None
            name = name.rpartition("/")[0]
    return sorted(map(names.to_bytes, found))


@contextmanager
def _folder_fd(folder: str) -> Iterator[int]:
    """Open a folder. Names are used relative to it, so that the longest still fit in a path."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield fd
    finally:
        os.close(fd)


def _create(folder: str, fill: Callable[[int], None]) -> None:
    """Fill a hidden sibling, which then takes the place of a missing or empty folder."""
    target = os.path.realpath(folder)
    occupied = InvalidInput(
        f"{folder} exists and is not an empty folder", advice="choose a new one"
    )
    if os.path.lexists(target) and (not os.path.isdir(target) or os.listdir(target)):
        raise occupied
    if os.path.isdir(target) and os.path.samefile(target, "."):
        raise InvalidInput(
            "the working folder cannot be replaced", advice="name a new folder in it"
        )

    def make(temporary: str) -> None:
        os.mkdir(temporary)
        with _folder_fd(temporary) as fd:
            fill(fd)

    os.makedirs(os.path.dirname(target), exist_ok=True)
    if not atomic.place(target, make, prefix=f"{os.path.dirname(target)}/.casstore-"):
        raise occupied


def _copy(entry: Entry, path: str, folder: int) -> None:
    """Copy a member into a folder, and check its hash, since the bytes pass through anyway."""
    mode = 0o777 if entry.attributes.get("executable") else 0o666
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL

    def copy(emit: Emit) -> None:
        cloned = entry.size >= hashing.LARGE and disk.clone(source.fileno(), target)
        for piece in hashing.read_pieces(source.fileno(), 0, entry.size + 1):
            emit(piece)
            if not cloned:
                disk.write_all(target, piece)

    with open(path, "rb", buffering=0) as source:
        target = os.open(names.to_bytes(entry.name), flags, mode, dir_fd=folder)
        try:
            found, _ = hashing.hash_stream(copy)
        finally:
            os.close(target)
    if found != entry.id:
        raise Corrupt(f"the member {entry.name!r} does not match its hash", advice=REPAIR)


def _link_all(manifest: Manifest, paths: dict[str, str], fd: int, mode: int | None = None) -> None:
    """Make a view's links, or mend them. Files that a tool has added are left alone."""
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
            target = os.fsencode(paths[entry.name])
        with suppress(OSError):
            if os.readlink(name, dir_fd=fd) == target:
                continue
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=fd)
        with suppress(FileExistsError):  # another process is mending it too
            os.symlink(target, name, dir_fd=fd)
