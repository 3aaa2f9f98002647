"""`casstore://NAME/MEMBER`: the default store and its mirrors as a read-only fsspec filesystem.

A ref is a folder of its members, and a name with slashes lies in folders of its own. Every call
looks the ref up again, so a filesystem that lives long sees an overwrite, and each build that reads
through it comes to depend on the ref. An open file keeps its version.
"""

import datetime
import errno
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, takewhile
from typing import Any, BinaryIO, NamedTuple, NoReturn

import casstore

from ._versions import require

require("fsspec", extra="remote", at_least="2025.3", below="2100")  # it numbers by the calendar

from fsspec import AbstractFileSystem  # noqa: E402

Info = dict[str, Any]

_KEY = re.compile("[0-9a-fA-F]+")
_KEPT_OPEN = 16  # artifacts
_LISTED = 5  # refs, in a message


class _Place(NamedTuple):
    """A member or a folder of an artifact. `top` is the ref as the path spells it."""

    top: str
    inside: str
    ref: casstore.Ref
    artifact: casstore.Artifact

    def exists(self) -> bool:
        if not self.inside or self.inside in self.artifact:
            return True
        first = next(self.artifact.manifest.entries_from(self.inside), None)
        return first is not None and f"{first.name}/".startswith(f"{self.inside}/")

    def info(self, inside: str) -> Info:
        name = f"{self.top}/{inside}".rstrip("/")
        if not inside or not (entry := self.artifact.manifest.resolve(inside)):
            return _folder(name) | {"mtime": self.ref.created}
        found = {"name": name, "type": "file", "size": entry.size}
        return found | {"id": entry.id, "mtime": self.ref.created}

    def children(self) -> list[Info]:
        start = f"{self.inside}/".lstrip("/")
        names = (entry.name for entry in self.artifact.manifest.entries_from(start))
        under = takewhile(lambda name: name.startswith(start), names)
        steps = dict.fromkeys(name.removeprefix(start).partition("/")[0] for name in under)
        return [self.info(start + step) for step in steps]


class FileSystem(AbstractFileSystem):
    """fsspec finds this by its entry point. It takes no options, since the settings say it all."""

    protocol = "casstore"
    cachable = False  # the default store depends on the environment and the working folder

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._store = casstore.Store()
        self._artifacts: dict[tuple[str, str], casstore.Artifact] = {}
        self._tops: set[str] = set()
        """The refs that paths have led to, as those spelt them."""

    def __casstore_describe__(self) -> None:
        """As an argument or a global it stands for nothing. What is read through it counts."""

    @classmethod
    def _strip_protocol(cls, path: Any) -> Any:
        stripped = super()._strip_protocol(path)
        return stripped.lstrip("/") if isinstance(stripped, str) else stripped

    # From a path to a ref

    def _place(self, path: str) -> _Place | None:
        """Return the one ref that has this path. Raise if several may be meant."""
        every = list(accumulate(path.split("/"), "{}/{}".format)) if path else []
        bare = list(takewhile(_is_a_name, every))
        for keyed in every[len(bare) :][:1]:
            name, _, key = keyed.partition("@")  # unless that is a part of a member's name
            if _is_a_name(name) and _KEY.fullmatch(key) and self._store.refs_named(keyed):
                return self._among([keyed], path)
        # Only a path that leads nowhere yet costs a request to the mirrors for each of its parts.
        at_hand = [each for each in bare if each in self._tops or self._is_here(each)]
        with suppress(casstore.InvalidInput):  # a mirror may have a longer name
            if place := self._among(at_hand, path):
                return place
        return self._among(self._possible(bare), path)

    def _is_here(self, name: str) -> bool:
        return any(self._store.iter_refs(name, exact=True))

    def _possible(self, names: list[str]) -> list[str]:
        """Leave out the names that go deeper into a ref than any other ref's does."""
        found: list[str] = []
        for name in names:
            is_inside_a_ref = found and (found[-1] in self._tops or self._is_here(found[-1]))
            if is_inside_a_ref and not any(self._store.iter_refs(name, mirrors=True)):
                break
            found.append(name)
        return found

    def _among(self, tops: list[str], path: str) -> _Place | None:
        places: list[_Place] = []
        several: list[casstore.Ref] = []
        for top in tops:
            if not (refs := self._store.refs_named(top)):
                continue
            self._tops.add(top)
            several = refs if len(refs) > 1 else []  # a longer name leaves no doubt about a shorter
            if not several:
                place = _Place(top, path[len(top) + 1 :], refs[0], self._opened(refs[0]))
                places += [place] * place.exists()
        if several or len(places) > 1:
            raise _ambiguous(path, [*(each.ref for each in places), *several])
        return places[0] if places else None

    def _opened(self, ref: casstore.Ref) -> casstore.Artifact:
        """Keep it open, since the manifest of an array's many chunks is long."""
        artifact = self._artifacts.get((ref.name, ref.key))
        if artifact is None or artifact.id != ref.id:
            try:
                artifact = self._store.get(ref.name, casstore.Description(ref.text))
            except casstore.Miss as miss:  # which is a `KeyError`, and would pass for a hole
                raise OSError(errno.EIO, str(miss)) from miss
            if len(self._artifacts) >= _KEPT_OPEN:
                self._artifacts.clear()
            self._artifacts[ref.name, ref.key] = artifact
        return artifact

    def _names_in(self, folder: str) -> Iterator[str]:
        """Yield what lies in a folder of names. A name with several refs is one folder for each."""
        start, refs = f"{folder}/".lstrip("/"), dict[str, list[casstore.Ref]]()
        for ref in self._store.iter_refs(start, mirrors=True):
            step, slash, _ = ref.name.removeprefix(start).partition("/")
            refs.setdefault(start + step, []).extend([] if slash else [ref])
        for name, found in refs.items():
            is_plain = len(found) < 2 or any(str(ref) == name for ref in found)
            yield from [name] if is_plain else map(str, found)

    # fsspec's interface

    def info(self, path: str, **_: Any) -> Info:
        if place := self._place(path := self._strip_protocol(path)):
            return place.info(place.inside)
        if not path or any(self._store.iter_refs(f"{path}/", mirrors=True)):
            return _folder(path)
        raise _not_found(path)

    def ls(self, path: str, detail: bool = True, **_: Any) -> list[Any]:
        if place := self._place(path := self._strip_protocol(path)):
            is_a_file = place.inside in place.artifact
            found = [place.info(place.inside)] if is_a_file else place.children()
        elif not (found := list(map(_folder, self._names_in(path)))) and path:
            raise _not_found(path)
        return found if detail else [each["name"] for each in found]

    def walk(self, path: str, *arguments: Any, **options: Any) -> Any:
        """fsspec would pass over a folder that fails, and so give a part of a dataset."""
        options.setdefault("on_error", _raise_unless_absent)
        return super().walk(path, *arguments, **options)

    def _type_of(self, path: str) -> str | None:
        """fsspec's own tests take any error for an absence, and so hide why a URL fails."""
        with suppress(FileNotFoundError):
            return str(self.info(path)["type"])
        return None

    def exists(self, path: str, **_: Any) -> bool:
        return self._type_of(path) is not None

    def isfile(self, path: str) -> bool:
        return self._type_of(path) == "file"

    def isdir(self, path: str) -> bool:
        return self._type_of(path) == "directory"

    def modified(self, path: str) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self.info(path).get("mtime", 0), datetime.UTC)

    created = modified

    def _open(self, path: str, mode: str = "rb", **_: Any) -> BinaryIO:
        if mode != "rb":
            self._refuse()
        if not (place := self._place(path := self._strip_protocol(path))):
            raise _not_found(path)
        if place.inside not in place.artifact:
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), f"casstore://{path}")
        file = place.artifact.stream(place.inside)
        vars(file)["size"] = place.info(place.inside)["size"]  # as every file of fsspec's has
        return file

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise PermissionError(
            errno.EROFS, "casstore:// is read-only; write to a folder, and then `ingest` that"
        )

    mkdir = makedirs = rmdir = _rm = rm = cp_file = mv = _refuse


def _is_a_name(text: str) -> bool:
    try:
        casstore.Description("null").address(text)
    except casstore.InvalidInput:
        return False
    return True


def _folder(name: str) -> Info:
    return {"name": name, "type": "directory", "size": 0}


def _not_found(path: str) -> FileNotFoundError:
    reason = "no ref of the default store or its mirrors has this"
    return FileNotFoundError(errno.ENOENT, reason, f"casstore://{path}")


def _raise_unless_absent(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error


def _ambiguous(path: str, refs: list[casstore.Ref]) -> casstore.InvalidInput:
    names = [f"{ref.name}@{ref.key[:8]}" for ref in refs[:_LISTED]]
    return casstore.InvalidInput(
        f"casstore://{path} could be in {len(refs)} refs",
        advice=f"begin it with one of {', '.join(names)}{', ...' * (len(refs) > _LISTED)}",
    )
