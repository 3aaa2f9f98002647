"""`ingest` publishes one version of a source, and remembers what was read."""

import os
from collections.abc import Mapping
from typing import Any

from ..config.locations import source_path
from ..errors import InvalidInput
from ..sources import memos
from ..sources.files import LocalSource
from ..sources.snapshot import Snapshot, Source
from .artifact import Artifact
from .describe import Description
from .provenance.recorder import ProvenanceRecorder
from .publisher import Publisher
from .resolver import Resolver


def ingest(
    resolver: Resolver,
    name: str,
    place: object,
    description: Description,
    *,
    ready: str | None,
    timeout: float,
    attempts: int,
    overwrite: bool,
    expect: object,
    storage_options: Mapping[str, Any] | None,
) -> Artifact:
    if not isinstance(attempts, int) or attempts < 1:
        raise InvalidInput(f"attempts must be 1 or more, not {attempts!r}")
    if ready is not None and (not isinstance(ready, str | os.PathLike) or "\0" in str(ready)):
        raise InvalidInput(f"ready must name a marker, like '_SUCCESS', not {ready!r:.80}")
    if not isinstance(storage_options, Mapping | None):
        raise InvalidInput(
            f"storage_options must be a dict, not a {type(storage_options).__name__}"
        )
    source: Source
    if path := source_path(place):
        source = LocalSource(
            path, tolerate="nobody", leave_out=resolver.writes_to, has_marker=ready is not None
        )
    elif str(place).startswith(("gs://", "az://")):
        from ..sources.buckets import BucketSource

        source = BucketSource(str(place), storage_options or {})
    else:
        from ..sources.urls import RemoteSource

        source = RemoteSource(str(place), storage_options or {})
    remembered = memos.load(resolver.memos(), source.identity)
    snapshot = Snapshot(source, remembered, ready=ready, timeout=timeout, attempts=attempts)
    recorder = ProvenanceRecorder("ingest")
    if path:
        recorder.add_inputs([path])
    else:
        recorder.inputs.add(source.location)
    with Publisher(resolver, recorder) as publisher:
        artifact = publisher.publish(
            name, description, snapshot, overwrite=overwrite, expect=expect
        )
    if snapshot.memo and snapshot.memo is not remembered:
        memos.save(resolver.memos(), source.identity, snapshot.memo)
    return artifact
