"""A command as a cached call. Its facts are what its programs were seen to read and write."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, Self

from ..config.settings import is_not_building
from ..core.artifact import Artifact
from ..core.content import Known
from ..core.describe import Description, freeze
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.resolver import Resolver
from ..core.stage import Stage
from ..deps import unseen
from ..deps.code.project import Project
from ..deps.dependencies import Dependencies
from ..deps.kinds import Answers
from ..deps.trace.trace import working_folder
from ..deps.world import activities, tap
from ..deps.world.activity import Activity
from ..deps.world.facts import Spelling, World
from ..deps.world.habits import Habits
from ..errors import InvalidInput, Miss, storage_errors
from ..lockfiles.uses import open_described
from ..model.calls import OBSERVED, fields_of
from ..model.decoding import text_of
from ..model.facts import PREFIXES
from ..model.file import File
from ..model.manifest import FOLDER, Manifest
from ..model.names import several
from ..model.units import Age, parse_max_age, printable
from . import program
from .build import NotStored, get_or_build
from .judge import Variant
from .subject import Reuse, Subject, address_of
from .traced import TracedJob

Place = str | os.PathLike[str]


class Command(Subject):
    """`described` has its words, its inputs and the caller's own description."""

    def __init__(
        self, resolver: Resolver, reuse: Reuse, words: list[str], described: Description
    ) -> None:
        self.reuse, self.words, self.described = reuse, words, described
        self.project, self.resolver, self.store = Project({}), resolver, resolver.memos()
        reuse.adopt(resolver.settings, self.project)
        self.inputs, self.unseen = described.witnesses, []
        self.fields = {name: text_of(each) for name, each in fields_of(described.text).items()}
        self.fields |= {"@code": '{"$code":"command"}', "@depends": "{}", OBSERVED: "true"}
        self.address = address_of(described.new_address(reuse.name).name, self.fields)

    def texts(self) -> Iterable[str]:
        return map(os.fsdecode, self.words)

    def run(self, stage: Stage, words: list[str], item: File | None = None) -> Dependencies:
        """Run it, or its form for one `item`, and return its facts."""
        activity = Activity(self.project.root, working_folder())
        activity.commands.append(" ".join(map(os.fsdecode, words)))
        now = Answers(self.project, self.store, dict(os.environ), self.resolver, self.reuse.ignore)
        try:
            activities.begin(activity)
            program.run(words, stage.dir, activity.id)
        finally:
            activities.end(activity)
        covered = [*(each.file for each in self.inputs), *filter(None, [item])]
        habits = Habits(has_native_code=False)
        world = World(activity, self.project, now.ignore, covered, habits, lambda: Spelling(()))
        answers = world.answers(now)
        if not activity.is_tapped:
            world.unseen.add(unseen.native("programs cannot be watched here"))
        if not world.files.outputs and stage.dir.is_dir() and not any(stage.dir.iterdir()):
            name = f" for {printable(os.path.relpath(item))}" if item else ""
            world.unseen.add(f"it wrote nothing into $CASSTORE_OUT{name} {_WRITE_SOMETHING}")
        return Dependencies(answers, unseen.few(world.unseen))


_NO_FACTS = unseen.allowed_by("unseen:programs", "it was stored with no record of what it read")
_WRITE_SOMETHING = "(to allow that, write an empty file there)"


class Run(TracedJob):
    """One run of a command, as a `Job`."""

    has_items = False

    def __init__(self, resolver: Resolver, command: Command) -> None:
        super().__init__(resolver, command, None)
        self.command = command

    @classmethod
    @tap.muted
    def of(
        cls,
        resolver: Resolver,
        name: str,
        command: Sequence[Place],
        description: object,
        inputs: Iterable[Place],
        max_age: Age | None,
        ignore: Iterable[str],
    ) -> Self:
        words, entries = _words_of(command), several(ignore, "the names of what to ignore", str)
        if odd := [each for each in entries if not each.startswith(PREFIXES[1:])]:
            advice = f"begin it with {' or '.join(PREFIXES[1:])}"
            raise InvalidInput(f"ignore names {odd[0]!r}, which a command has not", advice=advice)
        with storage_errors("read the command's inputs"):
            described = freeze(_description_of(words, inputs, description), resolver.memos())
        reuse = Reuse(name, list(entries), parse_max_age(max_age))
        return cls(resolver, Command(resolver, reuse, words, described))

    @tap.muted
    def get_or_build(self, timeout: float | None) -> Artifact:
        try:
            artifact = get_or_build(self.resolver, self, self.resolver.settings, timeout)
        except NotStored as failure:
            raise failure.refusal from None
        self.conclude()
        self.account.served(artifact)
        return artifact

    def look(self, *, using: bool = True) -> Artifact | Miss:
        """A result without facts, as 0.2.0 stored them, is one whose programs are unseen."""
        if isinstance(found := super().look(using=using), Artifact) or found.gone or found.broken:
            return found
        described, resolver = self.command.described, self.resolver
        with storage_errors("look up a ref"):
            address = described.address_in(resolver.repositories, self.address.name)
            if isinstance(bare := resolver.find(address, touch=using), Miss):
                return found
        entries = bare.manifest.entries.values()
        if not entries or any(each.kind == FOLDER for each in entries if self.has_items):
            return Miss(f"{address} misses: it wrote nothing into $CASSTORE_OUT", gone=True)
        if self.command.reuse.barred([_NO_FACTS]) and not is_not_building(resolver.settings):
            return Miss(f"{address} misses: {_NO_FACTS}", gone=True)
        self._variant = Variant(unseen=(_NO_FACTS,))
        return Artifact(resolver, bare, address)

    def open_locked(self) -> Artifact:
        return open_described(self.resolver, self.address.name, self.command.described)

    def identity(self) -> str:
        return self.command.described.key

    def measure(self, stored: Artifact) -> Manifest:
        with Stage(self.resolver) as stage:
            self._filled(stage)
            return stage.seal()

    @contextmanager
    def built(self) -> Iterator[Callable[[], Artifact]]:
        self.command.description.check_sources()  # the wait for the lock may have been long
        recorder = ProvenanceRecorder("run", command=self.command.words)
        # Tolerant: a mirror that went away during the build must not cost the build.
        with Stage(self.resolver, recorder, tolerant=True) as stage:
            traced = self._filled(stage)
            content = Known(stage.seal(self._meta(traced)))
            yield partial(self._publish, stage._publisher, content, traced)

    def _filled(self, stage: Stage) -> Dependencies:
        traced = self._vouched(self.command.run(stage, self.command.words))
        for name, member in self._effects(traced, {}).items():
            stage.add(name, member)
        return traced


def _words_of(command: Sequence[Place]) -> list[str]:
    if isinstance(command, str | bytes) or not isinstance(command, Iterable) or not command:
        raise InvalidInput("the command must be a list of words, like ['sh', '-c', 'make data']")
    words = list(command)
    if odd := [word for word in words if not isinstance(word, str | bytes | os.PathLike)]:
        raise InvalidInput(
            f"the command's word {odd[0]!r:.80} is not a string", advice="pass str() of it"
        )
    return [os.fspath(word) for word in words]


def _description_of(command: list[str], inputs: Iterable[Place], extra: object) -> dict[str, Any]:
    inputs = several(inputs, "the paths of the command's inputs", str, bytes, os.PathLike)
    files = {_label(path): path if isinstance(path, File) else File(path) for path in inputs}
    described: dict[str, Any] = {"command": command, "inputs": files}
    return described if extra is None else {**described, "with": extra}


def _label(path: Place) -> str:
    """Return an input's shortest spelling. `link/../a` is not `a`, and both may be inputs."""
    given, short = os.fspath(path), os.path.normpath(path)
    is_same = given == short or os.path.realpath(given) == os.path.realpath(short)
    return short if is_same and "://" not in os.fsdecode(given) else given
