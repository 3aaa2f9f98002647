"""An object's record in the index says in which of four ways a mirror holds its bytes.

| The object is | Its record has | Written to a mirror that is |
| --- | --- | --- |
| a whole file | nothing more | of any kind |
| a whole file, with a recipe that lists its chunks | `recipe` | plain, if the object is large |
| one frame in a pack | `frame` | packed, if the object is small |
| frames in packs, which a recipe lists | `recipe`, which is `packed` | packed, if it is large |
"""

from __future__ import annotations

from typing import Any, NamedTuple

from ..model.ids import is_id
from . import blobs


def is_size(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


class Span(NamedTuple):
    """A span is a range of one of a mirror's files. Spans sort as they lie."""

    file: str
    offset: int
    length: int

    @property
    def end(self) -> int:
        return self.offset + self.length


class RecipeFile(NamedTuple):
    """This names a recipe's file, whose id is the hash of its first `head_length` bytes."""

    id: str
    token: str
    head_length: int
    length: int
    packed: bool

    @property
    def name(self) -> str:
        return blobs.file_name(self.id, self.token)


class ObjectRecord(NamedTuple):
    """`token` is that of the object's own file or of its frame's pack, where it has one."""

    token: str
    size: int
    is_manifest: bool
    frame: Span | None = None
    recipe: RecipeFile | None = None

    @property
    def is_whole(self) -> bool:
        """Say whether the object has a file of its own."""
        return not self.frame and not (self.recipe and self.recipe.packed)

    def lies_as(self, other: ObjectRecord | None) -> bool:
        """Say whether another record names the same files."""
        return other is not None and other._replace(is_manifest=self.is_manifest) == self

    @property
    def more(self) -> list[Any]:
        """These fields follow the first three in the index. A whole file alone has none."""
        if self.frame:
            return [{"frame": [blobs.id_in(self.frame.file), *self.frame[1:]]}]
        return [{"recipe": list(self.recipe)}] if self.recipe else []

    def dump(self) -> list[Any]:
        return [self.token, self.size, self.is_manifest, *self.more]

    @classmethod
    def parse(cls, value: Any, id: str) -> ObjectRecord:
        if isinstance(value, list) and len(value) >= 3:
            token, size, is_manifest, more, *_ = *value, None
            if is_id(id) and blobs.is_token(token) and is_size(size):
                more = more if isinstance(more, dict) else {}
                if "frame" in more:
                    return cls(token, size, bool(is_manifest), _frame(more["frame"], token, size))
                recipe = _recipe(more["recipe"]) if "recipe" in more else None
                return cls(token, size, bool(is_manifest), None, recipe)
        raise blobs.malformed("object")


LARGEST_FRAME = 1 << 20
"""An object of this many bytes or more is cut into chunks. A smaller one travels whole."""


def _frame(value: object, token: str, size: int) -> Span:
    match value:
        case [str(pack), int(offset), int(length)] if is_size(offset) and is_size(length):
            span = Span(blobs.file_name(pack, token), offset, length)
            fits = offset < 2**32 and 0 < length <= size + 1 <= LARGEST_FRAME
            if fits and blobs.is_pack(span.file):
                return span
    raise blobs.malformed("object")


def _recipe(value: object) -> RecipeFile:
    match value:
        case [str(id), str(token), int(head_length), int(length), bool(packed)]:
            if (
                is_id(id)
                and blobs.is_token(token)
                and is_size(length)
                and 0 < head_length <= length
            ):
                return RecipeFile(id, token, head_length, length, packed)
    raise blobs.malformed("object")
