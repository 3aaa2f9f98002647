"""Where settings come from: arguments, then the environment, the user's file and the site's."""

from __future__ import annotations

import os
import re
import sys
from typing import Any, NamedTuple

from ..errors import InvalidInput
from .locations import location, locations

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
_LISTS = ("mirrors", "vouch")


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


def flag(variable: str) -> bool:
    value = os.environ.get(variable, "").strip().lower()
    if value not in ("", "0", "false", "no", "off", "1", "true", "yes", "on"):
        raise InvalidInput(f"{variable}={value} is neither on nor off", advice="set it to 1 or 0")
    return value in ("1", "true", "yes", "on")


def is_not_building(settings: Settings) -> bool:
    return flag("CASSTORE_NO_BUILD") if settings.no_build is None else settings.no_build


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
    if chosen := os.environ.get("CASSTORE_DIR"):
        return chosen
    cache = _user_folder(
        "XDG_CACHE_HOME", "Library/Caches" if sys.platform == "darwin" else ".cache"
    )
    return cache and f"{cache}/casstore"


def configured() -> dict[str, Any]:
    """The site's file, overridden key by key by the user's, and then by the environment."""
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
    for key in _LISTS:
        if (listed := os.environ.get(f"CASSTORE_{key.upper()}")) is not None:
            found[key] = locations(filter(None, map(str.strip, re.split(r"[,\n]", listed))))
    for key in ("push_to", "if_unavailable", "cache_size", "sign_with", "trust", "record", "lock"):
        if value := os.environ.get(f"CASSTORE_{key.upper()}"):
            found[key] = value
    if os.environ.get("CASSTORE_PROVENANCE"):
        found["provenance"] = flag("CASSTORE_PROVENANCE")
    return found


def read_file(path: str) -> dict[str, Any]:
    from ..model.units import parse_size
    from .documents import read_document

    fields = read_document(path, "toml")
    fields |= {key: [fields[key]] for key in _LISTS if isinstance(fields.get(key), str)}
    base = os.path.dirname(os.path.abspath(path))
    try:
        for key, value in fields.items():
            if key not in _KEYS:
                raise InvalidInput(f"{key!r} is not a setting", advice=f"use {', '.join(_KEYS)}")
            if not isinstance(value, _KEYS[key]):
                advice = "write true or false" if _KEYS[key] is bool else "put it in quotes"
                raise InvalidInput(f"{key} cannot be {value!r:.80}", advice=advice)
        for key in fields.keys() & _LISTS:
            fields[key] = tuple(location(each, base=base) for each in fields[key])
        for key in fields.keys() & {"push_to", "sign_with", "trust"}:
            fields[key] = location(fields[key], base=base)
        for key in fields.keys() & {"max_size", "cache_size"}:
            fields[key] = parse_size(fields[key])
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error.reason}", advice=error.advice) from None
    return dict(fields)
