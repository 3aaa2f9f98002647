"""These functions find the versions of a ref: current, overwritten, or kept by a pin."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from ..errors import Corrupt, Unavailable
from ..model.records import RefKind, owner_of, pins_of
from ..model.refs import PLAIN_KEY, Address, Version, key_of
from .repository import Readable


def pin_address(name: str, key: str, id: str, holder: str, text: str) -> Address:
    """A pin is a hidden ref to the version's artifact, which gc and prune keep like any other.

    It has the version's description, if that is still known, and its attestation. Each holder
    has a pin of its own, so that releasing one run leaves another that shares a version whole.
    """
    return Address(pins_of(name, key, id, holder), key_of(text), text)


def unpinned(version: Version) -> Version:
    """Return the version that a pin stands for, and any other as it is."""
    if RefKind.of((ref := version.ref).name) is not RefKind.PIN:
        return version
    return Version(replace(ref, name=owner_of(ref.name), pinned=True), version.attestation, False)


def log_of(repository: Readable, name: str, key: str) -> list[Version]:
    """Return a ref's versions, newest first, and then those that only a pin still knows."""
    pins = {each.ref.id: unpinned(each) for each in repository.versions(pins_of(name, key))}
    listed = [
        each._replace(ref=replace(each.ref, pinned=True)) if each.ref.id in pins else each
        for each in repository.versions(name, key)
    ]
    return listed + [pin for id, pin in pins.items() if all(id != v.ref.id for v in listed)]


def version_in(repository: Readable, name: str, key: str, id: str) -> Version | None:
    """Return the newest version of a ref that has this id."""

    def candidates() -> Iterator[Version]:
        yield from repository.versions(name, key) if name else ()
        yield from repository.versions(pins_of(name, key, id) if name else "")

    return next((unpinned(each) for each in candidates() if each.ref.id == id), None)


def first_version(
    repositories: Iterable[Readable], name: str, key: str, id: str
) -> tuple[Version, Readable] | None:
    """Find a version, and prefer a copy that has an attestation. With no name, any ref will do."""
    bare = None
    for repository in repositories:
        with suppress(Unavailable, Corrupt):
            if version := version_in(repository, name, key or PLAIN_KEY, id):
                if any(version.attestation):
                    return version, repository
                bare = bare or (version, repository)
    return bare
