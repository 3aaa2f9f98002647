"""`File` puts the content of a file or folder into a description."""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from ..errors import InvalidInput
from ..public import public


@public
@dataclass(frozen=True, init=False)
class File(os.PathLike[str]):
    """In a description, a `File` stands for its content. Anywhere else, it is a path.

    `by="stat"` stands for the resolved path, sizes and modification times instead. It reads
    nothing, and cannot see a rewrite that puts the modification time back.
    """

    path: Path
    by: Literal["content", "stat"]

    def __init__(
        self, path: str | os.PathLike[str], by: Literal["content", "stat"] = "content"
    ) -> None:
        if by not in ("content", "stat"):
            raise InvalidInput(f"File(by={by!r}) is unknown", advice="use 'content' or 'stat'")
        if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path):
            raise InvalidInput(f"File needs a path, not {path!r:.80}")
        if "\0" in (text := os.fsdecode(path)):
            raise InvalidInput(f"the path {path!r:.80} holds a NUL", advice="leave it out")
        object.__setattr__(self, "path", absolute(text))
        object.__setattr__(self, "by", by)

    def __fspath__(self) -> str:
        return str(self.path)

    def __str__(self) -> str:
        return str(self.path)


def absolute(text: str) -> Path:
    """Do as `Path(text).absolute()` does, which would be a tenth of a hit."""
    return _path("" if text.startswith("/") else os.getcwd(), text)


_path = lru_cache(maxsize=1024)(Path)
