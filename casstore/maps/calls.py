"""A cached function's calls as the work of a map."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any

from blake3 import blake3

from ..cache.call import Call
from ..cache.current import CurrentState
from ..cache.explain import Explanation
from ..cache.function import Function
from ..cache.judge import Judge, Variant
from ..cache.keys import Key
from ..cache.prediction import ResultClasses, prediction_for
from ..cache.vouching import Vouchers
from ..cache.watch import Watch, changed_argument
from ..config.locations import location
from ..config.settings import Settings
from ..core.artifact import Artifact
from ..core.batches.items import short_key
from ..core.batches.table import Row, Table
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.resolver import Resolver
from ..deps import unseen
from ..deps.arguments.describer import Values
from ..deps.arguments.text import record
from ..deps.code.annotations import as_files
from ..deps.code.syntax import Sources
from ..deps.dependencies import NOTHING_TRACED, Dependencies
from ..deps.program import Moment
from ..deps.trace import trace
from ..deps.world import tap
from ..errors import InvalidInput, SourceChanged
from ..model.calls import CallDescription, Fields, fields_of
from ..model.concealing import concealed_field
from ..model.decoding import text_of
from ..model.difference import compare
from ..model.file import File
from ..model.refs import KEY_PREFIX
from ..posix.interrupts import uninterrupted
from . import effects
from .builder import Builder, Checks, Family
from .calling import Caller, Pace
from .work import Build

_VARIANTS = 64  # whose facts are searched for a class
_HOLE = "\0"
_CHANGED = "the item has changed since the map began, perhaps by the hand of an earlier one"


class Calls:
    """`cached` is the decorated function, and `leading` the arguments before each item."""

    def __init__(
        self, cached: Any, leading: tuple[Any, ...], kwargs: dict[str, Any], pace: Pace
    ) -> None:
        self._cached, self._leading, self._kwargs, self.pace = cached, leading, kwargs, pace
        self._function: Function = cached._function
        self.resolver: Resolver = uninterrupted(cached._store._revived)()
        self.name, self.max_age = self._function.name, self._function.options.max_age
        self.is_async, self.keeps = self._function.is_async, self._function.keeps
        self.caller = Caller(self._function, leading, kwargs, pace)
        self.parameter, self._is_batched = self.caller.parameter, pace.batch_size is not None
        self._is_as_given = not (
            self._is_batched or self.parameter in {*self._function.skip, *self._function.files()}
        )
        self.families: dict[str, Fields] = {}
        self._families: dict[object, Family] = {}
        self._judges: dict[str, tuple[Call, Judge]] = {}
        self._expected: str | None = None
        self._files: list[File] = []
        self.generators: dict[str, str] = {}
        """The random generators that were seeded as the map began."""
        self.vouchers = Vouchers(self.resolver, self.name)
        self._facts: list[str] = []
        self._failed: list[Dependencies] = []
        """The facts of the items that have failed in this process."""
        self._refusals, self.checks = 0, Checks()
        self.now = Moment(self._function.program, self.resolver.memos())
        """The values that the items' builds name. A builder renews it now and then."""
        self._without_item: Key | None = None
        self._inherited = NOTHING_TRACED
        """What items have read into an argument that they changed. Later items depend on it too."""

    @property
    def settings(self) -> Settings:
        settings: Settings = self._cached._store._settings
        return settings

    @property
    def setup_seconds(self) -> float:
        return 2 * self.checks.seconds  # it hashes what the items name before the first, and after

    def call(self, item: Any) -> Call:
        """An item of a batched map is keyed as a batch of one."""
        args = *self._leading, self.caller.argument([item])
        call: Call = self._cached._call(args, self._kwargs, is_batched=self._is_batched)
        return call

    # Keys

    def key_of(self, item: Any) -> bytes:
        try:
            key, _, values = self.described(item)
        except InvalidInput:
            self._refusals += 1
            raise
        if values and values.inputs and (trace.is_open() or tap.is_inherited()):
            self._files += [each.file for each in values.inputs]
        return key

    def keying(self, items: Sequence[Any]) -> AbstractContextManager[None]:
        """Ask for the versions of all the remote files among the items at once."""
        hint = self._function.files().get(self.parameter)
        given = [
            each
            for each in (items if type(items) is list else ())
            if type(each) is File or (hint and type(each) is str and "://" in each)
        ]
        given = as_files(given, hint if self._is_batched else hint and (list, [hint]))
        if not (remote := [each for each in given if type(each) is File and each.url]):
            return nullcontext()
        from ..sources.versions import asked_together

        return asked_together(remote)

    def described(self, item: Any) -> tuple[bytes, Family, Values | None]:
        """Return an item's key, at a tenth of the cost of describing its whole call."""
        values: Values | None = None
        if type(item) is int and self._is_as_given and abs(item) < 2**53:
            text, reach = str(item), None
        else:
            known = next(iter(self._families.values()), None) or self._family(item)
            text, values = self._text_of(item, known)
            text = concealed_field(self.parameter, text)
            reach = frozenset({*values.found, *values.libraries, *values.origins}) or None
        family = self._families.get(reach) or self._families.setdefault(reach, self._family(item))
        hasher = family.start.copy()
        hasher.update(text.encode() + family.end)
        return hasher.digest(16), family, values

    def _text_of(self, item: Any, known: Family) -> tuple[str, Values]:
        return known.call.key.describe_another(self.parameter, self.caller.argument([item]))

    def _family(self, item: Any) -> Family:
        call = uninterrupted(self.call)(item)
        call.report()
        texts = {**call.key.fields}
        if self.parameter in texts:
            texts[self.parameter] = _HOLE
        start, _, end = record(texts).partition(_HOLE)
        fields = {k: v for k, v in fields_of(call.address.text).items() if k != self.parameter}
        name = call.key.batches_name
        self.families.setdefault(name, fields)
        if name not in self._judges:
            current = CurrentState(self.resolver, call.key, call.key.now, self.generators)
            self._judges[name] = call, Judge(self.resolver, call.key, current)
        return Family(call, fields, blake3(KEY_PREFIX + start.encode()), end.encode())

    # Looking

    def judge_of(self, family: str) -> Judge:
        return self._judges[family][1]

    def restore(self, table: Table) -> None:
        for call, _ in list(self._judges.values())[:1]:
            effects.restore(self.resolver, call.key, table)

    def elsewhere(self, missing: Callable[[], dict[bytes, Any]]) -> Iterator[Table]:
        if table := self._singles(missing):
            yield table

    def _keys_of_singles(self) -> set[bytes]:
        """Return the keys of the calls that have refs of their own."""
        calls = (CallDescription.parse(it.text) for it in self.resolver.refs(self.name, exact=True))
        singles = (call for call in calls if call and call.is_observed and not call.is_batch)
        return {short_key(call.with_facts("").key) for call in singles}

    def _singles(self, missing: Callable[[], dict[bytes, Any]]) -> Table | None:
        keys, ask_all, found = self._keys_of_singles(), self._cached._is_accepting(), []
        for key, item in missing().items() if keys or ask_all else ():
            if ask_all or key.ljust(16, b"\0") in keys:
                call = self._cached._prepared(self.call(item))
                if isinstance(artifact := call.look(), Artifact):
                    call.conclude()
                    found.append((key, artifact, call.facts_for_a_batch()))
        return Table.of_artifacts(found) if found else None

    def refreshed(self, table: Table, items: Callable[[], dict[bytes, Any]]) -> None:
        given = items() if (keys := self._keys_of_singles()) else {}
        for row in map(Row._make, table.rows.tolist() if keys else ()):
            if row.key.ljust(16, b"\0") in keys and table.packs[row.pack] not in table.loose:
                item = effects.opened(self.resolver, table, row)
                self.call(given[row.key]).replace_with(item, table.facts[row.facts])

    def why(self, item: Any) -> Explanation:
        return self.call(item).explain()

    def conclude(self, table: Table, failures: int, has_unkept: bool) -> None:
        """Say what could not be checked, and pass the facts on to an outer build."""
        self._facts = list(table.facts)
        for call, judge in self._judges.values():
            for facts in table.facts:
                if traced := Dependencies.of(facts):
                    call.conclude(judge.at_hand(facts) or Variant(traced))
        for call, _ in list(self._judges.values())[: bool(self._files)]:
            call.pass_on(NOTHING_TRACED, more=self._files)
        for outer in trace.listeners():
            outer.unseen.update([unseen.not_kept(self.name)] * has_unkept)
            if failures > len(self._failed) + self._refusals:
                outer.fault = f"an item of {self.name} failed in another process"
        for call, _ in self._judges.values():
            for traced in self._failed:
                call.pass_on(traced)

    def sample(self, items: Sequence[Any]) -> str:
        text = ""
        with suppress(InvalidInput, SourceChanged):  # such an item has failed
            text, _ = self._text_of(items[0], self.described(items[0])[1])
        return blake3(concealed_field(self.parameter, text).encode()).hexdigest(8)

    def libraries(self) -> set[str]:
        """Return the packages that the code names, or whose values it is given."""
        return {name for key in self._keys() for name in prediction_for(key).packages}

    def _keys(self) -> list[Any]:
        return [family.call.key for family in self._families.values()]

    def classes(self, met: Mapping[int, Any] | None = None) -> ResultClasses:
        facts = list(filter(None, map(Dependencies.of, self._facts[:_VARIANTS])))
        return ResultClasses(self._keys(), facts, met)

    # Building

    @contextmanager
    def builder(self, recorder: ProvenanceRecorder) -> Iterator[Build]:
        with self.caller.prepared(), ExitStack() as watches:
            yield Builder(self, watches, recorder).build

    def recorder(self) -> ProvenanceRecorder:
        recorder = ProvenanceRecorder("map", self._function.entry)
        recorder.add_parents((self._leading, self._kwargs))
        if without_item := self._without_item:
            recorder.add_inputs(check.file for check in without_item.values.inputs)
        return recorder

    def identity(self, items: Sequence[Any]) -> str:
        """Return the hash of the arguments and of every item, which no edit of the code changes."""
        hasher, known = blake3(), None
        kinds: set[type] = set()
        for item in items:
            text = ""
            with suppress(InvalidInput, SourceChanged):  # such an item has failed
                if not known or type(item) not in kinds:  # its family knows the results' classes
                    kinds.add(type(item))
                    _, known, _ = self.described(item)
                text, _ = self._text_of(item, known)
            hasher.update(text.encode() + b"\n")
        fields = fields_of(known.call.key.unconcealed().address.text) if known else {}
        fields.pop(self.parameter, None)
        return hasher.update(CallDescription(fields).identity.encode()).hexdigest()

    def watch(self, items: Sequence[Any]) -> Watch:
        if not self._without_item:
            self._without_item = (call := self.call(None)).key
            call.warn_of_unobserved()
        key = self._without_item.given(self.parameter, self.caller.argument(items))
        return Watch(self.resolver, key, self.now, self.generators)

    def failed(self, traced: Dependencies) -> None:
        self._failed += [traced] * trace.is_open()

    def inherit(self, earlier: list[Dependencies], watch: Watch) -> None:
        """Check whether the items with these facts have changed an argument that all share."""
        if (key := self._without_item) and key.changed_arguments():
            self._without_item = None
            answers = {name: each.answers[name] for each in earlier for name in each.questions}
            said = list(map(changed_argument, key.changed_arguments(watch.is_a_cache)))
            self._inherited = self.with_inherited(Dependencies(answers, said))

    def with_inherited(self, traced: Dependencies) -> Dependencies:
        answers, unseen, *_ = self._inherited
        return Dependencies(
            answers | traced.answers, sorted({*unseen, *traced.unseen}), traced.catches
        )

    def go_singly(self) -> None:
        """An item has written a file, so later batches would only have to be run again."""
        if (self.pace.batch_size or 1) > 1:
            self.pace = replace(self.pace, batch_size=1)
            self._function.reuse.warn(
                "its batches have one item each, since it writes files, which a hit must put back "
                "item by item; return their content instead, or add ignore=['output:PATH']"
            )

    def mismatch(self, item: Any) -> SourceChanged:
        """Say why an item has another key than the one that the map began with."""
        ours = self.call(item).address.text
        theirs = self._expected and text_of(fields_of(ours) | fields_of(self._expected))
        found = "; ".join(map(str, compare(theirs, ours))) if theirs else ""
        return SourceChanged(
            f"this worker would not build what the map asked for: {found or _CHANGED}",
            advice="give every worker the same code and files, and let them be while it runs",
        )

    def __reduce__(self) -> tuple[Any, ...]:
        files = {file for key in self._keys() for file in prediction_for(key).sources}
        expected = text_of(dict(next(iter(self.families.values()), {})))
        arguments = Sources(files), self._cached, self._leading, self._kwargs, self.pace
        return (
            _after_its_sources,
            arguments,
            (
                expected,
                os.environ.get("CASSTORE_DIR"),
                self.generators,
                self.vouchers.keys(may_create=True),
            ),
        )

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._expected, drivers_root, self.generators, keys = state
        # A node that names a store of its own builds there, since the results meet in the mirror.
        if (
            self.settings.push_to
            and (root := os.environ.get("CASSTORE_DIR"))
            and root != drivers_root
        ):
            settings = self.settings._replace(root=location(root))
            self._cached = type(self._cached)(
                self._cached._store._unpickle(settings._asdict()), self._function
            )
            self.resolver = self._cached._store._resolver
            self.now = Moment(self._function.program, self.resolver.memos())
        self.vouchers = Vouchers(self.resolver, self.name, keys)


def _after_its_sources(_: None, *arguments: Any) -> Calls:
    return Calls(*arguments)
