"""An artifact in a remote or packed mirror is fetched as it is used: by member, or by range."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import TypeVar

from ...core.repository import FetchRanges, Readable
from ...errors import Corrupt, Unavailable
from ...local.cache import Cache
from ...local.layout import DOWNLOADS
from ...local.leases import Lease
from ...local.objects import read_file
from ...local.staging import Staging
from ...local.store import LocalStore
from ...model.ids import ObjectId, object_id
from ...model.manifest import Entry, Manifest
from ..blobs import Vanished
from ..index import Index
from ..index.generation import Generation
from ..object_record import ObjectRecord
from .mapped import has_members, records_of

T = TypeVar("T")

_FEW_LEASES = 256  # each lease lengthens a list that the kernel searches
_LONGEST_NOTE = 16 << 20


class FetchedArtifact:
    """An open artifact whose members are fetched into a store's cache, where leases keep them.

    If the cache has a bound, each needs a lease of its own, and otherwise the artifact's will do.
    `for_refs` says that they are about to get refs, and so become the store's own objects instead.
    """

    provenance = b""

    path_of = None

    def __init__(
        self,
        repository: Readable,
        index: Index,
        head: Generation,
        manifest: Manifest,
        store: LocalStore,
        *,
        for_refs: bool = False,
    ) -> None:
        self.repository, self._index, self.manifest = repository, index, manifest
        self._head, self._store = head, store
        self._cache, self._for_refs = Cache(store), for_refs
        self._kept: set[ObjectId] = set()
        self._recent: dict[ObjectId, Lease] = {}  # when these are many, one lease replaces theirs
        self.spared: dict[ObjectId, int] = {}
        self._leases = [store.leases.on_artifact(manifest.id)]
        store.let_gc_notice()
        if store.objects.manifest_if_any(manifest.id) is None:
            with Staging(store) as staging:
                staging.install([staging.add_bytes(manifest.data)])
                store.announce(manifest.id)
        if not for_refs and not self.is_bounded:
            with suppress(OSError):  # on a full disk, `locate` leases each by itself
                ids = {entry.id for entry in manifest.members}
                self._leases.append(self._cache.lease(ids, under=manifest.id))
                self._kept = ids
        # A member that failed once must make the ref a miss from then on, or nothing would heal.
        note = object_id(os.fsencode(f"{repository.location} {manifest.id}"))
        self._failed = f"{store.root}/{DOWNLOADS}/{note}.failed"
        if os.path.exists(self._failed):
            self._try_again()

    @property
    def remote(self) -> FetchedArtifact:
        return self

    @property
    def is_bounded(self) -> bool:
        return self._store.cache_size is not None and not self._for_refs

    @property
    def has_recipes(self) -> bool:
        return self._head.has_recipes

    def _try_again(self) -> None:
        """Repeat the read that has failed. Its note has a member's id and ranges, or nothing."""
        note = ""
        with suppress(FileNotFoundError):
            note = read_file(self._failed, _LONGEST_NOTE).decode("latin-1")
        entries = [entry for entry in self.manifest.members if note.startswith(entry.id)][:1]
        wanted = [range(int(a), int(b)) for a, b in re.findall(r" ([0-9]+) ([0-9]+)", note)]
        if not entries:
            self.locate(self.manifest.members)
        elif not wanted or self.ranges(entries[0])(wanted) is None:
            _ = self.lend(entries[0]) or self.locate(entries)
        with suppress(FileNotFoundError):
            os.unlink(self._failed)

    @contextmanager
    def _noting_failure(self, note: str) -> Iterator[None]:
        try:
            yield
        except Corrupt:
            with suppress(OSError):
                self._store.note(DOWNLOADS, os.path.basename(self._failed), note.encode())
            raise

    def _consistently(self, read: Callable[[Generation], T]) -> T:
        def attempt(head: Generation) -> T:
            if head is not self._head:
                self._head = self._index.holding(head, self.manifest.id)
            return read(self._head)

        return self._index.reading(attempt, self._head)

    # Whole members

    def locate(self, entries: Sequence[Entry]) -> list[str]:
        if not self._for_refs and (new := {entry.id for entry in entries} - self._kept):
            if len(recent := list(self._recent)) + len(new) < _FEW_LEASES:
                self._recent.update(dict.fromkeys(new, self._cache.lease(sorted(new))))
            else:
                self._leases.append(self._cache.lease(sorted(new.union(recent))))
                for id in recent:
                    self._recent.pop(id, None)
            self._kept |= new
        return self._paths(entries)

    def lend(self, entry: Entry) -> tuple[str, Lease] | None:
        if not self.is_bounded:
            return None
        lease = self._cache.lease([entry.id])
        return self._paths([entry])[0], lease

    def _at_hand(self, entry: Entry) -> str | None:
        for objects in (self._store.objects, *([] if self._for_refs else [self._cache.objects])):
            if objects.can_reuse(entry.id, entry.size):
                return objects.path(entry.id)
        return None

    def _paths(self, entries: Sequence[Entry]) -> list[str]:
        store, index = self._store, self._index
        paths = [self._at_hand(entry) for entry in entries]
        for entry, path in zip(entries, paths, strict=True):
            if path == self._cache.objects.path(entry.id):
                self._cache.mark_used(entry.id)
        if absent := [entry for entry, path in zip(entries, paths, strict=True) if not path]:
            from .download import Downloader

            downloader = Downloader(index.backend, store, to_cache=not self._for_refs)
            with self._noting_failure(absent[0].id if len(absent) == 1 else ""):
                self._consistently(
                    lambda head: downloader.fetch(records_of(index, head, absent), self.manifest.id)
                )
            self.spared |= downloader.spared
        objects = store.objects if self._for_refs else self._cache.objects
        return [path or objects.path(entry.id) for entry, path in zip(entries, paths, strict=True)]

    # Ranges

    def ranges(self, entry: Entry) -> FetchRanges:
        from ..chunks.nearby import Nearby
        from ..chunks.reading import Recipe, read_ranges

        index, near = self._index, Nearby(self._store, keeps=True)

        @lru_cache(maxsize=1)  # repacking gives the member another record
        def recipe_of(record: ObjectRecord) -> Recipe:
            recipe = Recipe(index.backend, entry.id, record, near)
            near.look_for(recipe.head)
            return recipe

        def attempt(wanted: Sequence[range], head: Generation) -> bytearray | None:
            (record,) = records_of(index, head, [entry]).values()
            if not record.recipe:
                return None
            try:
                recipe_of(record).pieces(wanted)
            except Corrupt as error:
                has_moved = isinstance(error, Vanished) and index.head().token != head.token
                if record.is_whole and not has_moved:  # its file needs no recipe
                    return None
                raise
            return read_ranges(index.backend, recipe_of(record), wanted, near)

        def fetch(wanted: Sequence[range]) -> bytearray | None:
            if self._at_hand(entry):
                return None
            with self._noting_failure(entry.id + "".join(f" {r.start} {r.stop}" for r in wanted)):
                return self._consistently(partial(attempt, wanted))

        return fetch

    def is_whole(self) -> bool:
        with suppress(Unavailable):
            return has_members(self._index, self.manifest.id)
        return False

    def close(self) -> None:
        self._kept.clear()
        self._leases += self._recent.values()
        self._recent.clear()
        while self._leases:
            self._leases.pop().release()
