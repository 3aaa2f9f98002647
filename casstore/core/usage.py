"""`usage` measures how many bytes the refs of each name need, and what they took to build."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from ..errors import Corrupt, Miss
from ..model.ids import ObjectId
from ..model.manifest import Manifest
from ..model.provenance import rebuild_seconds
from ..model.records import is_map, is_pin, owner_of
from ..model.refs import Ref, Version
from ..model.reports import NameUsage, Usage


def usage(
    versions: Iterable[Version], manifest_of: Callable[[Ref], Manifest], total: int, free: int
) -> Usage:
    """A function's records and batches, and a ref's pins, count towards its own name."""
    objects: dict[str, dict[ObjectId, int]] = defaultdict(dict)
    counts: Counter[str] = Counter()
    seconds: dict[str, float] = {}
    for ref, attestation, _ in (each for each in versions if each.is_current):
        name = owner_of(ref.name)
        counts[name] += name == ref.name
        with suppress(Corrupt, Miss):
            objects[name].update(manifest_of(ref).objects())
        # A map's time is that of its batches, which are counted by themselves.
        is_repeat = is_pin(ref.name) or is_map(ref.address._replace(name=name))
        if not is_repeat and (cost := rebuild_seconds(attestation)) is not None:
            seconds[name] = seconds.get(name, 0) + cost
    names = [NameUsage(n, counts[n], sum(objects[n].values()), seconds.get(n)) for n in counts]
    names.sort(key=lambda each: -each.size)
    referenced = {id: size for each in objects.values() for id, size in each.items()}
    return Usage(total, sum(referenced.values()), free, names)
