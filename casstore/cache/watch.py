"""Watches one build of a cached call, and says in the end what it depended on."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from os.path import lexists
from typing import Any

from ..core.resolver import Resolver
from ..deps import unseen
from ..deps.arguments.describer import Values
from ..deps.arguments.variables import CACHE
from ..deps.code.project import ROOT
from ..deps.dependencies import CHANGED, Dependencies
from ..deps.kinds import Answers, Dependency
from ..deps.kinds.process import ProjectFolder, Variable
from ..deps.program import Moment
from ..deps.trace import hooks
from ..deps.trace.hearing import hook
from ..deps.trace.passing import tell_of_absence
from ..deps.world import tap
from ..deps.world.activity import NOTHING
from ..errors import is_handlers
from ..events import log
from .keys import Key
from .prediction import observer_of


class Watch:
    """Open for the whole build. What happens inside `running()` is the build's doing.

    `now` has the values as they are before it, and `generators` those of a map at its start.
    """

    def __init__(
        self, resolver: Resolver, key: Key, now: Moment, generators: Mapping[str, str] | None = None
    ) -> None:
        self._key, self._now, self._observer = key, now, observer_of(key, now, resolver, generators)
        self._is_of_a_map = generators is not None
        key.description.check_sources()  # the wait for the lock may have been long
        self._trace, self._collector = self._observer.trace, self._observer.collector
        self.check_sources = key.description.check_sources
        self._stack, self._losses = ExitStack(), 0
        self.draws = self._trace.draws

    def __enter__(self) -> "Watch":
        self._stack.enter_context(hooks.opened(self._trace))
        self._losses = hook.losses()
        self._note_losses()  # something may be in the hook's way already
        return self

    def __exit__(self, *_: object) -> None:
        self._note_losses()
        self._stack.close()

    def _note_losses(self) -> None:
        if self._trace.is_open and hook.losses() != self._losses:
            self._trace.is_blind = True

    def running(self) -> AbstractContextManager[None]:
        return self._trace if hook.reaches_every_thread else self._profiled()

    @contextmanager
    def _profiled(self) -> Iterator[None]:
        hook.follow_this_thread()
        with self._trace:
            yield
        hook.leave_this_thread()

    def turn_to(self, parameter: str, items: Iterable[Any]) -> None:
        """A map's items share a watch, whose key has only the first of them."""
        self._collector.items = {(each, parameter) for each in items if type(each) is str}

    @property
    def signature(self) -> object:
        """This changes whenever the build does something that `facts` has not yet accounted for."""
        self._note_losses()
        return self._trace.size, len(sys.modules)

    @property
    def saw_files(self) -> bool:
        return bool(self._trace.has_files or self._collector.names_files or self._key.covered)

    def would_see_files(self, values: Values) -> bool:
        """Say whether a call with these arguments would depend on files that they name."""
        return bool(values.inputs) or self._collector.would_name_files(values)

    @property
    def may_have_filled(self) -> bool:
        """Whether it has read or imported something for a variable that later builds will use."""
        code = self._observer.code
        return bool(self._trace.held or code.imported.keys() - code.preloaded)

    @property
    def met(self) -> Mapping[int, Any]:
        """The project's functions and classes that the build has come upon."""
        return self._observer.code.found

    def is_a_cache(self, field: str) -> bool:
        """Say whether the code that ran only fills a field, as lazy loading does."""
        writes = list(self._observer.code.writes.values())
        is_filled = any(field in each.fills | each.parts for each in writes)
        return bool(CACHE.search(field)) or (
            is_filled and not any(field in it.others for it in writes)
        )

    @tap.muted
    def note_named(self, named: Iterable[Any]) -> None:
        """The result depends on the classes and functions that its pickles name."""
        for each in named:
            self._observer.code.take_nameless(each)
            self._trace.returns_a_figure |= each.__module__ == "matplotlib.figure"

    @tap.muted
    def facts(self, after: Moment | None, *, holds_paths: bool = False) -> Dependencies:
        """`holds_paths` says that the result names the project's folder, and so fits no other.

        Without `after`, the build is taken to have left its values as they were.
        """
        key = self._key
        self._note_losses()
        if holds_paths:
            self._trace.questions[ProjectFolder(ROOT)] = None
        try:
            traced = self._observer.facts(after)
            touches = list(self._trace.activity.touches.items())
            tell_of_absence(it.name for key, it in touches if it.before == NOTHING and lexists(key))
        except Exception as error:  # such as if it has deleted the folder that its paths begin in
            if is_handlers(error):
                raise
            log.debug("%s could not be watched", key.function.name, exc_info=True)
            return Dependencies({f"watched its build ({type(error).__name__})": CHANGED}, [])
        if key.function.is_async or key.function.is_generator:
            # Other code has run meanwhile, so the body may have seen other values than the key.
            now = Answers(key.function.project, key.store)
            moved = [f"value {name}" for name in key.changed_arguments()]
            asked = [each for each in traced.questions if type(Dependency.of(each)) is Variable]
            moved += [each for each in asked if now[each] != traced.answers[each]]
            traced.answers.update(dict.fromkeys(moved, CHANGED))
        elif not self._is_of_a_map:  # whose builder looks for itself, and less often
            traced.unseen.extend(map(changed_argument, key.changed_arguments(self.is_a_cache)))
        return traced


def changed_argument(name: str) -> str:
    return unseen.changes(f"{unseen.ARGUMENT} {name}")
