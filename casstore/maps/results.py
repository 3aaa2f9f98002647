"""What a `map` returns."""

import operator
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any, TypeVar, overload

from blake3 import blake3

from ..core.artifact import Artifact
from ..core.batches.reader import Reader
from ..core.batches.table import Table
from ..core.describe import Description
from ..core.provenance.origins import Origin
from ..formats.results import sendable
from ..formats.tree import Classes
from ..model.canonical import Opaque, tagged
from ..model.credentials import Hint, is_credential
from ..model.ids import short
from ..public import public
from .concatenated import Concatenated

T = TypeVar("T", covariant=True)

_AT_ONCE = 4096  # rows


@public
@dataclass(frozen=True)
class Failure:
    """`index` is the item's position in the map, and `error` the exception's class and text."""

    index: int
    item: Any
    error: str
    traceback: str

    def __str__(self) -> str:
        return self._shown(Hint.NONE)

    def _shown(self, hint: Hint) -> str:
        """`hint` is that of the item's parameter. This text ends up in logs."""
        text = str(self.item) if isinstance(self.item, str | PurePath) else repr(self.item)
        item = "..." if is_credential(text[:4096], hint) else f"{self.item!r:.80}"
        return f"item {self.index} ({item}): {self.error}"


def id_of(table: Table) -> str:
    """Hash the items' own ids, which depend on neither the workers nor the batches."""
    return blake3(b"casstore results 1\n" + table.rows["id"].tobytes()).hexdigest()


@public
class Results(Sequence[T]):
    """A lazy, read-only sequence of a map's results, in the order of its items.

    While it exists, gc leaves them alone. It pickles by reference.
    """

    def __init__(
        self,
        table: Table,
        classes: Classes,
        artifact: Artifact | None = None,
        pickles: Collection[str] = (),
    ) -> None:
        self._reader, self._rows, self._classes = Reader(table, pickles), table.rows, classes
        self._artifact, self._id = artifact, ""
        self.built = self.reused = 0
        self.failures: list[Failure] = []

    @property
    def id(self) -> str:
        """Equal results in one order have one id."""
        self._id = self._id or id_of(self._reader.table)
        return self._id

    @property
    def description(self) -> Description | None:
        """That of its ref, for `pin` and `remove`. It has none where nothing could be written."""
        address = self._artifact._address if self._artifact is not None else None
        return address and Description(address.text)

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> "Results[T]": ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            table = self._reader.table.select(range(len(self))[index])
            return Results(table, self._classes, None, self._reader.pickles)
        if not -len(self) <= (position := operator.index(index)) < len(self):
            raise IndexError(f"there is no result {position}, among {len(self):,}")
        return self._reader.value(self._rows.item(position), self._classes)

    def __iter__(self) -> Iterator[T]:
        read, classes = self._reader.value, self._classes
        for start in range(0, len(self), _AT_ONCE):
            for row in self._rows[start : start + _AT_ONCE].tolist():
                yield read(row, classes)

    def concatenated(self, field: str | int | None = None) -> Concatenated:
        """Return the results, or one field of each, as one array that is read only as sliced."""
        return Concatenated(self, self._reader, field)

    def __repr__(self) -> str:
        counts = f"{self.built:,} built, {self.reused:,} reused, {len(self.failures):,} failed"
        return f"<Results {short(self.id)}: {len(self):,} items; {counts}>"

    def _origins(self) -> list[Origin]:
        if self._artifact is not None:
            return [self._artifact._origin]
        return list({holder._origin for holder, _ in self._reader.table.holders.values()})

    def __casstore_describe__(self) -> Opaque:
        return tagged("results", self.id)

    def __reduce__(self) -> tuple[Any, ...]:
        classes, pickles = sendable(self._classes), self._reader.pickles
        counts = {"built": self.built, "reused": self.reused}
        if self._artifact is not None:
            return Results._of_artifact, (self._artifact, classes, pickles), counts
        table = self._reader.table
        holders = list({artifact for artifact, _ in table.holders.values()})
        parts = table.rows, table.packs, table.facts, table.loose, pickles
        return Results._of_parts, (holders, classes, *parts), counts

    @staticmethod
    def _of_artifact(artifact: Artifact, classes: Classes, *pickles: Any) -> "Results[Any]":
        return Results(Table.of(artifact), classes, artifact, *pickles)

    @staticmethod
    def _of_parts(artifacts: list[Artifact], classes: Classes, *parts: Any) -> "Results[Any]":
        rows, packs, facts, loose, *pickles = parts
        holders = {e.id: (each, e) for each in artifacts for e in each.manifest.members}
        return Results(Table(rows, packs, facts, holders, loose), classes, None, *pickles)
