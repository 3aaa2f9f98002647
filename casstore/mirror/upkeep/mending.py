"""This checks a mirror's index, and builds its broken trees anew from what can be salvaged.

A ref that may have been replaced must not be served, and may yet be the only copy. So it is
*set aside*, under `lost+found/`.
"""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import takewhile
from typing import Any

from ...errors import Corrupt, ReadOnly
from ...local.repair import LOST
from ...model import manifest as manifests
from ...model.formatfile import CHUNKS, FORMAT_FILE, MIRROR, PACKS, format_line
from ...model.ids import ObjectId, is_id, object_id, short
from ...model.names import MAX_REF_NAME
from ...model.records import RefKind
from ...model.refs import label
from ...model.reports import Problem
from ...model.units import first_few
from ...posix import threads
from .. import blobs, presence
from ..backends.base import Listed
from ..index import Edit, Index, btree, creation
from ..index.btree import Hole, Node
from ..index.generation import Generation, Tree
from ..index.heads import Head
from ..index.ref_record import RefRecord, split_ref_key
from ..index.salvage import OUTDATED, Gap, Salvage, Salvaged
from ..object_record import ObjectRecord

_TREES: tuple[Tree, ...] = ("refs", "objects", "hooks")


def check_index(index: Index, *, repair: bool) -> list[Problem]:
    """Return what is wrong with the format file, generations and nodes. With `repair`, mend it."""
    found = index.find_head()
    problems = _check_format(index, found.generation, repair=repair)
    return problems + _check_trees(index, found, repair=repair)


def _check_format(index: Index, head: Generation, *, repair: bool) -> list[Problem]:
    """This comes first, as no commit is made to a mirror whose format file is damaged."""
    if repair:
        head.require_writable(index.location)
    if not head.number or not (wrong := creation.format_problem(index.backend)):
        return []
    if repair:  # this is safe, as the generation that we have read names the format too
        index.backend.write(FORMAT_FILE, format_line(MIRROR, head.requires))
    return [Problem("format", FORMAT_FILE, wrong, repair)]


def _check_trees(index: Index, found: Head, *, repair: bool) -> list[Problem]:
    problems: list[Problem] = []

    def edit_for(head: Generation) -> Edit | None:
        if not head.number and (last := index.heads.last_orphaned()):
            if index.head().number:
                raise blobs.Vanished("the first push overtook the check")
            detail = (
                f"all {last} generations are lost; repair takes the refs from the nodes that are "
                f"left, and puts them under {LOST}, as any may be out of date or removed"
            )
            problems[:] = [Problem("index", index.location, detail)]
            return _from_leaves(index, last) if repair else None
        # Whoever has committed since has put an end to the head's own flaw.
        flawed = found if head.token == found.generation.token else Head(head)
        mender = _Mender(index, head, repaired=repair, is_doubtful=flawed.is_doubtful)
        if mender.holes and index.head().token != head.token:
            raise blobs.Vanished("prune overtook the check")
        problems[:] = mender.problems
        if flaw := flawed.flaw():
            is_mended = repair and flawed.is_unstored and not flawed.is_doubtful
            problems.insert(0, Problem("index", index.location, flaw, is_mended))
        if not problems and not flawed.is_unhinted:
            return None
        edit = mender.edit()
        problems.extend(mender.losses)
        empty: dict[str, Any] = dict.fromkeys(mender.holes)
        return replace(edit, base=replace(head, number=max(head.number, found.damaged), **empty))

    if index.consistently(edit_for, found.generation) and repair:
        index.commit(edit_for)
    return problems


def _from_leaves(index: Index, number: int) -> Edit:
    """Mend a mirror that has no generation as if it had a later one whose roots are all lost."""
    token = blobs.new_token(number + 1)
    root = f"{object_id(b'')}.{token}"
    edit = _Mender(index, Generation(number + 1, 0.0, token, root, root), repaired=True).edit()
    records = list(filter(None, edit.objects.values()))
    if not all(record.is_whole for record in records):
        edit.requires = [CHUNKS, PACKS]
    else:
        in_use = [CHUNKS] if any(record.recipe for record in records) else []
        edit.requires = creation.required_features(index.backend) or in_use
    return replace(edit, base=Generation(number))


class _Mender:
    """A mender has the `holes` of each broken tree of one head, and works out what they held.

    `is_doubtful` says that commits after this head may be lost.
    """

    def __init__(
        self, index: Index, head: Generation, *, repaired: bool, is_doubtful: bool = False
    ) -> None:
        self._is_doubtful = is_doubtful
        self._index, self._head, self._repaired = index, head, repaired
        self._stored, self._written = cache(index.heads.stored), cache(self._written_by)
        self.holes: dict[Tree, list[Hole]] = defaultdict(list)
        self.losses: list[Problem] = []
        self._gaps: list[Gap] = []
        for tree in _TREES:
            for _ in head.items(index.trees, tree, fill=partial(self._note, tree)):
                pass
        self.problems = [
            Problem("index", btree.file_of(hole.pointer), f"a node of the {tree} is lost", repaired)
            for tree, holes in self.holes.items()
            for hole in holes
        ]

    def _note(self, tree: Tree, hole: Hole) -> tuple[()]:
        self.holes[tree].append(hole)
        return ()

    def edit(self) -> Edit:
        """Return every item of the broken trees, and add to `losses` what is not among them."""
        edit = Edit()
        if "refs" in self.holes:
            edit.refs = {**self._refs}
        elif self._is_doubtful:
            refs, before = self._refs, dict(self._whole("refs"))
            edit.refs = {t: r for t, r in refs.items() if r.dump() != before.get(t)}
            edit.refs |= dict.fromkeys(before.keys() - refs.keys())
        if "objects" in self.holes:
            edit.objects = {**self._objects}
        if "hooks" in self.holes:  # these only save bytes, so whatever is left will do
            edit.hooks = dict(self._whole("hooks"))
        if self._gaps:
            self.losses += self._unrecorded()
        return edit

    def _whole(self, tree: Tree) -> Iterator[tuple[str, Any]]:
        return self._head.items(self._index.trees, tree, fill=lambda _: ())

    def _salvaged(self, tree: Tree) -> Iterator[Salvaged]:
        salvage = Salvage(self._index.backend, self._head, leaves=self._leaves)
        return (salvage.versions(tree, hole) for hole in self.holes.get(tree, ()))

    # Refs

    @cached_property
    def _refs(self) -> dict[str, RefRecord]:
        refs = {text: _ref(text, value) for text, value in self._whole("refs")}
        doubtful: set[str] = set()
        for versions, gaps, doubts in self._salvaged("refs"):
            for text, values in versions.items():
                if values[0] == OUTDATED:
                    detail = "its last change is lost, so it has no version; push it again"
                    self.losses.append(Problem("ref", _label(text), detail))
                elif values[0] is not None:
                    ref = _with_history(text, values)
                    if not (gaps and self._is_condemned(ref.id)):  # then its ref was removed
                        refs[text] = ref
            self._gaps += gaps
            doubtful |= doubts
        for later in self._later_refs() if self._is_doubtful else ():
            doubtful |= {text for text, ref in refs.items() if later.get(text) != ref.id}
        for text in sorted(doubtful & refs.keys()):
            self._set_aside(refs, text)
        return refs

    def _set_aside(self, refs: dict[str, RefRecord], text: str) -> None:
        """A pin or a call's record stays, since its name says all that it holds."""
        name, key = split_ref_key(text)
        if not RefKind.of(name).has_results or name.startswith(LOST):
            return
        ref = refs.pop(text)
        name = LOST + (name if len((LOST + name).encode()) <= MAX_REF_NAME else ref.id)
        earlier = refs.get(aside := f"{name}\0{key}")
        refs[aside] = ref.after(earlier) if earlier and earlier.id != ref.id else ref
        detail = f"it may be out of date, so repair moves it to {name}; push it again"
        self.losses.append(Problem("ref", _label(text), detail))

    def _later_refs(self) -> Iterator[dict[str, ObjectId]]:
        """Yield the ids in each tree of refs that was written after the head, as far as it is left.

        Nothing says which of them were committed, so they can only cast doubt.
        """
        for number in (each for each in self._files if each > self._head.number):
            nodes = self._nodes_in([file for _, file in self._files[number]])
            children = {child for node in nodes.values() if node.level for child in node.values}
            for root in nodes.keys() - children:
                items = dict(self._index.trees.items(root, fill=lambda _: ()))
                if all("\0" in text for text in items):
                    yield {text: _ref(text, value).id for text, value in items.items()}

    def _is_condemned(self, id: ObjectId) -> bool:
        with suppress(btree.LostNode):
            return self._index.object(self._head, id) is None
        return False

    def _unrecorded(self) -> list[Problem]:
        """Say what may be lost where no generation recorded it. A ref leaves its artifact."""
        gaps = self._gaps
        first, last = min(gap.first for gap in gaps), max(gap.last for gap in gaps)
        commits = f"generation {last}" if first == last else f"generations {first} to {last}"
        low = min(gap.hole.low for gap in gaps).partition("\0")[0]
        bounds = [gap.hole.below or "" for gap in gaps]
        high = max(bounds).partition("\0")[0] if all(bounds) else ""
        names = (f" from {low!r}" if low else "") + (f" to {high!r}" if high else "")
        changed = gaps[0].unknown if len({gap.unknown for gap in gaps}) == 1 else "changed"
        named = {ref.id for ref in self._refs.values()}
        named |= {old.id for ref in self._refs.values() for old in ref.older}
        before = self._stored(first - 1) or Generation()
        nameless = [
            id
            for id, record in sorted(self._objects.items())
            if record.is_manifest and id not in named and before.may_still_name(record.token)
            if blobs.generation_of(record.token) < last
        ]
        detail = f"no record is left of the refs{names} that {commits} {changed}"
        if not nameless:
            detail += ", but each artifact that was pushed then has its ref"
            return [Problem("index", self._index.location, detail, self._repaired)]
        detail += f"; push those again. Without a ref now: {first_few([*map(short, nameless)], 20)}"
        return [Problem("index", self._index.location, detail)]

    # Objects

    @cached_property
    def _objects(self) -> dict[str, ObjectRecord]:
        """Salvage the records whose files are there, and then look for what the refs still lack."""
        backend, found = self._index.backend, {}
        for versions, *_ in self._salvaged("objects"):
            for id, (value, *_) in versions.items():
                if value is not None:
                    found[ObjectId(id)] = ObjectRecord.parse(value, id)
        lost = presence.lost_objects(backend, found)
        objects: dict[str, ObjectRecord] = {id: r for id, r in found.items() if id not in lost}
        objects |= {id: ObjectRecord.parse(value, id) for id, value in self._whole("objects")}
        files = {
            blobs.id_in(file.name): ObjectRecord(token, file.size, False)
            for number in sorted(self._files)
            for token, file in self._files[number]
        }
        for text, ref in self._refs.items():
            needed: list[str] = [*ref.texts_apart(split_ref_key(text)[1])]
            with suppress(Corrupt):
                manifest = objects.get(ref.id, ref.manifest)._replace(is_manifest=True)
                data = self._index.read(ref.id, manifest, manifests.MAX_BYTES)
                needed += manifests.Manifest.parse(data, ref.id).objects()
                objects[ref.id] = manifest
            objects |= {id: files[id] for id in needed if id not in objects and id in files}
        return objects

    # What a listing shows

    @cached_property
    def _files(self) -> dict[int, list[tuple[str, Listed]]]:
        """These are the files with a hash for a name, and their tokens, by generation."""
        files = defaultdict(list)
        with suppress(ReadOnly):  # a web server lists nothing
            for file in self._index.backend.list("objects"):
                id, token = blobs.id_in(file.name), blobs.token_in(file.name)
                if token and is_id(id) and file.name == blobs.file_name(id, token):
                    files[blobs.generation_of(token)].append((token, file))
        return dict(files)

    def _leaves(self, tree: Tree, numbers: range) -> Iterator[tuple[int, Node]]:
        for number in filter(numbers.__contains__, self._files):
            yield from ((number, leaf) for leaf in self._written(number) if _tree_of(leaf) == tree)

    def _written_by(self, number: int) -> list[Node]:
        """Return the leaves that the commit with this number wrote.

        Files of writers that lost the race for the number are skipped, and so are those of an
        upload, which holds no nodes. If the generation is lost, every file is tried.
        """
        commit = self._stored(number)
        files = [
            file
            for token, file in self._files[number]
            if not commit or (token == commit.token and token not in commit.uploads)
        ]
        return [node for node in self._nodes_in(files).values() if not node.level]

    def _nodes_in(self, files: list[Listed]) -> dict[btree.Pointer, Node]:
        nodes = threads.by_item(self._node_in, files)
        return {os.path.basename(file.name): node for file, node in nodes.items() if node}

    def _node_in(self, file: Listed) -> Node | None:
        with suppress(FileNotFoundError, Corrupt):
            if file.size <= btree.MAX_NODE_BYTES:
                data = blobs.read_whole(self._index.backend, file.name, file.size)
                if object_id(data) == blobs.id_in(file.name):
                    return btree.parse_node(data)
        return None


def _tree_of(leaf: Node) -> Tree:
    key = leaf.keys[0]
    return "refs" if "\0" in key else "objects" if is_id(key) else "hooks"


def _label(text: str) -> str:
    return label(*split_ref_key(text))


def _ref(text: str, value: Any) -> RefRecord:
    return RefRecord.parse(value, split_ref_key(text)[1])


def _with_history(text: str, values: list[Any]) -> RefRecord:
    """Return the newest version. A generation repeats none of its history, so that is put back."""
    known = takewhile(lambda value: value not in (None, OUTDATED), values)
    record, *newer = (_ref(text, value) for value in reversed(list(known)))
    for new in newer:
        if new.id != record.id and not new.older:
            new = new.after(record)
        elif not new.older and record.older:
            new = new._replace(more={**new.more, "older": record.more["older"]})
        record = new
    return record
