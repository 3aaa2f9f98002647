"""The time zones that pandas 2 uses."""

from typing import Any

import pytz

from .form import Form


def _split(zone: Any) -> list[Any]:
    """A zone's object also says which of that zone's offsets is in force."""
    if zone.zone is None:
        return [None, zone._minutes]
    in_force = (zone._utcoffset, zone._dst, zone._tzname) if hasattr(zone, "_tzinfos") else None
    return [zone.zone, in_force]


def _join(name: str | None, offset: Any) -> Any:
    if name is None:
        return pytz.FixedOffset(offset)
    zone = pytz.timezone(name)
    return zone._tzinfos[offset] if offset else zone


FORMS = [
    Form(
        "zone",
        (pytz.BaseTzInfo, pytz._FixedOffset),
        _split,
        _join,
        (str | None, int | tuple | None),
        takes_subclasses=True,
    )
]
