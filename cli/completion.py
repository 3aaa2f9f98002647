"""The shell completes refs' names with this."""

from contextlib import suppress
from itertools import islice

import typer

import casstore
from casstore.model.refs import PLAIN_KEY

_SCANNED = 5000  # refs; a key press must not wait for a million


def complete_ref(context: typer.Context, incomplete: str) -> list[str]:
    """Offer names, and after `@` a name's keys. Only a mirror that the command names is asked."""
    name, at, _ = incomplete.partition("@")
    with suppress(casstore.Error, OSError):
        is_of_mirror = context.info_name != "push" and context.params.get("mirror")
        source: casstore.Mirror | casstore.Store
        if is_of_mirror:
            source = casstore.Mirror(context.params["mirror"])
        else:
            root = context.find_root().params.get("store")
            source = casstore.Store(root, mirrors=(), push_to="", readonly=True, lock_timeout=1)
        refs = islice(source.iter_refs(name, exact=bool(at)), _SCANNED)
        offers = (str(ref) if at and ref.key != PLAIN_KEY else ref.name for ref in refs)
        return [each for each in dict.fromkeys(offers) if each.isprintable()]
    return []
