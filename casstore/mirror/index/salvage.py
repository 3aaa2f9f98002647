"""This works out what a lost node of the index held, from the generations before it.

A node's name says which commit wrote it, and no later commit has changed its keys, or that one
would have replaced it. So it held what the generation before had for those keys, plus that
commit's changes. Each generation repeats its changes for this purpose, if they are few:

| `changes` has | when | so that |
| --- | --- | --- |
| `refs`, `objects` | a tree's edits fit | nothing of that tree is lost |
| `outdated` | only the keys of replaced and removed refs fit | those are known to be old |

Where a generation says too little, or is lost itself, the result has a `Gap`. A ref that was last
seen before the end of such a gap is *doubtful*: it may have been replaced or removed.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

from ...errors import Corrupt
from ...model.ids import object_id
from ...model.jsonvalue import compact_unsorted
from .. import blobs
from ..backends.retries import Retrying
from .btree import (
    MAX_NODE_BYTES,
    Hole,
    LostNode,
    Node,
    Pointer,
    Trees,
    file_of,
    narrowest,
    token_of,
)
from .generation import Generation, Tree
from .heads import Heads
from .ref_record import RefRecord

OUTDATED = "outdated"
"""As a key's version, this stands for a change whose value is not known."""

_CHANGES_BYTES = 8 << 10  # every look-up reads the newest generation
_FEW = _CHANGES_BYTES // 64  # more edits than these cannot fit
_OUTDATED_BYTES = 32 << 10
_MOST_MISSING = 32  # after so many generations in a row, the older ones are taken for purged too


def changes_of(
    refs: Mapping[str, RefRecord | None], objects: Mapping[str, Any], outdated: set[str]
) -> dict[str, Any]:
    """Return what a generation repeats of these edits. A ref's history is in the generations."""
    changes: dict[str, Any] = {}
    if 0 < len(objects) <= _FEW and len(compact_unsorted(objects)) <= _CHANGES_BYTES:
        changes["objects"] = objects
    few = refs if len(refs) <= _FEW else {}
    brief = {key: ref and ref.without_older().dump() for key, ref in few.items()}
    if brief and len(compact_unsorted(brief)) <= _CHANGES_BYTES:
        changes["refs"] = brief
    elif refs and len(compact_unsorted(keys := sorted(outdated))) <= _OUTDATED_BYTES:
        changes[OUTDATED] = keys
    return changes


class Gap(NamedTuple):
    """It is not known which of a hole's keys the commits from `first` to `last` changed, or how."""

    hole: Hole
    first: int
    last: int
    unknown: Literal["added", "removed", "changed"]


class Salvaged(NamedTuple):
    """This is what can be known of a hole."""

    versions: dict[str, list[Any]]
    """This has each key, in order, with its values, newest first. None is removed."""
    gaps: list[Gap]
    doubtful: set[str]


class _Layer(NamedTuple):
    """As of a generation, these items were all that lay from the first of them to the last."""

    number: int
    items: Mapping[str, Any]


class _LossyTrees(Trees):
    """These trees ask for each node once, since a salvage expects many to be lost."""

    def __init__(self, backend: Retrying) -> None:
        super().__init__(backend)
        self._lost: set[Pointer] = set()

    def _read(self, pointer: Pointer) -> bytes:
        if pointer not in self._lost:
            try:
                data = blobs.read_whole(self._backend, file_of(pointer), MAX_NODE_BYTES, fresh=True)
                return data if pointer.startswith(object_id(data)) else super()._read(pointer)
            except (FileNotFoundError, Corrupt):
                self._lost.add(pointer)
        raise LostNode(f"{self._backend.location}/{file_of(pointer)} is lost", advice=blobs.REPAIR)


class Salvage:
    """This salvages the trees of one head. It follows at most `reach` commits back.

    `leaves` returns those of a tree's leaves that some commits wrote and that still lie around,
    each after the number of its commit. Finding them takes a listing, so only repair offers it.
    """

    def __init__(
        self,
        backend: Retrying,
        head: Generation,
        *,
        reach: float = math.inf,
        leaves: Callable[[Tree, range], Iterable[tuple[int, Node]]] = lambda *_: (),
    ) -> None:
        self.trees: Trees = _LossyTrees(backend)
        self._head, self._reach, self._leaves = head, reach, leaves
        self._stored = cache(Heads(backend).stored)

    def versions(self, tree: Tree, lost: Hole) -> Salvaged:
        layers: list[_Layer] = []
        gaps: list[Gap] = []
        holes, steps = [(lost, self._head.number)], 0
        while holes:
            hole, latest = holes.pop()
            number = max(1, min(_writer_of(hole), latest))
            if number < latest:
                # A neighbour that was emptied since has widened the node's bounds.
                if not (then := self._holes_in(tree, number, hole)):
                    continue
                if same := [each for each in then if each.pointer == hole.pointer]:
                    hole = same[0]
                else:
                    since = range(latest, number, -1)
                    layers += self._recorded(tree, hole, since)
                    if last := self._last_unrecorded(tree, since):
                        gaps.append(Gap(hole, number + 1, last, "removed"))
            edits, is_whole = self._edits(tree, number, token_of(hole.pointer))
            layers += (_Layer(number, {key: value}) for key, value in _within(hole, edits or {}))
            if not is_whole:
                gaps.append(Gap(hole, number, number, "changed" if edits is None else "added"))
            before = self._before(number) if (steps := steps + 1) <= self._reach else Generation()
            if before.number < number - 1:
                gaps.append(Gap(hole, before.number + 1, number - 1, "changed"))
            deeper: list[Hole] = []
            for key, value in self._remains(getattr(before, tree), hole, deeper):
                layers.append(_Layer(before.number, {key: value}))
            holes += ((each, before.number) for each in deeper)
        versions, seen = _stacked([*self._surviving(tree, lost, gaps), *layers])
        return Salvaged(versions, gaps, _doubtful(seen, gaps) if tree == "refs" else set())

    def _holes_in(self, tree: Tree, number: int, hole: Hole) -> list[Hole]:
        """Return what an older generation has lost of a hole's keys."""
        if not (older := self._stored(number)):
            return [hole._replace(pointer="")]
        holes: list[Hole] = []
        for _ in self._remains(getattr(older, tree), hole, holes):
            pass
        return holes

    def _recorded(self, tree: Tree, hole: Hole, numbers: range) -> Iterator[_Layer]:
        """Yield what these commits say that they did to a hole's keys."""
        for number in numbers[: int(min(self._reach, len(numbers)))]:
            edits, _ = self._edits(tree, number)
            yield from (_Layer(number, {key: value}) for key, value in _within(hole, edits or {}))

    def _last_unrecorded(self, tree: Tree, numbers: range) -> int:
        """Return the first of these commits that may have changed a tree without saying how."""
        for steps, number in enumerate(numbers):
            if steps >= self._reach:
                return number
            if self._edits(tree, number)[0] is None:
                commit, parent = self._commit(number), self._stored(number - 1)
                if not commit or not parent or getattr(commit, tree) != getattr(parent, tree):
                    return number
        return 0

    def _commit(self, number: int) -> Generation | None:
        return self._head if number == self._head.number else self._stored(number)

    def _before(self, number: int) -> Generation:
        numbers = range(number - 1, max(0, number - _MOST_MISSING), -1)
        return next(filter(None, map(self._stored, numbers)), Generation())

    def _surviving(self, tree: Tree, lost: Hole, gaps: list[Gap]) -> Iterator[_Layer]:
        """Yield the gaps' keys from the leaves that are left.

        What an unrecorded commit wrote may have been copied to any leaf since.
        """
        firsts: dict[Hole, int] = {}
        for hole, first, _, unknown in gaps:
            if unknown != "removed":
                keys = hole._replace(pointer="")
                firsts[keys] = min(first, firsts.get(keys, first))
        for hole, first in firsts.items():
            for number, leaf in self._leaves(tree, range(first, _writer_of(lost) + 1)):
                if items := _within(hole, dict(zip(leaf.keys, leaf.values, strict=True))):
                    yield _Layer(number, dict(items))

    def _edits(
        self, tree: Tree, number: int, token: str | None = None
    ) -> tuple[Mapping[str, Any] | None, bool]:
        """Return what is known of a commit's edits to a tree, and whether that is all of them."""
        commit = self._commit(number)
        changes = commit.changes if commit and token in (None, commit.token) else {}
        if isinstance(edits := changes.get(tree), dict):
            return edits, True
        if tree == "refs" and isinstance(keys := changes.get(OUTDATED), list):
            return dict.fromkeys(map(str, keys), OUTDATED), False
        return None, False

    def _remains(
        self, root: Pointer | None, hole: Hole, deeper: list[Hole]
    ) -> Iterator[tuple[str, Any]]:
        """Yield what an older tree has for a hole's keys, and note where it has holes too."""

        def note(lost: Hole) -> tuple[()]:
            low, below = max(lost.low, hole.low), narrowest(lost.below, hole.below)
            deeper.append(Hole(lost.pointer, low, below))
            return ()

        return self.trees.items(root, start=hole.low, stop=hole.below, fill=note)


def _writer_of(hole: Hole) -> int:
    return blobs.generation_of(token_of(hole.pointer))


def _within(hole: Hole, items: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return [
        (key, value)
        for key, value in items.items()
        if hole.low <= key and (hole.below is None or key < hole.below)
    ]


def _stacked(layers: list[_Layer]) -> tuple[dict[str, list[Any]], dict[str, int]]:
    """Return each key's values, newest first, and the generation as of which the newest holds."""
    keys = sorted({key for layer in layers for key in layer.items})
    versions: dict[str, list[Any]] = {key: [] for key in keys}
    seen: dict[str, int] = {}
    for number, items in sorted(layers, key=lambda layer: -layer.number):
        for key in keys[bisect_left(keys, min(items)) : bisect_right(keys, max(items))]:
            versions[key].append(items.get(key))
            seen.setdefault(key, number)
    return versions, seen


def _doubtful(seen: Mapping[str, int], gaps: list[Gap]) -> set[str]:
    return {
        key
        for gap in gaps
        if gap.unknown != "added"
        for key, number in _within(gap.hole, seen)
        if number < gap.last
    }
