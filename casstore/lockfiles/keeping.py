"""`pull` and `pin` keep the versions that a lock file names in the home, whatever their refs do."""

import json
from dataclasses import replace

from ..core.artifact import Artifact
from ..core.content import Copy
from ..core.publisher import Publisher
from ..core.repository import Repository
from ..core.resolver import Resolver, trust_for
from ..core.versions import first_version, pin_address
from ..errors import Miss
from ..local.staging import Supply
from ..model.attestation import NOTHING
from ..model.ids import Key, ObjectId, short
from ..model.records import pins_of
from ..model.refs import NO_DESCRIPTION, Change, key_of, label
from ..model.reports import Transfer
from ..model.units import first_few
from . import lockfile


def versions_in(lock: str) -> tuple[list[tuple[str, Key, ObjectId]], str]:
    """Return a lock file's versions, and the holder of their pins, which depends on them alone."""
    versions = sorted({entry.stored for entry in lockfile.read(lock)})
    return versions, key_of(json.dumps(versions))


def keep_locked(resolver: Resolver, lock: str, *, pin: bool, overwrite: bool = False) -> Transfer:
    """Keep all of them or none. Without `pin`, only one that cannot have its ref gets a pin."""
    home, store, artifacts, gone = resolver.alone(), resolver.workspace(), {}, []
    wanted, holder = versions_in(lock)
    for name, key, id in wanted:
        try:
            artifacts[name, key, id] = Artifact(resolver, resolver.open_id(id))
        except Miss:
            gone.append(f"{label(name, key)} ({short(id)})")
    if gone:
        raise Miss(f"nothing was kept, as these versions in {lock} are gone: {first_few(gone, 20)}")
    lacking: dict[ObjectId, int] = {}
    moved, taken, trust = 0, set(), trust_for(resolver.settings, resolver.workspace)
    with Publisher(home) as publisher:
        for (name, key, id), artifact in artifacts.items():
            version, source = first_version(resolver.repositories, name, key, id) or (None, None)
            text = version.ref.text if version else NO_DESCRIPTION
            address = pin_address(name, key, id, holder, text)
            if version and version.ref.key == key and not pin and (name, key) not in taken:
                own = version.ref.address._replace(name=name)
                if not (current := home.home.ref(own)) or current.id == id or overwrite:
                    address = own
                    taken.add((name, key))
            moved += not (current := home.home.ref(address)) or current.id != id
            members = artifact.manifest.members
            lacking |= {e.id: e.size for e in members if not store.objects.can_reuse(e.id, e.size)}
            attestation = version.attestation if version else NOTHING
            if trust and version and source and resolver.is_checked(source):
                # At home nothing is checked again, and a later push would sign it.
                doubt = trust.objection(replace(version.ref, name=name), attestation)
                attestation = NOTHING if doubt else attestation
            publisher.add(address, None, Copy(artifact), overwrite=True, attestation=attestation)
        publisher.commit()
    return Transfer(moved, len(artifacts) - moved, len(lacking), sum(lacking.values()))


def unpin_locked(repository: Repository, lock: str) -> None:
    versions, holder = versions_in(lock)
    names = {pins_of(*version, holder) for version in versions}
    pins = [pin for name in sorted(names) for pin in repository.refs(name, exact=True)]
    if pins:
        repository.require_writable("unpin")
        repository.commit([Change(pin.address, None) for pin in pins], Supply())
    elif any(pin for version in versions for pin in repository.refs(pins_of(*version))):
        raise Miss(
            f"nothing was unpinned: the versions in {lock} are pinned, but not by this lock file",
            advice="if it was edited or recorded again, unpin the file as it was when pinned",
        )
