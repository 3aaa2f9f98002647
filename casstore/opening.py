"""From settings to the places behind a `Store`: its root, its mirrors and its workspace."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

from .config.settings import Settings
from .core.resolver import Resolver
from .errors import SPELLING, ReadOnly, StorageError, Unsupported
from .local import layout
from .local.store import LocalStore
from .model.marker import MIRROR, STORE
from .posix import filesystems

if TYPE_CHECKING:
    from .core.repository import Repository, Shared


def open_resolver(
    settings: Settings, reopen: tuple[Callable[..., Any], tuple[Any, ...]]
) -> Resolver:
    shared = _is_shared(settings)
    own = None if shared else _own_store(settings)
    rehash = settings.verify == "full"

    @cache
    def workspace() -> LocalStore:
        if own and own.writable:
            return own
        from .local.scratch import scratch_store

        return scratch_store(settings.root, rehash=rehash, lock_timeout=settings.lock_timeout)

    home: Shared | None = None
    push_to: Shared | None = None
    mirrors: list[Repository] = []
    if shared or settings.mirrors or settings.push_to:
        from .mirror.repository import MirrorRepository, open_repository

        def writable(place: str) -> MirrorRepository:
            return MirrorRepository(place, workspace, settings, may_be_new=True)

        if shared:
            home = root = writable(settings.root)
            if not settings.readonly and layout.kind_of(settings.root) is None:
                layout.make_root(settings.root, sync=True)  # by the umask, as for any store
                root.index.create()
        if settings.push_to and settings.push_to != settings.root:
            push_to = writable(settings.push_to)
        for place in dict.fromkeys([*settings.mirrors, settings.push_to or settings.root]):
            if push_to and place == settings.push_to:
                mirrors.append(push_to)
            elif place != settings.root:
                mirrors.append(open_repository(place, workspace, settings))
    build_anyway = settings.if_unavailable == "build"
    return Resolver(
        settings.root,
        own,
        home,
        mirrors,
        push_to,
        workspace,
        settings.readonly,
        rehash,
        build_anyway,
        reopen,
    )


def _is_shared(settings: Settings) -> bool:
    root = settings.root
    kind = layout.kind_of(root) if root else None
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


def _own_store(settings: Settings) -> LocalStore | None:
    root = settings.root
    if not root or layout.kind_of(root) is None:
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
    return LocalStore(
        root,
        readonly=settings.readonly,
        durable=settings.durable,
        rehash=settings.verify == "full",
        lock_timeout=settings.lock_timeout,
    )


def _could_create(path: str) -> bool:
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return os.access(path, os.W_OK, effective_ids=True)
