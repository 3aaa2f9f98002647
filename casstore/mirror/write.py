"""A commit to a mirror opens an upload, sends what is missing, and then moves the refs."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress

from .. import events
from ..errors import REPAIR, Conflict, Corrupt, Error, Unavailable
from ..local.hashing import hash_file
from ..local.supply import Supply
from ..model.ids import ObjectId, short
from ..model.refs import KEY_PREFIX, Change
from ..model.reports import Transfer
from ..posix import threads
from . import blobs
from .index import Edit, Index
from .index.generation import Generation
from .index.records import INLINE_DESCRIPTION, ObjectRecord, RefRecord, ref_key

# Prune spares any upload for the grace time, so the first needs no expiry of its own. Each time
# that prune closes one all the same, the push opens another that expires later.
_EXPIRIES = (0.0, 3600.0, 86400.0, 7 * 86400.0)
_ROUNDS = 20


class _Overtaken(Exception):
    """Prune has condemned an object that the commit needs, or closed the upload."""


def open_upload(index: Index, expires: float) -> str:
    return index.commit(lambda _: Edit(open_for=expires)).token


def close_upload(index: Index, token: str) -> None:
    """Close an upload, so that prune can free those of its files that no ref needs."""
    index.commit(lambda head: Edit(close={token}) if token in head.uploads else None)


class _Plan:
    """A plan holds some changes, and works out which objects the mirror needs for them."""

    def __init__(self, index: Index, changes: Sequence[Change]) -> None:
        self._index, self._changes = index, changes
        self.sizes: dict[ObjectId, int] = {}
        self.in_memory: dict[ObjectId, bytes] = {}
        self._manifests = {change.manifest.id for change in changes if change.manifest}
        self._unusable: set[tuple[str, str]] = set()  # files that are indexed, but damaged
        self._sound: set[tuple[str, str]] = set()
        self.moved = 0
        for change in changes:
            # What another mirror offers is only checked here, so it needs no objects.
            if (manifest := change.manifest) and manifest.id != change.inherited:
                self.sizes.update(manifest.objects())
                self.in_memory[manifest.id] = manifest.data
                if len(change.address.text) > INLINE_DESCRIPTION:
                    _, key, text = change.address
                    self.in_memory[ObjectId(key)] = KEY_PREFIX + text.encode()
        self.sizes.update({id: len(data) for id, data in self.in_memory.items()})

    def missing(self, head: Generation) -> list[ObjectId]:
        """List the objects that the mirror lacks or has lost. Raise if a change is not allowed."""
        self._moving(head)
        indexed = {id: self._index.object(head, id) for id in sorted(self.sizes)}
        known = self._sound | self._unusable
        unchecked = [(id, r.token) for id, r in indexed.items() if r and (id, r.token) not in known]
        for file, sound in zip(unchecked, threads.each(self._is_sound, unchecked), strict=True):
            (self._sound if sound else self._unusable).add(file)
        return [id for id, r in indexed.items() if not r or (id, r.token) in self._unusable]

    def _is_sound(self, file: tuple[ObjectId, str]) -> bool:
        id, token = file
        backend, name, size = self._index.backend, blobs.file_name(id, token), self.sizes[id]
        if (data := self.in_memory.get(id)) is None:
            return blobs.has_size(backend, name, size)
        with suppress(FileNotFoundError, Corrupt):
            return blobs.read_whole(backend, name, size) == data
        return False

    def _moving(self, head: Generation) -> list[Change]:
        return [c for c in self._changes if c.moves(self._index.current(head, c.address))]

    def edit(self, head: Generation, token: str | None, sent: Collection[ObjectId]) -> Edit | None:
        """Return the edit that commits the changes on top of `head`, or None if none is needed.

        It is worked out again for each generation that the commit tries to follow.
        """
        moving, edit, tokens = self._moving(head), Edit(), {}
        for id in sorted(self.sizes):
            record = self._index.object(head, id)
            if not record or (id, record.token) in self._unusable:
                if token is None or token not in head.uploads or id not in sent:
                    raise _Overtaken
                record = edit.objects[id] = ObjectRecord(
                    token, self.sizes[id], id in self._manifests
                )
            elif id in self._manifests and not record.is_manifest:
                edit.objects[id] = record._replace(is_manifest=True)
            tokens[id] = record.token
        for address, manifest, *_ in moving:
            edit.refs[ref_key(address)] = None
            if manifest:
                text = address.text if len(address.text) <= INLINE_DESCRIPTION else None
                hint = tokens[manifest.id], len(manifest.data)
                new = RefRecord(manifest.id, manifest.size, time.time(), text, *hint)
                edit.refs[ref_key(address)] = new
        edit.close = {token} & head.uploads.keys() if token else set()
        self.moved = len(moving)
        return edit if edit.refs or edit.objects or edit.close else None


def commit(index: Index, changes: Sequence[Change], supply: Supply) -> Transfer:
    """Make all the refs appear together, or none. If nothing differs, nothing is written."""
    plan, expiries = _Plan(index, changes), iter(_EXPIRIES)
    token, sent = supply.upload, set[ObjectId]()
    objects = size = 0

    def uploaded(id: ObjectId) -> bool:
        assert token
        return blobs.has_size(index.backend, blobs.file_name(id, token), plan.sizes[id])

    try:
        for _ in range(_ROUNDS):
            head, missing = index.consistently(lambda head: (head, plan.missing(head)))
            if missing and token not in head.uploads:
                if supply.upload:
                    raise Conflict(
                        f"the upload to {index.location} has expired, or was aborted or "
                        "published; nothing was committed",
                        advice="start another, with a longer `expires`",
                    )
                token, sent = open_upload(index, next(expiries, _EXPIRIES[-1])), set()
            if supply.upload:
                sent.update(compress(missing, threads.every(uploaded, missing)))
            unsent = {
                id: plan.in_memory.get(id) or supply.locate(id) for id in missing if id not in sent
            }
            travelling = sum(plan.sizes[id] for id in unsent)
            events.begin("uploading", travelling)
            threads.every(partial(_send, index, str(token)), unsent.items())
            sent.update(unsent)
            objects, size = objects + len(unsent), size + travelling
            with suppress(_Overtaken):
                edit = partial(plan.edit, token=token, sent=sent)
                if token or index.consistently(edit, head):
                    index.commit(edit)
                else:
                    index.settle(head)
                return Transfer(plan.moved, len(changes) - plan.moved, objects, size)
        raise Unavailable(
            f"prune kept overtaking a push to {index.location}",
            advice="give it a longer grace time",
        )
    except Exception as error:
        if token and not supply.upload and not isinstance(error, Unavailable):
            with suppress(Error, OSError):
                close_upload(index, token)
        raise


def _send(index: Index, token: str, item: tuple[ObjectId, bytes | str]) -> None:
    """Write an object, from memory or from a local file. A damaged file is never sent."""
    id, source = item
    size = 0
    if isinstance(source, str):
        with events.silenced():
            found, size = hash_file(source)
        if found != id:
            raise Corrupt(f"the object {short(id)} is damaged here", advice=REPAIR)
    index.backend.write(blobs.file_name(id, token), source)
    events.advance(size)
