"""A mirror gets a chosen layout here: when it is made, or later, in place.

One commit turns the layout on, and from then on every push follows it. The objects that were there
are then moved in batches. Every record stands by itself, so a mirror is whole at any point between.
"""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ... import events
from ...errors import Corrupt, InvalidInput, Unavailable
from ...model.formatfile import FORMAT_FILE, MIRROR, format_line
from ...model.ids import ObjectId, short
from ...model.manifest import Entry
from ...model.reports import Transfer
from ...model.units import count, first_few
from ...posix import threads
from .. import blobs
from ..chunks.cutting import Items
from ..chunks.packing import Source, write_recipe
from ..index import Edit, Index, creation
from ..index.generation import Generation
from ..object_record import LARGEST_FRAME, ObjectRecord
from ..write.commit import BORROWING_ROUNDS, EXPIRIES, ROUNDS, kept_overtaking, open_upload
from ..write.objects import Sent, send
from .repack import commit_moves
from .verify import damage_of_file

_BATCH_BYTES, _BATCH_OBJECTS = 1 << 30, 20_000  # a killed upgrade loses no more work than this


def create(index: Index, packed: bool | None) -> None:
    _set_layout(index, packed, may_have_refs=False)


def upgrade(index: Index, packed: bool | None) -> Transfer:
    if not index.head().number and creation.format_problem(index.backend):
        raise Unavailable(
            f"there is no mirror at {index.location}", advice="make one with `casstore mirror init`"
        )
    _set_layout(index, packed, may_have_refs=True)
    damaged: set[ObjectId] = set()
    objects = size = 0
    for round in range(ROUNDS):
        todo = index.consistently(lambda head: _unmoved(index, head))
        todo = {id: each for id, each in todo.items() if id not in damaged}
        if not todo:
            break
        events.begin("upgrading", sum(record.size for record, _ in todo.values()))
        for batch in _batches(todo):
            sent = _move(index, batch, damaged, round)
            objects, size = objects + len(sent), size + sum(each.travelled for each in sent)
    else:
        raise kept_overtaking(index)
    if lost := damaged & index.consistently(lambda head: _unmoved(index, head)).keys():
        raise Corrupt(
            f"{index.location} is upgraded but for {count(len(lost), 'damaged object')} "
            f"({first_few(sorted(map(short, lost)), 5)})",
            advice="run `casstore mirror verify --repair`, and push those refs again",
        )
    return Transfer(0, 0, objects, size)


def _set_layout(index: Index, packed: bool | None, *, may_have_refs: bool) -> None:
    if not isinstance(packed, bool | None):
        raise InvalidInput(f"packed={packed!r:.80} is unknown", advice="use True, False or None")

    def edit_for(head: Generation) -> Edit | None:
        if head.has_recipes and packed in (None, head.is_packed):
            return None
        if head.is_packed:
            raise InvalidInput(
                f"{index.location} is packed, and cannot be made plain",
                advice="make a plain mirror in a new place, and pull and push to fill it",
            )
        if head.refs and not may_have_refs:
            raise InvalidInput(
                f"{index.location} is a mirror already, with another layout",
                advice="use `casstore mirror upgrade`",
            )
        return Edit(requires=creation.layout_for(index.backend, packed))

    # The generation decides the layout. The format file only repeats it.
    index.backend.write(FORMAT_FILE, format_line(MIRROR, index.commit(edit_for).requires))


_Todo = dict[ObjectId, tuple[ObjectRecord, Entry | None]]


def _unmoved(index: Index, head: Generation) -> _Todo:
    """Return the objects that refs need and that are not yet as the layout wants, ref by ref."""
    todo: _Todo = {}
    seen: set[ObjectId] = set()
    for _, key, ref in index.records(head):
        needed: dict[ObjectId, Entry | None] = dict.fromkeys(ref.texts_apart(key))
        if ref.id not in seen:
            seen.add(ref.id)
            with suppress(Corrupt):  # moving the manifest will fail too, and report it
                needed |= {entry.id: entry for entry in index.manifest(head, ref.id, ref).members}
            needed[ref.id] = None
        records = {id: index.object(head, id) for id in sorted(needed)}
        for id, entry in needed.items():
            record = records[id]
            if not record or not record.is_whole:
                continue
            if head.is_packed or (not record.recipe and record.size >= LARGEST_FRAME):
                todo[id] = record, entry
    return todo


def _batches(todo: _Todo) -> Iterator[_Todo]:
    batch: _Todo = {}
    size = 0
    for id, (record, entry) in todo.items():
        if batch and (size + record.size > _BATCH_BYTES or len(batch) == _BATCH_OBJECTS):
            yield batch
            batch, size = {}, 0
        batch[id] = record, entry
        size += record.size
    yield batch


def _move(index: Index, batch: _Todo, damaged: set[ObjectId], round: int) -> list[Sent]:
    token, head = open_upload(index, EXPIRIES[min(round, len(EXPIRIES) - 1)]), index.head()
    old = {id: record for id, (record, _) in batch.items()}
    with tempfile.TemporaryDirectory(prefix="casstore-") as folder:
        copies = threads.by_item(lambda id: _checked_copy(index, id, old[id], folder), old)
        damaged.update(id for id, path in copies.items() if not path)
        sources = [
            Source(id, record.size, path, entry and Items.of(entry))
            for id, (record, entry) in batch.items()
            if (path := copies[id])
        ]
        new: Mapping[ObjectId, Sent] = {}
        with suppress(FileNotFoundError):  # prune has taken a file; the next round will not ask
            if head.is_packed:
                new = send(index, head, token, sources, borrow=round < BORROWING_ROUNDS)
            else:
                new = dict(
                    threads.each(lambda s: _with_recipe(index, token, s, old[s.id]), sources)
                )
    return [new[id] for id in commit_moves(index, token, old, new)]


def _with_recipe(
    index: Index, token: str, source: Source, record: ObjectRecord
) -> tuple[ObjectId, Sent]:
    recipe = write_recipe(index.backend, token, source.chunks(), None)
    events.advance(source.size)
    return source.id, Sent(record._replace(recipe=recipe), recipe.length)


def _checked_copy(index: Index, id: ObjectId, record: ObjectRecord, folder: str) -> str | None:
    """Return the path of an object's bytes on this host, or None if the mirror's are damaged."""
    backend = index.backend
    with events.silenced():
        if backend.folder:
            path = f"{backend.folder}/{blobs.file_name(id, record.token)}"
            return None if damage_of_file(backend, id, record) else path
        with open(path := f"{folder}/{id}", "wb") as copy:
            return None if damage_of_file(backend, id, record, copy) else path
