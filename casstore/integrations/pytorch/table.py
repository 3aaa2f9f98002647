"""A `Table` says which members hold a dataset's rows, and cuts the rows into blocks.

A *column* is the rows of its *shards*, which are array or tensor members, one after another. A
*block* is a range of rows that lies in one shard of each column, and is read in one piece.
"""

import bisect
import fnmatch
import hashlib
import itertools
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

import casstore

from .indexed import own_tensor

Shards = str | Iterable[str]
Members = Shards | Mapping[str, Shards] | None

_ORDER_BYTES = 8  # each row of a block also costs its place in the shuffled order
_NAME_THE_COLUMNS = (
    'choose the shards, as in members="tokens/*", or name the columns, as in '
    'members={"tokens": "tokens/*", "labels": "labels/*"}'
)


@dataclass(frozen=True)
class Column:
    shards: list[str]
    starts: list[int]
    """These are each shard's first row, and then the number of rows."""
    row_bytes: int

    def read(self, artifact: casstore.Artifact, rows: range) -> Any:
        """Fetch rows that lie in one shard."""
        shard = bisect.bisect_right(self.starts, rows.start) - 1
        first = self.starts[shard]
        return artifact.lazy(self.shards[shard])[rows.start - first : rows.stop - first]


class Table:
    """A table is made from the manifest alone, so it costs no request."""

    def __init__(self, artifact: casstore.Artifact, members: Members, block_bytes: int) -> None:
        self._names = list(members) if isinstance(members, Mapping) else None
        chosen = list(members.values()) if isinstance(members, Mapping) else [members]
        if not chosen:
            raise casstore.InvalidInput("`members` names no column", advice=_NAME_THE_COLUMNS)
        self._columns = [_column(artifact, _select(artifact, shards)) for shards in chosen]
        lengths = [column.starts[-1] for column in self._columns]
        if len(set(lengths)) > 1:
            found = dict(zip(self._names or (), lengths, strict=True))
            raise casstore.InvalidInput(
                f"the columns need equally many rows, but have {found}",
                advice="check that each names all of its shards and no others",
            )
        self.rows = lengths[0]
        self.blocks = _blocks(self._columns, block_bytes)
        shards = json.dumps(sorted(column.shards for column in self._columns))
        self.digest = hashlib.sha256(shards.encode()).hexdigest()[:16]

    def read(self, artifact: casstore.Artifact, rows: range) -> list[Any]:
        """Fetch each column's part of a block, or of some of its rows."""
        return [column.read(artifact, rows) for column in self._columns]

    def sample(self, parts: list[Any], row: int) -> Any:
        """Copy one row out of what `read` returned. A view would keep the whole block alive."""
        if self._names is None:
            return own_tensor(parts[0][row])
        return {name: own_tensor(part[row]) for name, part in zip(self._names, parts, strict=True)}


def _select(artifact: casstore.Artifact, shards: Shards | None) -> list[str]:
    if isinstance(shards, str) and shards in artifact:
        return [shards]
    if shards is None or isinstance(shards, str):
        names = [name for name in artifact if _has_rows(_entry(artifact, name))]
        matching = [name for name in names if shards is None or fnmatch.fnmatchcase(name, shards)]
        if not names:
            raise casstore.InvalidInput(
                f"artifact {artifact.id[:12]} has no arrays of rows",
                advice="publish the shards as numpy arrays or tensors",
            )
        if not matching:
            raise casstore.InvalidInput(
                f"no array of rows matches {shards!r}",
                advice=f"use a pattern that fits their names, such as {names[0]!r}",
            )
        return sorted(matching, key=_natural_order)
    if not isinstance(shards, Iterable) or isinstance(shards, set | frozenset):
        raise casstore.InvalidInput(
            f"shards cannot be given as a {type(shards).__name__}",
            advice="pass a pattern, or a list of names, whose order is the same in every process",
        )
    if not (names := list(shards)):
        raise casstore.InvalidInput("a list of shards is empty", advice=_NAME_THE_COLUMNS)
    return names


def _natural_order(name: str) -> tuple[list[str | int], str]:
    """Sort `shard-2` before `shard-10`."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if place % 2 else part for place, part in enumerate(parts)], name


def _entry(artifact: casstore.Artifact, name: str) -> casstore.Entry:
    if not isinstance(name, str) or not (entry := artifact.manifest.resolve(name)):
        raise casstore.InvalidInput(
            f"artifact {artifact.id[:12]} has no member {name!r}",
            advice="a list holds exact names; pass a pattern as a plain string",
        )
    return entry


def _has_rows(entry: casstore.Entry) -> bool:
    return entry.kind in ("array", "tensor") and bool(entry.attributes.get("shape"))


def _column(artifact: casstore.Artifact, shards: list[str]) -> Column:
    starts, row_bytes, first = [0], 0, None
    for name in shards:
        entry = _entry(artifact, name)
        if not _has_rows(entry):
            raise casstore.InvalidInput(
                f"member {name!r} is not an array of rows", advice="leave it out of `members`"
            )
        shard = artifact.lazy(name)
        row = f"{_tensor_dtype(name, shard.dtype)} of shape {tuple(shard.shape[1:])}"
        first = first or row
        if row != first:
            raise casstore.InvalidInput(
                f"{shards[0]!r} and {name!r} are not shards of one column: "
                f"their rows are {first} and {row}",
                advice=_NAME_THE_COLUMNS,
            )
        starts.append(starts[-1] + len(shard))
        row_bytes = shard.dtype.itemsize * int(np.prod(shard.shape[1:]))
    return Column(shards, starts, row_bytes)


def _tensor_dtype(name: str, dtype: Any) -> Any:
    if isinstance(dtype, torch.dtype):
        return dtype
    try:
        return own_tensor(np.empty(0, dtype)).dtype
    except TypeError:
        raise casstore.InvalidInput(
            f"member {name!r} holds {dtype}, which a tensor cannot",
            advice="leave it out of `members`, or store it as numbers",
        ) from None


def _blocks(columns: list[Column], block_bytes: int) -> list[range]:
    """Cut wherever a shard ends, and then evenly until no block is too large or has one row."""
    most = max(1, block_bytes // (sum(column.row_bytes for column in columns) + _ORDER_BYTES))
    edges = sorted({start for column in columns for start in column.starts})
    blocks = []
    for start, stop in itertools.pairwise(edges):
        count = -(-(stop - start) // most)
        cuts = [start + (stop - start) * n // count for n in range(count + 1)]
        blocks += [range(*pair) for pair in itertools.pairwise(cuts)]
    return blocks
