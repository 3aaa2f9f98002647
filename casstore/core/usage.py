"""`usage` measures how many bytes the refs of each name need, and what they took to build."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from ..errors import Corrupt, Miss
from ..model.calls import CallDescription, fields_of, is_map, mark_of, superseded
from ..model.ids import ObjectId
from ..model.manifest import Manifest
from ..model.provenance import rebuild_seconds
from ..model.records import RefKind, owner_of
from ..model.refs import Ref, Version
from ..model.reports import NameUsage, Usage


def usage(
    versions: Iterable[Version], manifest_of: Callable[[Ref], Manifest], total: int, free: int
) -> Usage:
    """A function's records and batches, and a ref's pins, count towards its own name."""
    objects: dict[str, dict[ObjectId, int]] = defaultdict(dict)
    counts: Counter[str] = Counter()
    seconds: dict[str, float] = {}
    batches: list[tuple[Ref, float]] = []
    for ref, attestation, _ in (each for each in versions if each.is_current):
        name = owner_of(ref.name)
        counts[name] += name == ref.name
        with suppress(Corrupt, Miss):
            objects[name].update(manifest_of(ref).objects())
        kind, cost = RefKind.of(ref.name), rebuild_seconds(attestation)
        if cost is not None and kind is RefKind.BATCH:
            batches.append((ref, cost))
        elif cost is not None and kind is RefKind.ORDINARY and not is_map(ref.text):
            seconds[name] = seconds.get(name, 0) + cost
    # A map has the time of the batches that it supersedes. That of any other is counted with them.
    replaced = superseded(ref for ref, _ in batches)
    for ref, cost in batches:
        call = CallDescription(fields_of(ref.text))
        if mark_of(ref.key) not in replaced and (call.supersedes or not call.is_map):
            seconds[owner_of(ref.name)] = seconds.get(owner_of(ref.name), 0) + cost
    names = [NameUsage(n, counts[n], sum(objects[n].values()), seconds.get(n)) for n in counts]
    names.sort(key=lambda each: -each.size)
    referenced = {id: size for each in objects.values() for id, size in each.items()}
    return Usage(total, sum(referenced.values()), free, names)
