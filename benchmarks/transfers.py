"""Partial reads, one large file and many small ones, over nginx and MinIO.

Each is timed twice: straight to the server, and through a relay that delays each request. The
relay also does the counting.
"""

import contextlib
import filecmp
import functools
import itertools
import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import casstore
from tests.support.servers import nginx

from .files import corpus
from .harness import (
    SCALE,
    Contender,
    Figure,
    Result,
    Spawned,
    Timing,
    emptied,
    memory,
    race,
    ratio,
    spawn,
)
from .relay import Relay, Traffic, relay
from .remote import DELAY, MEMORY, NGINX, PULL, PUSH, create, environment, minio, program

MEGABYTE, FILES = 10**6, int(20_000 * SCALE)
OURS, SYNCED = "casstore", "s5cmd + sync"
RCLONE = [
    *("rclone", "copy", "--config=/dev/null", "--transfers=64", "--checkers=64"),
    *("--no-check-dest", "--s3-no-head", "--s3-no-check-bucket", "--use-server-modtime"),
    *("--s3-no-head-object", "--http-no-head"),
]
Runs = dict[str, Callable[[str], Spawned]]
"""Each contender's work, which takes the server's URL."""

READ = """
import zlib
store, mirror, start, size, checksum = *sys.argv[1:3], *map(int, sys.argv[3:])
artifact = casstore.Store(store, mirrors=[mirror]).get("a")
{read}
assert zlib.crc32(data) == checksum
"""
READS = {
    "stream": "file = artifact.stream('x'); file.seek(start); data = file.read(size)",
    "lazy": "data = artifact.lazy('x')[start : start + size].tobytes()",
}


class Link:
    """The way to a server: direct if `delay` is 0, and otherwise through a relay."""

    def __init__(self, delay: float, rounds: int) -> None:
        self.delay, self.rounds, self.url = delay, rounds, ""
        self.traffic: dict[str, Traffic] = {}
        """The most that each contender has moved in one round. A direct link counts nothing."""
        self._relay: Relay | None = None

    @contextlib.contextmanager
    def to(self, server: str) -> Iterator["Link"]:
        with relay(server, self.delay) if self.delay else contextlib.nullcontext() as self._relay:
            self.url = self._relay.url if self._relay else server
            yield self

    def counted(self, name: str, run: Callable[[], Spawned]) -> Callable[[], Spawned]:
        def counting() -> Spawned:
            done = run()
            if self._relay:
                new = self._relay.take()
                old = self.traffic.get(name, new)
                self.traffic[name] = Traffic(
                    max(old.requests, new.requests), max(old.size, new.size)
                )
            return done

        return counting

    def title(self, work: str) -> str:
        return f"{work}, {self.delay * 1e3:g} ms added" if self.delay else work


def links() -> list[Link]:
    return [Link(0, rounds=3), Link(DELAY, rounds=1)]


def _random_bytes(size: int) -> Any:
    return np.frombuffer(np.random.default_rng(0).bytes(size), np.uint8)


def partial(scratch: Path) -> list[Result]:
    writer, folder = scratch / "writer", scratch / "mirror"
    array = _random_bytes(int(10**9 * SCALE))
    file = casstore.Store(writer).publish("a", {"x": array}).path("x")
    start = len(array) // 2
    checksum = zlib.crc32(array[start : start + MEGABYTE])
    starts = {"stream": start + file.stat().st_size - len(array), "lazy": start}
    del array

    def measure(where: str, server: str, bucket: str | None = None) -> Iterator[Result]:
        def read(link: Link, how: str) -> Spawned:
            arguments = scratch / "reader", bucket or link.url, starts[how], MEGABYTE, checksum
            return program(READ.format(read=READS[how]), *arguments, endpoint=bucket and link.url)

        cold = functools.partial(emptied, scratch / "reader")
        for link in links():
            runs = {how: link.counted(how, functools.partial(read, link, how)) for how in READS}
            with link.to(server):
                timings = race(
                    [Contender(n, run, cold) for n, run in runs.items()], link.rounds, warm=False
                )
            figures = []
            for how, timing in timings.items():
                if traffic := link.traffic.get(how):
                    figures.append(Figure(f"{how}: moved", traffic.size / MEGABYTE, 2, " MB"))
                    figures.append(Figure(f"{how}: requests", traffic.requests, 10, ""))
                figures.append(memory(timing, MEMORY, f"{how}: memory"))
            yield Result(link.title(f"Read 1 MB of 1 GB, cold, from {where}"), timings, figures)

    results: list[Result] = []
    for layout in ("plain", "packed"):
        create(folder, packed=layout == "packed")
        program(PUSH, writer, folder)
        with nginx(folder, NGINX) as url:
            results += measure(f"nginx, {layout}", url)
        shutil.rmtree(folder)
    with minio(scratch) as server:
        create(bucket := server.new_prefix().url, packed=True, endpoint=server.endpoint)
        program(PUSH, writer, bucket, endpoint=server.endpoint)
        results += measure("MinIO, packed", server.endpoint, bucket)
    emptied(scratch)
    return results


@dataclass(frozen=True)
class Targets:
    """The most that casstore may take: of each peer's time, and in requests."""

    times: dict[str, float | None]
    requests: int | None = None

    def result(self, work: str, link: Link, timings: dict[str, Timing]) -> Result:
        figures = [ratio(timings, n, limit) for n, limit in self.times.items() if n in timings]
        for name in sorted(link.traffic):
            label, limit = (
                ("requests", self.requests) if name == OURS else (f"{name}: requests", None)
            )
            figures.append(Figure(label, link.traffic[name].requests, limit, ""))
        return Result(
            link.title(work), timings, [*figures, memory(timings[OURS], MEMORY, "memory")]
        )


def _s5cmd(source: object, target: object, endpoint: str) -> Spawned:
    return spawn(
        ["s5cmd", "--log=error", "cp", str(source), str(target)], env=environment(endpoint)
    )


def _rclone(source: object, target: object, endpoint: str | None = None) -> Spawned:
    return spawn([*RCLONE, str(source), str(target)], env=environment(endpoint))


def bulk(scratch: Path) -> list[Result]:
    writer, out = scratch / "writer", scratch / "out"
    file = casstore.Store(writer).publish("a", {"x": _random_bytes(int(2**30 * SCALE))}).path("x")
    mirror, copy = "s3://casstore/mirror", "s3://casstore/copy"
    of_push, of_pull, results = Targets({"s5cmd": 1.3}), Targets({SYNCED: 1.3, "s5cmd": None}), []
    pushes = {
        OURS: lambda endpoint: program(PUSH, writer, mirror, endpoint=endpoint),
        "s5cmd": lambda endpoint: _s5cmd(file, copy, endpoint),
    }

    def synced(endpoint: str) -> Spawned:
        script = 's5cmd --log=error cp "$1" "$2" && sync "$2"'
        return spawn(["sh", "-c", script, "sh", copy, out / "a"], env=environment(endpoint))

    pulls = {
        OURS: lambda endpoint: program(PULL, out, mirror, endpoint=endpoint),
        "s5cmd": lambda endpoint: _s5cmd(copy, out / "a", endpoint),
        SYNCED: synced,
    }

    def check_and_empty() -> None:
        """Compare what the last contender pulled, if any has, with what was pushed."""
        if any(out.iterdir()):
            pulled = out / "a" if (out / "a").exists() else casstore.Store(out).get("a").path("x")
            filecmp.clear_cache()
            assert filecmp.cmp(file, pulled, shallow=False), f"{pulled} is not what was pushed"
        emptied(out)

    for link in links():
        with contextlib.ExitStack() as running:

            def new_server(link: Link = link, running: contextlib.ExitStack = running) -> None:
                """MinIO frees a deleted object's space minutes later, so it is started anew."""
                running.close()
                server = running.enter_context(minio(scratch))
                create(mirror, packed=True, endpoint=server.endpoint)
                running.enter_context(link.to(server.endpoint))
                os.sync()

            timings = race(_contenders(link, pushes, new_server), link.rounds, warm=False)
        results.append(of_push.result("Push 1 GiB of random bytes to MinIO", link, timings))
    with minio(scratch) as server:
        create(mirror, packed=True, endpoint=server.endpoint)
        for push in pushes.values():
            push(server.endpoint)
        emptied(out)
        for link in links():
            with link.to(server.endpoint):
                timings = race(_contenders(link, pulls, check_and_empty), link.rounds, warm=False)
            results.append(of_pull.result("Pull 1 GiB of random bytes from MinIO", link, timings))
        check_and_empty()
        results.append(
            _first_reads(out, {name: pulls[name] for name in (OURS, SYNCED)}, server.endpoint)
        )
    emptied(scratch)
    return results


def _first_reads(out: Path, pulls: Runs, endpoint: str) -> Result:
    """A large pull leaves its file out of the page cache, where s5cmd leaves its own in it."""
    pulled: list[Path] = []

    def pull(name: str) -> None:
        emptied(out)
        pulls[name](endpoint)
        pulled.append(casstore.Store(out).get("a").path("x") if name == OURS else out / "a")

    def read() -> Spawned:
        return spawn(["cat", pulled[-1]])

    timings = race([Contender(n, read, functools.partial(pull, n)) for n in pulls], 3, warm=False)
    return Result("First read of 1 GiB after its pull", timings, [ratio(timings, SYNCED)])


def _contenders(
    link: Link,
    runs: Runs,
    before: Callable[[], object],
    peer_rounds: int | None = None,
) -> list[Contender]:
    """Each of `runs` is called with the URL that the link has at that moment."""
    return [
        Contender(
            name,
            link.counted(name, lambda run=run: run(link.url)),
            before,
            None if name == OURS else peer_rounds,
        )
        for name, run in runs.items()
    ]


def smallfiles(scratch: Path) -> list[Result]:
    writer, served = scratch / "writer", scratch / "served"
    source = corpus(served / "files", FILES)
    casstore.Store(writer).ingest("a", source)
    targets, results = Targets({"rclone": 1, "s5cmd": 1}, requests=50), []
    numbers, outs, places = itertools.count(), [], []

    def measure(work: str, server: str, runs: Runs, before: Callable[[], object]) -> None:
        for link in links():
            with link.to(server):
                timings = race(
                    _contenders(link, runs, before, peer_rounds=1), link.rounds, warm=False
                )
            results.append(targets.result(work.format("20,000 files of 4 KiB"), link, timings))

    def new_folder() -> None:
        """Nothing is deleted between rounds: ext4 is slow to reuse inodes that were just freed."""
        outs.append(scratch / f"out{next(numbers)}")
        emptied(outs[-1])

    with minio(scratch) as server:
        filled: dict[str, str] = {}

        def new_place() -> None:
            places.append(f"casstore/{next(numbers)}")
            create(f"s3://{places[-1]}/mirror", packed=True, endpoint=server.endpoint)
            os.sync()

        def place(name: str) -> str:
            """Return the newest place, and remember it for this contender to pull from."""
            filled[name] = places[-1]
            return places[-1]

        pushes: Runs = {
            OURS: lambda url: program(PUSH, writer, f"s3://{place(OURS)}/mirror", endpoint=url),
            "rclone": lambda url: _rclone(source, f"minio:{place('rclone')}/files", url),
            "s5cmd": lambda url: _s5cmd(f"{source}/", f"s3://{place('s5cmd')}/files/", url),
        }
        pulls: Runs = {
            OURS: lambda url: program(PULL, outs[-1], f"s3://{filled[OURS]}/mirror", endpoint=url),
            "rclone": lambda url: _rclone(f"minio:{filled['rclone']}/files/", outs[-1], url),
            "s5cmd": lambda url: _s5cmd(f"s3://{filled['s5cmd']}/files/*", f"{outs[-1]}/", url),
        }
        measure("Push {} to MinIO", server.endpoint, pushes, new_place)
        measure("Pull {} from MinIO", server.endpoint, pulls, new_folder)
        create(served / "mirror", packed=True)
        program(PUSH, writer, served / "mirror")
        with nginx(served, f"{NGINX} autoindex on;") as address:
            pulls = {
                OURS: lambda url: program(PULL, outs[-1], f"{url}/mirror"),
                "rclone": lambda url: _rclone(f":http,url='{url}':files/", outs[-1]),
            }
            measure("Pull {} from nginx", address, pulls, new_folder)
    expected = _contents(source)
    for out in outs:
        assert _contents(out) == expected, f"{out} does not hold what was pushed"
    emptied(scratch)
    return results


def _contents(folder: Path) -> dict[str, int]:
    """Return the checksum of each file in a copy of the corpus, or in a store that holds one."""
    if (folder / "000").is_dir():
        paths = {str(path.relative_to(folder)): path for path in folder.glob("*/*")}
    else:
        artifact = casstore.Store(folder).get("a")
        paths = {member: artifact.path(member) for member in artifact}
    return {name: zlib.crc32(path.read_bytes()) for name, path in paths.items()}
