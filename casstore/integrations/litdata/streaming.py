"""Read an artifact with litdata's `StreamingDataset`."""

import copy
import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import Any, Self

import litdata

import casstore

from .optimizing import INDEX


class StreamingDataset(litdata.StreamingDataset):
    """litdata's dataset, over an artifact that stays leased as long as the dataset lives.

    litdata unpacks a compressed chunk beside itself and deletes the original, so each dataset reads
    through a private view, in `cache_dir` or else the temp folder. Other options are litdata's.
    """

    def __init__(
        self,
        artifact: casstore.Artifact,
        cache_dir: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        if INDEX not in artifact:
            raise casstore.InvalidInput(
                f"artifact {artifact.id[:12]} has no {INDEX}",
                advice="pass one that `optimize` made",
            )
        self._view = _PrivateView(copy.copy(artifact), cache_dir)
        super().__init__(str(self._view.folder), **options)

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """A checkpoint names the artifact, since the view's path differs in every run."""
        return {**super().state_dict(*args, **kwargs), "input_dir_path": self._view.label}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict.get("input_dir_path") == self._view.label:
            state_dict = {**state_dict, "input_dir_path": self.input_dir.path}
        super().load_state_dict(state_dict)


class _PrivateView:
    """Copies and worker processes share the folder; the process that made it removes it."""

    def __init__(self, artifact: casstore.Artifact, parent: str | os.PathLike[str] | None) -> None:
        if parent is not None:
            os.makedirs(parent, exist_ok=True)
        home = Path(tempfile.mkdtemp(prefix="casstore-litdata-", dir=parent)).absolute()
        weakref.finalize(self, _remove, home, os.getpid())
        self.artifact = artifact
        self.folder = artifact.view(home / "view")
        self.label = f"casstore:{artifact.id}"

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
