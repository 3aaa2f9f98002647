"""Says from the Python stack on whose behalf something is done: the project's, or another's."""

import enum
from functools import lru_cache
from types import FrameType

from ..code.project import Project
from ..known import CLUSTERS, TRACKERS
from ..libraries import package_of
from ..world.tap import Mark, muted


class Role(enum.IntFlag):
    """What a function on the way from the project's code to an event makes of it."""

    CONDUIT = 0
    """It acts for whoever calls it."""
    LIBRARY = 1
    BYSTANDER = 2
    TRACKER = 4
    """A bystander for what it writes and sends."""
    CLUSTER = 8
    """A bystander for what it sends."""
    GLOB = 16
    """It lists folders to match a pattern, which says more."""
    PROXIES = 32
    """It reads the environment to find a server, or to copy it for a child."""


_BYSTANDERS = {
    *("importlib", "_frozen_importlib", "_frozen_importlib_external", "zipimport", "pkgutil"),
    *(
        "linecache",
        "inspect",
        "traceback",
        "warnings",
        "logging",
        "multiprocessing",
        "multiprocess",
    ),
    *("casstore", "coverage", "bdb", "platform", "sysconfig", "uuid", "mimetypes", "threadpoolctl"),
}
_OF_THEIR_OWN = ("ctypes.util", "joblib.externals", "joblib._memmapping_reducer")
_ON_BEHALF = ("multiprocessing.pool", "importlib.resources")
_CONDUITS = {
    *("os", "genericpath", "posixpath", "pathlib", "glob", "_collections_abc", "collections"),
    *("codecs", "gzip", "bz2", "lzma", "configparser", "fileinput", "IPython", "omegaconf"),
}
_NOT_ASKED = {"makedirs", "mkdir", "expanduser", "get_exec_path"}
_COPYING = (
    "subprocess",
    "urllib.request",
    "pydantic_settings",
    "requests.utils",
    "botocore",
    "fsspec.config",
)


@lru_cache(maxsize=8192)
def _role_of(module: str, function: str) -> Role:
    package = package_of(module)
    role = Role.LIBRARY * (package not in _CONDUITS or function in _NOT_ASKED)
    is_on_behalf = function in ("get_data", "get_code") or module.startswith(_ON_BEHALF)
    is_on_behalf |= package == "pkgutil" and "modules" in function  # as it finds plugins
    if (package in _BYSTANDERS or module.startswith(_OF_THEIR_OWN)) and not is_on_behalf:
        role |= Role.BYSTANDER
    if TRACKERS.match(module):
        role |= Role.TRACKER
    if CLUSTERS.match(module.removeprefix("aio")):
        role |= Role.CLUSTER
    if package == "glob" or (package == "pathlib" and "select" in function):
        role |= Role.GLOB
    return Role(role | Role.PROXIES * module.startswith(_COPYING))


@muted  # to tell whose a module is, it may list a folder
def roles_in(frame: FrameType | None, project: Project) -> int:
    """Return the roles of all the functions since the project's own."""
    found = 0
    while frame:
        if project.owns(scope := frame.f_globals):
            return found
        function, outer = frame.f_code.co_name, frame.f_back
        if function == "exec_module" and outer and project.owns(outer.f_globals):
            return Role.CONDUIT  # it runs a file by its path, which no import names
        if function == "run" and scope.get("__name__") in (
            "threading",
            "concurrent.futures.thread",
        ):
            break
        found |= _role_of(str(scope.get("__name__")), function).value
        frame = outer
    return found | Role.LIBRARY.value


def mark_for(roles: int, bystanders: int = Role.BYSTANDER.value) -> Mark:
    return Mark.BYSTANDER if roles & bystanders else Mark.LIBRARY if roles else Mark.PROJECT


WRITING = (Role.BYSTANDER | Role.TRACKER).value
SENDING = WRITING | Role.CLUSTER.value
