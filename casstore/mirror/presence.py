"""These functions ask whether a mirror still has the files that its records name."""

from collections.abc import Iterable, Mapping

from ..errors import Corrupt
from ..local.objects import WRITTEN_TO, problem_with
from ..model.ids import ObjectId
from ..posix import threads
from . import blobs
from .backends.base import Backend
from .object_record import ObjectRecord, Span


def spans_of(backend: Backend, id: str, record: ObjectRecord) -> list[Span]:
    """Return all that an object needs of the mirror's files. A packed one's recipe is read."""
    spans = [record.frame] if record.frame else []
    if record.is_whole:
        spans.append(Span(blobs.file_name(id, record.token), 0, record.size))
    if recipe := record.recipe:
        spans.append(Span(recipe.name, 0, recipe.length))
        if recipe.packed:
            from .chunks.reading import Recipe

            pieces = Recipe(backend, id, record)
            spans += {*pieces.head.files.values(), *(piece.span for piece in pieces)} - {*spans}
    return spans


def lost_files(backend: Backend, spans: Iterable[Span]) -> set[str]:
    """Return the files that are missing or of the wrong size. Each costs one request."""
    ends: dict[str, int] = {}
    for span in spans:
        ends[span.file] = max(span.end, ends.get(span.file, 0))
    sizes = threads.by_item(lambda file: blobs.size_of(backend, file), ends)
    misfits = (file for file, end in ends.items() if sizes[file] != end)
    return {file for file in misfits if sizes[file] < ends[file] or not blobs.is_pack(file)}


def lost_objects(backend: Backend, records: Mapping[ObjectId, ObjectRecord]) -> set[ObjectId]:
    """Return the objects that have lost a file or a part of one, or that were written to."""

    def last_spans(id: ObjectId) -> list[Span] | None:
        try:
            return list({s.file: s for s in sorted(spans_of(backend, id, records[id]))}.values())
        except Corrupt:
            return None

    needs = {id: last_spans(id) for id, record in records.items() if not record.recipe}
    needs |= threads.by_item(last_spans, [id for id in records if id not in needs])
    lost = lost_files(backend, (span for spans in needs.values() for span in spans or ()))
    gone = {id for id, spans in needs.items() if not spans or any(s.file in lost for s in spans)}
    return gone | _written_to(backend, records)


def _written_to(backend: Backend, records: Mapping[ObjectId, ObjectRecord]) -> set[ObjectId]:
    """Only a folder's whole files are handed to programs, which could write to them."""
    found = set()
    for id, record in records.items() if backend.folder else ():
        path = f"{backend.folder}/{blobs.file_name(id, record.token)}"
        if record.is_whole and problem_with(path, id, record.size, cheap=0) == WRITTEN_TO:
            found.add(id)
    return found
