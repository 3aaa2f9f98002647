"""One call of a cached function, as a `Job`: find its result, or build one and note its facts."""

import math
import operator
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from ..core.artifact import Artifact
from ..core.batches import items
from ..core.content import EMPTY, Content, Copy, Parts, content_of
from ..core.describe import Description, freeze
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.publisher import Publisher
from ..core.repository import OpenArtifact
from ..core.resolver import Resolver
from ..core.unstored import REFUSALS, warn_once
from ..deps import unseen
from ..deps.dependencies import CHANGED, NOTHING_TRACED, Dependencies
from ..deps.kinds import BY_STAT, Dependency, FileContent, Library
from ..deps.libraries import ABSENT, PYTHON
from ..deps.trace import trace
from ..deps.trace.observer import pass_on
from ..errors import Conflict, Error, InvalidInput, Miss, Unavailable, storage_errors
from ..events import log
from ..formats import results
from ..formats.compare import same
from ..lockfiles.uses import note_use, open_locked
from ..model.calls import CallDescription, companions, fields_of
from ..model.concealing import concealed
from ..model.difference import compare
from ..model.manifest import Manifest, make_head
from ..model.refs import Ref, key_of
from ..posix.interrupts import calling_out, uninterrupted
from .explain import Explanation, explain_hit, explain_locked, explain_miss
from .function import Function
from .keys import Key
from .lookup import BUILT, Lookup, Variant
from .prediction import ResultClasses, observer_of
from .streams import Batches, batched
from .watch import Watch

_FRESH = 0.05  # seconds for which the values that one look-up has described serve the next
_SAMPLE = 1000  # refs
_MEND = "name what the result depends on in depends=[...]"


class Call:
    """`runner(body)` returns what the function does."""

    def __init__(
        self,
        resolver: Resolver,
        function: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        runner: Callable[[Callable[[], Any]], Any] = operator.call,
    ) -> None:
        self.resolver, self._function = resolver, function
        self._run = partial(runner, partial(function.target, *args, **kwargs))
        self._arguments = args, kwargs
        self.key = Key(function, function.bind(args, kwargs), resolver.memos())
        self.address = self.key.address
        self._built: tuple[Any, ...] = ()
        self._now, self._looked = self.key.now, math.inf
        self._met: Mapping[int, Any] = {}
        self._variant = Variant()
        """The one that was last found or built."""

    # Looking

    def look(self, *, using: bool = True) -> Artifact | Miss:
        if time.monotonic() - self._looked > _FRESH:  # it has waited for another builder
            self._now = self._now.next()
        self._lookup = Lookup(self.resolver, self.key, self._now, using=using)
        found, self._looked = self._lookup.find(), time.monotonic()
        if isinstance(found, Miss):
            return found
        self._variant = found.variant
        if not using and (own := found.artifact._address) and found.artifact._origin[0] != own:
            items.note_key(self.resolver, own.key, self.address.key)
        return found.artifact

    def locked(self) -> Artifact:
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
        traced = traced or observer_of(self.key).predicted()
        return freeze(self.key.unconcealed().variant(traced.text))

    def facts_for_a_batch(self) -> str:
        """Return the facts under which a map may keep the result that was found."""
        return self._variant.traced.text

    def conclude(self, variant: Variant | None = None) -> None:
        """Report, and make this call's facts those of the builds that it is a part of."""
        self._variant = variant or self._variant
        self.report()
        self.pass_on(self._variant.traced, self._unseen)

    def pass_on(self, traced: Dependencies, said: Iterable[str] = ()) -> None:
        """Give facts to the builds that have made this call. They need those of a failure too."""
        for outer in trace.listeners():
            outer.unseen.update(said)
            max_age = self._function.options.max_age
            if max_age is not None and (outer.max_age is None or outer.max_age > max_age):
                outer.unseen.add(unseen.expiring(self._function.name))
            pass_on(traced, self._now, outer)
            for each in self.key.values.inputs:
                outer.note_input(str(each.file))

    # Explaining

    @property
    def _unseen(self) -> tuple[str, ...]:
        variant = self._variant
        found = [*self.key.unseen, *variant.traced.unseen, *variant.unseen]
        return tuple(unseen.not_allowed(found, self._function.ignore)) if found else ()

    def report(self) -> None:
        """Say what could not be checked, or under `strict` refuse it."""
        function = self._function
        for note in self._variant.notes:
            function.warn(note)
        for what in self._unseen:
            reason = f"a hit cannot be checked in full: {what}"
            if function.options.strict:
                raise InvalidInput(f"{function.name} is strict, and {reason}", advice=_MEND)
            function.warn(f"{reason}; {_MEND}")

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
                function.warn(
                    "building again what casstore 0.2.0 cached with too few facts to trust; "
                    f"to keep those results, run once with CASSTORE_ACCEPT={function.name}"
                )

    def why(self, miss: Miss) -> str:
        return self._explained(miss).reason

    def explain(self) -> Explanation:
        if self.resolver.settings.lock:
            return explain_locked(self.address, self.locked)
        if isinstance(found := self.look(using=False), Miss):
            return self._explained(found)
        with found:
            hit = explain_hit(found._address or self.address, found._opened)
        coarse = [
            f"{Dependency.of(question).subject} is checked by size and time alone"
            for question, answer in self._variant.traced.answers.items()
            if answer.endswith(BY_STAT)
        ]
        reason = "; ".join([hit.reason, *self._variant.notes, *coarse])
        return replace(hit, reason=reason, unseen=self._unseen)

    def _explained(self, miss: Miss) -> Explanation:
        text_like = self._lookup.current.text_like
        with storage_errors(f"look up {self.address}"):
            earlier = [ref for ref, _ in islice(items.earlier(self.resolver, self.address), 8)]
            checks = self.key.values.inputs
            found = explain_miss(self.resolver, self.address, miss, text_like, earlier, checks)
        reason = found.reason
        if not (found.nearest or miss.gone) and items.batches_of(self.resolver, self.address.name):
            reason = f"{self.address} misses: the item is new, or its content has changed"
        return replace(found, reason=reason, unseen=self._unseen)

    # Building

    def measure(self, stored: Artifact) -> Manifest:
        content: Content
        watch, classes = self._watch(), self.classes()
        with watch:
            if self._function.is_generator:
                batches = Batches(classes, None, self.folder)
                deque(batched(self._run(), batches, watch.running), maxlen=0)
                content = Parts([batches])
            else:
                with watch.running():
                    result = calling_out(self._run)
                watch.facts(self._now.next())  # for what it has loaded
                # An equal value may have other members, such as a table in other chunks.
                read = partial(stored._with_classes, classes=classes)
                if same(result, results.join(stored.manifest.result, read, classes)):
                    return stored.manifest
                content = self._content(results.split(result, classes), None)
        with storage_errors("hash the rebuilt members"):
            return content.manifest(None)

    def _watch(self) -> Watch:
        watch = Watch(self.key, self._now)
        self._met = watch.met
        return watch

    def _failed(self, watch: Watch) -> None:
        """Later builds use what a failed one has loaded, and an outer one may catch its error."""
        traced = watch.facts(self._now.next())
        self.pass_on(traced, unseen.not_allowed(traced.unseen, self._function.ignore))

    @contextmanager
    def built(self) -> Iterator[Callable[[], Artifact]]:
        self.warn_of_unobserved()
        recorder, watch = self.recorder("cached"), self._watch()
        try:
            with watch, watch.running(), recorder.running():
                result = calling_out(self._run)
        except Exception:
            self._failed(watch)
            raise
        try:
            content = self._content(split := results.split(result, self.classes()), self._meta())
        except InvalidInput as error:
            refusal = InvalidInput(f"{self._function.name}: {error.reason}", advice=error.advice)
            raise refusal.carrying(result) from error.__cause__
        traced = watch.facts(self._now.next(), holds_paths=split.mentions(self.folder))
        self._built = result, traced
        # Tolerant: a mirror that went away during the build must not cost the build.
        with Publisher(self.resolver, recorder, tolerant=True) as publisher:
            yield partial(self._publish, publisher, content, traced)

    def unstored(self, refusal: Error) -> Any:
        """Return the function's own result, since the store cannot take it or give it back."""
        if not self._built:
            with self.built():
                pass
        result, traced = self._built
        warn_once(self.resolver.root, refusal)
        self.conclude(Variant(traced))
        return result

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
            watch = self._watch()
            batches = Batches(self.classes(), staging, self.folder)
            try:
                with watch:
                    with running():
                        items = self._run()
                    returned = yield from batched(items, batches, running)
            except Exception:
                self._failed(watch)
                raise
            traced = watch.facts(self._now.next(), holds_paths=batches.mentions_folder)
            content = Parts([batches], make_head(self._meta()))
            self._variant = Variant(traced)
            try:
                if batches.refusal:
                    raise batches.refusal
                artifact = uninterrupted(self._publish)(publisher, content, traced)
            except Conflict:  # another build has finished first
                pass
            except REFUSALS as refusal:
                warn_once(self.resolver.root, refusal)
            else:
                note_use(self.resolver, artifact, self.identity).close()
        return returned

    def recorder(self, how: str) -> ProvenanceRecorder:
        recorder = ProvenanceRecorder(how, self._function.entry)
        recorder.add_parents(self._arguments)
        recorder.add_inputs(check.file for check in self.key.values.inputs)
        return recorder

    def note_facts(self, recorder: ProvenanceRecorder, traced: Dependencies) -> None:
        """Add the files and libraries that a build was seen to use to its provenance."""
        for question, answer in traced.answers.items():
            each = Dependency.of(question)
            if type(each) is Library and answer != ABSENT and each.subject != PYTHON:
                recorder.libraries[each.subject] = answer
            elif type(each) is FileContent and answer != ABSENT:
                recorder.add_inputs([each.located(self._function.project).subject])

    def classes(self) -> ResultClasses:
        return ResultClasses([self.key], [self._variant.traced], self._met)

    @property
    def folder(self) -> str:
        return f"{self._function.project.root}/"

    def _meta(self) -> dict[str, float] | None:
        """A ref's own time would not move if a rebuild gave the same bytes, and moves on a pull."""
        return None if self._function.options.max_age is None else {BUILT: time.time()}

    def _content(self, split: results.Split, meta: object) -> Content:
        return content_of(split.members, meta, self.resolver.writes_to, split.tree)

    def _publish(self, publisher: Publisher, content: Content, traced: Dependencies) -> Artifact:
        notes = tuple(
            f"{_why_not_again(question)}, so this result will not be used again"
            for question, answer in traced.answers.items()
            if answer == CHANGED
        )
        description = self.key.variant(facts := traced.text)
        name = self.address.name
        self.note_facts(publisher.recorder, traced)
        try:
            overwrite = bool(notes) or self._lookup.expired
            artifact = publisher.publish(name, description, content, overwrite=overwrite)
        except Conflict:
            # The winner may have lost its record, and no look-up would then ever find it.
            for record in companions(description.address(name)):
                publisher.publish(record.name, Description(record.text), EMPTY).close()
            raise
        self._variant = Variant(traced, notes=notes)
        self._function.remember(self.address.key, facts)
        return artifact

    # Accepting

    def accept(self, *, before: float = math.inf) -> Artifact:
        """Store an earlier result of this call under today's facts, and return it."""
        if isinstance(found := self.look(), Artifact):
            return found
        current = self._lookup.current
        with storage_errors(f"look up {self.address}"):
            opened, old = self._closest(before)
            new = observer_of(self.key).predicted(is_accepted=True)
            answers = {each: current.answers[each] for each in old.questions} | new.answers
            traced = Dependencies(answers, sorted({*old.unseen, *new.unseen}), new.catches)
        is_foreign = opened.repository is not self.resolver.home
        for question in old.questions:
            # A mirror's questions may be about private files, so their answers must not go back.
            is_private = is_foreign and question not in new.answers
            if traced.answers[question] == ABSENT or (
                is_private and type(Dependency.of(question)) is not Library
            ):
                traced.answers[question] = old.answers[question]
        recorder, accepted = self.recorder("accept"), Artifact(self.resolver, opened)
        with Publisher(self.resolver, recorder) as publisher:
            return self._publish(publisher, Copy(accepted), traced)

    def _closest(self, before: float) -> tuple[OpenArtifact, Dependencies]:
        """Open this call's newest result, among those whose data is most like today's."""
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
                traced = (
                    Dependencies.of(CallDescription(fields_of(ref.text)).facts) or NOTHING_TRACED
                )
                return found._opened if isinstance(found, Artifact) else found, traced
        raise Miss(f"{self.address} has no result to accept", advice="call it to build one")


def _why_not_again(question: str) -> str:
    if question.startswith("watched "):
        return f"casstore has not fully {question}"
    return f"{Dependency.of(question).subject.lstrip(':')} {CHANGED}"
