"""Which refs a text means: `NAME`, or `NAME@KEYPREFIX`."""

from collections.abc import Iterable

from ..errors import InvalidInput
from ..model.ids import is_hex, object_id
from ..model.names import check_ref_name
from ..model.refs import PLAIN_KEY, Ref
from .resolver import Resolver

ALONE = "@alone/"
"""A question about refs begins so if the mirrors were left out. No name can."""


def split(text: object) -> tuple[str, str]:
    """Return the name, and the start of the key or nothing."""
    name, at, key = text.partition("@") if isinstance(text, str) else (text, "", "")
    if at and not (key and is_hex(key.lower())):
        raise InvalidInput(f"after '@' in {text!r:.200} comes the start of a key, as in `ls`")
    return check_ref_name(name), key.lower()


def meant_among(refs: Iterable[Ref], key: str) -> list[Ref]:
    """Of one name's refs, a bare name means that without a description, if there is one."""
    found = [ref for ref in refs if ref.key.startswith(key)]
    plain = [ref for ref in found if ref.key == PLAIN_KEY]
    return found if key else plain or found


def refs_named(resolver: Resolver, name: str, key: str) -> list[Ref]:
    """The mirrors are asked only if the store has none, so that what it has works offline."""
    for each in [resolver.alone(), resolver] if resolver.mirrors else [resolver]:
        if found := meant_among(each.refs(name, exact=True), key):
            return found
    return []


def summary_of(refs: Iterable[Ref]) -> str:
    """Stand for a listing, by what is the same on every host."""
    lines = [f"{ref.name}@{ref.key} {ref.id}" for ref in refs]
    return f"{len(lines)} #{object_id(ascii(lines).encode())[:32]}" if lines else "absent"
