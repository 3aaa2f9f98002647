"""What each library's file lists in its `FORMS`."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Form(NamedTuple):
    """`join(*split(value))` is the value again. Names and parts are stored for good."""

    name: str
    kinds: tuple[type, ...]
    split: Callable[[Any], list[Any]]
    """Raises `InvalidInput` for a value that its parts would not do justice to."""
    join: Callable[..., Any] | None
    """The parts may be untrusted. It is None if a codec stores this type instead."""
    applies: Callable[[Any], bool] = lambda value: True
    takes_subclasses: bool = False

    def takes(self, value: Any) -> bool:
        """Say whether it can store a value that it applies to. A subclass may hold more."""
        return self.join is not None and (self.takes_subclasses or type(value) in self.kinds)
