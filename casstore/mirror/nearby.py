"""Chunks that this host has already need not travel: those in the cache, and in similar objects.

A store keeps a *memo* of each large object that it has pushed or fetched, which is the object's
recipe with all its pages, so those need not travel either. Links that are named after its least
hooks lead to it. A memo may be stale, or missing.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

from ..errors import Corrupt, Error
from ..local.cache import Cache
from ..local.layout import MEMOS
from ..local.objects import read_file
from ..local.store import LocalStore
from ..model.ids import ObjectId, is_id
from ..model.manifest import Entry
from ..posix import atomic
from .chunks import recipes
from .chunks.cutting import Buffer, Chunk, Items
from .chunks.packing import Source
from .chunks.recipes import Head, Listing, Page
from .places import LARGEST_FRAME, Span

_LINKS = 8


def _memo(store: LocalStore, id: str) -> str:
    return f"{store.root}/{MEMOS}/{id}.chunks"


def remember(
    store: LocalStore,
    id: ObjectId,
    chunks: Sequence[Chunk],
    places: Mapping[ObjectId, Span] | None = None,
) -> None:
    folder, staging = f"{store.root}/{MEMOS}", f"{store.root}/staging"
    with suppress(OSError):
        store.modes.ensure_folder(folder, via=staging)
        data = b"".join(recipes.pack(chunks, places))
        store.modes.place(_memo(store, id), data, store.modes.immutable, via=staging)
        for hook in recipes.hooks_of(chunks)[:_LINKS]:
            link = partial(os.symlink, f"{id}.chunks")
            atomic.place(f"{folder}/{hook}.hook", link, prefix=f"{staging}/")


def learn(store: LocalStore, entries: Iterable[Entry]) -> None:
    """Make memos of those of a store's own members that have none, by reading them."""
    for entry in entries:
        if entry.size >= LARGEST_FRAME and not os.path.exists(_memo(store, entry.id)):
            with suppress(Corrupt, OSError):
                source = Source(entry.id, entry.size, store.objects.path(entry.id), Items.of(entry))
                remember(store, entry.id, source.chunks())


class Memos:
    """These are the memos that a push reads and leaves. It does without if there is no store."""

    def __init__(self, store: Callable[[], LocalStore]) -> None:
        self._store = store

    def remember(
        self, id: ObjectId, chunks: Sequence[Chunk], places: Mapping[ObjectId, Span] | None
    ) -> None:
        with suppress(Error, OSError):
            remember(self._store(), id, chunks, places)

    def pages_of(self, id: ObjectId) -> KnownPages:
        with suppress(Error, OSError):
            return KnownPages({page.key: data for _, page, data in _pages(self._store(), id)})
        return KnownPages({})


class KnownPages:
    """This keeper has some pages of recipes, and takes nothing more."""

    def __init__(self, pages: Mapping[str, Buffer]) -> None:
        self._pages = pages

    def get(self, key: str) -> Buffer | None:
        return self._pages.get(key)

    def keep(self, fetched: Mapping[str, Buffer]) -> None:
        return None


class _Similar(NamedTuple):
    """This has the pages of some objects' memos, and the path of a file with each chunk."""

    pages: dict[str, Buffer]
    chunks: dict[str, tuple[str, Chunk]]


class Nearby:
    """This has the chunks of one object that are on this host. With `keeps`, it takes more."""

    def __init__(self, store: LocalStore, *, keeps: bool) -> None:
        self._store, self._cache, self._keeps = store, Cache(store), keeps
        self._hooks: Sequence[str] = ()

    def look_for(self, head: Head) -> None:
        """From now on, also look in the objects that are like the one with this recipe."""
        self._hooks = head.hooks
        vars(self).pop("_similar", None)

    def get(self, key: str) -> Buffer | None:
        if (kept := self._cache.chunk(key)) is not None:
            return kept
        if key not in self._similar.chunks:
            return self._similar.pages.get(key)
        path, chunk = self._similar.chunks[key]
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            return chunk.content_of(os.pread(file.fileno(), chunk.size, chunk.start))
        return None

    def keep(self, fetched: Mapping[str, Buffer]) -> None:
        if self._keeps:
            self._cache.keep_chunks(fetched)

    def has_any(self, chunks: Iterable[Chunk]) -> bool:
        return any(self.get(chunk.id) is not None for chunk in chunks)

    @cached_property
    def _similar(self) -> _Similar:
        store, ids, found = self._store, set(), _Similar({}, {})
        for hook in self._hooks:
            with suppress(OSError):
                ids.add(os.readlink(f"{store.root}/{MEMOS}/{hook}.hook").removesuffix(".chunks"))
        for id in filter(is_id, ids):
            paths = store.objects.path(id), self._cache.objects.path(id)
            if path := next(filter(os.path.exists, paths), None):
                with suppress(OSError, Corrupt):
                    for head, page, data in _pages(store, id):
                        pieces = Listing(head, page, data, id).pieces(range(head.size))
                        found.chunks.update({chunk.id: (path, chunk) for chunk, *_ in pieces})
                        found.pages[page.key] = data
                        found.pages[page.without_places().key] = data[: page.list_length]
        return found


def _pages(store: LocalStore, id: str) -> Iterator[tuple[Head, Page, Buffer]]:
    """Yield the sound pages of an object's memo, each with its bytes."""
    data = memoryview(read_file(_memo(store, id), 1 << 32))
    head = Head.parse(data, Span("", 0, len(data)))
    for page in head.pages:
        if sound := page.accept(data[page.span.offset : page.span.end]):
            yield head, page, sound
