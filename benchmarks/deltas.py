"""The bytes that travel when a file changes a little, beside rsync and casync."""

import contextlib
import filecmp
import re
import shutil
import statistics
import subprocess
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import casstore
from tests.support.servers import nginx

from . import tokens
from .harness import SCALE, Figure, Result, spawn
from .relay import relay
from .remote import MEMORY, NGINX, PULL, PUSH, create, minio, program

TOKENS = int(25_000_000 * SCALE)
DROPS = 5
FIRST = "the first copy"
PACKED = ("push, packed", "pull, packed")
RSYNC, CASYNC = "rsync -z", "casync"


@dataclass(frozen=True)
class Version:
    change: str
    arrays: Iterable[Any]
    """These are sent one after another, and the figures are their means."""
    limit: Callable[[dict[str, float]], float | None]
    """From each route's share of the file, the most that a packed mirror may move, in percent."""


def deltas(scratch: Path) -> list[Result]:
    corpus = tokens.corpus(TOKENS)
    results = []
    for dtype in ("int64", "uint16"):
        versions = _token_files(corpus.documents, dtype)
        results += _follow(scratch / dtype, f"Bytes moved for {dtype} tokens", versions)
    versions = _indexes(corpus.line_lengths())
    return results + _follow(scratch / "offsets", "Bytes moved for int64 offsets", versions)


def _token_files(documents: list[Any], dtype: str) -> Iterator[Version]:
    whole = np.concatenate(documents).astype(dtype)
    yield Version(FIRST, [whole[: len(whole) * 100 // 101]], _better_peer)
    yield Version("1% appended", [whole], _better_peer)
    rests = (np.concatenate(rest).astype(dtype) for rest in _dropping(documents))
    yield Version("one document dropped", rests, lambda shares: shares[CASYNC])


def _dropping(documents: list[Any]) -> Iterator[list[Any]]:
    """Drop one document after another, as the cost of one is luck: where the next cuts fall.

    They are evenly spaced, and each is the nearest to the median length among twenty.
    """
    rest, median = list(documents), np.median([len(each) for each in documents])
    for number in range(1, DROPS + 1):
        middle = len(documents) * number // (DROPS + 1)
        del rest[min(range(middle - 10, middle + 10), key=lambda n: abs(len(rest[n]) - median))]
        yield rest


def _indexes(lengths: Any) -> Iterator[Version]:
    yield Version(FIRST, [tokens.offsets(lengths)], lambda shares: None)
    # The record is near the start, so that nearly every offset changes.
    rest = tokens.offsets(np.delete(lengths, len(lengths) // 1000))
    yield Version("one record dropped", [rest], lambda shares: 3)


def _follow(folder: Path, title: str, versions: Iterator[Version]) -> list[Result]:
    """Send each version in turn, by every route, to a side that holds the version before."""
    results = []
    with contextlib.closing(Routes(folder)) as routes:
        for version in versions:
            sends, routes.peak_bytes = [], 0
            for array in version.arrays:
                size = (file := routes.publish(array)).stat().st_size
                sends.append(
                    {name: 100 * moved / size for name, moved in routes.send(file).items()}
                )
            shares = {name: statistics.mean(each[name] for each in sends) for name in sends[0]}
            limit = version.limit(shares)
            figures = [
                *([Figure("size", size / 1e6, None, " MB")] if version.change == FIRST else []),
                *(Figure(n, v, limit if n in PACKED else None, "%") for n, v in shares.items()),
                Figure("memory", routes.peak_bytes / 2**20, MEMORY, " MiB"),
            ]
            results.append(Result(f"{title}, {version.change}", {}, figures))
    return results


def _better_peer(shares: dict[str, float]) -> float:
    return min(shares[RSYNC], shares[CASYNC])


class Routes:
    """A writer, a reader for each route, and the servers between them."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.served = folder, folder / "served"
        self.served.mkdir(parents=True)
        self.peak_bytes = 0
        """The most memory that one of casstore's programs has taken."""
        with contextlib.ExitStack() as stack:
            stack.callback(shutil.rmtree, folder)
            server = stack.enter_context(minio(folder))
            self.s3 = stack.enter_context(relay(server.endpoint))
            self.http = stack.enter_context(relay(stack.enter_context(nginx(self.served, NGINX))))
            self.packed = server.new_prefix().url
            create(self.packed, packed=True, endpoint=server.endpoint)
            create(self.served / "plain", packed=False)
            self.close = stack.pop_all().close

    def publish(self, array: Any) -> Path:
        """Return the stored .npy file, which is what the peers are given."""
        store = casstore.Store(self.folder / "writer")
        return store.publish("a", {"x": array}, overwrite=True).path("x")

    def send(self, file: Path) -> dict[str, int]:
        """Return the bytes that each route moved, after checking what arrived."""
        self._ours(PUSH, "writer", self.served / "plain")
        moved = {
            PACKED[0]: self._ours(PUSH, "writer", self.packed),
            PACKED[1]: self._ours(PULL, "from-packed", self.packed),
            "pull, plain": self._ours(PULL, "from-plain", f"{self.http.url}/plain"),
            RSYNC: self._rsync(file),
            CASYNC: self._casync(file),
        }
        copies = [self.folder / "rsync.npy", self.folder / "casync.npy"]
        for reader in ("from-packed", "from-plain"):
            copies.append(casstore.Store(self.folder / reader).get("a").path("x"))
        filecmp.clear_cache()
        for copy in copies:
            assert filecmp.cmp(file, copy, shallow=False), f"{copy} is not the file that was sent"
        return moved

    def _ours(self, code: str, store: str, mirror: str | Path) -> int:
        done = program(code, self.folder / store, mirror, endpoint=self.s3.url)
        self.peak_bytes = max(self.peak_bytes, done.peak_bytes)
        return self.s3.take().size + self.http.take().size

    def _rsync(self, file: Path) -> int:
        options = ["-z", "--no-whole-file", "--ignore-times", "--no-human-readable", "--stats"]
        command = ["rsync", *options, "--chmod=u+w", file, self.folder / "rsync.npy"]
        report = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        sent, received = re.findall(r"Total bytes (?:sent|received): (\d+)", report)
        return int(sent) + int(received)

    def _casync(self, file: Path) -> int:
        old, new = self.folder / "casync.npy", self.folder / "casync-new.npy"
        spawn(["casync", "make", self.served / "a.caibx", file])
        seed = [f"--seed={old}"] if old.exists() else []
        spawn(["casync", "extract", *seed, f"{self.http.url}/a.caibx", new])
        new.replace(old)
        return self.http.take().size
