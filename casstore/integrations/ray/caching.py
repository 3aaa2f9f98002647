"""Run a Ray Data pipeline once for each description."""

import contextlib
from collections.abc import Callable
from typing import Any

import casstore

from .reading import read_dataset
from .writing import write_dataset


def cached_dataset(
    store: casstore.Store, name: str, description: Any, make: Callable[[], Any], **options: Any
) -> Any:
    """The dataset for (name, description). Only a miss calls `make()` and runs its pipeline.

    The workers write to `store.push_to`, and the result reads from there, hit or miss. If two jobs
    miss at once, both run, and both get the first to commit. `options` go to `write_dataset`.
    """
    description = casstore.describe(description)  # as it is now, whatever `make` does to it
    with contextlib.suppress(casstore.Miss):
        return read_dataset(store, name, description)
    if store.push_to is None:
        raise casstore.InvalidInput(
            f"{name} is not cached, and the store has no mirror for Ray's workers to write to",
            advice="open it with push_to= a shared folder or an s3:// URL",
        )
    dataset = make()
    try:
        mirror = casstore.Mirror(
            store.push_to, sign_with=store.sign_with or "", provenance=store.provenance
        )
        write_dataset(dataset, mirror, name, description, **options)
    except casstore.Conflict as conflict:
        if conflict.current is None:  # no rival has won: the upload has expired
            raise
    return read_dataset(store, name, description)
