"""`ArtifactDataset` maps an artifact's arrays, and gives their rows by index."""

import copy
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

import casstore


class ArtifactDataset(torch.utils.data.Dataset):
    """Sample `i` is `{member: artifact[member][i]}`, as tensors.

    Under fork, spawn and forkserver alike, workers get a reference to the artifact and map the same
    pages. Only the rows asked for are copied, so a sample may be changed in place.
    `members` defaults to all of them; they must be arrays or tensors of one length.
    """

    def __init__(self, artifact: casstore.Artifact, members: Iterable[str] | None = None) -> None:
        self.artifact = copy.copy(artifact)  # its own lease, whatever the caller closes
        self._columns = self._map(artifact if members is None else members)
        for member, column in self._columns.items():
            if not isinstance(column, np.ndarray | torch.Tensor) or column.ndim == 0:
                raise casstore.InvalidInput(
                    f"member {member!r} is not an array of rows",
                    advice="name the arrays in `members`",
                )
        lengths = {member: len(column) for member, column in self._columns.items()}
        if len(set(lengths.values())) != 1:
            raise casstore.InvalidInput(
                f"a dataset needs arrays of one length, but got {lengths}",
                advice="name those that belong together in `members`",
            )

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {member: own_tensor(column[index]) for member, column in self._columns.items()}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_columns": list(self._columns)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._columns = self._map(state["_columns"])

    def _map(self, members: Iterable[str]) -> dict[str, Any]:
        return {member: self.artifact[member] for member in members}


def own_tensor(row: Any) -> Any:
    """Return a tensor with its own memory, since a write to one over the map would crash."""
    if isinstance(row, torch.Tensor):
        return row.clone()
    return torch.from_numpy(np.array(row, dtype=row.dtype.newbyteorder("=")))
