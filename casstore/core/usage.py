"""`usage` measures how many bytes the refs of each name need."""

import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import groupby

from ..errors import Corrupt, Miss
from ..model.manifest import Manifest
from ..model.refs import Ref
from ..model.reports import NameUsage, Usage
from ..posix import disk


def usage(root: str, refs: Iterable[Ref], manifest_of: Callable[[Ref], Manifest]) -> Usage:
    """Measure a store or a shared root. Both keep their bytes under `objects/`."""
    names, referenced = [], {}
    for name, group in groupby(refs, lambda ref: ref.name):
        versions, objects = list(group), {}
        for ref in versions:
            with suppress(Corrupt, Miss):
                objects.update(manifest_of(ref).objects())
        names.append(NameUsage(name, len(versions), sum(objects.values())))
        referenced.update(objects)
    names.sort(key=lambda each: -each.size)
    free = shutil.disk_usage(root).free if os.path.isdir(root) else 0
    return Usage(disk.total_size(f"{root}/objects"), sum(referenced.values()), free, names)
