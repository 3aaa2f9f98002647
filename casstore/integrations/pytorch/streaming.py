"""`StreamingDataset` reads an artifact's rows block by block, so that they need not fit on disk."""

import copy
import itertools
import operator
import os
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch

import casstore

from .._background import Background, abandon
from . import order
from .board import Board, as_pairs, from_pairs
from .order import Lane, Order, Piece
from .table import Members, Table

_STATE_FORMAT = 1  # this changes with any change to the blocks or to their order


@dataclass
class _Pass:
    """This is how far one process has come in its lane."""

    epoch: int
    lane: Lane
    process: int
    yielded: int = 0


class StreamingDataset(torch.utils.data.IterableDataset):
    """Each epoch yields every row once, shared out among ranks and their DataLoader workers.

    `members` is a pattern or a list that names the shards, or None for all arrays; a sample is
    then a tensor. With a dict of such columns, a sample is a dict of tensors.

    Shards are cut into blocks of at most `block_bytes`. Each worker holds one block in memory
    while it fetches the next `prefetch`. With `shuffle`, `seed` and the epoch decide the order of
    the blocks, and of the rows in each.

    `rank` and `world_size` default to those of torch.distributed, or else to RANK and WORLD_SIZE.
    Rows that do not divide among the ranks are the `remainder`: "drop" leaves them out, "pad"
    repeats rows to fill the shares, and "keep" makes the shares unequal. Given the loader's
    `batch_size`, workers get whole batches, so that only one is short and `len(loader)` is exact.
    """

    def __init__(
        self,
        artifact: casstore.Artifact,
        members: Members = None,
        *,
        shuffle: bool = False,
        seed: int = 0,
        batch_size: int = 1,
        rank: int | None = None,
        world_size: int | None = None,
        remainder: Literal["drop", "pad", "keep"] = "drop",
        block_bytes: int = 32 << 20,
        prefetch: int = 1,
    ) -> None:
        if not isinstance(artifact, casstore.Artifact):
            raise casstore.InvalidInput(
                f"a dataset reads an artifact, not a {type(artifact).__name__}",
                advice="pass what `store.get` returns",
            )
        if remainder not in ("drop", "pad", "keep"):
            raise casstore.InvalidInput(
                f"`remainder` cannot be {remainder!r}", advice='pass "drop", "pad" or "keep"'
            )
        self._remainder = remainder
        self._shuffle = bool(shuffle)
        self._seed = _whole_number("seed", seed, least=0)
        self._batch_size = _whole_number("batch_size", batch_size, least=1)
        self._block_bytes = _whole_number("block_bytes", block_bytes, least=1)
        self._prefetch = _whole_number("prefetch", prefetch, least=0)
        self._given_rank = None if rank is world_size is None else _checked_rank(rank, world_size)
        self._group_rank: tuple[int, int] | None = None
        self._table = Table(artifact, members, self._block_bytes)
        self._share()  # so that a mistake is reported here, and not by a worker
        self.artifact = copy.copy(artifact)  # its own lease, whatever the caller closes
        self._board = Board()
        self._pass: _Pass | None = None
        self._loaded_in_worker: _Pass | None = None

    @property
    def epoch(self) -> int:
        """This is what `set_epoch` or `load_state_dict` last set, and at first 0."""
        return self._board.start.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next passes. Setting the same epoch keeps a loaded state."""
        if (epoch := _whole_number("epoch", epoch, least=0)) != self.epoch:
            self._post(epoch, None)

    def __len__(self) -> int:
        """Return the number of samples that this rank gets in a whole epoch."""
        return len(self._share())

    def __iter__(self) -> Iterator[Any]:
        worker = torch.utils.data.get_worker_info()
        number, workers = (worker.id, worker.num_workers) if worker else (None, 1)
        start = self._board.begin_pass(self._rank()[0], number, workers)
        lane = self._lanes(start.lanes, workers)[number or 0]
        self._pass = self._loaded_in_worker or _Pass(start.epoch, lane, os.getpid())
        self._loaded_in_worker = None
        return self._samples(self._pass)

    def _samples(self, progress: _Pass) -> Iterator[Any]:
        epoch = Order(self._table.blocks, self._seed if self._shuffle else None, progress.epoch)

        def fetch(piece: Piece) -> tuple[list[Any], Any]:
            wanted, rows = epoch.rows(piece)
            return self._table.read(self.artifact, wanted), rows

        pieces = epoch.pieces(progress.lane, self._share())
        coming: deque[Background[tuple[list[Any], Any]]] = deque()
        finish = abandon  # at the interpreter's exit, this module's names go before the generator
        try:
            while True:
                room = 1 + self._prefetch - len(coming)
                coming.extend(Background(fetch, each) for each in itertools.islice(pieces, room))
                if not coming:
                    return
                parts, rows = coming[0].result()
                for row in rows:
                    progress.yielded += 1
                    yield self._table.sample(parts, row)
                # Free this block before another is fetched.
                del parts, rows, coming[0]
        finally:
            finish(coming)

    def state_dict(self, loader: Any = None, batches: int | None = None) -> dict[str, Any]:
        """Return what is left of the epoch once `loader` has given `batches` in its current pass.

        Workers read ahead, so only the training loop knows that count. Without arguments, the
        state follows the last sample that was yielded in this process. It is plain JSON data,
        and the same on every rank unless the remainder is kept.
        """
        worker, rank = torch.utils.data.get_worker_info(), self._rank()[0]
        start = self._board.latest_pass(rank)
        epoch, lanes = start.epoch, start.lanes or [[range(len(self))]]
        if loader is not None or batches is not None:
            lanes = self._left_by(loader, batches, start.lanes)
        elif not worker and self._board.was_by_workers(rank):
            raise casstore.InvalidInput(
                "the dataset cannot tell how much of its workers' output has been used",
                advice="call state_dict(loader, batches), with the batches taken in this pass",
            )
        elif self._pass and self._pass.process == os.getpid():
            epoch, lanes = self._pass.epoch, [order.part(self._pass.lane, self._pass.yielded)]
        elif worker:
            lanes = [self._lanes(start.lanes, worker.num_workers)[worker.id]]
        return {**self._layout(), "epoch": epoch, "left": as_pairs(lanes)}

    def _left_by(self, loader: Any, batches: int | None, loaded: list[Lane] | None) -> list[Lane]:
        if not isinstance(loader, torch.utils.data.DataLoader) or (
            isinstance(loader.dataset, StreamingDataset) and loader.dataset is not self
        ):
            raise casstore.InvalidInput(
                "`loader` is not a DataLoader over this dataset",
                advice="call state_dict(loader, batches) on the loader's own dataset",
            )
        if loader.num_workers > 1 and not loader.in_order:
            raise casstore.InvalidInput(
                "with in_order=False, a count does not say which batches were taken",
                advice="leave the loader's `in_order` on",
            )
        batches = _whole_number("batches", batches, least=0)
        lanes, size = self._lanes(loaded, loader.num_workers or 1), loader.batch_size or 1
        if batches > (most := sum(order.count_batches(lanes, size, loader.drop_last))):
            raise casstore.InvalidInput(
                f"`batches` is {batches}, but this pass has only {most}",
                advice="count from 0 each time the loader is iterated, also after resuming",
            )
        return order.after(lanes, batches, size, loader.drop_last)

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Set the epoch, and make the next pass yield only what was left of it.

        With as many workers and the same batch size, it gives the very batches that were to come.
        """
        if not isinstance(state_dict, Mapping) or not {"format", "left"} <= set(state_dict):
            raise _not_a_state()
        for name, ours in self._layout().items():
            if (theirs := state_dict.get(name)) != ours:
                raise casstore.InvalidInput(
                    f"the state is of another dataset or layout: its `{name}` is {theirs!r}, "
                    f"and this one's is {ours!r}",
                    advice="make the dataset as it was made then, or start an epoch with set_epoch",
                )
        try:
            epoch, lanes = operator.index(state_dict["epoch"]), from_pairs(state_dict["left"])
        except (KeyError, TypeError, ValueError):
            raise _not_a_state() from None
        edges = [edge for pair in sorted(itertools.chain(*as_pairs(lanes))) for edge in pair]
        if (
            epoch < 0
            or not lanes
            or any(a > b for a, b in itertools.pairwise([0, *edges, len(self)]))
        ):
            raise _not_a_state()
        if torch.utils.data.get_worker_info():  # torchdata's StatefulDataLoader does this
            self._pass = self._loaded_in_worker = _Pass(epoch, lanes[0], os.getpid())
        else:
            self._post(epoch, lanes)

    def _layout(self) -> dict[str, Any]:
        """Return all that decides which row is at which position of a lane."""
        (rank, world_size), worker = self._rank(), torch.utils.data.get_worker_info()
        return {
            "format": _STATE_FORMAT,
            "artifact": self.artifact.id,
            "members": self._table.digest,
            "block_bytes": self._block_bytes,
            "shuffle": self._shuffle,
            "seed": self._seed,
            "world_size": world_size,
            "remainder": self._remainder,
            "rank": rank if self._remainder == "keep" else None,
            "worker": f"{worker.id} of {worker.num_workers}" if worker else None,
        }

    def _post(self, epoch: int, lanes: list[Lane] | None) -> None:
        self._board.post(epoch, lanes, self._rank()[0])
        self._pass = None

    def _lanes(self, loaded: list[Lane] | None, workers: int) -> list[Lane]:
        return order.deal(loaded or [[range(len(self))]], workers, self._batch_size)

    def _share(self) -> range:
        rank, world_size = self._rank()
        if self._remainder == "drop" and 0 < self._table.rows < world_size:
            raise casstore.InvalidInput(
                f"{self._table.rows} rows leave none for each of {world_size} ranks",
                advice='pass remainder="pad"',
            )
        return order.share_of(self._table.rows, rank, world_size, self._remainder)

    def _rank(self) -> tuple[int, int]:
        """Return the rank and the world's size. The process group may be newer than the dataset."""
        return self._given_rank or _rank_in_group() or self._group_rank or _rank_in_environment()

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker is in no process group, so it is told its parent's rank.
        return {**vars(self), "_group_rank": _rank_in_group() or self._group_rank, "_pass": None}

    def __copy__(self) -> Self:
        """A copy has an epoch of its own."""
        other = type(self).__new__(type(self))
        other.__dict__.update(self.__getstate__(), _board=copy.copy(self._board))
        return other


def _rank_in_group() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def _rank_in_environment() -> tuple[int, int]:
    rank, world_size = os.environ.get("RANK", ""), os.environ.get("WORLD_SIZE", "")
    if world_size in ("", "1") and rank in ("", "0"):
        return 0, 1
    if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
        raise casstore.InvalidInput(
            f"RANK={rank!r} and WORLD_SIZE={world_size!r} do not name a rank",
            advice="set both, with RANK the smaller, or pass `rank` and `world_size`",
        )
    return int(rank), int(world_size)


def _checked_rank(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None or world_size is None:
        raise casstore.InvalidInput(
            "only one of `rank` and `world_size` is given", advice="pass both or neither"
        )
    rank = _whole_number("rank", rank, least=0)
    return rank, _whole_number("world_size", world_size, least=rank + 1)


def _whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise casstore.InvalidInput(
            f"`{name}` cannot be {value!r}", advice=f"pass a whole number, {least} or more"
        )
    return operator.index(value)


def _not_a_state() -> casstore.InvalidInput:
    return casstore.InvalidInput(
        "this is not the state of a StreamingDataset",
        advice="pass what `state_dict` returned, unchanged",
    )
