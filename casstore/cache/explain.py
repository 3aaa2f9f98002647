"""Why a look-up misses."""

import html
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..core.artifact import Artifact
from ..core.batches.items import open_item
from ..core.repository import OpenArtifact
from ..core.resolver import Resolver
from ..errors import Miss
from ..model.calls import CallDescription, fields_of
from ..model.decoding import text_of
from ..model.difference import Difference, NameFiles, compare, distance
from ..model.ids import short
from ..model.refs import Address, Ref
from ..model.units import printable
from ..public import public
from .nearest import nearest

_SHOWN = 6


@public
@dataclass(frozen=True)
class Neighbour:
    """A ref of the same name, and how its description differs from the one asked for."""

    ref: Ref
    location: str
    differences: tuple[Difference, ...]

    def __str__(self) -> str:
        more = len(self.differences) - _SHOWN
        return "; ".join(map(str, self.differences[:_SHOWN])) + (
            f"; {more} more" if more > 0 else ""
        )


@public
@dataclass(frozen=True)
class Explanation:
    """`str()` gives a line, and one more for each further neighbour and for all that is unseen."""

    name: str
    key: str
    hit: bool
    reason: str
    nearest: tuple[Neighbour, ...] = ()
    unseen: tuple[str, ...] = ()
    """What a hit of a cached call cannot check."""

    def __str__(self) -> str:
        others = [f"  against {each.ref}: {each}" for each in self.nearest[1:]]
        lines = [self.reason, *others, *(f"  unseen: {what}" for what in self.unseen)]
        return "\n".join(map(printable, lines))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return f'<pre style="white-space:pre-wrap">{html.escape(str(self))}</pre>'


def explain(resolver: Resolver, address: Address, checks: Sequence[Any] = ()) -> Explanation:
    """`checks` are those of the files in the description."""
    found = resolver.find(address)
    if isinstance(found, Miss):
        if (item := open_item(resolver, address)) is None:
            is_absent = not (found.broken or found.gone or found.elsewhere)
            by_arguments = _explain_arguments(resolver, address, checks) if is_absent else None
            return by_arguments or explain_miss(resolver, address, found, checks=checks)
        found = item._opened
    with closing(found):
        return explain_hit(address, found)


def _explain_arguments(
    resolver: Resolver, address: Address, checks: Sequence[Any]
) -> Explanation | None:
    """Compare only the arguments that are given, if the name is that of a cached function."""
    given = fields_of(address.text)
    if CallDescription.parse(address.text):
        return None

    def differences(text: str, name_files: NameFiles | None = None) -> tuple[Difference, ...]:
        fields = fields_of(text)
        theirs = {name: _content_of(fields[name]) for name in given if name in fields}
        return tuple(compare(text_of(theirs), text_of(given), name_files))

    def is_call(ref: Ref) -> bool:
        return CallDescription.parse(ref.text) is not None

    if not (calls := nearest(resolver, address, lambda text: len(differences(text)), (), is_call)):
        return None
    first, *others = (
        Neighbour(r, place, differences(r.text, _namer(checks))) for r, place in calls
    )
    reason = f"found no result of {address.name} for these arguments: {first} (against {first.ref})"
    if not first.differences:
        reason = (
            f"{first.ref} has these arguments; whether it hits depends on the function's code and "
            "on what that reads, so ask the function's own explain()"
        )
    shown = (first, *(each for each in others if each.differences))
    return Explanation(address.name, address.key, False, reason, shown)


def _content_of(node: Any) -> Any:
    """A cached call keeps a file's path beside its content, and a user's description does not."""
    is_input = isinstance(node, dict) and isinstance(node.get("$input"), dict)
    return node["$input"].get("content") if is_input else node


def _namer(checks: Sequence[Any]) -> NameFiles:
    def name_files(old: str, new: str) -> list[str]:
        check = next((each for each in checks if new in each.value.text), None)
        return check.added_since(old) if check and old != new else []

    return name_files


def explain_locked(address: Address, locked: Callable[[], Artifact]) -> Explanation:
    try:
        with locked() as artifact:
            hit = explain_hit(address, artifact._opened)
    except Miss as miss:
        return Explanation(address.name, address.key, False, miss.reason)
    return replace(hit, reason=f"{hit.reason}, as the lock file says")


def explain_hit(address: Address, found: OpenArtifact) -> Explanation:
    reason = f"{address} hits {short(found.manifest.id)} in {found.repository.location}"
    return Explanation(address.name, address.key, True, reason)


def explain_miss(
    resolver: Resolver,
    address: Address,
    miss: Miss,
    text_like: Callable[[str], str] | None = None,
    items: Sequence[Ref] = (),
    checks: Sequence[Any] = (),
) -> Explanation:
    """`text_like` gives the description to compare a ref's with, where that depends on the ref.

    `items` stand for results in batches.
    """
    refs = []
    if not (miss.broken or miss.gone):
        refs = nearest(resolver, address, partial(distance, new=address.text), items)
    shown = tuple(
        Neighbour(
            ref,
            location,
            tuple(compare(ref.text, text_like(ref.text) if text_like else address.text, namer)),
        )
        for (ref, location), namer in zip(refs, (_namer(checks), None, None), strict=False)
    )
    if shown and (shown[0].differences or not miss.elsewhere):
        reason = f"{address} misses: {shown[0]} (against {shown[0].ref})"
        if miss.elsewhere:
            reason += f"; {miss.elsewhere}"
    elif not (miss.broken or miss.gone or miss.elsewhere):
        reason = f"{address} misses: nothing has been published under that name"
    else:
        reason = str(miss)
    return Explanation(address.name, address.key, False, reason, shown)
