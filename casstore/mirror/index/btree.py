"""The index is copy-on-write B-trees, whose nodes are objects in the mirror.

A look-up reads one node a level, and a million refs make three levels. A node is JSON:
`{"level": 0, "items": [[key, value], ...]}`, where above level 0 the value points to a child
and the key is the least that the child may hold. A packed mirror's nodes are frames of that JSON.
Nodes are untrusted.
"""

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from ...errors import Corrupt
from ...model.ids import is_id, object_id
from .. import blobs
from ..backends.base import Backend

Pointer = str
"""A pointer names the file of a node, as `<hash>.<token>`."""

_NODE_BYTES = 64 << 10
_PACKED_NODE_BYTES = 256 << 10  # these compress to about the same
_MAX_NODE_BYTES = 4 * _PACKED_NODE_BYTES
_MAX_LEVEL = 12
_dump = json.JSONEncoder(separators=(",", ":")).encode


class Node(NamedTuple):
    level: int
    keys: list[str]
    values: list[Any]


def is_pointer(value: object) -> bool:
    return (
        isinstance(value, str)
        and is_id(value[:64])
        and value[64:65] == "."
        and blobs.is_token(value[65:])
    )


def file_of(pointer: Pointer) -> str:
    return blobs.file_name(pointer[:64], pointer[65:])


def parse_node(data: bytes) -> Node:
    if not data.startswith(b"{"):
        from ..chunks import frames

        data = bytes(frames.decode(data, _MAX_NODE_BYTES) or b"")
    try:
        fields = json.loads(data)
        items = fields["items"]
        node = Node(fields["level"], [key for key, _ in items], [value for _, value in items])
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


class Trees:
    """This reads the trees of one mirror, and remembers their most recently used nodes."""

    def __init__(self, backend: Backend) -> None:
        def load(pointer: Pointer) -> Node:
            id, token = pointer.split(".")
            return parse_node(blobs.read_object(backend, id, token, _MAX_NODE_BYTES))

        self.node: Callable[[Pointer], Node] = lru_cache(maxsize=128)(load)

    def child(self, parent: Node, at: int, below: str | None) -> tuple[Node, str | None]:
        """Return a child and its keys' bound, which keeps a hostile tree from reusing a node."""
        child = self.node(parent.values[at])
        below = parent.keys[at + 1] if at + 1 < len(parent.keys) else below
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

    def items(
        self,
        root: Pointer | None,
        prefix: str = "",
        *,
        start: str = "",
        seen: set[Pointer] | None = None,
    ) -> Iterator[tuple[str, Any]]:
        """Yield the items by key, from `start`. Skip nodes in `seen`, and add finished ones."""
        if root is not None and (seen is None or root not in seen):
            yield from self._items(root, self.node(root), None, prefix, max(prefix, start), seen)

    def _items(
        self,
        pointer: Pointer,
        node: Node,
        below: str | None,
        prefix: str,
        start: str,
        seen: set[Pointer] | None,
    ) -> Iterator[tuple[str, Any]]:
        keys = node.keys
        first = max(0, bisect_right(keys, start) - 1) if node.level else bisect_left(keys, start)
        for at in range(first, len(node.keys)):
            if node.keys[at] > start and not node.keys[at].startswith(prefix):
                return
            if not node.level:
                if node.keys[at].startswith(prefix):
                    yield node.keys[at], node.values[at]
            elif seen is None or node.values[at] not in seen:
                yield from self._items(
                    node.values[at], *self.child(node, at, below), prefix, start, seen
                )
        if seen is not None:
            seen.add(pointer)


class Rewrite:
    """A rewrite edits trees in memory. `new` has the nodes to write, `replaced` the old ones."""

    def __init__(self, trees: Trees, token: str, *, packed: bool = False) -> None:
        self._trees, self._token, self._packed = trees, token, packed
        self.new: dict[Pointer, bytes] = {}
        self.replaced: set[Pointer] = set()

    def apply(self, root: Pointer | None, edits: Mapping[str, Any]) -> Pointer | None:
        """Set each key, or delete it where its value is None. Returns the new root."""
        if not edits:
            return root
        node = self._trees.node(root) if root else Node(0, [], [])
        self.replaced.update([root] if root else [])
        level, items = node.level, self._merged(node, None, sorted(edits), edits)
        while items and not (level and len(items) == 1):
            level, items = level + 1, self._pack(level, items)
        return items[0][1] if items else None

    def _merged(
        self, node: Node, below: str | None, keys: list[str], edits: Mapping[str, Any]
    ) -> list[tuple[str, Any]]:
        """Return a node's items after the edits. Empty nodes are dropped; thin ones stay."""
        if not node.level:
            merged = dict(zip(node.keys, node.values, strict=True))
            merged.update((key, edits[key]) for key in keys)
            return [(key, merged[key]) for key in sorted(merged) if merged[key] is not None]
        cuts = [0, *(bisect_left(keys, key) for key in node.keys[1:]), len(keys)]
        items: list[tuple[str, Any]] = []
        for at, (begin, end) in enumerate(pairwise(cuts)):
            if begin == end:
                items.append((node.keys[at], node.values[at]))
            else:
                self.replaced.add(node.values[at])
                changed = self._merged(*self._trees.child(node, at, below), keys[begin:end], edits)
                items += self._pack(node.level - 1, changed)
        return items

    def _pack(self, level: int, items: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
        """Spread items evenly over as few nodes as hold them."""
        texts = [_dump(item) for item in items]
        total = sum(map(len, texts))
        share = total / (total // (_PACKED_NODE_BYTES if self._packed else _NODE_BYTES) + 1)
        packed, begin, size = [], 0, 0
        for end, text in enumerate(texts, 1):
            size += len(text)
            if size >= share or end == len(texts):
                data = f'{{"level":{level},"items":[{",".join(texts[begin:end])}]}}'.encode()
                if self._packed:
                    from ..chunks import frames

                    data = frames.encode(data)
                pointer = f"{object_id(data)}.{self._token}"
                self.new[pointer] = data
                packed.append((items[begin][0], pointer))
                begin, size = end, 0
        return packed
