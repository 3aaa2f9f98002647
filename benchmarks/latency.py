"""The round trips that a cached call's first hit makes, one after another, through a bucket."""

import os
import sys
import time
from pathlib import Path

from casstore.mirror.index import Edit, Index
from casstore.mirror.index.ref_record import ref_key
from casstore.model.records import RefKind
from casstore.model.refs import Address, key_of
from tests.support.proxy import FaultyProxy

from .harness import SCALE, Contender, Figure, Result, Spawned, emptied, race, spawn
from .remote import DELAY, environment, minio

REFS = int(10**6 * SCALE)
JOB = """
import sys, casstore, numpy as np
store = casstore.Store(sys.argv[1], **{sys.argv[2]: sys.argv[3]})

@store.cached("job")
def job(size):
    return np.arange(size)

assert job(1000).sum() == 499500
"""


class RoundTrips:
    """A proxy's rule that delays each request, and finds the longest chain of them."""

    def __init__(self) -> None:
        self._released: list[tuple[float, int]] = []

    @property
    def longest(self) -> int:
        return max(depth for _, depth in self._released)

    def __call__(self, _: object) -> None:
        now = time.monotonic()
        depth = 1 + max((depth for then, depth in self._released if then <= now), default=0)
        self._released.append((now + DELAY, depth))
        time.sleep(DELAY)


def _fill(url: str, name: str) -> None:
    """Add the refs and objects of many calls of a function. Only the index has them."""
    index = Index(url)
    *_, like = next(index.records(index.head(), "job\0"))
    edit = Edit(objects={os.urandom(32).hex(): like.manifest for _ in range(REFS // 2)})
    for call in range(REFS // 2):
        key = key_of(text := f'{{"size":{-call}}}')
        for each in (name, RefKind.RECORD.name_for(name, key)):
            edit.refs[ref_key(Address(each, key))] = like._replace(text=text, more={})
    index.commit(lambda _: edit)


def firsthit(scratch: Path) -> list[Result]:
    (script := scratch / "job.py").write_text(JOB)
    reader, results = scratch / "reader", []
    others = {
        "one call": None,
        "500,000 calls of another function": "other",
        "500,000 calls of the same function": "job",
    }
    with minio(scratch) as server, FaultyProxy(server.endpoint) as proxy:
        os.environ.update(server.environment())
        for what, name in others.items():
            url = server.new_prefix().url
            spawn(
                [sys.executable, script, emptied(scratch / "writer"), "push_to", url], cwd=scratch
            )
            if name:
                _fill(url, name)
            trips: list[RoundTrips] = []

            def hit(url: str = url, trips: list[RoundTrips] = trips) -> Spawned:
                trips.append(RoundTrips())
                proxy.rule = trips[-1]
                proxy.reset_counts()
                settings = {**environment(proxy.url), "CASSTORE_NO_BUILD": "1"}
                return spawn(
                    [sys.executable, script, reader, "mirrors", url], env=settings, cwd=scratch
                )

            timings = race([Contender("casstore", hit, lambda: emptied(reader))], 3, warm=False)
            figures = [
                Figure("round trips in sequence", min(each.longest for each in trips), 8, ""),
                Figure("requests", proxy.requests, None, ""),
            ]
            title = f"First hit through MinIO, which holds {what}, {DELAY * 1e3:g} ms added"
            results.append(Result(title, timings, figures))
    return results
