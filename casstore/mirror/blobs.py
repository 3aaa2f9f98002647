"""A mirror keeps its data in immutable files, `objects/<2 digits>/<id>.<token>`.

A file is one whole object, a node of the index, a recipe or a pack. A pack's id is random, and the
others' is a hash. The token names the write that made the file, and begins with that write's
generation. No name is ever used twice, so a pruner's delete does no harm however late it lands.
"""

import os
import re
import time
from collections import Counter
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, TypeVar

from ..errors import Corrupt
from ..model.formatfile import FORMAT_FILE
from ..model.ids import object_id
from ..posix.interrupts import interruptibly
from .backends.base import Backend

T = TypeVar("T")

REPAIR = "run `casstore mirror verify --repair`"

_TOKEN = r"[0-9]{1,18}-[0-9a-f]{16}"
_PACK = r"[0-9a-f]{16}"


class Vanished(Corrupt):
    """A file that the index names is not there. Prune may have taken it: try a newer index."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Corrupt, self.args, vars(self)  # a pickle names public classes only


def new_token(generation: int) -> str:
    return f"{generation}-{os.urandom(8).hex()}"


def is_token(text: object) -> bool:
    return isinstance(text, str) and re.fullmatch(_TOKEN, text) is not None


def generation_of(token: str) -> int:
    return int(token.partition("-")[0])


def file_name(id: str, token: str) -> str:
    return f"objects/{id[:2]}/{id}.{token}"


def new_pack(token: str) -> str:
    return file_name(os.urandom(8).hex(), token)


def is_pack(name: str) -> bool:
    return re.fullmatch(rf"objects/([0-9a-f]{{2}})/(?=\1){_PACK}\.{_TOKEN}", name) is not None


def id_in(name: str) -> str:
    return name.rpartition("/")[2].partition(".")[0]


def token_in(name: str) -> str | None:
    """Return the token in the name of one of these files, or of its temporary file."""
    pattern = rf"objects/../(?:[0-9a-f]{{64}}|{_PACK})\.(?P<token>{_TOKEN})(\.\w+\.tmp)?"
    match = re.fullmatch(pattern, name)
    return match["token"] if match else None


def is_temporary(name: str) -> bool:
    """Say whether a name outside `objects` is one of our temporary ones."""
    return re.fullmatch(r"(.*/)?[0-9a-f]{12,16}\.tmp", name) is not None


def size_of(backend: Backend, name: str) -> int:
    """Return a file's size, or -1 if there is none. A link does not count, as readers refuse it."""
    if backend.folder and os.path.islink(f"{backend.folder}/{name}"):
        return -1
    try:
        return backend.size(name)
    except FileNotFoundError:
        return -1


def read_pieces(
    backend: Backend, name: str, limit: int, *, fresh: bool = False
) -> Generator[bytes, None, None]:
    """Read a file that should hold at most `limit` bytes. A longer one is cut to `limit + 1`."""
    for piece in backend.read(name, fresh=fresh):
        yield piece[: limit + 1]
        if (limit := limit - len(piece)) < 0:
            return


def read_whole(backend: Backend, name: str, limit: int, *, fresh: bool = False) -> bytes:
    return b"".join(read_pieces(backend, name, limit, fresh=fresh))


class RereadPolicy:
    """This decides how often a bad read is repeated: damage in transit passes, but not at rest."""

    def __init__(self, backend: Backend, *, cheap: bool = True) -> None:
        self._backend = backend
        self._seen: Counter[str] = Counter()
        self._same = (2 if backend.folder else 12) if cheap else (1 if backend.folder else 3)

    def __bool__(self) -> bool:
        return bool(self._seen)

    def settled(self, outcome: str) -> bool:
        """Count a read that gave a wrong hash or "missing", and say whether to believe it."""
        self._seen[outcome] += 1
        enough = self._seen[outcome] >= (max(self._same, 3) if outcome == "missing" else self._same)
        if not enough and outcome == "missing":
            interruptibly(time.sleep, 0.005)
        if not enough and self._seen.total() < 30:
            return False
        if outcome != "missing" and not self._backend.folder:
            with suppress(FileNotFoundError):  # this raises if a login page answers for the mirror
                read_whole(self._backend, FORMAT_FILE, 4096, fresh=True)
        return True


def read_checked(backend: Backend, name: str, limit: int, check: Callable[[bytes], T | None]) -> T:
    """Read a small file that must exist, again if need be, and return what `check` makes of it."""
    rereads = RereadPolicy(backend)
    while True:
        try:
            data = read_whole(backend, name, limit, fresh=bool(rereads))
        except FileNotFoundError:
            if rereads.settled("missing"):
                raise Vanished(f"{backend.location}/{name} is missing") from None
            continue
        if (accepted := check(data)) is not None:
            return accepted
        if rereads.settled(object_id(data)):
            raise damaged(backend, name)


def damaged(backend: Backend, name: str) -> Corrupt:
    return Corrupt(f"{backend.location}/{name} is damaged", advice="run `casstore mirror verify`")


def malformed(what: str) -> Corrupt:
    return Corrupt(f"a mirror has a malformed {what}", advice="do not trust that mirror")


def read_object(backend: Backend, id: str, token: str, size: int) -> bytes:
    """Read a file of at most `size` bytes whose name has its hash."""
    return read_checked(
        backend, file_name(id, token), size, lambda data: data if object_id(data) == id else None
    )
