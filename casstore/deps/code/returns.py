"""The classes that a function's return annotation names, which a stored result may then hold."""

import enum
import sys
import typing
from collections.abc import Mapping
from typing import Any

from ...errors import InvalidInput
from ...formats.instances import field_names, is_model
from .annotations import evaluated


def classes_in(annotation: Any, scope: Mapping[str, Any]) -> dict[str, type]:
    """Return the classes that an annotation mentions, and those of their fields, by name."""
    found: dict[str, type] = {}
    pending = [annotation]
    seen: list[Any] = []
    while pending:
        hint = pending.pop()
        if any(hint is other or (isinstance(hint, str) and hint == other) for other in seen):
            continue  # aliases can be recursive
        seen.append(hint)
        if isinstance(hint, typing.ForwardRef | str):
            pending += evaluated(hint if isinstance(hint, str) else hint.__forward_arg__, scope)
            continue
        origin = typing.get_origin(hint)
        if origin is not typing.Literal:
            pending += typing.get_args(hint)[: 1 if origin is typing.Annotated else None]
        if hasattr(hint, "__value__") and not isinstance(hint, type):  # `type Alias = ...`
            pending.append(hint.__value__)
        kind = origin or hint
        if not isinstance(kind, type) or found.get(kind.__name__) is kind:
            continue
        if (
            field_names(kind) is not None
            or issubclass(kind, enum.Enum)
            or typing.is_typeddict(kind)
        ):
            if found.setdefault(kind.__name__, kind) is not kind:
                raise InvalidInput(
                    f"the result has two classes named {kind.__name__}", advice="rename one"
                )
            if is_model(kind):
                pending += [each.annotation for each in getattr(kind, "model_fields", {}).values()]
            for base in () if is_model(kind) else kind.__mro__:
                home = {**scope, **vars(sys.modules.get(base.__module__, typing)), **found}
                for each in getattr(base, "__annotations__", {}).values():
                    pending += evaluated(each, home) if isinstance(each, str) else [each]
    return found


def outline(classes: Mapping[str, type]) -> dict[str, list[str]]:
    """Return the classes' fields. They go in the key, so that adding one is a miss."""
    return {
        name: fields for name, kind in classes.items() if (fields := field_names(kind)) is not None
    }
