"""The datasink: each task uploads its own blocks, and the driver commits one ref."""

import contextlib
import copy
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, cast

import pyarrow as pa
from ray.data import DataContext, Dataset, Datasink
from ray.data.block import BlockAccessor

import casstore

from . import layout

DEFAULT_EXPIRES = 24 * 3600.0


@dataclass(frozen=True)
class _Uploaded:
    """All that the driver learns of a block."""

    position: tuple[int, int]  # the task's index, then the block's within the task
    receipt: Any
    rows: int
    bytes: int
    schema: Any


class ArtifactDatasink(Datasink):
    """Publishes a dataset to a mirror, in a folder that every node has or in S3. Good for one job.

    Only the blocks of each task's successful attempt are committed. Those of other attempts, and of
    a failed job, are orphans for `Mirror.prune`. `expires` is how many seconds the job may take
    before pruning stops sparing its blocks. After the write, `id` is the artifact's id.
    """

    def __init__(
        self,
        mirror: str | os.PathLike[str] | casstore.Mirror,
        name: str,
        description: Any = None,
        *,
        meta: dict[str, Any] | None = None,
        overwrite: bool = False,
        expires: float = DEFAULT_EXPIRES,
    ) -> None:
        self.id: str | None = None
        self._name = name
        self._description = casstore.describe(description)
        self._meta = copy.deepcopy(meta)
        self._overwrite = overwrite
        self._context_checked = False
        mirror = mirror if isinstance(mirror, casstore.Mirror) else casstore.Mirror(mirror)
        self._upload = mirror.upload(expires=expires)

    def write(self, blocks: Iterable[Any], ctx: Any) -> list[_Uploaded]:
        _refuse_partial_writes(DataContext.get_current())  # in a task, the dataset's own context
        uploaded = []
        for index, block in enumerate(blocks):
            table = BlockAccessor.for_block(block).to_arrow()
            layout.refuse_pickles(table.schema)
            receipt = self._upload.add(table) if table.num_rows else None
            uploaded.append(
                _Uploaded((ctx.task_idx, index), receipt, len(table), table.nbytes, table.schema)
            )
        return uploaded

    def on_write_complete(self, write_result: Any) -> None:
        # With `max_errored_blocks`, Ray swallows the refusal in `write` and drops every task.
        if not write_result.write_returns and not self._context_checked:
            raise casstore.InvalidInput(
                f"no task wrote to {self._name}: the dataset has no blocks, or max_errored_blocks "
                "hid their failure",
                advice="use `write_dataset`, which can tell the two apart",
            )
        uploaded = [block for task in write_result.write_returns for block in task]
        self.id = self._upload.publish(
            self._name,
            self._receipts(sorted(uploaded, key=lambda block: block.position)),
            self._description,
            meta=self._meta,
            overwrite=self._overwrite,
        )

    def on_write_failed(self, error: Exception) -> None:
        """Leave the blocks to pruning. Deleting is unsafe: a failed commit may yet have landed."""
        with contextlib.suppress(casstore.Error):  # the upload then expires by itself
            self._upload.abort()

    def _receipts(self, uploaded: list[_Uploaded]) -> dict[str, Any]:
        filled = [block for block in uploaded if block.rows]
        members = {layout.block_member(number): block for number, block in enumerate(filled)}
        listing = [
            layout.Block(member=member, rows=block.rows, bytes=block.bytes)
            for member, block in members.items()
        ]
        receipts = {member: block.receipt for member, block in members.items()}
        receipts[layout.BLOCKS] = self._upload.add(listing)
        schemas = [block.schema for block in filled or uploaded if len(block.schema)]
        if schemas and all(schema == schemas[0] for schema in schemas):
            receipts[layout.SCHEMA] = self._upload.add(pa.Table.from_batches([], schemas[0]))
        return receipts


def write_dataset(
    dataset: Any,
    mirror: str | os.PathLike[str] | casstore.Mirror,
    name: str,
    description: Any = None,
    *,
    meta: dict[str, Any] | None = None,
    overwrite: bool = False,
    expires: float = DEFAULT_EXPIRES,
    **options: Any,
) -> str:
    """Run `dataset` into an `ArtifactDatasink`, keeping its row order; return the artifact's id.

    The dataset and its context are left as they were. `options` go to `write_datasink`.
    """
    if not isinstance(dataset, Dataset):
        raise casstore.InvalidInput(
            f"{name} needs a ray.data.Dataset, but got {type(dataset).__name__}"
        )
    _refuse_partial_writes(dataset.context)
    ordered = Dataset.copy(dataset, _deep_copy=True)  # a plain copy would share the context
    ordered.context.execution_options.preserve_order = True
    sink = ArtifactDatasink(
        mirror, name, description, meta=meta, overwrite=overwrite, expires=expires
    )
    sink._context_checked = True
    ordered.write_datasink(sink, **copy.deepcopy(options))
    return cast(str, sink.id)


def _refuse_partial_writes(context: Any) -> None:
    if context.max_errored_blocks:
        raise casstore.InvalidInput(
            "max_errored_blocks lets Ray drop failed blocks, and the artifact would lack their "
            "rows",
            advice="set it to 0 in the dataset's context",
        )
    if context.checkpoint_config is not None:
        raise casstore.InvalidInput(
            "checkpoint_config makes Ray skip the rows of an earlier run, and the artifact would "
            "lack them",
            advice="set it to None in the dataset's context",
        )
