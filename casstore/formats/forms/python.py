"""The standard library's values."""

import argparse
import collections
import datetime
import decimal
import fractions
import pathlib
import types
import uuid
import zoneinfo
from operator import attrgetter
from typing import Any

from ...errors import InvalidInput
from .form import Form

_FACTORIES = {
    kind.__name__: kind
    for kind in (bool, int, float, str, bytes, list, tuple, set, dict, collections.Counter)
} | {"OrderedDict": collections.OrderedDict, "deque": collections.deque}
_DAY = "year", "month", "day"
_CLOCK = "hour", "minute", "second", "microsecond", "tzinfo"


def _by_fields(name: str, kind: type, of: type, *fields: str) -> Form:
    """Return the form of a class whose constructor takes these attributes, all `of` one type."""
    return Form(
        name,
        (kind,),
        lambda value: [getattr(value, each) for each in fields],
        kind,
        (of,) * len(fields),
    )


def _by_text(name: str, kind: type) -> Form:
    return Form(name, (kind,), lambda value: [str(value)], kind, (str,))


def _with_fold(kind: type, *fields: str) -> Form:
    split = attrgetter("fold", *fields)
    return Form(
        kind.__name__,
        (kind,),
        lambda value: list(split(value)),
        lambda fold, *parts: kind(*parts, fold=fold),
        (int, *(datetime.tzinfo | None if name == "tzinfo" else int for name in fields)),
    )


def _namespace(name: str, kind: type) -> Form:
    return Form(
        name,
        (kind,),
        lambda value: [_attributes(value)],
        lambda fields: _with_attributes(kind(), fields),
        (dict,),
    )


def _is_plain(name: object) -> bool:
    """numpy would read memory at whatever address an `__array_interface__` gave."""
    return isinstance(name, str) and not name.startswith(("__array", "__cuda_array"))


def _attributes(value: Any) -> dict[str, Any]:
    if not all(map(_is_plain, vars(value))):
        raise InvalidInput("it has an attribute that libraries act on", advice="remove that")
    return dict(vars(value))


def _with_attributes(value: Any, attributes: dict[str, Any]) -> Any:
    if not all(map(_is_plain, attributes)):
        raise ValueError("it has a forbidden attribute")
    vars(value).update(attributes)
    return value


def _in_order(items: Any) -> list[Any]:
    """Sort a set, so that every process gives it the same bytes."""
    kinds = set(map(type, items))
    return [sorted(items) if kinds in ({str}, {int}) else sorted(items, key=repr)]


def _columns(mapping: Any) -> list[Any]:
    return [list(mapping), list(mapping.values())]


def _dict(keys: list[Any], items: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys, items, strict=True))


def _ordered(keys: list[Any], items: list[Any], attributes: dict[str, Any]) -> Any:
    """A `state_dict()` keeps its layers' versions in an attribute."""
    return _with_attributes(collections.OrderedDict(_dict(keys, items)), attributes)


def _with_factory(mapping: Any) -> list[Any]:
    name = getattr(factory := mapping.default_factory, "__name__", None)
    if factory is not _FACTORIES.get(str(name)):
        raise InvalidInput(
            f"its default_factory is {name or factory}, and code is never stored",
            advice="use dict() of it, or a built-in class as the factory",
        )
    return [name, *_columns(mapping)]


def _default_dict(name: str | None, keys: list[Any], items: list[Any]) -> Any:
    return collections.defaultdict(None if name is None else _FACTORIES[name], _dict(keys, items))


def _zone(key: str) -> Any:
    try:
        return zoneinfo.ZoneInfo(key)
    except OSError as error:  # the key is too long, say, and the disk is sound
        raise ValueError(error) from None


FORMS = [
    Form("set", (set,), _in_order, set, (list,)),
    Form("frozenset", (frozenset,), _in_order, frozenset, (list,)),
    Form("bytearray", (bytearray,), lambda data: [bytes(data)], bytearray, (bytes,)),
    Form(
        "deque",
        (collections.deque,),
        lambda each: [list(each), each.maxlen],
        collections.deque,
        (list, int | None),
    ),
    Form(
        "counter",
        (collections.Counter,),
        _columns,
        lambda *p: collections.Counter(_dict(*p)),
        (list, list),
    ),
    Form(
        "ordered",
        (collections.OrderedDict,),
        lambda v: [*_columns(v), _attributes(v)],
        _ordered,
        (list, list, dict),
    ),
    Form(
        "defaultdict",
        (collections.defaultdict,),
        _with_factory,
        _default_dict,
        (str | None, list, list),
    ),
    _namespace("namespace", types.SimpleNamespace),
    _namespace("arguments", argparse.Namespace),
    _by_fields("complex", complex, float, "real", "imag"),
    _by_fields("range", range, int, "start", "stop", "step"),
    _by_fields("slice", slice, object, "start", "stop", "step"),
    _by_fields("fraction", fractions.Fraction, int, "numerator", "denominator"),
    _by_fields("date", datetime.date, int, *_DAY),
    _by_fields("timedelta", datetime.timedelta, int, "days", "seconds", "microseconds"),
    _with_fold(datetime.time, *_CLOCK),
    _with_fold(datetime.datetime, *_DAY, *_CLOCK),
    Form(
        "offset",
        (datetime.timezone,),
        lambda v: list(v.__getinitargs__()),
        datetime.timezone,
        (datetime.timedelta, str),
    ),
    Form(
        "zone",
        (zoneinfo.ZoneInfo,),
        lambda v: [v.key],
        _zone,
        (str,),
        lambda v: bool(v.key),
    ),
    _by_text("decimal", decimal.Decimal),
    _by_text("uuid", uuid.UUID),
    _by_text("path", pathlib.PosixPath),
    _by_text("posix_path", pathlib.PurePosixPath),
    _by_text("windows_path", pathlib.PureWindowsPath),
]
