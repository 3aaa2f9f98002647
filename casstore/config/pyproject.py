"""Finds the table `[tool.casstore]` of the project that the working folder is in."""

import os
import re
import stat
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from ..errors import InvalidInput
from ..events import log

_MAY_HAVE_THE_TABLE = rb"tool\W+casstore|\[\W*tool\W*\]|tool\W*=\s*\{"
"""No other file is parsed, so it costs nothing, and its faults are not ours to report."""

_LARGEST = 1 << 24


class Table(NamedTuple):
    path: str
    fields: dict[str, Any]


def nearest_table() -> Table | None:
    """Look in the working folder and then upwards. A file without the table is passed over."""
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        return None
    while (table := _table_in(os.path.join(folder, "pyproject.toml"))) is None:
        if folder == (folder := os.path.dirname(folder)):
            break
    return table


def _table_in(path: str) -> Table | None:
    data, owners = _read(path)
    if not data or not re.search(_MAY_HAVE_THE_TABLE, data.replace(b"\0", b"")):  # as of UTF-16
        return None
    if strangers := owners - {0, os.geteuid()}:
        _report_stranger(path, min(strangers))
        return None
    from .documents import parse

    try:
        tools = parse(data, "toml").get("tool")
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error.reason}", advice=error.advice) from None
    if not isinstance(tools, dict) or "casstore" not in tools:
        return None
    if not isinstance(tools["casstore"], dict):
        raise InvalidInput(
            f"{path}: tool.casstore is not a table", advice="begin it with [tool.casstore]"
        )
    return Table(path, tools["casstore"])


def _read(path: str) -> tuple[bytes, set[int]]:
    """Return a regular file's bytes, and the owners of it and of a link by that name.

    Anyone may have put it in a folder such as /tmp, so a FIFO must not block.
    """
    with suppress(OSError):
        link = os.lstat(path)
        with open(path, "rb", opener=lambda at, flags: os.open(at, flags | os.O_NONBLOCK)) as file:
            if stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
                return file.read(min(status.st_size, _LARGEST)), {link.st_uid, status.st_uid}
    return b"", set()


@cache
def _report_stranger(path: str, uid: int) -> None:
    log.warning(
        "[tool.casstore] in %s is not used, since the file belongs to uid %d; "
        "use a clone of your own, or set the CASSTORE_* variables",
        path,
        uid,
    )
