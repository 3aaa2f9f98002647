"""Where settings come from: arguments, the environment, the project, the user, then the site."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, NamedTuple

from ..errors import InvalidInput
from ..model.facts import PREFIXES
from .locations import is_url, location, locations
from .pyproject import Table, nearest_table

SITE_FILE = "/etc/casstore/config.toml"

_KEYS = {
    "mirrors": list,
    "push_to": str,
    "max_size": str | int,
    "cache_size": str | int,
    "if_unavailable": str,
    "libraries": str,
    "pickle": bool,
    "provenance": bool,
    "sign_with": str,
    "trust": str,
    "vouch": list,
}
_SIZES = ("max_size", "cache_size")
_PERSONAL = ("sign_with", "vouch")
"""These act in the user's name, so whoever can commit to a project may not set them."""
_PROJECT_KEYS = {k: kind for k, kind in _KEYS.items() if k not in _PERSONAL} | {
    "root": str,
    "ignore": list,
}
_LISTS = ("mirrors", "vouch")
_CHOICES = {"if_unavailable": ("raise", "build"), "libraries": ("miss", "warn")}


class Settings(NamedTuple):
    """All that a `Store` was opened with. Plain values, so that it pickles."""

    root: str
    mirrors: tuple[str, ...] = ()
    push_to: str | None = None
    readonly: bool = False
    verify: str = "size"
    durable: bool = True
    shared: bool | None = None
    if_unavailable: str = "raise"
    lock_timeout: float = 60.0
    claim_timeout: float = 30.0
    no_build: bool | None = None
    check: bool | None = None
    max_size: int | None = None
    libraries: str = "miss"
    cache_size: int | None = None
    provenance: bool = True
    sign_with: str | None = None
    trust: str | None = None
    record: str | None = None
    lock: str | None = None
    vouch: tuple[str, ...] = ()
    pickle: bool = True
    enabled: bool | None = None
    ignore: tuple[str, ...] = ()
    """The project's entries for every function and command."""
    ignore_from: str = ""
    """The folder at which their relative paths start."""


def flag(variable: str) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    if value not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise InvalidInput(f"{variable}={value} is neither on nor off", advice="set it to 1 or 0")
    return value in ("1", "true", "yes", "on")


def is_not_building(settings: Settings) -> bool:
    return flag("CASSTORE_NO_BUILD") if settings.no_build is None else settings.no_build


def is_enabled(chosen: bool | None) -> bool:
    """Say whether functions and maps are cached. `chosen` is the store's argument."""
    if chosen is None:
        return not os.environ.get("CASSTORE_ENABLED") or flag("CASSTORE_ENABLED")
    return chosen


def file_setting(name: str, given: object, defaults: dict[str, Any]) -> str | None:
    """Return the path of a file that a setting names. An empty argument turns the default off."""
    chosen = defaults.get(name) if given is None else given
    if chosen in (None, "", False):
        return None
    path = location(chosen)
    if not (os.path.isdir(os.path.dirname(path)) if name == "record" else os.path.isfile(path)):
        missing = "its folder does not exist" if name == "record" else "there is no such file"
        raise InvalidInput(f"{name} is set to {path}, and {missing}", advice="correct the path")
    return path


def authorship(
    sign_with: object, provenance: bool | None, defaults: dict[str, Any] | None = None
) -> tuple[str | None, bool]:
    """Return the key to sign with, and whether to record provenance."""
    defaults = configured() if defaults is None else defaults
    records = defaults.get("provenance", True) if provenance is None else provenance
    return file_setting("sign_with", sign_with, defaults), bool(records)


def _user_folder(variable: str, default: str) -> str | None:
    if os.path.isabs(chosen := os.environ.get(variable, "")):
        return chosen
    home = os.path.expanduser("~")
    return os.path.join(home, default) if os.path.isabs(home) and home != "/" else None


def user_folder() -> str | None:
    """Return where this user's settings are."""
    return (folder := _user_folder("XDG_CONFIG_HOME", ".config")) and f"{folder}/casstore"


def default_root() -> str | None:
    """Return the store that this user has for all projects."""
    cache = _user_folder(
        "XDG_CACHE_HOME", "Library/Caches" if sys.platform == "darwin" else ".cache"
    )
    return cache and f"{cache}/casstore"


def configured(root: object = None) -> dict[str, Any]:
    """The site's file, overridden key by key by the user's, the project's and the environment.

    `root` is the caller's choice of a store, if it has made one.
    """
    user = user_folder()
    chosen = os.environ.get("CASSTORE_CONFIG")
    if chosen and not os.path.exists(chosen):
        raise InvalidInput(
            f"CASSTORE_CONFIG names {chosen}, which does not exist", advice="correct it"
        )
    site = os.environ.get("CASSTORE_SITE_CONFIG") or SITE_FILE
    found: dict[str, Any] = {}
    for path in (site, chosen or (user and f"{user}/config.toml")):
        if path and os.path.exists(path):
            found.update(read_file(path))
    if root is None:
        root = os.environ.get("CASSTORE_DIR") or None
    if table := nearest_table():
        project = _of_the_project(table)
        if "trust" in found:
            project.pop("trust", None)
        if "max_size" in project and root and not _is_same(location(root), project["root"]):
            del project["max_size"]  # it must not evict from a store that others use
        found.update(project)
    found["root"] = found.get("root", default_root()) if root is None else root
    for key in _LISTS:
        if (listed := os.environ.get(f"CASSTORE_{key.upper()}")) is not None:
            found[key] = locations(filter(None, map(str.strip, re.split(r"[,\n]", listed))))
    for key in ("push_to", "if_unavailable", *_SIZES, "sign_with", "trust", "record", "lock"):
        if value := os.environ.get(f"CASSTORE_{key.upper()}"):
            found[key] = value
    if os.environ.get("CASSTORE_PROVENANCE"):
        found["provenance"] = flag("CASSTORE_PROVENANCE")
    return found


def read_file(path: str) -> dict[str, Any]:
    from .documents import read_document

    return _checked(path, read_document(path, "toml"), _KEYS)


def _of_the_project(table: Table) -> dict[str, Any]:
    fields = _checked(table.path, table.fields, _PROJECT_KEYS)
    if "max_size" in fields and ("root" not in fields or _is_same(fields["root"], default_root())):
        raise InvalidInput(
            f"{table.path}: max_size would evict from the store that other projects use",
            advice='give the project its own, as with root = ".casstore"',
        )
    if fields.get("ignore"):
        fields["ignore_from"] = os.path.dirname(table.path)
    return fields


def _is_same(root: str, other: str | None) -> bool:
    return other is not None and os.path.realpath(root) == os.path.realpath(other)


def _checked(path: str, fields: dict[str, Any], keys: dict[str, Any]) -> dict[str, Any]:
    base = os.path.dirname(os.path.abspath(path))
    try:
        for key in fields:
            if key not in keys:
                raise _unknown(key, keys)
        return {key: _value(key, value, keys[key], base) for key, value in fields.items()}
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error.reason}", advice=error.advice) from None


def _unknown(key: str, keys: dict[str, Any]) -> InvalidInput:
    from difflib import get_close_matches

    if key in _PERSONAL:
        return InvalidInput(
            f"a project cannot set {key}",
            advice=f"set CASSTORE_{key.upper()}, or put it in your own config.toml",
        )
    if key in _PROJECT_KEYS:
        advice = "put it under [tool.casstore] in pyproject.toml"
        return InvalidInput(f"only a project can set {key}", advice=advice)
    nearest = get_close_matches(key.lower(), keys, n=1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"use {', '.join(keys)}"
    return InvalidInput(f"{key!r:.80} is not a setting", advice=advice)


def _value(key: str, value: Any, kind: Any, base: str) -> Any:
    """Return a file's setting as `Settings` has it. Relative paths start at `base`."""
    from ..model.units import parse_size

    if kind is list and isinstance(value, str):
        value = [value]
    if not isinstance(value, kind):
        advice = "write true or false" if kind is bool else "put it in quotes"
        raise InvalidInput(f"{key} cannot be {value!r:.80}", advice=advice)
    if key in _CHOICES and value not in _CHOICES[key]:
        advice = f"use {' or '.join(map(repr, _CHOICES[key]))}"
        raise InvalidInput(f"{key} cannot be {value!r:.80}", advice=advice)
    if key == "root" and is_url(location(value, base=base)):
        raise InvalidInput("root must be a folder", advice="put a URL in mirrors or push_to")
    if key == "ignore":
        return tuple(map(_ignored, value))
    if key in _LISTS:
        return tuple(location(each, base=base) for each in value)
    if key in ("root", "push_to", "sign_with", "trust"):
        return location(value, base=base)
    return parse_size(value) if key in _SIZES else value


def _ignored(entry: object) -> str:
    if not isinstance(entry, str) or not entry.startswith(PREFIXES) or entry in PREFIXES:
        raise InvalidInput(
            f"ignore cannot name {entry!r:.80} for a whole project",
            advice=f"put a name after {' or '.join(PREFIXES)}; "
            "an argument is ignored in its function's decorator",
        )
    return entry
