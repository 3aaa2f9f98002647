"""Sizes and ages are read as people type them, and printed as people read them."""

from __future__ import annotations

import math
import re
import time
from typing import TYPE_CHECKING, TypeAlias

from ..errors import InvalidInput

if TYPE_CHECKING:
    from datetime import timedelta

Size: TypeAlias = "int | float | str"
Age: TypeAlias = "int | float | str | timedelta"

_NUMBER = r"(\d{1,30}(?:\.\d{0,30})?(?:e\+?\d{1,2})?|\.\d{1,30})"
_SECONDS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86400, "d day days"),
        (7 * 86400, "w wk wks week weeks"),
        (30 * 86400, "mo month months"),
        (365 * 86400, "y yr yrs year years"),
    )
    for name in names.split()
}


def _amount(value: object, what: str, examples: str) -> float:
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        raise InvalidInput(f"{value!r:.80} is not {what}", advice=f"write it like {examples}")
    if not 0 <= float(value) < math.inf:
        raise InvalidInput(f"{what} must be finite and not negative, unlike {value!r}")
    return float(value)


def parse_size(value: Size) -> int:
    """Return bytes. As in coreutils, `G` and `GiB` are powers of 1,024, and `GB` of 1,000."""
    if isinstance(value, str):
        pattern = _NUMBER + r"\s*(?:([kmgtp])(i?b?)|b|bytes?)?"
        if match := re.fullmatch(pattern, value.strip().lower().replace("_", "")):
            number, prefix, suffix = match.groups()
            power = "kmgtp".index(prefix) + 1 if prefix else 0
            return round(float(number) * int((1000 if suffix == "b" else 1024) ** power))
    return int(_amount(value, "a size", "50G, 50 GiB or 1.5tb, with a point for decimals"))


def parse_age(value: Age) -> float:
    """Return seconds, from a number, a `timedelta` or text such as `30d`, `2 weeks` or `1h30m`."""
    if isinstance(value, str):
        text = value.strip()
        if re.search(r"\d\s*M(?![A-Za-z])", text):
            raise InvalidInput(
                f"{value!r} could mean minutes or months", advice="write 'min' or 'mo'"
            )
        text = text.lower()
        if re.fullmatch(_NUMBER, text):
            return float(text)
        term = _NUMBER + r"\s*([a-z]+)\s*"
        terms = re.findall(term, text)
        if terms and not re.sub(term, "", text) and all(unit in _SECONDS for _, unit in terms):
            return sum(float(number) * _SECONDS[unit] for number, unit in terms)
    seconds = value.total_seconds() if hasattr(value, "total_seconds") else value
    return _amount(seconds, "an age", "90s, 12h, 30d or 2w")


def parse_max_age(value: Age | None) -> float | None:
    if isinstance(value, str) and value.strip().lower() == "forever":
        return math.inf
    return None if value is None else parse_age(value)


def format_size(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1023.95 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"


def format_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def first_few(names: list[str], limit: int) -> str:
    return ", ".join(names[:limit]) + (", ..." if len(names) > limit else "")


def filled(parts: list[str], width: int, most: int) -> list[str]:
    """Join parts with commas into at most so many lines. No part is broken, however long."""
    lines: list[list[str]] = []
    for at, part in enumerate(parts):
        is_last = len(lines) == most and at < len(parts) - 1
        if lines and len(", ".join([*lines[-1], part])) < width - len(", ...") * is_last:
            lines[-1].append(part)
        elif len(lines) < most:
            lines.append([part])
        else:
            lines[-1].append("...")
            break
    return [", ".join(line) + "," * (line is not lines[-1]) for line in lines]


def format_duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if seconds >= length:
            return f"{seconds / length:.1f} {unit}"
    return f"{seconds * 1000:.0f} ms"


def printable(text: str) -> str:
    """Spell out control characters and direction marks, so that no text can forge a line."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
