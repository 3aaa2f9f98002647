"""A commit to a mirror opens an upload, sends what is missing, and then moves the refs."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress

from ... import events
from ...core.trust import Trust, is_signed_with
from ...errors import Conflict, Corrupt, Error, Unavailable
from ...local.staging import Supply
from ...model.ids import ObjectId, object_id
from ...model.manifest import Entry
from ...model.refs import KEY_PREFIX, Change
from ...model.reports import Transfer
from ...posix import threads
from .. import presence
from ..chunks.cutting import Items
from ..chunks.nearby import Memos
from ..chunks.packing import Source
from ..chunks.reading import Recipe
from ..index import Edit, Index
from ..index.generation import Generation
from ..index.ref_record import INLINE_DESCRIPTION, INLINE_PROVENANCE, RefRecord, ref_key
from ..object_record import ObjectRecord
from .objects import Sent, indexed_samples, send

# Prune spares any upload for the grace time, so the first needs no expiry of its own. Each time
# that prune closes one all the same, the push opens another that expires later.
EXPIRIES = (0.0, 3600.0, 86400.0, 7 * 86400.0)
ROUNDS = 20
_SKEW = 86400.0  # a signature from further in the future than this is not believed
BORROWING_ROUNDS = 3  # after these, a push sends all its chunks, so that repacking cannot starve it


class _Overtaken(Exception):
    """Prune has condemned or repacked an object that the commit needs, or closed the upload."""


def open_upload(index: Index, expires: float) -> str:
    return index.commit(lambda _: Edit(open_for=expires)).token


def close_upload(index: Index, token: str) -> None:
    """Close an upload, so that prune can free those of its files that no ref needs."""
    index.commit(lambda head: Edit(close={token}) if token in head.uploads else None)


class _Plan:
    """A plan holds some changes, and works out which objects the mirror needs for them."""

    def __init__(self, index: Index, changes: Sequence[Change], trust: Trust | None) -> None:
        self._index, self._changes, self._trust = index, changes, trust
        self.sizes: dict[ObjectId, int] = {}
        self._members: dict[ObjectId, Entry] = {}
        self._in_memory: dict[ObjectId, bytes] = {}
        self._manifests = {change.manifest.id for change in changes if change.manifest}
        self._is_sound: dict[tuple[ObjectId, ObjectRecord], bool] = {}
        self.moved = 0
        for change in changes:
            # What another mirror offers is only checked here, so it needs no objects.
            if (manifest := change.manifest) and manifest.id != change.inherited:
                self.sizes.update(manifest.objects())
                self._members.update({entry.id: entry for entry in manifest.members})
                self._in_memory[manifest.id] = manifest.data
                if len(change.address.text) > INLINE_DESCRIPTION:
                    _, key, text = change.address
                    self._in_memory[ObjectId(key)] = KEY_PREFIX + text.encode()
        self.sizes.update({id: len(data) for id, data in self._in_memory.items()})
        self._always = dict(self.sizes)

    def missing(self, head: Generation) -> list[ObjectId]:
        """List the objects that the mirror lacks or has lost, in the order of their names.

        Raise if a change is not allowed.
        """
        self._written(head)
        indexed = self._index.objects(head, self.sizes)
        unchecked = {id: r for id, r in indexed.items() if r and (id, r) not in self._is_sound}
        files = {id: r for id, r in unchecked.items() if id not in self._in_memory}
        lost = presence.lost_objects(self._index.backend, files)
        lost.update(id for id, record in files.items() if record.size != self.sizes[id])
        compared = [each for each in unchecked.items() if each[0] not in files]
        lost.update(id for id, _ in compress(compared, threads.each(self._differs, compared)))
        self._is_sound.update({each: each[0] not in lost for each in unchecked.items()})
        return [id for id in self.sizes if not self._usable(id, indexed[id])]

    def _differs(self, item: tuple[ObjectId, ObjectRecord]) -> bool:
        id, record = item
        with suppress(Corrupt):
            return self._index.read(id, record, self.sizes[id]) != self._in_memory[id]
        return True

    def _usable(self, id: ObjectId, record: ObjectRecord | None) -> ObjectRecord | None:
        return record if record and self._is_sound.get((id, record), True) else None

    def _written(self, head: Generation) -> list[Change]:
        """Return the changes that write a record, and add their long provenances to the plan."""
        written = [change for change in self._changes if self._writes(head, change)]
        texts = {c.attestation.provenance for c in written}
        long = {object_id(d): d for text in texts if len(d := text.encode()) > INLINE_PROVENANCE}
        self._in_memory |= long
        if long or len(self.sizes) > len(self._always):
            self.sizes = self._always | {id: len(data) for id, data in long.items()}
        return written

    def _writes(self, head: Generation, change: Change) -> bool:
        """A change that moves nothing is still written if it signs what has no good signature."""
        record = self._index.ref(head, change.address)
        if change.moves(current := record.ref(change.address) if record else None):
            return True
        if not (record and current and change.manifest and change.manifest.id == record.id):
            return False
        if change.sign and self._trust:
            return not self._trust.admits(current, record.attestation)
        return (
            bool(change.sign or change.attestation.signature) and not record.attestation.signature
        )

    def _record(self, head: Generation, change: Change, manifest: ObjectRecord) -> RefRecord:
        assert change.manifest
        old, id, now = self._index.ref(head, change.address), change.manifest.id, time.time()
        text = change.address.text if len(change.address.text) <= INLINE_DESCRIPTION else None
        new = RefRecord(id, change.manifest.size, now, text, manifest)
        if old and old.id != id:
            new = new.after(old)
        elif old:
            is_healed = old.ref(change.address).is_version(change.broken)
            new = new._replace(created=now if is_healed else old.created, more=old.more)
        # Readers refuse a version that was signed before one that they have seen.
        earlier = old.attestation.signed + 0.001 if old else 0.0
        follows = old and now < earlier < now + _SKEW and self._is_believed(change, old)
        return new.with_attestation(change.attested(earlier if follows else 0))

    def _is_believed(self, change: Change, old: RefRecord) -> bool:
        """Say whether to sign after a version's time. Without trust, only our own key counts.

        After a forged time, this version could pass for newer than later ones.
        """
        ref = old.ref(change.address)
        if self._trust:
            return not self._trust.objection(ref, old.attestation)
        return bool(change.sign and is_signed_with(change.sign, ref, old.attestation))

    def source(self, id: ObjectId, supply: Supply) -> Source:
        if (data := self._in_memory.get(id)) is not None:
            return Source(id, len(data), data)
        entry = self._members[id]
        return Source(
            id, entry.size, supply.locate(id), Items.of(entry) if entry.attributes_text else None
        )

    def edit(
        self, head: Generation, token: str | None, sent: Mapping[ObjectId, Sent]
    ) -> Edit | None:
        """Return the edit that commits the changes on top of `head`, or None if none is needed.

        It is worked out again for each generation that the commit tries to follow.
        """
        moving, edit, records = self._written(head), Edit(), {}
        for id in sorted(self.sizes):
            if not (record := self._usable(id, self._index.object(head, id))):
                if token not in head.uploads or id not in sent:
                    raise _Overtaken
                if not sent[id].holds_in(self._index, head):
                    raise _Overtaken
                record = sent[id].add_to(edit, head, id, is_manifest=id in self._manifests)
            elif id in self._manifests and not record.is_manifest:
                edit.objects[id] = record._replace(is_manifest=True)
            records[id] = record
        for change in moving:
            new = (
                self._record(head, change, records[change.manifest.id]) if change.manifest else None
            )
            edit.refs[ref_key(change.address)] = new
        edit.close = {token} & head.uploads.keys() if token else set()
        self.moved = len(moving)
        return edit if edit.refs or edit.objects or edit.close else None


def commit(
    index: Index,
    changes: Sequence[Change],
    supply: Supply,
    memos: Memos | None = None,
    trust: Trust | None = None,
) -> Transfer:
    """Make all the refs appear together, or none. If nothing differs, nothing is written."""
    plan, expiries = _Plan(index, changes, trust), iter(EXPIRIES)
    token, objects, size = supply.upload, 0, 0
    sent: dict[ObjectId, Sent] = {}
    try:
        for round in range(ROUNDS):
            head, missing = index.consistently(lambda head: (head, plan.missing(head)))
            sent = {id: each for id, each in sent.items() if each.holds_in(index, head)}
            if missing and token not in head.uploads:
                if supply.upload:
                    raise Conflict(
                        f"the upload to {index.location} has expired, or was aborted or "
                        "published; nothing was committed",
                        advice="start another, with a longer `expires`",
                    )
                token, sent = open_upload(index, next(expiries, EXPIRIES[-1])), {}
                head = head if head.number else index.head()  # the first commit sets the layout
            if supply.upload:
                sent |= _uploaded(index, supply, {id: plan.sizes[id] for id in missing})
            sources = [plan.source(id, supply) for id in missing if id not in sent]
            events.begin("uploading", sum(source.size for source in sources))
            borrow = round < BORROWING_ROUNDS
            new = send(index, head, str(token), sources, borrow=borrow, memos=memos)
            sent |= new
            objects, size = objects + len(new), size + sum(each.travelled for each in new.values())
            with suppress(_Overtaken):
                edit = partial(plan.edit, token=token, sent=sent)
                if token or index.consistently(edit, head):
                    index.commit(edit)
                else:
                    index.settle(head)
                return Transfer(plan.moved, len(changes) - plan.moved, objects, size)
        raise kept_overtaking(index)
    except Exception as error:
        if token and not supply.upload and not isinstance(error, Unavailable):
            with suppress(Error, OSError):
                close_upload(index, token)
        raise


def kept_overtaking(index: Index) -> Unavailable:
    return Unavailable(
        f"prune kept overtaking a push to {index.location}", advice="give it a longer grace time"
    )


def _uploaded(index: Index, supply: Supply, sizes: Mapping[ObjectId, int]) -> dict[ObjectId, Sent]:
    """Return those of these objects that an upload's workers have really written."""
    records = {
        id: ObjectRecord.parse([supply.upload, size, False, *supply.places.get(id, ())], id)
        for id, size in sizes.items()
    }
    lost = presence.lost_objects(index.backend, records)

    def described(id: ObjectId) -> tuple[ObjectId, Sent]:
        record = records[id]
        pieces = Recipe(index.backend, id, record) if record.recipe and not record.is_whole else ()
        return id, Sent(record, samples=indexed_samples(piece.chunk for piece in pieces))

    return dict(threads.each(described, records.keys() - lost))
