"""The registry picks a kind for each value, and reads each stored member by its kind."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from ..errors import REPAIR, Corrupt, Error, InvalidInput, Unsupported, is_handlers
from ..model import jsonvalue
from ..model.ids import object_id
from ..model.manifest import ARRAY, FILE, JSON, Entry
from ..posix.interrupts import calling_out, uninterrupted
from . import bundles, memory_maps, tree
from .bundles import BadPickle
from .codecs import BUILT_IN, FRAME, Encoded, Pages, built_in, codec_for, registered
from .forms import form_for

# Bytes. Such a member is hashed once and remembered, since to open it is a tenth of a hit.
_SMALL = 4095
_CHEAP = 1 << 24  # bytes


class Ready(NamedTuple):
    """A value that has passed every check, and can stand in for it as a member."""

    kind: str
    encoded: Encoded


def encode(name: str, value: object) -> Ready:
    """Return the kind and the bytes of a member, which will read back as it is, or raise."""
    if type(value) is Ready:
        return value
    try:
        if isinstance(value, bytearray | memoryview):
            return _as_file(value)
        return whole(value) or _as_json(value) or Ready(bundles.KIND, bundles.encode(value))
    except InvalidInput as error:
        reason = f"cannot store the member {name!r}: {error.reason}"
        raise InvalidInput(reason, advice=error.advice or tree.REGISTER) from None


def whole(value: Any) -> Ready | None:
    """Encode bytes, or a value that a codec stores exactly. Return None for any other."""
    if isinstance(value, bytes):
        return _as_file(value)
    if codec := tree.leaf_codec(value):
        return Ready(codec.kind, bundles.encode_leaf(codec, value))
    if (codec := codec_for(value)) and codec.kind == FRAME:
        from .frames import as_arrow

        return Ready(FRAME, encoded) if (encoded := as_arrow(value)) else None
    return None


def _as_file(value: bytes | bytearray | memoryview) -> Ready:
    view = memoryview(value)
    data = view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()
    return Ready(FILE, Encoded(lambda emit: emit(data), {}))


def _as_json(value: Any) -> Ready | None:
    with suppress(InvalidInput):
        text = jsonvalue.encode(value, "it")
        if not _holds_more_than_dicts(value):
            return Ready(JSON, Encoded(lambda emit: emit(text), {}))
    return None


def _holds_more_than_dicts(value: Any) -> bool:
    """Say whether a JSON value holds a mapping that has a form of its own, or a coded NaN."""
    if isinstance(value, Mapping):
        if type(value) is not dict and form_for(value):
            return True
        value = list(value.values())
    is_nested = isinstance(value, list | tuple) and not tree.is_flat(value)
    return tree.has_a_payload(value) or (is_nested and any(map(_holds_more_than_dicts, value)))


@lru_cache(maxsize=256)
@uninterrupted
def _layout(attributes: str) -> Any:
    """A job meets the same few types of array again and again."""
    from .arrays import Layout

    return Layout.of(json.loads(attributes))


def decode(entry: Entry, path: str, classes: tree.Classes | None = None) -> Any:
    """Read a member. A cached function's result has `classes` that it may hold, and is writable."""
    try:
        kind, size, is_writable = entry.kind, entry.size, classes is not None
        if kind == ARRAY and is_writable and size <= _SMALL:
            array = _layout(entry.attributes_text).over(_remembered(path, entry.id, size))
            return array.copy("A")
        if kind == ARRAY:
            mapped = memory_maps.copy_on_write if is_writable else memory_maps.read_only
            return _layout(entry.attributes_text).over(mapped(path, size))
        if kind == bundles.KIND:
            return bundles.decode(path, size, entry.attributes, classes)
        if kind == FRAME and is_writable:
            return _writable_frame(memory_maps.copy_on_write(path, size), entry)
        if kind in BUILT_IN:
            return uninterrupted(built_in(kind).decode)(path, size, entry.attributes)
        if codec := registered.get(kind):
            return calling_out(codec.decode, path, size, entry.attributes)
        data = (_remembered if size <= _SMALL else _contents)(path, entry.id, size)
        return json.loads(data.decode()) if kind == JSON else data
    except (Error, OSError, MemoryError):
        raise
    except Exception as error:  # each library has its own ways to refuse what it cannot read
        if is_handlers(error):
            raise
        raise Corrupt(
            f"the member {entry.name!r} is not a valid {entry.kind} ({error})", advice=REPAIR
        ) from None


@uninterrupted
def _writable_frame(pages: Pages, entry: Entry) -> Any:
    built_in(FRAME)
    from .frames import writable_over

    return writable_over(pages, entry.attributes)


def unpickle(entry: Entry, path: str, classes: tree.Classes, *, is_private: bool) -> Any:
    """Read a bundle whose id is vouched for. Unless its store `is_private`, anyone may change it.

    So it is read into memory, where it stays as it was hashed.
    """
    if is_private and entry.size > _CHEAP:
        return _unpickled(entry, memoryview(memory_maps.copy_on_write(path, entry.size)), classes)
    with open(path, "rb") as file:
        file.readinto(data := memory_maps.in_memory(entry.size))
    return decode_bytes(entry, data, classes, [entry.id], is_a_copy=True)


def _unpickled(entry: Entry, data: memoryview, classes: tree.Classes | None) -> Any:
    try:
        return bundles.over(data, entry.attributes, classes, may_unpickle=True)
    except Exception as error:  # it has run anyone's code
        if is_handlers(error):
            raise
        raise BadPickle(f"the member {entry.name!r} does not load ({error!r:.200})") from error


def _contents(path: str, id: str, size: int) -> bytes:
    with open(path, "rb") as file:
        data = file.read(size + 1)
    if len(data) != size or (size <= _SMALL and object_id(data) != id):
        raise ValueError("it has the wrong size" if len(data) != size else "it has another hash")
    return data


_remembered = lru_cache(maxsize=1024)(_contents)


def can_decode(kind: str) -> bool:
    """Say whether a member of this kind reads as its value. Any other reads as bytes."""
    return kind in (FILE, JSON, bundles.KIND) or kind in BUILT_IN or kind in registered


def read_into_memory(entry: Entry, path: str) -> Any:
    """Return a small array without spending one of the process's maps on it."""
    from .arrays import Layout

    with open(path, "rb") as file, suppress(ValueError, LookupError, TypeError):
        return Layout.of(entry.attributes).over(file.read(entry.size + 1))
    return decode(entry, path)  # which says what is wrong


def why_unreadable(entry: Entry, path: str) -> str | None:
    """Say why pandas cannot read a stored frame. It says nothing if pandas is not installed."""
    with suppress(Unsupported):
        built_in(FRAME)
        from . import frames

        return frames.why_unreadable(path, entry.size)
    return None


def decode_bytes(
    entry: Entry,
    data: memoryview,
    classes: tree.Classes | None,
    pickles: Collection[str] = (),
    *,
    is_a_copy: bool = False,
) -> Any:
    """Read a member that has no file of its own. `pickles` has the ids that may be unpickled."""
    is_writable = classes is not None
    if not is_a_copy and (entry.kind in (bundles.KIND, "tensor") or is_writable):
        data = memoryview(bytearray(data))
    if entry.kind == FRAME:
        built_in(FRAME)
        from .frames import over, writable_over

        return (writable_over if is_writable else over)(data, entry.attributes)
    if entry.kind == bundles.KIND:
        if pickles and object_id(data) in pickles:
            return _unpickled(entry, data, classes)
        return bundles.over(data, entry.attributes, classes)
    return bundles.decode_leaf(entry.kind, data, entry.attributes, is_writable=is_writable)
