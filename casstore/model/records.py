"""A record is the small ref that leads from a cached call to one of its results.

What only a build can show, such as the files that it read, is the `@traced` field of its result's
description. A look-up cannot know that field in advance. So beside the result goes a record: an
empty artifact whose description is that field alone, under a name that holds the key of the rest.

    NAME/.facts/KEY    the records of one call
    NAME/.items/KEY    the batches that maps have built, where KEY is that of the function's code
    NAME/.pins/KEY     a pin, where KEY has digits of the ref's key, the version's id and its holder
    NAME/.noted/KEY    a note, which a store may hold, and nothing reads or writes

Records are ordinary refs, so concurrent writers lose none. Like dotfiles, they are listed only if
asked for by name.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from ..errors import InvalidInput
from .ids import Key
from .names import MAX_REF_NAME
from .refs import Address, Ref, key_of

TRACED = "@traced"
FACTS = "/.facts/"
NOTED = "/.noted/"
ITEMS = "/.items/"
PINS = "/.pins/"
MAP = "@map"

ORDER = "@order"
"""In a call's dict or object, this lists the other fields, if their order is not the sorted one."""

BY_NAME = "0" * 8
"""This is the holder of a pin that no lock file asked for."""

_KEY_DIGITS = 32
_NAME = re.compile(rf"/\.(facts|noted|items|pins)/[0-9a-f]{{{_KEY_DIGITS}}}$")


def record_name(name: str, key: Key, kind: str = FACTS) -> str:
    """The name starts with the function's, so that a push or a pull by prefix takes it along."""
    room = MAX_REF_NAME - len(kind) - _KEY_DIGITS
    return name.encode()[:room].decode(errors="ignore") + kind + key[:_KEY_DIGITS]


def require_ordinary(address: Address) -> Address:
    """Refuse a ref that would be taken for a record, or for the result of a cached call."""
    if is_record(address.name):
        raise InvalidInput(
            f"the ref name {address.name!r} ends like those of casstore's own, hidden refs",
            advice="leave out the dot after the slash",
        )
    if '"@depends":' in address.text and "@depends" in (fields := fields_of(address.text)):
        code = fields.get("@code")  # a caller's own dict cannot spell its tag
        if not (isinstance(code, dict) and "$code" in code):
            raise InvalidInput(
                "the description's field '@depends' is reserved for cached functions",
                advice="rename it",
            )
    return address


def record_of(result: Address) -> Address | None:
    """Return the address of the record that leads to a ref, if it needs one."""
    if not re.search(f'"({TRACED}|{MAP})":', result.text) or is_record(result.name):
        return None
    from .decoding import text_of

    fields = fields_of(result.text)
    if "@depends" not in fields or fields.keys().isdisjoint([TRACED, MAP]):
        return None
    if MAP in fields:  # its artifact is a batch of all its items, and is found as one
        return result._replace(name=batches_name(result.name, fields))
    text = text_of(fields.pop(TRACED))
    return Address(record_name(result.name, key_of(text_of(fields))), key_of(text), text)


def batches_name(name: str, fields: Mapping[str, object]) -> str:
    """Return the name of the batches that may hold a call, given its description's fields."""
    from .decoding import text_of

    code = {field: fields[field] for field in ("@code", "@depends") if field in fields}
    return record_name(name, key_of(text_of(code)), ITEMS)


def is_map(result: Address) -> bool:
    return bool((record := record_of(result)) and is_batch(record.name))


def is_batch(name: str) -> bool:
    """A batch has results of its own, so gc evicts it as it does any ref."""
    return _is_of_kind(name, ITEMS)


def is_pointer(name: str) -> bool:
    """Say whether a ref is a record with no results of its own."""
    return is_record(name) and not is_batch(name)


def is_record(name: str) -> bool:
    return "/." in name and _NAME.search(name) is not None


def owner_of(name: str) -> str:
    """Return the name that a record belongs to, and any other name as it is."""
    return _NAME.sub("", name)


def pins_of(name: str, key: str, id: str = "", holder: str = "") -> str:
    """Return the name of a pin. With fewer arguments, it is a prefix of all that match them."""
    if len(name.encode()) > MAX_REF_NAME - len(PINS) - _KEY_DIGITS:  # cut names may be alike
        key = key_of(name + key)
    return record_name(name, Key(key[:12] + id[:12] + holder[: len(BY_NAME)]), PINS)


def is_pin(name: str) -> bool:
    return _is_of_kind(name, PINS)


def _is_of_kind(name: str, kind: str) -> bool:
    """Only the end counts, since the name of a batch's pin begins with that of the batch."""
    return name[-_KEY_DIGITS - len(kind) : -_KEY_DIGITS] == kind and is_record(name)


def stays_put(name: str) -> bool:
    """A note or a pin speaks only for the repository that it is in, so it is never copied."""
    return is_pin(name) or (NOTED in name and is_record(name))


def listed(refs: Iterator[Ref], prefix: str) -> Iterator[Ref]:
    """Leave the records out of a listing, unless its prefix asks for them."""
    if any(kind in prefix for kind in (FACTS, NOTED, ITEMS, PINS)):
        return refs
    return (ref for ref in refs if not is_record(ref.name))


def fields_of(text: str) -> dict[str, object]:
    """Return the fields of a stored description, or none if it is not a dict."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    return {}


def text_of_fields(fields: Mapping[str, object]) -> str:
    """Return the description that has these fields, which are as `fields_of` gives them."""
    from .decoding import text_of

    return text_of({name: fields[name] for name in sorted(fields, key=json.dumps)})
