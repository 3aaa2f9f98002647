"""What a build has done to the values that it read, and what it leaves for later builds.

Lazy loading and memo tables are no change: the call would have given the same without them. A
counter is, and a hit would not repeat it.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any
from weakref import finalize

from ..arguments.variables import CACHE, Variables, is_unset
from ..code.places import MISSING, Guards, Place
from ..code.statements import EVERY
from ..code.uses import uses_of
from ..fillings import (
    Filling,
    Importing,
    Warming,
    Work,
    crowded,
    fillings,
    importings,
    properties,
    warmings,
)
from ..inspection import innermost
from ..libraries import ABSENT
from ..loading import attributes_of, loaded
from ..marks import mark_of
from ..program import Moment
from ..reading import Reading
from .code import CodeCollector

IMPORTS = 0
"""Among the functions that hold what they read, this stands for the modules' own statements."""

Held = Callable[[Collection[int]], dict[str, str]]
"""Returns the files and variables that were read under some functions, with their answers."""

_MOST_HELD = 64  # files; each later call would depend on all that any earlier one has read
_COMPILING = {"exec", "compile", "eval"}
_LOADING = {"__code__", "__class__", "__getattr__"}


class Changes:
    """Compares each value with what it is `after`. `at_import` has the names that imports wrote."""

    def __init__(self, code: CodeCollector, after: Moment, at_import: set[str]) -> None:
        self._code, self._after, self._project = code, after, code.project
        self._others: set[str] = set()
        self._fillers: dict[str, set[int]] = {}
        self._at_import = set(at_import)
        for key, writes in list(code.writes.items()):
            if key not in code.ran:
                self._at_import |= writes.fills | writes.parts | writes.others
                continue
            parts = writes.others if key in code.for_fills else set()
            self._others |= writes.others - parts
            for name in writes.fills | writes.parts | parts:
                self._fillers.setdefault(name, set()).add(key)
        self._whole: set[str] = set()
        self._generated: set[str] = set()
        self.changed: list[str] = []
        """The labels of the variables that it has changed."""
        self.irrelevant: set[str] = set()
        self._of_code: dict[str, str] = {}
        self._found: dict[str, tuple[Reading, set[int] | None]] = {}
        for question, before in list(code.readings.items()):
            if question.startswith(("value ", "closure ")):
                self._compare(before, after.read(question))

    def _compare(self, before: Reading, now: Reading) -> None:
        question, place = before.question, Place.parse(before.question)[1]
        filling = self._code.filled.get(question)
        was_added = not filling and self._code.answers[question] == ABSENT != before.answer
        if filling and filling.after is None:
            return
        if not was_added and (now is before or now.identity == before.identity):
            return
        is_new = was_added or before.value is MISSING
        is_set = is_new or (now.value is not before.value and is_unset(before.value))
        is_whole = bool(filling and filling.is_whole)
        is_same = now.value is before.value and not callable(now.value)
        if self._is_a_cache(place.path[-1]) and (is_set or is_same):
            fillers: set[int] | None = self._fillers_for({place.path[-1]})
            self._whole.add(question)
        elif is_whole:
            fillers = None if self._others & {*place.path} else self._fillers_for({*place.path})
            self._whole.update([question] * (fillers is not None))
        elif not was_added and now.answer == before.answer:
            if not filling:
                return
            fillers = set()
        else:
            fillers = self._fillers_of(before, now, place, is_new=is_new)
        if fillers is None and place.path[-1][:1] == "_" and (fillers := self._compilers(place)):
            self.irrelevant.add(question)  # it numbers the names in the code that is made
        elif fillers is None:
            self.changed.append(self._code.label(place))
        self._found[question] = now, fillers

    def _is_a_cache(self, name: str) -> bool:
        """Say whether the code does nothing to a variable but fill it, or calls it a cache."""
        return (name in self._fillers and name not in self._others) or bool(CACHE.search(name))

    def _fillers_for(self, names: set[str]) -> set[int]:
        """Return the functions that write one of these, and those that had them do it."""
        code = self._code
        found = {
            key
            for key, each in code.writes.items()
            if names & (each.fills | each.parts | each.others)
        }
        found = found or self._that(lambda each, _: not names.isdisjoint(each.co_names))
        if found & code.for_fills:
            found |= {function for function, _ in list(code.holders.values())}
        return {
            key if key in code.ran else IMPORTS
            for key in found
            if key in code.ran or key in code.at_import
        }

    def _fillers_of(
        self, before: Reading, now: Reading, place: Place, *, is_new: bool
    ) -> set[int] | None:
        """Return the functions that have filled a value, or None if it has been changed."""
        path, scope = set(place.path), self._project.scope_of(place.module) or {}
        if before.values.has_loaded_itself:
            loaders = self._that(lambda code, _: bool(_LOADING & {*code.co_names, code.co_name}))
            return loaders or None
        if path & self._at_import and not path & (self._others | self._fillers.keys()):
            return {IMPORTS}
        if is_new and not path & self._others:
            if "__getattr__" in scope or "__path__" in scope:
                return set()
            if compilers := self._compilers(place):
                self._generated.add(before.question)
                return compilers
        if is_new or (now.value is not before.value and is_unset(before.value)):
            filled = [path]
        else:
            reader = self._after.reader
            unfilled = Variables(
                self._project,
                reader.store,
                reader.entry,
                Guards(),
                before.values,
                by_name=before.values.by_name,
            )
            unfilled.caches = self._is_a_cache
            if unfilled.answer(now.value, before.skip) != before.answer:
                return None
            filled = [each | path for each in unfilled.filled]
        fillers: set[int] = set()
        for names in filled:
            if caches := set(filter(self._is_a_cache, names)):
                fillers |= self._fillers_for(caches)
            elif names & self._at_import and not names & self._others:
                fillers.add(IMPORTS)
            else:
                return None
        return fillers

    def _compilers(self, place: Place) -> set[int] | None:
        """Return the functions of a module that have run, if one of them makes code."""
        scope = self._project.scope_of(place.module)
        makers = self._that(lambda code, own: own is scope and _makes_code(code, own))
        return self._that(lambda _, own: own is scope) if makers else None

    def _that(self, test: Callable[[Any, Any], bool]) -> set[int]:
        return {key for key, each in list(self._code.ran.items()) if test(*each)}

    def remember(self, answers: dict[str, str], held: Held, *, is_alone: bool) -> None:
        """Leave a note for later builds. Unless `is_alone`, another may have filled a cache too."""
        code, program = self._code, self._after.program
        self._of_code = {k: each for k, each in answers.items() if k.startswith("code ")}
        imports = self._work_of_imports(held)
        for question, (now, fillers) in self._found.items():
            work = Work()
            if earlier := program.changes.get(question) or fillings.get(program.shared(question)):
                work.add(earlier.work if id(earlier.work) in code.works else Work())
            if IMPORTS in (fillers or ()) or (fillers is not None and code.imported):
                work.add(imports)
            if fillers or (fillers is None and is_unset(code.readings[question].value)):
                work.add(self._work(fillers or code.ran.keys(), held, is_all=not fillers))
            before, is_whole = code.answers[question], question in self._whole
            first = code.filled.get(question)
            is_in_place = code.readings[question].value is now.value and before != ABSENT
            is_in_place &= not first or first.is_in_place
            after = None if question in self._generated else now.identity
            filling = Filling(
                before, after, id(now.value), work, is_whole or after is None, is_in_place
            )
            if fillers is None or question.startswith("closure "):
                program.changes[question] = filling
            elif len(work.world) <= _MOST_HELD or IMPORTS in fillers:
                fillings[program.shared(question)] = filling
        for each in list(code.classes.values()):
            question = each.place._replace(names=(EVERY,)).question("members")
            self._remember_members(question, each.members)
        for question in [each for each in list(code.answers) if each.endswith(f" {EVERY}")]:
            self._remember_members(question, code.answers[question])
        self._remember_caches(held, is_alone)
        self._remember_properties(held)
        self._remember_imports(imports)

    def _remember_members(self, question: str, before: str) -> None:
        if (now := self._after.read(question)).answer != before:
            shared = self._after.program.shared(question)
            fillings[shared] = Filling(before, now.identity, id(now.value), Work())

    def _remember_caches(self, held: Held, is_alone: bool) -> None:
        for cache, before, warming in list(self._code.memoized.values()):
            misses, function = cache.cache_info().misses, innermost(cache)
            is_ours = not before.currsize or (warming and warming.misses == before.misses)
            if function and misses > before.misses and is_ours and is_alone:
                work = Work()
                work.add(warming.work if warming and before.currsize else Work())
                work.add(self._work([id(function.__code__)], held))
                if len(work.world) <= _MOST_HELD:
                    warmings[cache] = Warming(misses, work)
                else:
                    crowded.add(cache)

    def _remember_properties(self, held: Held) -> None:
        for key, (instance, name, function, before) in list(self._code.properties.items()):
            value = attributes_of(instance).get(name, MISSING)
            if before is MISSING is not value and id(function.__code__) in self._code.ran:
                with suppress(TypeError):  # nothing may refer to it weakly
                    finalize(instance, properties.pop, key, None)
                    properties[key] = id(value), self._work([id(function.__code__)], held)

    def _remember_imports(self, work: Work) -> None:
        code = self._code
        changed = {
            Place.parse(each)[1].module for each, (_, by) in self._found.items() if by is None
        }
        for name in code.imported.keys() - code.preloaded - changed:
            if (scope := loaded(name)) is not None:
                marks = {
                    k: mark_of(each, is_exact=False)
                    for k, each in list(scope.items())
                    if not k[:2] == k[-2:] == "__"
                }
                importings[name] = Importing(scope, marks, work)
        for question, (_, fillers) in self._found.items():
            _, place = Place.parse(question)
            earlier = importings.get(place.module)
            if earlier and fillers is not None and place.module not in code.tampered:
                earlier.marks[place.path[0]] = mark_of(
                    earlier.scope.get(place.path[0]), is_exact=False
                )

    def _work(self, roots: Collection[int], held: Held, *, is_all: bool = False) -> Work:
        code = self._code
        return Work(
            roots={key: code.ran[key] for key in (*roots, *code.for_fills) if key in code.ran},
            ran=dict(code.ran),
            libraries=set(code.mentions.packages),
            values=self._values([*code.readings, *self._of_code]),
            world=held(() if is_all else roots),
        )

    def _work_of_imports(self, held: Held) -> Work:
        code = self._code
        if not code.imported:
            return Work()
        return Work(
            roots=dict(code.at_import),
            modules=set(code.imported),
            libraries=set(code.mentions.packages),
            values=self._values(list(code.asked_at_import)),
            world=held([IMPORTS]),
        )

    def _values(self, questions: list[str]) -> dict[str, str]:
        """An answer names code as the function's own module does, so only that can compare it."""
        answers, own = self._code.answers | self._of_code, self._project.module
        asked = (
            each for each in questions if each.startswith(("value ", "code ")) and each in answers
        )
        return {f"{own} {each}": answers[each] for each in asked}


def _makes_code(code: Any, scope: Any) -> bool:
    return any(use.name in _COMPILING and use.name not in scope for use in uses_of(code).reads)
