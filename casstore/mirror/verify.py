"""Verifying a mirror reads every object, and follows every ref."""

from .. import events
from ..errors import Corrupt
from ..local.hashing import LARGE, hash_stream, stream_of
from ..model.formatfile import FORMAT_FILE, MIRROR, format_line
from ..model.ids import short
from ..model.refs import label
from ..model.reports import Problem, VerifyReport
from ..posix import threads
from . import blobs, creation
from .blobs import RereadPolicy, Vanished
from .index import Index
from .index.generation import Generation
from .index.records import ObjectRecord, RefRecord


def verify(index: Index, *, repair: bool) -> VerifyReport:
    """Check a mirror. `repair` deletes damaged files, so that the next push replaces them."""
    checked: dict[tuple[str, ObjectRecord], str | None] = {}
    try:
        return index.consistently(lambda head: _verify(index, head, checked, repair))
    except Corrupt as error:
        return VerifyReport(False, 0, 0, 0, [Problem("index", index.location, str(error))])


def _verify(
    index: Index,
    head: Generation,
    checked: dict[tuple[str, ObjectRecord], str | None],
    repair: bool,
) -> VerifyReport:
    objects = {id: ObjectRecord.parse(value, id) for id, value in index.trees.items(head.objects)}
    unchecked = [each for each in objects.items() if each not in checked]
    events.begin("verifying", sum(record.size for _, record in unchecked))
    checked.update(
        zip(unchecked, threads.each(lambda each: _damage(index, *each), unchecked), strict=True)
    )
    damaged = {id: why for id, record in objects.items() if (why := checked[id, record])}
    problems, refs = [], 0
    if head.number and (wrong := creation.format_problem(index.backend)):
        if repair:  # this is safe, as the generation that we have read names the format too
            index.backend.write(FORMAT_FILE, format_line(MIRROR))
        problems.append(Problem("format", FORMAT_FILE, wrong, repair))
    for name, key, record in index.records(head):
        refs += 1
        if why := _broken(index, head, key, record, objects, damaged):
            problems.append(Problem("ref", label(name, key), f"{why}; push it again"))
    if damaged:
        newest = index.head()
        if any(index.object(newest, id) != objects[id] for id in damaged):
            raise Vanished("prune overtook the check")
    for id, why in damaged.items():
        if repair:
            index.backend.delete(blobs.file_name(id, objects[id].token))
        removed = repair and why != "is missing"
        problems.append(Problem("object", id, f"{why}; removed" if removed else why))
    size = sum(record.size for record in objects.values())
    return VerifyReport(all(each.repaired for each in problems), len(objects), size, refs, problems)


def _damage(index: Index, id: str, record: ObjectRecord) -> str | None:
    """Say what is wrong with an object's file, if anything is."""
    rereads = RereadPolicy(index.backend, cheap=record.size < LARGE)
    name = blobs.file_name(id, record.token)
    while True:
        pieces = blobs.read_pieces(index.backend, name, record.size, fresh=bool(rereads))
        try:
            found, size = hash_stream(stream_of(pieces))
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
