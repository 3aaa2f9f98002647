"""Checks the set-up rather than the data. Each finding that is not fine comes with its fix."""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Callable, Iterator

from ..errors import REPAIR, SPELLING, Error, storage_errors
from ..local.gc.leftovers import dead_staging
from ..local.reftable import audit
from ..local.repair import QUARANTINE
from ..local.store import LocalStore
from ..local.verify import fixed_modes
from ..model.reports import DoctorReport, Finding
from ..model.units import count, format_size
from ..posix import disk, filesystems
from ..posix.forks import LockFile
from .repository import Repository
from .resolver import Resolver
from .usage import total_size

_LITTLE_ROOM = 1 << 30


def doctor(resolver: Resolver) -> DoctorReport:
    findings = [_filesystem(resolver)]
    store = resolver.memo_store()
    if store:
        checks = (_locks, _table, _permissions, _leftovers)
        findings += [f for check in checks for f in _attempt(check.__name__[1:], check, store)]
    if os.path.isdir(resolver.root):
        findings.append(_space(resolver.root))
    for mirror in filter(None, [resolver.shared, *resolver.mirrors]):
        findings.append(_mirror(mirror))
    return DoctorReport(all(finding.ok for finding in findings), findings)


def _attempt(
    name: str, check: Callable[[LocalStore], Iterator[Finding]], store: LocalStore
) -> list[Finding]:
    try:
        with storage_errors(f"check the {name}"):
            return list(check(store))
    except Error as error:
        return [Finding(name, False, error.reason, error.advice or REPAIR)]


def _filesystem(resolver: Resolver) -> Finding:
    kind = filesystems.type_of(resolver.root)
    detail = f"{resolver.root} is on {kind}"
    if resolver.shared:
        return Finding("filesystem", True, f"{detail}, used as a folder shared between hosts")
    if kind.startswith("fuse") or kind == "unknown":
        fix = f"if other hosts mount it too, create the store with {SPELLING['shared']}"
        return Finding("filesystem", False, f"{detail}, which may not be local", fix)
    return Finding("filesystem", True, detail + ", which a reboot empties" * (kind == "tmpfs"))


def _locks(store: LocalStore) -> Iterator[Finding]:
    """Each kind is taken through one descriptor, and must then be seen through another."""
    token = os.urandom(7).hex()
    lease = store.leases.on_staging(token)
    leases_work = store.probe().staging(token)
    lease.release()
    other = LockFile(store.table.lock.file.path)
    store.table.lock.acquire(min(store.lock_timeout, 5), exclusive=False)
    try:
        flock_works = not disk.try_flock(other.fd, exclusive=True)
    finally:
        other.close()
        store.table.lock.release()
    if leases_work and flock_works:
        yield Finding("locks", True, "flock and byte locks both exclude")
    else:
        broken = "byte locks" if flock_works else "flock"
        yield Finding("locks", False, f"{broken} excluded nobody", "move the store to a local disk")


def _table(store: LocalStore) -> Iterator[Finding]:
    audit.check_table(store)
    yield Finding("table", True, "the ref table is sound")


def _permissions(store: LocalStore) -> Iterator[Finding]:
    wrong = [
        f"{os.path.relpath(path, store.root)} {problem}"
        for path, mode in fixed_modes(store)
        if os.path.exists(path) and (problem := store.modes.problem(os.stat(path), mode))
    ]
    if wrong:
        detail = wrong[0] + (
            f", and {len(wrong) - 1} more differ from the root" if wrong[1:] else ""
        )
        yield Finding("permissions", False, detail, "run `casstore verify --repair` as their owner")
    else:
        access = "read and write" if store.writable else "only read"
        detail = f"mode {store.modes.folder:o}, group {store.modes.group}; you can {access}"
        yield Finding("permissions", True, detail)


def _leftovers(store: LocalStore) -> Iterator[Finding]:
    if dead := list(dead_staging(store)):
        detail = f"dead writers left {format_size(sum(map(total_size, dead)))} in staging"
        yield Finding("leftovers", False, detail, "run `casstore gc`")
    folder = f"{store.root}/{QUARANTINE}"
    if damaged := os.listdir(folder) if os.path.isdir(folder) else []:
        size = format_size(total_size(folder))
        detail = f"{count(len(damaged), 'damaged file')} in quarantine, {size}"
        yield Finding(
            "leftovers", False, detail, f"look at them, then `rm -r {shlex.quote(folder)}`"
        )
    if not dead and not damaged:
        yield Finding("leftovers", True, "none")


def _space(root: str) -> Finding:
    total, _, free = shutil.disk_usage(root)
    inodes = os.statvfs(root)
    detail = f"{format_size(free)} free of {format_size(total)}"
    if inodes.f_files and inodes.f_favail < 1000:
        detail += f", and room for only {inodes.f_favail} more files"
    elif free >= min(_LITTLE_ROOM, total // 20):
        return Finding("space", True, detail)
    return Finding("space", False, detail, "run `casstore gc --max-size SIZE`")


def _mirror(mirror: Repository) -> Finding:
    try:
        empty = next(mirror.refs(), None) is None
    except (Error, OSError) as error:
        return Finding("mirror", False, str(error), "check its address and your access, or drop it")
    return Finding("mirror", True, f"{mirror.location} answers" + ", and has no refs" * empty)
