"""`f.map`: checks its arguments, runs the driver, and publishes the map as one ref."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from typing import Any

import numpy as np

from ...core.artifact import Artifact
from ...core.repository import OpenArtifact, Repository
from ...core.resolver import Resolver
from ...errors import (
    Corrupt,
    InvalidInput,
    ItemsFailed,
    Miss,
    ReadOnly,
    Unavailable,
    storage_errors,
)
from ...events import log
from ...model.records import MAP
from ...model.refs import Address
from ...model.units import count, first_few
from ...posix.interrupts import uninterrupted
from ..batches import editing
from ..batches.table import Table
from .calls import Calls
from .crews import Alone, Crew, Forked, OnExecutor, why_not_fork
from .driver import Driver
from .results import Failure, Results, id_of
from .work import Work


def map_calls(
    cached: Any,
    leading: tuple[Any, ...],
    items: Iterable[Any],
    kwargs: Mapping[str, Any] | None = None,
    *,
    workers: int = 1,
    executor: Executor | None = None,
    errors: str = "raise",
) -> Results[Any]:
    if errors not in ("raise", "skip"):
        raise InvalidInput(f"errors={errors!r:.80} is unknown", advice="use 'raise' or 'skip'")
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InvalidInput(f"the items must be a collection, not {items!r:.80}", advice="list them")
    if not isinstance(kwargs, Mapping | None):
        raise InvalidInput(
            f"kwargs must map the other arguments' names to values, not {kwargs!r:.80}"
        )
    calls = Calls(cached, leading, dict(kwargs or {}))
    driver = drive(
        calls,
        items if isinstance(items, list | range | Results) else list(items),
        workers,
        executor,
    )
    calls.conclude(table := driver.table())
    artifact = _published(calls, table)
    results = Results[Any](
        table if artifact is None else Table.of(artifact), calls.classes(), artifact
    )
    results.built, results.failures = driver.built, driver.failures()
    results.reused = len(results) - results.built
    if results.failures and errors == "raise":
        raise items_failed(calls.name, results.failures, results)
    return results


def drive(work: Work, items: Sequence[Any], workers: int, executor: Executor | None) -> Driver:
    if not isinstance(workers, int) or workers < 1:
        raise InvalidInput(f"workers must be a number from 1 up, not {workers!r:.80}")
    if not isinstance(executor, Executor | None):
        raise InvalidInput(f"{executor!r:.80} is not a concurrent.futures.Executor")

    def crew() -> Crew:
        if executor is not None:
            return OnExecutor(work, executor, workers)
        if workers > 1 and not (why := why_not_fork(work.libraries())):
            return Forked(work, items, workers)
        if workers > 1:
            log.warning("%s runs in one process, since %s; pass an executor", work.name, why)
        return Alone(work, items)

    driver = Driver(work, items)
    if len(items):
        driver.run(crew)
    return driver


def items_failed(name: str, failures: list[Failure], results: object = None) -> ItemsFailed:
    listed = first_few(list(map(str, failures[:6])), 5)
    error = ItemsFailed(
        f"{count(len(failures), 'item')} of {name} failed: {listed}",
        advice="the others are kept, and only these will run again",
    )
    error.failures, error.results = failures, results
    if trace := failures[0].traceback:
        error.add_note(f"The first one's traceback:\n{trace.rstrip()}")
    return error


@uninterrupted
def _published(work: Work, table: Table) -> Artifact | None:
    """Return the map's own ref. It goes only where its items are, so that none must travel."""
    resolver, places = work.resolver, table.places()
    if not places:
        return None
    is_all_here = places == {resolver.root}
    targets: list[Repository] = [resolver.home] if is_all_here else []
    if resolver.push_to and places <= {resolver.root, resolver.push_to.location}:
        targets.insert(0, resolver.push_to)
    with storage_errors(f"publish the map of {work.name}"), suppress(ReadOnly, Unavailable):
        found = _existing(resolver.alone() if is_all_here else resolver, work.name, table)
        if found is not None or not targets:
            return found and Artifact(resolver, *found)
        resolver.home.require_writable("publish a map")
        fields, more = next(iter(work.families.values())), {"items": len(table.rows)}
        address = editing.publish(
            resolver, targets, work.name, fields, table, more | {"map": id_of(table)}
        )
        return Artifact(resolver, resolver.open(address), address)
    return None


def _existing(resolver: Resolver, name: str, table: Table) -> tuple[OpenArtifact, Address] | None:
    """Open a map that has the same results for the same calls."""
    mark = f'"{MAP}":"{id_of(table)}"'
    for ref in resolver.refs(name, exact=True):
        if mark in ref.text and not isinstance(
            found := resolver.find(ref.address, touch=True), Miss
        ):
            with suppress(Corrupt):
                if np.array_equal(
                    Table.of(Artifact(resolver, found)).rows["key"], table.rows["key"]
                ):
                    return found, ref.address
    return None
