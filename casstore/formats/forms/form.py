"""What each library's file lists in its `FORMS`."""

from collections.abc import Callable
from typing import Any, NamedTuple, get_args, get_origin


class Form(NamedTuple):
    """`join(*split(value))` is the value again. Names and parts are stored for good."""

    name: str
    kinds: tuple[type, ...]
    split: Callable[[Any], list[Any]]
    """Raises `InvalidInput` for a value that its parts would not do justice to."""
    join: Callable[..., Any] | None
    """The parts may be untrusted. It is None if this form serves only to compare and to key."""
    parts: tuple[Any, ...]
    """The type of each part. A library would fill memory from a `range` given for an array."""
    applies: Callable[[Any], bool] = lambda value: True
    takes_subclasses: bool = False

    def takes(self, value: Any) -> bool:
        """Say whether it can store a value that it applies to. A subclass may hold more."""
        return self.join is not None and (self.takes_subclasses or type(value) in self.kinds)

    def require_sound(self, parts: list[Any]) -> None:
        """Raise `ValueError` unless the parts have the types that `join` expects."""
        if len(parts) > len(self.parts) or not all(map(_fits, parts, self.parts)):
            raise ValueError(f"a part of a {self.name} has the wrong type")

    def joined(self, parts: list[Any]) -> Any:
        assert self.join
        self.require_sound(parts)
        return self.join(*parts)


def _fits(value: Any, hint: Any) -> bool:
    """A hint is a class, a union, `list[X]`, `tuple[X, ...]` or `dict[object, X]`."""
    if isinstance(hint, type):
        # An array of items that take no bytes can claim any length.
        return isinstance(value, hint) and (hint is object or getattr(value, "itemsize", 1) != 0)
    origin, inner = get_origin(hint), get_args(hint)
    if origin not in (list, tuple, dict):
        return any(_fits(value, each) for each in inner)
    if type(value) is not origin:
        return False
    if origin is dict:
        return all(_fits(each, inner[1]) for each in value.values())
    return all(_fits(each, inner[0]) for each in value)
