"""A refresh builds a call again, and makes that result the one that every later look-up gets.

A call's result may be a ref of its own and an item of many batches, here and in mirrors. The ref
is overwritten. A batch cannot be, so a batch that is marked `@refreshed` outranks it. The mark
travels with a push, and a map that takes such a batch's place inherits it.
"""

import os
import time

from ..core.artifact import Artifact
from ..core.batches.items import items_of, short_key
from ..core.content import Known
from ..core.publisher import Publisher
from ..core.resolver import Resolver
from ..events import STARTED
from ..model.calls import CallDescription, fields_of
from .subject import Subject

_asked: dict[str, float] = {}
"""The variable's value, and since when it has had that."""


def since(name: str) -> float | None:
    """Return the time before which `CASSTORE_REFRESH` makes this name's results count as absent.

    That is the start of the process, so that jobs which start together refresh each call once.
    """
    names = os.environ.get("CASSTORE_REFRESH", "")
    if (began := _asked.get(names)) is None:
        began = time.time() if _asked else STARTED / 1e9
        _asked.clear()
        _asked[names] = began
    return began if names and name in map(str.strip, names.split(",")) else None


def outrank_items(resolver: Resolver, call: Subject, result: Artifact, facts: str) -> None:
    """Put a refreshed result before the call's items in batches, if it has any."""
    from ..core.batches.gathering import batch_of
    from ..core.batches.table import Table

    now, items = time.time(), items_of(resolver, call.address, call.batches_name)
    maps = {CallDescription(fields_of(it.batch.text)).shared.text: it.batch for it in items}
    table = Table.of_artifacts([(short_key(call.address.key), result, facts)])
    table.rows["built"] = now
    with Publisher(resolver, tolerant=True) as publisher:
        for batch in maps.values():
            change = batch_of(table, batch, publisher.staging("refresh"), refreshed=now)
            assert change.manifest
            publisher.add(change.address, None, Known(change.manifest))
        publisher.commit()
