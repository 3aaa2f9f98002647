"""Any value that can be stored, as a tree of JSON whose leaves are kept elsewhere.

    null, true, 1, "a"      themselves            ["member", a leaf's name]
    ["list", [...]]         ["tuple", [...]]      ["dict", [[key, value], ...]]
    ["scalar", name]        a numpy scalar        ["record", class name, [[field, value], ...]]
    ["enum", class name, member name]             ["form", its name, [...]]
    ["nan", its bytes]      ["part", the name of a leaf that is a list, a position in it]

A tree names no module and no class to import, so it can never choose what code runs.
"""

import enum
import math
import struct
import sys
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any

from ..errors import InvalidInput
from ..model.canonical import Record
from ..model.secret import Secret
from . import instances
from .codecs import FRAME, Codec, codec_for, registered
from .compare import same
from .forms import STANDARD, form_for, form_named
from .forms.form import Form

Classes = Mapping[str, type]

PLAIN = {type(None), bool, int, float, str}
REGISTER = (
    "store its parts, or call casstore.register_codec() with an object that has a kind such as "
    "'acme.model', accepts(value), encode(value), which returns casstore.Encoded(lambda emit: "
    "emit(data), {}), and decode(path, size, attributes)"
)

_MAX_DEPTH = 48
_bits = struct.Struct("<d").pack
_SHORT = 16  # items; a longer list or dict of JSON is a leaf
_LEAF_CLASSES = {"ndarray", "memmap", "Tensor", "Table"}


class Refused(InvalidInput):
    """Its reason already says where in the value the trouble is."""


def is_json(value: Any, *, in_order: bool = False, depth: int = 0) -> bool:
    """Say whether JSON gives back exactly this. With `in_order`, also if it sorts the keys."""
    kind = type(value)
    if kind is dict:
        if not set(map(type, value)) <= {str} or (in_order and list(value) != sorted(value)):
            return False
        value = value.values()
    elif kind is not list:
        return kind in PLAIN and not has_a_payload(value)
    return is_flat(value) or (
        depth < _MAX_DEPTH
        and all(is_json(each, in_order=in_order, depth=depth + 1) for each in value)
    )


def is_flat(items: Collection[Any]) -> bool:
    kinds = set(map(type, items))
    nans = (each for each in items if each != each) if float in kinds else ()
    return kinds <= PLAIN and not any(map(has_a_payload, nans))


def has_a_payload(value: Any) -> bool:
    """Say whether a value is a NaN that carries a code, which JSON would drop."""
    return type(value) is float and value != value and _bits(abs(value)) != _bits(math.nan)


def is_long_json(value: Any) -> bool:
    return type(value) in (list, dict) and len(value) > _SHORT and is_json(value)


def leaf_codec(value: Any) -> Codec | None:
    """Return the codec that stores a value whole, unless that value must be taken apart."""
    if (codec := codec_for(value)) is None or codec.kind in registered:
        return codec
    if codec.kind == FRAME or ((form := form_for(value)) and form.join):
        return None
    if type(value).__name__ not in _LEAF_CLASSES:
        raise InvalidInput(
            f"a {type(value).__name__} would lose what it adds to its base class",
            advice="convert it to that class",
        )
    return codec


class Splitter:
    """Makes trees. A subclass says which values are leaves, and keeps them."""

    def __init__(self, classes: Classes, whole: str) -> None:
        """`whole` is what messages call the value."""
        self.classes, self._whole = classes, whole

    def is_leaf(self, value: Any, depth: int) -> bool:
        raise NotImplementedError

    def keep(self, value: Any, path: str) -> str | int:
        """Keep a leaf, and return its name."""
        raise NotImplementedError

    def node(self, value: Any, path: str = "", depth: int = 0) -> Any:
        try:
            if depth > _MAX_DEPTH:
                raise InvalidInput(
                    f"is cyclic, or nested over {_MAX_DEPTH} deep", advice="flatten it"
                )
            if self.is_leaf(value, depth):
                return ["member", self.keep(value, path)]
            if has_a_payload(value):
                return ["nan", _bits(value).hex()]
            return value if type(value) in PLAIN else self._branch(value, path, depth + 1)
        except Refused:
            raise
        except InvalidInput as error:
            where = f"{self._whole}'s part {path.lstrip('.'):.100}" if path else self._whole
            verb = " " if error.reason.startswith(("is ", "has ")) else " cannot be stored: "
            raise Refused(where + verb + error.reason, advice=error.advice) from None

    def _branch(self, value: Any, path: str, depth: int) -> Any:
        kind = type(value)
        if kind in (list, tuple):
            items = [self.node(item, f"{path}.{at}", depth) for at, item in enumerate(value)]
            return [kind.__name__, items]
        if kind is dict:
            pairs = [
                [self.node(key, f"{path}.key", depth), self.node(item, f"{path}.{key}", depth)]
                for key, item in value.items()
            ]
            return ["dict", pairs]
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic):
            return ["scalar", self.keep(numpy.asarray(value), path)]
        if isinstance(value, enum.Enum) or instances.field_names(kind) is not None:
            return self._instance(value, path, depth)
        form = form_for(value)
        if not (form and form.join and form.takes(value)):
            advice = "leave it out" if kind is Secret else REGISTER
            raise InvalidInput(f"is a {kind.__name__}, which cannot be stored", advice=advice)
        parts = _parts(value, form)
        node = ["form", form.name, [self.node(part, path, depth) for part in parts]]
        _prove(value, form, parts)
        return node

    def _instance(self, value: Any, path: str, depth: int) -> Any:
        name = (kind := type(value)).__name__
        if self.classes.get(name) is not kind:
            raise InvalidInput(
                f"is a {name}, and stored data may not choose a class",
                advice=f"return it from a cached function that is annotated `-> {name}`",
            )
        if not isinstance(value, enum.Enum):
            fields = instances.fields_of(value).items()
            return ["record", name, [[n, self.node(v, f"{path}.{n}", depth)] for n, v in fields]]
        if value.name not in kind.__members__:
            raise InvalidInput("is a combination of flags", advice="use its .value")
        return ["enum", name, value.name]


def _parts(value: Any, form: Form) -> list[Any]:
    try:
        return form.split(value)
    except (InvalidInput, MemoryError):
        raise
    except Exception as error:  # a refusal carries the value, where this error would lose it
        reason = f"is a {type(value).__name__}, which could not be taken apart ({error})"
        raise InvalidInput(reason, advice=REGISTER) from None


def _prove(value: Any, form: Form, parts: list[Any]) -> None:
    """Raise unless the parts give the value back. They share its memory, so this is cheap."""
    try:
        if form.name.startswith(STANDARD):  # its classes are known to lose nothing
            return form.require_sound(parts)
        is_same, why = same(value, form.joined(parts)), "it would come back changed"
    except Exception as error:
        is_same, why = False, f"it could not be read again ({error})"
    if not is_same:
        raise InvalidInput(f"is a {type(value).__name__}, and {why}", advice=REGISTER)


def join(tree: Any, leaf: Callable[[Any], Any], classes: Classes | None) -> Any:
    """Return the value again, or raise any error if the tree, which is untrusted, is unsound.

    Without `classes`, an instance comes back as a `Record`, and an enum as its name.
    """
    value = partial(join, leaf=leaf, classes=classes)
    match tree:
        case None | bool() | int() | float() | str():
            return tree
        case ["member", name]:
            return leaf(name)
        case ["part", name, int(position)]:
            return leaf(name)[position]
        case ["nan", str(bits)]:
            return struct.unpack("<d", bytes.fromhex(bits))[0]
        case ["scalar", name]:
            return leaf(name)[()]
        case ["list", list(items)]:
            return [value(item) for item in items]
        case ["tuple", list(items)]:
            return tuple([value(item) for item in items])
        case ["dict", list(pairs)]:
            return {value(key): value(item) for key, item in pairs}
        case ["form", str(name), list(parts)] if (form := form_named(name)).join:
            return form.joined([value(part) for part in parts])
        case ["enum", str(name), str(choice)]:
            return choice if classes is None else vars(classes[name])["_member_map_"][choice]
        case ["record", str(name), list(pairs)]:
            fields = {field: value(item) for field, item in pairs}
            if classes is None:
                return Record(name, fields)
            return instances.rebuilt(classes[name], fields)
    raise ValueError(f"unknown node {tree!r:.60}")
