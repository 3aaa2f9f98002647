"""From a caller's values to a frozen description, hashing the files and arrays in it."""

import sys
from dataclasses import dataclass, field
from typing import Any

from .. import events
from ..errors import InvalidInput, storage_errors
from ..local.hashing import Stream, hash_stream
from ..local.store import LocalStore
from ..model import canonical
from ..model.canonical import Opaque, tagged
from ..model.file import File
from ..model.ids import Key
from ..model.names import check_ref_name
from ..model.refs import Address, key_of
from ..posix.interrupts import uninterrupted
from ..public import public


@public
@dataclass(frozen=True)
class Description:
    """A description as it was at one moment. It can stand in for the original anywhere."""

    text: str
    witnesses: tuple[Any, ...] = field(default=(), compare=False, repr=False)
    """An `InputCheck` for each `File` in it."""

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InvalidInput(
                f"{self.text!r:.80} is no description's text", advice="use describe()"
            )

    @property
    def key(self) -> Key:
        return key_of(self.text)

    @property
    def value(self) -> Any:
        from ..model.decoding import decode

        return decode(self.text)

    def address(self, name: str) -> Address:
        return Address(check_ref_name(name), self.key, self.text)

    @uninterrupted
    def check_sources(self) -> None:
        """Raise `SourceChanged` if a `File` in it no longer has the content it was keyed by."""
        for check in self.witnesses:
            check.check()


def freeze(value: object, store: LocalStore | None = None) -> Description:
    """`store` is where the hashes of files are remembered."""
    if isinstance(value, Description):
        return value
    checks: list[Any] = []

    def foreign(item: Any) -> Any:
        if isinstance(item, Description):
            checks.extend(item.witnesses)
            return Opaque(item.text)
        if isinstance(item, File):
            from ..sources.inputs import InputCheck

            with storage_errors(f"read {item}"):
                checks.append(InputCheck(item, store))
            return checks[-1].value
        return _numeric(item)

    return Description(canonical.encode(value, foreign), tuple(checks))


@uninterrupted
def describe(value: object) -> Description | None:
    """Freeze a description now, so that later changes to `value` cannot alter its key."""
    return None if value is None else freeze(value)


@uninterrupted
def differences(old: object, new: object) -> list[str]:
    """The fields in which two descriptions differ, as lines like `seq_len: 2048 → 4096`."""
    from ..model.difference import compare

    return [str(difference) for difference in compare(freeze(old).text, freeze(new).text)]


def _numeric(value: Any) -> Any:
    """Values from numpy and its kin. None of them can exist unless its library is loaded."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    if torch and isinstance(value, torch.dtype | torch.device):
        return tagged("torch", str(value).removeprefix("torch."))
    if numpy:
        if isinstance(value, type) and issubclass(value, numpy.generic):
            value = numpy.dtype(value)
        if isinstance(value, numpy.dtype):
            from ..formats.dtypes import spell

            return tagged(
                "dtype",
                spell(value) if value.kind == "V" and value.isbuiltin != 2 else _dtype_name(value),
            )
        if isinstance(value, numpy.generic):
            if value.dtype.char in "?bhilqBHILQefdFD":
                return value.item()
            if value.dtype.kind in "mM":
                return tagged("numpy", [value.dtype.str[1:], int(value.view("i8"))])
            value = numpy.asarray(value)
        if isinstance(value, numpy.ndarray):
            return _described_array(value)
    from ..formats.codecs import codec_for

    if codec := codec_for(value):
        write, attributes = codec.encode(value)
        return _hashed("content", canonical.encode([codec.kind, attributes]).encode(), write)
    return NotImplemented


def _dtype_name(dtype: Any) -> str:
    return str(dtype.name if dtype.isbuiltin == 2 or dtype.kind == "T" else dtype.str)


def _described_array(value: Any) -> Opaque:
    """Stand for an array's dtype, shape and items. Its layout in memory plays no part."""
    from ..formats import arrays
    from .origins import id_of

    if type(value) is sys.modules["numpy"].ndarray and (id := id_of(value)):
        return tagged("array", id)
    try:
        array = arrays.plain(value)
        header = arrays.header(array.dtype, array.shape)
    except InvalidInput as error:
        reason = f"is an array that cannot be described: {error.reason}"
        raise canonical.Refused(reason, error.advice) from None
    return _hashed("array", header, lambda emit: arrays.write_items(array, emit))


def _hashed(tag: str, header: bytes, body: Stream) -> Opaque:
    with events.silenced():
        return tagged(tag, hash_stream(lambda emit: (emit(header), body(emit)))[0])
