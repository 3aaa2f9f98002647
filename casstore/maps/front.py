"""`f.map`: checks its arguments, runs the driver, and publishes the map as one ref."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

from ..config.settings import is_enabled
from ..core.batches.table import Table
from ..core.provenance.recorder import current
from ..deps.world.tap import muted
from ..errors import InvalidInput, ItemsFailed, storage_errors
from ..events import log
from ..lockfiles.uses import lines_for, note_use, open_locked
from ..model.calls import text_of_fields
from ..model.credentials import hint_of
from ..model.refs import Address, key_of
from ..model.units import Age, count, first_few, parse_age
from ..posix.interrupts import uninterrupted
from .calling import Pace
from .calls import Calls
from .driver import Driver
from .effects import generators_kept, generators_now, pickles_in
from .pools import pool_for, require_workers
from .publishing import published
from .results import Failure, Results
from .tasks import perform
from .uncached import Uncached
from .work import Work
from .writer import Writer


def map_calls(
    cached: Any,
    leading: tuple[Any, ...],
    items: Iterable[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    workers: int = 1,
    executor: Executor | None = None,
    errors: str = "raise",
    batch_size: int | None = None,
    retries: int = 0,
    timeout: "Age | None" = None,
) -> Results[Any]:
    if errors not in ("raise", "skip"):
        raise InvalidInput(f"errors={errors!r:.80} is unknown", advice="use 'raise' or 'skip'")
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InvalidInput(f"the items must be a collection, not {items!r:.80}", advice="list them")
    if not isinstance(kwargs, Mapping | None):
        raise InvalidInput(
            f"kwargs must map the other arguments' names to values, not {kwargs!r:.80}"
        )
    pace = Pace(batch_size, retries, None if timeout is None else parse_age(timeout))
    is_cached = is_enabled(cached._store._settings.enabled)
    calls = muted(Calls if is_cached else Uncached)(cached, leading, dict(kwargs or {}), pace)
    listed = items if isinstance(items, list | range | Results) else list(items)
    if isinstance(calls, Uncached):
        require_workers(workers, executor)
        results = calls.results(listed, pool_for(calls, calls.perform, listed, workers, executor))
        if results.failures and errors == "raise":
            raise items_failed(calls.name, results.failures, results, calls.caller.parameter)
        return results
    assert isinstance(calls, Calls)
    if calls.settings.lock and len(listed):
        return _locked(calls, listed, errors)
    return _mapped(calls, listed, workers, executor, errors)


@muted
def _mapped(
    calls: Calls, listed: Sequence[Any], workers: int, executor: Executor | None, errors: str
) -> Results[Any]:
    calls.generators = generators_now()
    with generators_kept(calls.generators):
        driver = drive(calls, listed, workers, executor, calls.keying(listed))
    calls.conclude(table := driver.table(), driver.failed, driver.has_unkept)
    artifact, has_barred = None, driver.has_barred(table)
    if driver.is_stored and not (has_barred and driver.failed and errors == "raise"):
        artifact = published(calls, driver.index, table, listed, has_barred=has_barred)
    driver.count_builds(artifact)
    final = table if artifact is None else Table.of(artifact)
    results = Results[Any](final, calls.classes(), artifact, pickles_in(table))
    results.built, results.failures = driver.built, driver.failures()
    results.reused = len(results) - results.built
    if results.failures and errors == "raise":
        raise items_failed(calls.name, results.failures, results, calls.parameter)
    if artifact is not None:
        failed = [each.index for each in results.failures]
        note_use(calls.resolver, artifact, lambda: calls.identity(listed), failed)
    elif outer := current.get():
        outer.add_parents(results)
    elif calls.settings.record and len(results):
        log.warning("the map of %s cannot have a ref, so the lock file lacks it", calls.name)
    return results


@muted
def _locked(calls: Calls, items: Sequence[Any], errors: str) -> Results[Any]:
    resolver, identity = calls.resolver, calls.identity(items)
    asked = text_of_fields({**next(iter(calls.families.values()), {}), "@items": len(items)})
    artifact = uninterrupted(open_locked)(
        resolver, Address(calls.name, key_of(asked), asked), identity
    )
    table = Table.of(artifact)
    results = Results[Any](table, calls.classes(), artifact, pickles_in(table))
    results.reused = len(results)
    uninterrupted(calls.restore)(table)
    with storage_errors(f"look up the map of {calls.name}"):
        lines = lines_for(str(calls.settings.lock), calls.name, identity)
    failed = sorted({int(at) for line in lines for at in line.failed.split()})
    results.failures = [
        Failure(at, items[at], "it failed in the recorded run", "")
        for at in failed
        if at < len(items)
    ]
    if results.failures and errors == "raise":
        raise items_failed(calls.name, results.failures, results, calls.parameter)
    note_use(resolver, artifact, lambda: identity, failed)
    return results


def drive(
    work: Work,
    items: Sequence[Any],
    workers: int,
    executor: Executor | None,
    keying: AbstractContextManager[None],
) -> Driver:
    """The items get their keys within `keying`."""
    require_workers(workers, executor)
    with keying:
        driver = Driver(work, items)
    is_in_flight = work.is_async and executor is None
    with Writer(work, driver.index.attempt) if is_in_flight else nullcontext() as writer:
        if len(items):
            task = partial(perform, work, shared=writer)
            driver.run(partial(pool_for, work, task, items, workers, executor))
    return driver


def items_failed(
    name: str, failures: list[Failure], results: object = None, parameter: str = ""
) -> ItemsFailed:
    listed = first_few([each._shown(hint_of(parameter)) for each in failures[:6]], 5)
    error = ItemsFailed(
        f"{count(len(failures), 'item')} of {name} failed: {listed}",
        advice="the others are kept, and only these will run again",
    )
    error.failures, error.results = failures, results
    if trace := failures[0].traceback:
        error.add_note(f"The first one's traceback:\n{trace.rstrip()}")
    return error
