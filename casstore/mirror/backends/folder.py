"""A mirror in a folder. It takes no locks, because they can lie on NFS and Lustre."""

from __future__ import annotations

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from ...errors import Corrupt, ReadOnly, Unavailable, Unsupported
from ...local import hashing, layout, seals
from ...model.ids import is_id
from ...posix import atomic, disk
from ...posix.fresh import stat as fresh_stat
from ...posix.interrupts import checkpoint
from ...posix.modes import Modes
from ...transport.failures import Transient
from .base import Listed, Pieces


class FolderBackend:
    def __init__(self, root: str) -> None:
        self.location = self._root = root
        self.folder: str | None = root
        self._durable_folders: set[str] = set()

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            if error.errno in (errno.ESTALE, errno.EAGAIN, errno.EBUSY):
                raise Transient(str(error.strerror)) from None
            raise Unavailable(f"cannot read the mirror {self._root}: {error.strerror}") from None

    def read(
        self, name: str, start: int = 0, stop: int | None = None, *, fresh: bool = False
    ) -> Pieces:
        with self._reading():
            if fresh:
                self._revalidate(name)
            with disk.opened(f"{self._root}/{name}", os.O_NONBLOCK) as fd:
                status = os.fstat(fd)
                if not stat.S_ISREG(status.st_mode):
                    raise Corrupt(f"{self._root}/{name} is not a file", advice="remove it")
                end = min(status.st_size, stop or status.st_size)
                while piece := os.pread(fd, min(4 << 20, max(0, end - start)), start):
                    start += len(piece)
                    yield piece

    def _revalidate(self, name: str) -> None:
        """NFS remembers for up to a minute that a name was missing, unless its folder is opened."""
        path, root = os.path.split(self._root)  # the root too may be new, or made anew
        for part in (root, *name.split("/")):
            with suppress(PermissionError):
                os.close(os.open(path or ".", os.O_RDONLY | os.O_DIRECTORY))
            path = os.path.join(path, part)

    def size(self, name: str) -> int:
        with self._reading():
            return fresh_stat(f"{self._root}/{name}").st_size  # another host may have removed it

    def write(self, name: str, source: bytes | str, *, if_absent: bool = False) -> bool:
        path = f"{self._root}/{name}"
        # BeeGFS and AFS link only within one folder, so the temporary file is beside its target.
        # An object's has its upload's token in its name, which tells prune when it is dead.
        prefix = f"{path}." if name.startswith("objects/") else f"{os.path.dirname(path)}/"
        try:
            modes, id = self._prepare(os.path.dirname(name)), os.path.basename(name)[:64]
            fill = partial(_write_file, source=source, modes=modes, id=id if is_id(id) else None)
            return atomic.place(path, fill, prefix=prefix, if_absent=if_absent, sync=True)
        except OSError as error:
            raise self._refusal(error, source) from None

    def _refusal(self, error: OSError, source: bytes | str) -> Exception:
        if error.filename == source:
            return error
        if error.errno in (errno.ESTALE, errno.ENOENT):  # or prune took our temporary file
            self._durable_folders.clear()
            return Transient(str(error.strerror))
        if error.errno in (errno.EACCES, errno.EROFS):
            return ReadOnly(f"you may not write to the mirror {self._root}", advice="ask its owner")
        if error.errno in (errno.EPERM, errno.EOPNOTSUPP) and error.filename2:
            return Unsupported(
                f"{self._root} has no hard links, which pushing needs", advice="use another folder"
            )
        return error

    def _prepare(self, folder: str) -> Modes:
        if not self._durable_folders:
            layout.make_root(self._root, sync=True)
        modes, path = Modes(os.stat(self._root)), self._root
        for part in filter(None, folder.split("/")):
            parent, path = path, f"{path}/{part}"
            if path not in self._durable_folders:  # whoever made it may not have synced it yet
                modes.ensure_folder(path, via=self._root)
                disk.sync_path(parent)
                self._durable_folders.add(path)
        return modes

    def delete(self, name: str) -> None:
        try:
            disk.remove_all(f"{self._root}/{name}")
        except OSError as error:
            raise self._refusal(error, b"") from None

    def list(self, folder: str, *, deep: bool = True, after: str = "") -> Iterator[Listed]:
        with self._reading():
            if not os.path.isdir(self._root):
                os.listdir(self._root)
            prefix = f"{folder}/".lstrip("/")
            least = after.removeprefix(prefix).partition("/")[0] if after.startswith(prefix) else ""
            with suppress(FileNotFoundError), os.scandir(f"{self._root}/{folder}") as children:
                for child in (each for each in children if each.name >= least):
                    name = prefix + child.name
                    if deep and child.is_dir(follow_symlinks=False):
                        checkpoint()
                        yield from self.list(name, after=after)
                    elif name > after:
                        with suppress(FileNotFoundError):
                            status = child.stat(follow_symlinks=False)
                            yield Listed(name, status.st_size, status.st_mtime)


def _write_file(path: str, source: bytes | str, modes: Modes, id: str | None) -> None:
    """Write a file. An object's, which has an `id`, is sealed as a copy: it was not hashed here."""
    with disk.closing(modes.create(path, modes.immutable)) as fd:
        if isinstance(source, bytes):
            disk.write_all(fd, source)
        else:
            _copy(source, fd)
        if id:
            seals.seal(fd, id, hashed_here=False)
        disk.sync(fd)


def _copy(source: str, fd: int) -> None:
    with open(source, "rb", buffering=0) as file:
        if not disk.clone(file.fileno(), fd):
            for piece in hashing.read_pieces(file.fileno(), 0, os.fstat(file.fileno()).st_size):
                checkpoint()
                disk.write_all(fd, piece)
