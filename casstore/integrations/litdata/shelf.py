"""A `Shelf` makes an artifact's members appear as files for litdata, a few at a time.

Each is a link to a member that this process holds open, so nothing is copied, whether the member
was local or has just been fetched. A bounded cache does not evict a member while its file is open.
"""

import contextlib
import multiprocessing.util
import os
import shutil
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import casstore

from .._background import Background, abandon
from .view import PrivateView


@dataclass(frozen=True)
class _Chunk:
    """A chunk is a link to an open `file`, or else an unpacked copy of `size` bytes."""

    path: Path
    file: BinaryIO | None = None
    size: int = 0

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)
        if self.file:
            self.file.close()


class Shelf:
    """A shelf is a folder of the chunks that one dataset, in one process, reads now and next."""

    def __init__(self, view: PrivateView, config: Any) -> None:
        self.process = os.getpid()
        self.folder = tempfile.mkdtemp(prefix="shelf-", dir=view.folder.parent)
        self._artifact, self._allowance = view.artifact, 0
        self._compressor, self._suffix = config._compressor, f".{config._compressor_name}"
        self._chunks: dict[str, Background[_Chunk]] = {}  # the least recently wanted is first
        self._wanted: list[str] = []
        self._held: Counter[str] = Counter()
        self._lock = threading.Lock()
        # Unlike `weakref.finalize`, this also runs when a DataLoader's worker exits.
        multiprocessing.util.Finalize(self, _dismantle, (self.folder, self._chunks), exitpriority=0)

    def turn_to(self, wanted: list[str], allowance: int) -> None:
        """Return once the first wanted member is in place, having started on the others.

        Of those that were wanted before, only unpacked ones stay, up to `allowance` bytes.
        """
        with self._lock:
            self._wanted, self._allowance = wanted, allowance
            self._tidy()
            calls = [self._start(each) for each in wanted]
        if wanted:
            self._wait(wanted[0], calls[0])

    @contextlib.contextmanager
    def holding(self, member: str) -> Iterator[None]:
        with self._lock:
            self._held[member] += 1
            self._tidy()
            call = self._start(member)
        try:
            self._wait(member, call)
            yield
        finally:
            with self._lock:
                self._held -= Counter([member])

    def _start(self, member: str) -> Background[_Chunk]:
        name = member.replace(self._suffix, "") if self._compressor else member
        call = self._chunks.pop(member, None) or Background(
            _place, self._artifact, member, Path(self.folder, name), self._compressor
        )
        self._chunks[member] = call
        return call

    def _wait(self, member: str, call: Background[_Chunk]) -> None:
        try:
            call.result()
        except Exception:
            with self._lock:
                self._chunks.pop(member, None)  # so that the next read tries again
            raise

    def _tidy(self) -> None:
        room = self._allowance
        for member in reversed(list(self._chunks)):
            if member in self._wanted or member in self._held:
                continue
            try:
                chunk = self._chunks[member].result()
            except Exception:  # nobody wants this chunk any more, nor its failure
                del self._chunks[member]
                continue
            room -= chunk.size
            if chunk.file or room < 0:
                del self._chunks[member]
                chunk.remove()


def _place(artifact: casstore.Artifact, member: str, path: Path, compressor: Any) -> _Chunk:
    """Fetch a member if need be, and make it appear at `path`, whole or not at all."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(artifact.open(member))
        opened = f"/dev/fd/{file.fileno()}"
        for folder in reversed(path.parents[: member.count("/")]):
            folder.mkdir(exist_ok=True)
        if compressor is None:
            path.symlink_to(opened)
            stack.pop_all()
            return _Chunk(path, file)
        partial = path.with_name(f"{path.name}.partial")
        stack.callback(partial.unlink, missing_ok=True)
        compressor.decompress_file(opened, str(partial))
        return _Chunk(partial.rename(path), size=path.stat().st_size)


def _dismantle(folder: str, chunks: dict[str, Background[_Chunk]]) -> None:
    for chunk in abandon(chunks.values()):
        chunk.remove()
    shutil.rmtree(folder, ignore_errors=True)
