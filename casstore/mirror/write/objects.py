"""Objects are sent in the way that the mirror's layout wants. Nothing is committed here.

To a packed mirror go only the chunks that it lacks. An object *borrows* the others from *base
objects*: similar ones, which the tree `hooks` leads to. Prune keeps a pack for as long as any
record needs it, so a borrower may be committed only while its bases' records are unchanged. The
same holds for the pages that its recipe borrows from theirs.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from ... import events
from ...errors import Corrupt
from ...local.hashing import hash_file
from ...model.ids import ObjectId, is_id
from ...posix import threads
from .. import blobs, presence
from ..chunks.cutting import Chunk
from ..chunks.nearby import Memos
from ..chunks.packing import Source, write_packs, write_recipe
from ..chunks.reading import Recipe
from ..chunks.recipes import Head, sample_hashes
from ..index import Edit, Index
from ..index.generation import Generation
from ..object_record import LARGEST_FRAME, ObjectRecord, Span, is_size

_SAME_SAMPLE = 64  # objects compared for one sample hash; versions of one file share most of those


class Sent(NamedTuple):
    """This says where an object was written, under a token whose upload must still be open."""

    record: ObjectRecord
    travelled: int = 0
    samples: Sequence[str] = ()
    bases: Mapping[ObjectId, ObjectRecord] = {}

    def holds_in(self, index: Index, head: Generation) -> bool:
        """Say whether a generation names all that the object has borrowed."""
        return all(record.lies_as(index.object(head, id)) for id, record in self.bases.items())

    def add_to(self, edit: Edit, head: Generation, id: str, *, is_manifest: bool) -> ObjectRecord:
        record = edit.objects[id] = self.record._replace(is_manifest=is_manifest)
        edit.hooks.update({f"{sample}.{id}": head.number for sample in self.samples})
        return record


def indexed_samples(chunks: Iterable[Chunk]) -> list[str]:
    """Return the sample hashes that lead to an object: about one for each 1.6 MB of it."""
    samples = sample_hashes(chunks)
    return samples[: max(8, len(samples) // 32)]


def send(
    index: Index,
    head: Generation,
    token: str,
    sources: Sequence[Source],
    *,
    borrow: bool = True,
    memos: Memos | None = None,
) -> dict[ObjectId, Sent]:
    """Write objects under an upload's token. A damaged one is never sent."""
    backend = index.backend

    def describe(
        source: Source,
        chunks: Sequence[Chunk],
        places: dict[ObjectId, Span] | None,
        bases: Iterable[Head] = (),
    ) -> ObjectRecord:
        if memos:
            memos.remember(source.id, chunks, places)
        recipe = write_recipe(backend, token, chunks, places, bases)
        return ObjectRecord(token, source.size, False, recipe=recipe)

    def send_whole(source: Source) -> Sent:
        record = ObjectRecord(token, source.size, False)
        if head.has_recipes and source.size >= LARGEST_FRAME:
            record = describe(source, source.chunks(), None)
        elif isinstance(source.data, str):
            with events.silenced():
                if hash_file(source.data)[0] != source.id:
                    raise source.damaged()
        backend.write(blobs.file_name(source.id, token), source.data)
        events.advance(source.size)
        return Sent(record, source.size)

    if not head.is_packed:
        return {source.id: sent for source, sent in threads.by_item(send_whole, sources).items()}

    small = [source for source in sources if source.size < LARGEST_FRAME]
    large = [source for source in sources if source.size >= LARGEST_FRAME]
    cut = threads.by_item(Source.chunks, large)
    loans = _loans(index, head, cut.values(), memos) if borrow else {}
    resent = {source.id for source in large if loans and index.object(head, source.id)}
    # A small object's record can name only a pack of its own token, so it borrows nothing.
    new = {source.id: (source, source.chunks()[0]) for source in small}
    for source, chunks in cut.items():
        for chunk in chunks:
            if chunk.id not in loans:
                new.setdefault(chunk.id, (source, chunk))
    events.advance(sum(s.size for s in sources) - sum(chunk.size for _, chunk in new.values()))
    written = write_packs(backend, token, new.values())
    places = {id: loan.span for id, loan in loans.items()} | written

    def finish(source: Source) -> Sent:
        ids = {chunk.id for chunk in cut[source]}
        bases = {loans[id].base.id: loans[id].base for id in ids if id not in written}
        # An object that is sent again was damaged, and one of these pages may be to blame.
        heads = [] if source.id in resent else [base.head for base in bases.values()]
        return Sent(
            describe(source, cut[source], places, heads),
            sum(written[id].length for id in ids if id in new and new[id][0] is source),
            indexed_samples(cut[source]),
            {id: base.record for id, base in bases.items()},
        )

    sent = {
        id: Sent(ObjectRecord(token, size, False, written[id]), written[id].length)
        for id, size, *_ in small
    }
    return sent | {source.id: each for source, each in threads.by_item(finish, large).items()}


class _BaseObject(NamedTuple):
    id: ObjectId
    record: ObjectRecord
    head: Head


class _Loan(NamedTuple):
    span: Span
    base: _BaseObject


def _loans(
    index: Index, head: Generation, objects: Iterable[Sequence[Chunk]], memos: Memos | None
) -> dict[ObjectId, _Loan]:
    """Find as many of these chunks in the mirror as the sample hashes lead to."""
    objects = list(objects)
    wanted = {chunk.id: chunk.size for chunks in objects for chunk in chunks}
    # More are asked for than are indexed, to find a base object that is only a part of an object.
    asked = {h for chunks in objects for h in sample_hashes(chunks)[: max(256, len(chunks) // 8)]}
    loans: dict[ObjectId, _Loan] = {}
    covered: set[str] = set()
    tried: set[ObjectId] = set()
    for sample in sorted(asked) if head.hooks else ():
        if sample in covered:
            continue
        with suppress(Corrupt):  # borrowing only saves work
            id = _newest(index, head, sample, tried)
            if id and (record := index.object(head, id)) and record.recipe:
                recipe = Recipe(index.backend, id, record, memos.pages_of(id) if memos else None)
                base = _BaseObject(id, record, recipe.head)
                # The memo may have had the pages, so their files may be gone unnoticed.
                if presence.lost_files(index.backend, recipe.head.files.values()):
                    continue
                for chunk, span, is_framed in recipe:
                    if is_framed and wanted.get(chunk.id) == chunk.size:
                        loans.setdefault(chunk.id, _Loan(span, base))
                        covered.update(sample_hashes([chunk]))
    lost = presence.lost_files(index.backend, (loan.span for loan in loans.values()))
    return {id: loan for id, loan in loans.items() if loan.span.file not in lost}


def _newest(index: Index, head: Generation, sample: str, tried: set[ObjectId]) -> ObjectId | None:
    """Return the newest object with this sample hash that is not in `tried`, and add it there."""
    found = [
        (generation, id)
        for key, generation in islice(index.trees.items(head.hooks, f"{sample}."), _SAME_SAMPLE)
        if is_size(generation) and is_id(id := ObjectId(object_of(key))) and id not in tried
    ]
    if not found:
        return None
    tried.add(newest := max(found)[1])
    return newest


def object_of(sample_key: str) -> str:
    return sample_key.partition(".")[2]
