"""`get_or_build`: one builds and the rest wait.

The locks here only save duplicate work. What makes everyone agree is the commit, which the
first publisher wins.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, Protocol

from ..config.settings import Settings, flag, is_not_building
from ..core.artifact import Artifact
from ..core.batches.items import open_item
from ..core.content import Content, Parts, content_of
from ..core.describe import Description
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.publisher import Publisher
from ..core.resolver import Resolver
from ..core.stage import Stage
from ..core.unstored import REFUSALS, UnstoredArtifact, is_vanishing, unless_vanishing, warn_once
from ..errors import (
    Conflict,
    Corrupt,
    Error,
    InvalidInput,
    Miss,
    Nondeterministic,
    ReadOnly,
    StorageError,
    Timeout,
    Unavailable,
    is_handlers,
    opened_readonly,
    storage_errors,
)
from ..events import log
from ..lockfiles.uses import note_use, open_described
from ..model.ids import short
from ..model.manifest import Manifest
from ..model.refs import Address, Ref
from ..model.units import first_few
from ..posix.interrupts import calling_out, is_in_handler
from .account import Account
from .explain import Explanation, explain_miss

_LOST_RACES = 100  # each to a winner that was removed again before we could open it


class NotStored(Exception):
    """A job has been built, and the store has refused its result, which the job still has."""

    def __init__(self, refusal: Error) -> None:
        self.refusal = refusal


class NotKept(Exception):
    """A function has returned a result that its `keep` does not want stored."""


class Job(Protocol):
    """Something to get or build: a ref that the caller describes, or a cached function's call."""

    @property
    def address(self) -> Address:
        """What its builders lock."""

    def look(self) -> Artifact | Miss: ...

    def locked(self) -> Artifact:
        """Open what the lock file gives for it, or raise `Miss`."""

    def identity(self) -> str:
        """Return what finds it in a lock file after an edit, unless its address does."""

    @property
    def account(self) -> Account: ...

    def why(self, miss: Miss, resolver: Resolver) -> Explanation:
        """`resolver` has the repositories in which to look for the nearest results."""

    def measure(self, stored: Artifact) -> Manifest:
        """Build, and hash the result without storing it, for a comparison with `stored`."""

    def built(self) -> AbstractContextManager[Callable[[], Artifact]]:
        """Build, and give a function that publishes the result, as often as need be."""


class Described:
    """A ref, whose members `build()` returns. With `staged`, `build(stage)` fills a stage."""

    def __init__(
        self,
        resolver: Resolver,
        name: str,
        description: Description,
        build: Callable[..., Any],
        staged: bool,
    ) -> None:
        if not callable(build):
            raise InvalidInput(
                f"build must be a function, not a {type(build).__name__}", advice="pass it uncalled"
            )
        self._resolver, self._description = resolver, description
        self._build, self._staged = build, staged
        self._content: Content | None = None
        self.address = description.address(name)
        self.account = Account(resolver, name, time.monotonic())

    def look(self) -> Artifact | Miss:
        with storage_errors("look up a ref"):
            address = self._description.address_in(self._resolver.repositories, self.address.name)
            found = self._resolver.find(address, touch=True)
            if not isinstance(found, Miss):
                return Artifact(self._resolver, found, address)
            return found if (item := open_item(self._resolver, address)) is None else item

    def locked(self) -> Artifact:
        return open_described(self._resolver, self.address.name, self._description)

    def identity(self) -> str:
        return ""

    def why(self, miss: Miss, resolver: Resolver) -> Explanation:
        with storage_errors(f"look up {self.address}"):
            checks = self._description.witnesses
            return explain_miss(resolver, self.address, miss, checks=checks)

    def measure(self, stored: Artifact) -> Manifest:
        if self._staged:
            with Stage(self._resolver) as stage:
                return self._filled(stage).seal()
        content = self._made()
        with storage_errors("hash the rebuilt members"):
            return content.manifest(None)

    @contextmanager
    def built(self) -> Iterator[Callable[[], Artifact]]:
        name, description = self.address.name, self._description
        description.new_address(name)
        description.check_sources()  # the wait for the lock may have been long
        recorder = ProvenanceRecorder("get_or_build", self._build)
        # Tolerant: a mirror that went away during the build must not cost the build.
        if self._staged:
            with Stage(self._resolver, recorder, tolerant=True) as stage:
                with recorder.running():
                    self._filled(stage)
                yield partial(stage.publish, name, description)
        else:
            with Publisher(self._resolver, recorder, tolerant=True) as publisher:
                with recorder.running():
                    self._content = self._made()
                yield partial(publisher.publish, name, description, self._content)

    def get_or_build(self, settings: Settings, timeout: float | None) -> Artifact:
        """Return the artifact. If the store refuses one that is only values, it stays in memory."""
        try:
            self.account.served(artifact := get_or_build(self._resolver, self, settings, timeout))
            return artifact
        except NotStored as failure:
            refusal = failure.refusal
        if not isinstance(self._content, Parts) or not (held := self._content.in_memory()):
            raise refusal
        warn_once(self._resolver.root, refusal)
        return UnstoredArtifact(self._resolver, self.address, *held)

    def _made(self) -> Content:
        members = calling_out(self._build)
        try:
            return content_of(members, None, self._resolver.writes_to)
        except InvalidInput as error:
            raise error.carrying(members) from None

    def _filled(self, stage: Stage) -> Stage:
        returned = calling_out(self._build, stage)
        if isinstance(returned, Mapping) and not isinstance(returned, Artifact):
            for member, value in returned.items():
                stage.add(member, value)
        return stage


def is_checking(settings: Settings) -> bool:
    """Say whether a hit is built again and compared, which no-build mode forbids."""
    is_asked = flag("CASSTORE_CHECK") if settings.check is None else settings.check
    return is_asked and not is_not_building(settings)


def get_unless_buildable(resolver: Resolver, job: Job, settings: Settings) -> Artifact | Miss:
    """Return a hit, or a miss that may be built. Raise for one that may not."""
    check = is_checking(settings)
    if isinstance(found := job.locked() if settings.lock else _look(resolver, job), Artifact):
        if check:
            with ProvenanceRecorder().running():
                _compare(job.address, found.manifest, job.measure(found))
        return note_use(resolver, found, job.identity)
    miss = found
    require_building(resolver, settings, lambda: job.why(miss, resolver).reason, miss.broken)
    return found


def _look(resolver: Resolver, job: Job) -> Artifact | Miss:
    try:
        return job.look()
    except (StorageError, Corrupt) as error:
        if is_handlers(error) or not is_vanishing(resolver):
            raise
        return Miss(f"{job.address} misses: {error.reason}")


def require_building(
    resolver: Resolver, settings: Settings, why: Callable[[], str], broken: Ref | None = None
) -> None:
    """Raise, and say `why` it was needed, if nothing may be built."""
    if is_not_building(settings):
        raise Miss(f"{why()}; building is off (CASSTORE_NO_BUILD)", broken)
    if settings.readonly:
        refusal = opened_readonly("build it", resolver.root)
        raise ReadOnly(f"{why()}; {refusal.reason}")
    resolver.signer()  # a key that cannot sign must fail before the work


def announce(resolver: Resolver, job: Job, miss: Miss) -> None:
    level = logging.WARNING if miss.broken else logging.INFO
    if log.isEnabledFor(level):
        with unless_vanishing(resolver):
            log.log(level, "building: %s", job.why(miss, resolver).reason)
    job.account.building(partial(job.why, miss, resolver.alone()))


def get_or_build(
    resolver: Resolver, job: Job, settings: Settings, timeout: float | None = None
) -> Artifact:
    """Return a hit, or what this or another builder has published. It may raise `NotStored`."""
    if isinstance(found := get_unless_buildable(resolver, job, settings), Artifact):
        return found
    return note_use(resolver, _build(resolver, job, timeout), job.identity)


def _build(resolver: Resolver, job: Job, timeout: float | None) -> Artifact:
    with only_builder(resolver, job.address, timeout):
        if isinstance(found := _look(resolver, job), Artifact):
            job.account.is_delayed = True
            return found
        announce(resolver, job, found)
        with job.built() as publish:
            try:
                artifact = _published(job, publish)
                job.account.built(artifact.key or "")
                return artifact
            except REFUSALS as refusal:
                if is_handlers(refusal):
                    raise
                raise NotStored(refusal) from None


def _published(job: Job, publish: Callable[[], Artifact]) -> Artifact:
    for _ in range(_LOST_RACES):
        with suppress(Conflict):
            return publish()
        if isinstance(winner := job.look(), Artifact):
            return winner
    return publish()


@contextmanager
def only_builder(resolver: Resolver, address: Address, timeout: float | None) -> Iterator[None]:
    """Wait to be the only builder: first on this host, and then, through a mirror, among hosts."""
    with ExitStack() as locks:
        try:
            with storage_errors(f"take the lock for building {address}"):
                _lock(locks, resolver, address, timeout)
        except Unavailable as error:
            log.warning("building %s without the mirror's build lock: %s", address, error)
        except REFUSALS as error:  # the commit will be refused too, and will say so
            if isinstance(error, Timeout) or is_handlers(error):
                raise
        yield


def _lock(locks: ExitStack, resolver: Resolver, address: Address, timeout: float | None) -> None:
    start, name = time.monotonic(), f"build {address.key} {address.name}"
    if locks.enter_context(resolver.workspace().locks.hold(name, f"building {address}", timeout)):
        left = None if timeout is None else max(0, timeout - (time.monotonic() - start))
        locks.enter_context((resolver.push_to or resolver.home).build_lock(address, left))
    elif not is_in_handler():  # a handler builds beside the build that it has interrupted
        raise InvalidInput(
            f"the build of {address} asks for {address} itself",
            advice="give the inner step another name or description",
        )


def _compare(address: Address, stored: Manifest, rebuilt: Manifest) -> None:
    names = stored.differing(rebuilt)
    if names or stored.result != rebuilt.result:
        listed = first_few(names, 20)
        raise Nondeterministic(
            f"a rebuild of {address} differs from {short(stored.id)} in "
            f"{listed or 'the structure of its result'}",
            tuple(names),
            advice="seed the builder, or add what it depends on to the description",
        )
