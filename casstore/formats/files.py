"""A file becomes a member of plain bytes, unless it is a whole `.npy` array."""

import ast
import math
import re
from collections.abc import Callable
from typing import Any

from ..errors import InvalidInput
from ..model.ids import ObjectId
from ..model.manifest import ARRAY, FILE, MAX_ATTRIBUTES, Entry, attributes_text

ReadStart = Callable[[int], bytes]
"""A `ReadStart` returns up to the given number of bytes from the start of a file."""

_LONG = re.compile(r"""('[^']*'|"[^"]*")|(\d)L""")  # as Python 2 wrote numbers, outside strings
_EXECUTABLE = attributes_text({"executable": True})


def file_entry(
    name: str,
    id: ObjectId,
    size: int,
    read: ReadStart,
    *,
    executable: bool = False,
    origin: str = "",
) -> Entry:
    """Classify a file by its name, or its `origin`'s. A truncated `.npy` is refused."""
    is_npy = name.endswith(".npy") or origin.endswith(".npy")
    if is_npy and (attributes := _array_attributes(origin or name, size, read)):
        extra = {"executable": True} if executable else {}
        return Entry(name, ARRAY, id, size, attributes_text({**attributes, **extra}))
    return Entry(name, FILE, id, size, _EXECUTABLE if executable else "")


def _array_attributes(name: str, size: int, read: ReadStart) -> dict[str, Any] | None:
    """Return a `.npy` file's attributes, or None if it cannot be mapped as exactly one array."""
    from numpy.lib.format import descr_to_dtype

    from .arrays import MAGIC, attributes_of

    def require(needed: int) -> None:
        if size < needed:
            raise InvalidInput(
                f"{name} is a truncated .npy file: it has {size:,} bytes and needs at least "
                f"{needed:,}",
                advice="write it again",
            )

    start = read(12)
    if not MAGIC.startswith(start[: len(MAGIC)]):
        return None
    require(12)
    version = start[6]
    if version not in (1, 2, 3):
        return None
    begin = 10 if version == 1 else 12
    offset = begin + int.from_bytes(start[8:begin], "little")
    require(offset)
    if offset > MAX_ATTRIBUTES // 8:
        return None
    try:
        text = read(offset)[begin:].decode("utf8" if version == 3 else "latin1")
        fields = ast.literal_eval(_LONG.sub(lambda found: found[1] or found[2], text))
        dtype, shape = descr_to_dtype(fields["descr"]), fields["shape"]
        if (
            dtype.shape
            or len(shape) > 64
            or not all(type(n) is int and 0 <= n < 2**63 for n in shape)
        ):
            return None
        attributes = attributes_of(dtype, shape, bool(fields["fortran_order"]), offset)
    except (
        ValueError,
        SyntaxError,
        TypeError,
        LookupError,
        OverflowError,
        MemoryError,
        RecursionError,
    ):
        return None
    end = offset + math.prod(shape) * dtype.itemsize
    require(end)
    return attributes if size == end else None
