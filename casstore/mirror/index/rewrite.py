"""A commit copies every node above the keys that it changes, and the old nodes become garbage.

Large nodes take few requests to list, and small ones leave little garbage. So a commit fills nodes
up to `_FULL`, but halves each one that is large beside its own changes. The parts of a tree that
many small commits touch come to have small nodes, and a large commit joins them again.

Each level costs a look-up one request. So once a tree has the `depth` that is allowed, its root
grows instead of being halved, and the nodes below may grow as large as the root has.
"""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import groupby, pairwise, takewhile
from operator import eq
from typing import Any

from ...model.ids import object_id
from ...model.jsonvalue import compact_unsorted
from .btree import Node, Pointer, Trees

Items = list[tuple[str, Any]]

_FULL = 64 << 10
_FULL_WHEN_PACKED = 256 << 10  # these compress to about the same
_SMALL = 1 << 10
_SMALL_IN_A_BUCKET = 8 << 10  # there each node is a request, which costs more than its bytes do
_ONE_NODE = 16 << 10  # a tree stays one node up to this size


class Rewrite:
    """A rewrite edits trees in memory.

    `new` has the nodes to write, `replaced` the old ones, and `outdated` the edited keys that had
    a value before.
    """

    def __init__(
        self, trees: Trees, token: str, *, packed: bool = False, is_bucket: bool = False
    ) -> None:
        self._trees, self._token, self._packed = trees, token, packed
        self._full = _FULL_WHEN_PACKED if packed else _FULL
        self._small = _SMALL_IN_A_BUCKET if is_bucket else _SMALL
        self._large = self._full  # a node over this size is halved
        self.new: dict[Pointer, bytes] = {}
        self.replaced: set[Pointer] = set()
        self.outdated: set[str] = set()

    def apply(
        self, root: Pointer | None, edits: Mapping[str, Any], *, depth: int = 4
    ) -> Pointer | None:
        """Set each key, or delete it where its value is None. Returns the new root."""
        if not edits:
            return root
        node = self._trees.node(root) if root else Node(0, [], [])
        self.replaced.update([root] if root else [])
        least = node.size if node.level + 1 >= depth else 0
        self._large = max(self._small, _SMALL * len(edits) // 2, least)
        level, items = node.level, self._merged(node, None, sorted(edits), edits)
        large = 2 * self._large
        while items and not (level and len(items) == 1):
            self._large = max(large, 0 if level else _ONE_NODE) if level + 1 < depth else self._full
            level, items = level + 1, self._pack(level, items, "")
        return items[0][1] if items else None

    def _merged(
        self, node: Node, below: str | None, keys: list[str], edits: Mapping[str, Any]
    ) -> Items:
        """Return a node's items after the edits. Neighbours that both change are packed as one."""
        if not node.level:
            merged = dict(zip(node.keys, node.values, strict=True))
            self.outdated.update(merged.keys() & keys)
            merged.update((key, edits[key]) for key in keys)
            return [(key, merged[key]) for key in sorted(merged) if merged[key] is not None]
        cuts = [0, *(bisect_left(keys, key) for key in node.keys[1:]), len(keys)]
        shares = [keys[begin:end] for begin, end in pairwise(cuts)]
        items: Items = []
        for is_changed, group in groupby(range(len(shares)), lambda at: bool(shares[at])):
            places = list(group)
            if not is_changed:
                items += [(node.keys[at], node.values[at]) for at in places]
                continue
            changed: Items = []
            for at in places:
                self.replaced.add(node.values[at])
                changed += self._merged(*self._trees.child(node, at, below), shares[at], edits)
            items += self._pack(node.level - 1, changed, node.keys[places[0]])
        return items

    def _pack(self, level: int, items: Items, low: str) -> Items:
        """Spread items evenly over nodes, and return those, each after its key in the parent."""
        texts = [compact_unsorted(item) for item in items]
        total = sum(map(len, texts))
        # Halving a node of very few children would add levels without making anything smaller.
        is_halved = total > self._large and len(items) >= (4 if level else 2)
        share = total / max(total // self._full + 1, 1 + is_halved)
        packed: Items = []
        begin = size = 0
        for end, text in enumerate(texts, 1):
            size += len(text)
            if end == len(texts) or size + len(texts[end]) / 2 >= share * (len(packed) + 1):
                if level and end - begin < 2 and end < len(texts):
                    continue
                key = items[begin][0]
                if not begin:
                    key = min(key, low)
                elif not level:  # the shortest text that parts it from the leaf before
                    shared = takewhile(bool, map(eq, items[begin - 1][0], key))
                    key = key[: sum(shared) + 1]
                packed.append((key, self._node(level, texts[begin:end])))
                begin = end
        return packed

    def _node(self, level: int, texts: list[str]) -> Pointer:
        data = f'{{"level":{level},"items":[{",".join(texts)}]}}'.encode()
        if self._packed:
            from ..chunks import frames

            data = frames.encode(data)
        pointer = f"{object_id(data)}.{self._token}"
        self.new[pointer] = data
        return pointer
