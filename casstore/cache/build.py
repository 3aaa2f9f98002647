"""`get_or_build`: one builds and the rest wait.

The locks here only save duplicate work. What makes everyone agree is the commit, which the
first publisher wins.
"""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..core.artifact import Artifact
from ..core.content import Content, content_of
from ..core.describe import Description
from ..core.publisher import Publisher
from ..core.resolver import Resolver
from ..core.stage import Stage
from ..errors import (
    Conflict,
    InvalidInput,
    Miss,
    Nondeterministic,
    ReadOnly,
    Unavailable,
    storage_errors,
)
from ..events import log
from ..model.ids import short
from ..model.manifest import Manifest
from ..model.refs import Address
from ..model.units import first_few
from ..posix.interrupts import calling_out, is_in_handler
from ..sources.walk import LeaveOut

_LOST_RACES = 100  # each to a winner that was removed again before we could open it


@dataclass(frozen=True)
class Recipe:
    """How to build: `make()` gives content, or `fill(stage)` fills a stage."""

    make: Callable[[], Content] | None = None
    fill: Callable[[Stage], object] | None = None

    @classmethod
    def of(cls, build: Callable[..., Any], staged: bool, leave_out: LeaveOut) -> Recipe:
        if not callable(build):
            raise InvalidInput(
                f"build must be a function, not a {type(build).__name__}", advice="pass it uncalled"
            )
        return (
            cls(fill=build)
            if staged
            else cls(make=lambda: content_of(calling_out(build), None, leave_out))
        )

    def measure(self, resolver: Resolver) -> Manifest:
        if self.make:
            content = self.make()
            with storage_errors("hash the rebuilt members"):
                return content.manifest(None)
        with Stage(resolver) as stage:
            return self._filled(stage).seal()

    @contextmanager
    def built(
        self, resolver: Resolver, name: str, description: Description
    ) -> Iterator[Callable[[], Artifact]]:
        """Build, and give a function that publishes the result, as often as need be."""
        # Tolerant: a mirror that went away during the build must not cost the build.
        if self.make:
            with Publisher(resolver, tolerant=True) as publisher:
                yield partial(publisher.publish, name, description, self.make())
        else:
            with Stage(resolver, tolerant=True) as stage:
                yield partial(self._filled(stage).publish, name, description)

    def _filled(self, stage: Stage) -> Stage:
        assert self.fill
        returned = calling_out(self.fill, stage)
        if isinstance(returned, Mapping) and not isinstance(returned, Artifact):
            for member, value in returned.items():
                stage.add(member, value)
        return stage


def get_or_build(
    resolver: Resolver,
    name: str,
    description: Description,
    recipe: Recipe,
    *,
    timeout: float | None,
    no_build: bool,
    check: bool,
) -> Artifact:
    address = description.address(name)
    found = _look(resolver, address)
    if isinstance(found, Artifact):
        if check and not no_build:
            _compare(address, found.manifest, recipe.measure(resolver))
        return found
    if no_build:
        raise Miss(
            f"{_why(resolver, address, found)}; building is off (CASSTORE_NO_BUILD)", found.broken
        )
    try:
        resolver.home.require_writable("build it")
    except ReadOnly as error:
        raise ReadOnly(
            f"{_why(resolver, address, found)}; {error.reason}", advice=error.advice
        ) from None
    with _only_builder(resolver, address, timeout):
        found = _look(resolver, address)
        if isinstance(found, Artifact):
            return found
        level = logging.WARNING if found.broken else logging.INFO
        if log.isEnabledFor(level):
            log.log(level, "building: %s", _why(resolver, address, found))
        description.check_sources()  # the wait may have been long
        with recipe.built(resolver, name, description) as publish:
            for _ in range(_LOST_RACES):
                with suppress(Conflict):
                    return publish()
                if isinstance(winner := _look(resolver, address), Artifact):
                    return winner
            return publish()


def _look(resolver: Resolver, address: Address) -> Artifact | Miss:
    with storage_errors("look up a ref"):
        found = resolver.find(address, touch=True)
    return found if isinstance(found, Miss) else Artifact(resolver, found, address)


def _why(resolver: Resolver, address: Address, miss: Miss) -> str:
    from .explain import explain_miss

    with storage_errors(f"look up {address}"):
        return explain_miss(resolver, address, miss).reason


@contextmanager
def _only_builder(resolver: Resolver, address: Address, timeout: float | None) -> Iterator[None]:
    """Wait to be the only builder: first on this host, and then, through a mirror, among hosts."""
    start = time.monotonic()
    with ExitStack() as stack:
        with storage_errors(f"take the lock for building {address}"):
            name, activity = f"build {address.key} {address.name}", f"building {address}"
            if stack.enter_context(resolver.workspace().locks.hold(name, activity, timeout)):
                left = None if timeout is None else max(0, timeout - (time.monotonic() - start))
                try:
                    stack.enter_context(
                        (resolver.push_to or resolver.home).build_lock(address, left)
                    )
                except Unavailable as error:
                    log.warning("%s without the mirror's build lock: %s", activity, error)
            elif not is_in_handler():  # a handler builds beside the build that it has interrupted
                raise InvalidInput(
                    f"the build of {address} asks for {address} itself",
                    advice="give the inner step another name or description",
                )
        yield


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
