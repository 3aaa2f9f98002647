"""A generation is one state of a mirror: a tiny file that casstore never changes or deletes.

The rule that makes pruning safe without locks: a generation may name only files that its
parent names, files of an upload that is open in its parent, and files of its own write. So a
file that some generation neither names nor could still get is dead for good.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from ...errors import Corrupt, Unsupported
from ...model.attestation import is_time
from ...model.formatfile import CHUNKS, MIRROR, PACKS, check_format, format_line
from ...model.ids import object_id
from ...model.jsonvalue import compact_unsorted
from ..blobs import generation_of, is_token
from ..object_record import is_size
from .btree import Pointer, Trees, is_pointer

Tree = Literal["refs", "objects", "hooks"]

FOLDER = "generations"
MAX_BYTES = 1 << 20

_OPTIONAL = ("hooks", "writing_requires", "condemned_after", "changes", "turn")  # omitted if empty


def file_of(number: int) -> str:
    return f"{FOLDER}/{number // 1000:06}/{number:09}"


@dataclass(frozen=True)
class Generation:
    """Generations are numbered from 1. Number 0 stands for the empty mirror, and has no file."""

    number: int = 0
    time: float = 0.0
    token: str = ""
    """Each write has its own token, so a writer whose reply was lost can tell whether it won."""
    refs: Pointer | None = None
    objects: Pointer | None = None
    uploads: dict[str, list[float]] = field(default_factory=dict)
    """This maps each open upload's token to the times when it was opened and when it expires."""
    floor: int = 0
    """Generations before this one may have lost files to prune."""
    hooks: Pointer | None = None
    """In a packed mirror, this tree leads from a few of each large object's chunks to its id."""
    requires: list[str] = field(default_factory=list)
    """Whoever does not know one of these features must not use the mirror."""
    writing_requires: list[str] = field(default_factory=list)
    """Whoever does not know one of these may read the mirror, but not change it. We know none."""

    condemned_after: int = 0
    """The last commit that dropped objects followed this generation, which still names them."""
    changes: dict[str, Any] = field(default_factory=dict)
    """This repeats what the commit changed, against the loss of a node. See `salvage.py`."""
    turn: float = 0.0
    """Its writer asks to be left the next commit, for so many seconds. See `race.py`."""

    @property
    def has_recipes(self) -> bool:
        return CHUNKS in self.requires

    @property
    def is_packed(self) -> bool:
        return PACKS in self.requires

    def get(self, trees: Trees, tree: Tree, key: str) -> Any:
        return trees.get(getattr(self, tree), key)

    def items(
        self, trees: Trees, tree: Tree, prefix: str = "", **options: Any
    ) -> Iterator[tuple[str, Any]]:
        return trees.items(getattr(self, tree), prefix, **options)

    def require_writable(self, location: str) -> None:
        if self.writing_requires:
            raise Unsupported(
                f"writing to {location} requires {self.writing_requires!r:.200}",
                advice="upgrade casstore",
            )

    def may_still_name(self, token: str) -> bool:
        return token in self.uploads or generation_of(token) > self.number

    def pack(self) -> bytes:
        known = {k: v for k, v in vars(self).items() if v or k not in _OPTIONAL}
        body = compact_unsorted(json.loads(format_line(MIRROR)) | known).encode()
        return object_id(body).encode() + b"\n" + body

    @classmethod
    def parse(cls, data: bytes, where: str) -> Generation | None:
        """Read a generation's file. Return None for a wrong checksum, which a new read may cure."""
        checksum, _, body = data.partition(b"\n")
        if checksum != object_id(body).encode():
            return None
        try:
            found = json.loads(body)
        except (ValueError, RecursionError):
            found = None
        check_format(found, where)
        found = {**{name: getattr(cls(), name) for name in _OPTIONAL}, **found}
        try:
            generation = cls(**{each.name: found[each.name] for each in fields(cls)})
            if generation._is_well_formed():
                return generation
        except (KeyError, TypeError, AttributeError):
            pass
        raise Corrupt(f"{where} is malformed", advice="do not trust that mirror")

    def _is_well_formed(self) -> bool:
        return (
            is_size(self.number)
            and is_size(self.floor)
            and self.floor <= self.number
            and is_size(self.condemned_after)
            and isinstance(self.changes, dict)
            and is_time(self.time)
            and is_time(self.turn)
            and is_token(self.token)
            and all(
                root is None or is_pointer(root) for root in (self.refs, self.objects, self.hooks)
            )
            and all(
                is_token(token) and len(times) == 2 and all(map(is_time, times))
                for token, times in self.uploads.items()
            )
        )
