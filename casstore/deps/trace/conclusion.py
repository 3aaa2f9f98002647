"""Turns what a `CodeCollector` has gathered into the facts about a build's code."""

from collections import defaultdict
from dataclasses import is_dataclass
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from ..code.classes import is_generated, is_special
from ..code.places import (
    MISSING,
    Guards,
    Place,
    functions_in,
    inner_path,
    path_of,
    place_of,
    place_of_code,
    qualified_name,
)
from ..code.statements import EVERY
from ..code.syntax import nested_in
from ..code.uses import uses_of
from ..dependencies import CHANGED
from ..known import ORIGINS, is_undrawn
from ..libraries import ABSENT, is_exempt, package_of
from ..loading import compiled_in
from ..reader import DATA, SUBCLASSES, UNLOADED
from ..reading import MARK
from .code import CodeCollector, is_plain
from .completion import Completion
from .findings import Class

_DOCSTRINGS = {"__doc__", "getdoc", "model_json_schema"}
_HINTS = {"__annotations__", "get_type_hints", "get_annotations", "annotation", "return_annotation"}
_SIGNATURES = {"signature", "getfullargspec", "__defaults__", "__kwdefaults__", "__code__"}
_COPYING = {"getstate", "deepcopy", "dump", "dumps"}


class Conclusion:
    def __init__(self, code: CodeCollector, completion: Completion) -> None:
        self._code, self._project, self._mentions = code, code.project, code.mentions
        self._completion = completion

    def facts(self, irrelevant: set[str]) -> dict[str, str]:
        code, now = self._code, self._code.now
        answers = {
            question: answer
            for question, answer in list(code.answers.items())
            if question not in irrelevant and not question.startswith("closure ")
        }
        self._forget_order(answers)
        self._forget_generators(answers)
        questions = {
            *self._bindings(answers),
            *self._definitions(),
            *self._about(),
            *self._patches(),
        }
        questions |= self._completion.makers.questions | self._completion.makers.setup
        for each in list(code.classes.values()):
            answers.update(self._members(each))
        for module in self._completion.assumptions.modules | self._binaries() | code.growing:
            questions.add(Place(module).question("module"))
        for module, names in self._completion.makers.needed.items():
            place = Place(module, (), tuple(sorted(filter(_is_name, names))))
            is_intact = module not in code.tampered
            questions.add(
                place.question("import") if is_intact else Place(module).question("module")
            )
        answers = code.inner | answers | {each: now.answer(each) for each in sorted(questions)}
        for work in (
            self._completion.inherited.values()
        ):  # what it has left is of the code and values of then
            for question, answer in answers.items():
                then = work.values.get(f"{self._project.module} {question}", answer)
                if then.partition(MARK)[0] != answer.partition(MARK)[0]:
                    answers[question] = CHANGED
        return answers

    def _forget_order(self, answers: dict[str, str]) -> None:
        """What is made by going through a set has another order in each process."""
        for question in self._completion.makers.unordered & answers.keys():
            del answers[question]
            asked = Place.parse(question)[1].question("items")
            answers[asked] = self._code.now.answer(asked)

    def _forget_generators(self, answers: dict[str, str]) -> None:
        """An unseeded one differs in each process, which cannot matter if nothing draws from it."""
        if self._completion.is_blind or _COPYING & self._mentions.names:
            return
        for question, generator in self._completion.makers.generators.items():
            if is_undrawn(generator):
                answers.pop(question, None)

    def _bindings(self, answers: dict[str, str]) -> list[str]:
        """Put into one fact for each module the globals of which only the name matters."""
        code = self._code
        names = defaultdict[str, set[str]](
            set, {k: set(each) for k, each in list(code.builtins.items())}
        )
        for question, reading in list(code.readings.items()):
            kind, place = Place.parse(question)
            if kind != "value" or len(place.path) != 1 or place.names or place.module == "sys":
                continue
            is_as_it_was = question not in code.filled and reading.guards.hold()
            is_as_it_was = is_as_it_was and answers.get(question) == reading.answer != UNLOADED
            if is_as_it_was and self._is_only_named(reading.value, reading):
                names[place.module].add(place.path[0])
                del answers[question]
        return [
            Place(module, (), tuple(sorted(each))).question("members")
            for module, each in names.items()
            if each
        ]

    def _is_only_named(self, value: Any, reading: Any) -> bool:
        if value is MISSING:
            return True
        if type(value) is FunctionType:
            is_used = id(value.__code__) in self._code.ran or _SIGNATURES & self._mentions.names
            if not is_plain(value) or (is_used and self._project.owns(value.__globals__)):
                return False
        elif not issubclass(type(value), type | ModuleType | BuiltinFunctionType):
            return False
        return self._code.now.reader.name_of(value, reading) != DATA

    def _definitions(self) -> set[str]:
        """Return a question for each function that ran: by its name, or else by its module."""
        code, project, questions = self._code, self._project, set()
        every = {**code.ran_unread, **code.at_import, **code.ran}
        passed = self._mentions.handed_over
        for key, (each, scope) in list(every.items()):  # an inner function may have run unheard too
            is_assumed = key in code.assumed
            inner = (it for it in nested_in(each) if is_assumed or it.co_name in passed)
            every |= {
                id(it): (it, scope)
                for it in inner
                if key not in code.unparsed and not is_generated(it)
            }
        nested = {id(it) for each, _ in every.values() for it in nested_in(each) if it is not each}
        members = (
            member for each in list(code.classes.values()) for member in vars(each.kind).values()
        )
        named = [f for each in (*list(code.found.values()), *members) for f in functions_in(each)]
        names = {id(each.__code__): qualified_name(each) for each in named}
        reached = {
            id(each.__code__) for thing in code.named.values() for each in functions_in(thing)
        }
        for key, (each, scope) in every.items():
            module = project.module_of(scope)
            if key in code.covered and module not in code.imported:
                continue
            name = names.get(key, each.co_qualname)
            if module is None:
                self._mentions.scripts.update({each.co_filename} & {scope.get("__file__")})
            elif key in code.unparsed:
                questions.add(Place(module, (), ("bytes",)).question("module"))
            elif place := place_of_code(project, each, name, scope, Guards()):
                if (
                    each.co_filename[:1] == "<"
                    and code.answers.get(place.question("value")) == ABSENT
                ):
                    continue  # a build has made it from a string, and given it that name
                questions.add(place.question("code"))
                questions.add(place._replace(path=inner_path(each, place.path)).question("code"))
                if (
                    key in code.strays and key not in reached
                ):  # only a registry elsewhere can have led to it
                    questions.add(Place(module, (), place.path[:1]).question("made"))
            elif key in nested or (
                each.co_filename.startswith("<")
                and "_ih" not in scope
                and each.co_filename != code.now.reader.entry.__code__.co_filename
            ):
                continue  # it was made from a string, by code that is a fact
            elif module not in code.imported or path_of(name):
                questions.add(Place(module).question("module"))
        return questions

    def _members(self, each: Class) -> dict[str, str]:
        """A member that is new may override one that ran, or be found where none was."""
        now, mentioned, facts = self._code.now, self._mentions.names, {}
        if SUBCLASSES in mentioned:
            question = each.place._replace(names=(SUBCLASSES,)).question("members")
            facts[question] = now.answer(question)
        if self._completion.is_open(each):
            return facts | {each.place._replace(names=(EVERY,)).question("members"): each.members}
        places = (Place.parse(question)[1] for question in list(self._code.readings))
        asked = {it.path[-1] for it in places if it._replace(path=it.path[:-1]) == each.place}
        names = {name for name in mentioned - asked if _is_name(name) and not is_special(name)}
        question = each.place._replace(names=tuple(sorted(names))).question("members")
        return facts | {question: now.answer(question)}

    def _about(self) -> set[str]:
        """Return the questions about docstrings, hints and origins, for code that reads those."""
        code, questions = self._code, set[str]()
        reflecting = {name for each, _ in list(code.ran.values()) for name in uses_of(each).names}
        reflecting |= self._mentions.reflecting
        kinds = ["doc"] * bool(_DOCSTRINGS & reflecting)
        kinds += ["hints"] * bool(_HINTS & reflecting)
        for thing in [code.now.reader.entry, *list(code.found.values())]:
            is_local = "<" in getattr(getattr(thing, "__code__", None), "co_qualname", "")
            asked = kinds + ["hints"] * (
                id(thing) in code.hidden or ("fields" in reflecting and is_dataclass(thing))
            )
            if asked and not is_local and (place := place_of(self._project, thing, Guards())):
                questions.update(map(place.question, asked))
        for question, reading in (
            list(code.readings.items()) if ORIGINS & self._mentions.names else ()
        ):
            kind, place = Place.parse(question)
            if reading.values.origins:
                questions.add(place._replace(names=(kind,)).question("origin"))
        return questions

    def _patches(self) -> set[str]:
        code = self._code
        places = [
            Place(module, (), tuple(sorted(names)))
            for module, names in list(code.patchable.items())
        ]
        for kind in list(code.foreign.values()):
            names = {
                name
                for base in kind.__mro__[:-1]
                for name in vars(base).keys() & self._mentions.names
            }
            places.append(
                Place(str(kind.__module__), path_of(kind.__qualname__), tuple(sorted(names)))
            )
        questions = [
            each.question("patches")
            for each in places
            if each.names
            and not is_exempt(package_of(each.module))
            and all(map(_is_name, each.names))
        ]
        # What an import has patched in is not there at a look-up, and that import is a fact.
        return {
            each
            for each in questions
            if Place.parse(each)[0] and not (code.imported and code.now.answer(each) != "none")
        }

    def _binaries(self) -> set[str]:
        """Return the project's compiled modules, in the packages that the build has used."""
        code = self._code
        packages = {package_of(Place.parse(each)[1].module) for each in list(code.answers)}
        packages |= {package_of(self._project.module), *self._mentions.packages}
        ours = {name for name in packages if name and self._project.owns_module(name)}
        return {name for package in ours for name in compiled_in(package)}


def _is_name(name: str) -> bool:
    return name == EVERY or name.isidentifier()
