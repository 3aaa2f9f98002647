"""A few functions are *chosen*: they are heard at each call, with their first three arguments.

That shows variables, tests for files, seeds and requests, and no function needs to be replaced.
"""

import os
import sys
from types import FrameType
from typing import Any

from ..kinds.process import Variables
from ..known import is_incidental
from ..world.tap import Kind, Mark
from . import clients
from .callers import SENDING, Role, mark_for, roles_in
from .clients import Handler
from .events import on_path
from .trace import Trace, serving

_GET_VARIABLE = os._Environ.__getitem__.__code__


def _on_variable(trace: Trace, frame: FrameType | None, name: Any, *_: object) -> None:
    """This hears how a name is encoded, since Python 3.11 hides a `__getitem__` from the hook."""
    if not frame or frame.f_code is not _GET_VARIABLE or not isinstance(name, str | bytes):
        return
    if frame.f_back and frame.f_back.f_code.co_name == "__iter__":  # of its items or values
        return
    if serving.copying and serving.copying.pop() == os.fsdecode(name):
        return
    name, serving.copying = os.fsdecode(name), []
    if name in trace.variables and not trace.code.holders:
        return
    if not (roles := roles_in(frame, trace.project)):
        trace.variables.add(trace.hold(name))
    elif not roles & SENDING and not is_incidental(name) and name not in trace.activity.variables:
        trace.activity.variables.add(name)
        trace.activity.changes += 1


def _on_environment(trace: Trace, frame: FrameType | None, *_: object) -> None:
    """A search or a copy reads each variable in turn, and asks for none."""
    if frame and frame.f_code.co_qualname == "KeysView.__iter__":  # as `dict` begins
        serving.copying = list(map(os.fsdecode, reversed(os.environ._data)))  # type: ignore[attr-defined]
    mark = mark_for(roles_in(frame, trace.project), SENDING | Role.PROXIES)
    if mark is not Mark.BYSTANDER:
        trace.listed_environment = max(trace.listed_environment, mark)


def _on_settings(trace: Trace, _: object, source: Any, *__: object) -> None:
    """pydantic-settings looks for its fields in a copy of the environment."""
    for name, field in source.settings_cls.model_fields.items():
        for _, variable, _ in source._extract_field_info(field, name):
            trace.questions[asked := Variables(variable.lower())] = None
            trace.hold(asked.subject)


def _on_test(trace: Trace, frame: FrameType | None, path: Any, *_: object) -> None:
    on_path(trace, roles_in(frame, trace.project), Kind.PROBE, path)


def _of_the_global(name: str, note: str) -> Handler:
    def hear(trace: Trace, _: object, first: Any, *__: object) -> None:
        if name != "random" or first is sys.modules["random"]._inst:
            getattr(trace.draws, note)(name)

    return hear


_TESTS = ("exists", "is_file", "is_dir")

HANDLERS: dict[tuple[str, str], Handler] = {
    ("os", os.environ.encodekey.__qualname__): _on_variable,
    ("os", os.environb.encodekey.__qualname__): _on_variable,
    ("os", "_Environ.__iter__"): _on_environment,
    ("pydantic_settings", "PydanticBaseEnvSettingsSource.__call__"): _on_settings,
    **{("genericpath", name): _on_test for name in ("exists", "lexists", "isfile", "isdir")},
    ("posixpath", "lexists"): _on_test,
    **{("pathlib", f"{kind}.{name}"): _on_test for kind in ("Path", "PathBase") for name in _TESTS},
    ("random", "Random.seed"): _of_the_global("random", "on_seed"),
    ("random", "Random.setstate"): _of_the_global("random", "on_restore"),
    ("torch.random", "manual_seed"): _of_the_global("torch", "on_seed"),
    ("torch.random", "set_rng_state"): _of_the_global("torch", "on_restore"),
    **clients.HANDLERS,
}
"""By the package or the module, and the qualified name of the function that each is to hear."""
