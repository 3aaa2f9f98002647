"""A pack in which many frames are orphans has the others copied out, so that it can be deleted.

Repacking and upgrading both write objects anew, and then swap their records in one commit. The old
files are then named by no generation, so prune deletes them after the grace time. Until then,
readers that hold the old records go on as before.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from ...errors import Corrupt
from ...model.ids import ObjectId
from ...posix import threads
from .. import blobs
from ..backends.base import Backend, Listed
from ..chunks import ranges
from ..chunks.cutting import Buffer
from ..chunks.packing import Pack, write_recipe
from ..chunks.reading import Recipe, only_piece
from ..chunks.recipes import Piece
from ..index import Edit, Index
from ..index.generation import Generation
from ..index.ref_record import RefRecord
from ..object_record import ObjectRecord, Span
from ..write.commit import open_upload
from ..write.objects import Sent

_WASTE = 0.1
"""A pack stays until orphans are this share of it. So no more is wasted, and to free a byte, at
most nine are copied."""


class _Frame(NamedTuple):
    """This wants a piece's frame as it is, once that is known to be sound."""

    piece: Piece

    @property
    def span(self) -> Span:
        return self.piece.span

    @property
    def size(self) -> int:
        return self.piece.span.length

    def accept(self, data: Buffer) -> Buffer | None:
        return None if self.piece.accept(data) is None else data


def thin_packs(listing: Iterable[Listed], live: Mapping[str, int]) -> set[str]:
    """Return the packs that are worth repacking. `live` has the bytes in use in each."""
    return {
        file.name
        for file in listing
        if blobs.is_pack(file.name) and 0 < live.get(file.name, 0) < (1 - _WASTE) * file.size
    }


def repack(index: Index, thin: set[str], records: Mapping[ObjectId, ObjectRecord]) -> None:
    """Move the frames of these objects out of the thin packs. A damaged pack is left alone."""
    backend, token = index.backend, open_upload(index, 0)

    def pieces_of(id: ObjectId) -> Iterable[Piece]:
        record = records[id]
        return [only_piece(id, record)] if record.frame else Recipe(backend, id, record)

    frames: dict[str, dict[Span, _Frame]] = {name: {} for name in thin}
    for id in records:
        with suppress(Corrupt):
            for piece in pieces_of(id):
                frames.get(piece.span.file, {})[piece.span] = _Frame(piece)
    moved: dict[Span, Span] = {}
    for copied in threads.each(lambda load: _copy(backend, token, load), _loads(frames)):
        moved |= copied

    def rewritten(id: ObjectId) -> Sent | None:
        record = records[id]
        if record.frame:
            frame = moved.get(record.frame)
            return frame and Sent(record._replace(token=token, frame=frame))
        with suppress(Corrupt):
            pieces = list(pieces_of(id))
            if any(piece.span in moved for piece in pieces):
                places = {chunk.id: moved.get(span, span) for chunk, span, _ in pieces}
                recipe = write_recipe(backend, token, [piece.chunk for piece in pieces], places)
                return Sent(record._replace(token=token, recipe=recipe))
        return None

    new = threads.by_item(rewritten, records).items()
    commit_moves(index, token, records, {id: sent for id, sent in new if sent})


def _loads(frames: Mapping[str, Mapping[Span, _Frame]]) -> list[list[list[_Frame]]]:
    """Group the old packs' frames, so that each group fills one new pack."""
    loads: list[list[list[_Frame]]] = []
    sizes: Counter[int] = Counter()
    for name in sorted(frames):
        size = sum(span.length for span in frames[name])
        if not loads or sizes[len(loads)] + size > ranges.RUN:
            loads.append([])
        loads[-1].append(list(frames[name].values()))
        sizes[len(loads)] += size
    return loads


def _copy(backend: Backend, token: str, load: list[list[_Frame]]) -> dict[Span, Span]:
    pack = Pack(token)
    moved: dict[Span, Span] = {}
    for frames in load:
        with suppress(Corrupt):
            read = [each for run in ranges.runs(frames) for each in ranges.read(backend, run)]
            moved |= {frame.span: pack.add(data) for frame, data in read}
    if moved:
        pack.write(backend)
    return moved


def commit_moves(
    index: Index,
    token: str,
    old: Mapping[ObjectId, ObjectRecord],
    new: Mapping[ObjectId, Sent],
) -> list[ObjectId]:
    """Give objects their new places and close the upload. Return those that were moved.

    An object stays if its record has changed meanwhile, because the new one may rest on files that
    only the old one kept. If prune has closed the upload, all stay.
    """
    moved: list[ObjectId] = []

    def edit_for(head: Generation) -> Edit | None:
        moved.clear()
        if token not in head.uploads:
            return None
        edit = Edit(close={token})
        for id in sorted(new):
            record = index.object(head, id)
            if record and record.lies_as(old[id]) and new[id].holds_in(index, head):
                new[id].add_to(edit, head, id, is_manifest=record.is_manifest)
                moved.append(id)
        if any(record and record.is_manifest for record in edit.objects.values()):
            for key, value in index.trees.items(head.refs):
                ref = RefRecord.parse(value, key.partition("\0")[2])
                if manifest := edit.objects.get(ref.id):
                    edit.refs[key] = ref._replace(manifest=manifest)
        return edit

    index.commit(edit_for)
    return moved
