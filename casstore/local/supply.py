"""A supply goes with a commit's changes, and offers the bytes that the repository may lack."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from ..model.ids import ObjectId
from .staging import Staging


class Supply(NamedTuple):
    """A supply says where a commit finds its objects. Each repository takes the cheapest way."""

    locate: Callable[[ObjectId], str] = str
    """This returns a local file with an object's bytes, for a mirror to copy."""
    staging: Staging | None = None
    """A store renames its new objects from here. Without it, the caller has leased them all."""
    upload: str | None = None
    """This is the token of an open upload, whose workers have written to the mirror already."""
    places: Mapping[ObjectId, Sequence[object]] = {}
    """This has what those workers' receipts say of where in the mirror each object lies."""
