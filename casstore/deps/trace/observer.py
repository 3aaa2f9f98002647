"""Observes one build, or reads what one would run, and says what it depends on."""

import os
from collections.abc import Collection, Iterable, Mapping
from types import FunctionType, ModuleType
from typing import Any

from ...local.store import LocalStore
from .. import unseen
from ..arguments.describer import Values
from ..code.places import Place
from ..code.project import name_of
from ..code.syntax import nested_in
from ..dependencies import CHANGED, Dependencies
from ..kinds import UNREADABLE, Answers, Dependency, Library, ProcessSetting
from ..known import SETTINGS
from ..libraries import package_of
from ..loading import attributes_of
from ..program import Moment
from ..reader import UNLOADED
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
        covered: Iterable[str] = (),
        given: Strings,
        pauses: bool = False,
        max_age: float | None = None,
    ) -> None:
        self.code = code = CodeCollector(now, ignore)
        self._store: LocalStore | None = now.reader.store
        self._environ: Mapping[str, str] = dict(os.environ)
        before = Answers(now.project, self._store)
        self._settings = {each: before[each] for each in (f"setting {name}" for name in SETTINGS)}
        self.trace = Trace(code, pauses=pauses, max_age=max_age)
        self._completion = Completion(code)
        self._changes: Changes | None = None
        entry = now.reader.entry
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
        world = Answers(code.project, self._store, self._environ)
        world.known.update(self._settings)
        is_blind = trace.is_blind or trace.has_workers
        completion.complete(world, is_blind=is_blind, is_alone=trace.is_alone)
        if after:
            self._changes = Changes(code, after, completion.makers.written_at_import)
        answers = Conclusion(code, completion).facts(
            self._changes.irrelevant if self._changes else set()
        )
        questions, moved = self.collector.questions(completion, is_predicted=is_predicted)
        found = {each: world[each] for each in sorted(questions)}
        moved |= {
            question
            for each, then in completion.world.items()
            if found.get(question := self.collector.portable(each), then) != then
        }
        said = {*self.collector.unseen, *filter(None, map(_unanswered, found, found.values()))}
        if self._changes:
            said.update(map(unseen.changing, self._changes.changed))
            if after:
                self._changes.remember(
                    answers, lambda keys: self._held(keys, found), is_alone=trace.is_alone
                )
        answers |= found | dict.fromkeys(moved & questions, CHANGED)
        if trace.fault:
            answers[f"watched its build ({trace.fault})"] = CHANGED
        return Dependencies(answers, sorted(said), code.mentions.catches_errors)

    def _held(self, functions: Collection[int], answers: dict[str, str]) -> dict[str, str]:
        """Return the facts about the world that these functions have read, or else all of them."""
        project, held = self.code.project, {}
        names = self.collector.guessed.union(*(self.trace.held.get(each, ()) for each in functions))
        for question, answer in answers.items():
            located = Dependency.of(question).located(project)
            if not isinstance(located, Library | ProcessSetting) and (
                not functions or located.subject in names
            ):
                held[located.question] = answer
        return held


def _unanswered(question: str, answer: str) -> str | None:
    if answer not in (UNREADABLE, "unknown"):
        return None
    it = Dependency.of(question)
    is_library = isinstance(it, Library | ProcessSetting)
    entry = f"library:{it.subject.partition(' ')[0]}" if is_library else f"file:{it.subject}"
    return unseen.allowed_by(entry, f"{it.subject} is {answer}")


def pass_on(traced: Dependencies, inner: Moment, outer: Trace) -> None:
    """Give the facts of an inner cached call to a build that made it, in that build's terms."""
    code, entry = outer.code, inner.reader.entry
    own = code.project.module_of(inner.project.scope)
    if code.project.owns(entry.__globals__):
        code.ran_unread[id(entry.__code__)] = entry.__code__, entry.__globals__
    else:
        code.mentions.packages.add(package_of(inner.project.module))
    code.mentions.catches_errors |= traced.catches
    for question, answer in traced.answers.items():
        kind, place = Place.parse(question)
        if answer == CHANGED:
            outer.fault = "in an inner call"
        if (each := Dependency.of(question).located(inner.project)).kind:
            outer.questions.add(each.question)
            outer.hold(each.subject)
            continue
        scope = inner.project.scope_of(place.module)
        module = (
            place.module
            if scope is None
            else code.project.module_of(scope)
            if place.module
            else own
        )
        is_ours = scope is None or code.project.owns(scope)
        if not kind or module is None or not is_ours:
            code.mentions.packages.add(package_of(place.module))
            continue
        place = place._replace(module=module)
        if kind in ("code", "made", "import", "module") or inner.read(question).answer == UNLOADED:
            code.inner[place.question(kind)] = answer
        else:  # its answer names things as the inner function's module does
            asked = place.question(kind)
            code.inner.setdefault(asked, code.now.answer(asked) if own else answer)
            code.check_import(place)
