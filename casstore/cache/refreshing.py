"""A refresh builds a call again, and makes that result the one that every later look-up gets.

A call's result may be a ref of its own and an item of many batches, here and in mirrors. The ref
is overwritten. A batch cannot be, so a batch that is marked `@refreshed` outranks it. The mark
travels with a push, and a map that takes such a batch's place inherits it.
"""

import time

from ..core.artifact import Artifact
from ..core.batches.items import items_of, short_key
from ..core.content import Known
from ..core.publisher import Publisher
from ..core.resolver import Resolver
from ..model.calls import CallDescription, fields_of
from .subject import Subject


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
