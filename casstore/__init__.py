"""A content-addressed artifact store for dataset caches: whole or absent, built once, mapped."""

from __future__ import annotations

import importlib
import sys
from typing import TYPE_CHECKING, Any

from .errors import (
    CommandFailed,
    Conflict,
    Corrupt,
    Error,
    InvalidInput,
    ItemsFailed,
    Miss,
    Nondeterministic,
    ReadOnly,
    SourceChanged,
    StorageError,
    Timeout,
    Unavailable,
    Unsupported,
)
from .version import __version__ as __version__

if sys.platform == "win32":
    raise ImportError(
        "casstore needs POSIX locks and renames, which Windows lacks; use it in WSL 2"
    )

from .posix import forks, interrupts  # noqa: F401  # from now on, a fork waits for our imports

if TYPE_CHECKING:
    from .cache.explain import Explanation, Neighbour
    from .core.artifact import Artifact
    from .core.describe import Description, describe, differences
    from .core.lazy import LazyArray
    from .core.provenance.lineage import Lineage
    from .core.stage import Stage
    from .core.transaction import Transaction
    from .core.trust import Signature
    from .default import cached
    from .events import Progress, reporting
    from .formats.codecs import Codec, Encoded, register_codec
    from .integrations.joblib import Memory as Memory
    from .maps.concatenated import Concatenated
    from .maps.results import Failure, Results
    from .mirror.api import Mirror
    from .mirror.upload import Receipt, Upload
    from .model.canonical import Opaque, Record
    from .model.difference import Difference
    from .model.file import File
    from .model.manifest import Entry, Manifest
    from .model.provenance import Parent, Provenance
    from .model.refs import Address, Ref
    from .model.reports import (
        DoctorReport,
        Evicted,
        Finding,
        Freed,
        GcReport,
        NameStats,
        NameUsage,
        Problem,
        Transfer,
        Usage,
        VerifyReport,
    )
    from .model.secret import Secret
    from .sources.inputs import InputCheck
    from .store import Store

# These are imported on first use, so that a program pays only for the features that it uses.
_LAZY = {
    "cache.explain": "Explanation Neighbour",
    "maps.concatenated": "Concatenated",
    "maps.results": "Failure Results",
    "core.artifact": "Artifact",
    "core.describe": "Description describe differences",
    "core.lazy": "LazyArray",
    "core.provenance.lineage": "Lineage",
    "core.stage": "Stage",
    "core.transaction": "Transaction",
    "core.trust": "Signature",
    "default": "cached",
    "integrations.joblib": "Memory",
    "events": "Progress reporting",
    "formats.codecs": "Codec Encoded register_codec",
    "mirror.api": "Mirror",
    "mirror.upload": "Receipt Upload",
    "model.canonical": "Opaque Record",
    "model.difference": "Difference",
    "model.file": "File",
    "model.manifest": "Entry Manifest",
    "model.provenance": "Parent Provenance",
    "model.refs": "Address Ref",
    "model.secret": "Secret",
    "sources.inputs": "InputCheck",
    "store": "Store",
    "model.reports": "DoctorReport Evicted Finding Freed GcReport NameStats NameUsage Problem "
    "Transfer Usage VerifyReport",
}

# `Memory` needs joblib, and so is left out of `import *`.
__all__ = [
    "Address", "Artifact", "Codec", "CommandFailed", "Concatenated", "Conflict", "Corrupt",
    "Description", "Difference", "DoctorReport", "Encoded", "Entry", "Error", "Evicted",
    "Explanation", "Failure", "File", "Finding", "Freed", "GcReport", "InputCheck", "InvalidInput",
    "ItemsFailed", "LazyArray", "Lineage", "Manifest", "Mirror", "Miss", "NameStats", "NameUsage",
    "Neighbour", "Nondeterministic", "Opaque", "Parent", "Problem", "Progress", "Provenance",
    "ReadOnly", "Receipt", "Record", "Ref", "Results", "Secret", "Signature", "SourceChanged",
    "Stage", "StorageError", "Store", "Timeout", "Transaction", "Transfer", "Unavailable",
    "Unsupported", "Upload", "Usage", "VerifyReport", "cached", "describe", "differences",
    "register_codec", "reporting",
]  # fmt: skip

if not TYPE_CHECKING:  # a type checker that saw this would accept a misspelt name

    @interrupts.uninterrupted
    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names.split():
                value = globals()[name] = getattr(
                    importlib.import_module(f"{__name__}.{module}"), name
                )
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
