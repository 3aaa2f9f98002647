"""Stores of up to a million refs and a million objects."""

import multiprocessing
import os
import random
import sys
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import casstore
from casstore.local.reftable import rows
from casstore.local.reftable.lock import TableLock
from casstore.local.store import LocalStore
from casstore.model.attestation import NOTHING
from casstore.model.ids import object_id
from casstore.model.manifest import FILE, Entry, Manifest
from casstore.model.refs import PLAIN_KEY, Ref

from .harness import Contender, Figure, Result, Spawned, Timing, memory, race, ratio, spawn

SMALL, LARGE = 100_000, 1_000_000


def write_object(store: LocalStore, data: bytes) -> None:
    store.modes.write(store.objects.path(object_id(data)), data, store.modes.immutable, sync=False)


def populate(root: Path, count: int) -> None:
    """`count` refs and `count` objects: two refs to each artifact of one member.

    It writes the files and rows directly, which saves minutes. The refs have no provenance.
    """
    casstore.Store(root)
    store = LocalStore(str(root), durable=False)
    for first in range(0, count, 1000):
        with store.writing() as table:
            for number in range(first, first + 1000):
                if number % 2 == 0:
                    data = b"%d" % number
                    manifest = Manifest.of([Entry("x", FILE, object_id(data), len(data))])
                    write_object(store, data)
                    write_object(store, manifest.data)
                name, key, text = casstore.Description(f'{{"n":{number}}}').address(
                    f"data/{number // 100}"
                )
                ref = Ref(
                    name, key, manifest.id, manifest.size, time.time(), time.time(), text=text
                )
                rows.move(table, ref, None, NOTHING, keep_old=False)
    os.sync()


def writer(root: Path, pipe: Connection) -> None:
    """Publishes until told to stop, and reports its longest wait for the lock."""
    waits, acquire = [0.0], TableLock.acquire

    def timed(*args: Any, **options: Any) -> None:
        start = time.perf_counter()
        acquire(*args, **options)
        waits.append(time.perf_counter() - start)

    TableLock.acquire = timed
    store = casstore.Store(root)
    while not pipe.poll(0.05):
        store.publish("writer", {"x": os.urandom(8)}, overwrite=True)
    pipe.send(max(waits))


def look_ups(root: Path, count: int) -> Callable[[], None]:
    """The same random refs in each round, so that their manifests are in the page cache."""
    store, numbers = casstore.Store(root), random.Random(0).choices(range(count), k=5000)

    def run() -> None:
        for number in numbers:
            store.get(f"data/{number // 100}", {"n": number})

    return run


def look_up(scratch: Path) -> Result:
    sizes = {"casstore": LARGE, "1,000 refs": 1000}
    contenders = [Contender(name, look_ups(scratch / str(n), n)) for name, n in sizes.items()]
    timings = race(contenders, 15, per=5000)
    return Result("Look-up among 1,000,000 refs", timings, [ratio(timings, "1,000 refs", 1.5)])


def scale(scratch: Path) -> list[Result]:
    for count in (1000, SMALL, LARGE):
        populate(scratch / str(count), count)
    results = [look_up(scratch), *(maintenance(scratch, name) for name in ("ls", "verify", "gc"))]
    return [*results, *members(scratch)]


def maintenance(scratch: Path, command: str) -> Result:
    waits = []

    def contender(count: int) -> Contender:
        root = scratch / str(count)

        def litter() -> None:
            store = LocalStore(str(root))
            for _ in range(count // 20 if command == "gc" else 0):
                write_object(store, os.urandom(16))
            os.sync()

        def run() -> Spawned:
            ours, theirs = multiprocessing.Pipe()
            beside = multiprocessing.get_context("fork").Process(target=writer, args=(root, theirs))
            beside.start()
            try:
                return spawn([sys.executable, "-m", "casstore_cli", "--store", root, command])
            finally:
                ours.send("stop")
                waits.append(ours.recv())
                beside.join()

        return Contender(f"{count:,} objects", run, litter)

    script = 'find "$1" -type f -print0 | xargs -0 b3sum'
    objects = scratch / str(LARGE) / "objects"
    b3sum = Contender("b3sum", lambda: spawn(["sh", "-c", script, "sh", objects]))
    peers = [b3sum] if command == "verify" else []
    timings: dict[str, Timing] = race([contender(SMALL), contender(LARGE), *peers], 2, warm=False)
    small, large, *others = timings.values()
    figures = [
        Figure("time against 100,000 objects", large.median / small.median, 12),
        memory(large, 512, "memory"),
        Figure("longest wait of a writer", 1000 * max(waits), 100, " ms"),
        *(Figure("time against b3sum", large.median / each.median, 1.5) for each in others),
    ]
    return Result(f"`{command}` at 1,000,000 objects", timings, figures)


def name_all_objects(root: Path, count: int) -> None:
    """Give a ref to an artifact that has `count` of the store's objects as its members."""
    store = LocalStore(str(root), durable=False)
    manifest = Manifest.of(
        Entry(f"d/{number:07}", FILE, id, os.path.getsize(store.objects.path(id)))
        for number, id in zip(range(count), store.objects.ids(), strict=False)
    )
    write_object(store, manifest.data)
    with store.writing() as table:
        ref = Ref("all", PLAIN_KEY, manifest.id, manifest.size, time.time(), time.time())
        rows.move(table, ref, None, NOTHING, keep_old=False)


def members(scratch: Path) -> list[Result]:
    name_all_objects(scratch / str(LARGE), LARGE)
    results = []
    start = "import casstore, pickle, sys; _, root, file = sys.argv"
    opening = "casstore.Store(root).get('all')"

    def program(code: str) -> Callable[[], Spawned]:
        paths = scratch / str(LARGE), scratch / "pickle"
        return lambda: spawn([sys.executable, "-P", "-c", f"{start}; {code}", *paths])

    program(f"open(file, 'wb').write(pickle.dumps({opening}))")()
    for verb, code in {"Open": opening, "Unpickle": "pickle.load(open(file, 'rb'))"}.items():
        timings = race([Contender("casstore", program(f"{code}['d/0500000']"))], 3)
        title = f"{verb} an artifact of 1,000,000 members, and read one"
        results.append(Result(title, timings))
    return results
