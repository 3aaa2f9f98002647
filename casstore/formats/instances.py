"""Instances of the user's own classes: dataclasses, named tuples and pydantic models.

Stored data has only a class's name. The class itself must come from the caller.
"""

import dataclasses
from typing import Any

from ..errors import InvalidInput
from ..model.canonical import extra_attributes

_OF_A_MODEL = "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__"


def is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_fields_set__")


def field_names(kind: Any) -> list[str] | None:
    """Return None unless the class is one of those."""
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    if is_model(kind):
        return [*kind.model_fields, *_OF_A_MODEL]
    return list(kind._fields) if issubclass(kind, tuple) and hasattr(kind, "_fields") else None


def fields_of(value: Any) -> dict[str, Any]:
    if dataclasses.is_dataclass(value) and (extra := extra_attributes(value)):
        raise InvalidInput(
            f"has the attribute {extra[0]!r}, which a hit would lose",
            advice="declare it with field(init=False)",
        )
    return {name: getattr(value, name, None) for name in field_names(type(value)) or ()}


def rebuilt(kind: Any, fields: dict[str, Any]) -> Any:
    """Make an instance without running validators or `__post_init__`, which ran at the build."""
    if list(fields) != field_names(kind):
        raise ValueError(f"{kind.__name__} has other fields")
    if issubclass(kind, tuple):
        return tuple.__new__(kind, fields.values())
    instance = object.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance
