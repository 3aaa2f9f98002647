"""Chunks that this host has already need not travel: those in the cache, and in similar objects.

A store keeps a *memo* of each large object that it has pushed or fetched, which is the object's
recipe with all its pages, so those need not travel either. Links that are named after its least
sample hashes lead to it. For an object in the cache, both are kept there too, within its bound.
A memo may be stale, or missing.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ...errors import Corrupt, Error
from ...local.cache import Cache
from ...local.layout import MEMOS
from ...local.objects import read_file
from ...local.store import LocalStore
from ...model.ids import ObjectId, is_id, object_id
from ...model.manifest import Entry
from ...posix import atomic
from ..object_record import LARGEST_FRAME, Span
from . import recipes
from .cutting import Buffer, Chunk, Items
from .packing import Source
from .recipes import Head, Listing, Page

_LINKS = 8
_LINKS_IF_BOUNDED = 4  # each takes a block of the cache


def _memo(store: LocalStore, id: str) -> str:
    return f"{store.root}/{MEMOS}/{id}.chunks"


def _cache_key(name: str) -> str:
    return object_id(f"memo {name}".encode())


def remember_in_cache(
    store: LocalStore, id: ObjectId, chunks: Sequence[Chunk], places: Mapping[ObjectId, Span] | None
) -> None:
    most = _LINKS if store.cache_size is None else _LINKS_IF_BOUNDED
    links = {_cache_key(sample): id.encode() for sample in recipes.sample_hashes(chunks)[:most]}
    Cache(store).keep_chunks({_cache_key(id): b"".join(recipes.pack(chunks, places)), **links})


def remember(
    store: LocalStore,
    id: ObjectId,
    chunks: Sequence[Chunk],
    places: Mapping[ObjectId, Span] | None = None,
) -> None:
    with suppress(OSError):
        store.note(MEMOS, f"{id}.chunks", b"".join(recipes.pack(chunks, places)))
        link, prefix = partial(os.symlink, f"{id}.chunks"), f"{store.root}/staging/"
        for sample in recipes.sample_hashes(chunks)[:_LINKS]:
            atomic.place(f"{store.root}/{MEMOS}/{sample}.hook", link, prefix=prefix)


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
        return KnownPages()


class KnownPages(dict[str, Buffer]):
    """A keeper that has some pages of recipes, and takes nothing more."""

    keeps = False

    def keep(self, fetched: Mapping[str, Buffer]) -> None:
        return None


class _Similar(NamedTuple):
    """This has the pages of some objects' memos, and the path of a file with each chunk."""

    pages: dict[str, Buffer]
    chunks: dict[str, tuple[str, Chunk]]


class Nearby:
    """This has the chunks of one object that are on this host. With `keeps`, it takes more."""

    def __init__(self, store: LocalStore, *, keeps: bool) -> None:
        self._store, self._cache, self.keeps = store, Cache(store), keeps
        self._has_cache = keeps or os.path.isdir(self._cache.objects.folder)
        self._samples: Sequence[str] = ()
        self._similar: _Similar | None = None  # found when first needed

    def look_for(self, head: Head) -> None:
        """From now on, also look in the objects that are like the one with this recipe."""
        self._samples, self._similar = head.samples, None

    def get(self, key: str) -> Buffer | None:
        if self._has_cache and (kept := self._cache.chunk(key)) is not None:
            return kept
        similar = self._similar = self._similar or self._find_similar()
        if key not in similar.chunks:
            return similar.pages.get(key)
        path, chunk = similar.chunks[key]
        with suppress(OSError), open(path, "rb", buffering=0) as file:
            return chunk.content_of(os.pread(file.fileno(), chunk.size, chunk.start))
        return None

    def keep(self, fetched: Mapping[str, Buffer]) -> None:
        if self.keeps:
            self._cache.keep_chunks(fetched)

    def has_any(self, chunks: Iterable[Chunk]) -> bool:
        return any(self.get(chunk.id) is not None for chunk in chunks)

    def _find_similar(self) -> _Similar:
        store, ids, found = self._store, set(), _Similar({}, {})
        for sample in self._samples:
            ids.add((self._cache.chunk(_cache_key(sample)) or b"").decode("latin-1"))
            with suppress(OSError):
                ids.add(os.readlink(f"{store.root}/{MEMOS}/{sample}.hook").removesuffix(".chunks"))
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
    data = memoryview(Cache(store).chunk(_cache_key(id)) or read_file(_memo(store, id), 1 << 32))
    head = Head.parse(data, Span("", 0, len(data)))
    for page in head.pages:
        if sound := page.accept(data[page.span.offset : page.span.end]):
            yield head, page, sound
