"""Lineage follows the artifacts that builds have read, backwards or forwards.

Versions are joined by their ids. A description that holds an artifact, or a folder with the very
files of one, counts as a read too, so entries with no provenance have some lineage.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from ...model.calls import is_map
from ...model.fields import assignments, differing
from ...model.provenance import Parent, Provenance
from ...model.records import RefKind, owner_of
from ...model.refs import Version, label
from ...model.units import filled
from ...public import public
from ..repository import Readable
from ..resolver import Resolver
from ..versions import first_version, unpinned

_LINES = 3  # of one artifact's arguments
_DESCRIBED = re.compile(r'"\$(artifact|folder)":"([0-9a-f]{64})"')


@public
@dataclass(eq=False)
class Lineage:
    """This is one artifact in a tree. `str()` draws the tree, and `walk()` goes through it.

    `location` is None if no repository knows that version any longer. An artifact that occurs
    several times has its `branches` only once, and is `repeated` elsewhere.
    """

    name: str
    key: str
    id: str
    location: str | None = None
    is_current: bool = False
    provenance: Provenance | None = field(default=None, repr=False)
    branches: list["Lineage"] = field(default_factory=list, repr=False)
    repeated: bool = False
    arguments: tuple[str, ...] = field(default=(), repr=False)
    """The call's arguments, or the description's fields, each as `name=value`."""

    @property
    def label(self) -> str:
        if RefKind.of(self.name) is RefKind.BATCH:
            return f"items of {owner_of(self.name)}"
        return label(self.name, self.key) if self.name else "(no name)"

    def walk(self) -> Iterator["Lineage"]:
        """Yield this artifact and then all below it, in the order in which they are drawn."""
        return (node for _, _, node in self._indented())

    def _indented(self) -> Iterator[tuple[str, str, "Lineage"]]:
        stack = [("", "", self)]
        while stack:
            before, below, node = stack.pop()
            yield before, below, node
            for at, branch in enumerate(reversed(node.branches)):
                corner, bar = ("├── ", "│   ") if at else ("└── ", "    ")
                stack.append((below + corner, below + bar, branch))

    def __str__(self) -> str:
        return self.drawn()

    def drawn(self, width: int | None = None) -> str:
        """Draw the tree. Arguments that would not fit into `width` go below their artifact."""
        lines = []
        for before, below, node in self._indented():
            arguments = list(node.arguments)
            line = before + node._line(", ".join(arguments))
            if width and len(line) > width:
                below += "│   " if node.branches else "    "
                lines.append(before + node._line(""))
                lines += [below + each for each in filled(arguments, width - len(below), _LINES)]
            else:
                lines.append(line)
        return "\n".join(lines)

    def _line(self, arguments: str) -> str:
        notes = ["gone" if not self.location else "" if self.is_current else "not current"]
        notes += ["repeated"] * self.repeated
        who = f"  by {self.provenance.user}" if self.provenance and self.provenance.user else ""
        parts = [f"{self.label}  {self.id[:12]}{who}", arguments, *(f"({n})" for n in notes if n)]
        return "  ".join(filter(None, parts))


_Found = tuple[Version, Readable]


def lineage(resolver: Resolver, start: Parent, *, reverse: bool) -> Lineage:
    texts: dict[str, dict[Lineage, str]] = {}

    def node(parent: Parent, found: _Found | None) -> tuple[Lineage, Version | None]:
        if not found:
            return Lineage(*parent), None
        (ref, attestation, is_current), repository = found
        provenance = Provenance.parse(attestation.provenance)
        it = Lineage(ref.name, ref.key, ref.id, repository.location, is_current, provenance)
        texts.setdefault(ref.name, {})[it] = ref.text
        return it, found[0]

    def find(parent: Parent) -> _Found | None:
        return first_version(resolver.repositories, *parent)

    def sources(_: Lineage, version: Version | None) -> Iterator[tuple[Parent, _Found | None]]:
        for parent, is_sure in _parents(version) if version else ():
            if (found := find(parent)) or is_sure:
                yield parent, found

    follow = _users(resolver) if reverse else sources
    root, version = node(start, find(start))
    queue, seen = deque([(root, version)]), {(root.name, root.key, root.id)}
    while queue:
        above, version = queue.popleft()
        for branch, its_version in (node(*each) for each in follow(above, version)):
            identity = branch.name, branch.key, branch.id
            if identity != (above.name, above.key, above.id):
                above.branches.append(branch)
                branch.repeated = identity in seen
                queue.extend([] if branch.repeated else [(branch, its_version)])
                seen.add(identity)
    for named in texts.values():
        _note_arguments(named)
    for each in root.walk():  # a finished map speaks for its batches
        mapped = {branch.name for branch in each.branches}
        each.branches[:] = [
            branch
            for branch in each.branches
            if branch.branches
            or not (RefKind.of(branch.name) is RefKind.BATCH and owner_of(branch.name) in mapped)
        ]
    return root


def _note_arguments(texts: dict[Lineage, str]) -> None:
    """Give the artifacts of one name their arguments, first those in which they differ."""
    for (node, text), apart in zip(texts.items(), differing([*texts.values()]), strict=True):
        every = assignments(text)
        node.arguments = tuple(dict.fromkeys([*filter(set(every).__contains__, apart), *every]))


def _parents(version: Version) -> Iterator[tuple[Parent, bool]]:
    """Yield what a version was built from, each with whether it is sure to be an artifact."""
    provenance = Provenance.parse(version.attestation.provenance)
    recorded = provenance.parents if provenance else ()
    yield from ((parent, True) for parent in recorded)
    described = {id: tag for tag, id in _DESCRIBED.findall(version.ref.text)}
    for id in sorted(described.keys() - {parent.id for parent in recorded}):
        yield Parent("", "", id), described[id] == "artifact"


def _users(
    resolver: Resolver,
) -> Callable[[Lineage, Version | None], Iterator[tuple[Parent, _Found | None]]]:
    """Read every version in every repository, and return what finds those built from one."""
    users: dict[str, dict[Parent, _Found]] = {}
    for repository in resolver.repositories:
        for listed in repository.versions():
            ref = (version := unpinned(listed)).ref
            is_copy_of_map = RefKind.of(ref.name) is RefKind.BATCH and is_map(ref.text)
            if not is_copy_of_map and (
                RefKind.of(listed.ref.name) is RefKind.PIN or RefKind.of(ref.name).has_results
            ):
                for parent, _ in _parents(version):
                    found = users.setdefault(parent.id, {})
                    found.setdefault(Parent(ref.name, ref.key, ref.id), (version, repository))
    return lambda node, _: iter(sorted(users.get(node.id, {}).items()))
