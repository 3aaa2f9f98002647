"""The description of one call: its arguments, its function's code, and its closure."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from functools import lru_cache, partial
from itertools import product
from types import FunctionType
from typing import Any
from urllib.parse import quote

from ..core.describe import Description
from ..deps import unseen
from ..deps.arguments.describer import Values
from ..deps.arguments.skips import Skip, fields_in, skipped
from ..deps.arguments.text import hashed
from ..deps.arguments.variables import Variables
from ..deps.code.annotations import as_files
from ..deps.code.places import Guards, Place, place_of
from ..deps.inspection import is_constant
from ..deps.loading import attributes_of, notice_imports
from ..deps.program import Moment
from ..deps.trace.mentions import Strings
from ..deps.trace.trace import listeners, working_folder
from ..deps.world.tap import Kind, Mark
from ..errors import InvalidInput
from ..local.store import LocalStore
from ..model.calls import BATCHED
from ..model.canonical import encode
from ..model.concealing import concealed_field, is_own_field
from ..model.credentials import Hint, hint_of
from ..model.difference import Difference, compare
from ..model.file import File
from ..model.refs import Address
from ..model.secret import looks_secret
from ..sources.inputs import InputCheck
from .function import OUTERMOST, Function
from .prediction import prediction_for, reads_origins
from .subject import Subject, address_of

_CALLS = 256


class Key(Subject):
    """All that can be known of a call without making it. `model/calls.py` has its fields."""

    def __init__(
        self,
        function: Function,
        arguments: dict[str, Any],
        store: LocalStore | None,
        is_batched: bool = False,
    ) -> None:
        self.function, self._arguments, self.store = function, arguments, store
        self.reuse, self.project = function.reuse, function.project
        self.values = values = Values(function.project, store, function.entry)
        self.unseen: list[str] = []
        self.covered: list[str | File] = []
        """The paths that are left to a `File` or to `ignore`."""
        fields: dict[str, str] = {}
        values.are_arguments = True
        values.may_change = unseen.ARGUMENTS_MAY_CHANGE in self.function.ignore
        for name, value in arguments.items():
            if (text := self._argument(name, value)) is not None:
                fields[name] = text
        values.are_arguments, values.path_text = False, partial(function.path_text, None)
        given = self._facts(function.depends) if function.depends else {}
        self.inputs = tuple(values.inputs)
        self.covered += map(_path_of, self.inputs)
        notice_imports()
        self.now = Moment(function.program, store)
        self.closure = self._closure()
        """The question about each variable that the function closes over, by its name as a fact."""
        self.nameless: Variables | None = None
        if values.found:
            given |= self._nameless_code()
        if values.origins and reads_origins(self):
            given |= self._facts([("where an argument came from", tuple(values.origins))])
        fields |= function.fields()
        if is_batched:
            fields[BATCHED] = "true"
        if self.closure:
            fields["@closure"] = encode(
                {k: self.now.answer(each) for k, each in self.closure.items()}
            )
        fields["@depends"] = encode(given) if given else "{}"
        self.in_clear = fields
        """The fields with any credentials. In `fields`, which are stored, those are hashed."""
        self.fields, self.address = _concealed(function.name, *fields.items())

    def texts(self) -> Iterable[str]:
        prediction = prediction_for(self)
        variables = (os.environ.get(each, "") for each in prediction.strings if "\0" not in each)
        return [*(text for text, _ in self.values.strings), *prediction.strings, *variables]

    def unconcealed(self) -> "Key":
        """Return the key with its credentials, of which a lock file has the hash."""
        if self.fields == self.in_clear:
            return self
        other = copy(self)
        other.fields, other.address = self.in_clear, address_of(self.function.name, self.in_clear)
        return other

    def describe_another(self, name: str, value: Any) -> tuple[str, Values]:
        """Return one argument's text, in clear, if it had another value, and what that holds."""
        other = self._fork(Values(self.function.project, self.store, self.function.entry))
        return other._argument(name, value) or "", other.values

    def given(self, name: str, value: Any) -> "Key":
        """Fill in an argument that is None here, for a `Watch`. The others are not hashed."""
        other = self._fork(self.values.copy())
        other._argument(name, value)
        other.inputs = tuple(other.values.inputs)
        other.covered += [*self.covered, *map(_path_of, other.inputs)]
        return other

    def _fork(self, values: Values) -> "Key":
        other = object.__new__(Key)
        vars(other).update(vars(self), values=values, unseen=[], covered=[])
        values.are_arguments = True
        values.may_change = unseen.ARGUMENTS_MAY_CHANGE in self.function.ignore
        return other

    @property
    def strings(self) -> Strings:
        """The arguments that are strings, each with its name. So are the parts of a login."""
        found: Strings = set()
        for name, value in self._arguments.items():
            is_a_login = type(value) in (list, tuple) and hint_of(name) > Hint.NONE
            found |= {(it, name) for it in (value if is_a_login else [value]) if type(it) is str}
        return found

    def changed_arguments(
        self, is_a_cache: Callable[[str], bool] = lambda name: False
    ) -> list[str]:
        """Return those that differ now, in more than the fields that are caches."""
        if all(type(each) is File or is_constant(each) for each in self._arguments.values()):
            return []
        try:
            with _unread(self.values.buffers):
                now = Key(self.function, self._arguments, self.store).in_clear
        except InvalidInput:  # one has come to hold what cannot be described
            return [name for name, each in self._arguments.items() if not is_constant(each)]
        return [
            name
            for name in self._arguments
            if (after := now.get(name, "null")) != (before := self.in_clear.get(name, "null"))
            and not all(
                any(map(is_a_cache, each.field.split(".")))
                for each in compare(before, after) or [Difference("", "")]
            )
        ]

    def _argument(self, name: str, value: Any) -> str | None:
        function, values = self.function, self.values
        skip = function.skip if name == function.keywords else function.skip.get(name, {})
        if skip != {}:  # whatever is ignored may be a path, such as that of a scratch folder
            places = [f"{each}/" for each in (working_folder(), function.project.root)]
            self.covered += [
                path
                for path in map(os.path.abspath, _ignored_paths(value, skip))
                if not any(place.startswith(f"{path.rstrip('/')}/") for place in places)
            ]
        if skip is None or function.skip.get(name, {}) is None:
            return None
        if name == function.keywords:
            value = {key: self._hidden(key, item) for key, item in value.items()}
        value = as_files(self._hidden(name, value), function.files().get(name))
        values.path_text, refused = partial(function.path_text, name), len(values.refused)
        text = values.text(value, skip)
        if reasons := values.refused[refused:]:
            for outer, path in product(listeners(), values.unreadable):  # it may catch this
                outer.activity.note(Kind.READ, path, Mark.PROJECT)
            raise InvalidInput(
                f"the argument {name} of {function.name}: {reasons[0]}",
                advice=values.advice
                or "pass the plain values that define it, give its class a "
                f"__casstore_describe__ method, or use ignore=[{name!r}]",
            )
        return text

    def _hidden(self, name: str, value: Any) -> Any:
        """Replace a string that is plainly named like a secret with its hash, and warn of it."""
        if (
            type(value) is not str
            or not value
            or not looks_secret(name)
            or self.function.skip.get(name, {}) is None
        ):
            return value
        self.reuse.warn(
            f"the argument {name} looks like a secret, and its hash is stored; "
            f"pass casstore.Secret({name}) to keep it out"
        )
        return Description(hashed(value))

    def _closure(self) -> dict[str, str]:
        questions = {}
        for name in self.function.closure():
            if (skip := skipped(name, self.function.ignore)) is not None:
                label = "its decorators or its instance" if name == OUTERMOST else name
                path = tuple(quote(name, safe="<>").split("."))
                question = Place("", path, tuple(fields_in(skip))).question("closure")
                questions[f"value {label}"], values = question, self.now.read(question).values
                self._refused(label, values.refused)
                self.values.origins += values.origins
                self.values.found |= {} if values.by_name else values.found
        return questions

    def _nameless_code(self) -> dict[str, str]:
        """Describe the classes and functions among the arguments that no question could name."""
        project, guards = self.function.project, Guards()
        things = [
            each
            for each in self.values.found.values()
            if (issubclass(type(each), type) and not place_of(project, each, guards))
            or (type(each) is FunctionType and project.module_of(each.__globals__) is None)
        ]
        if not things:
            return {}
        self.nameless = Variables(project, self.store, self.function.entry, guards)
        answer = self.nameless.answer(things)
        self._refused(things[0].__name__, self.nameless.refused)
        return {f"code {things[0].__qualname__}": answer}

    def _facts(self, variables: Iterable[tuple[str, Any]]) -> dict[str, str]:
        facts = {}
        for name, value in variables:
            if (skip := skipped(name, self.function.ignore)) is not None:
                refused = len(self.values.refused)
                facts[f"value {name}"] = self.values.answer(value, skip)
                self._refused(name, self.values.refused[refused:])
        return facts

    def _refused(self, name: str, reasons: list[str]) -> None:
        self.unseen += [unseen.allowed_by(f"global:{name}", f"{name}: {why}") for why in reasons]


# A program makes the same few calls again and again, so their spelling is remembered.


@lru_cache(maxsize=_CALLS)
def _concealed(name: str, *in_clear: tuple[str, str]) -> tuple[dict[str, str], Address]:
    fields = {k: text if is_own_field(k) else concealed_field(k, text) for k, text in in_clear}
    return fields, address_of(name, fields)


def _path_of(check: InputCheck) -> File:
    return check.file


def _ignored_paths(value: Any, skip: Skip | None) -> list[str]:
    if skip is None:
        items = value if type(value) in (list, tuple) else [value]
        return [
            os.fsdecode(each)
            for each in items
            if isinstance(each, str | os.PathLike) and os.fspath(each)
        ]
    fields = value if isinstance(value, dict) else attributes_of(value)
    return [
        path
        for name, inner in skip.items()
        if name in fields
        for path in _ignored_paths(fields[name], inner)
    ]


@contextmanager
def _unread(buffers: list[tuple[Any, int]]) -> Iterator[None]:
    """To read a file in memory to its end is no change, since nothing of it is left to use."""
    ends = [(it, at, it.tell()) for it, at in buffers if not it.closed]
    ends = [(it, at, end) for it, at, end in ends if end >= len(it.getvalue())]
    try:
        for each, start, _ in ends:
            each.seek(start)
        yield
    finally:
        for each, _, end in ends:
            each.seek(end)
