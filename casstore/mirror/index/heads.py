"""This finds a mirror's newest generation, also where some of its files are lost.

Generations are numbered without gaps, so the newest is the one with no successor. But a scratch
cleaner removes old ones, a copy lacks the last few, and a restore takes some back. So the search
starts from the newer of two places: the generation that we last saw, and the hint.
"""

import re
from contextlib import suppress
from typing import NamedTuple

from ...errors import Corrupt, Error
from ...model.ids import object_id
from .. import blobs
from ..backends.base import Backend
from .btree import LostNode, Trees
from .generation import FOLDER, MAX_BYTES, Generation, file_of

HINT = "latest"
"""This file is a copy of a recent generation. It may be wrong or missing, so it is checked."""

_MOST_DAMAGED = 8  # a server that answers every name with garbage must not be probed for ever


class _Damaged(Exception):
    """A generation's file is there, and fails its checksum."""


class Head(NamedTuple):
    """This is the newest generation that can be read, with what is wrong around it."""

    generation: Generation
    is_unstored: bool = False
    """Its own file is missing or damaged, and the hint stands in for it."""
    damaged: int = 0
    """The generations after it, up to this one, are damaged."""
    withdrawn: int = 0
    """We or the hint have seen this generation, and it is not there any more."""
    is_unhinted: bool = False
    """The hint is missing or damaged, so a newer generation could be too."""

    def flaw(self) -> str | None:
        number = self.generation.number
        if self.is_unstored:
            return f"the file of generation {number} is lost, and its copy `{HINT}` is used"
        if self.damaged or self.withdrawn:
            what = "is damaged" if self.damaged else "was lost, or undone by a restore"
            return (
                f"generation {self.damaged or self.withdrawn} {what}, so the refs are those of "
                f"generation {number}, without any later change"
            )
        if self.is_unhinted:
            return f"`{HINT}` is lost, so generations after {number} may be lost as well"
        return None


class Heads:
    """This finds, reads and adds the generations of one mirror. Threads may share it.

    `known` is the head that it last found or added, or that won a race against it.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.known = Generation()

    def find(self, *, for_reading: bool = False, listed: int = 0) -> Head:
        """Find the head. `listed` is the greatest number that the caller has seen in a listing.

        A reader is spared a request: it believes a hint that it has seen before, or gets by HTTP.
        """
        known, hint = self.known, self._hint()
        is_believed = for_reading and (hint == known or self._backend.location.startswith("http"))
        starts = [hint, *([known] if known != hint else [])]
        if listed > max(hint.number, known.number):
            starts.append(self._last_readable(listed))
        withdrawn = 0
        for start in sorted(starts, key=lambda each: -each.number):
            if not start.number:
                break
            head = self._from(start)
            if head.generation is not start or (start is hint and is_believed):
                break
            if (stored := self.stored(start.number)) == start:
                break
            if start is hint and not stored and self._has_roots(hint):
                head = head._replace(is_unstored=True)
                break
            withdrawn = withdrawn or start.number
        else:
            start = Generation()
        if not start.number:
            head = self._from(self._last_readable(self.last_listed()))
        self.known = head.generation
        # The first push may not have written the hint yet.
        is_unhinted = not hint.number and head.generation.number > 1
        return head._replace(withdrawn=withdrawn, is_unhinted=is_unhinted)

    def _from(self, start: Generation) -> Head:
        """Take doubling steps up to a generation that is absent, and then bisect."""
        newest, present, absent, damaged = start, start.number, None, 0
        while absent is None or absent - present > 1:
            step = max(1, present - start.number)
            number = present + step if absent is None else (present + absent) // 2
            try:
                found = self._probe(number)
            except _Damaged:
                if (damaged := damaged + 1) > _MOST_DAMAGED:
                    raise blobs.damaged(self._backend, file_of(number)) from None
                present = number
            else:
                newest, present, absent = (
                    (found, number, absent) if found else (newest, present, number)
                )
        if present == newest.number:
            return Head(newest)
        return Head(self._last_readable(present - 1, newest), damaged=present)

    def _last_readable(self, number: int, least: Generation | None = None) -> Generation:
        least = least or Generation()
        for each in range(number, max(least.number, number - _MOST_DAMAGED), -1):
            if found := self.stored(each):
                return found
        return least

    def last_listed(self) -> int:
        """Return the greatest number in the last folder of generations, or 0 without a listing."""
        with suppress(Error, FileNotFoundError):
            for folder in sorted(self._backend.list(FOLDER, deep=False), reverse=True):
                if re.fullmatch(rf"{FOLDER}/\d+", folder.name):
                    names = (file.name for file in self._backend.list(folder.name))
                    if last := max(map(number_in, names), default=0):
                        return last
        return 0

    def last_orphaned(self) -> int:
        """Return the last commit that has left files in a mirror without generations, or 0.

        The first does not count, since a commit writes its nodes before its generation.
        """
        with suppress(Error, FileNotFoundError):
            tokens = (blobs.token_in(file.name) for file in self._backend.list("objects"))
            last = max(map(blobs.generation_of, filter(None, tokens)), default=0)
            return last if last > 1 else 0
        return 0

    def _has_roots(self, generation: Generation) -> bool:
        trees = Trees(self._backend)
        try:
            for root in filter(None, (generation.refs, generation.objects, generation.hooks)):
                trees.node(root)
        except LostNode:
            return False
        return True

    def _hint(self) -> Generation:
        """Return the hint, or the empty generation if it is missing or damaged."""
        rereads = blobs.RereadPolicy(self._backend, cheap=False)
        with suppress(Corrupt, FileNotFoundError):
            while True:
                data = blobs.read_whole(self._backend, HINT, MAX_BYTES, fresh=True)
                if found := Generation.parse(data, f"{self._backend.location}/{HINT}"):
                    return found
                if rereads.settled(object_id(data)):
                    break
        return Generation()

    def _probe(self, number: int) -> Generation | None:
        name, rereads = file_of(number), blobs.RereadPolicy(self._backend)
        while True:
            try:
                data = blobs.read_whole(self._backend, name, MAX_BYTES, fresh=True)
            except FileNotFoundError:
                return None
            found = Generation.parse(data, f"{self._backend.location}/{name}")
            if found and found.number == number:
                return found
            if rereads.settled(object_id(data)):
                raise _Damaged

    def stored(self, number: int) -> Generation | None:
        """Read a generation, unless its file is missing or damaged."""
        with suppress(_Damaged):
            return self._probe(number) if number else Generation()
        return None

    def add(self, new: Generation) -> bool:
        """Make a generation the head, and say whether it was the first to take its number."""
        name, data = file_of(new.number), new.pack()
        if not self._backend.write(name, data, if_absent=True):
            # It may be our own, if an earlier try's reply was lost.
            self.known = blobs.read_checked(
                self._backend, name, MAX_BYTES, lambda found: Generation.parse(found, name)
            )
            if self.known.token != new.token:
                return False
        self.known = new
        with suppress(Error, OSError):
            self._backend.write(HINT, data)
        return True


def number_in(name: str) -> int:
    """Return the number of the generation whose file this is, or 0 for any other file."""
    number = name.rpartition("/")[2]
    return int(number) if number.isdecimal() and name == file_of(int(number)) else 0
