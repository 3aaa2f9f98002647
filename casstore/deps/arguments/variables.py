"""Describes the value of a global, which differs from describing an argument in three ways.

- A function or a class that its name leads to stands as that name. Its code counts if it runs.
- What cannot be described is *opaque*, and is left to the statements that made it.
- It can be described again as if nothing had been filled in since, to tell what a build did to it.
"""

import inspect
import marshal
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from itertools import chain
from json.encoder import encode_basestring_ascii as quote
from operator import is_not
from types import FunctionType
from typing import Any

from ...local.store import LocalStore
from ...model.ids import object_id
from ...model.secret import looks_secret
from .. import known
from ..code.classes import counted_members, grows, outline_of
from ..code.meaning import meaning_of
from ..code.places import Guards, place_of
from ..code.project import Project
from ..code.syntax import nested_in
from ..code.uses import uses_of
from ..inspection import NUMBERS, SCALARS, innermost, only_adds
from ..libraries import is_exempt, package_of
from ..loading import attributes_of
from .describer import Values, is_setting
from .skips import Skip
from .text import digest, hashed, tag

Shapes = dict[tuple[int, str], tuple[Any, Any]]
"""Containers and instances, each with a shallow copy of its items or its attributes."""

CACHE = re.compile(r"cache|memo(?!ry)", re.IGNORECASE)
"""The names by which code says that it would compute a value again."""

_ROWS = 1000
_FLAT = 2  # the last of marshal's formats whose bytes do not depend on which objects are shared
_ADDRESSES = ("url", "uri", "endpoint", "host")


class Variables(Values):
    """Describes one variable. `former` has described it before a build.

    Without `by_name`, the text is what an argument's would be.
    """

    def __init__(
        self,
        project: Project,
        store: LocalStore | None,
        entry: object,
        guards: Guards,
        former: "Variables | None" = None,
        *,
        by_name: bool = True,
    ) -> None:
        super().__init__(project, store, entry)
        self.by_name, self._guards, self._former = by_name, guards, former
        self.covered: set[int] = set()
        """The `id` of each code object that the text includes, since no name leads to it."""
        self.has_nameless_classes = self.has_nameless_globals = False
        self.is_opaque = self.has_clients = False
        self.is_ordered = True
        self.caches: Callable[[str], bool] = lambda name: False
        """Says which fields are as `former` found them, whatever has become of them."""
        self._texts: dict[tuple[int, object], str] = {}
        self.filled: list[set[str]] = []
        """For each part that has been filled since `former`, the names that lead to it."""
        self.shapes: Shapes = {}
        self.earlier: Shapes = {}
        """What other variables of the same build have found. Fills since then are left out."""
        self.is_masked = False
        self.growing: set[str] = set()
        """The modules of the classes that `grow`, which count whole."""
        self._forms: list[tuple[Any, object]] = []
        self._path: list[str] = []
        self._is_private = False

    def answer(self, value: Any, skip: Skip | None = None) -> str:
        answer, done, texts = super().answer(value, skip), set[int](), []
        while self.by_name and (new := self.found.keys() - done):
            done |= new
            for kind in [self.found[key] for key in new]:
                if issubclass(type(kind), type) and not place_of(self._project, kind, self._guards):
                    members = counted_members(kind, self._project)
                    texts.append(self.text([kind, outline_of(kind), members]))
        self.has_nameless_classes = bool(texts)
        self._known.clear()
        label, mark, _ = answer.partition("#")
        return label + digest(answer + "".join(sorted(texts))) if texts and mark else answer

    @property
    def has_loaded_itself(self) -> bool:
        """Whether a stand-in among its parts has since taken another class, or other code."""
        return any(_form_of(each) is not form for each, form in self._forms)

    # Code

    def _parts_of(self, function: FunctionType) -> list[Any]:
        self._forms.append((function, code := function.__code__))
        if not self.by_name:
            self.covered.update(map(id, nested_in(code)))
            return super()._parts_of(function)
        names = code.co_varnames[: code.co_argcount][::-1]
        defaults = dict(zip(names, (function.__defaults__ or ())[::-1], strict=False))
        # A decorator's own record, such as networkx's `__argmap__`. Other attributes count by name.
        records = {
            name: each
            for name, each in vars(function).items()
            if name.startswith("__") and self.is_ours(type(each))
        }
        parts: list[Any] = [defaults, function.__kwdefaults__, self.closure(function), records]
        if (wrapped := vars(function).get("__wrapped__")) is not None:
            parts.append(wrapped)
        if not place_of(self._project, function, self._guards):
            self.covered.update(map(id, nested_in(code)))
            parts.append(meaning_of(code, scope := function.__globals__))
            if self._project.module_of(scope) is None:
                parts.append(self._globals_of(function))
        return parts

    def _globals_of(self, function: FunctionType) -> dict[str, Any]:
        """No question can name a global of a module that `runpy` or `exec` has made."""
        scope, self.has_nameless_globals = function.__globals__, True
        return {
            use.name: scope[use.name]
            for use in uses_of(function.__code__).reads
            if use.scope == "global"
            and use.name in scope
            and not only_adds(scope[use.name], use.attributes)
        }

    # Opaque values

    def _undescribed(self, kind: type, error: Exception) -> str:
        if not self.by_name or known.holds_data(kind) or isinstance(error, RecursionError):
            return super()._undescribed(kind, error)
        return self._opaque(kind)

    def _refuse(self, kind: type, why: str) -> str:
        is_a_part = self.by_name and self._is_private and not known.holds_data(kind)
        return self._opaque(kind) if is_a_part else super()._refuse(kind, why)

    def _opaque(self, kind: type) -> str:
        self.is_opaque = True
        return tag("opaque", quote(self.label(kind)))

    def _object(self, value: Any, kind: type, skip: Skip) -> str:
        if (
            self.by_name
            and callable(value)
            and known.COMPILERS.match(str(kind.__module__))
            and not hasattr(kind, "forward")
        ):
            return self._opaque(kind)  # it holds a whole compiler, and no weights
        self._forms.append((value, kind))
        is_foreign = any(self._is_a_librarys(base) for base in kind.__mro__)
        may_be_client = self.by_name and is_foreign and not self._is_in_library
        if may_be_client and not known.holds_data(kind) and known.holds_a_connection(value):
            return self._client(value, kind, skip)
        return super()._object(value, kind, skip)

    def _is_a_librarys(self, kind: type) -> bool:
        return not (is_exempt(package_of(kind.__module__)) or self.is_ours(kind))

    def _client(self, client: Any, kind: type, skip: Skip) -> str:
        """A client's connections differ by the second. Its addresses and public settings do not."""
        self.has_clients, settings = True, {}
        is_declared = self.is_ours(kind) or hasattr(kind, "model_fields_set")
        for name, each in sorted(attributes_of(client).items()):
            is_lazy = hasattr(type(inspect.getattr_static(kind, name, None)), "__get__")
            if name[0] == "_" or name == "cookies" or is_lazy or looks_secret(name):
                continue
            if issubclass(type(each), Mapping) and not is_declared:
                each = {k: v for k, v in each.items() if type(v) in SCALARS}
                each = {k: v for k, v in each.items() if not looks_secret(str(k).lower())}
            if is_declared or is_setting(each) or self.is_ours(type(each)):
                settings[name] = each
        parts = client, *attributes_of(client).values()
        addresses = {
            str(each)
            for part in parts
            for name, each in attributes_of(part).items()
            if name.endswith(_ADDRESSES)
            and (type(each) is str or type(each).__name__.lower().endswith("url"))
        }
        return tag("client", quote(self.label(kind)), self.text([settings, addresses], skip))

    # Filling

    def _text_of_field(self, name: Any, item: Any, skip: Skip) -> str:
        was_private = self._is_private
        self._is_private |= self._is_in_library and str(name).startswith("_")
        self._path.append(name if type(name) is str else "")
        key, former = (id(item), name), self._former
        try:
            if former and type(name) is str and key in former._texts and self.caches(name):
                self.filled.append({name})
                return former._texts[key]
            self._texts[key] = text = super()._text_of_field(name, item, skip)
            return text
        finally:
            self._is_private = was_private
            self._path.pop()

    def _container(self, value: Any, kind: type, skip: Skip) -> str:
        items = value if kind in (tuple, frozenset) else self._unfilled(value, "items", value)
        if self.by_name and self.is_ordered and not skip and _is_a_table(items):
            rows = [*items.values()] if kind is dict else items
            keys = self.text([*items]) if kind is dict else ""
            return hashed(keys + object_id(marshal.dumps(rows, _FLAT)))
        if self.is_ordered or kind in (set, frozenset):
            return super()._container(items, kind, skip)
        parts = [[key, each] for key, each in items.items()] if kind is dict else items
        return tag("unordered", *sorted(self.text(each) for each in parts))

    def _compound(self, value: Any, kind: type, skip: Skip) -> str:
        if self.by_name and known.is_unordered(kind):
            parts = map(list, value.items()) if hasattr(kind, "items") else value
            return tag("unordered", *sorted(map(self.text, parts)))
        if not self.is_ordered and kind.__name__ == "Pattern":
            return self.text([value.flags, sorted(value.pattern)])
        return super()._compound(value, kind, skip)

    def _string(self, text: str) -> str:
        whole = super()._string(text)
        return whole if self.is_ordered or len(self._parents) > 2 else hashed("".join(sorted(text)))

    def _state(self, value: Any) -> dict[str, Any]:
        state = super()._state(value)
        if not self.by_name:
            return self._unfilled(value, "attributes", state)  # type: ignore[no-any-return]
        if grows(kind := type(value)):
            self.growing.add("" if kind.__module__ == self._project.module else kind.__module__)
            state = {name: each for name, each in state.items() if type(each) is not kind}
        if kind.__module__ == "collections":  # what some code has hung on a container
            state = {name: each for name, each in state.items() if not CACHE.search(name)}
        pairs = dict(state.pop("@pairs", ())) if issubclass(kind, dict) else None
        if "__wrapped__" in state:  # a decorator keeps what it has copied from its function
            text = getattr(innermost(value), "__doc__", None)
            state = {
                name: each
                for name, each in state.items()
                if not (name.endswith(("doc", "doc__", "annotations__")) or (text and each is text))
            }
        state = dict(self._unfilled(value, "attributes", state))
        if pairs is not None:
            return state | {"@pairs": tuple(self._unfilled(value, "items", pairs).items())}
        return state

    def closure(self, function: FunctionType) -> dict[str, Any]:
        return self._unfilled(function, "attributes", super().closure(function))  # type: ignore[no-any-return]

    def _unfilled(self, owner: Any, part: str, items: Any) -> Any:
        """Remember a container's items, or return them without those filled in since."""
        key = id(owner), part
        if self._former is None and key not in self.earlier:
            self.shapes[key] = owner, items.copy()
            return items
        if self._former is None:
            before = self.shapes.setdefault(key, self.earlier[key])[1]
            self.is_masked |= len(before) != len(items) or any(
                map(is_not, _values(before), _values(items))
            )
        else:
            _, before = self._former.shapes.get(key, (None, items))
        if type(items) is not dict:
            if items and not before:
                self._fill(owner, "")
            return items if before else before
        for name, each in items.items():
            if name not in before and _is_a_default(owner, each):
                continue  # reading it has put it there
            if name not in before or (each is not before[name] and is_unset(before[name])):
                self._fill(owner, name if part == "attributes" or name in before else "")
        return {
            name: before[name] if is_unset(before[name]) else each
            for name, each in items.items()
            if name in before
        }

    def _fill(self, owner: Any, name: object) -> None:
        """What a library keeps under a private name or `__getattr__` has made, needs no excuse."""
        is_private = str(name).startswith("_") and any(
            map(self._is_a_librarys, type(owner).__mro__)
        )
        is_lazy = name != "" and hasattr(type(owner), "__getattr__") and self.is_ours(type(owner))
        is_in_closure = self._is_in_library and not self._path
        if not (self._is_private or is_private or is_lazy or is_in_closure):
            self.filled.append({*self._path, str(name)})


def is_unset(value: Any) -> bool:
    """Say whether a value is one of those that stand for something which is not loaded yet."""
    kind = type(value)
    return kind is object or (kind in (type(None), bool, str, list, dict, set) and not value)


def _is_a_table(items: Any) -> bool:
    """Say whether a container has many rows of numbers, which are then hashed at C's speed."""
    rows = items.values() if type(items) is dict else items
    return (
        type(items) in (dict, list, tuple)
        and len(items) >= _ROWS
        and set(map(type, rows)) <= {list, tuple}
        and set(map(type, chain.from_iterable(rows))) <= NUMBERS
    )


def _values(items: Any) -> Any:
    return items.values() if type(items) is dict else items


def _is_a_default(owner: Any, value: Any) -> bool:
    is_plain = type(owner) is defaultdict and owner.default_factory is type(value)
    return is_plain and type(value) in (*SCALARS, list, dict, set) and not value


def _form_of(thing: Any) -> object:
    return thing.__code__ if type(thing) is FunctionType else type(thing)
