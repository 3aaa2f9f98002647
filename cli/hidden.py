"""A ref in the store hides the same ref in a mirror, even if that has moved on since."""

from contextlib import suppress

from casstore import Corrupt, Store, Unavailable
from casstore.errors import storage_errors
from casstore.model.records import listed
from casstore.model.units import format_time

from .output import warn


def warn_of_hidden(store: Store, prefix: str, key: str | None = None) -> None:
    """With `key`, `prefix` is the whole name."""
    home = store._resolver.home
    for mirror in store._resolver.mirrors:
        with suppress(Unavailable, Corrupt), storage_errors(f"list {mirror.location}"):
            for theirs in listed(mirror.refs(prefix, exact=bool(key)), prefix):
                ours = home.ref(theirs.address) if key in (None, theirs.key) else None
                if ours and ours.id != theirs.id:
                    warn(
                        f"{ours} is {ours.id[:12]} here, which hides {theirs.id[:12]} of "
                        f"{format_time(theirs.created)} in {mirror.location}; "
                        "`pull --overwrite` takes that"
                    )
