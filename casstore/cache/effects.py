"""Stores what a build has left behind with its result, and puts that back on a hit.

.effects/ID      the bytes of an output, or of a generator's state, under their hash
.effects/list    the effects' facts, for a lock file, which names an artifact and no facts
"""

import json
import os
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from blake3 import blake3

from ..core.artifact import Artifact
from ..core.resolver import Resolver
from ..deps import generators
from ..deps.dependencies import Dependencies
from ..deps.kinds import Answers, Dependency
from ..deps.kinds.effects import AS_IT_WAS, LINK, GeneratorAfter, Output, Pickled, Written
from ..deps.kinds.files import FOLDER
from ..deps.trace.passing import tell_of_absence
from ..deps.world.links import prefixes
from ..errors import Corrupt
from ..formats.codecs import Emit, Encoded
from ..formats.registry import Ready
from ..formats.results import PICKLED, Split
from ..local.hashing import read_pieces
from ..model.ids import ObjectId, object_id
from ..model.manifest import FILE
from ..posix import atomic, disk, foreign

PREFIX = ".effects/"
_LIST = f"{PREFIX}list"

Effects = Mapping[str, str]
"""Questions, with their answers."""


def members_for(
    traced: Dependencies, states: Mapping[str, bytes], now: Answers, *, keeps_private: bool
) -> dict[str, Ready]:
    """`states` has those of the generators, by their hashes."""
    writers: dict[str, Callable[[Emit], object]] = {}
    for question, answer in (effects := traced.effects).items():
        if isinstance(it := Dependency.of(question), Output) and (written := Written.parse(answer)):
            if keeps_private or not written.is_private:
                writers[PREFIX + written.id] = partial(_emit_file, it.path(now))
        elif (id := answer.removeprefix("#")) in states:
            writers[PREFIX + id] = partial(_emit, states[id])
    if any(answer != AS_IT_WAS for answer in effects.values()):
        writers[_LIST] = partial(_emit, json.dumps(effects, sort_keys=True).encode())
    return {name: Ready(FILE, Encoded(write, {})) for name, write in writers.items()}


def _emit(data: bytes, emit: Emit) -> None:
    emit(data)


def _emit_file(path: str, emit: Emit) -> None:
    fd = foreign.open(path, os.stat(path).st_ino)
    try:
        for piece in read_pieces(fd, 0, os.fstat(fd).st_size):
            emit(piece)
    finally:
        foreign.close(fd)


def facts_of(split: Split) -> dict[str, str]:
    return {Pickled(PICKLED).question: f"#{id}" for id in split.originals}


def pickles_in(effects: Effects) -> set[ObjectId]:
    return {ObjectId(each[1:]) for k, each in effects.items() if type(Dependency.of(k)) is Pickled}


def is_private(resolver: Resolver) -> bool:
    """Say whether no other user can reach a store's objects."""
    path = resolver.root
    while path.strip("/") and not resolver.shared:
        with suppress(OSError):
            if not os.stat(path).st_mode & 0o011:
                return True
        path = os.path.dirname(path)
    return False


def listed_in(artifact: Artifact) -> Effects:
    if _LIST not in artifact:
        return {}
    with suppress(ValueError, TypeError, AttributeError):
        listed = json.loads(artifact[_LIST]).items()
        return {
            k: each for k, each in listed if type(each) is str and Dependency.of(k).is_an_effect
        }
    raise Corrupt("a result's list of outputs cannot be read", advice="build it again")


def due(effects: Effects, now: Answers) -> Effects:
    """Return those that a hit would have to bring about."""
    return {k: each for k, each in effects.items() if not Dependency.of(k).holds(each, now)}


def obstacle(effects: Effects, artifact: Artifact) -> str | None:
    """Say why some effects cannot be brought about from a result, whoever vouches for it."""
    for question, answer in effects.items():
        if isinstance(it := Dependency.of(question), Output):
            written = Written.parse(answer)
            if not it.stays_in_its_place or not (
                written or answer == FOLDER or answer.startswith(LINK)
            ):
                return f"its output {it.subject} is malformed"
            if written and PREFIX + written.id not in artifact:
                return f"its output {it.subject} is private, and so was not kept"
        elif type(it) is Pickled:
            if f"#{getattr(artifact.manifest.find(it.subject), 'id', '')}" != answer:
                return "its pickle is not the one that was vouched for"
        elif it.subject not in generators.GENERATORS or PREFIX + answer[1:] not in artifact:
            return f"it lacks the state in which it leaves {it.subject}"
    return None


def restore_files(effects: Effects, artifact: Artifact, now: Answers) -> None:
    """Raise `OSError` or `Corrupt` if one cannot be put back. Links come last, to mislead none."""
    outputs = [
        (it, answer) for k, answer in effects.items() if isinstance(it := Dependency.of(k), Output)
    ]
    entries = [
        artifact.manifest.find(PREFIX + each.id)
        for _, answer in outputs
        if (each := Written.parse(answer))
    ]
    members = list(filter(None, entries))
    sources = dict(zip([each.name for each in members], artifact.locate(members), strict=True))
    for it, answer in sorted(outputs, key=lambda each: each[1].startswith(LINK)):
        path = it.path(now)
        now.known.pop(it.question, None)
        spelt = prefixes(now.project.absolute(it.subject))
        tell_of_absence(each for each in spelt if not os.path.lexists(each))
        os.makedirs(path if answer == FOLDER else os.path.dirname(path), exist_ok=True)
        if written := Written.parse(answer):
            path = os.path.realpath(path)  # as a writer would follow a link
            _place(path, partial(_copy, sources[PREFIX + written.id], written, path))
        elif answer != FOLDER:
            _place(path, partial(os.symlink, answer.removeprefix(LINK)))


def _place(path: str, fill: Callable[[str], object]) -> None:
    if not atomic.place(path, fill, prefix=os.path.join(os.path.dirname(path), ".casstore-")):
        raise IsADirectoryError(f"{path} is a folder")


def _copy(source: str, written: Written, path: str, temporary: str) -> None:
    """A file that is replaced keeps its permissions, and one that may not be written is not."""
    before, hasher = os.stat(path) if os.path.exists(path) else None, blake3()
    if before and not (stat.S_ISREG(before.st_mode) and os.access(path, os.W_OK)):
        raise PermissionError(f"{path} cannot be written over")
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
    with (
        disk.opened(source) as original,
        disk.closing(os.open(temporary, flags, 0o600 if before else written.mode)) as copy,
    ):
        for piece in read_pieces(original, 0, os.fstat(original).st_size):
            hasher.update(piece)
            disk.write_all(copy, piece)
        if before:
            os.fchmod(copy, stat.S_IMODE(before.st_mode) & 0o777 | written.mode & 0o111)
    if hasher.hexdigest() != written.id:
        raise Corrupt(f"the stored copy of {path} does not match its hash")


def states_in(effects: Effects, artifact: Artifact) -> dict[str, generators.State]:
    """Return the state in which to leave each generator."""
    found = {}
    for question, answer in effects.items():
        if type(it := Dependency.of(question)) is GeneratorAfter:
            data = artifact[PREFIX + answer[1:]]
            with suppress(ValueError, RecursionError):
                if isinstance(data, bytes) and object_id(data) == answer[1:]:
                    found[it.subject] = json.loads(data)
            if it.subject not in found:
                raise Corrupt(f"the stored state of {it.subject} is damaged")
    return found
