"""A command, run once for each of many files, as the work of a map."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import Any

from ..cache import command as program
from ..cache.build import is_checking
from ..cache.lookup import Match
from ..config.settings import Settings
from ..core.artifact import Artifact
from ..core.batches.items import short_key
from ..core.batches.reader import Reader
from ..core.batches.table import Table
from ..core.content import content_of
from ..core.describe import Description, encoded, freeze
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.publisher import Publisher
from ..core.resolver import Resolver
from ..core.stage import Stage
from ..errors import Conflict, InvalidInput, Miss, SourceChanged, storage_errors
from ..local.staging import Staging
from ..lockfiles.uses import note_use, open_described
from ..model.calls import CallDescription, fields_of
from ..model.file import File
from ..model.ids import object_id
from ..model.manifest import FOLDER, Entry, Manifest
from ..model.refs import key_of
from ..posix.interrupts import uninterrupted
from .front import drive, items_failed
from .work import Built
from .writer import Item

HOLE = "{}"


class _Commands:
    """An item is keyed by its file's content and by its path, which the command can see."""

    max_age = None

    def __init__(
        self, resolver: Resolver, settings: Settings, name: str, words: list[str], rest: Description
    ) -> None:
        self.resolver, self.settings, self.name = resolver, settings, name
        self._words, self._rest = words, rest
        code = key_of(rest.in_clear or rest.text)
        self._fields = {"run": fields_of(rest.text), "@depends": {}, "@code": code}
        self.families = {CallDescription(self._fields).batches_name(name): self._fields}

    def _described(self, path: str) -> Description:
        """Return an item's description, in clear. Only its key is stored."""
        fields = {**self._fields, "run": self._rest, "each": [path, File(path)]}
        return uninterrupted(encoded)(fields, self.resolver.memos())

    def key_of(self, item: str) -> bytes:
        return short_key(self._described(item).key)

    def judge(self, family: str, facts: str) -> Match:
        return Match.EXACT

    def elsewhere(self, missing: object) -> list[Table]:
        return []

    def libraries(self) -> set[str]:
        return set()

    def why(self, item: str) -> str:
        return (
            f"{item} is new or has changed, or so has the command or an input, or the command "
            "wrote nothing into $CASSTORE_OUT for it"
        )

    def recorder(self) -> ProvenanceRecorder:
        recorder = ProvenanceRecorder("run", command=self._words)
        recorder.add_inputs(check.file for check in self._rest.witnesses)
        return recorder

    @contextmanager
    def builder(self, recorder: ProvenanceRecorder) -> Iterator[Callable[[Any, bytes], Built]]:
        def build(path: str, key: bytes) -> Built:
            stages.close()  # the last item's files have been copied by now
            stage = stages.enter_context(Stage(self.resolver, tolerant=True))
            described = self._described(path)
            if short_key(described.key).rstrip(b"\0") != key.rstrip(b"\0"):
                raise SourceChanged(f"{path} has changed meanwhile", advice="run this again")
            program.run([word.replace(HOLE, path) for word in self._words], stage, path)
            described.check_sources()
            recorder.add_inputs([path])
            members = {each.name: each for each in stage.dir.iterdir()}
            return Built(self._fields, Item(content=content_of(members, None, lambda _: False)), "")

        with ExitStack() as stages:
            yield build


class _Folders:
    """Each item's files, in a folder that is named after the item."""

    def __init__(self, table: Table, folders: Sequence[str]) -> None:
        self._reader, self._entries = Reader(table), list[Entry]()
        for folder, row in zip(folders, table.rows.tolist(), strict=True):
            entries = self._reader.outline(row).manifest.entries.values()
            inside = [entry._replace(name=f"{folder}/{entry.name}") for entry in entries]
            self._entries += inside or [Entry(folder, FOLDER)]

    def manifest(self, staging: Staging | None) -> Manifest:
        try:
            manifest = Manifest.of(self._entries)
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


def run_each(
    resolver: Resolver,
    settings: Settings,
    name: str,
    words: list[str],
    described: dict[str, Any],
    paths: Sequence[str],
    workers: int,
) -> Artifact:
    """Return one artifact that has a folder for each path, with what the command wrote for it."""
    if not paths:
        raise InvalidInput("there is no file to run the command for", advice="check the pattern")
    if not any(HOLE in word for word in words):
        raise InvalidInput(f"the command has no {HOLE}", advice="put it where each path should go")
    with storage_errors("read the command's inputs"):
        paths = list(folders := _folders_of(paths))
        rest = uninterrupted(freeze)(described, resolver.memos())
    work = _Commands(resolver, settings, rest.new_address(name).name, words, rest)
    # The whole run is keyed by its items, so that it still hits if it is pinned and they are not.
    items = object_id(b"".join(map(work.key_of, paths)))
    whole = uninterrupted(freeze)({"run": rest, "each": len(paths), "items": items})
    if settings.lock:
        return note_use(resolver, open_described(resolver, name, whole))
    found = _gathered(resolver, name, whole)
    # Only an empty folder has an entry of its own, and an item that wrote nothing is not reused.
    has_gaps = found is not None and not found.manifest.entries.keys().isdisjoint(folders.values())
    if found is not None and not has_gaps and not is_checking(settings):
        return note_use(resolver, found)
    driver = drive(work, paths, workers, None)
    if failures := driver.failures():
        raise items_failed(name, failures)
    recorder = ProvenanceRecorder("run --each", command=words)  # its batches have the work's time
    recorder.add_inputs(paths)
    content = _Folders(driver.table(), list(folders.values()))
    return note_use(resolver, _gather(resolver, name, whole, content, recorder, overwrite=has_gaps))


@uninterrupted
def _gathered(resolver: Resolver, name: str, whole: Description) -> Artifact | None:
    with storage_errors(f"look up {name}"):
        found = resolver.find(address := whole.address_in(resolver.repositories, name), touch=True)
    return None if isinstance(found, Miss) else Artifact(resolver, found, address)


@uninterrupted
def _gather(
    resolver: Resolver,
    name: str,
    whole: Description,
    content: _Folders,
    recorder: ProvenanceRecorder,
    *,
    overwrite: bool,
) -> Artifact:
    with Publisher(resolver, recorder) as publisher:
        try:
            return publisher.publish(name, whole, content, overwrite=overwrite)
        except Conflict:  # an identical job has come first
            if (winner := _gathered(resolver, name, whole)) is None:
                raise
            return winner
