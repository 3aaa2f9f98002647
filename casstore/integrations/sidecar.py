"""Sidecars, such as a dataset's metrics, for tools that would write them beside the dataset.

A sidecar is a JSON value. It lives in the user's own store, keyed by the dataset's content and
config, so the dataset's folder may be shared and read-only.
"""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import casstore

MEMBER = "sidecar.json"


@dataclass(frozen=True)
class Sidecar:
    """The value now on record, the JSON file that holds it, and how it came to be there."""

    value: Any
    path: Path
    outcome: Literal["written", "matched", "overwritten"]


def keep_sidecar(
    store: casstore.Store,
    name: str,
    dataset: str | os.PathLike[str],
    value: Any,
    *,
    config: Any = None,
    beside: str | os.PathLike[str] | None = None,
    matches: Callable[[Any, Any], bool] | None = None,
    overwrite: bool = False,
) -> Sidecar:
    """Record `value` as the sidecar of `dataset` under `config`, or confirm the one on record.

    Missing: writes it to `store`. Matches: writes nothing. Differs: raises `Conflict` with the
    differing fields, unless `overwrite`. `matches(recorded, value)` defaults to equality.

    A file at `beside` counts as on record, and is never written: overwriting it puts a sidecar in
    the store that overrules it for as long as it stays the same.
    """
    encoded = _encode(name, value)
    value = json.loads(encoded)  # compare like with like: tuples are lists on record
    matches = matches or _equal
    shipped = _read(Path(beside)) if beside is not None and os.path.exists(beside) else None
    if shipped and matches(shipped.value, value):
        return shipped
    description = {
        "dataset": casstore.File(dataset),
        "config": config,
        "overrules": casstore.File(shipped.path) if shipped else None,
    }
    stored = _look_up(store, name, description)
    if not stored and not shipped:
        try:
            with store.publish(name, {MEMBER: encoded}, description) as artifact:
                return Sidecar(value, artifact.path(MEMBER), "written")
        except casstore.Conflict:  # another process got there first: judge its value like any other
            stored = _look_up(store, name, description)
    if stored and matches(stored.value, value):
        return stored
    if (recorded := stored or shipped) and not overwrite:
        where = f"in the store, as {name}" if stored else f"at {recorded.path}"
        fields = "".join(f"\n  {line}" for line in casstore.differences(recorded.value, value))
        raise casstore.Conflict(
            f"the sidecar of {os.fspath(dataset)} differs from the one {where}",
            advice=f"overwrite it if the new values are right:{fields}",
        )
    with store.publish(name, {MEMBER: encoded}, description, overwrite=True) as artifact:
        return Sidecar(value, artifact.path(MEMBER), "overwritten")


def _equal(recorded: Any, value: Any) -> bool:
    """Say whether two values are equal. Unlike `==`, this holds a NaN equal to itself."""
    return not casstore.differences(recorded, value)


def _encode(name: str, value: Any) -> bytes:
    try:
        return json.dumps(value, indent=4).encode()
    except (TypeError, ValueError) as error:
        raise casstore.InvalidInput(
            f"the sidecar {name} is not a JSON value ({error})", advice="convert it to one"
        ) from error


def _look_up(store: casstore.Store, name: str, description: Any) -> Sidecar | None:
    try:
        artifact = store.get(name, description)
    except casstore.Miss:
        return None
    with artifact:
        return _read(artifact.path(MEMBER))


def _read(path: Path) -> Sidecar:
    try:
        return Sidecar(json.loads(path.read_bytes()), path, "matched")
    except ValueError as error:
        raise casstore.Corrupt(
            f"the sidecar {path} is not valid JSON ({error})", advice="repair or delete it"
        ) from error
