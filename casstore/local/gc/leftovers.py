"""Besides objects, gc removes dead writers' staging, views, downloads, the cache and old memos."""

import errno
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress

from ...model.ids import is_id
from ...model.policy import Policy
from ...model.reports import Freed
from ...posix import disk
from ...posix.interrupts import checkpoint
from ...posix.processes import user_name
from ..cache import Cache
from ..layout import DOWNLOADS, MEMOS, VIEWS
from ..staging import token_of
from ..store import LocalStore
from .marking import Marks

_KEEP_MEMOS = 90 * 86400.0  # losing one costs a single read of its source


class Tally:
    """A tally removes files, or in a dry run only looks, and counts them by reason and owner."""

    def __init__(self, *, dry_run: bool) -> None:
        self.dry_run = dry_run
        self._files: Counter[tuple[str, int]] = Counter()
        self._bytes: Counter[tuple[str, int]] = Counter()
        self.failures: list[str] = []

    @property
    def size(self) -> int:
        return self._bytes.total()

    def count(self, why: str, owner: int, size: int) -> None:
        self._files[why, owner] += 1
        self._bytes[why, owner] += size

    def freed(self) -> list[Freed]:
        return [
            Freed(why, user_name(owner), files, self._bytes[why, owner])
            for (why, owner), files in sorted(self._files.items())
        ]

    def fail(self, path: str, owner: int, reason: str | None) -> None:
        self.failures.append(f"cannot remove {path} ({reason}); ask {user_name(owner)} to run gc")

    def remove(self, path: str, why: str) -> None:
        checkpoint()
        self.unlink(path, why)

    def unlink(self, path: str, why: str) -> None:
        """This is `remove` with no safe point, for a caller who holds a lock."""
        try:
            owner = os.lstat(path).st_uid
        except FileNotFoundError:
            return
        try:
            remove = _pretend if self.dry_run else disk.remove_all
            remove(path, lambda size: self.count(why, owner, size))
        except OSError as error:
            self.fail(path, owner, error.strerror)


def _pretend(path: str, removed: Callable[[int], object]) -> None:
    """Report what `remove_all` would manage, going by the permissions, and remove nothing."""
    blocked, pending = False, [(path, os.access(os.path.dirname(path), os.W_OK))]
    while pending:
        current, may = pending.pop()
        with suppress(FileNotFoundError):
            status = os.lstat(current)
            blocked |= not may
            if not stat.S_ISDIR(status.st_mode):
                if may:
                    removed(status.st_size)
            elif os.access(current, os.R_OK | os.X_OK):
                may = status.st_uid == os.geteuid() or os.access(current, os.W_OK)
                pending += [(f"{current}/{name}", may) for name in os.listdir(current)]
            else:
                blocked = True
    if blocked:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def _entries(store: LocalStore, folder: str) -> Iterator[tuple[str, str]]:
    with suppress(FileNotFoundError):
        for name in sorted(os.listdir(f"{store.root}/{folder}")):
            yield name, f"{store.root}/{folder}/{name}"


def dead_staging(store: LocalStore) -> Iterator[str]:
    """Yield the paths in staging whose writers are dead.

    This cannot race, because a token is leased before its files exist and is never used again.
    """
    probe = store.probe()
    for name, path in _entries(store, "staging"):
        if not ((token := token_of(name)) and probe.staging(token)):
            yield path


def clear_staging(store: LocalStore, tally: Tally) -> None:
    for path in dead_staging(store):
        if path.endswith(".tmp") and not tally.dry_run:
            # A temporary file that is still needed exists only while its writer has the lock.
            store.let_gc_notice()
        tally.remove(path, "staging of dead writers")
    for name, path in _entries(store, "."):
        if re.fullmatch(r"[0-9a-f]{16}\.tmp", name):  # left by `restore_folders`
            if not tally.dry_run:
                store.restore_folders()  # so that a live caller finds its work done
            tally.remove(path, "staging of dead writers")


def clear_views(store: LocalStore, marks: Marks, tally: Tally) -> None:
    for id, path in _entries(store, VIEWS):
        if not is_id(id) or marks.is_used(id) or marks.probe.artifact(id):
            continue
        if not tally.dry_run:
            with store.table.reading(store.lock_timeout, exclusive=True) as txn:
                marks.catch_up(store.table.position(txn))
                if marks.is_used(id) or marks.probe.artifact(id):
                    continue
                with suppress(OSError):  # on a full disk, it is removed in place
                    disk.rename(path, aside := f"{store.root}/staging/{os.urandom(8).hex()}.view")
                    path = aside
        tally.remove(path, "views")


def clear_downloads(store: LocalStore, tally: Tally) -> None:
    for name, path in _entries(store, DOWNLOADS):
        if tally.dry_run:
            if not store.locks.holder(f"fetch {name}"):
                tally.remove(path, "unfinished downloads")
            continue
        with store.locks.attempt(f"fetch {name}") as ours:
            if ours:
                tally.remove(path, "unfinished downloads")


def clear_cache(store: LocalStore, policy: Policy, kept: int, tally: Tally) -> int:
    """Trim the cache to `cache_size`, and to the room that `kept` bytes leave of `max_size`.

    With neither limit, empty it. Return the bytes that are left.
    """
    room = None if policy.max_size is None else max(0, policy.max_size - kept)
    size = min((each for each in (store.cache_size, room) if each is not None), default=0)
    stale = 0 if policy.older_than is None else store.clock() - policy.older_than
    return Cache(store).trim(size, stale, lambda path: tally.unlink(path, "the cache"))


def clear_memos(store: LocalStore, tally: Tally) -> None:
    """Remove old memos of sources, and the memos of objects that are gone."""
    for name, path in _entries(store, MEMOS):
        with suppress(FileNotFoundError):
            status = os.lstat(path)
            target = os.readlink(path) if stat.S_ISLNK(status.st_mode) else name
            id, _, kind = target.partition(".")
            if kind == "chunks" and is_id(id):
                is_dead = not os.path.exists(store.objects.path(id))
            else:
                is_dead = store.clock() - status.st_mtime > _KEEP_MEMOS
            if is_dead:
                tally.remove(path, "old memos")
