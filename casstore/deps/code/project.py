"""Tells a project's own code and files from those of Python and of installed libraries."""

import os
import sys

from ..libraries import (
    OURS,
    Scope,
    file_of,
    import_folder,
    is_exempt,
    is_installed,
    is_library,
    origin_of,
    package_of,
)

ROOT = "<project>"
"""Stands for the project's folder in paths, so that a moved checkout has the same ones."""

_ROOT_FILES = (".git", "pyproject.toml", "setup.py")


def name_of(scope: Scope) -> str:
    name = str(scope.get("__name__") or "__main__")
    return "__main__" if name == "__mp_main__" else name  # as multiprocessing's workers call it


class Project:
    """The code round one cached function, whose module has the globals `scope`.

    That is all that is in neither the standard library nor an installed distribution, and the
    function's own package in any case.
    """

    def __init__(self, scope: Scope) -> None:
        self.scope, self.module = scope, name_of(scope)
        file = file_of(scope)
        folder = import_folder(self.module, file) if file else os.getcwd()
        self.root = folder if is_installed(f"{folder}/") else _checkout_round(folder)
        self._owned: dict[object, bool] = {}
        self._inside = self.root.rstrip("/") + "/"

    def owns(self, scope: Scope) -> bool:
        key = scope.get("__name__"), scope.get("__file__")
        if type(key[0]) is not str or type(key[1]) is not str:
            return self._owns(name_of(scope), file_of(scope))
        if key not in self._owned:  # a trace asks for every frame of every event
            self._owned[key] = self._owns(name_of(scope), file_of(scope))
        return self._owned[key]

    def owns_module(self, name: str) -> bool:
        """Say whether a module is the project's, without importing it."""
        if name in (self.module, "__main__", "__mp_main__"):
            return True
        if module := sys.modules.get(name):
            return self.owns(getattr(module, "__dict__", {}))
        file = origin_of(package_of(name))
        return file is not None and self._owns(package_of(name), file)

    def _owns(self, name: str, file: str | None) -> bool:
        package = package_of(name)
        if name == self.module or (package == package_of(self.module) and package != "casstore"):
            return True
        if file:
            return package not in OURS and not is_library(name, file)
        if package != name and package in sys.modules:  # a compiled library's inner module
            return self.owns_module(package)
        return not is_exempt(package) and not name.startswith("namedtuple_")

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


def _checkout_round(folder: str) -> str:
    parent = folder
    while parent not in ("/", os.path.expanduser("~")):
        if any(os.path.exists(f"{parent}/{name}") for name in _ROOT_FILES):
            return parent
        parent = os.path.dirname(parent)
    return folder
