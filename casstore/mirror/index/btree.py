"""The index is copy-on-write B-trees, whose nodes are objects in the mirror.

A look-up reads one node a level, and a million refs make three levels. A node is JSON:
`{"level": 0, "items": [[key, value], ...]}`, where above level 0 the value points to a child
and the key is no greater than any that the child holds. A packed mirror's nodes are frames of that
JSON. Nodes are untrusted.
"""

import json
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

from ...errors import Corrupt
from ...model.ids import is_id
from ...posix import threads
from .. import blobs
from ..backends.base import Backend

K = TypeVar("K", bound=str)
Pointer = str
"""A pointer names the file of a node, as `<hash>.<token>`."""

MAX_NODE_BYTES = 1 << 20
_MAX_LEVEL = 12
_REMEMBERED_BYTES = 16 << 20
_KEYS_AT_ONCE = 4 * threads.THREADS


class Node(NamedTuple):
    level: int
    keys: list[str]
    values: list[Any]
    size: int = 0
    """Its JSON has so many bytes."""


def is_pointer(value: object) -> bool:
    return (
        isinstance(value, str)
        and is_id(value[:64])
        and value[64:65] == "."
        and blobs.is_token(value[65:])
    )


def file_of(pointer: Pointer) -> str:
    return blobs.file_name(pointer[:64], token_of(pointer))


def token_of(pointer: Pointer) -> str:
    return pointer[65:]


def parse_node(data: bytes) -> Node:
    if not data.startswith(b"{"):
        from ..chunks import frames

        data = bytes(frames.decode(data, MAX_NODE_BYTES) or b"")
    try:
        fields = json.loads(data)
        items = fields["items"]
        keys, values = [key for key, _ in items], [value for _, value in items]
        node = Node(fields["level"], keys, values, len(data))
        if (
            type(node.level) is int
            and 0 <= node.level <= _MAX_LEVEL
            and node.keys
            and all(type(key) is str for key in node.keys)
            and all(a < b for a, b in pairwise(node.keys))
            and (not node.level or all(map(is_pointer, node.values)))
        ):
            return node
    except (ValueError, TypeError, LookupError, RecursionError):
        pass
    raise Corrupt("a mirror's index has a malformed node", advice="do not trust that mirror")


class LostNode(blobs.Vanished):
    """A node's file is missing or damaged."""


class Hole(NamedTuple):
    """A lost node held the keys from `low` up to `below`, which is None for the last node."""

    pointer: Pointer
    low: str
    below: str | None


Filler = Callable[[Hole], Iterable[tuple[str, Any]]]
"""This returns the items, in order, that are to stand in for those of a lost node."""


class Trees:
    """This reads the trees of one mirror, and remembers the nodes that it has read."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._nodes: dict[Pointer, Node] = {}
        self._remembered = 0

    def node(self, pointer: Pointer) -> Node:
        if (node := self._nodes.get(pointer)) is None:
            node = parse_node(self._read(pointer))
            if self._remembered > _REMEMBERED_BYTES:
                self._nodes, self._remembered = {}, 0
            self._nodes[pointer] = node
            self._remembered += node.size
        return node

    def _read(self, pointer: Pointer) -> bytes:
        id, token = pointer.split(".")
        try:
            return blobs.read_object(self._backend, id, token, MAX_NODE_BYTES)
        except Corrupt as error:
            raise LostNode(error.reason, advice=blobs.REPAIR) from None

    def child(self, parent: Node, at: int, below: str | None) -> tuple[Node, str | None]:
        """Return a child and its keys' bound, which keeps a hostile tree from reusing a node."""
        child, below = self.node(parent.values[at]), _bound(parent, at, below)
        inside = parent.keys[at] <= child.keys[0] and (below is None or child.keys[-1] < below)
        if child.level != parent.level - 1 or not inside:
            raise Corrupt("a mirror's index is out of order", advice="do not trust that mirror")
        return child, below

    def get(self, root: Pointer | None, key: str) -> Any:
        if root is None:
            return None
        node, below = self.node(root), None
        while (at := bisect_right(node.keys, key) - 1) >= 0:
            if not node.level:
                return node.values[at] if node.keys[at] == key else None
            node, below = self.child(node, at, below)
        return None

    def leaves(self, root: Pointer | None, prefix: str) -> frozenset[Pointer]:
        """Return the leaves that may hold keys with this prefix. Only their parents are read."""
        stop = end_of(prefix)

        def under(node: Node, below: str | None) -> Iterator[Pointer]:
            for at in _children_between(node, prefix, stop):
                if node.level > 1:
                    yield from under(*self.child(node, at, below))
                else:
                    yield node.values[at]

        if root is None:
            return frozenset()
        return frozenset(under(top, None) if (top := self.node(root)).level else [root])

    def items(
        self,
        root: Pointer | None,
        prefix: str = "",
        *,
        start: str = "",
        stop: str | None = None,
        seen: set[Pointer] | None = None,
        fill: Filler | None = None,
    ) -> Iterator[tuple[str, Any]]:
        """Yield the items by key, from `start` up to `stop`.

        Skip the nodes in `seen`, and add finished ones to it. Without `fill`, raise `LostNode`.
        """
        start, stop = max(prefix, start), narrowest(stop, end_of(prefix))

        def walk(hole: Hole, load: Callable[[], Node]) -> Iterator[tuple[str, Any]]:
            try:
                node = load()
            except LostNode:
                if not fill:
                    raise
                wanted = Hole(hole.pointer, max(hole.low, prefix), narrowest(hole.below, stop))
                yield from (item for item in fill(wanted) if item[0] >= start)
                return
            keys = node.keys
            if not node.level:
                first, last = bisect_left(keys, start), _count_below(node, stop)
                yield from zip(keys[first:last], node.values[first:last], strict=True)
            else:
                places = _children_between(node, start, stop)
                unseen = [at for at in places if not seen or node.values[at] not in seen]
                for count, at in enumerate(unseen):
                    if count % threads.THREADS == 1:  # many callers want only the first item
                        self._fetch(node.values[i] for i in unseen[count:][: threads.THREADS])
                    child = Hole(node.values[at], keys[at], _bound(node, at, hole.below))
                    yield from walk(child, partial(child_of, node, at, hole.below))
            if seen is not None:
                seen.add(hole.pointer)

        def child_of(parent: Node, at: int, below: str | None) -> Node:
            return self.child(parent, at, below)[0]

        if root is not None and (seen is None or root not in seen):
            yield from walk(Hole(root, "", None), partial(self.node, root))

    def reading_ahead(self, root: Pointer | None, keys: Iterable[K]) -> Iterator[list[K]]:
        """Yield the keys in order, a few at a time, each time after fetching their leaves."""
        ordered = sorted(keys)
        for at in range(0, len(ordered), _KEYS_AT_ONCE):
            some = ordered[at : at + _KEYS_AT_ONCE]
            if root and len(some) > 1 and not self._backend.folder:
                with suppress(Corrupt):
                    self._fetch({self._leaf_for(root, key) for key in some})
            yield some

    def _leaf_for(self, pointer: Pointer, key: str) -> Pointer:
        """Return the leaf that would hold a key, and read the nodes above it."""
        for _ in range(self.node(pointer).level):
            if not (node := self.node(pointer)).level:
                break
            pointer = node.values[max(0, bisect_right(node.keys, key) - 1)]
        return pointer

    def _fetch(self, pointers: Iterable[Pointer]) -> None:
        """Read nodes ahead, where each costs a round trip. A lost one raises when it is reached."""
        if not self._backend.folder:
            with suppress(Corrupt):
                threads.every(self.node, [each for each in pointers if each not in self._nodes])


def _count_below(node: Node, stop: str | None) -> int:
    return len(node.keys) if stop is None else bisect_left(node.keys, stop)


def _children_between(parent: Node, start: str, stop: str | None) -> range:
    """Return the places of the children that may hold keys from `start` up to `stop`."""
    return range(max(0, bisect_right(parent.keys, start) - 1), _count_below(parent, stop))


def _bound(parent: Node, at: int, below: str | None) -> str | None:
    return parent.keys[at + 1] if at + 1 < len(parent.keys) else below


def narrowest(*bounds: str | None) -> str | None:
    return min((bound for bound in bounds if bound is not None), default=None)


def end_of(prefix: str) -> str | None:
    """Return the least text that is greater than all with this prefix, if there is one."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    return stem[:-1] + chr(ord(stem[-1]) + 1) if stem else None
