"""Open the repositories that a `Store`'s settings name. Only this module tells them apart."""

import os
from collections.abc import Callable
from copy import copy
from functools import cache, partial
from typing import Any

from .config.locations import location, locations
from .config.settings import Settings, configured, file_setting
from .core.absent import Absent
from .core.repository import Readable, Repository
from .core.resolver import Resolver, trust_for
from .deps.world.tap import muted
from .errors import SPELLING, ReadOnly, StorageError, Unsupported
from .local import layout
from .local.gc.keeper import Keeper, warn_if_nearly_full
from .local.reftable.table import TABLE
from .local.repository import LocalRepository
from .local.store import LocalStore
from .model.formatfile import FORMAT_FILE, MIRROR, STORE
from .model.ids import object_id
from .posix import filesystems
from .posix.filesystems import private_folder


def open_resolver(
    settings: Settings, reopen: tuple[Callable[..., Any], tuple[Any, ...]], kind: str | None = None
) -> Resolver:
    """Open the root and the mirrors. `kind` says what is in a root that lost its format file."""
    kind = kind or (layout.kind_of(settings.root) if settings.root else None)
    shared = _is_shared(settings, kind)
    own = None if shared else _own_store(settings, exists=kind is not None)
    rehash = settings.verify == "full"

    @cache
    def workspace() -> LocalStore:
        if own and own.writable:
            return own

        return _scratch_store(
            settings.root,
            rehash=rehash,
            lock_timeout=settings.lock_timeout,
            cache_size=settings.cache_size,
        )

    home: Repository = LocalRepository(own, settings.max_size) if own else Absent(settings.root)
    if shared:
        from .mirror.shared_root import SharedRoot

        home = SharedRoot(settings, workspace)
    mirrors: list[Readable] = []
    push_to: Repository | None = None
    for place in dict.fromkeys([*settings.mirrors, settings.push_to]):
        if place and place != settings.root:
            from .mirror.live_store import open_readable
            from .mirror.repository import MirrorRepository

            if place == settings.push_to:
                push_to = MirrorRepository(
                    place,
                    workspace,
                    may_be_new=True,
                    claim_timeout=settings.claim_timeout,
                    optional=settings.if_unavailable == "build",
                    trust=trust_for(settings, workspace),
                )
                mirrors.append(push_to)
            else:
                mirrors.append(open_readable(place, workspace, settings))
    return Resolver(
        home=home,
        mirrors=mirrors,
        push_to=push_to,
        workspace=workspace,
        memos=workspace if shared and not settings.readonly else lambda: own,
        shared=shared,
        readonly=settings.readonly,
        rehash=rehash,
        build_if_unavailable=settings.if_unavailable == "build",
        reopen=reopen,
        settings=settings,
        default=partial(_default_beside, settings, reopen),
    )


def _default_beside(
    own: Settings, reopen: tuple[Callable[..., Any], tuple[Any, ...]]
) -> Resolver | None:
    found = configured()
    settings = Settings(
        root=location(found["root"]) if found["root"] else "",
        mirrors=locations(found.get("mirrors", ())),
        push_to=location(found["push_to"]) if "push_to" in found else None,
        trust=file_setting("trust", None, found),
        readonly=True,
    )
    names = ("root", "mirrors", "push_to", "trust")
    is_same = all(getattr(settings, name) == getattr(own, name) for name in names)
    return None if is_same else open_resolver(settings, reopen)


def _is_shared(settings: Settings, kind: str | None) -> bool:
    """Say whether the root is to be used as a folder that several hosts share."""
    root = settings.root
    if kind == MIRROR or not root:
        return bool(root)
    filesystem = filesystems.type_of(root)
    network = filesystems.is_network(filesystem)
    if (kind == STORE and (network or settings.shared)) or (network and settings.shared is False):
        raise Unsupported(
            f"{root} is {f'on {filesystem}' if network else 'to be shared'}, and a store's ref "
            "table is safe on one host's own disk only",
            advice="for a shared root use a new folder, and fill it with `casstore push`",
        )
    return network or bool(settings.shared)


def _own_store(settings: Settings, *, exists: bool) -> LocalStore | None:
    root = settings.root
    if not exists:
        if settings.readonly:
            if root:
                layout.check_unused(root)
            return None
        try:
            layout.create(root, settings.lock_timeout, sync=settings.durable)
        except OSError as error:
            if isinstance(error, StorageError) or _could_create(root):
                raise
            raise ReadOnly(
                f"cannot create a store in {root}: {error.strerror}",
                advice="choose another root, for example with CASSTORE_DIR, or pass "
                f"{SPELLING['readonly']} to use mirrors only",
            ) from None
    store = LocalStore(
        root,
        readonly=settings.readonly,
        durable=settings.durable,
        rehash=settings.verify == "full",
        lock_timeout=settings.lock_timeout,
        cache_size=settings.cache_size,
    )
    if settings.max_size is None:
        store.grew = partial(warn_if_nearly_full, root)
    else:  # with a copy, since a cycle would keep the store's descriptors open
        has_mirrors = any(each != settings.push_to for each in settings.mirrors)
        store.grew = Keeper(copy(store), settings.max_size, has_mirrors, muted).grew
    return store


def _could_create(path: str) -> bool:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.access(path, os.W_OK, effective_ids=True)


def _scratch_store(
    root: str, *, rehash: bool, lock_timeout: float, cache_size: int | None = None
) -> LocalStore:
    """Open a private store on this host's disk, for a user whose root cannot serve.

    It has no refs, so deleting it when idle loses nothing.
    """
    folder = f"{private_folder()}/{object_id(os.fsencode(os.path.realpath(root)))[:16]}"
    if not all(os.path.exists(f"{folder}/{name}") for name in (FORMAT_FILE, TABLE)):
        layout.create(folder, lock_timeout, sync=True, disposable=True)
    return LocalStore(folder, rehash=rehash, lock_timeout=lock_timeout, cache_size=cache_size)
