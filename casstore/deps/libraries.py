"""Says which files are installed libraries', and which version of each is imported."""

import os
import re
import sys
import sysconfig
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import all_suffixes
from importlib.util import find_spec
from pathlib import Path

from blake3 import blake3

from ..model.remote import ABSENT as ABSENT
from .loading import Scope, has_changed_since_import, is_newer_than_the_process, loaded, unknown

PYTHON = "python"

OURS = ("casstore", "casstore_cli")
_EXEMPT = {*OURS, *sys.stdlib_module_names}
_STANDARD = tuple({f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib")})

generated: set[str] = set()
"""The modules that libraries have written for themselves, such as into a temporary folder."""

_imported = {PYTHON: "{}.{}".format(*sys.version_info)}
"""The versions of the libraries that are loaded, which no later installation changes."""


def package_of(module: object) -> str:
    return str(module).partition(".")[0]


def is_installed(path: str) -> bool:
    return path.startswith(_STANDARD) or "/site-packages/" in path or "/dist-packages/" in path


def is_exempt(package: str) -> bool:
    """Say whether a package is Python's or casstore's, and so has no version of its own here."""
    return package in _EXEMPT


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "_", name).lower()


def file_of(scope: Scope) -> str | None:
    if isinstance(file := scope.get("__file__"), str) and not file.startswith("<"):
        return os.path.abspath(file)
    folder = next(iter(scope.get("__path__") or ()), None)  # a namespace package has no file
    return f"{folder}/__init__.py" if isinstance(folder, str) else None


def origin_of(package: str) -> str | None:
    """Return a top-level package's file, "" if it has none, or None if there is no such package."""
    if (scope := loaded(package)) is not None:
        return file_of(scope) or ""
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
    return is_installed(file) or bool(_records(import_folder(module, file), package_of(module)))


def distributions_of(package: str) -> set[str]:
    """Return the names of the distributions that provide a top-level package."""
    records = (
        _records(import_folder(package, file), package) if (file := origin_of(package)) else ()
    )
    return set(map(_name_of, records))


def version_of(package: str) -> str:
    """Return the version that is imported, or else the one that an import would find."""
    if package in _imported:
        return _imported[package]
    if not (file := origin_of(package)):
        return ABSENT if file is None else "unknown"
    records = _records(import_folder(package, file), package)
    version = ", ".join(map(_version, records)) or _content(file, _changed(file))
    if (scope := loaded(package)) is None:
        return version
    if any(map(is_newer_than_the_process, records)):  # as after `%pip install -U`
        own = scope.get("__version__")
        if isinstance(own, str) and not version.startswith(own.partition("+")[0]):
            version = own
        elif any(has_changed_since_import(package, each) for each in records):
            version = unknown(package)
    return _imported.setdefault(package, version)


def version_in(folder: str, package: str) -> str:
    """Return the version of a package in a folder that this Python may not import from."""
    if records := _records(folder, package):
        return ", ".join(map(_version, records))
    files = (f"{folder}/{package}{end}" for end in ("/__init__.py", ".py"))
    return _content(file, _changed(file)) if (file := next(filter(_changed, files), "")) else ABSENT


def _name_of(record: str) -> str:
    return normalised(Path(record).stem.partition("-")[0])


def _version(record: str) -> str:
    """Return a public version. What came from git, a URL or a folder is hashed too."""
    version = re.split(r"[-+]", Path(record).stem)[1:2] or ["unknown"]
    # conda builds each of its packages from a folder.
    if os.path.exists(f"{record}/direct_url.json") and b"conda" not in _read(record, "INSTALLER"):
        lines = _read(record, "RECORD").splitlines()
        files = [each for each in lines if not re.match(rb"\.\./|.*\.(dist-info/|pyc,)", each)]
        version.append("#" + blake3(b"\n".join(sorted(files))).hexdigest(16))
    return " ".join(version)


@lru_cache(maxsize=256)
def _content(file: str, changed: int) -> str:
    """Return a hash of the code of a package that no installer has recorded."""
    top, hasher = Path(file), blake3()
    for path in sorted(top.parent.rglob("*")) if top.stem.startswith("__init__") else [top]:
        if path.suffix != ".pyc" and path.name.endswith(tuple(all_suffixes())):
            hasher.update(os.fsencode(path.relative_to(top.parent)) + b"\0" + path.read_bytes())
    return "#" + hasher.hexdigest(16)


def _changed(path: str) -> int:
    with suppress(OSError):
        return os.stat(path).st_mtime_ns
    return 0


def _records(folder: str, package: str) -> list[str]:
    """Return the installation records in a folder that provide a package."""
    return _records_at(folder, package, _changed(folder))


@lru_cache(maxsize=1024)
def _records_at(folder: str, package: str, changed: int) -> list[str]:
    """`importlib.metadata.packages_distributions` would parse every record, for seconds."""
    # A checkout keeps an `.egg-info` beside its own code, so that counts among libraries only.
    endings = (".dist-info", ".egg-info") if is_installed(f"{folder}/") else ".dist-info"
    try:
        every = sorted(f"{folder}/{name}" for name in os.listdir(folder) if name.endswith(endings))
    except OSError:
        return []
    name = normalised(package)
    is_shared = os.path.isdir(path := f"{folder}/{package}") and not _changed(f"{path}/__init__.py")
    alike = [] if is_shared else [each for each in every if name[-4:] in _name_of(each)]
    return (
        [each for each in alike if _provides(each, package)]
        or [each for each in every if _provides(each, package)]
        or [each for each in every if _name_of(each) == name]
    )


def _provides(record: str, package: str) -> bool:
    """A record with the package's name may be a shim, as bs4's is."""
    lines = b"\n%s\n" % (_read(record, "RECORD") or _read(record, "top_level.txt"))
    return any(os.fsencode(f"\n{package}{end}") in lines for end in "/.\n")


def _read(record: str, name: str) -> bytes:
    with suppress(OSError):
        return Path(record, name).read_bytes()
    return b""
