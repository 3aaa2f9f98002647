"""Builds a cached function's items one after the other, and finds the facts of each."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from ..cache import effects
from ..cache.call import Call
from ..cache.vouching import Vouchers
from ..cache.watch import Watch, changed_argument
from ..core.provenance.recorder import ProvenanceRecorder
from ..deps.arguments.describer import Values
from ..deps.dependencies import Dependencies
from ..deps.inspection import is_constant
from ..deps.kinds import Answers, Dependency
from ..deps.kinds.effects import Output
from ..deps.program import Moment
from ..errors import Error, InvalidInput
from ..formats import arrays, codecs, results
from ..formats.codecs import Emit, Encoded
from ..formats.registry import Ready
from ..formats.tree import Classes
from ..model.calls import Fields
from ..model.manifest import ARRAY, make_head
from ..posix.interrupts import uninterrupted
from .calling import Caller
from .effects import seed_for
from .work import Built, Item


@dataclass
class Family:
    """The calls whose items lead to the same code, and whose descriptions differ only there."""

    call: Call
    fields: Fields
    start: Any
    """A hasher that has had the description up to the item."""
    end: bytes


@dataclass
class Checks:
    """When a process is next to see whether the items have changed a global or an argument.

    That hashes them, be they a whole model, so it gets a fiftieth of the time at most.
    """

    due: float = 0.0
    seconds: float = 0.0
    """What the last check took."""
    unchecked: list[Dependencies] = field(default_factory=list)
    """The facts of the items since then."""


class Source(Protocol):
    """What a builder needs of `Calls`."""

    now: Moment
    caller: Caller
    checks: Checks
    generators: dict[str, str]
    vouchers: Vouchers

    def described(self, item: Any) -> tuple[bytes, Family, Values | None]: ...
    def mismatch(self, item: Any) -> Exception: ...
    def watch(self, items: Sequence[Any]) -> Watch: ...
    def keeps(self, result: Any) -> bool: ...
    def go_singly(self) -> None: ...
    def failed(self, traced: Dependencies) -> None: ...
    def classes(self, met: Mapping[int, Any]) -> Classes: ...
    def inherit(self, earlier: list[Dependencies], watch: Watch) -> None: ...
    def with_inherited(self, traced: Dependencies) -> Dependencies: ...


class _Made(NamedTuple):
    """One item's result, and what about it is that item's alone."""

    stored: Item
    is_kept: bool
    holds_paths: bool
    pickles: dict[str, str]
    is_changed: bool


class _SharedOutputs(Exception):
    """A batch has written files. Only building its items singly shows whose each is."""


class Builder:
    """Builds a map's items in one worker.

    Finding a build's dependencies costs a millisecond. So items share a watch, and what it has
    found, for as long as none of them does anything that it had not seen. Each item of a batch
    depends on all that the batch has used.
    """

    def __init__(self, calls: Source, watches: ExitStack, recorder: ProvenanceRecorder) -> None:
        self._calls, self._watches, self._recorder = calls, watches, recorder
        self._watch: Watch | None = None
        self._family: Family | None = None
        self._facts, self._signature, self._is_barred = "", object(), False
        self._classes: Classes = {}
        self._checks = calls.checks

    def build(self, items: Sequence[Any], keys: Sequence[bytes]) -> list[Built]:
        families, values = zip(*map(self._described, items, keys), strict=True)
        watch = self._watch
        if (
            not watch
            or any(each is not self._family for each in families)
            or any(map(watch.would_see_files, filter(None, values)))
        ):
            watch = self._begin(items, families[0])
        watch.turn_to(self._calls.caller.parameter, items)
        try:
            if start := self._calls.generators:
                seed_for(keys[0], start)
                watch.draws.rebase()
            with watch.running():
                results = self._calls.caller.results_of(items)
            made = list(map(self._made, results, items, keys, families, values))
            traced = self._facts_of(watch, made)
        except Exception:
            with suppress(Error):  # what a failed item has loaded, later ones use
                self._checks.due = 0
                traced = self._conclude(watch, holds_paths=False)
                self._end()
                self._calls.failed(traced)
            self._end()
            raise
        return [
            self._with_effects(family, each, key, traced)
            if traced and (traced.needs_vouching or each.pickles or each.is_changed)
            else Built(family.fields, each.stored, self._facts, self._is_barred, each.is_kept)
            for family, each, key in zip(families, made, keys, strict=True)
        ]

    def _described(self, item: Any, key: bytes) -> tuple[Family, Values | None]:
        own_key, family, values = self._calls.described(item)
        if own_key.rstrip(b"\0") != key.rstrip(b"\0"):
            raise self._calls.mismatch(item)
        if values:
            self._recorder.add_item_parents(item)
            self._recorder.add_inputs(check.file for check in values.inputs)
        return family, values

    def _made(
        self, result: Any, item: Any, key: bytes, family: Family, values: Values | None
    ) -> _Made:
        is_kept = self._calls.keeps(result)
        stored, split = _as_item(result, family.call, self._classes)
        pickles = effects.facts_of(split) if split else {}
        if split and pickles and self._watch:
            self._watch.note_named(split.named)
        holds_paths = bool(split and split.mentions(family.call.folder))
        is_changed = bool(values and not values.inputs and self._has_changed(item, key))
        return _Made(stored, is_kept, holds_paths, pickles, is_changed)

    def _facts_of(self, watch: Watch, made: list[_Made]) -> Dependencies | None:
        """Return the facts of a batch, or None if they are those of the one before."""
        _, _, paths, pickles, changed = map(any, zip(*made, strict=True))
        is_due = time.monotonic() >= self._checks.due  # a changed variable raises no event
        if watch.signature == self._signature and not (is_due or paths or pickles or changed):
            return None
        traced = self._conclude(watch, paths)
        if any(type(Dependency.of(each)) is Output for each in traced.effects):
            if len(made) > 1:
                raise _SharedOutputs
            self._calls.go_singly()
        return traced

    def _has_changed(self, item: Any, key: bytes) -> bool:
        with suppress(InvalidInput):  # it has come to hold what cannot be described
            if is_constant(item):
                return False
            return self._calls.described(item)[0].rstrip(b"\0") != key.rstrip(b"\0")
        return True

    def _with_effects(self, family: Family, made: _Made, key: bytes, traced: Dependencies) -> Built:
        """Return an item whose facts are its own, and that no other can share."""
        stored, traced = made.stored, traced.with_answers(made.pickles)
        said = [changed_argument(self._calls.caller.parameter)] * made.is_changed
        traced = self._calls.vouchers.added_to(traced._replace(unseen=traced.unseen + said), key)
        call = family.call.key
        # A batch goes to the mirror whole, so it keeps no private file.
        more = effects.members_for(
            traced, {}, Answers(call.project, call.store), keeps_private=False
        )
        stored, self._signature = stored._replace(members={**stored.members, **more}), None
        is_barred = bool(call.reuse.barred([*call.unseen, *traced.unseen]))
        return Built(family.fields, stored, traced.text, is_barred, made.is_kept)

    @uninterrupted
    def _begin(self, items: Sequence[Any], family: Family) -> Watch:
        self._end()
        self._watch = self._watches.enter_context(self._calls.watch(items))
        self._family, self._signature = family, None
        self._classes = self._calls.classes(self._watch.met)
        return self._watch

    @uninterrupted
    def _conclude(self, watch: Watch, holds_paths: bool) -> Dependencies:
        began, checks = time.monotonic(), self._checks
        watch.check_sources()
        is_due = began >= checks.due
        after = self._calls.now.next() if is_due or watch.may_have_filled else None
        checks.unchecked.append(traced := watch.facts(after, holds_paths=holds_paths))
        self._calls.now = after or self._calls.now
        if self._family:
            self._family.call.note_facts(self._recorder, traced)
        if is_due:
            earlier, checks.unchecked = checks.unchecked, []
            self._calls.inherit(earlier, watch)
            checks.seconds = time.monotonic() - began
            checks.due = began + 50 * checks.seconds
        traced = self._calls.with_inherited(traced)
        self._facts, self._signature = traced.text, watch.signature
        if self._family:
            call = self._family.call.key
            self._is_barred = bool(call.reuse.barred([*call.unseen, *traced.unseen]))
        if watch.saw_files:  # they are this item's alone
            self._end()
        return traced

    @uninterrupted
    def _end(self) -> None:
        self._watch = None
        self._watches.close()


def _as_item(result: Any, call: Call, classes: Classes) -> tuple[Item, results.Split | None]:
    """Return a result ready for a batch, and its parts unless it is a plain array."""
    is_plain = type(result) is np.ndarray and result.dtype.char in "?bhilqBHILQefd"
    if (
        is_plain
        and result.flags.c_contiguous
        and not result.dtype.metadata
        and not codecs.registered
    ):
        # The commonest result has a path of its own, which makes a small item a third cheaper.
        head, header, attributes = _array_shape(result.dtype, result.shape)

        def write(emit: Emit) -> None:
            emit(header)
            arrays.write_items(result, emit)

        return Item(head, {"result": Ready(ARRAY, Encoded(write, attributes))}), None
    split = results.split(result, classes, may_pickle=call.may_pickle)
    return Item(make_head(None, split.tree), split.members), split


@lru_cache(maxsize=1024)
def _array_shape(dtype: Any, shape: tuple[int, ...]) -> tuple[bytes, bytes, dict[str, Any]]:
    header = arrays.header(dtype, shape)
    attributes = arrays.attributes_of(dtype, shape, False, len(header))
    return make_head(None, ["member", "result"]), header, attributes
