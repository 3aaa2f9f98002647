"""A codec is the interface between a kind of value and its bytes."""

import mmap
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

from ..public import public

Emit = Callable[[bytes | memoryview], object]
Pages = mmap.mmap | memoryview | bytes


@public
class Encoded(NamedTuple):
    """This is a value to be stored. `write` emits its bytes in pieces, and may be called again."""

    write: Callable[[Emit], object]
    attributes: dict[str, Any]


class Codec(Protocol):
    """A codec stores one kind of value. Equal values should give equal bytes."""

    kind: str

    def accepts(self, value: object) -> bool: ...

    def encode(self, value: Any) -> Encoded: ...

    def decode(self, path: str, size: int, attributes: dict[str, Any]) -> Any:
        """Read an immutable file, by mapping it if possible. Its content may be untrusted."""
