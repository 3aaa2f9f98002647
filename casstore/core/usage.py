"""`usage` measures how many bytes the refs of each name need."""

import os
import shutil
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress

from ..errors import Corrupt, Miss
from ..local.layout import CACHE
from ..model.ids import ObjectId
from ..model.manifest import Manifest
from ..model.records import owner_of
from ..model.refs import Ref
from ..model.reports import NameUsage, Usage
from ..posix import disk


def usage(root: str, refs: Iterable[Ref], manifest_of: Callable[[Ref], Manifest]) -> Usage:
    """Measure a store or a shared root. Both keep their bytes under `objects/`.

    A function's records and batches count towards its own name.
    """
    objects: dict[str, dict[ObjectId, int]] = defaultdict(dict)
    counts: Counter[str] = Counter()
    for ref in refs:
        name = owner_of(ref.name)
        counts[name] += name == ref.name
        with suppress(Corrupt, Miss):
            objects[name].update(manifest_of(ref).objects())
    names = [NameUsage(name, counts[name], sum(objects[name].values())) for name in counts]
    names.sort(key=lambda each: -each.size)
    referenced = {id: size for each in objects.values() for id, size in each.items()}
    free = shutil.disk_usage(root).free if os.path.isdir(root) else 0
    total = disk.total_size(f"{root}/objects") + disk.total_size(f"{root}/{CACHE}")
    return Usage(total, sum(referenced.values()), free, names)
