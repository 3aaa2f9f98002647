"""The registry picks a codec for each value and for each stored member."""

import importlib
import json
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from ..errors import REPAIR, Corrupt, Error, InvalidInput, missing_extra
from ..model import jsonvalue
from ..model.manifest import ARRAY, FILE, JSON, Entry
from ..posix.interrupts import calling_out, uninterrupted
from .codec import Codec, Encoded

# kind: (the library whose values it takes, our module, its class, the extra to install)
_BUILT_IN = {
    ARRAY: ("numpy", "arrays", "ArrayCodec", ""),
    "arrow": ("pyarrow", "tables", "ArrowCodec", "arrow"),
    "pandas": ("pandas", "tables", "PandasCodec", "pandas"),
    "tensor": ("torch", "tensors", "TensorCodec", "torch"),
}
_ONE_READ = 1 << 16  # bytes, for which a buffer would be a tenth of a hit
_registered: dict[str, Codec] = {}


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
    _registered[codec.kind] = codec


@cache
@uninterrupted
def _built_in(kind: str) -> Codec:
    _, module, name, extra = _BUILT_IN[kind]
    try:
        codec: Codec = getattr(importlib.import_module(f"{__package__}.{module}"), name)()
    except ImportError as error:
        raise missing_extra(f"a member of kind {kind!r}", extra) from error
    return codec


def codec_for(value: object) -> Codec | None:
    for codec in _registered.values():
        if codec.accepts(value):
            return codec
    kind: type = type(value)
    return next((codec for codec in _candidates(kind) if codec.accepts(value)), None)


@lru_cache(maxsize=128)
def _candidates(kind: type) -> list[Codec]:
    """Return the codecs of the libraries that a class comes from, so that no other is imported."""
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    return [_built_in(name) for name, (library, *_) in _BUILT_IN.items() if library in packages]


def encode(name: str, value: object) -> tuple[str, Encoded]:
    """Return the kind and the bytes of a member that is in memory."""
    try:
        if isinstance(value, bytes | bytearray | memoryview):
            view = memoryview(value)
            data = view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()
            return FILE, Encoded(lambda emit: emit(data), {})
        if codec := codec_for(value):
            if codec.kind in _registered:
                return codec.kind, calling_out(codec.encode, value)
            return codec.kind, codec.encode(value)
        text = jsonvalue.encode(value, "it")
        return JSON, Encoded(lambda emit: emit(text), {})
    except InvalidInput as error:
        advice = error.advice or "a member is an array, table, tensor, bytes, path or JSON value"
        raise InvalidInput(
            f"cannot store the member {name!r}: {error.reason}", advice=advice
        ) from None


@lru_cache(maxsize=256)
@uninterrupted
def _array_reader(attributes: str) -> Callable[[str, int], Any]:
    """Return a reader for arrays of one type. A job meets the same few types again and again."""
    from .arrays import reader

    return reader(json.loads(attributes))


def decode(entry: Entry, path: str) -> Any:
    try:
        if entry.kind == ARRAY:
            return _array_reader(entry.attributes_text)(path, entry.size)
        kind = entry.kind
        if kind in _BUILT_IN:
            return uninterrupted(_built_in(kind).decode)(path, entry.size, entry.attributes)
        if codec := _registered.get(kind):
            return calling_out(codec.decode, path, entry.size, entry.attributes)
        with open(path, "rb", buffering=0 if entry.size < _ONE_READ else -1) as file:
            data = file.read(entry.size + 1)
        if len(data) != entry.size:
            raise ValueError("it has the wrong size")
        return json.loads(data) if entry.kind == JSON else data
    except Error:
        raise
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise Corrupt(
            f"the member {entry.name!r} is not a valid {entry.kind} ({error})", advice=REPAIR
        ) from None
