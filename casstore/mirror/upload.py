"""An upload is an artifact that many workers write and one driver commits."""

import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn, Self

from ..core.artifact import Artifact
from ..core.describe import freeze
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.publisher import expected_id
from ..core.repository import commit
from ..core.resolver import signer_for
from ..errors import Error, InvalidInput, Unavailable, storage_errors
from ..formats import registry
from ..formats.files import file_entry
from ..local.hashing import hash_file, hash_stream
from ..local.staging import Supply
from ..model.attestation import Attestation
from ..model.ids import ObjectId, object_id
from ..model.manifest import FILE, Entry, Manifest, attributes_text, make_head
from ..model.refs import Change
from ..posix.interrupts import interruptibly, uninterrupted_methods
from ..public import public
from ..sources.files import LocalSource
from ..sources.listing import Moving
from ..sources.snapshot import Snapshot, until_still
from . import blobs
from .chunks.cutting import Items
from .chunks.packing import Source
from .chunks.reading import Recipe, read_packed, read_ranges
from .index.generation import Generation
from .object_record import ObjectRecord
from .repository import MirrorRepository
from .write import commit as write
from .write.objects import send

_IN_MEMORY = 64 << 20


@public
@dataclass(frozen=True)
class Receipt:
    """A receipt shows that a value is in the mirror. It is tiny, whatever the value's size."""

    id: str
    size: int
    kind: str
    attributes: str
    upload: str
    place: str = "[]"
    """This is JSON that says where the bytes lie, unless they are one whole file."""


@public
@uninterrupted_methods
class Upload:
    """An upload can be pickled to workers. Prune spares its files until it is closed or expires.

    As a context manager it aborts on the way out, which after a publish does nothing.
    """

    def __init__(
        self, location: str, token: str, sign_with: str | None = None, provenance: bool = True
    ) -> None:
        self.location, self.token = location, token
        self._sign_with = sign_with
        self._recorder = ProvenanceRecorder("upload") if provenance else None
        self._mirror = MirrorRepository(location, may_be_new=True)
        self._head: Generation | None = None  # which shows the mirror's layout

    def __reduce__(self) -> tuple[Any, ...]:
        return Upload, (self.location, self.token, self._sign_with, self._recorder is not None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(Error):  # it expires in any case
            self.abort()

    def add(self, value: object) -> Receipt:
        """Write one member: any value that `publish` takes but a folder. Repeats are harmless."""
        with (
            storage_errors(f"upload to {self.location}"),
            tempfile.TemporaryDirectory(prefix="casstore-") as folder,
        ):
            spill = f"{folder}/member"
            source: bytes | str
            if isinstance(value, os.PathLike):
                entry, source = _copy(os.fsdecode(value), spill), spill
            else:
                entry, source = _encode(value, spill)
            index = self._mirror.index
            self._head = self._head or index.head()
            member = Source(entry.id, entry.size, source, Items.of(entry))
            # A worker borrows no chunks: if prune took them, it would not be there to send them.
            (sent,) = send(index, self._head, self.token, [member], borrow=False).values()
        place = json.dumps(sent.record.more)
        return Receipt(entry.id, entry.size, entry.kind, entry.attributes_text, self.token, place)

    def publish(
        self,
        name: str,
        receipts: Mapping[str, Receipt],
        description: object = None,
        *,
        meta: object = None,
        overwrite: bool = False,
        expect: str | Artifact | None = None,
    ) -> str:
        """Commit one ref to these members, close the upload, and return the artifact's id."""
        frozen = freeze(description)
        manifest = Manifest.of(self._entries(receipts), make_head(meta))
        change = Change(frozen.address(name), manifest, overwrite, expected_id(expect))
        frozen.check_sources()

        def absent(id: ObjectId) -> NoReturn:
            # A worker on another host may have seen another folder under the same path.
            name = next(entry.name for entry in manifest.members if entry.id == id)
            raise Unavailable(
                f"the member {name!r} is not in {self.location}",
                advice="check that every worker sees that mirror",
            )

        with storage_errors(f"publish {change.address}"):
            places = {ObjectId(each.id): json.loads(each.place) for each in receipts.values()}
            paths = (check.file for check in frozen.witnesses)
            attestation = Attestation(self._recorder.text(paths) if self._recorder else "")
            change = change._replace(attestation=attestation, sign=signer_for(self._sign_with))
            commit(self._mirror, [change], Supply(absent, upload=self.token, places=places))
        return manifest.id

    def abort(self) -> None:
        """Give up, so that prune can free what was added. It deletes nothing itself."""
        with storage_errors(f"write to {self.location}"):
            write.close_upload(self._mirror.index, self.token)

    def _entries(self, receipts: Mapping[str, Receipt]) -> list[Entry]:
        if not isinstance(receipts, Mapping):
            raise InvalidInput("receipts must map member names to what upload.add returned")
        for name, receipt in receipts.items():
            if not isinstance(receipt, Receipt) or receipt.upload != self.token:
                raise InvalidInput(
                    f"{name!r} has no receipt of this upload", advice="pass what its add returned"
                )
        return [
            self._classified(Entry(name, r.kind, ObjectId(r.id), r.size, r.attributes), r)
            for name, r in receipts.items()
        ]

    def _classified(self, entry: Entry, receipt: Receipt) -> Entry:
        """Make a file an array if it is one. That depends on its name, which `add` did not know."""
        if entry.kind != FILE or not str(entry.name).endswith(".npy"):
            return entry

        def start(count: int) -> bytes:
            backend, id = self._mirror.index.backend, entry.id
            fields = [self.token, entry.size, False, *json.loads(receipt.place)]
            if (record := ObjectRecord.parse(fields, id)).is_whole:
                return blobs.read_whole(backend, blobs.file_name(id, self.token), count)[:count]
            if record.frame:
                return read_packed(backend, id, record)[:count]
            return bytes(read_ranges(backend, Recipe(backend, id, record), [range(count)]))

        with storage_errors(f"read {entry.name!r} from {self.location}"):
            return file_entry(
                entry.name, entry.id, entry.size, start, executable=bool(entry.attributes_text)
            )


def _encode(value: object, spill: str) -> tuple[Entry, bytes | str]:
    """Return a value's entry, with its bytes or, if they are many, the `spill` file that has them.

    A mirror file's name holds its hash, so the bytes must be fixed before they can be sent.
    """
    kind, encoded = registry.encode("upload", value)
    attributes = attributes_text(encoded.attributes)
    if hash_stream(encoded.write)[1] <= _IN_MEMORY:
        pieces: list[bytes] = []
        encoded.write(lambda piece: pieces.append(bytes(piece)))
        data = b"".join(pieces)
        return Entry("", kind, object_id(data), len(data), attributes), data
    with open(spill, "wb") as file:
        encoded.write(file.write)
    return Entry("", kind, *hash_file(spill), attributes), spill


def _copy(path: str, spill: str) -> Entry:
    if os.path.isdir(path):
        raise InvalidInput(f"{path} is a folder", advice="add its files one by one")
    snapshot = Snapshot(LocalSource(path, tolerate="this process"))

    def attempt() -> Entry:
        (entry,) = snapshot.attempt(None).members
        interruptibly(shutil.copyfile, path, spill)
        if hash_file(spill)[0] != entry.id:
            raise Moving("it was written to")
        return entry

    return until_still(path, attempt)
