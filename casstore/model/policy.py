"""What a collection may remove."""

from typing import NamedTuple


class Policy(NamedTuple):
    """Times are in seconds, and sizes in bytes. Only `max_size` and `older_than` remove refs."""

    keep_history: float
    """How long an overwritten version is kept. In a mirror, this is the grace time."""
    max_size: int | None = None
    older_than: float | None = None
