"""This finds a mirror's newest generation, also where some of its files are lost.

Generations are numbered without gaps, so the newest is the one with no successor. But a scratch
cleaner removes old ones, a copy lacks the last few, and a restore takes some back. So the search
starts from the newer of two places: the generation that we last saw, and the hint. Both
may lie before a gap, so it ends with a listing of the names that follow.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ...errors import Corrupt, Error, ReadOnly, Unavailable
from ...model.ids import object_id
from ...posix import threads
from .. import blobs
from ..backends.retries import Retrying
from .generation import FOLDER, MAX_BYTES, Generation, file_of

HINT = "latest"
"""This file is a copy of a recent generation. It may be wrong or missing, so it is checked."""

ReadAhead = Callable[[str | None], object]
"""This reads the root of a tree, which a reader is about to want."""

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
    """The hint is missing or damaged."""
    is_overtaken: bool = False
    """There is no hint, and files of later commits are there, or that cannot be ruled out."""

    @property
    def is_doubtful(self) -> bool:
        """Say whether a later commit may be lost, which may have replaced any of the refs."""
        return bool(self.damaged) or self.is_overtaken

    def flaw(self) -> str | None:
        number = self.generation.number
        if self.damaged:
            return f"generation {self.damaged} is damaged, so any ref may be out of date"
        if self.is_overtaken:
            return (
                f"`{HINT}` is lost, and generations after {number} may be too, so any ref may be "
                "out of date"
            )
        if self.is_unstored:
            return f"the file of generation {number} is lost, and its copy `{HINT}` is used"
        if self.withdrawn:
            return (
                f"generation {self.withdrawn} was undone by a restore, so the refs are those of "
                f"generation {number}"
            )
        return None


class Heads:
    """This finds, reads and adds the generations of one mirror. Threads may share it.

    `known` is the head that it last found or added, or that won a race against it.
    """

    def __init__(self, backend: Retrying) -> None:
        self._backend = backend
        self.known = Generation()
        self._unhinted: Head | None = None  # kept, since finding it lists every file

    def find(self, *, for_reading: bool = False, read_ahead: ReadAhead = bool) -> Head:
        """Find the head.

        A reader is spared requests: it believes a hint that it has seen before, or gets by HTTP,
        and it looks past each head only once.
        """
        known, hint = self.known, self._hint()
        is_on_the_web = self._backend.location.startswith("http")
        is_in_a_bucket = not (is_on_the_web or self._backend.folder)
        is_news = for_reading and is_in_a_bucket and hint.number > known.number
        if is_news and (found := self._checked_at_once(hint, read_ahead)):
            self.known, self._unhinted = found.generation, None
            return found
        is_believed = for_reading and (hint == known or is_on_the_web)
        starts = [hint, *([known] if known != hint else [])]
        withdrawn = 0
        for start in sorted(starts, key=lambda each: -each.number):
            if not start.number:
                break
            head = self._from(start)
            if head.generation is not start or (start is hint and is_believed):
                break
            if (stored := self.stored(start.number)) == start:
                break
            if start is hint and not stored:
                head = head._replace(is_unstored=True)
                break
            withdrawn = withdrawn or start.number
        else:
            start = Generation()
        if not start.number:
            head = self._at(self.last_listed(), Generation())
        elif not for_reading or head.generation != known:
            head = self._past_gaps(head, probe=not for_reading)
        self.known = head.generation
        # The first push may not have written the hint yet.
        if not hint.number and head.generation.number > 1:
            head = self._without_hint(head.generation)._replace(damaged=head.damaged)
        else:
            self._unhinted = None
        return head._replace(withdrawn=withdrawn)

    def _checked_at_once(self, hint: Generation, read_ahead: ReadAhead) -> Head | None:
        """Make all of a new hint's checks in one round trip. Return None if its file differs."""

        def successor() -> int:
            with suppress(_Damaged):
                if not self._probe(hint.number + 1):
                    return 0
            return hint.number + 1

        checks: list[Callable[[], Any]] = [
            partial(self.stored, hint.number),
            successor,
            partial(self._last_after, hint.number),
            *(partial(read_ahead, root) for root in (hint.refs, hint.objects)),
        ]
        stored, probed, listed, *_ = threads.every(lambda check: check(), checks)
        if stored != hint:
            return None
        last = max(probed, listed or 0)
        return self._at(last, hint) if last else Head(hint)

    def _past_gaps(self, head: Head, *, probe: bool) -> Head:
        """Go on to the last generation that is listed. Without a listing, `probe` one further."""
        number = max(head.generation.number, head.damaged)
        if (last := self._last_after(number)) is None:
            last = number + 2 if probe and self.stored(number + 2) else 0
        return self._at(last, head.generation) if last else head

    def _last_after(self, number: int) -> int | None:
        """Return the last later generation that is listed, 0 for none, or None with no listing."""
        with suppress(Error, FileNotFoundError):
            later = self._backend.list(FOLDER, after=file_of(number))
            return max((number_in(file.name) for file in later), default=0)
        return None

    def _at(self, listed: int, least: Generation) -> Head:
        """Find the head, given the number of a generation whose file is there."""
        head = self._from(self._last_readable(listed, least))
        is_short = head.generation.number < listed
        return head._replace(damaged=max(listed, head.damaged)) if is_short else head

    def _without_hint(self, newest: Generation) -> Head:
        """Look for what a lost commit has left. A live writer puts the hint back before that."""
        if not (head := self._unhinted) or head.generation != newest:
            try:
                is_overtaken = self._last_written() > newest.number
            except (ReadOnly, Unavailable):
                is_overtaken = True
            is_overtaken = is_overtaken and not self._hint().number
            head = self._unhinted = Head(newest, is_unhinted=True, is_overtaken=is_overtaken)
        return head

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

    def _last_readable(self, number: int, least: Generation) -> Generation:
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
            return last if (last := self._last_written()) > 1 else 0
        return 0

    def _last_written(self) -> int:
        """Return the number of the last commit that has written files, or that has begun to."""
        tokens = (blobs.token_in(file.name) for file in self._backend.list("objects"))
        return max(map(blobs.generation_of, filter(None, tokens)), default=0)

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
        name = file_of(new.number)
        if not self._backend.write(name, new.pack(), if_absent=True):
            # It may be our own, if an earlier try's reply was lost.
            self.known = blobs.read_checked(
                self._backend, name, MAX_BYTES, lambda found: Generation.parse(found, name)
            )
            if self.known.token != new.token:
                return False
        self.known = new
        # Some buckets take one write a second to a name. So the hint is not waited for, and a
        # commit that opens an upload leaves that write to the commit which is about to follow.
        if self._backend.folder or new.number == 1 or new.token not in new.uploads:
            with suppress(Error, OSError):
                self._backend.offer(HINT, new.pack())
        return True

    def leave_hint(self, head: Generation) -> None:
        with suppress(Error, OSError):
            self._backend.write(HINT, head.pack())


def number_in(name: str) -> int:
    """Return the number of the generation whose file this is, or 0 for any other file."""
    number = name.rpartition("/")[2]
    return int(number) if number.isdecimal() and name == file_of(int(number)) else 0
