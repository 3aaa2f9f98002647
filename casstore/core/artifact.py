"""`Artifact` gives a caller the members of an open artifact, from whichever repository has them."""

import os
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Self, cast

from ..config.locations import text_of
from ..errors import REPAIR, Corrupt, Miss, Unavailable, Unsupported, is_handlers, storage_errors
from ..events import log
from ..formats import registry
from ..formats.tree import Classes
from ..local.objects import problem_with
from ..local.seals import CHEAP
from ..model.canonical import Opaque, tagged
from ..model.ids import short
from ..model.manifest import ARRAY, FILE, JSON, LINK, NO_OBJECT, Entry, Manifest
from ..model.names import several
from ..model.refs import Address, Version
from ..model.units import first_few
from ..posix.interrupts import uninterrupted, uninterrupted_methods
from ..public import public
from .provenance import origins, recorder
from .repository import OpenArtifact, Readable, require_hashes
from .resolver import Resolver

if TYPE_CHECKING:
    from ..model.provenance import Provenance
    from .lazy import LazyArray
    from .parts import Parts
    from .provenance.lineage import Lineage
    from .trust import Signature

_PICKLED_DESCRIPTION = 256  # characters; a longer one is looked up again on arrival
_MAPS = 4096
_SMALL = 1 << 16  # bytes


@public
@uninterrupted_methods
class Artifact(Mapping[str, Any]):
    """An artifact is a read-only mapping from member names to arrays, JSON values and bytes.

    While it is open, gc leaves it alone. Arrays stay valid for as long as they exist; paths,
    once it is closed, only while a ref keeps them. It pickles by reference.
    """

    _found: tuple[Version, Readable] | None = None

    def __init__(
        self,
        resolver: Resolver,
        opened: OpenArtifact,
        address: Address | None = None,
        stored_as: origins.Origin | None = None,
    ) -> None:
        """An item of a map has no ref of its own, and is `stored_as` a part of its batch."""
        self._resolver = resolver
        self._opened = opened
        self._address = address
        self._also_open: list[object] = []  # copies and leases, which close when they are dropped
        self._paths: dict[str, str] = {}
        self._arrays: dict[str, Any] = {}
        self._path_of = None if resolver.rehash else opened.path_of
        self._origin: origins.Origin = stored_as or (address, opened.manifest.id)

    @property
    def id(self) -> str:
        """The id has 64 hex digits. Equal members and meta give equal ids."""
        return self._opened.manifest.id

    @property
    def name(self) -> str | None:
        """This is the name of the ref that the artifact was opened through, if there was one."""
        return self._address.name if self._address else None

    @property
    def key(self) -> str | None:
        return self._address.key if self._address else None

    @property
    def description(self) -> Any:
        return self._address.description if self._address else None

    @property
    def meta(self) -> Any:
        return self.manifest.meta

    @property
    def manifest(self) -> Manifest:
        """The manifest's `entries` give each member's kind, size and hash. Do not change them."""
        return self._opened.manifest

    @property
    def provenance(self) -> "Provenance | None":
        """This says how it was made, or is None if that was not recorded or cannot be trusted."""
        from ..model.provenance import Provenance

        if not (found := self._version()):
            return None
        if self._resolver.is_checked(found[1]) and not ((seal := self.signature) and seal.signer):
            return None
        return Provenance.parse(found[0].attestation.provenance)

    @property
    def signature(self) -> "Signature | None":
        from .trust import signature_of

        found = self._version()
        return found and signature_of(*found[0][:2], self._resolver.settings.trust)

    def lineage(self, *, reverse: bool = False) -> "Lineage":
        """What it was built from, or with `reverse` all that was built from it, as a tree."""
        from ..model.provenance import Parent
        from .provenance.lineage import lineage

        address, id = self._origin
        with storage_errors(f"follow the lineage of {short(id)}"):
            start = Parent(*(address.identity if address else ("", "")), id)
            return lineage(self._resolver, start, reverse=reverse)

    @uninterrupted
    def _version(self) -> tuple[Version, Readable] | None:
        from .versions import first_version

        if self._found is None:
            (address, id), ours = self._origin, self._opened.repository
            others = [
                each for each in self._resolver.repositories if each.location != ours.location
            ]
            with storage_errors(f"read the provenance of {short(id)}"):
                name, key = address.identity if address else ("", "")
                self._found = first_version([ours, *others], name, key, id)
        return self._found

    def _origins(self) -> list[origins.Origin]:
        return [self._origin]

    def _note_use(self) -> None:
        """Tell the build that this thread is running, if there is one, that it reads this."""
        if build := recorder.current.get():
            build.read(self._origin)

    def __getitem__(self, member: str) -> Any:
        self._note_use()
        if not isinstance(member, str) or (array := self._arrays.get(member)) is None:
            entry = self._entry(member)
            if entry.kind != ARRAY:
                return self._read(entry, self._decode)
            # A process has some 65,000 maps, which the arrays of one artifact must not use up.
            if entry.size <= _SMALL and self._opened.manifest.count > _MAPS:
                return self._read(entry, registry.read_into_memory)
            if self._opened.remote and self._opened.remote.is_bounded:
                return self._read(entry, registry.decode)  # if it were kept, so would its file be
            if len(self._arrays) >= _MAPS:
                self._arrays.clear()
            array = self._arrays[member] = self._read(entry, registry.decode)
        return array.view()  # so that one caller's `.shape = ...` is not another's

    def _decode(self, entry: Entry, path: str, classes: Classes | None = None) -> Any:
        """Read a member. A copy that is read whole anyway is hashed, however large it is."""
        if not self._path_of and entry.size > CHEAP and entry.kind in (FILE, JSON):
            _require_intact(entry, path)
        return registry.decode(entry, path, classes)

    def _read(self, entry: Entry, decode: Callable[[Entry, str], Any]) -> Any:
        if self._opened.remote and (lent := self._read_lent(entry, decode)):
            (value,) = lent
        else:
            try:
                value = decode(entry, self._locate_one(entry))
            except OSError as error:
                if is_handlers(error):
                    raise
                with storage_errors(f"read {entry.name!r}"):
                    value = decode(entry, self._relocate(entry))
        origins.mark(value, self._origin)
        return value

    @uninterrupted
    def _read_lent(self, entry: Entry, decode: Callable[[Entry, str], Any]) -> list[Any]:
        """Read a member from a bounded cache, which may evict it once the value is dropped.

        Return the value in a list, or nothing if the member is to be read in the usual way.
        """
        assert self._opened.remote
        with storage_errors(f"read {entry.name!r}"):
            try:
                loan = None if entry.id in self._paths else self._opened.remote.lend(entry)
            except (Corrupt, Unavailable) as error:
                self._fall_through([entry], error)
                return []
            if not loan:
                return []
            path, lease = loan
            if self._resolver.rehash:
                require_hashes([entry], [path])
            value = decode(entry, path)
        with suppress(TypeError):  # bytes, a list or a dict, which need the file no longer
            weakref.finalize(value, lease.release).atexit = False
        return [value]

    def _with_classes(
        self, member: str, classes: Classes | None, pickles: Collection[str] = ()
    ) -> Any:
        """Read a member of a cached function's result, which may hold instances of `classes`.

        `pickles` has the ids of the objects that may be unpickled.
        """
        entry = self._entry(member)
        if not registry.can_decode(entry.kind):
            raise Unsupported(
                f"the result holds a {entry.kind}", advice="register its codec in this process too"
            )
        if (data := getattr(self._opened, "objects", {}).get(entry.id)) is not None:  # `InMemory`
            value = registry.decode_bytes(entry, memoryview(data), classes, pickles)
            origins.mark(value, self._origin)
            return value
        if entry.id in pickles:
            return self._read(entry, partial(self._unpickle, classes=classes or {}))
        return self._read(entry, partial(self._decode, classes=classes))

    def _unpickle(self, entry: Entry, path: str, classes: Classes) -> Any:
        root = self._resolver.root
        is_private = path.startswith(f"{root}/objects/") and not self._resolver.shared
        for each in map(os.stat, (root, path) if is_private else ()):
            is_private &= each.st_uid == os.geteuid() and not each.st_mode & 0o022
        parts = registry.unpickle(entry, path, classes, is_private=is_private)
        for each in parts if type(parts) is list else ():
            origins.mark(each, self._origin)
        return parts

    @property
    def result(self) -> Any:
        """What a cached function returned, with a `Record` for each instance; otherwise None."""
        from ..formats import results

        return results.join(self.manifest.result, self.__getitem__, None)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.manifest.entries if self.manifest.resolve(name))

    def __len__(self) -> int:
        return self.manifest.count

    def __bool__(self) -> bool:
        return any(self.manifest.resolve(entry.name) for entry in self.manifest.entries_from(""))

    def __contains__(self, member: object) -> bool:
        return isinstance(member, str) and self.manifest.resolve(member) is not None

    def path(self, member: str) -> Path:
        """Return the path of a member's read-only file, or of a folder's place in the view."""
        if member not in self and self._is_folder(member):
            return self.view() / member
        entry = self._entry(member)
        with storage_errors(f"read {member!r}"):
            path = self._locate_one(entry)
            return Path(path if os.path.exists(path) else self._relocate(entry))

    def open(self, member: str) -> BinaryIO:
        entry = self._entry(member)
        with storage_errors(f"read {member!r}"):
            file: BinaryIO = self._read(entry, lambda _, path: open(path, "rb"))  # noqa: SIM115
            return file

    def stream(self, member: str) -> BinaryIO:
        """Return a seekable binary file. From a remote mirror, it fetches only what is read."""
        from .stream import Stream

        entry = self._entry(member)
        if not self._opened.remote:
            return self.open(member)
        return cast(BinaryIO, Stream(self._parts(entry), entry))

    def lazy(self, member: str) -> "LazyArray":
        """Return an array or a tensor whose rows are read, or fetched, when they are indexed."""
        from .lazy import LazyArray

        entry = self._entry(member)
        return LazyArray(self._parts(entry), entry, (methodcaller("lazy", member), (self,)))

    def _parts(self, entry: Entry) -> "Parts":
        from .parts import Parts

        return Parts(self._resolver, self._opened, entry, partial(self.open, entry.name))

    def checkout(self, folder: str | os.PathLike[str]) -> Path:
        """Copy everything into a new or empty folder, which appears whole or not at all."""
        from .checkout import checkout

        with storage_errors(f"check out to {folder}"):
            checkout(self.manifest, self.locate, text_of(folder, "a folder"))
        return Path(os.fsdecode(folder))

    def view(self, folder: str | os.PathLike[str] | None = None) -> Path:
        """Return a folder of links under the members' names, for tools that want one.

        By default it lives in the user's own store, and is collected with the artifact.
        """
        from .checkout import view_at, view_in

        with storage_errors(f"make a view of {short(self.id)}"):
            if folder is not None:
                view_at(self.manifest, self.locate, text_of(folder, "a folder"))
                return Path(os.fsdecode(folder))
            workspace = self._resolver.workspace()
            self._also_open.append(workspace.leases.on_artifact(self.id))
            return Path(view_in(self.manifest, self.locate, workspace))

    def locate(self, entries: Sequence[Entry]) -> list[str]:
        """Return the paths of several members at once, so a mirror can fetch them in parallel."""
        entries = several(entries, "entries of the artifact's manifest", Entry)
        self._note_use()
        if unknown := [entry for entry in entries if entry.id not in self._paths]:
            with storage_errors("read a member"):
                try:
                    self._learn(self._opened, unknown)
                except (Corrupt, Unavailable, FileNotFoundError) as error:
                    self._fall_through(unknown, error)
        return [self._paths[entry.id] for entry in entries]

    def _locate_one(self, entry: Entry) -> str:
        return self._path_of(entry.id) if self._path_of else self.locate([entry])[0]

    def other_copies(self, entry: Entry) -> Iterator[str]:
        """Yield a member's paths in the other repositories, for a caller who found it damaged."""
        for copy in self._resolver.copies(self._opened):
            with suppress(Corrupt, Unavailable):
                yield copy.locate([entry])[0]

    def _learn(self, opened: OpenArtifact, entries: Sequence[Entry]) -> None:
        paths = opened.locate(entries)
        if self._resolver.rehash:
            require_hashes(entries, paths)
        self._paths.update(zip([entry.id for entry in entries], paths, strict=True))

    def _fall_through(self, entries: Sequence[Entry], error: Exception) -> None:
        for copy in self._resolver.copies(self._opened):
            try:
                self._learn(copy, entries)
            except (Corrupt, Unavailable, FileNotFoundError):
                continue
            log.warning("using %s instead: %s", copy.repository.location, error)
            self._also_open.append(copy)
            return
        raise self._lost(entries[0]) if isinstance(error, FileNotFoundError) else error

    @uninterrupted
    def _relocate(self, entry: Entry) -> str:
        """Locate a member again after its file failed. A mirror may have it under another name."""
        self._paths.pop(entry.id, None)
        if not os.path.exists(self.locate([entry])[0]):
            self._fall_through([entry], self._lost(entry))
        return self._paths[entry.id]

    def _lost(self, entry: Entry) -> Corrupt:
        return Corrupt(
            f"the member {entry.name!r} of {short(self.id)} is gone: it was deleted, or collected "
            "after the artifact was closed",
            advice="get the artifact again",
        )

    def _entry(self, member: str) -> Entry:
        self._note_use()
        if isinstance(member, str) and (entry := self._opened.manifest.resolve(member)):
            return entry
        if (link := self.manifest.find(str(member))) and link.kind == LINK:
            raise Miss(
                f"{member!r} is a link to {link.attributes['target']!r}, which is no member",
                advice=f"if that is a folder, use path({member!r})",
            )
        if self._is_folder(member):
            raise Miss(
                f"{member!r} is a folder", advice=f"use path({member!r}), or name a file in it"
            )
        entries = self.manifest.entries_from("")
        names = (entry.name for entry in entries if entry.id != NO_OBJECT or entry.name in self)
        listed = first_few([*map(repr, islice(names, 9))], 8)
        raise Miss(
            f"{self._address or short(self.id)} has no member {member!r}; it has {listed or 'none'}"
        )

    def _is_folder(self, member: str) -> bool:
        first = next(self.manifest.entries_from(str(member)), None)
        return first is not None and f"{first.name}/".startswith(f"{member}/")

    def close(self) -> None:
        """Let gc remove the artifact once no ref needs it. Dropping the object does the same."""
        self._opened.close()
        self._also_open.clear()
        self._arrays.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __eq__(self, other: object) -> bool:
        return self.id == other.id if isinstance(other, Artifact) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        ref = f" {self._address}" if self._address else ""
        return f"<Artifact{ref} {short(self.id)}, {len(self)} members>"

    def _repr_html_(self) -> str:
        from ..model.display import artifact_html

        return artifact_html(repr(self), self._address, self.manifest)

    def __reduce__(self) -> tuple[Any, ...]:
        function, arguments = self._resolver.reopen
        address = self._address
        is_long = address and len(address.text) > _PICKLED_DESCRIPTION
        ref = address and (address.identity if is_long else tuple(address))
        return function, (*arguments, self.id, ref)

    def __casstore_describe__(self) -> Opaque:
        return tagged("artifact", self.id)


@uninterrupted
def _require_intact(entry: Entry, path: str) -> None:
    if problem := problem_with(path, entry.id, entry.size, cheap=entry.size):
        raise Corrupt(f"the member {entry.name!r} {problem} ({path})", advice=REPAIR)
