"""Read an artifact with litdata's `StreamingDataset`."""

import asyncio
import contextlib
import copy
import os
from typing import Any

import litdata

import casstore

from .optimizing import INDEX
from .reading import Reader
from .shelf import Shelf
from .view import PrivateView


class StreamingDataset(litdata.StreamingDataset):
    """litdata's dataset, over an artifact that stays leased as long as the dataset lives.

    A chunk is fetched when a worker is `max_pre_download` chunks away from it, and is read in the
    store, without a copy. Workers keep links and unpacked chunks in a private folder, in
    `cache_dir` or else the temp folder. Other options are litdata's.
    """

    _shelf: Shelf | None = None

    def __init__(
        self,
        artifact: casstore.Artifact,
        cache_dir: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        if INDEX not in artifact:
            raise casstore.InvalidInput(
                f"artifact {artifact.id[:12]} has no {INDEX}",
                advice="pass one that `optimize` made",
            )
        self._view = PrivateView(copy.copy(artifact), cache_dir)
        super().__init__(str(self._view.folder), **options)

    def _create_cache(self, worker_env: Any) -> Any:
        cache = super()._create_cache(worker_env)
        self._supply(cache._reader)
        return cache

    def _supply(self, reader: Reader) -> Shelf:
        """Give the reader this process's shelf. Another's links lead to the wrong descriptors."""
        reader.__class__ = Reader
        if self._shelf is None or self._shelf.process != os.getpid():
            self._shelf = Shelf(self._view, reader.config)
        reader.use(self._shelf, is_sized=self.max_cache_size is not None)
        return self._shelf

    def __iter__(self) -> Any:
        if self.cache is not None:
            self._supply(self.cache._reader)
            self.cache._reader.close_chunks()
        return super().__iter__()

    def __getitem__(self, index: Any) -> Any:
        if self.cache is not None:
            self._supply(self.cache._reader)
        return super().__getitem__(index)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_shelf": None}

    def get_by_key(self, key: Any) -> Any:
        self._view.link_keys()
        return super().get_by_key(key)

    def read_window(self, index: int, *args: Any, **kwargs: Any) -> Any:
        with self._holding(index):
            return super().read_window(index, *args, **kwargs)

    async def aread_window(self, index: int, *args: Any, **kwargs: Any) -> Any:
        with contextlib.ExitStack() as stack:
            await asyncio.to_thread(stack.enter_context, self._holding(index))
            return await super().aread_window(index, *args, **kwargs)

    def _holding(self, index: int) -> contextlib.AbstractContextManager[None]:
        """Keep a sample's chunk in place for a window read, which goes round the reader."""
        _, located = self._prepare_window_request(index, 0, 1, 1)
        reader: Reader = self.cache._reader
        return self._supply(reader).holding(reader.member(located.chunk_index))

    def state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """A checkpoint names the artifact, since the view's path differs in every run."""
        return {**super().state_dict(*args, **kwargs), "input_dir_path": self._view.label}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if state_dict.get("input_dir_path") == self._view.label:
            state_dict = {**state_dict, "input_dir_path": self.input_dir.path}
        super().load_state_dict(state_dict)
