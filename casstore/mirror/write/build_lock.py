"""An expiring build lock in a mirror, so that of many hosts one builds.

A lock is a small file that its holder keeps rewriting. It is only advice: if it is lost or
broken, two hosts build, and the commit still picks one winner for both.
"""

from __future__ import annotations

import errno
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ...errors import Error, Timeout
from ...events import log
from ...model.ids import object_id
from ...model.refs import Address
from ...posix import threads
from ...posix.backoff import Backoff
from .. import blobs
from ..backends.base import Backend
from ..index.ref_record import ref_key

FOLDER = "claims"

_CLOCK_SKEW = 60.0


def read_lock(backend: Backend, name: str) -> tuple[bytes, str, float] | None:
    """Its bytes, its holder and its expiry. Garbage is a lock that has expired."""
    try:
        data = blobs.read_whole(backend, name, 4096, fresh=True)
    except FileNotFoundError:
        return None
    try:
        fields = json.loads(data)
        return data, ascii(fields["holder"])[1:-1][:200], float(fields["expires"])
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        return data, "an unknown host", 0.0


class _BuildLock:
    def __init__(self, backend: Backend, address: Address, lifetime: float) -> None:
        self._backend, self._address, self._lifetime = backend, address, lifetime
        self._name = f"{FOLDER}/{object_id(ref_key(address).encode())}"
        self._holder = f"pid {os.getpid()} on {os.uname().nodename}"
        self._nonce = os.urandom(8).hex()
        self._takeover: str | None = None
        self._written = False

    def _body(self) -> bytes:
        self._written = True  # from here on, whatever becomes of the request
        fields = {
            "holder": self._holder,
            "nonce": self._nonce,
            "expires": time.time() + self._lifetime,
        }
        return json.dumps(fields).encode()

    def _is_ours(self, name: str) -> bool:
        lock = read_lock(self._backend, name)
        return lock is not None and self._nonce.encode() in lock[0]

    def _create(self, name: str) -> bool:
        return self._backend.write(name, self._body(), if_absent=True) or self._is_ours(name)

    def acquire(self, is_built: Callable[[], bool], timeout: float | None) -> bool:
        """Return True with the lock, or False when there is no need for it any more."""
        backoff = Backoff(0.02, min(self._lifetime / 10, 2.0))
        last, since, told = b"", 0.0, ""
        while not is_built():
            now = backoff.waited
            if (lock := read_lock(self._backend, self._name)) is None:
                # An abandoned request could create the file after `release` has looked for it.
                if threads.to_the_end(self._create, self._name):
                    return True
            else:
                data, holder, expires = lock
                since, last = since if data == last else now, data
                # Mostly by our own clock: a lock that nobody has renewed for its lifetime.
                if now - since > self._lifetime or time.time() > expires + _CLOCK_SKEW:
                    if self._take_over(data) or now - since > 3 * self._lifetime:
                        self._backend.write(self._name, self._body())
                        return True
                elif holder != told:
                    told = holder
                    if timeout != 0:
                        log.warning("waiting for %s, which is building %s", holder, self._address)
            if timeout is not None and now >= timeout:
                raise Timeout(
                    errno.ETIMEDOUT,
                    f"gave up on {told or 'another host'}, which is building {self._address}",
                    advice="wait longer",
                )
            backoff.pause()
        return False

    def _take_over(self, stale: bytes) -> bool:
        """Of all who saw this lock go stale, one creates the file that is named after it."""
        self._takeover = f"{self._name}.{object_id(stale)[:16]}"
        return self._create(self._takeover)

    def renew_until(self, stop: threading.Event) -> None:
        while not stop.wait(self._lifetime / 4):
            with suppress(Error, OSError):
                if self._is_ours(self._name) or not read_lock(self._backend, self._name):
                    self._backend.write(self._name, self._body())

    def release(self) -> None:
        with suppress(Error, OSError):
            for name in filter(None, [self._name, self._takeover]):
                if self._written and self._is_ours(name):
                    self._backend.delete(name)


@contextmanager
def held(
    backend: Backend,
    address: Address,
    is_built: Callable[[], bool],
    lifetime: float,
    timeout: float | None,
) -> Iterator[None]:
    """Hold the lock on building a ref, unless the ref appears while this waits for it."""
    lock, pid = _BuildLock(backend, address, max(lifetime, 0.1)), os.getpid()
    stop, renewer = threading.Event(), None
    try:
        if lock.acquire(is_built, timeout):
            renewer = threads.start("renew", lambda: lock.renew_until(stop))
        yield
    finally:
        if os.getpid() == pid:
            stop.set()
            if renewer:
                renewer.join()
            threads.to_the_end(_BuildLock.release, lock)
