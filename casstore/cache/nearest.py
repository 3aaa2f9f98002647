"""Finds the refs whose descriptions are most like one that misses, in bounded time.

A name may have a million refs, and their keys say nothing of their descriptions. So only a sample
is compared. Its best members then show what to look up: if they have `seq_len=2048` where we ask
for 4096, there may well be a ref that is ours in all but that.
"""

import heapq
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any

from ..core.repository import Readable
from ..core.resolver import Resolver
from ..errors import Unavailable
from ..model.calls import TRACED, fields_of, is_map, text_of_fields
from ..model.decoding import tag_of
from ..model.records import RefKind
from ..model.refs import Address, Ref, key_of

_NEAREST = 3
_SAMPLE = 1000  # refs in each repository
_GUESSES = 32


def nearest(
    resolver: Resolver,
    address: Address,
    distance: Callable[[str], Any],
    items: Sequence[Ref] = (),
    among: Callable[[Ref], bool] = bool,
) -> list[tuple[Ref, str]]:
    """Return a few other refs of that name, with their locations, by `distance` and last use."""

    def rank(ref: Ref) -> tuple[Any, float]:
        return distance(ref.text), -ref.used

    def best(refs: Sequence[Ref]) -> list[Ref]:
        others = (ref for ref in refs if ref.key != address.key and among(ref))
        alike = (ref for ref in others if is_map(address.text) or not is_map(ref.text))
        return heapq.nsmallest(_NEAREST, alike, rank)

    found = {ref.key: (ref, resolver.root) for ref in items if ref.key != address.key}
    for repository in resolver.repositories:
        with suppress(Unavailable):  # the look-up has reported it
            refs = best(sample := [*islice(repository.refs(address.name, exact=True), _SAMPLE)])
            if len(sample) == _SAMPLE:
                refs += best([*_guessed(repository, address, refs)])
            for ref in refs:
                found.setdefault(ref.key, (ref, repository.location))
    return heapq.nsmallest(_NEAREST, found.values(), lambda each: rank(each[0]))


def _guessed(repository: Readable, address: Address, models: list[Ref]) -> Iterator[Ref]:
    """Yield the refs that are ours but for one part of a model, and a call's own other results."""
    ours, texts = fields_of(address.text), {address.text: None}
    for model in models:
        theirs = {name: each for name, each in fields_of(model.text).items() if name != TRACED}
        code = {name: each for name, each in theirs.items() if name.startswith("@")}
        edited = {name: each for name, each in ours.items() if not name.startswith("@")} | code
        completed = theirs | ours  # ours may give only some of a call's arguments
        steps = islice(_one_step(ours, theirs), _GUESSES)
        texts |= dict.fromkeys(map(text_of_fields, [edited, completed, *steps]))
    for text in islice(texts, _GUESSES):
        yield from filter(None, [repository.ref(Address(address.name, key_of(text), text))])
        records = repository.refs(RefKind.RECORD.name_for(address.name, key_of(text)), exact=True)
        for record in islice(records, _GUESSES):
            result = text_of_fields(fields_of(text) | {TRACED: fields_of(record.text)})
            yield from filter(None, [repository.ref(Address(address.name, key_of(result), result))])


def _one_step(ours: dict[str, Any], theirs: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield `ours` with each field in turn, at any depth, as it is in `theirs`."""
    if (kind := _record_class(ours)) and kind == _record_class(theirs):
        for step in _one_step(ours["$record"][1], theirs["$record"][1]):
            yield {"$record": [kind, _in_order(step)]}
        return
    for name in {**theirs, **ours}:
        pair = ours.get(name), theirs.get(name)
        if name not in theirs:
            yield {other: each for other, each in ours.items() if other != name}
        elif all(map(_is_plain, pair)) or all(map(_record_class, pair)):
            for step in _one_step(ours[name], theirs[name]):
                yield ours | {name: _in_order(step)}
        elif name not in ours or pair[0] != pair[1]:
            yield ours | {name: theirs[name]}


def _is_plain(node: Any) -> bool:
    return isinstance(node, dict) and not tag_of(node)


def _record_class(node: Any) -> str | None:
    """Return the class of a dataclass or the like. A mirror's text may have any shape."""
    match node:
        case {"$record": [str(kind), fields]} if tag_of(node) and _is_plain(fields):
            return kind
    return None


def _in_order(fields: dict[str, Any]) -> dict[str, Any]:
    return fields_of(text_of_fields(fields))
