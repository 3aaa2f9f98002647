"""From a caller's values to a frozen description, hashing the files and arrays in it."""

import sys
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from .. import events
from ..errors import InvalidInput, Unavailable, storage_errors
from ..local.hashing import Stream, hash_stream
from ..local.store import LocalStore
from ..model import canonical
from ..model.calls import require_ordinary
from ..model.canonical import Opaque, tagged
from ..model.concealing import concealed
from ..model.file import File
from ..model.ids import Key
from ..model.names import check_ref_name
from ..model.refs import Address, key_of
from ..posix.interrupts import uninterrupted
from ..public import public

if TYPE_CHECKING:
    from .repository import Readable

_REMEMBERED = 10_000
_clean: set[Key] = set()
"""The keys of descriptions that hold no credential. Searching one takes 10 µs for each string."""


@public
@dataclass(frozen=True)
class Description:
    """A description as it was at one moment. It can stand in for the original anywhere."""

    text: str
    witnesses: tuple[Any, ...] = field(default=(), compare=False, repr=False)
    """An `InputCheck` for each `File` in it."""
    in_clear: str = field(default="", compare=False, repr=False)
    """If `text` has hashes in the place of credentials, this is the text that has them.

    A store may hold a ref under its key. It is looked up, and never written, shown or pickled.
    """

    def __post_init__(self) -> None:
        if not isinstance(self.text, str):
            raise InvalidInput(
                f"{self.text!r:.80} is no description's text", advice="use describe()"
            )

    @property
    def key(self) -> Key:
        if "_key" not in vars(self):
            vars(self)["_key"] = key_of(self.text)
        return Key(vars(self)["_key"])

    @property
    def value(self) -> Any:
        from ..model.decoding import decode

        return decode(self.text)

    def address(self, name: str) -> Address:
        return Address(check_ref_name(name), self.key, self.text)

    def addresses(self, name: str) -> list[Address]:
        """Return the address to write to, and then any other that its ref may have."""
        return [Description(text).address(name) for text in (self.text, self.in_clear) if text]

    def address_in(self, repositories: Iterable["Readable"], name: str) -> Address:
        """Return the address under which the first of these has the ref, or else the usual one."""
        for repository in repositories if self.in_clear else ():
            with suppress(Unavailable):  # the look-up itself will report that
                if found := next(filter(repository.ref, self.addresses(name)), None):
                    return found
        return self.address(name)

    def new_address(self, name: str) -> Address:
        """Return the address of a ref that a caller asks to write."""
        return require_ordinary(self.address(name))

    def __getstate__(self) -> dict[str, Any]:
        return {"text": self.text, "witnesses": self.witnesses}

    @uninterrupted
    def check_sources(self) -> None:
        """Raise `SourceChanged` if a `File` in it no longer has the content it was keyed by."""
        for check in self.witnesses:
            check.check()


def freeze(value: object, store: LocalStore | None = None) -> Description:
    """Return a caller's description as it is stored. `store` remembers the hashes of files."""
    plain = value if isinstance(value, Description) else encoded(value, store)
    if plain.key in _clean:
        return plain
    if (text := concealed(plain.text)) == plain.text:
        if len(_clean) >= _REMEMBERED:
            _clean.clear()
        _clean.add(plain.key)
        return plain
    return Description(text, plain.witnesses, plain.text)


def encoded(value: object, store: LocalStore | None = None) -> Description:
    """Return a value's canonical text as it is, with any credentials."""
    checks: list[Any] = []

    def foreign(item: Any) -> Any:
        if isinstance(item, Description):
            checks.extend(item.witnesses)
            return Opaque(item.in_clear or item.text)
        if isinstance(item, File):
            from ..sources.inputs import InputCheck

            with storage_errors(f"read {item.path}"):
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
    from .provenance.origins import member_of

    is_plain = type(value) is sys.modules["numpy"].ndarray and value.flags.c_contiguous
    if is_plain and (member := member_of(value)):  # its file is the `.npy` that would be hashed
        return tagged("array", member.entry.id)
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
