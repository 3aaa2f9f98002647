"""Tells a project's own code and files from those of Python and of installed libraries."""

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
ROOT = "<project>"
"""Stands for the project's folder in paths, so that a moved checkout has the same ones."""

_OURS = ("casstore", "casstore_cli")
_EXEMPT = {"numpy", *_OURS, *sys.stdlib_module_names}
_STANDARD = tuple({f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib")})
_ROOT_FILES = (".git", "pyproject.toml", "setup.py")


def name_of(scope: Scope) -> str:
    name = str(scope.get("__name__") or "__main__")
    return "__main__" if name == "__mp_main__" else name  # as multiprocessing's workers call it


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_installed(path: str) -> bool:
    return path.startswith(_STANDARD) or "/site-packages/" in path or "/dist-packages/" in path


class Project:
    """The code round one cached function, whose module has the globals `scope`.

    That is all that is in neither the standard library nor an installed distribution, and the
    function's own package in any case.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope, self.module = scope, name_of(scope)
        file = _file_of(scope)
        folder = _import_folder(self.module, file) if file else os.getcwd()
        self.root = folder if is_installed(f"{folder}/") else _checkout_round(folder)
        self._owned: dict[object, bool] = {}
        self._inside = self.root.rstrip("/") + "/"

    def owns(self, scope: Scope) -> bool:
        key = scope.get("__name__"), scope.get("__file__")
        if type(key[0]) is not str or type(key[1]) is not str:
            return self._owns(name_of(scope), _file_of(scope))
        if key not in self._owned:  # a trace asks for every frame of every event
            self._owned[key] = self._owns(name_of(scope), _file_of(scope))
        return self._owned[key]

    def owns_module(self, name: str) -> bool:
        """Say whether a module is the project's, without importing it."""
        if name in (self.module, "__main__", "__mp_main__"):
            return True
        if module := sys.modules.get(name):
            return self.owns(getattr(module, "__dict__", {}))
        file = _origin(package_of(name))
        return file is not None and self._owns(package_of(name), file)

    def _owns(self, name: str, file: str | None) -> bool:
        package = package_of(name)
        if name == self.module or (package == package_of(self.module) and package != "casstore"):
            return True
        if file:
            return package not in _OURS and not _is_library(name, file)
        if package != name and package in sys.modules:  # a compiled library's inner module
            return self.owns_module(package)
        return package not in _EXEMPT and not name.startswith("namedtuple_")

    def label(self, module: str, name: str) -> str:
        """Name something in a module. The function's own module is implied, whatever its name."""
        module = "__main__" if module == "__mp_main__" else module
        return name if module == self.module else f"{module}.{name}"

    def relative(self, text: str) -> str:
        if not (text.startswith(self._inside) or text == self.root) or self.root == "/":
            return text
        return ROOT + text[len(self.root) :]

    def absolute(self, text: str) -> str:
        return self.root + text[len(ROOT) :] if text.startswith(ROOT) else text


def is_exempt(package: str) -> bool:
    return package in _EXEMPT


@cache
def distributions_of(package: str) -> dict[str, str]:
    """Return the public version of each distribution that provides a top-level package."""
    file = _origin(package)
    found = {}
    for info in _metadata_folders(_import_folder(package, file), package) if file else ():
        name, _, version = os.path.splitext(info)[0].partition("-")
        found[normalised(name)] = version.partition("+")[0].partition("-")[0]
    return found


def version_of(package: str) -> str:
    if versions := distributions_of(package):
        return ", ".join(versions[name] for name in sorted(versions))
    return ABSENT if _origin(package) is None else "unknown"


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def _file_of(scope: Scope) -> str | None:
    if isinstance(file := scope.get("__file__"), str) and not file.startswith("<"):
        return os.path.abspath(file)
    folder = next(iter(scope.get("__path__") or ()), None)  # a namespace package has no file
    return f"{folder}/__init__.py" if isinstance(folder, str) else None


def _origin(package: str) -> str | None:
    """Return a top-level package's file, "" if it has none, or None if there is no such package."""
    if module := sys.modules.get(package):
        return _file_of(getattr(module, "__dict__", {})) or ""
    with suppress(ImportError, ValueError):
        if spec := find_spec(package):
            file = spec.origin if spec.has_location else None
            return _file_of({"__file__": file, "__path__": spec.submodule_search_locations}) or ""
    return None


def _import_folder(module: str, file: str) -> str:
    """Return the entry of `sys.path` under which a module's file has that name."""
    for _ in range(module.count(".") + 1 + os.path.basename(file).startswith("__init__.")):
        file = os.path.dirname(file)
    return file


def _checkout_round(folder: str) -> str:
    parent = folder
    while parent not in ("/", os.path.expanduser("~")):
        if any(os.path.exists(f"{parent}/{name}") for name in _ROOT_FILES):
            return parent
        parent = os.path.dirname(parent)
    return folder


@cache
def _is_library(module: str, file: str) -> bool:
    return is_installed(file) or bool(
        _metadata_folders(_import_folder(module, file), package_of(module))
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
