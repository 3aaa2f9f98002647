"""These checks look at a store's set-up. Each problem that they find comes with its fix."""

import os
import shlex
from collections.abc import Iterator
from contextlib import closing

from ..errors import REPAIR, SPELLING, Error, storage_errors
from ..model.reports import Finding
from ..model.units import count, format_size
from ..posix import disk, filesystems
from ..posix.forks import LockFile
from .gc.leftovers import dead_staging
from .reftable import audit
from .repair import QUARANTINE
from .store import LocalStore
from .verify import fixed_modes


def check_filesystem(root: str) -> Finding:
    kind = filesystems.type_of(root)
    detail = f"{root} is on {kind}"
    if kind.startswith("fuse") or kind == "unknown":
        fix = f"if other hosts mount it too, create the store with {SPELLING['shared']}"
        return Finding("filesystem", False, f"{detail}, which may not be local", fix)
    return Finding(
        "filesystem", True, f"{detail}, which a reboot empties" if kind == "tmpfs" else detail
    )


def check_store(store: LocalStore) -> list[Finding]:
    findings: list[Finding] = []
    checks = {
        "locks": _locks,
        "table": _table,
        "permissions": _permissions,
        "leftovers": _leftovers,
    }
    for name, check in checks.items():
        try:
            with storage_errors(f"check the {name}"):
                findings += list(check(store))
        except Error as error:
            findings.append(Finding(name, False, error.reason, error.advice or REPAIR))
    return findings


def _locks(store: LocalStore) -> Iterator[Finding]:
    """Take each kind of lock through one descriptor, and look for it through another."""
    token = os.urandom(7).hex()
    lease = store.leases.on_staging(token)
    leases_work = store.probe().staging(token)
    lease.release()
    other = LockFile(store.table.lock.file.path)
    with store.table.lock.held(min(store.lock_timeout, 5), exclusive=False), closing(other):
        flock_works = not disk.try_flock(other.fd, exclusive=True)
    if leases_work and flock_works:
        yield Finding("locks", True, "flock and byte locks both exclude")
    else:
        broken = "byte locks" if flock_works else "flock"
        yield Finding("locks", False, f"{broken} excluded nobody", "move the store to a local disk")


def _table(store: LocalStore) -> Iterator[Finding]:
    audit.check_table(store.table, store.lock_timeout)
    yield Finding("table", True, "the ref table is sound")


def _permissions(store: LocalStore) -> Iterator[Finding]:
    wrong = [
        f"{os.path.relpath(path, store.root)} {problem}"
        for path, mode in fixed_modes(store)
        if os.path.exists(path) and (problem := store.modes.problem(os.stat(path), mode))
    ]
    if wrong:
        first, *more = wrong
        detail = f"{first}, and {len(more)} more differ from the root" if more else first
        yield Finding("permissions", False, detail, "run `casstore verify --repair` as their owner")
    else:
        access = "read and write" if store.writable else "only read"
        detail = f"mode {store.modes.folder:o}, group {store.modes.group}; you can {access}"
        yield Finding("permissions", True, detail)


def _leftovers(store: LocalStore) -> Iterator[Finding]:
    if dead := list(dead_staging(store)):
        detail = f"dead writers left {format_size(sum(map(disk.total_size, dead)))} in staging"
        yield Finding("leftovers", False, detail, "run `casstore gc`")
    folder = f"{store.root}/{QUARANTINE}"
    if damaged := os.listdir(folder) if os.path.isdir(folder) else []:
        size = format_size(disk.total_size(folder))
        detail = f"{count(len(damaged), 'damaged file')} in quarantine, {size}"
        yield Finding(
            "leftovers", False, detail, f"look at them, then `rm -r {shlex.quote(folder)}`"
        )
    if not dead and not damaged:
        yield Finding("leftovers", True, "none")
