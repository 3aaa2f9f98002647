"""An artifact as a Ray dataset: each task fetches only its own blocks."""

import contextlib
import functools
import os
import pickle
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, cast

import ray.data
from ray.data.block import BlockMetadata

import casstore

from . import layout


def read_dataset(store: casstore.Store, name: str, description: Any = None, **options: Any) -> Any:
    """The dataset that was written as (name, description), in its order, or `Miss`.

    Tasks read the artifact by id, so moving the ref later does not affect them. `options` go to
    `ray.data.read_datasource`.
    """
    source = _ArtifactDatasource(store, store.get(name, description))
    dataset = ray.data.read_datasource(source, **options)
    dataset.context.execution_options.preserve_order = True  # a new dataset's context is its own
    return dataset


@dataclass(frozen=True)
class _Locator:
    """How a task finds the artifact. Unlike an `Artifact`, it opens no store on arrival."""

    id: str
    mirrors: tuple[str, ...]
    as_the_driver_has_it: bytes

    def open(self) -> casstore.Artifact:
        """Use the node's own `$CASSTORE_DIR` if it has one, else the driver's path on its disk."""
        if os.environ.get("CASSTORE_DIR"):
            with contextlib.suppress(casstore.Miss):
                return casstore.Store(mirrors=self.mirrors).artifact(self.id)
        return cast(casstore.Artifact, pickle.loads(self.as_the_driver_has_it))


class _ArtifactDatasource(ray.data.Datasource):
    def __init__(self, store: casstore.Store, artifact: casstore.Artifact) -> None:
        super().__init__()
        if layout.BLOCKS not in artifact:
            raise casstore.InvalidInput(
                f"artifact {artifact.id[:12]} has no {layout.BLOCKS}",
                advice="read one that `write_dataset` or `ArtifactDatasink` wrote",
            )
        mirrors = (*store.mirrors, store.push_to) if store.push_to else store.mirrors
        self._locator = _Locator(artifact.id, mirrors, pickle.dumps(artifact))
        self._lease = artifact
        self._blocks: list[layout.Block] = artifact[layout.BLOCKS]
        self._schema = artifact[layout.SCHEMA].schema if layout.SCHEMA in artifact else None

    def __getstate__(self) -> dict[str, Any]:
        """Plans travel to other nodes, which must not have to open the driver's store."""
        return {**vars(self), "_lease": None}

    def get_name(self) -> str:
        return "Artifact"

    def estimate_inmemory_data_size(self) -> int:
        return sum(block["bytes"] for block in self._blocks)

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: Any = None
    ) -> list[Any]:
        total = len(self._blocks)
        count = max(1, min(parallelism, total))
        shares = (self._blocks[total * n // count : total * (n + 1) // count] for n in range(count))
        return [self._task(share, per_task_row_limit) for share in shares]

    def _task(self, blocks: list[layout.Block], row_limit: int | None) -> Any:
        members = [block["member"] for block in blocks]
        if not members and self._schema is not None:
            members = [layout.SCHEMA]  # an empty dataset still has its columns
        metadata = BlockMetadata(
            num_rows=sum(block["rows"] for block in blocks),
            size_bytes=sum(block["bytes"] for block in blocks),
            input_files=None,
            exec_stats=None,
        )
        read = functools.partial(_read, self._locator, members)
        return ray.data.ReadTask(read, metadata, self._schema, row_limit)


def _read(locator: _Locator, members: list[str]) -> Iterator[Any]:
    # Ray cancels a task, as after `limit`, by raising KeyboardInterrupt at any point in the main
    # thread, and then reuses the process. That could strand a store's lock, so use another thread.
    with ThreadPoolExecutor(1) as thread:
        artifact = thread.submit(locator.open).result()
        try:
            for member in members:
                table = thread.submit(artifact.__getitem__, member).result()
                layout.refuse_pickles(table.schema)
                yield table
        finally:
            thread.submit(artifact.close)
