"""A codec is the interface between a kind of value and its bytes.

Those that are built in are each imported when they are needed. The user may register more.
"""

import importlib
import mmap
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple, Protocol

from ..errors import InvalidInput, missing_extra
from ..model.manifest import ARRAY
from ..posix.interrupts import uninterrupted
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


FRAME = "pandas"

# kind: (the library whose values it takes, our module, its class, the extra to install)
BUILT_IN = {
    ARRAY: ("numpy", "arrays", "ArrayCodec", ""),
    "arrow": ("pyarrow", "tables", "ArrowCodec", "arrow"),
    FRAME: ("pandas", "frames", "PandasCodec", "pandas"),
    "tensor": ("torch", "tensors", "TensorCodec", "torch"),
}
registered: dict[str, Codec] = {}


def register_codec(codec: Codec) -> None:
    """Let members be values of another type. Where it isn't registered, they read as bytes."""
    if not isinstance(getattr(codec, "kind", None), str) or not all(
        callable(getattr(codec, name, None)) for name in ("accepts", "encode", "decode")
    ):
        raise InvalidInput(
            f"{codec!r:.80} is not a codec", advice="give it a kind, accepts, encode and decode"
        )
    if not re.fullmatch(r"[a-z][a-z0-9_-]{0,30}\.[a-z0-9_.-]{1,32}", codec.kind):
        raise InvalidInput(
            f"the kind {codec.kind!r} must be lower case with a dot, like 'acme.graph'",
            advice="names without one are kept for casstore",
        )
    registered[codec.kind] = codec


@cache
@uninterrupted
def built_in(kind: str) -> Codec:
    _, module, name, extra = BUILT_IN[kind]
    try:
        codec: Codec = getattr(importlib.import_module(f"{__package__}.{module}"), name)()
    except ImportError as error:
        raise missing_extra(f"a member of kind {kind!r}", extra) from error
    return codec


def codec_for(value: object) -> Codec | None:
    for codec in registered.values():
        if codec.accepts(value):
            return codec
    kind: type = type(value)
    return next((codec for codec in _candidates(kind) if codec.accepts(value)), None)


@lru_cache(maxsize=128)
def _candidates(kind: type) -> list[Codec]:
    """Return the codecs of the libraries that a class comes from, so that no other is imported."""
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return [built_in(name) for name, (library, *_) in BUILT_IN.items() if library in packages]
