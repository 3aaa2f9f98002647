"""The description of one call: its arguments, and the facts that the walk finds."""

import os
from collections.abc import Iterable
from copy import copy
from functools import lru_cache, partial
from types import ModuleType
from typing import Any

from ..core.describe import Description
from ..deps import unseen
from ..deps.arguments.describer import Values
from ..deps.arguments.inspection import attributes_of
from ..deps.arguments.rules import ORIGINS
from ..deps.arguments.skips import Skip, skipped
from ..deps.arguments.text import hashed, record
from ..deps.code.annotations import as_files
from ..deps.trace.collector import DependencyCollector
from ..deps.trace.files import Strings
from ..deps.trace.trace import working_folder
from ..deps.walk import Walk
from ..errors import InvalidInput
from ..local.store import LocalStore
from ..model.calls import TRACED
from ..model.canonical import encode
from ..model.concealing import concealed_field, is_own_field
from ..model.records import RefKind
from ..model.refs import Address, key_of
from ..model.secret import looks_secret
from ..sources.inputs import InputCheck
from .function import Function

_CALLS = 256


class Key:
    """All that can be known of a call without making it. `model/calls.py` has its fields."""

    def __init__(
        self, function: Function, arguments: dict[str, Any], store: LocalStore | None
    ) -> None:
        self.function, self._arguments, self.store = function, arguments, store
        self.values = values = Values(function.project, store, function.entry)
        self.unseen: list[str] = []
        self.covered: list[str] = []
        """The paths that are left to a `File` or to `ignore`."""
        fields: dict[str, str] = {}
        values.are_arguments = True
        for name, value in arguments.items():
            if (text := self._argument(name, value)) is not None:
                fields[name] = text
        values.are_arguments, values.path_text = False, partial(function.path_text, None)
        given = self._facts(function.depends) if function.depends else {}
        self._inputs = tuple(values.inputs)
        self.covered += map(_path_of, self._inputs)
        self._roots = dict(values.found)
        self.closure = self._closure(values)
        self.walk = self.walked()
        self.unseen += self.walk.unseen
        if values.origins and ORIGINS & self.walk.names:
            given |= self._facts([("where an argument came from", tuple(values.origins))])
        fields |= function.fields()
        if self.closure:
            fields["@closure"] = self._text(self.closure)
        is_plain = not (given or function.earlier)
        fields["@depends"] = self.walk.text if is_plain else self._text(self.walk.facts | given)
        self.in_clear = fields
        """The fields with any credentials. In `fields`, which are stored, those are hashed."""
        self.fields, self.address = _concealed(function.name, *fields.items())

    @property
    def description(self) -> Description:
        return Description(self.address.text, self._inputs)

    def unconcealed(self) -> "Key":
        """Return the key with its credentials, under which a store may have the call's result."""
        if self.fields == self.in_clear:
            return self
        other = copy(self)
        other.fields, other.address = self.in_clear, _address(self.function.name, self.in_clear)
        return other

    def classes(self) -> dict[str, type]:
        """Return the classes that the result may hold: those that the code reaches or names."""
        named = self.function.classes()
        return self.walk.classes | named if named else self.walk.classes

    def describe_another(self, name: str, value: Any) -> tuple[str, Values]:
        """Return one argument's text, in clear, if it had another value, and what that holds."""
        other = self._fork(Values(self.function.project, self.store, self.function.entry))
        return other._argument(name, value) or "", other.values

    def given(self, name: str, value: Any) -> "Key":
        """Fill in an argument that is None here, for a `Watch`. The others are not hashed."""
        other = self._fork(self.values.copy())
        other._argument(name, value)
        other._inputs = tuple(other.values.inputs)
        other.covered += [*self.covered, *map(_path_of, other._inputs)]
        other.walk = other.walked()
        return other

    def _fork(self, values: Values) -> "Key":
        other = object.__new__(Key)
        vars(other).update(vars(self), values=values, unseen=[], covered=[])
        values.are_arguments = True
        return other

    def collector(self) -> DependencyCollector:
        project, ignore = self.function.project, self.function.ignore
        given: Strings = {(v, name) for name, v in self._arguments.items() if type(v) is str}
        return DependencyCollector(project, self.walk, self.values, ignore, self.covered, given)

    def walked(self, questions: Iterable[str] = ()) -> Walk:
        for _, each in self.function.depends:
            if isinstance(each, ModuleType) and id(each) in self._roots:
                questions = [*questions, f"module {each.__name__}"]
        return self.function.walk(self.store, self.values.found, questions)

    def address_with(self, facts: str) -> Address:
        """Return the address of the variant whose `@traced` field has this text."""
        if not facts:
            return self.address
        return _with_facts(self.function.name, facts, *self.fields.items())

    def variant(self, facts: str) -> Description:
        return Description(self.address_with(facts).text, self._inputs)

    @property
    def batches_name(self) -> str:
        code = record({name: self.fields[name] for name in ("@code", "@depends")})
        return RefKind.BATCH.name_for(self.function.name, key_of(code))

    def changed_arguments(self) -> list[str]:
        now = Key(self.function, self._arguments, self.store).fields
        return [name for name in self._arguments if now.get(name) != self.fields.get(name)]

    def changed_state(self) -> dict[str, str]:
        """Return the old answer of each variable that a build has just changed, and remember it.

        State such as a counter would otherwise give every call in this process a key of its own.
        """
        function = self.function
        before = {**self.closure, **self.walk.facts}
        now = {
            **self._closure(Values(function.project, self.store, function.entry), quiet=True),
            **self.walked().facts,
        }
        changed = [
            name for name in before if name.startswith("value ") and now.get(name) != before[name]
        ]
        for name in changed:
            if name in now:
                function.earlier[name, now[name]] = function.earlier.get(
                    (name, before[name]), before[name]
                )
        return {name.removeprefix("value "): before[name] for name in changed}

    def _text(self, facts: dict[str, str]) -> str:
        earlier = self.function.earlier
        return encode({name: earlier.get((name, answer), answer) for name, answer in facts.items()})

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
        self.function.warn(
            f"the argument {name} looks like a secret, and its hash is stored; "
            f"pass casstore.Secret({name}) to keep it out"
        )
        return Description(hashed(value))

    def _closure(self, values: Values, *, quiet: bool = False) -> dict[str, str]:
        function = self.function
        variables = values.closure(function.entry)
        if function.outermost is not function.entry:
            variables["its decorators or its instance"] = function.outermost
        return self._facts(variables.items(), values, quiet=quiet) if variables else {}

    def _facts(
        self,
        variables: Iterable[tuple[str, Any]],
        values: Values | None = None,
        *,
        quiet: bool = False,
    ) -> dict[str, str]:
        values, facts = values or self.values, {}
        for name, value in variables:
            if (skip := skipped(name, self.function.ignore)) is not None:
                refused = len(values.refused)
                facts[f"value {name}"] = values.answer(value, skip)
                for why in () if quiet else values.refused[refused:]:
                    self.unseen.append(unseen.allowed_by(f"global:{name}", f"{name}: {why}"))
        return facts


def _address(name: str, fields: dict[str, str]) -> Address:
    return Address(name, key_of(text := record(fields)), text)


# A program makes the same few calls again and again, so their spelling is remembered.


@lru_cache(maxsize=_CALLS)
def _concealed(name: str, *in_clear: tuple[str, str]) -> tuple[dict[str, str], Address]:
    fields = {k: text if is_own_field(k) else concealed_field(k, text) for k, text in in_clear}
    return fields, _address(name, fields)


@lru_cache(maxsize=_CALLS)
def _with_facts(name: str, facts: str, *fields: tuple[str, str]) -> Address:
    return _address(name, {**dict(fields), TRACED: facts})


def _path_of(check: InputCheck) -> str:
    return str(check.file)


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
