"""A policy says what gc or prune may remove."""

from typing import NamedTuple

KEEP_HISTORY = 7 * 86400.0


class Policy(NamedTuple):
    """Times are in seconds, and sizes in bytes."""

    keep_history: float
    """An overwritten version is kept this long. In a mirror, this is the grace time."""
    max_size: int | None = None
    older_than: float | None = None
    older_code: bool = False
    """Whether the results that newer code has replaced go, whatever the size."""
    is_automatic: bool = False
    """Nobody has asked for this gc, so it takes only what a function can build again."""
    has_mirrors: bool = False
    """Whether a mirror that it does not push to may still have what a refresh has replaced."""
    overhead: int = 0
    """The bytes besides the objects' own, such as the table's, which the refs share among them."""
