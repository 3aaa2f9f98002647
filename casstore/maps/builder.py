"""Builds a cached function's items one after the other, and finds the facts of each."""

import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

import numpy as np

from ..cache import effects
from ..cache.call import Call
from ..cache.vouching import Vouchers
from ..cache.watch import Watch, changed_argument
from ..core.provenance.recorder import ProvenanceRecorder
from ..deps.arguments.describer import Values
from ..deps.dependencies import Dependencies
from ..deps.inspection import is_constant
from ..deps.kinds import Answers
from ..deps.program import Moment
from ..errors import Error, InvalidInput
from ..formats import arrays, codecs, results
from ..formats.codecs import Emit, Encoded
from ..formats.registry import Ready
from ..formats.tree import Classes
from ..model.calls import Fields
from ..model.manifest import ARRAY, make_head
from ..posix.interrupts import uninterrupted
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


class Source(Protocol):
    """What a builder needs of `Calls`."""

    now: Moment
    parameter: str
    generators: dict[str, str]
    vouchers: Vouchers

    def described(self, item: Any) -> tuple[bytes, Family, Values | None]: ...
    def mismatch(self, item: Any) -> Exception: ...
    def watch(self, item: Any) -> Watch: ...
    def result_of(self, item: Any) -> Any: ...
    def failed(self, traced: Dependencies) -> None: ...
    def classes(self, met: Mapping[int, Any]) -> Classes: ...
    def inherit(self, earlier: list[Dependencies], watch: Watch) -> None: ...
    def with_inherited(self, traced: Dependencies) -> Dependencies: ...


class Builder:
    """Builds a map's items in one worker.

    Finding a build's dependencies costs a millisecond. So items share a watch, and what it has
    found, for as long as none of them does anything that it had not seen.
    """

    def __init__(self, calls: Source, watches: ExitStack, recorder: ProvenanceRecorder) -> None:
        self._calls, self._watches, self._recorder = calls, watches, recorder
        self._watch: Watch | None = None
        self._family: Family | None = None
        self._facts, self._signature, self._is_barred = "", object(), False
        self._unchecked: list[Dependencies] = []
        self._classes: Classes = {}
        self._next_check = 0.0

    def build(self, item: Any, key: bytes) -> Built:
        own_key, family, values = self._calls.described(item)
        if own_key.rstrip(b"\0") != key.rstrip(b"\0"):
            raise self._calls.mismatch(item)
        if values:
            self._recorder.add_item_parents(item)
            self._recorder.add_inputs(check.file for check in values.inputs)
        watch = self._watch
        if not watch or family is not self._family or (values and watch.would_see_files(values)):
            watch = self._begin(item, family)
        try:
            if start := self._calls.generators:
                seed_for(key, start)
                watch.draws.rebase()
            with watch.running():
                result = self._calls.result_of(item)
            stored, split = _as_item(result, family.call, self._classes)
            holds_paths = bool(split and split.mentions(family.call.folder))
            pickles = effects.facts_of(split) if split else {}
            if split and pickles:
                watch.note_named(split.named)
            is_due = time.monotonic() >= self._next_check  # a changed variable raises no event
            is_changed = bool(values and not values.inputs and self._has_changed(item, own_key))
            if watch.signature != self._signature or holds_paths or is_due or is_changed or pickles:
                traced = self._conclude(watch, holds_paths).with_answers(pickles)
                if traced.needs_vouching or is_changed:
                    return self._with_effects(family, stored, key, traced, is_changed)
        except Exception:
            with suppress(Error):  # what a failed item has loaded, later ones use
                self._next_check = 0
                traced = self._conclude(watch, holds_paths=False)
                self._end()
                self._calls.failed(traced)
            self._end()
            raise
        return Built(family.fields, stored, self._facts, self._is_barred)

    def _has_changed(self, item: Any, key: bytes) -> bool:
        with suppress(InvalidInput):  # it has come to hold what cannot be described
            return not is_constant(item) and self._calls.described(item)[0] != key
        return True

    def _with_effects(
        self, family: Family, stored: Item, key: bytes, traced: Dependencies, is_changed: bool
    ) -> Built:
        """Return an item whose facts are its own, and that no other can share."""
        said = [changed_argument(self._calls.parameter)] * is_changed
        traced = self._calls.vouchers.added_to(traced._replace(unseen=traced.unseen + said), key)
        call = family.call.key
        # A batch goes to the mirror whole, so it keeps no private file.
        more = effects.members_for(
            traced, {}, Answers(call.project, call.store), keeps_private=False
        )
        stored, self._signature = stored._replace(members={**stored.members, **more}), None
        return Built(
            family.fields,
            stored,
            traced.text,
            bool(call.reuse.barred([*call.unseen, *traced.unseen])),
        )

    @uninterrupted
    def _begin(self, item: Any, family: Family) -> Watch:
        self._end()
        self._watch = self._watches.enter_context(self._calls.watch(item))
        self._family, self._signature = family, None
        self._classes = self._calls.classes(self._watch.met)
        return self._watch

    @uninterrupted
    def _conclude(self, watch: Watch, holds_paths: bool) -> Dependencies:
        began = time.monotonic()
        watch.check_sources()
        is_due = began >= self._next_check or watch.may_have_filled
        after = self._calls.now.next() if is_due else None
        self._unchecked.append(traced := watch.facts(after, holds_paths=holds_paths))
        self._calls.now = after or self._calls.now
        if self._family:
            self._family.call.note_facts(self._recorder, traced)
        if began >= self._next_check:
            self._calls.inherit(self._unchecked, watch)
            self._unchecked.clear()
            # That hashes globals and other arguments, for a fiftieth of the time at most.
            self._next_check = began + 50 * (time.monotonic() - began)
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
