"""Refuse a framework that is missing, or whose private seams may have moved."""

import importlib
import os
import re

OVERRIDE = "CASSTORE_ANY_FRAMEWORK_VERSION"


def require(module: str, *, extra: str, at_least: str, below: str) -> None:
    """Import `module`, or raise an `ImportError` that says what to install.

    The version comes from the module itself, since frameworks often run from a source tree that
    has no package metadata.
    """
    install = f"install casstore with its `{extra}` extra"
    try:
        version = str(importlib.import_module(module).__version__)
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise  # the framework is there, and lacks a dependency of its own
        raise ModuleNotFoundError(
            f"this integration needs {module}, which is not installed; {install}", name=module
        ) from error
    if _release(at_least) <= _release(version) < _release(below) or os.environ.get(OVERRIDE):
        return
    raise ImportError(
        f"casstore supports {module} from {at_least} to below {below}, but found {version}; "
        f"{install}, or set {OVERRIDE}=1 to try this version",
        name=module,
    )


def _release(version: str) -> tuple[int, ...]:
    """Return a version's leading numbers, such as (0, 21, 0) for "0.21.0rc1+abc"."""
    numbers = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, numbers[0].split("."))) if numbers else ()
