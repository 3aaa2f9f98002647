"""Tells what a class's author wrote from what Python and libraries have added to it."""

import dataclasses
import enum
import inspect
from types import FunctionType
from typing import Any

_GENERATED = {"_abc_impl", "_is_protocol", "_is_runtime_protocol", "_fields", "_field_defaults"}
_AUTOMATIC = {
    "__name__", "__qualname__", "__module__", "__package__", "__file__", "__cached__", "__doc__",
    "__firstlineno__",
}  # fmt: skip
_PYDANTIC_OPTIONS = (
    "annotation", "default", "default_factory", "alias", "validation_alias", "serialization_alias",
    "metadata", "description", "title", "examples", "exclude", "discriminator", "json_schema_extra",
)  # fmt: skip
_FIELD_TYPES = ("member_descriptor", "getset_descriptor", "_tuplegetter")


def is_special(name: str) -> bool:
    return (name.startswith("_") and name.endswith("_")) or name in _GENERATED


def is_authored(name: str, member: Any) -> bool:
    """Say whether a special name is a setting, such as `__version__` or `__tablename__`."""
    is_automatic = name in _AUTOMATIC or name.startswith("__pydantic")
    return type(member) in (str, int, float, bool) and not is_automatic


def is_field(member: Any, owner: type) -> bool:
    """Say whether a member only gives access to a slot, a tuple's item or an enum's value."""
    kind = type(member)
    is_own_value = kind is owner and issubclass(owner, enum.Enum)
    return kind.__name__ in _FIELD_TYPES or kind.__module__ == "enum" or is_own_value


def is_generated(method: FunctionType) -> bool:
    """Say whether `dataclass` or its kin wrote a method, which then differs between Pythons."""
    code = method.__code__
    if code.co_name == "__annotate__":
        return True
    return code.co_qualname.startswith("__create_fn__") or "generated" in code.co_filename[:20]


def declared_fields(kind: type) -> Any:
    """Return what a class declares in a form that a library turns into code."""
    if issubclass(kind, enum.Enum):
        return [
            (name, each.value, {k: v for k, v in vars(each).items() if not k.startswith("_")})
            for name, each in kind.__members__.items()
        ]
    if dataclasses.is_dataclass(kind):
        options = vars(kind).get("__dataclass_params__")
        return [
            [_dataclass_field(each) for each in dataclasses.fields(kind)],
            [getattr(options, name, None) for name in ("eq", "order", "frozen")],
        ]
    if "__pydantic_fields__" in vars(kind):
        return _pydantic_model(kind)
    if declared := vars(kind).get("__attrs_attrs__"):
        return [[each.name, each.default, each.converter, each.validator] for each in declared]
    if issubclass(kind, tuple):
        return [getattr(kind, "_fields", None), getattr(kind, "_field_defaults", None)]
    return None


def reflection_of(thing: Any) -> Any:
    """Return the docstring and annotations of a function or a class, for code that reads them."""
    fields = vars(thing).get("__dataclass_fields__", {}).values()
    hints = inspect.get_annotations(thing)
    metadata = [dict(each.metadata) for each in fields]
    return [inspect.cleandoc(thing.__doc__ or ""), str(hints), metadata]


def _pydantic_model(kind: Any) -> list[Any]:
    fields = [
        [name, *(getattr(each, option, None) for option in _PYDANTIC_OPTIONS)]
        for name, each in kind.__pydantic_fields__.items()
    ]
    private = {
        name: [p.default, p.default_factory] for name, p in kind.__private_attributes__.items()
    }
    groups = dataclasses.fields(decorators := kind.__pydantic_decorators__)
    hooks = {
        n: each.info for group in groups for n, each in getattr(decorators, group.name).items()
    }
    return [fields, private, hooks]


def _dataclass_field(field: "dataclasses.Field[Any]") -> list[Any]:
    defaults = field.default, field.default_factory
    given = [None if type(each) is type(dataclasses.MISSING) else [each] for each in defaults]
    return [field.name, field.compare, field.repr, *given]
