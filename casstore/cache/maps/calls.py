"""A cached function's calls as the work of a map."""

import linecache
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from blake3 import blake3

from ...config.locations import location
from ...config.settings import Settings
from ...core.artifact import Artifact
from ...core.resolver import Resolver
from ...errors import InvalidInput, SourceChanged
from ...formats import arrays, codecs, results
from ...formats.codec import Emit, Encoded
from ...formats.registry import Ready
from ...model.decoding import text_of
from ...model.difference import compare
from ...model.manifest import ARRAY, make_head
from ...model.records import TRACED, batches_name, fields_of
from ...model.refs import KEY_PREFIX, key_of
from ...posix.interrupts import uninterrupted
from ..batches.single import short_key
from ..batches.table import Table
from ..batches.writer import Fields, Item
from ..call import Call
from ..facts import trace
from ..facts.traced import NOTHING_TRACED, Traced
from ..function import Function
from ..lookup import Lookup, Variant
from ..values.describer import Values
from ..values.text import record
from ..watch import Watch
from .work import Built

_HOLE = "\0"


@dataclass
class _Family:
    """The calls whose items lead to the same code, and whose descriptions differ only there."""

    call: Call
    fields: Fields
    start: Any
    """A hasher that has had the description up to the item."""
    end: bytes


class Calls:
    """`cached` is the decorated function, and `leading` the arguments before each item."""

    def __init__(self, cached: Any, leading: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._cached, self._leading, self._kwargs = cached, leading, kwargs
        self._function: Function = cached._function
        self.name, self.max_age = self._function.name, self._function.options.max_age
        if self._function.is_async or self._function.is_generator:
            raise InvalidInput(
                f"{self.name} is a generator or is async, which map cannot run",
                advice="map a function that returns its whole result",
            )
        hole = object()
        arguments = self._function.bind((*leading, hole), kwargs)
        if (name := next((k for k, v in arguments.items() if v is hole), None)) is None:
            raise InvalidInput(f"{self.name} has no parameter for the item", advice="give it one")
        self._parameter = name
        self._is_as_given = not ({*self._function.skip, *self._function.files()} & {name})
        self.families: dict[str, Fields] = {}
        self._families: dict[object, _Family] = {}
        self._judges: dict[str, tuple[Call, Lookup]] = {}
        self._expected: str | None = None
        self._paths: list[str] = []

    @property
    def resolver(self) -> Resolver:
        resolver: Resolver = self._cached._store._resolver
        return resolver

    @property
    def settings(self) -> Settings:
        settings: Settings = self._cached._store._settings
        return settings

    def call(self, item: Any) -> Call:
        call: Call = self._cached._call((*self._leading, item), self._kwargs)
        return call

    # Keys

    def key_of(self, item: Any) -> bytes:
        key, _, values = self.described(item)
        if values and values.inputs and trace.is_open():
            self._paths += [str(each.file) for each in values.inputs]
        return key

    def described(self, item: Any) -> tuple[bytes, _Family, Values | None]:
        """Return an item's key, at a tenth of the cost of describing its whole call."""
        values: Values | None = None
        if type(item) is int and self._is_as_given and abs(item) < 2**53:
            text, reach = str(item), None
        else:
            known = next(iter(self._families.values()), None) or self._family(item)
            text, values = known.call.key.describe_another(self._parameter, item)
            reach = frozenset({*values.found, *values.libraries, *values.origins}) or None
        family = self._families.get(reach) or self._families.setdefault(reach, self._family(item))
        hasher = family.start.copy()
        hasher.update(text.encode() + family.end)
        return hasher.digest(16), family, values

    def _family(self, item: Any) -> _Family:
        call = uninterrupted(self.call)(item)
        call.report()
        texts = {**call.key.fields}
        if self._parameter in texts:
            texts[self._parameter] = _HOLE
        start, _, end = record(texts).partition(_HOLE)
        fields = {k: v for k, v in fields_of(call.address.text).items() if k != self._parameter}
        name = batches_name(self.name, fields)
        self.families.setdefault(name, fields)
        if name not in self._judges:
            self._judges[name] = (
                call,
                Lookup(self.resolver, call.key, self.settings.libraries, using=False),
            )
        return _Family(call, fields, blake3(KEY_PREFIX + start.encode()), end.encode())

    # Looking

    def judge(self, family: str, facts: str) -> bool | None:
        variant = self._variant(family, facts)
        return variant is not None and (not variant.unseen or None)

    def _variant(self, family: str, facts: str) -> Variant | None:
        traced = Traced.parse(fields_of(facts)) if facts else NOTHING_TRACED
        return None if traced is None else self._judges[family][1].fitting(traced)

    def singles(self, missing: Callable[[], dict[bytes, Any]]) -> Table | None:
        keys, ask_all = set(), self._cached._is_accepting()
        for ref in self.resolver.refs(self.name, exact=True):
            fields = fields_of(ref.text)
            ask_all |= "@code" in fields and "@depends" not in fields  # it is from release 0.1.0
            if "@batch" not in fields:
                keys.add(short_key(key_of(text_of({k: fields[k] for k in fields if k != TRACED}))))
        found = []
        for key, item in missing().items() if keys or ask_all else ():
            if ask_all or key.ljust(16, b"\0") in keys:
                call = self._cached._begun((*self._leading, item), self._kwargs)
                if isinstance(artifact := call.look(), Artifact):
                    call.conclude()
                    found.append((key, artifact, call.facts_for_a_batch()))
        return Table.of_artifacts(found) if found else None

    def why(self, item: Any) -> str:
        return self.call(item).explain().reason

    def conclude(self, table: Table) -> None:
        """Say what could not be checked, and pass the facts on to an outer build."""
        for family, (call, _) in self._judges.items():
            for facts in table.facts:
                if traced := Traced.parse(fields_of(facts)) if facts else NOTHING_TRACED:
                    call.conclude(
                        self._variant(family, facts) or Variant(call.key.description, traced)
                    )
        for outer in trace.listeners():
            for path in self._paths:
                outer.note_input(path)

    def classes(self) -> dict[str, type]:
        every = [family.call.classes() for family in self._families.values()]
        return {name: kind for classes in every for name, kind in classes.items()}

    # Building

    @contextmanager
    def builder(self) -> Iterator[Callable[[Any, bytes], Built]]:
        with ExitStack() as watches:
            yield _Builder(self, watches).build

    def result_of(self, item: Any) -> Any:
        return self._function.target(*self._leading, item, **self._kwargs)

    def mismatch(self, item: Any) -> SourceChanged:
        """Say why an item has another key than the one that the map began with."""
        ours = self.call(item).address.text
        theirs = self._expected and text_of(fields_of(ours) | fields_of(self._expected))
        found = "; ".join(map(str, compare(theirs, ours))) if theirs else ""
        return SourceChanged(
            f"this worker would not build what the map asked for: {found or 'the item changed'}",
            advice="give every worker the same code and files, and let them be while it runs",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Take the source along, since a worker that had only bytecode would find other keys."""
        walks = [family.call.key.walk for family in self._families.values()]
        files = {code.co_filename for walk in walks for code in walk.codes}
        state: dict[str, Any] = {
            "sources": {file: linecache.getlines(file) for file in files},
            "expected": text_of(dict(next(iter(self.families.values()), {}))),
        }
        state["dir"] = os.environ.get("CASSTORE_DIR")
        return Calls, (self._cached, self._leading, self._kwargs), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        for file, lines in state["sources"].items():
            if not os.path.exists(file):
                linecache.cache[file] = sum(map(len, lines)), None, lines, file
        self._expected = state["expected"]
        # A node that names a store of its own builds there, since results meet in the mirror.
        if self.settings.push_to and (root := os.environ.get("CASSTORE_DIR")) not in (
            None,
            state["dir"],
        ):
            store = self._cached._store._unpickle(
                self.settings._asdict() | {"root": location(root)}
            )
            self._cached = type(self._cached)(store, self._function)


class _Builder:
    """Builds item after item. Finding a build's facts costs a millisecond, so items share a watch,
    and its facts, for as long as none of them does anything that it had not seen.
    """

    def __init__(self, calls: Calls, watches: ExitStack) -> None:
        self._calls, self._watches = calls, watches
        self._watch: Watch | None = None
        self._family: _Family | None = None
        self._facts, self._signature = "", object()

    def build(self, item: Any, key: bytes) -> Built:
        own_key, family, values = self._calls.described(item)
        if own_key.rstrip(b"\0") != key.rstrip(b"\0"):
            raise self._calls.mismatch(item)
        watch = self._watch
        if not watch or family is not self._family or (values and watch.would_see_files(values)):
            watch = self._begin(item, family)
        try:
            with watch.running():
                result = self._calls.result_of(item)
            stored, holds_paths = _as_item(result, family.call)
            if holds_paths or watch.signature != self._signature:
                self._conclude(watch, holds_paths)
        except BaseException:
            self._end()
            raise
        return Built(family.fields, stored, self._facts)

    @uninterrupted
    def _begin(self, item: Any, family: _Family) -> Watch:
        self._end()
        self._watch = self._watches.enter_context(Watch(self._calls.call(item).key))
        self._family, self._signature = family, None
        return self._watch

    @uninterrupted
    def _conclude(self, watch: Watch, holds_paths: bool) -> None:
        watch.check_sources()
        traced = watch.facts(holds_paths=holds_paths)
        self._facts, self._signature = "" if traced.is_empty else traced.text, watch.signature
        if watch.saw_files:  # they are this item's alone
            self._end()

    @uninterrupted
    def _end(self) -> None:
        self._watch = None
        self._watches.close()


def _as_item(result: Any, call: Call) -> tuple[Item, bool]:
    """Return a result ready for a batch, and whether it holds the project's paths."""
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

        return Item(head, {"result": Ready(ARRAY, Encoded(write, attributes))}), False
    split = results.split(result, call.classes())
    return Item(make_head(None, split.tree), split.members), split.mentions(call.folder)


@lru_cache(maxsize=1024)
def _array_shape(dtype: Any, shape: tuple[int, ...]) -> tuple[bytes, bytes, dict[str, Any]]:
    header = arrays.header(dtype, shape)
    attributes = arrays.attributes_of(dtype, shape, False, len(header))
    return make_head(None, ["member", "result"]), header, attributes
