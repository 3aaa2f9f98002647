"""A `PrivateView` is the folder that litdata takes for its dataset. It holds no chunks."""

import contextlib
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Self

import casstore

from .optimizing import INDEX


class PrivateView:
    """Copies and worker processes share the folder; the process that made it removes it."""

    _has_keys = False

    def __init__(self, artifact: casstore.Artifact, parent: str | os.PathLike[str] | None) -> None:
        if parent is not None:
            os.makedirs(parent, exist_ok=True)
        home = Path(tempfile.mkdtemp(prefix="casstore-litdata-", dir=parent)).absolute()
        weakref.finalize(self, _remove, home, os.getpid())
        self.artifact = artifact
        self.folder = home / "view"
        self.label = f"casstore:{artifact.id}"
        self._link(INDEX)

    def link_keys(self) -> None:
        """Fetch the files in which litdata looks up a sample's key, if there are any."""
        if not self._has_keys:
            for member in self.artifact:
                if member == "keys.parquet" or member.startswith("keys/"):
                    self._link(member)
            self._has_keys = True

    def _link(self, member: str) -> None:
        link, target = self.folder / member, self.artifact.path(member)
        for folder in reversed(link.parents[: member.count("/") + 1]):
            folder.mkdir(exist_ok=True)
        with contextlib.suppress(FileExistsError):  # another worker was first
            link.symlink_to(target)

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
