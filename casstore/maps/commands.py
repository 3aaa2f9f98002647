"""A command, run once for each of many files, as the work of a map."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import PurePath

from ..cache import effects
from ..cache.build import is_checking
from ..cache.command import Command, Run
from ..cache.current import CurrentState
from ..cache.explain import Explanation
from ..cache.judge import Judge
from ..cache.lookup import BUILT
from ..core.artifact import Artifact
from ..core.batches.items import short_key
from ..core.batches.reader import Reader
from ..core.batches.table import Table
from ..core.content import Content, content_of
from ..core.describe import Description, encoded, freeze
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.publisher import Publisher
from ..core.stage import Stage
from ..deps import unseen
from ..deps.dependencies import NOTHING_TRACED, Dependencies
from ..deps.kinds import Answers
from ..deps.world.tap import muted
from ..errors import Conflict, InvalidInput, SourceChanged, storage_errors
from ..local.staging import Staging
from ..lockfiles.uses import note_use
from ..model.calls import CallDescription, fields_of
from ..model.file import File
from ..model.ids import object_id
from ..model.manifest import FOLDER, Entry, Manifest, make_head
from ..model.refs import key_of
from ..posix.interrupts import uninterrupted
from .calling import Pace
from .effects import restore
from .front import drive, items_failed
from .publishing import published
from .work import Build, Built, Item

HOLE = "{}"

_MOST_FACTS = 20_000  # of a whole run; one that has more is always checked item by item


class _Commands:
    """An item is keyed by its file's content and by its path, which the command can see."""

    is_async, pace, setup_seconds = False, Pace(), 0.0

    def __init__(self, run: Run) -> None:
        self.resolver, self.settings, self._command = (
            run.resolver,
            run.resolver.settings,
            run.command,
        )
        self.name, self.max_age = run.address.name, run.command.reuse.max_age
        self._words, self._rest = run.command.words, (rest := run.command.described)
        self._judge = Judge(
            self.resolver, run.command, CurrentState(self.resolver, run.command, None)
        )
        code = key_of(rest.in_clear or rest.text)
        self._fields = {"run": fields_of(rest.text), "@depends": {}, "@code": code}
        self.families = {CallDescription(self._fields).batches_name(self.name): self._fields}

    def _described(self, path: str) -> Description:
        """Return an item's description, in clear. Only its key is stored."""
        fields = {**self._fields, "run": self._rest, "each": [path, File(path)]}
        return uninterrupted(encoded)(fields, self.resolver.memos())

    def key_of(self, item: str) -> bytes:
        return short_key(self._described(item).key)

    def judge_of(self, family: str) -> Judge:
        return self._judge

    def restore(self, table: Table) -> None:
        restore(self.resolver, self._command, table)

    def elsewhere(self, missing: object) -> list[Table]:
        return []

    def refreshed(self, table: Table, items: object) -> None:
        pass

    def sample(self, items: object) -> str:
        return ""

    def libraries(self) -> set[str]:
        return set()

    def why(self, item: str) -> Explanation:
        reason = f"a file is new or has changed, or so has the command or what that reads ({item})"
        return Explanation(self.name, "", False, f"{self.name} misses: {reason}")

    def recorder(self) -> ProvenanceRecorder:
        recorder = ProvenanceRecorder("run", command=self._words)
        recorder.add_inputs(check.file for check in self._rest.witnesses)
        return recorder

    @contextmanager
    def builder(self, recorder: ProvenanceRecorder) -> Iterator[Build]:
        def build(path: str, key: bytes) -> Built:
            stages.close()  # the last item's files have been copied by now
            stage = stages.enter_context(Stage(self.resolver, tolerant=True))
            described = self._described(path)
            if short_key(described.key).rstrip(b"\0") != key.rstrip(b"\0"):
                raise SourceChanged(f"{path} has changed meanwhile", advice="run this again")
            command, words = self._command, [word.replace(HOLE, path) for word in self._words]
            traced = self._judge.vouchers.added_to(command.run(stage, words, File(path)), key)
            described.check_sources()
            recorder.add_inputs([path])
            now = Answers(command.project, command.store)
            members = {each.name: each for each in stage.dir.iterdir()}
            more = effects.members_for(traced, {}, now, keeps_private=False)
            item = Item(content=content_of(members | more, None, lambda _: False))
            return Built(self._fields, item, traced.text, bool(command.reuse.barred(traced.unseen)))

        with ExitStack() as stages:
            yield lambda paths, keys: list(map(build, paths, keys))


class _Folders:
    """Each item's files, in a folder that is named after the item."""

    def __init__(self, table: Table, folders: Sequence[str], more: Content, meta: object) -> None:
        """`more` has the members that are not in a folder."""
        self._reader, self._entries, self._more = Reader(table), list[Entry](), more
        self._head = make_head(meta)
        for folder, row in zip(folders, table.rows.tolist(), strict=True):
            entries = self._reader.outline(row).manifest.entries.values()
            own = (each for each in entries if not each.name.startswith(effects.PREFIX))
            inside = [entry._replace(name=f"{folder}/{entry.name}") for entry in own]
            self._entries += inside or [Entry(folder, FOLDER)]

    def manifest(self, staging: Staging | None) -> Manifest:
        try:
            more = self._more.manifest(staging).entries.values()
            manifest = Manifest.of([*self._entries, *more], self._head)
        except InvalidInput as error:
            raise InvalidInput(
                f"the items' results do not fit in one artifact: {error.reason}",
                advice=error.advice or "do not match both a folder and what is in it",
            ) from None
        sizes = {entry.id: entry.size for entry in manifest.members}
        for id in staging.lacking(sizes) if staging else ():
            with open(self._reader.locate(id), "rb") as file:
                assert staging
                staging.add_file(file.fileno(), sizes[id])
        return manifest


def _place(path: str) -> str:
    """Return the absolute spelling of a path. Links stay, unless a `..` climbs out of them."""
    parts = PurePath(os.getcwd(), path).parts
    climbed = max((at + 1 for at, part in enumerate(parts) if part == ".."), default=1)
    return os.path.join(os.path.realpath(PurePath(*parts[:climbed])), *parts[climbed:])


def _folders_of(paths: Sequence[str]) -> dict[str, str]:
    """Return the word that the command gets for each file, and the name of its result's folder."""
    words: dict[str, str] = {}
    for path in paths:  # of two spellings the first counts, and none may pass for an option
        words.setdefault(_place(path), f"./{path}" if path.startswith("-") else path)
    common = os.path.commonpath([os.path.dirname(place) for place in words])
    return {word: os.path.relpath(place, common) for place, word in words.items()}


@muted
def run_each(run: Run, paths: Sequence[str], workers: int) -> Artifact:
    """Return one artifact that has a folder for each path, with what the command wrote for it."""
    resolver, command = run.resolver, run.command
    if not paths:
        raise InvalidInput("there is no file to run the command for", advice="check the pattern")
    if not any(HOLE in word for word in command.words):
        raise InvalidInput(f"the command has no {HOLE}", advice="put it where each path should go")
    with storage_errors("read the command's inputs"):
        paths = list(folders := _folders_of(paths))
    work = _Commands(run)
    # The whole run has a ref of its own, so it still hits if it is pinned and its items are not.
    items = object_id(b"".join(map(work.key_of, paths)))
    described = uninterrupted(freeze)(
        {"run": command.described, "each": len(paths), "items": items}
    )
    whole = _Whole(resolver, Command(resolver, command.reuse, command.words, described))
    found = uninterrupted(whole.locked if resolver.settings.lock else whole.look)()
    if not isinstance(found, Artifact) or (
        is_checking(resolver.settings) and not resolver.settings.lock
    ):
        driver = drive(work, paths, workers, None, nullcontext())
        if failures := driver.failures():
            raise items_failed(work.name, failures)
        if driver.has_barred(table := driver.table()):
            published(work, driver.index, table, (), has_barred=True)
        found = whole.gather(table, folders)
        driver.count_builds(found)
    else:
        whole.account.hit(len(paths), None)
    whole.conclude()
    return note_use(resolver, found, whole.identity)


class _Whole(Run):
    """All the items of a run as one result, which has the facts of them all."""

    has_items = True

    @uninterrupted
    def gather(self, table: Table, folders: dict[str, str]) -> Artifact:
        traced = self._vouched(_joined(table))
        more = content_of(self._effects(traced, {}), None, lambda _: False)
        meta = self._meta(traced) and {BUILT: float(table.rows["built"].min())}
        content = _Folders(table, list(folders.values()), more, meta)
        # Its batches have the work's time.
        recorder = ProvenanceRecorder("run --each", command=self.command.words)
        recorder.add_inputs(folders)
        with Publisher(self.resolver, recorder) as publisher:
            try:
                return self._publish(publisher, content, traced)
            except Conflict:  # an identical job has come first
                if isinstance(winner := self.look(), Artifact):
                    return winner
                raise


def _joined(table: Table) -> Dependencies:
    """Of the items' outputs the last counts. Where their inputs disagree, no look-up can agree."""
    answers: dict[str, str] = {}
    said: set[str] = set()
    for number in dict.fromkeys(table.rows["facts"].tolist()):
        traced = Dependencies.of(table.facts[number]) or NOTHING_TRACED
        said.update(traced.unseen)
        for question in traced.questions:
            then = traced.answers[question]
            answers[question] = then if answers.get(question, then) == then else "not one"
        answers |= traced.effects
    return Dependencies(
        answers if len(answers) <= _MOST_FACTS else {"items all": "many"}, unseen.few(said)
    )
