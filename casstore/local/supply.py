"""What goes with a commit's changes: the bytes that its repository may lack."""

from collections.abc import Callable
from typing import NamedTuple

from ..model.ids import ObjectId
from .staging import Staging


class Supply(NamedTuple):
    """Where a commit finds its objects. Each repository takes the cheapest way that it can use."""

    locate: Callable[[ObjectId], str] = str
    """Returns a local file with an object's bytes, for a mirror to copy."""
    staging: Staging | None = None
    """Holds objects for a store to rename into place. Without it, the caller has leased them."""
    upload: str | None = None
    """The token of an open upload, whose workers have written objects to the mirror already."""
