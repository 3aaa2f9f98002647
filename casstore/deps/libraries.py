"""Says which files are installed libraries', and which version of each is imported."""

import os
import re
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from typing import Any

Scope = dict[str, Any]
"""A module's globals."""

ABSENT = "absent"

OURS = ("casstore", "casstore_cli")
_EXEMPT = {"numpy", *OURS, *sys.stdlib_module_names}
_STANDARD = tuple({f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib")})


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_installed(path: str) -> bool:
    return path.startswith(_STANDARD) or "/site-packages/" in path or "/dist-packages/" in path


def is_exempt(package: str) -> bool:
    return package in _EXEMPT


@cache
def distributions_of(package: str) -> dict[str, str]:
    """Return the public version of each distribution that provides a top-level package."""
    file = origin_of(package)
    found = {}
    for info in _metadata_folders(import_folder(package, file), package) if file else ():
        name, _, version = os.path.splitext(info)[0].partition("-")
        found[normalised(name)] = version.partition("+")[0].partition("-")[0]
    return found


def version_of(package: str) -> str:
    if versions := distributions_of(package):
        return ", ".join(versions[name] for name in sorted(versions))
    return ABSENT if origin_of(package) is None else "unknown"


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def file_of(scope: Scope) -> str | None:
    if isinstance(file := scope.get("__file__"), str) and not file.startswith("<"):
        return os.path.abspath(file)
    folder = next(iter(scope.get("__path__") or ()), None)  # a namespace package has no file
    return f"{folder}/__init__.py" if isinstance(folder, str) else None


def origin_of(package: str) -> str | None:
    """Return a top-level package's file, "" if it has none, or None if there is no such package."""
    if module := sys.modules.get(package):
        return file_of(getattr(module, "__dict__", {})) or ""
    with suppress(ImportError, ValueError):
        if spec := find_spec(package):
            file = spec.origin if spec.has_location else None
            return file_of({"__file__": file, "__path__": spec.submodule_search_locations}) or ""
    return None


def import_folder(module: str, file: str) -> str:
    """Return the entry of `sys.path` under which a module's file has that name."""
    for _ in range(module.count(".") + 1 + os.path.basename(file).startswith("__init__.")):
        file = os.path.dirname(file)
    return file


@cache
def is_library(module: str, file: str) -> bool:
    return is_installed(file) or bool(
        _metadata_folders(import_folder(module, file), package_of(module))
    )


@cache
def _metadata_folders(folder: str, package: str) -> list[str]:
    """Return the names of the installation records in a folder that provide a package.

    `importlib.metadata.packages_distributions` would read those of every library, for seconds.
    """
    # A checkout keeps an `.egg-info` beside its own code, so that counts among libraries only.
    endings = (".dist-info", ".egg-info") if is_installed(f"{folder}/") else ".dist-info"
    try:
        infos = sorted(name for name in os.listdir(folder) if name.endswith(endings))
    except OSError:
        return []
    named = [info for info in infos if normalised(info.partition("-")[0]) == normalised(package)]
    return named or [info for info in infos if _provides(f"{folder}/{info}", package)]


def _provides(info: str, package: str) -> bool:
    for name in ("top_level.txt", "RECORD"):
        with suppress(OSError), open(f"{info}/{name}", "rb") as file:
            return bool(
                re.search(rb"(?m)^%s([/.]|\r?$)" % re.escape(os.fsencode(package)), file.read())
            )
    return False
