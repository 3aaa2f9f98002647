"""Tells what a class's author wrote from what Python and libraries have added to it."""

import _abc  # type: ignore[import-not-found]  # only this shows a class's virtual subclasses
import dataclasses
import enum
import inspect
import re
from abc import ABCMeta
from types import CodeType, FunctionType
from typing import Any

from ..inspection import innermost
from .project import Project
from .syntax import text_of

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


def is_generated(code: CodeType) -> bool:
    """Say whether `dataclass` or its kin wrote a method, which then differs between Pythons."""
    if code.co_name == "__annotate__" or code.co_name.startswith("<generic"):
        return True
    return code.co_qualname.startswith("__create_fn__") or "generated" in code.co_filename[:20]


def counted_members(kind: type, project: Project) -> dict[str, Any]:
    """Return the members of a class, without those that Python or a library has put there."""
    found, text = {}, None
    if any(project.is_a_library(base.__module__) for base in (*kind.__mro__, type(kind))):
        scopes = project.scope_of(kind.__module__) or {}, project.scope
        texts = [
            text_of(str(each.get("__file__"))) or "\n".join(each.get("_ih", ())) for each in scopes
        ]
        text = "\n".join(texts) if texts[0] else None
    for name, member in sorted(vars(kind).items()):
        if function := innermost(member):
            is_ours = project.owns(function.__globals__) and not is_generated(function.__code__)
            counts = is_ours or not is_special(name) or name == "__call__"
        elif is_special(name):
            counts = is_authored(name, member) or name == "__call__"
        else:
            is_written = text is None or re.search(rf"\b{re.escape(name)}\b", text) is not None
            counts = is_written and not is_field(member, kind)
        if counts:
            found[name] = member
    return found


def grows(kind: type) -> bool:
    """Say whether asking an instance for a missing attribute makes another, as with tokens."""
    getter = getattr(kind, "__getattr__", None)
    names = getter.__code__.co_names if type(getter) is FunctionType else ()
    return "setattr" in names and kind.__name__ in names


def outline_of(kind: type) -> list[Any]:
    registered = [each() for each in _abc._get_dump(kind)[0]] if isinstance(kind, ABCMeta) else []
    return [kind.__bases__, type(kind), _declared_fields(kind), set(filter(None, registered))]


def _declared_fields(kind: type) -> Any:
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


def hints_of(thing: Any) -> Any:
    """Return the annotations of a function or a class, for code that reads them."""
    fields = vars(thing).get("__dataclass_fields__", {}).values()
    return [str(inspect.get_annotations(thing)), [dict(each.metadata) for each in fields]]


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
