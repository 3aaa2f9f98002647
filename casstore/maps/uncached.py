"""A map where caching is off. It has the same workers, and its results stay in memory."""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple, cast

import numpy as np

from ..core.provenance.origins import Origin
from ..errors import Unsupported
from .calling import Caller, Pace, outcomes
from .concatenated import Concatenated, field_of
from .effects import generators_kept, generators_now, seed_for
from .results import Failure, Results
from .tasks import described
from .workers import Lost, WorkerPool

_TASKS = 16  # for each worker


class Share(NamedTuple):
    """A task. It has no `items` for a worker that has the map's already."""

    positions: Sequence[int]
    items: list[Any] | None


class _Raised(NamedTuple):
    error: str
    traceback: str


class Uncached:
    """`cached` is the decorated function, which can be sent to an executor's workers."""

    def __init__(
        self, cached: Any, leading: tuple[Any, ...], kwargs: dict[str, Any], pace: Pace
    ) -> None:
        self._arguments = cached, leading, kwargs, pace
        self.caller, self.pace = Caller(cached._function, leading, kwargs, pace), pace
        self.name, self.is_async = cached._function.name, cached._function.is_async
        self._generators = generators_now()

    def __reduce__(self) -> tuple[Any, ...]:
        return Uncached, self._arguments, {"_generators": self._generators}

    def libraries(self) -> set[str]:
        return {"torch"}  # nothing has looked at the code, so it may use CUDA

    def perform(self, task: Share, items: Any, starting: object) -> list[Any]:
        given, size = task.items or [items[at] for at in task.positions], self.pace.batch_size or 1
        jobs = list(zip(task.positions, given, strict=True))

        def run(batch: list[Any]) -> list[list[Any]]:  # a result may itself be an exception
            seed_for(str(batch[0][0]).encode(), self._generators)
            return [[each] for each in self.caller.results_of([item for _, item in batch])]

        with self.caller.prepared():
            return [
                _Raised(*described(outcome)) if isinstance(outcome, Exception) else outcome[0]
                for start in range(0, len(given), size)
                for _, outcome in outcomes(run, jobs[start : start + size], self.pace.retries)
            ]

    def results(self, items: Sequence[Any], worker_pool: WorkerPool) -> "Values":
        with closing(worker_pool) as workers, generators_kept(self._generators):
            found = sorted(self._outcomes(items, workers), key=lambda each: each[0])
        results = Values([each for _, each in found if type(each) is not _Raised])
        results.failures = [Failure(at, items[at], *it) for at, it in found if type(it) is _Raised]
        results.built = len(results)
        return results

    def _outcomes(self, items: Sequence[Any], workers: WorkerPool) -> Iterator[tuple[int, Any]]:
        size, every = self.pace.batch_size or 1, range(len(items))
        if not self.pace.timeout:  # or else a worker's end would lose what it has finished
            size *= max(1, len(items) // size // workers.size // _TASKS)
        pending, running = deque(every[start : start + size] for start in every[::size]), 0
        losses = Counter[int]()
        while pending or running:
            while pending and running < workers.size:
                positions, running = pending.popleft(), running + 1
                given = None if workers.has_the_items else [items[at] for at in positions]
                workers.submit(Share(positions, given))
            ((positions, _), outcome), running = workers.finished(), running - 1
            if not isinstance(outcome, Lost):
                yield from zip(positions, outcome, strict=True)
            elif len(positions) > 1:
                pending += (range(at, at + 1) for at in positions)
            elif losses[positions[0]] < self.pace.retries:
                losses[positions[0]] += 1
                pending.append(positions)
            else:
                yield positions[0], _Raised(outcome.why, "")


class Values(Results[Any]):
    """The results themselves."""

    def __init__(self, values: list[Any]) -> None:
        self._rows, self._artifact = values, None
        self.built = self.reused = 0
        self.failures = []

    @property
    def id(self) -> str:
        raise Unsupported("results have no id where caching is off", advice="turn it on")

    def __getitem__(self, index: Any) -> Any:
        return Values(self._rows[index]) if isinstance(index, slice) else self._rows[index]

    def __iter__(self) -> Iterator[Any]:
        yield from self._rows

    def concatenated(self, field: str | int | None = None) -> Concatenated:
        parts = [field_of(each, field) for each in self]
        joined = np.concatenate([each for each in parts if len(each)] or parts).view(_Joined)
        joined.starts = np.cumsum([0, *map(len, parts)])
        return cast(Concatenated, joined)

    def __repr__(self) -> str:
        return f"<Results, not cached: {len(self):,} items; {len(self.failures):,} failed>"

    def _origins(self) -> list[Origin]:
        return []

    def __casstore_describe__(self) -> Any:
        return self._rows

    def __reduce__(self) -> tuple[Any, ...]:
        return Values, (self._rows,), {"built": self.built}


class _Joined(np.ndarray[Any, Any]):
    starts: Any

    def __getitem__(self, index: Any) -> Any:
        return np.asarray(self)[index]
