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


def _by_fields(name: str, kind: type, *fields: str) -> Form:
    """Return the form of a class whose constructor takes these attributes."""
    return Form(name, (kind,), lambda value: [getattr(value, each) for each in fields], kind)


def _by_text(name: str, kind: type) -> Form:
    return Form(name, (kind,), lambda value: [str(value)], lambda text: kind(str(text)))


def _with_fold(kind: type, *fields: str) -> Form:
    split = attrgetter("fold", *fields)
    return Form(
        kind.__name__,
        (kind,),
        lambda value: list(split(value)),
        lambda fold, *parts: kind(*parts, fold=fold),
    )


def _namespace(name: str, kind: type) -> Form:
    return Form(name, (kind,), lambda value: [vars(value)], lambda fields: kind(**fields))


def _in_order(items: Any) -> list[Any]:
    """Sort a set, so that every process gives it the same bytes."""
    kinds = set(map(type, items))
    return [sorted(items) if kinds in ({str}, {int}) else sorted(items, key=repr)]


def _columns(mapping: Any) -> list[Any]:
    return [list(mapping), list(mapping.values())]


def _dict(keys: list[Any], items: list[Any]) -> dict[Any, Any]:
    return dict(zip(keys, items, strict=True))


def _ordered(keys: list[Any], items: list[Any], attributes: dict[str, Any]) -> Any:
    ordered = collections.OrderedDict(_dict(keys, items))
    vars(ordered).update(attributes)  # a `state_dict()` keeps its layers' versions there
    return ordered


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


FORMS = [
    Form("set", (set,), _in_order, set),
    Form("frozenset", (frozenset,), _in_order, frozenset),
    Form("bytearray", (bytearray,), lambda data: [bytes(data)], lambda data: bytearray(b"" + data)),
    Form("deque", (collections.deque,), lambda each: [list(each), each.maxlen], collections.deque),
    Form("counter", (collections.Counter,), _columns, lambda *p: collections.Counter(_dict(*p))),
    Form("ordered", (collections.OrderedDict,), lambda v: [*_columns(v), vars(v)], _ordered),
    Form("defaultdict", (collections.defaultdict,), _with_factory, _default_dict),
    _namespace("namespace", types.SimpleNamespace),
    _namespace("arguments", argparse.Namespace),
    _by_fields("complex", complex, "real", "imag"),
    _by_fields("range", range, "start", "stop", "step"),
    _by_fields("slice", slice, "start", "stop", "step"),
    _by_fields("fraction", fractions.Fraction, "numerator", "denominator"),
    _by_fields("date", datetime.date, *_DAY),
    _by_fields("timedelta", datetime.timedelta, "days", "seconds", "microseconds"),
    _with_fold(datetime.time, *_CLOCK),
    _with_fold(datetime.datetime, *_DAY, *_CLOCK),
    Form("offset", (datetime.timezone,), lambda v: list(v.__getinitargs__()), datetime.timezone),
    Form("zone", (zoneinfo.ZoneInfo,), lambda v: [v.key], zoneinfo.ZoneInfo, lambda v: bool(v.key)),
    _by_text("decimal", decimal.Decimal),
    _by_text("uuid", uuid.UUID),
    _by_text("path", pathlib.PosixPath),
    _by_text("posix_path", pathlib.PurePosixPath),
    _by_text("windows_path", pathlib.PureWindowsPath),
]
