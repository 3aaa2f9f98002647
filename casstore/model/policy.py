"""A policy says what gc or prune may remove."""

from typing import NamedTuple


class Policy(NamedTuple):
    """Times are in seconds, and sizes in bytes. Only `max_size` and `older_than` remove refs."""

    keep_history: float
    """An overwritten version is kept this long. In a mirror, this is the grace time."""
    max_size: int | None = None
    older_than: float | None = None
