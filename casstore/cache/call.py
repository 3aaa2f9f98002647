"""One call of a cached function, as a `Job`: find its result, or build one and note its facts."""

import math
import operator
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

from ..core.artifact import Artifact
from ..core.batches import items
from ..core.content import Content, Copy, Parts, content_of, part_for
from ..core.describe import Description, freeze
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.publisher import Publisher
from ..core.repository import OpenArtifact
from ..core.resolver import Resolver
from ..core.returned import Returned
from ..core.unstored import REFUSALS, warn_once
from ..deps import unseen
from ..deps.dependencies import NOTHING_TRACED, Dependencies
from ..deps.kinds import Dependency
from ..deps.kinds.process import Library
from ..deps.libraries import ABSENT
from ..deps.world import tap
from ..errors import Conflict, Error, InvalidInput, Miss, Unavailable, storage_errors
from ..events import log
from ..formats import results
from ..formats.bundles import BadPickle
from ..formats.compare import same
from ..lockfiles.uses import note_use, open_locked
from ..model.calls import CallDescription, fields_of
from ..model.concealing import concealed
from ..model.difference import compare
from ..model.ids import ObjectId
from ..model.manifest import Entry, Manifest, make_head
from ..model.refs import Address, Ref, key_of
from ..posix.interrupts import calling_out, uninterrupted
from .build import NotKept, NotStored
from .effects import PREFIX, facts_of
from .function import Function
from .judge import Variant
from .keys import Key
from .prediction import ResultClasses, observer_of
from .streams import Batches, batched
from .traced import TracedJob
from .watch import Watch

_FRESH = 0.05  # seconds for which the values that one look-up has described serve the next
_SAMPLE = 1000  # refs


class Call(TracedJob):
    """`runner(body)` returns what the function does."""

    def __init__(
        self,
        resolver: Resolver,
        function: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        runner: Callable[[Callable[[], Any]], Any] = operator.call,
        *,
        is_batched: bool = False,
    ) -> None:
        self._function, self._arguments, began = function, (args, kwargs), time.monotonic()
        self._run = partial(runner, partial(function.target, *args, **kwargs))
        function.reuse.adopt(resolver.settings, function.project)
        self.key = Key(function, function.bind(args, kwargs), resolver.memos(), is_batched)
        super().__init__(resolver, self.key, self.key.now, began)
        self.account.is_delayed = function.is_async
        self._built: tuple[Any, ...] = ()
        self._now, self._looked = self.key.now, math.inf
        self._met: Mapping[int, Any] = {}
        self._originals: Mapping[ObjectId, Any] = {}
        self.may_pickle = resolver.settings.pickle

    # Looking

    def look(self, *, using: bool = True) -> Artifact | Miss:
        if time.monotonic() - self._looked > _FRESH:  # it has waited for another builder
            self._code = self._now = self._now.next()
        found, self._looked = super().look(using=using), time.monotonic()
        return found

    def open_locked(self) -> Artifact:
        return open_locked(
            self.resolver, self.address, self.identity(), lambda: self.describe().key
        )

    def identity(self) -> str:
        return key_of(CallDescription(fields_of(self.key.unconcealed().address.text)).identity)

    def describe(self) -> Description:
        """Return the description that hits, or else the one that a build will probably get."""
        traced = None
        with suppress(Unavailable):
            if isinstance(self.look(using=False), Artifact):
                traced = self._variant.traced
            elif (spent := self._lookup.spent) and spent.traced.answers:
                traced = spent.traced
        traced = traced or observer_of(self.key).predicted()
        return freeze(self.key.unconcealed().variant(traced.text))

    def facts_for_a_batch(self) -> str:
        """Return the facts under which a map may keep the result that was found."""
        return self._variant.traced.text

    def warn_of_unobserved(self) -> None:
        """Say why a call is built that has a result from a version which recorded too little."""
        function, resolver = self._function, self.resolver
        if function.unobserved is None:
            function.unobserved = set()
            with suppress(Error, OSError):
                refs = islice(resolver.refs(function.name, exact=True), _SAMPLE)
                calls = (CallDescription.parse(concealed(ref.text)) for ref in refs)
                found = (each.shared for each in calls if each and not each.is_observed)
                function.unobserved.update(each.identity for each in found)
        if function.unobserved:
            ours = CallDescription(fields_of(self.address.text))
            if function.unobserved & {
                it.identity for it in (ours, *map(ours.without, ours.arguments))
            }:
                function.reuse.warn(
                    "building again what casstore 0.2.0 cached with too few facts to trust; "
                    f"to keep those results, run once with CASSTORE_ACCEPT={function.name}"
                )

    # Building

    def measure(self, stored: Artifact) -> Manifest:
        content: Content
        watch, classes = self._watch(), self.classes()
        with watch:
            if self._function.is_generator:
                batches = Batches(classes, None, self.folder, self.may_pickle)
                deque(batched(self._run(), batches, watch.running), maxlen=0)
                content = Parts([batches, _Kept(stored)])
            else:
                with watch.running():
                    result = calling_out(self._run)
                watch.facts(self._now.next())  # for what it has loaded
                # An equal value may have other members, such as a table in other chunks.
                if same(result, self.returned(stored).value()):
                    return stored.manifest
                split = results.split(result, classes, may_pickle=self.may_pickle)
                kept = {name: stored[name] for name in stored if name.startswith(PREFIX)}
                content = self._content(split, None, kept)
        with storage_errors("hash the rebuilt members"):
            return content.manifest(None)

    def _watch(self) -> Watch:
        watch = Watch(self.resolver, self.key, self._now)
        self._met = watch.met
        return watch

    def _failed(self, watch: Watch) -> None:
        """Later builds use what a failed one has loaded, and an outer one may catch its error."""
        traced = watch.facts(self._now.next())
        self.pass_on(traced, self._function.reuse.barred(traced.unseen))

    @contextmanager
    def built(self) -> Iterator[Callable[[], Artifact]]:
        self.warn_of_unobserved()
        recorder, watch = self.recorder("cached"), self._watch()
        try:
            with watch, watch.running(), recorder.running(timed=True):
                result = calling_out(self._run)
        except Exception:
            self._failed(watch)
            raise
        if not self._function.keeps(result):
            self._built = result, watch.facts(self._now.next())
            raise NotKept
        try:
            split = results.split(result, self.classes(), may_pickle=self.may_pickle)
            watch.note_named(split.named)
            traced = watch.facts(self._now.next(), holds_paths=split.mentions(self.folder))
            traced = self._vouched(traced.with_answers(facts_of(split)))
            content = self._content(
                split, self._meta(traced), self._effects(traced, watch.draws.members)
            )
        except InvalidInput as error:
            if self._must_store:
                reason = f"{self._function.name}: {error.reason}"
                raise InvalidInput(reason, advice=error.advice).carrying(
                    result
                ) from error.__cause__
            self._built = result, watch.facts(self._now.next())
            raise NotStored(error) from None
        self._originals = split.originals
        self._built = result, traced
        # Tolerant: a mirror that went away during the build must not cost the build.
        with Publisher(self.resolver, recorder, tolerant=True) as publisher:
            yield partial(self._publish, publisher, content, traced)

    @property
    def _must_store(self) -> bool:
        return self._function.options.strict or not self.may_pickle

    def returned(self, artifact: Artifact) -> Returned:
        return Returned(artifact, self.classes(), self.pickles, self._originals)

    def unstored(self, refusal: Error | None = None) -> Any:
        """Return the function's own result, which is not kept, or which the store has failed."""
        if not self._built:
            with suppress(NotStored, NotKept), self.built():
                pass
        result, traced = self._built
        if refusal:
            self._warn_of(refusal)
        else:
            self.pass_on(NOTHING_TRACED, [unseen.not_kept(self._function.name)])
        self.conclude(Variant(traced))
        return result

    def _warn_of(self, refusal: Error) -> None:
        if isinstance(refusal, InvalidInput | BadPickle):
            self._function.reuse.warn(f"its result is not cached: {refusal}", "not cached")
        else:
            warn_once(self.resolver.root, refusal)

    def streamed(self) -> Generator[Any, None, Any]:
        """Yield a generator's items as it makes them, and publish them if it comes to its end."""
        recorder = self.recorder("cached")
        self.warn_of_unobserved()
        recorder.seconds = 0.0  # the consumer's time between the items does not count

        @contextmanager
        def running() -> Iterator[None]:
            with watch.running(), recorder.running(timed=True):
                yield

        with Publisher(self.resolver, recorder, tolerant=True) as publisher:
            staging = partial(uninterrupted(publisher.staging), f"build {self.address}")
            watch = tap.muted(self._watch)()
            batches = Batches(self.classes(), staging, self.folder, self.may_pickle)
            batches.must_store = self._must_store
            try:
                with watch:
                    with running():
                        items = self._run()
                    returned = yield from batched(items, batches, running)
            except Exception:
                self._failed(watch)
                raise
            watch.note_named(batches.named)
            traced = watch.facts(self._now.next(), holds_paths=batches.mentions_folder)
            traced = self._vouched(traced.with_answers(batches.facts))
            left = [part_for(*each, lambda _: False) for each in self._effects(traced, {}).items()]
            content = Parts([batches, *left], make_head(self._meta(traced)))
            self._variant = Variant(traced)
            try:
                if batches.refusal:
                    raise batches.refusal
                artifact = uninterrupted(tap.muted(self._publish))(publisher, content, traced)
            except Conflict:  # another build has finished first
                pass
            except (*REFUSALS, InvalidInput) as refusal:
                if isinstance(refusal, InvalidInput) and refusal is not batches.refusal:
                    raise
                self._warn_of(refusal)
            else:
                self.account.built(artifact.key or "")
                note_use(self.resolver, artifact, self.identity).close()
        return returned

    def recorder(self, how: str) -> ProvenanceRecorder:
        recorder = ProvenanceRecorder(how, self._function.entry)
        recorder.add_parents(self._arguments)
        recorder.add_inputs(check.file for check in self.key.values.inputs)
        return recorder

    def classes(self) -> ResultClasses:
        return ResultClasses([self.key], [self._variant.traced], self._met)

    @property
    def folder(self) -> str:
        return f"{self._function.project.root}/"

    def _content(self, split: results.Split, meta: object, more: Mapping[str, Any]) -> Content:
        return content_of({**split.members, **more}, meta, self.resolver.writes_to, split.tree)

    def replace_with(self, item: Artifact, facts: str) -> None:
        """Give the call's own ref the result that a map has refreshed."""
        self._is_from_a_batch = True
        self.look(using=False)
        if traced := Dependencies.of(facts):
            with Publisher(self.resolver, self.recorder("map"), tolerant=True) as publisher:
                content = Copy(item, make_head(self._meta(traced), item.manifest.result))
                self._publish(publisher, content, traced).close()

    # Accepting

    def accept(self, *, before: float = math.inf) -> Artifact:
        """Store an earlier result of this call under today's facts, and return it."""
        if isinstance(found := self.look(using=False), Artifact):
            return found
        current = self._lookup.current
        with storage_errors(f"look up {self.address}"):
            opened, address, key, old = self._closest(before)
            new = observer_of(self.key).predicted(is_accepted=True)
            accepted = Artifact(self.resolver, opened, address)
            is_vouched = self._lookup.judge.vouchers.vouches_for(old, key, accepted)
            asked = (it for it in old.questions if is_vouched or not Dependency.of(it).is_remote)
            kept = {each: old.answers[each] for each in old.answers.keys() - old.code.keys()}
            answers = kept | {each: current.answers[each] for each in asked} | new.answers
            traced = Dependencies(answers, sorted({*old.unseen, *new.unseen}), new.catches)
        is_foreign = opened.repository is not self.resolver.home
        for question in old.questions:
            # A mirror's questions may be about private files, so their answers must not go back.
            is_private = is_foreign and question not in new.answers
            if traced.answers[question] == ABSENT or (
                is_private and type(Dependency.of(question)) is not Library
            ):
                traced.answers[question] = old.answers[question]
        with Publisher(self.resolver, self.recorder("accept")) as publisher:
            return self._publish(
                publisher, Copy(accepted), self._vouched(traced) if is_vouched else traced
            )

    def _closest(self, before: float) -> tuple[OpenArtifact, Address, bytes, Dependencies]:
        """Open this call's newest result, among those whose data is most like today's.

        Return it with its address, the start of its call's key, and its facts.
        """
        ours = CallDescription(fields_of(self.address.text)).identity
        batched = dict(items.earlier(self.resolver, self.address))
        differences = {
            ref: compare(ref.text, self._lookup.current.text_like(ref.text))
            for ref in (*self.resolver.refs(self.address.name, exact=True), *batched)
            if ref.created < before
            and (call := CallDescription.parse(concealed(ref.text)))
            and call.identity == ours
        }

        def rank(ref: Ref) -> tuple[int, float]:
            return sum("was edited" not in each.change for each in differences[ref]), -ref.created

        for ref in sorted(differences, key=rank):
            item = batched.get(ref)
            found = (
                item.open(self.resolver, ref.address) if item else self.resolver.find(ref.address)
            )
            if not isinstance(found, Miss):
                log.info("accepting %s: %s", ref, "; ".join(map(str, differences[ref])))
                call = CallDescription(fields_of(ref.text))
                opened = found._opened if isinstance(found, Artifact) else found
                key = items.short_key(call.with_facts("").key)
                return opened, ref.address, key, Dependencies.of(call.facts) or NOTHING_TRACED
        raise Miss(f"{self.address} has no result to accept", advice="call it to build one")


class _Kept(NamedTuple):
    """The members of a stored result that hold its effects, which a check does not compare."""

    stored: Artifact

    def entries(self, staging: object) -> list[Entry]:
        return [each for each in self.stored.manifest.members if each.name.startswith(PREFIX)]
