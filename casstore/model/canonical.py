"""The one spelling of a description: tagged ASCII JSON. Keys depend on it, so it never changes.

Null, booleans, lists, most strings, small integers and most dicts are plain JSON. Every other
value is `{"$tag": payload}`. A dict whose keys could pass for a tag is itself tagged, as `$map`.
docs/internals/format.md lists the tags.
"""

import dataclasses
import enum
import functools
import os
import sys
import types
from collections.abc import Callable, Iterable, Mapping, Set
from json.encoder import encode_basestring_ascii as quote
from typing import Any

from ..errors import InvalidInput
from ..public import public
from .jsonvalue import MAX_BYTES, MAX_DEPTH

_EXACT = 2**53  # up to here, every JSON reader keeps an integer exact


@public
@dataclasses.dataclass(frozen=True)
class Opaque:
    """A described value that cannot be rebuilt, such as a file's content. It keeps its key."""

    text: str

    def __repr__(self) -> str:
        return f"Opaque({self.text})"


@public
class Record(dict[str, Any]):
    """A described dataclass, model or named tuple: its fields, and its class's name as `type`."""

    def __init__(self, type: str, fields: Mapping[str, Any]) -> None:
        super().__init__(fields)
        self.type = type


Foreign = Callable[[Any], Any]
"""Turns a value that needs I/O or numpy into one that doesn't, or returns NotImplemented."""


class Refused(Exception):
    """Collects the path to the value on its way up, so that a success pays nothing for it."""

    def __init__(self, reason: str, advice: str) -> None:
        self.reason, self.advice = reason, advice
        self.path = ""


def encode(value: object, foreign: Foreign = lambda _: NotImplemented) -> str:
    try:
        text = _Encoder(foreign).encode(value)
        if len(text) > MAX_BYTES:
            raise Refused(*_TOO_BIG)
    except Refused as refused:
        field = f"the description's field {refused.path.removeprefix('.'):.200}"
        subject = field if refused.path else "the description"
        raise InvalidInput(f"{subject} {refused.reason}", advice=refused.advice) from None
    return text


def tagged(tag: str, payload: object) -> Opaque:
    return Opaque(_tag(tag, encode(payload)))


_TOO_BIG = f"is over the limit of {MAX_BYTES >> 20} MiB", "describe bulk data as an array or a File"


def _tag(tag: str, payload: str) -> str:
    return f'{{"${tag}":{payload}}}'


def _is_unicode(text: str) -> bool:
    """False with surrogates: JSON spells two of them just like the character they would pair to."""
    return text.isascii() or len(text.encode(errors="ignore").decode()) == len(text)


def _scalar(value: Any) -> str | None:
    if value is None:
        return "null"
    if isinstance(value, str):
        if _is_unicode(value):
            return quote(value)
        return _tag("str", f'"{value.encode(errors="surrogatepass").hex()}"')
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int):
        return int.__repr__(value) if abs(value) <= _EXACT else _tag("int", f'"{int(value):x}"')
    if isinstance(value, float):
        return _tag("float", f'"{float.__repr__(value)}"')
    if isinstance(value, bytes | bytearray):
        return _tag("bytes", f'"{value.hex()}"')
    return value.text if isinstance(value, Opaque) else None


def _is(value: object, module: str, name: str) -> bool:
    """`isinstance`, without importing a module that the caller has not imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def _standard(value: Any) -> Opaque | None:
    """The standard library's value types."""
    if isinstance(value, complex):
        return tagged("complex", [value.real, value.imag])
    if isinstance(value, range):
        return tagged("range", [value.start, value.stop, value.step])
    for name in ("datetime", "date", "time"):
        if _is(value, "datetime", name):
            return tagged(name, value.isoformat())
    if _is(value, "datetime", "timedelta"):
        nanoseconds = value.microseconds * 1000 + getattr(value, "nanoseconds", 0)  # pandas
        return tagged("timedelta", [value.days, value.seconds, nanoseconds])
    for module, name in (("decimal", "Decimal"), ("fractions", "Fraction"), ("uuid", "UUID")):
        if _is(value, module, name):
            return tagged(name.lower(), str(value))
    if _is(value, "re", "Pattern"):
        return tagged("pattern", [value.pattern, value.flags])
    return None


def extra_attributes(value: Any) -> list[str]:
    """What a dataclass instance holds besides its fields and cached properties."""
    fields = {field.name for field in dataclasses.fields(value)}
    return [
        name
        for name in getattr(value, "__dict__", ())
        if name not in fields
        and not name.startswith("__")
        and not isinstance(getattr(type(value), name, None), functools.cached_property)
    ]


def _fields(value: Any) -> Mapping[str, Any] | None:
    """The fields of an instance whose class matters: `Adam(lr=1)` is not `SGD(lr=1)`."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = [field.name for field in dataclasses.fields(value)]
        names += [name for name in extra_attributes(value) if not name.startswith("_")]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if _is(value, "pydantic.main", "BaseModel"):
        return dict(value)
    return None


def _resolved(config: Any) -> Any:
    omegaconf = sys.modules["omegaconf"]
    try:
        return omegaconf.OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    except omegaconf.errors.OmegaConfBaseException as error:
        raise Refused(f"cannot be resolved: {error}", "give it a value") from None


class _Encoder:
    def __init__(self, foreign: Foreign) -> None:
        self._foreign = foreign
        self._parents: list[int] = []
        self._room = MAX_BYTES  # spent as we go: shared sublists can unfold exponentially

    def encode(self, value: Any, detours: int = 0) -> str:
        kind = type(value)
        if (kind is str and value.isascii()) or (kind is int and -_EXACT <= value <= _EXACT):
            plain = quote(value) if kind is str else repr(value)  # most values, so first
            self._spend(len(plain))
            return plain
        if kind is dict:
            return self._nested(value, self._mapping)
        if kind is list or kind is tuple:
            return self._nested(value, self._sequence)
        if kind not in (str, int, float, bool):
            if detours > MAX_DEPTH:
                raise Refused("describes itself by itself", "return plain values instead")
            if hasattr(kind, "__casstore_describe__"):
                return self.encode(value.__casstore_describe__(), detours + 1)
            if isinstance(value, enum.Enum):
                parts = [kind.__name__, value.name, value.value]
                return _tag("enum", self._nested(parts, self._sequence))
        text = _scalar(value)
        if text is None:
            return self._other(value, detours)
        self._spend(len(text))
        return text

    def _other(self, value: Any, detours: int) -> str:
        if (simpler := self._foreign(value)) is not NotImplemented:  # File, before os.PathLike
            return self.encode(simpler, detours + 1)
        if (fields := value if isinstance(value, Record) else _fields(value)) is not None:
            name = value.type if isinstance(value, Record) else type(value).__name__
            body = self._nested(value, lambda _: self._mapping(fields))
            return _tag("record", f"[{quote(name)},{body}]")
        if _is(value, "omegaconf", "Container"):
            return self.encode(_resolved(value))
        if isinstance(value, types.SimpleNamespace) or _is(value, "argparse", "Namespace"):
            return self.encode(vars(value))
        if isinstance(value, os.PathLike):
            return self.encode(os.fsdecode(value))
        if isinstance(value, Mapping):
            return self._nested(value, self._mapping)
        if isinstance(value, list | tuple):
            return self._nested(value, self._sequence)
        if isinstance(value, Set):
            return self._nested(value, self._set)
        if standard := _standard(value):
            return self.encode(standard)
        raise Refused(
            f"is a {type(value).__name__}, which has no stable form",
            "pass the plain values that define it (a name, a version), or give its class a "
            "__casstore_describe__ method",
        )

    def _spend(self, size: int) -> None:
        self._room -= size
        if self._room < 0:
            raise Refused(*_TOO_BIG)

    def _nested(self, value: Any, write: Callable[[Any], str]) -> str:
        if id(value) in self._parents:
            raise Refused("contains itself", "break the cycle")
        if len(self._parents) >= MAX_DEPTH:
            raise Refused(f"is over the limit of {MAX_DEPTH} levels", "flatten it")
        self._spend(2)
        self._parents.append(id(value))
        text = write(value)
        self._parents.pop()
        return text

    def _sequence(self, items: Iterable[Any]) -> str:
        parts: list[str] = []
        try:
            for item in items:
                parts.append(self.encode(item))
        except Refused as refused:
            refused.path = f"[{len(parts)}]{refused.path}"
            raise
        return f"[{','.join(parts)}]"

    def _set(self, items: Iterable[Any]) -> str:
        return _tag("set", f"[{','.join(sorted(self.encode(item) for item in items))}]")

    def _mapping(self, mapping: Mapping[Any, Any]) -> str:
        pairs: dict[str, str] = {}
        plain = True
        for key, item in mapping.items():
            try:
                name = self.encode(key)
                if name in pairs:
                    raise Refused("is given twice, in two spellings", "drop one")
                pairs[name] = self.encode(item)
            except Refused as refused:
                step = f".{key}" if isinstance(key, str) else f"[{key!r:.40}]"
                refused.path = step + refused.path
                raise
            plain = plain and name[0] == '"' and name[1] != "$"
        if plain:
            return "{" + ",".join([f"{name}:{pairs[name]}" for name in sorted(pairs)]) + "}"
        return _tag("map", f"[{','.join(f'[{name},{pairs[name]}]' for name in sorted(pairs))}]")
