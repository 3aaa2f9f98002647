"""Gives the facts of an inner cached call to the build that has made it."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import product

from ...model.file import File
from .. import unseen
from ..code.places import Place
from ..code.project import Project
from ..dependencies import CHANGED, Dependencies
from ..kinds import UNREADABLE, Answers, Dependency
from ..kinds.effects import GeneratorAfter, Output
from ..kinds.files import (
    Executable,
    FileContent,
    Glob,
    Journal,
    Link,
    Local,
    Many,
    Names,
    Package,
    Remainder,
)
from ..kinds.missing import Missing
from ..kinds.process import Library, RandomState, Today, Variable
from ..kinds.refs import LastRefresh, OfAStore
from ..libraries import origin_of, package_of
from ..patterns import base_of
from ..program import Moment
from ..reader import UNLOADED
from ..world import activities, tap
from ..world.activity import tidy
from ..world.tap import Kind, Mark
from .events import note_input, note_local
from .trace import Trace, listeners

_BY_EACH_BUILD = (Executable, Package, Journal)
"""The answers to these depend on whose project asks, or change with no change of meaning."""


@tap.muted
def pass_on(
    traced: Dependencies,
    files: Iterable[File],
    now: Answers,
    inner: Moment | None,
    outer: Trace,
) -> None:
    """`files` and `now` are the inner call's. A command has no `inner` code."""
    activities.drain()  # so that the order of reads and writes holds
    if CHANGED in traced.answers.values():
        outer.fault = "in an inner call"
    for file in files:
        note_input(outer, file, now)
    for question, answer in sorted(
        traced.answers.items(), key=lambda each: each[0].startswith("output ")
    ):
        if (each := Dependency.of(question).located(now.project)).kind:
            _pass_on_one(each, answer, outer, now)
    if inner:
        _pass_on_code(traced, inner, outer)


def tell_of_absence(paths: Iterable[str]) -> None:
    """These were absent before an inner call. Its facts will only say what it has left there."""
    if outers := listeners():
        activities.drain()
        for outer, path in product(outers, paths):
            outer.activity.note_absent(path)


def _pass_on_one(it: Dependency, answer: str | None, outer: Trace, now: Answers) -> None:
    """A packed fact has no `answer` of its own. It holds, so that is the one which it gets now."""
    if type(it) is Output:
        outer.activity.note_output(it.subject)
    elif type(it) in (RandomState, GeneratorAfter):
        outer.draws.on_draw(it.subject)
    elif type(it) is Many and answer != UNREADABLE:  # as a stranger's may be
        for each in it.members():
            _pass_on_one(replace(each, subject=tidy(each.subject)), None, outer, now)
    elif type(it) is FileContent:
        outer.activity.note(Kind.READ, outer.hold(it.subject), Mark.PROJECT)
    elif type(it) is Link:  # whose answer depends on whose project asks
        note_local(outer, it, Answers(outer.project, None))
    elif isinstance(it, Local) and type(it) not in _BY_EACH_BUILD:
        note_local(outer, it, now, answer)
    elif not it.is_of_the_process:
        is_of_then = it.is_remote or isinstance(it, OfAStore | LastRefresh)
        outer.questions[it] = answer if is_of_then else None
        outer.hold(unseen.NETWORK if it.is_remote else it.subject)


def _pass_on_code(traced: Dependencies, inner: Moment, outer: Trace) -> None:
    """Put them in the outer build's terms."""
    code, entry = outer.code, inner.reader.entry
    own = code.project.module_of(inner.project.scope)
    if code.project.owns(entry.__globals__):
        code.ran_unread[id(entry.__code__)] = entry.__code__, entry.__globals__
    else:
        code.mentions.packages.add(package_of(inner.project.module))
    code.mentions.catches_errors |= traced.catches
    for question, answer in traced.code.items():
        kind, place = Place.parse(question)
        scope = inner.project.scope_of(place.module)
        module: str | None = place.module
        if scope is not None:
            module = code.project.module_of(scope) if place.module else own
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


def tell_the_parent(
    traced: Dependencies, files: Iterable[File], project: Project, *, is_unseen: bool
) -> None:
    """This process is a program or a worker of another's build, which has not seen this call."""
    told = [
        (Kind.LOST if each.url else Kind.TREE if each.path.is_dir() else Kind.READ, str(each))
        for each in files
    ]
    for question in traced.code:
        asked, place = Place.parse(question)
        if asked in ("import", "module") and (path := project.file_for(place.module)):
            told.append((Kind.READ, path))
    for question in [*traced.questions, *traced.effects]:
        told += _events_for(Dependency.of(question).located(project))
    for kind, text in told + [(Kind.LOST, "")] * (is_unseen or CHANGED in traced.answers.values()):
        tap.tell_the_parent(kind, text)


def _events_for(it: Dependency) -> list[tuple[Kind, str]]:
    if it.is_remote or isinstance(it, OfAStore | Today):
        return [(Kind.LOST, "")]
    if type(it) is Library:
        return [(Kind.READ, path)] if (path := origin_of(it.subject)) else []
    if type(it) is Remainder:
        return [(Kind.TREE, it.folder)]
    if type(it) is Missing:
        return [(Kind.LIST, os.path.dirname(it.subject))]
    if type(it) is Many:
        with suppress(ValueError):
            return [pair for each in it.members() for pair in _events_for(each)]
    if isinstance(it, Names):
        return [
            (
                Kind.TREE if isinstance(it, Glob) else Kind.GLOB,
                base_of(it.subject) or "." if isinstance(it, Glob) else it.subject,
            )
        ]
    if isinstance(it, Local):
        if type(it) is Output:
            return [(Kind.MKDIR if os.path.isdir(it.subject) else Kind.CREATE, it.subject)]
        return [(Kind.READ if type(it) is FileContent else Kind.PROBE, it.subject)] * (
            "/" in it.subject or it.kind != "program"
        )
    return [(Kind.VARIABLE, each) for each in it.subject.split()] * (
        type(it) is Variable or it.kind == "unset"
    )
