"""Who may have a hit write files, set a generator or ask a server: never a stranger.

A result is *vouched for* if this user has built it, a signer in `trust` has signed it, a mirror in
`vouch` has it, or a lock file names it.

The first shows by a *voucher* among its facts: a hash of the call's key and the other facts, keyed
by a secret of the user's. Those facts name each file by its hash, so they cover its bytes too. The
secret is in the user's settings folder, for nodes that share that, and in a store on the host's own
disk, for a new container on an old store.
"""

import os
import stat
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

from blake3 import blake3

from ..config.settings import user_folder
from ..core.artifact import Artifact
from ..core.resolver import Resolver
from ..deps.dependencies import Dependencies
from ..errors import Corrupt, Unavailable
from ..events import log
from ..posix import atomic, disk

_MAGIC = b"casstore secret 1\n"


class Vouchers:
    """Signs and recognises the results of one name. `lent` has the keys of a map's driver."""

    def __init__(self, resolver: Resolver, name: str, lent: Iterable[bytes] = ()) -> None:
        self._resolver, self._name, self._lent = resolver, name, list(lent)
        self._keys: list[bytes] = []

    def keys(self, *, may_create: bool) -> list[bytes]:
        """Return one for each secret. It is for this name alone, so a worker may be sent it."""
        if not self._keys:
            secrets = _secrets(self._resolver, may_create=may_create)
            self._keys = [blake3(self._name.encode(), key=each).digest() for each in secrets]
        return [*self._keys, *self._lent]

    def added_to(self, traced: Dependencies, call: bytes) -> Dependencies:
        """`call` is the start of the call's key, as an index has it."""
        if not traced.needs_vouching:
            return traced
        return traced._replace(vouchers=self._for(traced, call, may_create=True))

    def vouches_for(self, traced: Dependencies, call: bytes | None, artifact: Artifact) -> bool:
        """`artifact` is the result, or the batch that it is in."""
        ours = self._for(traced, call, may_create=False) if call and traced.vouchers else ()
        return not set(ours).isdisjoint(traced.vouchers) or self._is_trusted(artifact)

    def _for(self, traced: Dependencies, call: bytes, *, may_create: bool) -> tuple[str, ...]:
        message = call.ljust(16, b"\0") + traced._replace(vouchers=()).text.encode()
        keys = self.keys(may_create=may_create)
        return tuple(sorted({blake3(message, key=each).hexdigest(16) for each in keys}))

    def _is_trusted(self, artifact: Artifact) -> bool:
        settings, (address, id) = self._resolver.settings, artifact._origin
        for each in self._resolver.repositories if address else ():
            if each.location in settings.vouch:
                with suppress(Unavailable, Corrupt):
                    if address and (ref := each.ref(address)) and ref.id == id:
                        return True
        return bool(settings.trust and (signature := artifact.signature) and signature.signer)


def _secrets(resolver: Resolver, *, may_create: bool) -> list[bytes]:
    paths = [f"{folder}/secret"] if (folder := user_folder()) else []
    if not resolver.shared and resolver.root:
        paths.append(f"{resolver.root}/secret-{os.geteuid()}")
    found = {path: _read(path) for path in paths}
    if may_create and not all(found.values()):
        secret = next(filter(None, found.values()), None) or os.urandom(32)
        found = {path: each or _created(path, secret) for path, each in found.items()}
    return list(dict.fromkeys(filter(None, found.values())))


def _read(path: str) -> bytes | None:
    with suppress(OSError), disk.opened(path, os.O_NOFOLLOW | os.O_NONBLOCK) as fd:
        status = os.fstat(fd)
        if (
            not stat.S_ISREG(status.st_mode)
            or status.st_uid != os.geteuid()
            or status.st_mode & 0o77
        ):
            _refuse(path)
        elif len(data := os.read(fd, 100)) == len(_MAGIC) + 32 and data.startswith(_MAGIC):
            return data[len(_MAGIC) :]
    return None


@cache
def _refuse(path: str) -> None:
    log.warning("%s is not used, since it is not yours alone; delete it, or `chmod 600` it", path)


def _created(path: str, secret: bytes) -> bytes | None:
    """Of several processes, the first wins."""

    def fill(temporary: str) -> None:
        with disk.closing(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)) as fd:
            disk.write_all(fd, _MAGIC + secret)
            disk.sync(fd)

    with suppress(OSError):
        if path.endswith("/secret"):
            os.makedirs(os.path.dirname(path), exist_ok=True)
        atomic.place(path, fill, prefix=f"{path}.", if_absent=True)
    return _read(path)
