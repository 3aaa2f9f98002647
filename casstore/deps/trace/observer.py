"""Observes one build, or reads what one would run, and says what it depends on."""

import os
from collections.abc import Collection, Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from ...core.resolver import Resolver
from ...local.store import LocalStore
from ...model.file import File
from .. import unseen
from ..arguments.describer import Values
from ..code.places import Place
from ..code.project import name_of
from ..code.syntax import nested_in
from ..dependencies import CHANGED, Dependencies
from ..kinds import Answers, Dependency
from ..kinds.process import Library, ProcessSetting
from ..known import SETTINGS
from ..loading import attributes_of
from ..program import Moment
from .changes import Changes
from .code import CodeCollector
from .collector import DependencyCollector
from .completion import Completion
from .conclusion import Conclusion
from .mentions import Strings
from .trace import Trace


class Observer:
    """`call` has described the arguments, and `given` has those that are strings."""

    def __init__(
        self,
        now: Moment,
        ignore: Collection[str],
        call: Values,
        *,
        more: Iterable[Values] = (),
        closure: Iterable[str] = (),
        depends: Iterable[Any] = (),
        covered: Collection[str | File] = (),
        given: Strings,
        pauses: bool = False,
        max_age: float | None = None,
        resolver: Resolver | None = None,
        generators: Mapping[str, str] | None = None,
    ) -> None:
        self.code = code = CodeCollector(now, ignore)
        self._store: LocalStore | None = now.reader.store
        self._ignore = ignore
        self._environ: Mapping[str, str] = dict(os.environ)
        before = Answers(now.project, self._store)
        asked = (ProcessSetting(name).question for name, it in SETTINGS.items() if not it.is_costly)
        self._settings, self._resolver = {each: before[each] for each in asked}, resolver
        root = resolver.root if resolver else ""
        self.trace = Trace(code, pauses=pauses, max_age=max_age, root=root, generators=generators)
        self._completion = Completion(code)
        self._changes: Changes | None = None
        self._entry = entry = now.reader.entry
        functions = [each for each in call.found.values() if type(each) is FunctionType]
        code.covered.update(
            id(it) for each in (entry, *functions) for it in nested_in(each.__code__)
        )
        code.given.update(call.found)
        for values in (call, *more):
            code.named |= values.found
            code.take(values)
        code.mentions.strings, code.mentions.given = set(), {text for text, _ in call.strings}
        for question in closure:
            code.ask(Place.parse(question)[1], "closure")
        code.use(entry.__code__, entry.__globals__)
        self._depend_on(depends)
        for each in (entry, *functions):
            code.written.watch_closure(each)
        self.collector = DependencyCollector(self.trace, call, covered, given)

    def _depend_on(self, things: Iterable[Any]) -> None:
        """A function in `depends` need not run, and neither need any of a module."""
        for each in things:
            (values := Values(self.code.project, self._store)).text(each)
            self.code.hidden |= {
                k: it for k, it in values.found.items() if type(it) is FunctionType
            }
            classes = [it for it in values.found.values() if issubclass(type(it), type)]
            self._completion.assumptions.run_classes(classes)
            if issubclass(type(each), ModuleType) and values.found:
                self._completion.assumptions.whole(
                    name_of(attributes_of(each)), even_if_loaded=True
                )

    def read_all(self) -> None:
        """Take all that the call can reach to have run."""
        world = Answers(self.code.project, self._store)
        self._completion.complete(world, is_blind=True, is_alone=True)

    def predicted(self, *, is_accepted: bool = False) -> Dependencies:
        """Return facts that cover all that a build could run. Those of an accepted result must."""
        if is_accepted:
            self._completion.assumptions.all_importable()
        self.trace.is_blind = True
        return self.facts(None, is_predicted=True)

    def facts(self, after: Moment | None, *, is_predicted: bool = False) -> Dependencies:
        """Return the facts so far. With `after`, see what the build has done to its values."""
        trace, code, completion = self.trace, self.code, self._completion
        world = Answers(code.project, self._store, self._environ, self._resolver, self._ignore)
        world.known.update(self._settings)
        is_blind = trace.is_blind or trace.has_workers
        completion.complete(world, is_blind=is_blind, is_alone=trace.is_alone)
        if after:
            self._changes = Changes(code, after, completion.makers.written_at_import)
        answers = Conclusion(code, completion).facts(
            self._changes.irrelevant if self._changes else set()
        )
        found = self.collector.facts(completion, world, is_predicted=is_predicted)
        said = {*self.collector.unseen}
        read = {
            code.label(Place.parse(each)[1])
            for each in list(code.readings)
            if each.startswith("value ")
        }
        changed = [each for each in code.written.changed() if each not in read]
        changed += ["sys.path"] * code.written.has_led_others_to_a_module(self._entry)
        if self._changes:
            changed += self._changes.changed
            if after:
                self._changes.remember(
                    answers, lambda keys: self._held(keys, found), is_alone=trace.is_alone
                )
        said.update(unseen.changes(f"it changes {_shown(each)}") for each in changed)
        if code.written.has_written_to_a_file:
            said.add(unseen.changes("it writes to a file that was open before the call"))
        answers |= found
        if trace.fault:
            answers[f"watched its build ({trace.fault})"] = CHANGED
        return Dependencies(answers, unseen.few(said), code.mentions.catches_errors)

    def _held(self, functions: Collection[int], answers: dict[str, str]) -> dict[str, str]:
        """Return the facts about the world that these functions have read, or else all of them."""
        collector, held = self.collector, {}
        names = set[str]().union(*(self.trace.held.get(each, ()) for each in functions))
        has_network = not functions or unseen.NETWORK in names
        for question, answer in answers.items():
            it = Dependency.of(question).located(self.code.project)
            if isinstance(it, Library | ProcessSetting) or it.is_an_effect or it.is_of_the_process:
                continue
            is_held = question in collector.unplaced or collector.sources.get(question) in names
            if is_held or not functions or (it.is_remote and has_network):
                held[it.question] = answer
        return held | {
            each: "" for each in collector.unseen if has_network and unseen.is_network(each)
        }


def _shown(label: str) -> str:
    return label.replace("<decorated>", "its instance or its decorators")
