"""A `Reader` is litdata's reader, with each chunk put on a shelf when its turn comes.

litdata's own downloaders copy each chunk to a second cache, raise the number fetched ahead to as
many as 32, and make a checkpoint depend on where the data is. So litdata is told that its chunks
are local, and they appear just in time.
"""

import itertools
import weakref
from collections import deque
from typing import Any

import torch
from litdata.streaming.item_loader import TokensLoader
from litdata.streaming.reader import BinaryReader

from .shelf import Shelf


class Reader(BinaryReader):
    """litdata makes the reader, and the dataset then changes its class to this one."""

    _folder: str | None = None

    def use(self, shelf: Shelf, *, is_sized: bool) -> None:
        """Read from `shelf`. With `is_sized`, the caller has chosen a `max_cache_size`."""
        if self._folder != shelf.folder:
            worker = torch.utils.data.get_worker_info()
            self._allowance = self._max_cache_size // (worker.num_workers if worker else 1)
            # An epoch needs each chunk once, so by default it keeps none that it has read.
            self._epoch_allowance = self._allowance if is_sized else 0
            # litdata's caches keep old readers alive, which must not keep the artifact leased.
            self._shelf: Shelf = weakref.proxy(shelf)
            self._plan: deque[int] = deque()
            self._current: int | None = None
            self._folder = self.config._cache_dir = shelf.folder
            self.config._chunk_meta_cache.clear()

    def setup_thread_and_download_chunk(self, index: Any) -> None:
        """Start no thread of litdata's: `read` has seen to the chunk."""

    def read(self, index: Any) -> Any:
        if index.chunk_indexes is not None:  # an epoch's first read lists this worker's chunks
            self._plan, self._current = deque(index.chunk_indexes), None
        if index.chunk_index != self._current:
            self._turn_to(index.chunk_index)
        item = super().read(index)
        if index.is_last_index:
            self.close_chunks()
            self._shelf.turn_to([], self._epoch_allowance)
        return item

    def _turn_to(self, chunk_index: int) -> None:
        self.close_chunks()
        if chunk_index in self._plan:
            while self._plan[0] != chunk_index:
                self._plan.popleft()
            wanted = itertools.islice(self._plan, 1 + self._max_pre_download)
            self._shelf.turn_to(list(map(self.member, wanted)), self._epoch_allowance)
        else:
            self._shelf.turn_to([self.member(chunk_index)], self._allowance)
        self._current = chunk_index

    def close_chunks(self) -> None:
        """Unmap what was read last, which would keep the space of an evicted chunk in use."""
        if self._last_chunk_index is not None:
            self._item_loader.close(self._last_chunk_index)
            if isinstance(self._item_loader, TokensLoader):  # its `close` keeps the last four
                self._item_loader._close_open_chunk()
        self._last_chunk_index: int | None = None
        self._current = None

    def member(self, chunk_index: int) -> str:
        return str(self.config._chunks[chunk_index]["filename"])

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_shelf": None, "_folder": None}
