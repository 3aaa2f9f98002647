"""Watches one build of a cached call, and says in the end what it depended on."""

import os
import sys

from ..deps import unseen
from ..deps.arguments.describer import Values
from ..deps.code.project import ROOT
from ..deps.dependencies import Dependencies
from ..deps.kinds import Dependency, Variable
from ..deps.trace import hooks, trace
from .current import CHANGED, CurrentState
from .keys import Key


class Watch:
    """Open for the whole build. What happens inside `running()` is the build's doing."""

    def __init__(self, key: Key) -> None:
        self._key, self._collector, self._environ = key, key.collector(), dict(os.environ)
        key.description.check_sources()  # the wait for the lock may have been long
        function = key.function
        self._trace = trace.Trace(
            function.project, pauses=function.is_generator, max_age=function.options.max_age
        )
        self.running = self._trace.running
        self.check_sources = key.description.check_sources
        self._changed: dict[str, str] = {}
        self._is_open = self._has_facts = False

    def __enter__(self) -> "Watch":
        hooks.begin(self._trace, paths=self._collector.uses_libraries)
        self._is_open = True
        return self

    def __exit__(self, *_: object) -> None:
        self._is_open = False
        hooks.end(self._trace)
        late = self._key.changed_state()
        for name in late.keys() - self._changed.keys() if self._has_facts else ():
            self._key.function.warn(f"a hit cannot be checked in full: {unseen.changing(name)}")
        self._changed |= late

    @property
    def signature(self) -> object:
        """This changes whenever the build does something that `facts` has not yet accounted for."""
        return self._trace.size, len(sys.modules)

    @property
    def saw_files(self) -> bool:
        return bool(self._trace.has_files or self._collector.names_files or self._key.covered)

    def would_see_files(self, values: Values) -> bool:
        """Say whether a call with these arguments would depend on files that they name."""
        return bool(values.inputs) or self._collector.would_name_files(values)

    def facts(self, *, holds_paths: bool) -> Dependencies:
        """`holds_paths` says that the result names the project's folder, and so fits no other."""
        self._has_facts = True
        if self._is_open:
            self._changed |= self._key.changed_state()
        if holds_paths:
            self._trace.questions.add(f"place {ROOT}")
        self._collector.unseen.update(map(unseen.changing, self._changed))
        try:
            traced = CurrentState(self._key, self._environ).traced(self._collector, self._trace)
        except OSError:  # it has deleted the folder that its paths begin in
            return Dependencies({"file the working folder": CHANGED}, [], [])
        # What a build has loaded into a variable, later ones use without reading it again.
        loaded, now = self._key.function.loaded, CurrentState(self._key).answers
        if "None" in self._changed.values():
            loaded.update({question: traced.answers[question] for question in traced.questions})
        for question, then in list(loaded.items()):
            traced.answers.setdefault(question, then if now[question] == then else CHANGED)
        if self._key.function.is_async or self._key.function.is_generator:
            # Other code has run meanwhile, so the body may have seen other values than the key.
            moved = [f"value {name}" for name in self._key.changed_arguments()]
            asked = [each for each in traced.questions if type(Dependency.of(each)) is Variable]
            moved += [each for each in asked if now[each] != traced.answers[each]]
            traced.answers.update(dict.fromkeys(moved, CHANGED))
        return traced
