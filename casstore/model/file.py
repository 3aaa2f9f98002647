"""`File` puts the content of a file or folder into a description."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from ..errors import InvalidInput
from ..public import public

_URL = re.compile(r"(?!file:)([a-zA-Z][\w+.-]+)://(?:[^/]*@)?([^?]*)")
"""Its scheme, and its place without a login or a query."""


@public
@dataclass(frozen=True, init=False)
class File(os.PathLike[str]):
    """In a description, a `File` stands for its content. Anywhere else, it is a path.

    `by="stat"` stands for the resolved path, sizes and modification times instead. It reads
    nothing, and cannot see a rewrite that puts the modification time back.

    `exclude` has patterns, as in a `.gitignore`, for what to leave out of a folder. What a cached
    call reads of that still counts, as any other file that it reads does.

    A URL stands for the version of its object, or of each object under it, which the server is
    asked for. `storage_options` are fsspec's, and are no part of any key.
    """

    path: Path
    by: Literal["content", "stat"]
    url: str = field(default="", repr=False)
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False, compare=False)
    exclude: tuple[str, ...] = field(default=(), repr=False)

    def __init__(
        self,
        path: str | os.PathLike[str],
        by: Literal["content", "stat"] = "content",
        *,
        exclude: Iterable[str] = (),
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if by not in ("content", "stat"):
            raise InvalidInput(f"File(by={by!r}) is unknown", advice="use 'content' or 'stat'")
        if not isinstance(path, str | bytes | os.PathLike) or not os.fspath(path):
            raise InvalidInput(f"File needs a path, not {path!r:.80}")
        if "\0" in (text := os.fsdecode(path)):
            raise InvalidInput(f"the path {path!r:.80} holds a NUL", advice="leave it out")
        if "://" in text and (url := _URL.match(text)):
            vars(self).update(url=text, storage_options=storage_options or _options_of(path))
            vars(self).update(path=Path(f"/{url[1]}/{url[2]}"), by=by)
        elif storage_options is not None:
            raise InvalidInput(f"{text} is no URL", advice="leave out storage_options")
        else:
            vars(self).update(path=absolute(text), by=by)
        if exclude != ():
            from .exclusions import checked_patterns

            vars(self).update(exclude=checked_patterns(exclude, str(self.path)))
            if self.url and self.exclude:
                raise InvalidInput(
                    "exclude is for a folder, and not for a URL",
                    advice="pass a File for each prefix that counts",
                )

    def __fspath__(self) -> str:
        return self.url or str(self.path)

    __str__ = __fspath__


def _options_of(path: object) -> Mapping[str, Any] | None:
    return path.storage_options if isinstance(path, File) else None


def absolute(text: str) -> Path:
    """Do as `Path(text).absolute()` does, which would be a tenth of a hit."""
    return _path("" if text.startswith("/") else os.getcwd(), text)


_path = lru_cache(maxsize=1024)(Path)
