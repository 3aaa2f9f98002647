"""Members that are large enough to be cut into chunks, and what a test asks about their places."""

import functools

import numpy as np

from casstore.mirror.index import Index
from casstore.mirror.presence import spans_of

MiB = 1 << 20


@functools.cache
def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


@functools.cache
def tokens(count=1_500_000):
    return np.random.default_rng(0).zipf(1.2, count) % 50_000


def offsets(lengths):
    return np.cumsum(lengths, dtype=np.int64)


def spans(url, artifact, member):
    """Return the ranges of the mirror's files that a member needs, with its recipe's last."""
    index, id = Index(str(url)), artifact.manifest.entries[member].id
    record = index.object(index.head(), id)
    found = spans_of(index.backend, id, record)
    return sorted(found, key=lambda s: (bool(record.recipe) and s.file == record.recipe.name, s))


def stored(url):
    return sum(file.size for file in Index(str(url)).backend.list("objects"))
