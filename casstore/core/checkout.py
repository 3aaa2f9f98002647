"""An artifact can be laid out as a folder: either as a copy, or as a view made of links.

Names are used relative to the open folder, so that the longest still fit in a path.
"""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from .. import events
from ..errors import REPAIR, Corrupt, InvalidInput, Unsupported
from ..formats.codecs import Emit
from ..local import hashing
from ..local.layout import VIEWS
from ..local.staging import Staging
from ..local.store import LocalStore
from ..model import names
from ..model.manifest import FOLDER, LINK, Entry, Manifest
from ..posix import atomic, disk

Locate = Callable[[Sequence[Entry]], list[str]]
"""A `Locate` returns the local path of each of the members that it is given."""


def checkout(manifest: Manifest, locate: Locate, folder: str) -> None:
    def fill(fd: int) -> None:
        paths, folders = _paths(manifest, locate), _folders(manifest)
        events.begin("copying", manifest.size)
        for name in folders:
            with _as_new(name, manifest):
                os.mkdir(name, dir_fd=fd)
        for entry in manifest.members:
            with _as_new(names.to_bytes(entry.name), manifest):
                _copy(entry, paths[entry.name], fd)
        # Links come last, so that none can redirect a write on a filesystem that folds case.
        _link(manifest, _links(manifest, {}), fd)
        disk.sync_paths([*map(names.to_bytes, paths), *folders, b"."], fd)

    _create(folder, fill)


def view_at(manifest: Manifest, locate: Locate, folder: str) -> None:
    _create(folder, lambda fd: _make_view(manifest, _paths(manifest, locate), fd))


def view_in(manifest: Manifest, locate: Locate, store: LocalStore) -> str:
    """Make or mend the artifact's view in `store`, where the caller has leased the artifact."""
    paths, view = _paths(manifest, locate), f"{store.root}/{VIEWS}/{manifest.id}"
    for name, path in paths.items():
        if path.startswith(f"{store.root}/"):  # a relative link lets the store be moved
            paths[name] = "../" * (name.count("/") + 2) + path[len(store.root) + 1 :]

    def fill(temporary: str) -> None:
        store.modes.mkdir(temporary)
        store.modes.share_with_tools(temporary)
        with disk.opened(temporary, os.O_DIRECTORY) as fd:
            _make_view(manifest, paths, fd, store.modes.folder)

    store.let_gc_notice()
    if not os.path.isdir(view):
        with Staging(store) as staging:
            store.modes.ensure_folder(os.path.dirname(view), via=staging.folder)
            if atomic.place(view, fill, prefix=f"{staging.folder}/"):
                return view
    with disk.opened(
        view, os.O_DIRECTORY
    ) as fd:  # views are never synced, so a power cut may have taken some links
        _mend_view(manifest, paths, fd, store.modes.folder)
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
        with disk.opened(temporary, os.O_DIRECTORY) as fd:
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
        with disk.closing(target):
            found, _ = hashing.hash_stream(copy)
    if found != entry.id:
        raise Corrupt(f"the member {entry.name!r} does not match its hash", advice=REPAIR)


def _links(manifest: Manifest, paths: dict[str, str]) -> dict[bytes, bytes]:
    """Return the target of each of the artifact's own links, and of a link to each of `paths`."""
    own = [entry for entry in manifest.entries.values() if entry.kind == LINK]
    return {
        **{names.to_bytes(name): os.fsencode(path) for name, path in paths.items()},
        **{names.to_bytes(link.name): names.to_bytes(link.attributes["target"]) for link in own},
    }


def _link(manifest: Manifest, links: dict[bytes, bytes], fd: int) -> None:
    for name, target in links.items():
        with _as_new(name, manifest):
            os.symlink(target, name, dir_fd=fd)


def _mkdir(name: bytes, fd: int, mode: int | None) -> None:
    os.mkdir(name, dir_fd=fd)
    if mode is not None:
        os.chmod(name, mode, dir_fd=fd)


def _make_view(manifest: Manifest, paths: dict[str, str], fd: int, mode: int | None = None) -> None:
    for name in _folders(manifest):
        with _as_new(name, manifest):
            _mkdir(name, fd, mode)
    _link(manifest, _links(manifest, paths), fd)


def _mend_view(manifest: Manifest, paths: dict[str, str], fd: int, mode: int) -> None:
    """Put back a view's links. Files that a tool has added are left alone."""
    links = _links(manifest, paths)
    for name in _folders(manifest):
        with suppress(FileExistsError):
            _mkdir(name, fd, mode)
    if wrong := [name for name in links if _target(name, fd) != links[name]]:
        for name in wrong:
            if _target(name, fd) != links[name]:  # another process may be mending it too
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=fd)
                with suppress(FileExistsError):
                    os.symlink(links[name], name, dir_fd=fd)
        for name in links:
            if (target := _target(name, fd)) != links[name] and target in links.values():
                raise _confused(name, manifest)


def _target(link: bytes, fd: int) -> bytes | None:
    try:
        return os.readlink(link, dir_fd=fd)
    except OSError:
        return None


@contextmanager
def _as_new(name: bytes, manifest: Manifest) -> Iterator[None]:
    """Create `name` in a new, private folder. If it exists, the filesystem takes it for another."""
    try:
        yield
    except FileExistsError:
        raise _confused(name, manifest) from None


def _confused(path: bytes, manifest: Manifest) -> Unsupported:
    def folded(text: str) -> str:
        return unicodedata.normalize("NFKD", text).casefold()

    name, every = (
        names.from_bytes(path),
        [*manifest.entries, *map(names.from_bytes, _folders(manifest))],
    )
    twins = [repr(each) for each in every if each != name and folded(each) == folded(name)]
    return Unsupported(
        f"this filesystem cannot tell {name!r} from {twins[0] if twins else 'another name'} in "
        "the artifact, since it ignores case or the form of accents",
        advice="choose a folder on a filesystem that can, or read those members by name",
    )
