"""A map's effects: it puts its items' files back, and leaves the random generators as they were."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module

from blake3 import blake3

from ..cache import effects
from ..cache.subject import Subject
from ..core.artifact import Artifact
from ..core.batches.reader import OpenItem
from ..core.batches.table import Table
from ..core.resolver import Resolver
from ..deps import generators
from ..deps.dependencies import Dependencies
from ..deps.generators import GENERATORS, UNSEEDED
from ..deps.kinds import Answers
from ..errors import Corrupt, storage_errors
from ..model.ids import ObjectId


def restore(resolver: Resolver, call: Subject, table: Table) -> None:
    """Put back the files of items that have been judged. Of two that write one, the later wins."""
    listed = [(Dependencies.of(each) if '"output ' in each else None) for each in table.facts]
    if not any(listed):
        return
    now, seen = Answers(call.project, call.store, generators={}), set[str]()
    for row in reversed(table.rows.tolist()):
        own = traced.effects if (traced := listed[row[2]]) else {}
        due = effects.due({k: each for k, each in own.items() if k not in seen}, now)
        seen.update(own)
        if due:
            with storage_errors(f"put back the outputs of {call.reuse.name}"):
                if obstacle := effects.obstacle(due, item := opened(resolver, table, row)):
                    raise Corrupt(f"an item of {call.reuse.name} cannot be used: {obstacle}")
                effects.restore_files(due, item, now)


def pickles_in(table: Table) -> set[ObjectId]:
    """Return what may be unpickled of items that have been judged."""
    listed = (Dependencies.of(each) for each in table.facts if '"pickle ' in each)
    return {id for traced in listed if traced for id in effects.pickles_in(traced.effects)}


def opened(resolver: Resolver, table: Table, row: tuple[object, ...]) -> Artifact:
    return Artifact(resolver, OpenItem(table, row))


def generators_now() -> dict[str, str]:
    """Return what an item's facts say of each generator that is seeded.

    A single call would draw other numbers from the same state, so it must not find these.
    """
    answers = {name: generators.answer_for(name) for name in GENERATORS}
    return {name: f"{each} by item" for name, each in answers.items() if each != UNSEEDED}


def seed_for(key: bytes, start: Mapping[str, str]) -> None:
    """Give an item draws of its own, which depend on neither the workers nor the other items."""
    for name, answer in start.items():
        import_module(name)
        GENERATORS[name].seed(int.from_bytes(blake3(answer.encode() + key.rstrip(b"\0")).digest(8)))


def draw_afresh() -> None:
    """A fork would repeat its parent's numbers, also from a generator that nobody has seeded."""
    for name, state in generators.states().items():
        if GENERATORS[name].is_unseeded(state):
            GENERATORS[name].unseed()


@contextmanager
def generators_kept(start: Mapping[str, str]) -> Iterator[None]:
    before = {name: GENERATORS[name].state() for name in start}
    try:
        yield
    finally:
        for name, state in generators.states().items():
            if name in before and state != before[name]:
                GENERATORS[name].restore(before[name])
            elif name not in before and not GENERATORS[name].is_unseeded(state):
                GENERATORS[name].unseed()
