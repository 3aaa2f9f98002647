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
    Miss,
    Nondeterministic,
    ReadOnly,
    SourceChanged,
    StorageError,
    Timeout,
    Unavailable,
    Unsupported,
)

if sys.platform == "win32":
    raise ImportError(
        "casstore needs POSIX locks and renames, which Windows lacks; use it in WSL 2"
    )

from .posix import forks, interrupts  # noqa: F401  # from now on, a fork waits for our imports

if TYPE_CHECKING:
    from .cache.explain import Explanation
    from .core.artifact import Artifact
    from .core.describe import Description, describe, differences
    from .core.stage import Stage
    from .core.transaction import Transaction
    from .events import Progress, reporting
    from .formats.codec import Codec, Encoded
    from .formats.registry import register_codec
    from .mirror.api import Mirror
    from .mirror.upload import Receipt, Upload
    from .model.file import File
    from .model.refs import Ref
    from .model.reports import DoctorReport, GcReport, Transfer, Usage, VerifyReport
    from .store import Store

__version__ = "0.1.0"

# Imported on first use, so that a program pays only for the features it has.
_LAZY = {
    "cache.explain": ("Explanation",),
    "core.artifact": ("Artifact",),
    "core.describe": ("Description", "describe", "differences"),
    "core.stage": ("Stage",),
    "core.transaction": ("Transaction",),
    "events": ("Progress", "reporting"),
    "formats.codec": ("Codec", "Encoded"),
    "formats.registry": ("register_codec",),
    "mirror.api": ("Mirror",),
    "mirror.upload": ("Receipt", "Upload"),
    "model.file": ("File",),
    "model.refs": ("Ref",),
    "store": ("Store",),
    "model.reports": ("DoctorReport", "GcReport", "Transfer", "Usage", "VerifyReport"),
}

__all__ = [
    "Artifact",
    "Codec",
    "CommandFailed",
    "Conflict",
    "Corrupt",
    "Description",
    "DoctorReport",
    "Encoded",
    "Error",
    "Explanation",
    "File",
    "GcReport",
    "InvalidInput",
    "Mirror",
    "Miss",
    "Nondeterministic",
    "Progress",
    "ReadOnly",
    "Receipt",
    "Ref",
    "SourceChanged",
    "Stage",
    "StorageError",
    "Store",
    "Timeout",
    "Transaction",
    "Transfer",
    "Unavailable",
    "Unsupported",
    "Upload",
    "Usage",
    "VerifyReport",
    "describe",
    "differences",
    "register_codec",
    "reporting",
]

if not TYPE_CHECKING:  # or a misspelt name would type-check

    @interrupts.uninterrupted
    def __getattr__(name: str) -> Any:
        for module, names in _LAZY.items():
            if name in names:
                value = globals()[name] = getattr(
                    importlib.import_module(f"{__name__}.{module}"), name
                )
                return value
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
