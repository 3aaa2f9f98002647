"""Any value as canonical text, which differs whenever a function could tell two values apart.

A description that a user writes is forgiving: a tuple is a list, and a dict has no order. This is
not, and it takes functions, classes and plain objects too. Nothing here is ever turned back into a
value. The project's code that a value refers to is collected, for a build to follow.
"""

import enum
import functools
import gc
import io
import os
import sys
import typing
from collections.abc import Iterable, Iterator, Mapping, MappingView
from contextlib import suppress
from json.encoder import encode_basestring_ascii as quote
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from ...core.describe import Description, encoded
from ...errors import Error, InvalidInput
from ...formats.codecs import codec_for
from ...formats.forms import STANDARD, form_for
from ...formats.pickles import global_generator
from ...local.store import LocalStore
from ...model.calls import ORDER
from ...model.canonical import Opaque, encode
from ...model.file import File
from ...model.ids import object_id
from ...model.secret import looks_secret
from ...sources.inputs import InputCheck, recalled
from ...sources.listing import stamp
from .. import known
from ..code.annotations import as_files, file_fields
from ..code.places import MISSING, qualified_name
from ..code.project import ROOT, Project, name_of
from ..code.syntax import as_written
from ..code.uses import KEY, uses_of
from ..inspection import NUMBERS, SCALARS, innermost, only_adds
from ..libraries import is_exempt, package_of
from ..loading import attributes_of
from .skips import Skip
from .state import GIVEN, loose_attributes, recomputable, shown_fields, state_of
from .text import digest, hashed, note_order, record, tag

_LONGEST = 4096  # characters; a longer text is replaced by its hash
_DEEPEST = 20  # levels of text, for the same
_STANDARD = {"datetime", "decimal", "fractions", "uuid", "re"}
_CONTAINERS = (list, tuple, set, frozenset, dict)
_BUILT_IN_CALLABLES = {
    "builtin_function_or_method", "method_descriptor", "wrapper_descriptor", "ufunc",
    "cython_function_or_method",
}  # fmt: skip


class Values:
    """Describes values for one function of a project. `store` remembers the hashes of files."""

    def __init__(self, project: Project, store: LocalStore | None, entry: object = None) -> None:
        self._project, self._store, self._entry = project, store, entry
        self.found: dict[int, Any] = {}
        """The project's functions, classes and modules that the values refer to, by `id`."""
        self.libraries: set[str] = set()
        self.foreign: dict[int, type] = {}
        """The libraries' classes among them, by `id`."""
        self.strings: set[tuple[str, str | None]] = set()
        """The strings and paths, which may name files, each with the field that holds it."""
        self.memoized: list[Any] = []
        self.hidden: list[FunctionType] = []
        """The functions that a library has wrapped. It may compile them, or keep their results."""
        self.properties: list[tuple[Any, str, FunctionType]] = []
        """Each `cached_property` of the project's, with its instance and its name."""
        self.ignored: set[str] = set()
        """What the cached functions among the values were told to ignore."""
        self.origins: list[str] = []
        """Where tokenizers and images were loaded from, which counts only for code that asks."""
        self.outlets: list[Any] = []
        """The files that are open for writing."""
        self.buffers: list[tuple[Any, int]] = []
        """The files in memory, each with its position."""
        self.inputs: list[InputCheck] = []
        self.unreadable: list[str] = []
        self.refused: list[str] = []
        """Why some parts could not be described. Each stands in the text as its type alone."""
        self.advice = ""
        """What to do about that, if it is not the type that is at fault."""
        self.path_text: Any = lambda file: None
        """Returns as much of a `File`'s path as the function could tell apart."""
        self.are_arguments = self.may_change = False
        self._field: str | None = None
        self._parents: list[int] = []
        self._is_in_library = self._is_hidden = self._is_in_encoder = False
        self._known: dict[int, tuple[Any, str]] = {}

    def copy(self) -> "Values":
        other = object.__new__(Values)
        for name, each in vars(self).items():
            setattr(other, name, each.copy() if type(each) in (list, set, dict) else each)
        return other

    def answer(self, value: Any, skip: Skip | None = None) -> str:
        """Stand for a value in a few characters. Only a number shows, since text may be secret."""
        if type(value) in NUMBERS and len(text := encode(value)) < 60:
            return repr(value)
        text = self.text(value, skip)
        function = innermost(value) if text.startswith(('{"$function"', '{"$wrapper"')) else None
        return f"{self.label(function)} {digest(text)}" if function else digest(text)

    def text(self, value: Any, skip: Skip | None = None) -> str:
        kind = type(value)
        if kind is str:
            return self._string(value)
        if kind in NUMBERS:
            if kind is int and abs(value) >= 2**53:
                return encode(value) if value.bit_length() < _LONGEST else hashed(hex(value))
            return repr(value) if kind is int else encode(value)
        if id(value) in self._parents:
            return tag("cycle", str(self._parents[::-1].index(id(value))))
        if self._is_hidden and kind is FunctionType and self._project.owns(value.__globals__):
            self.hidden.append(value)
        if not skip and id(value) in self._known:
            return self._known[id(value)][1]
        self._parents.append(id(value))
        outside = self._is_in_library, self._is_hidden, self._is_in_encoder
        try:
            text = self._compound(value, kind, skip or {})
        except Exception as error:  # it may have run any of the value's own code
            if isinstance(error, RecursionError) and len(self._parents) > 1:
                raise
            text = self._undescribed(kind, error)
        finally:
            self._is_in_library, self._is_hidden, self._is_in_encoder = outside
            self._parents.pop()
        if len(text) > _LONGEST or len(self._parents) == _DEEPEST:
            text = hashed(text)
        if not skip:
            self._known[id(value)] = value, text  # the value is kept, so that its id stays its own
        return text

    def label(self, thing: Any) -> str:
        """Name a function or a class, and note its code or its library as a dependency."""
        if type(thing) is FunctionType:
            module, name = name_of(thing.__globals__), qualified_name(thing)
            ours = self._project.owns(thing.__globals__)
        else:
            module = str(getattr(thing, "__module__", None) or "builtins")
            name = str(getattr(thing, "__qualname__", None) or thing.__name__)
            ours = isinstance(thing, type) and self.is_ours(thing)
        if ours:
            self.found[id(thing)] = thing
            return self._project.label(module, name)
        self.libraries.add(package := package_of(module))
        if issubclass(type(thing), type) and not is_exempt(package):
            self.foreign[id(thing)] = thing
        inner = [part for part in module.split(".")[1:] if not part.startswith("_")]
        return ".".join([package.lstrip("_"), *inner, name])  # private modules come and go

    def is_ours(self, kind: type) -> bool:
        if kind.__module__ in sys.modules or kind.__module__ == self._project.module:
            return self._project.owns_module(kind.__module__)
        # It came from `runpy` or `exec`, or from a library's compiled module.
        methods = [each for each in vars(kind).values() if type(each) is FunctionType]
        return any(self._project.owns(method.__globals__) for method in methods)

    def follow(self, value: Any, attributes: Iterable[str]) -> Iterator[tuple[dict[str, Any], str]]:
        """Follow attributes and keys through the project's modules, plain instances and dicts,
        for as long as each is a plain look-up. Yield each one's dict and name.
        """
        for name in attributes:
            own, kind = attributes_of(value), type(value)
            if name.startswith(KEY):
                own, name = value if kind is dict else {}, name.removeprefix(KEY)
            elif hasattr(kind, name) or known.is_no_input(value):
                return
            if name not in own:
                return
            if (
                issubclass(kind, ModuleType)
                and not self._project.owns(own)
                and not (value is sys and name in ("argv", "stdin"))
            ):
                return
            yield own, name
            value = own[name]

    def closure(self, function: FunctionType) -> dict[str, Any]:
        """Return what a function reads of the variables that it closes over, by dotted name."""
        if not function.__closure__:
            return {}
        cells = dict(zip(function.__code__.co_freevars, function.__closure__, strict=True))
        found = {}
        for use in uses_of(function.__code__).reads:
            if use.scope == "closure":
                with suppress(ValueError):  # it is not assigned yet
                    value, name = cells[use.name].cell_contents, use.name
                    steps = list(self.follow(value, use.attributes))
                    for own, attribute in steps:
                        value, name = own[attribute], f"{name}.{attribute}"
                    if not only_adds(value, use.attributes[len(steps) :]):
                        found[name] = value
        return found

    def _text_of_field(self, name: Any, item: Any, skip: Skip) -> str:
        outer, self._field = self._field, name if type(name) is str else self._field
        try:
            text = self.text(item, skip.get(name))
            is_secret = type(item) is str and type(name) is str and looks_secret(name)
            return hashed(text) if is_secret else text
        finally:
            self._field = outer

    def _string(self, text: str) -> str:
        if len(text) > _LONGEST:
            return hashed(text)
        self.strings.add((text, self._field))
        if text.startswith("/") and (relative := self._project.relative(text)) != text:
            return tag("inside", encode(relative))
        return quote(text) if text.isascii() else encode(text)

    def _undescribed(self, kind: type, error: Exception) -> str:
        return self._refuse(kind, f"cannot be described ({type(error).__name__})")

    def _enter(self, module: object, *, is_callable: bool = True) -> None:
        """Note that what follows is a part of a value from this module, if that is a library's."""
        if not is_exempt(package_of(module)):
            self._is_in_library, self._is_hidden = True, self._is_hidden or is_callable

    def _refuse(self, kind: type, why: str) -> str:
        self.refused.append(f"a {kind.__name__} {why}")
        return tag("unseen", quote(kind.__name__))

    def _compound(self, value: Any, kind: type, skip: Skip) -> str:
        if kind in _CONTAINERS:
            return self._container(value, kind, skip)
        if kind is memoryview and (value.format, value.ndim) != ("B", 1):
            return tag("view", self.text([value.format, value.shape, value.tobytes()]))
        if kind in (bytes, bytearray, memoryview):
            data = bytes(value)
            return tag(
                kind.__name__ + "_", quote(data.hex() if len(data) < 64 else object_id(data))
            )
        if kind is FunctionType:
            return self._function(value)
        if issubclass(kind, type):
            return tag("class", quote(self.label(value)))
        if issubclass(kind, ModuleType):
            return self._module(value)
        if kind is File:
            return self._file(value)
        if kind is Description:
            self.inputs += value.witnesses
            return str(value.text)
        if hasattr(kind, "__casstore_describe__"):
            self.ignored.update(getattr(value, "__casstore_ignore__", ()))
            name = "wrapper" if hasattr(kind, "__casstore_ignore__") else "described"
            described = value.__casstore_describe__()
            if type(described) is Opaque and kind.__name__ in ("Artifact", "Results"):
                return described.text
            return tag(name, quote(self.label(kind)), self.text(described, skip))
        if issubclass(kind, PurePath):
            return tag("path", quote(self.label(kind)), self._string(str(value)))
        if issubclass(kind, enum.Enum):
            return tag("enum", quote(self.label(kind)), encode(value.name), self.text(value.value))
        if known.position_of(value) is not None:
            self.outlets.append(value)
        if (inner := known.wrapped_by(value)) is not None:
            return self.text(inner, skip)
        if known.is_unreadable_file(value) and (self.are_arguments or value.closed):
            if isinstance(path := getattr(value, "name", None), str | bytes | PurePath):
                return tag("handle", self._string(os.fsdecode(path)), encode(value.closed))
            if self.are_arguments and (value.closed or known.is_on_disk(value)):
                return self._refuse(kind, "cannot be read, and has no name")
        if known.is_no_input(value):
            return tag("unused")
        return (
            self._callable(value, kind)
            or self._library_value(value, kind, skip)
            or self._object(value, kind, skip)
        )

    def _container(self, value: Any, kind: type, skip: Skip) -> str:
        if len(value) > 64 and not skip and (text := self._bulk(value, kind)):
            return text
        if kind is not dict:
            parts = [self.text(item, skip) for item in value]
            if kind is list:
                return f"[{','.join(parts)}]"
            return tag(
                kind.__name__ + "_" * (kind is set), *(parts if kind is tuple else sorted(parts))
            )
        pairs = [
            (self.text(key), self._text_of_field(key, item, skip))
            for key, item in value.items()
            if skip.get(key, MISSING) is not None
        ]
        keys = [key for key, _ in pairs]
        if not all(key[0] == '"' and key[1] not in "$@" for key in keys):
            return tag("dict", *(f"[{key},{item}]" for key, item in pairs))
        if keys != sorted(keys):
            pairs.append((quote(ORDER), f"[{','.join(keys)}]"))
        return "{" + ",".join(f"{key}:{item}" for key, item in sorted(pairs)) + "}"

    def _bulk(self, value: Any, kind: type) -> str | None:
        """Hash a large container of scalars at C's speed, ten times that of item by item."""
        items = [*value, *value.values()] if kind is dict else value
        if len(value) < 1000 or not (kinds := set(map(type, items))) <= SCALARS:
            return None
        if str in kinds:
            self.strings.update(
                (item, self._field) for item in items if type(item) is str and "." in item
            )
        try:
            text = ascii(sorted(map(ascii, value)) if kind in (set, frozenset) else value)
        except ValueError:  # Python refuses to print a very long number
            return None
        root = ascii(self._project.root)[1:-1]
        return tag(
            "hash",
            quote(kind.__name__),
            quote(digest(text.replace(f"'{root}/", f"{ROOT}/"))),
        )

    def _function(self, function: FunctionType) -> str:
        if function is self._entry:
            return tag("entry")
        label, wrapped = self.label(function), vars(function).get("__wrapped__")
        if id(function) in self.found:
            parts = self._parts_of(function)
            return tag("function", quote(label), hashed(self.text(parts)))  # a cell may be a key
        if "<locals>" not in function.__code__.co_qualname:
            return tag("function", quote(label))
        # A library made this one. Its cells hold its settings, among much that is its own affair.
        cells = [item for item in self.closure(function).values() if is_setting(item)]
        self._enter(name_of(function.__globals__))
        if registry := vars(function).get("registry"):  # of `functools.singledispatch`
            return tag("wrapper", self.text(wrapped), self.text(dict(registry)))
        if wrapped and package_of(name_of(function.__globals__)) in sys.stdlib_module_names:
            return tag("wrapper", self.text(wrapped))
        return tag("wrapper", quote(label), self.text(wrapped), hashed(self.text(cells)))

    def _parts_of(self, function: FunctionType) -> list[Any]:
        """Return what tells one of the project's functions from another."""
        parts: list[Any] = [as_written(function), function.__defaults__, function.__kwdefaults__]
        parts.append(self.closure(function))
        if self.are_arguments:
            parts.append({k: v for k, v in vars(function).items() if not k.startswith("__")})
        return parts

    def _callable(self, value: Any, kind: type) -> str | None:
        """Describe the library objects that stand for a function, and return None for others."""
        if draw := known.global_draw(value):
            return tag("function", quote(draw))
        if kind is MethodType:
            return tag("method", self.text(value.__func__), self.text(value.__self__))
        if kind is BuiltinFunctionType and not isinstance(value.__self__, ModuleType | None):
            return tag("method", quote(value.__name__), self.text(value.__self__))
        if kind in (functools.partial, functools.partialmethod):
            bound = self.text([value.args, value.keywords])
            return tag("partial", self.text(value.func), hashed(bound))
        if kind is property:
            return tag("wrapper", *map(self.text, (value.fget, value.fset, value.fdel)))
        if kind in (staticmethod, classmethod):
            return tag("wrapper", quote(kind.__name__), self.text(value.__func__))
        if kind in (functools.cached_property, functools.singledispatchmethod):
            return tag("wrapper", self.text(vars(value).get("dispatcher", value.func)))
        if self.is_ours(kind):
            return None
        if callable(value) and (inner := attributes_of(value).get("__wrapped__")) is not None:
            self.memoized += [value] if hasattr(kind, "cache_info") else []
            self._enter(kind.__module__)
            return tag("wrapper", quote(self.label(kind)), self.text(inner))
        if kind.__name__ == "ufunc" and value.__name__.endswith("(vectorized)"):
            return tag("wrapper", quote("ufunc"), self.text(gc.get_referents(value)[:1]))
        if kind.__name__ in _BUILT_IN_CALLABLES:
            self.libraries.add(package_of(getattr(value, "__module__", None) or "builtins"))
            return tag(
                "function",
                quote(self.label(value) if kind is BuiltinFunctionType else value.__name__),
            )
        return None

    def _module(self, module: ModuleType) -> str:
        if not self._project.owns(scope := attributes_of(module)):
            self.libraries.add(package_of(name_of(scope)))
            return tag("module", quote(name_of(scope)))
        self.found[id(module)] = module
        return tag("module", quote(self._project.label(name_of(scope), "")))

    def _file(self, file: File) -> str:
        try:
            is_local = file.by == "content" and not (file.url or file.exclude)
            check = recalled(path := str(file), stamp(path)) if is_local else None
            check = check or InputCheck(file, self._store)
        except (Error, OSError) as error:
            self.refused.append(
                getattr(error, "reason", None) or f"{file} cannot be read ({error})"
            )
            self.advice = getattr(error, "advice", "") or "check the path"
            self.unreadable += [] if file.url else [str(file)]
            return tag("unseen", encode(self._project.relative(str(file.path))))
        self.inputs.append(check)
        # The facts about excluded files name this very folder, and say nothing of a copy.
        whole = file.exclude and self._project.relative(os.path.normpath(file))
        path = "null" if (shown := whole or self.path_text(file)) is None else encode(shown)
        return f'{{"$input":{{"content":{check.value.text},"files":{check.count},"path":{path}}}}}'

    def _library_value(self, value: Any, kind: type, skip: Skip) -> str | None:
        """Describe the values that casstore knows by kind, and return None for others."""
        package, bases = package_of(kind.__module__), known.ancestry(kind)
        if kind in (io.BytesIO, io.StringIO) and self.are_arguments and not value.closed:
            self.buffers.append((value, value.tell()))
            return tag("buffer", self.text([value.getvalue(), value.tell(), vars(value)]))
        # A fitted model keeps a generator. If the call does advance it, that shows as a change.
        is_a_part = self.are_arguments and self._is_in_library
        if is_a_part and (name := global_generator(value)):
            return tag("generator", quote(name))
        if known.is_generator(kind) and self.are_arguments and not (self.may_change or is_a_part):
            self.advice = "pass a seed in its place"
            return self._refuse(kind, "would not be advanced by a hit")
        if hasattr(kind, "__next__") and not (is_a_part and not is_exempt(package)):
            return self._refuse(kind, "cannot be read without using it up")
        if kind is MappingProxyType or issubclass(kind, MappingView) or kind is type(os.environ):
            return tag(
                "view", self.text(dict(value) if isinstance(value, Mapping) else list(value), skip)
            )
        if package in ("typing", "types") and (origin := typing.get_origin(value)) is not None:
            name = "Union" if "Union" in str(origin) else origin
            return tag("hint", self.text(name), self.text(typing.get_args(value)))
        if ("omegaconf", "Container") in bases:
            return self.text(known.resolved_config(value), skip)
        if known.is_lazy(kind):
            self.advice = "pass its files in its place"
            return self._refuse(kind, "has not read its data yet")
        for name in sorted(known.ORIGINS & attributes_of(value).keys()):
            self.origins.append(self._project.relative(str(getattr(value, name))))
        if text := self._by_form(value, kind):
            return text
        if (state := known.tokenizer_state(value)) is not None:
            return hashed(self.label(kind) + self.text(state))
        if package in _STANDARD or kind in (complex, range):
            with suppress(Error):
                zone = getattr(value, "tzinfo", None)
                return (
                    tag("zoned", encode(value), quote(f"{zone} {value.fold}"))
                    if zone or getattr(value, "fold", 0)
                    else encode(value)
                )
        is_huge = kind.__name__ == "memmap" and value.nbytes > known.LARGEST
        if is_huge and not self.are_arguments and (part := known.mapped_part(value)):
            return tag("mapped", self.text(part))
        if package in ("numpy", "torch") or codec_for(value):
            with suppress(Error):  # an array of objects is described as any object is
                text = encoded(value).text
                plain = kind.__name__ in ("ndarray", "memmap") or (
                    package == "numpy" and "DType" in kind.__name__
                )
                if hasattr(value, "requires_grad"):
                    text += "," + self.text(known.about_a_tensor(value))
                return text if plain else tag("typed", quote(self.label(kind)), text)
        return None

    def _by_form(self, value: Any, kind: type) -> str | None:
        """Describe a library's value by the parts that would be stored, which lose nothing."""
        form = form_for(value)
        if not form or form.name.startswith(STANDARD) or form.name == "numpy.dtype":
            return None
        with suppress(InvalidInput):  # it is then described as any object is
            parts = form.split(value)
            if not form.takes_subclasses and kind not in form.kinds:
                own = attributes_of(value).items()
                parts.append({k: v for k, v in own if k in getattr(kind, "_metadata", (k,))})
            parts += known.about_a_tensor(value) if form.name.startswith("torch.") else []
            return hashed(self.label(kind) + self.text(parts))
        return None

    def _object(self, value: Any, kind: type, skip: Skip) -> str:
        """Describe an instance by its class and its state."""
        shown, files, fields = shown_fields(value), file_fields(kind), {}
        state = self._state(value)
        if not self.is_ours(kind):
            self._enter(kind.__module__, is_callable=callable(value))
            self._is_in_encoder |= known.is_an_encoder(kind)
            if self._is_in_encoder and not known.reads_its_mode(kind):
                state = {name: each for name, each in state.items() if name != known.MODE}
        for name, item in state.items():
            if skip.get(name, MISSING) is None:
                continue
            if name == GIVEN:
                item = item - {name for name, inner in skip.items() if inner is None}
            text = self._text_of_field(name, as_files(item, files.get(name)), skip)
            fields[name] = text if name in shown or type(item) in NUMBERS else hashed(text)
        note_order(fields, loose_attributes(value, self.is_ours))
        return tag("record", quote(self.label(kind)), record(fields))

    def _state(self, value: Any) -> dict[str, Any]:
        state = state_of(value, self.is_ours)
        for name, function in recomputable(type(value), self._project).items():
            state.pop(name, None)
            if self._project.owns(function.__globals__):
                self.properties.append((value, name, function))
        return state


def is_setting(value: Any) -> bool:
    if type(value) in (list, tuple, set, frozenset):
        return all(map(is_setting, value))
    if type(value) is dict:
        return is_setting(list(value.items()))
    return type(value) in {*SCALARS, FunctionType, MethodType, functools.partial, type}
