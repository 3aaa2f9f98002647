"""Prune frees a mirror's garbage in two steps, with no lock.

First a generation *condemns* what no ref needs, by no longer naming it, and closes expired
uploads; and packs that this has left thin are repacked. Then files are deleted that were already
dead in a generation older than the grace time.
"""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from ...errors import NO_ROOM, Corrupt
from ...events import log
from ...model.refs import label
from ...model.reports import Freed, GcReport
from ...posix import threads
from .. import blobs
from ..backends.base import Listed
from ..index import Edit, Index, btree, generation, heads
from ..index.generation import Generation
from ..index.ref_record import RefRecord
from ..write import build_lock
from ..write.objects import object_of
from .needs import Needs, Usage
from .repack import repack, thin_packs


class Keeping(NamedTuple):
    """This says what prune keeps besides what the refs need, or does not keep of that."""

    history: float = 0.0
    """An overwritten version is kept for so many seconds."""
    without: Collection[tuple[str, str]] = ()
    """A dry run takes the refs with these names and keys for removed."""


class _Condemnation:
    """This works out the edit that drops every object that no ref needs.

    After a lost race it reads only the refs that changed, so as to keep up with busy pushers. It
    drops no more than `most` objects, and `count` says how many its last edit did.
    """

    def __init__(self, index: Index, grace: float, keeping: Keeping, most: int | None) -> None:
        self._index, self._grace, self._keeping, self._most = index, grace, keeping, most
        self.count, self.is_cut_short = 0, False
        self._needed: set[str] = set()
        self._expanded: set[str] = set()
        self._seen: set[btree.Pointer] = set()
        self._candidates: list[str] | None = None
        self._hooks: list[str] | None = None

    def edit(self, head: Generation) -> Edit | None:
        index, seen, unread = self._index, set(self._seen), {}
        for name, key, record in index.records(head, seen=seen):
            if (name, key) in self._keeping.without:
                continue
            self._needed.update(record.texts_apart(key))
            if record.id not in self._expanded:
                unread[record.id] = label(name, key), record
            for older in record.older if self._keeping.history else ():
                if time.time() - older.replaced < self._keeping.history:
                    with suppress(Corrupt):  # then it is lost already
                        self._needed.update(index.manifest(head, older.id).objects())
        needs = threads.each(lambda ref: self._objects(head, *ref), unread.values())
        for id, objects in zip(unread, needs, strict=True):
            self._needed.update(objects)
            self._expanded.add(id)
        self._seen = seen
        if self._candidates is None:
            self._candidates = [
                id for id, _ in index.trees.items(head.objects) if id not in self._needed
            ]
        dead = [id for id in self._candidates if id not in self._needed and index.object(head, id)]
        self.count = len(dead[: self._most])
        self.is_cut_short, dead = self.count < len(dead), dead[: self.count]
        now = time.time()
        expired = {
            t
            for t, (opened, expires) in head.uploads.items()
            if now >= max(expires, opened + self._grace)
        }
        if not dead and not expired:
            return None
        gone = set(dead)
        if self._hooks is None:  # a sample hash that comes later is left to the next prune
            self._hooks = [key for key, _ in index.trees.items(head.hooks)]
        hooks = [key for key in self._hooks if self._is_stale(head, key, gone)]
        return Edit(objects=dict.fromkeys(dead), hooks=dict.fromkeys(hooks), close=expired)

    def _is_stale(self, head: Generation, sample: str, dead: set[str]) -> bool:
        id = object_of(sample)
        return id not in self._needed and (id in dead or not self._index.object(head, id))

    def _objects(self, head: Generation, ref: str, record: RefRecord) -> list[str]:
        try:
            return list(self._index.manifest(head, record.id, record).objects())
        except Corrupt as error:
            raise type(error)(
                f"prune deletes nothing, because it cannot tell what {ref} needs: {error.reason}",
                advice="push that ref again, or remove it",
            ) from None


def _dead(listing: list[Listed], state: Generation, named: set[str]) -> list[Listed]:
    return [
        file
        for file in listing
        if file.name not in named
        and (token := blobs.token_in(file.name))
        and not state.may_still_name(token)
    ]


def _older_than(index: Index, head: Generation, grace: float, numbers: list[int]) -> Generation:
    """Return the newest generation that is older than the grace time, of those that are left."""
    cutoff = time.time() - grace
    if not grace or head.time <= cutoff:
        return head
    old = index.heads.stored(head.floor) or Generation()
    between = [number for number in numbers if head.floor < number < head.number]
    while between:
        at = len(between) // 2
        if not (middle := index.heads.stored(between[at])):
            del between[at]
        elif middle.time <= cutoff:
            old, between = middle, between[at + 1 :]
        else:
            between = between[:at]
    return old


def _strays(index: Index, grace: float, generations: list[Listed]) -> list[Listed]:
    """List the temporary files and build locks that killed writers left.

    Deleting a live one by mistake only costs its writer a retry.
    """
    backend, now = index.backend, time.time()
    locks = list(backend.list(build_lock.FOLDER))
    found = [
        file
        for file in (*backend.list("", deep=False), *generations, *locks)
        if blobs.is_temporary(file.name) and (not grace or now - file.modified >= grace)
    ]
    for file in locks:
        if not blobs.is_temporary(file.name) and (lock := build_lock.read_lock(backend, file.name)):
            *_, expires = lock
            if now - expires >= grace:
                found.append(file)
    return found


def prune(index: Index, grace: float, keeping: Keeping, *, dry_run: bool) -> GcReport:
    """On a full disk, this condemns as many objects as it has room for, frees them, and goes on."""
    freed, most = GcReport(dry_run, 0, 0), None
    while True:
        condemnation = _Condemnation(index, grace, keeping, most)
        report, refusal = _prune(index, grace, condemnation, dry_run=dry_run)
        freed = replace(freed, kept_bytes=0, condemned_bytes=0) + report
        if not refusal and not condemnation.is_cut_short:
            return freed
        if not refusal:
            most = 2 * condemnation.count
        elif condemnation.count > 1:
            most = condemnation.count // 4 or 1
        elif not report.freed_bytes:
            raise refusal


def _refusal_of(step: Callable[[], object]) -> OSError | None:
    """Take a step that deleting can do without, and return its error if the disk is full."""
    try:
        step()
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        return error
    return None


def _prune(
    index: Index, grace: float, condemnation: _Condemnation, *, dry_run: bool
) -> tuple[GcReport, OSError | None]:
    if not index.head().number:
        return GcReport(dry_run, 0, 0), None
    generations = list(index.backend.list(generation.FOLDER))
    numbers = sorted(filter(None, (heads.number_in(file.name) for file in generations)))
    refusal = None if dry_run else _refusal_of(lambda: index.commit(condemnation.edit))
    listing, needs = list(index.backend.list("objects")), Needs(index)

    def thin_in(usage: Usage) -> set[str]:
        return thin_packs(listing, usage.pack_bytes())

    if not dry_run and not refusal and index.head().is_packed:
        usage = index.consistently(needs.usage)
        if thin := thin_in(usage):
            if full := _refusal_of(lambda: repack(index, thin, usage.records_in(thin))):
                log.warning("%s has no room to repack: %s", index.location, full.strerror)
            listing = list(index.backend.list("objects"))

    def survey(head: Generation) -> tuple[int, list[Listed], list[Listed]]:
        edit = condemnation.edit(head) if dry_run else None
        usage, after = needs.usage(head, without=edit.objects if edit else ()), head
        named = usage.files - (thin_in(usage) if dry_run else set())
        if edit:
            after, rewrite = index.next_generation(head, edit)
            named -= set(map(btree.file_of, rewrite.replaced))
        condemned = _dead(listing, after, named)
        if not grace:
            return head.number, condemned, condemned
        old = _older_than(index, head, grace, numbers)
        try:
            return (
                old.number,
                _dead(condemned, old, needs.usage(old, is_past=True).files),
                condemned,
            )
        except btree.LostNode:  # nothing is due until a whole generation is old enough
            return head.floor, [], condemned

    def raise_floor() -> None:
        if due:
            index.commit(lambda head: Edit(floor=floor) if floor > head.floor else None)

    floor, due, condemned = index.consistently(survey)
    strays = _strays(index, grace, generations)
    if not dry_run:
        is_full = _refusal_of(raise_floor)
        threads.every(lambda file: index.backend.delete(file.name), due + strays)
        if is_full:
            _refusal_of(raise_floor)
    groups = {"files past their grace time": due, "leftovers of killed writers": strays}
    freed = [Freed(why, "the mirror", len(fs), _size(fs)) for why, fs in groups.items() if fs]
    kept, waiting = _size(listing) - _size(condemned), _size(condemned) - _size(due)
    return GcReport(dry_run, _size(due + strays), kept, freed, condemned_bytes=waiting), refusal


def _size(files: list[Listed]) -> int:
    return sum(file.size for file in files)
