"""Refs are laid out in the table's rows like this. A key's first byte says what its row holds.

r slot            the current version
d slot            the description's text, apart so that hits and scans don't carry it
h slot version    an overwritten version, with the time it was replaced in place of last use
a slot id time    the attestation of a version, apart for the same reason
g slot            when and why the ref went, for `explain`
n                 an artifact that a running gc must notice

A pin is a hidden ref, as in a mirror. In an old table it may be a flag in the current version's
row, which becomes such a ref when that version is replaced or removed.
"""

import json
import struct
from dataclasses import replace

from blake3 import blake3

from ...model.attestation import NOTHING, Attestation
from ...model.calls import companions
from ...model.ids import Key, ObjectId
from ...model.records import BY_NAME, RefKind, pins_of
from ...model.refs import NO_DESCRIPTION, PLAIN_KEY, Address, Ref
from .table import Txn

REF, DESCRIPTION, HISTORY, GONE, NOTICE = b"r", b"d", b"h", b"g", b"n"
ATTESTATION = b"a"
EVICTED = "evicted by gc"

_NAME_ROOM = 400  # LMDB's keys hold 511 bytes
_VERSION = struct.Struct("<32s32sQdd?")  # id, key, size, created, used, pinned
_TIME = struct.Struct("<d")


def name_prefix(prefix: str) -> bytes:
    return prefix.encode(errors="surrogatepass")[:_NAME_ROOM]


def slot(name: str, key: str) -> bytes:
    """Return the part of a row's key that names its ref, and sorts by name.

    A name that is too long for LMDB is cut, and told apart by its hash.
    """
    raw = name.encode()
    if len(raw) > _NAME_ROOM:
        raw = raw[:_NAME_ROOM] + blake3(raw).hexdigest(16).encode()
    return raw + b"\0" + bytes.fromhex(key)


def slot_of(row_key: bytes) -> bytes:
    return row_key[1:-8] if row_key.startswith(HISTORY) else row_key[1:]


def pack(ref: Ref) -> bytes:
    id, key = bytes.fromhex(ref.id), bytes.fromhex(ref.key)
    fixed = _VERSION.pack(id, key, ref.size, ref.created, ref.used, ref.pinned)
    return fixed + f"{ref.name}\0{ref.damage or ''}".encode(errors="backslashreplace")


def unpack(value: bytes, text: str = NO_DESCRIPTION) -> Ref:
    id, key, size, created, used, pinned = _VERSION.unpack_from(value)
    name, _, damage = value[_VERSION.size :].decode().partition("\0")
    return Ref(
        name, Key(key.hex()), ObjectId(id.hex()), size, created, used, pinned, damage or None, text
    )


def glance(value: bytes) -> tuple[ObjectId, float, bool]:
    """Return what a hit needs of a row: the id, the last use, and whether repair left a note."""
    id, _, _, _, used, _ = _VERSION.unpack_from(value)
    return id.hex(), used, value[-1] != 0


def id_of(row: tuple[bytes, bytes]) -> ObjectId:
    """Return the artifact's id from the row of a current or an overwritten version."""
    return ObjectId(row[1][:32].hex())


def artifact_in(row_key: bytes, value: bytes | None) -> ObjectId | None:
    """Return the id of the artifact that a row keeps alive, if it keeps one."""
    return id_of((row_key, value)) if value and row_key[:1] in (REF, HISTORY, NOTICE) else None


def current(txn: Txn, address: Address) -> Ref | None:
    value = txn.get(REF + slot(address.name, address.key))
    return None if value is None else unpack(value, address.text)


def text(txn: Txn, at: bytes) -> str:
    value = txn.get(DESCRIPTION + at)
    return NO_DESCRIPTION if value is None else value.decode()


def described(txn: Txn, row_key: bytes, value: bytes) -> Ref:
    """Return the version in a row, with its description."""
    return unpack(value, text(txn, slot_of(row_key)))


def history(txn: Txn, at: bytes) -> list[tuple[bytes, bytes]]:
    """Return the rows of a ref's overwritten versions, oldest first."""
    return list(txn.scan(HISTORY + at))


def pins(txn: Txn, prefix: str) -> list[Ref]:
    """Return the pins whose names start like this. See `pins_of`."""
    found = (unpack(value) for _, value in txn.scan(REF + name_prefix(prefix)))
    return [
        pin for pin in found if pin.name.startswith(prefix) and RefKind.of(pin.name) is RefKind.PIN
    ]


def with_pin(txn: Txn, ref: Ref) -> Ref:
    """Return a version as it is listed, which says whether it is pinned."""
    found = pins(txn, pins_of(ref.name, ref.key, ref.id))
    return replace(ref, pinned=True) if any(pin.id == ref.id for pin in found) else ref


def pin(txn: Txn, ref: Ref) -> None:
    """Keep a version, given with its description, whatever becomes of its ref."""
    new = replace(ref, name=pins_of(ref.name, ref.key, ref.id, BY_NAME), pinned=False)
    if not current(txn, new.address):
        move(txn, new, None, attestation(txn, ref), keep_old=False)


def attestation_key(ref: Ref) -> bytes:
    version = bytes.fromhex(ref.id[:16]) + _TIME.pack(ref.created)
    return ATTESTATION + slot(ref.name, ref.key) + version


def attestation_beside(txn: Txn, at: bytes, value: bytes) -> bytes | None:
    """Return the attestation of the version in a row, unparsed, as a hit can afford to."""
    return txn.get(ATTESTATION + at + value[:8] + value[72:80])


def attestation(txn: Txn, ref: Ref) -> Attestation:
    value = txn.get(attestation_key(ref))
    if value is None:
        return NOTHING
    rest, _, provenance = value.decode().partition("\n")
    return Attestation.parse({"provenance": provenance, **json.loads(rest or "{}")})


def attests(txn: Txn, row_key: bytes) -> bool:
    """Say whether the version that an attestation is of is still there."""
    at = row_key[1:-16]
    versions = [txn.get(REF + at), *(txn.get(key) for key, _ in history(txn, at))]
    return any(value and attestation_key(unpack(value)) == row_key for value in versions)


def update(txn: Txn, ref: Ref) -> None:
    """Rewrite the current version in place."""
    txn.edits[REF + slot(ref.name, ref.key)] = pack(ref)


def move(txn: Txn, ref: Ref, old: Ref | None, attested: Attestation, *, keep_old: bool) -> None:
    at = slot(ref.name, ref.key)
    if old and old.pinned:
        pin(txn, old)
    txn.edits[REF + at] = pack(ref)
    if attested != NOTHING:
        rest = json.dumps(attested._replace(provenance="").dump()) if any(attested[1:]) else ""
        txn.edits[attestation_key(ref)] = f"{rest}\n{attested.provenance}".encode()
    if old is None:
        if ref.key != PLAIN_KEY:
            txn.edits[DESCRIPTION + at] = ref.text.encode()
        if txn.get(GONE + at) is not None:
            txn.edits[GONE + at] = None
    elif keep_old:
        replaced = replace(old, used=ref.created, pinned=False)
        txn.edits[HISTORY + at + txn.version.to_bytes(8, "big")] = pack(replaced)


def evict(txn: Txn, at: bytes, when: float, why: str) -> None:
    """Remove a ref, and the hidden ones that lead to it."""
    ref = unpack(txn.get(REF + at) or b"", text(txn, at))
    for companion in companions(ref.address):
        if current(txn, companion):
            remove(txn, slot(*companion.identity), when, why)
    remove(txn, at, when, why)


def remove(txn: Txn, at: bytes, when: float, why: str) -> None:
    if (value := txn.get(REF + at)) and (old := unpack(value, text(txn, at))).pinned:
        pin(txn, old)
    others = [*history(txn, at), *txn.scan(ATTESTATION + at)]
    for key in (REF + at, DESCRIPTION + at, *(key for key, _ in others)):
        txn.edits[key] = None
    txn.edits[GONE + at] = _TIME.pack(when) + why.encode()


def was_evicted(txn: Txn, address: Address) -> bool:
    gone = txn.get(GONE + slot(*address.identity))
    return gone is not None and unpack_gone(gone)[1].startswith(EVICTED)


def unpack_gone(value: bytes) -> tuple[float, str]:
    return _TIME.unpack_from(value)[0], value[_TIME.size :].decode()
