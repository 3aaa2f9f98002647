"""Reads a cached call's result: each caller gets a value of its own, which it may change."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..formats import results
from ..formats.tree import Classes
from ..model.ids import ObjectId
from . import by_reference
from .artifact import Artifact


@dataclass
class Returned:
    """A result that has been found. It pickles by reference."""

    artifact: Artifact
    classes: Classes
    pickles: Collection[ObjectId]
    """The objects that are vouched for, and so may be unpickled."""
    built: Mapping[ObjectId, Any] = field(default_factory=dict)
    """What this very call has pickled into those. It gets the originals."""

    def value(self) -> Any:
        artifact, manifest = self.artifact, self.artifact.manifest
        if artifact._opened.remote:  # so that they are fetched together
            artifact.locate(manifest.members)
        return results.join(manifest.result, self.member, self.classes)

    def member(self, name: str) -> Any:
        artifact = self.artifact
        if (entry := artifact._entry(name)).id in self.built:
            return self.built[entry.id]
        value = artifact._with_classes(name, self.classes, self.pickles)
        by_reference.remember(value, artifact._resolver, artifact.manifest.id, entry)
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return Returned, (self.artifact, results.sendable(self.classes), self.pickles)
