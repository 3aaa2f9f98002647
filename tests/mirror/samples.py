"""Members that are large enough to be cut into chunks, and what a test asks about their places."""

import functools

import numpy as np

from casstore.mirror import blobs
from casstore.mirror.index import Index
from casstore.mirror.index.generation import Generation
from casstore.mirror.presence import spans_of
from casstore.model.formatfile import FORMAT_FILE, MIRROR, format_line

MiB = 1 << 20


@functools.cache
def noise(size, seed=0):
    return np.random.default_rng(seed).bytes(size)


@functools.cache
def tokens(count=1_500_000):
    return np.random.default_rng(0).zipf(1.2, count) % 50_000


def offsets(lengths):
    return np.cumsum(lengths, dtype=np.int64)


def make_unchunked(url):
    """Make a mirror in the oldest layout, which has whole files and no lists of chunks."""
    index = Index(str(url), may_be_new=True)
    index.backend.write(FORMAT_FILE, format_line(MIRROR))
    index.heads.add(Generation(1, 0.0, blobs.new_token(1)))


def spans(url, artifact, member):
    """Return the ranges of the mirror's files that a member needs, with its recipe's last."""
    index, id = Index(str(url)), artifact.manifest.entries[member].id
    record = index.object(index.head(), id)
    found = spans_of(index.backend, id, record)
    return sorted(found, key=lambda s: (bool(record.recipe) and s.file == record.recipe.name, s))


def stored(url):
    return sum(file.size for file in Index(str(url)).backend.list("objects"))
