"""Tells a project's own code and files from those of Python and of installed libraries."""

import os
import re
import sys
from importlib.machinery import EXTENSION_SUFFIXES

from ..libraries import (
    OURS,
    file_of,
    generated,
    import_folder,
    is_exempt,
    is_installed,
    is_library,
    origin_of,
    package_of,
)
from ..loading import Scope, loaded

ROOT = "<project>"
"""Stands for the project's folder in paths, so that a moved checkout has the same ones."""

_ROOT_FILES = (".git", "pyproject.toml", "setup.py")
_SUFFIXES = (*EXTENSION_SUFFIXES, ".py")  # in the order in which Python tries them
_MODULE = re.compile(r"[\w-]+(\.[\w-]+)*")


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
        self.is_a_copy = "__loader__" not in scope
        """Whether the function has come by value from another process, without its module."""
        self._owned: dict[object, bool] = {}
        self._inside = self.root.rstrip("/") + "/"

    def owns(self, scope: Scope) -> bool:
        key = scope.get("__name__"), scope.get("__file__")
        if type(key[0]) is not str or type(key[1]) is not str:
            return self._owns(name_of(scope), file_of(scope)) and not self._is_a_librarys(scope)
        if key not in self._owned:  # a trace asks for every frame of every event
            is_ours = self._owns(name_of(scope), file_of(scope))
            self._owned[key] = is_ours and not self._is_a_librarys(scope)
        return self._owned[key] and key[0] not in generated

    def _is_a_librarys(self, scope: Scope) -> bool:
        """A library may make modules: within its own package, or from a string by its loader."""
        if scope is self.scope or name_of(scope) == self.module:
            return False
        maker = package_of(name_of(scope))
        if not os.path.exists(file_of(scope) or "") and maker == name_of(scope):
            maker = package_of(type(scope.get("__loader__")).__module__)
        file = (loaded(maker) or {}).get("__file__")
        return isinstance(file, str) and not is_exempt(maker) and not self._owns(maker, file)

    def owns_module(self, name: str) -> bool:
        """Say whether a module is the project's, without importing it."""
        if name in (self.module, "__main__", "__mp_main__"):
            return True
        if (scope := loaded(name)) is not None:
            return self.owns(scope)
        file = origin_of(package_of(name))
        return file is not None and self._owns(package_of(name), file)

    def is_a_library(self, module: object) -> bool:
        """Say whether a module is neither the project's nor Python's."""
        return not (is_exempt(package_of(module)) or self.owns_module(str(module)))

    def _owns(self, name: str, file: str | None) -> bool:
        package = package_of(name)
        if name == self.module or (package == package_of(self.module) and package != "casstore"):
            return True
        if file:
            return package not in OURS and not is_library(name, file)
        if package != name and package in sys.modules:  # a compiled library's inner module
            return self.owns_module(package)
        return not is_exempt(package) and not name.startswith("namedtuple_")

    def module_of(self, scope: Scope) -> str | None:
        """Return the name under which any process finds these globals, if they have one.

        That of the function's own module is empty, so that a script may also be imported.
        """
        if scope is self.scope:
            return ""
        name = name_of(scope)
        return name if loaded(name) is scope and _MODULE.fullmatch(name) else None

    def scope_of(self, module: str) -> Scope | None:
        """Return the globals of one of the project's modules, if it is loaded."""
        if not module:
            return self.scope
        return scope if (scope := loaded(module)) is not None and self.owns(scope) else None

    def file_for(self, module: str) -> str | None:
        """Return the file of one of the project's modules, and import nothing."""
        if (scope := self.scope_of(module)) is not None:
            return file_of(scope)
        parent, _, name = module.rpartition(".")
        if not parent:
            return (origin_of(name) or None) if self.owns_module(name) else None
        folders = (self.scope_of(parent) or {}).get("__path__")
        if folders is None and (file := self.file_for(parent)):
            folders = [os.path.dirname(file)] * file.endswith("/__init__.py")
        for stem in (f"{folder}/{name}" for folder in folders or ()):
            for file in (f"{stem}/__init__.py", *(stem + each for each in _SUFFIXES)):
                if os.path.isfile(file):
                    return file
            if os.path.isdir(stem):
                return f"{stem}/__init__.py"
        return None

    def label(self, module: str, name: str) -> str:
        """Name something in a module. The function's own module is implied, whatever its name."""
        module = "__main__" if module == "__mp_main__" else module
        return name if module in (self.module, "") else f"{module}.{name}"

    def relative(self, text: str) -> str:
        if not (text.startswith(self._inside) or text == self.root) or self.root == "/":
            return text
        return ROOT + text[len(self.root) :]

    def absolute(self, text: str) -> str:
        if text.startswith(ROOT):
            return self.root + text[len(ROOT) :]
        return os.path.expanduser(text) if text[:2] in ("~", "~/") else text


def _checkout_round(folder: str) -> str:
    parent = folder
    while parent not in ("/", os.path.expanduser("~")):
        if any(os.path.exists(f"{parent}/{name}") for name in _ROOT_FILES):
            return parent
        parent = os.path.dirname(parent)
    return folder
