"""Verifying a mirror reads every object, and follows every ref."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import BinaryIO

from ... import events
from ...errors import Corrupt
from ...formats.codecs import Emit
from ...local import seals
from ...local.hashing import LARGE, hash_stream, stream_of
from ...model.ids import short
from ...model.refs import label
from ...model.reports import Problem, VerifyReport
from ...posix import threads
from .. import blobs
from ..backends.base import Backend
from ..blobs import RereadPolicy, Vanished
from ..chunks import ranges
from ..chunks.reading import only_piece, read_in_order
from ..chunks.recipes import Piece
from ..index import Edit, Index
from ..index.generation import Generation
from ..index.ref_record import RefRecord
from ..object_record import ObjectRecord
from . import mending

_RECIPE = "its recipe is damaged"


def verify(location: str, *, repair: bool) -> VerifyReport:
    """Check a mirror. `repair` mends its index, and removes damaged objects."""
    checked: dict[tuple[str, ObjectRecord], str | None] = {}
    index = Index(location, mending=True)  # a new index has nothing cached
    found: list[Problem] = []
    try:
        found = mending.check_index(index, repair=repair)
        report = index.reading(lambda head: _verify(index, head, checked, repair), index.head())
    except Corrupt as error:
        report = VerifyReport(False, 0, 0, 0, [Problem("index", location, str(error))])
    problems = [*found, *report.problems]
    return replace(report, ok=all(each.repaired for each in problems), problems=problems)


def _verify(
    index: Index,
    head: Generation,
    checked: dict[tuple[str, ObjectRecord], str | None],
    repair: bool,
) -> VerifyReport:
    listed = head.items(index.trees, "objects")
    objects = {id: ObjectRecord.parse(value, id) for id, value in listed}
    unchecked = [each for each in objects.items() if each not in checked]
    events.begin("verifying", sum(record.size for _, record in unchecked))
    checked.update(dict.fromkeys(_sound_frames(index.backend, dict(unchecked))))
    unchecked = [each for each in unchecked if each not in checked]
    checked |= threads.by_item(lambda each: _damage(index.backend, *each), unchecked)
    damaged = {id: why for id, record in objects.items() if (why := checked[id, record])}
    problems, refs = [], 0
    lost = {id: why for id, why in damaged.items() if why != _RECIPE}
    for name, key, record in index.records(head):
        refs += 1
        if why := _broken(index, head, key, record, objects, lost):
            problems.append(Problem("ref", label(name, key), f"{why}; push it again"))
    newest = index.head() if damaged else head
    if newest.token != head.token and any(index.object(newest, i) != objects[i] for i in damaged):
        raise Vanished("prune overtook the check")
    if repair:
        _seal(index.backend, {id: each for id, each in objects.items() if id not in damaged})
        _remove(index, {id: objects[id] for id in damaged}, lost, are_needed=bool(problems))
    for id, why in damaged.items():
        removed = repair and why != "is missing"
        detail = f"{why}; removed" if removed else why
        problems.append(Problem("object", id, detail, removed and id not in lost))
    size = sum(record.size for record in objects.values())
    return VerifyReport(all(each.repaired for each in problems), len(objects), size, refs, problems)


def _seal(backend: Backend, sound: Mapping[str, ObjectRecord]) -> None:
    """Seal the files in a folder that readers would otherwise hash, as after a copy."""
    for id, record in sound.items() if backend.folder else ():
        with suppress(OSError):  # it may be packed, or another user's
            path = f"{backend.folder}/{blobs.file_name(id, record.token)}"
            seals.seal_as_a_copy(path, id)


def _remove(
    index: Index, damaged: Mapping[str, ObjectRecord], lost: Mapping[str, str], *, are_needed: bool
) -> None:
    """Delete damaged files. A pack holds sound frames too, so only its objects' records go.

    So do the records of files that no ref needs, since no push would ever bring those back.
    """
    wanted: dict[str, ObjectRecord | None] = {}
    for id, record in damaged.items():
        if not record.is_whole:
            wanted[id] = None
        elif id in lost:
            index.backend.delete(blobs.file_name(id, record.token))
            if not are_needed:
                wanted[id] = None
        else:
            wanted[id] = record._replace(recipe=None)

    def edit_for(head: Generation) -> Edit | None:
        edits = {id: new for id, new in wanted.items() if index.object(head, id) == damaged[id]}
        return Edit(objects=edits) if edits else None

    if wanted:
        index.commit(edit_for)


def _sound_frames(
    backend: Backend, records: Mapping[str, ObjectRecord]
) -> list[tuple[str, ObjectRecord]]:
    """Check small packed objects many to a request. Those that are left out may be sound too."""

    def check(run: list[Piece]) -> list[tuple[str, ObjectRecord]]:
        sound: list[tuple[str, ObjectRecord]] = []
        with suppress(Corrupt):
            for (chunk, *_), _ in ranges.read(backend, run):
                sound.append((chunk.id, records[chunk.id]))
                events.advance(chunk.size)
        return sound

    with suppress(Corrupt):  # frames overlap, and each must speak for itself
        runs = ranges.runs(only_piece(id, record) for id, record in records.items() if record.frame)
        return [each for sound in threads.each(check, runs) for each in sound]
    return []


def _damage(backend: Backend, id: str, record: ObjectRecord) -> str | None:
    """Say what is wrong with an object, if anything is."""
    if not record.frame and not record.recipe:
        return damage_of_file(backend, id, record)
    try:
        found, _ = hash_stream(stream_of(read_in_order(backend, id, record)))
        why = None if found == id else f"its chunks hash to {short(found)}"
    except Corrupt as error:
        why = error.reason
    if not record.is_whole:
        return why
    if not why and blobs.size_of(backend, blobs.file_name(id, record.token)) == record.size:
        return None
    return damage_of_file(backend, id, record) or _RECIPE


def damage_of_file(
    backend: Backend, id: str, record: ObjectRecord, copy: BinaryIO | None = None
) -> str | None:
    """Say what is wrong with an object's own file, if anything is. `copy` gets what was read."""
    rereads = RereadPolicy(backend, cheap=record.size < LARGE)
    name = blobs.file_name(id, record.token)

    def stream(emit: Emit) -> None:
        if copy:
            copy.truncate(copy.seek(0))
        for piece in blobs.read_pieces(backend, name, record.size, fresh=bool(rereads)):
            emit(piece)
            if copy:
                copy.write(piece)

    while True:
        try:
            found, size = hash_stream(stream)
        except FileNotFoundError:
            if rereads.settled("missing"):
                return "is missing"
        except Corrupt as error:
            return str(error)
        else:
            if (found, size) == (id, record.size):
                return None
            if rereads.settled(found):
                return f"its {size:,} bytes hash to {short(found)}"


def _broken(
    index: Index,
    head: Generation,
    key: str,
    record: RefRecord,
    objects: dict[str, ObjectRecord],
    damaged: dict[str, str],
) -> str | None:
    def problem(id: str, what: str) -> str | None:
        if id in damaged:
            return f"{what} is damaged"
        return None if id in objects else f"{what} is not in the index"

    if why := problem(record.id, "its manifest"):
        return why
    if record.text is None and (why := problem(key, "its description")):
        return why
    try:
        members = index.manifest(head, record.id).members
    except Vanished:
        raise
    except Corrupt as error:
        return str(error)
    for entry in members:
        if why := problem(entry.id, f"the member {entry.name!r}"):
            return why
        if objects[entry.id].size != entry.size:
            return f"the member {entry.name!r} has another size than its object"
    return None
