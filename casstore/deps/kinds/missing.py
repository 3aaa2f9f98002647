"""The fact that a path is absent, for a path that must not be stored."""

import os
import stat
import time
import unicodedata
from functools import lru_cache

from ...sources.listing import stamp
from ...sources.writers import COARSE_TICK, is_telling
from ..arguments.text import digest
from .base import ABSENT, Answers
from .files import Local


class Missing(Local):
    """No name in a folder has a certain hash: `FOLDER/#HASH`."""

    kind = "missing"

    @classmethod
    def from_folder(cls, folder: str, name: str) -> "Missing":
        return cls(os.path.join(folder or ".", _hash_of(name)))

    def answer(self, now: Answers) -> str:
        folder, hashed = os.path.split(self.path(now))
        if (found := stamp(folder)) is None or not stat.S_ISDIR(found.mode):
            return ABSENT
        # A folder that has just changed may do so again, and keep its stamp.
        is_settled = is_telling(found) and found.ctime < time.time_ns() - COARSE_TICK
        names = _hashes_in(folder, found if is_settled else now.identity)
        return "present" if hashed in names else ABSENT


def _hash_of(name: str) -> str:
    """Some filesystems take a name in any case and any normal form."""
    return digest(unicodedata.normalize("NFC", name).casefold())


@lru_cache(maxsize=8)
def _hashes_in(folder: str, version: object) -> frozenset[str]:
    return frozenset(map(_hash_of, os.listdir(folder)))
