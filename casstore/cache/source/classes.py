"""Tells what a class's author wrote from what Python and libraries have added to it."""

import dataclasses
import enum
from types import FunctionType
from typing import Any

_GENERATED_PREFIXES = ("_abc_", "_is_", "_member_", "_field")
_FIELD_TYPES = ("member_descriptor", "getset_descriptor", "_tuplegetter")


def is_special(name: str) -> bool:
    return (name.startswith("_") and name.endswith("_")) or name.startswith(_GENERATED_PREFIXES)


def is_field(member: Any) -> bool:
    """Say whether a member only gives access to a slot, a tuple's item or an enum's value."""
    return type(member).__name__ in _FIELD_TYPES or type(member).__module__ == "enum"


def is_generated(method: FunctionType) -> bool:
    """Say whether `dataclass` or its kin wrote a method, which then differs between Pythons."""
    code = method.__code__
    return code.co_qualname.startswith("__create_fn__") or "generated" in code.co_filename[:20]


def declared_fields(kind: type) -> Any:
    """Return what a class declares in a form that a library turns into code."""
    if issubclass(kind, enum.Enum):
        return [(name, member.value) for name, member in kind.__members__.items()]
    if dataclasses.is_dataclass(kind):
        options = vars(kind).get("__dataclass_params__")
        return [
            [_dataclass_field(each) for each in dataclasses.fields(kind)],
            [getattr(options, name, None) for name in ("eq", "order", "frozen")],
        ]
    if declared := vars(kind).get("__pydantic_fields__"):
        return [
            [name, each.annotation, each.default, each.default_factory, each.alias, each.metadata]
            for name, each in declared.items()
        ]
    if declared := vars(kind).get("__attrs_attrs__"):
        return [[each.name, each.default, each.converter, each.validator] for each in declared]
    if issubclass(kind, tuple):
        return [getattr(kind, "_fields", None), getattr(kind, "_field_defaults", None)]
    return None


def _dataclass_field(field: "dataclasses.Field[Any]") -> list[Any]:
    defaults = field.default, field.default_factory
    given = [None if each is dataclasses.MISSING else [each] for each in defaults]
    return [field.name, field.compare, field.repr, *given]
