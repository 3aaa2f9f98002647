"""These functions turn what a user types into a description, a ref or an artifact."""

from collections.abc import Callable, Iterable
from functools import partial
from shlex import quote
from typing import Annotated, Any, NamedTuple

import typer

import casstore
from casstore import Artifact, InvalidInput, Miss, Ref, Store
from casstore.config.documents import parse_json, read_document
from casstore.core import naming
from casstore.errors import storage_errors
from casstore.model.calls import OF_A_BATCH, CallDescription, is_map
from casstore.model.ids import is_hex
from casstore.model.names import check_ref_name
from casstore.model.refs import PLAIN_KEY
from casstore.model.units import filled

from .context import complete_ref
from .output import warn

_NAME = {"metavar": "NAME", "help": "A ref: NAME, or NAME@KEYPREFIX."}
Name = Annotated[str, typer.Argument(**_NAME, autocompletion=complete_ref)]
MaybeName = Annotated[
    str | None, typer.Argument(**_NAME, show_default=False, autocompletion=complete_ref)
]
Readable = Annotated[
    str,
    typer.Argument(
        metavar="NAME",
        help="NAME, NAME@KEYPREFIX, or an artifact id or its prefix.",
        autocompletion=complete_ref,
    ),
]
DescriptionFile = Annotated[
    str | None,
    typer.Option("--description", metavar="FILE", help="The description, in JSON, YAML or TOML."),
]
Fields = Annotated[
    list[str] | None,
    typer.Option(
        "-d",
        metavar="KEY=VALUE",
        help="A field of the description: JSON if it parses, else a string. "
        "KEY@=PATH stands for that file's content.",
    ),
]

_LISTED = 20


class Chosen(NamedTuple):
    """The ref that a user means, as the arguments that the library's calls take."""

    name: str
    description: Any = None


def description_from(file: str | None, fields: list[str] | None) -> Any:
    described = None if file is None else read_document(file)
    if file is not None and described is None:
        raise InvalidInput(f"{file} holds no description", advice="write {} for an empty one")
    if fields and not isinstance(described, dict | None):
        raise InvalidInput(f"-d adds fields, and {file} holds no mapping to add them to")
    for field in fields or ():
        key, equals, text = field.partition("=")
        is_file, key = key.endswith("@"), key.removesuffix("@").strip()
        if not equals or not key:
            raise InvalidInput(f"-d {field} is not a field", advice="write -d KEY=VALUE")
        if key in (described := described or {}):
            raise InvalidInput(f"the key {key!r} is given twice", advice="keep one")
        described[key] = casstore.File(text) if is_file else _value(text)
    return described


def _value(text: str) -> Any:
    try:
        return parse_json(text)
    except InvalidInput:
        raise
    except (ValueError, RecursionError):
        return text


def choose(
    text: str, description: Any, refs_named: Callable[[str], Iterable[Ref]]
) -> Chosen | None:
    """Return the ref that the user means, or None if no ref fits."""
    name, key = naming.split(text)
    if description is not None:
        if key:
            raise InvalidInput(f"{text} has a key, and so takes no description", advice="drop one")
        return Chosen(name, description)
    found = naming.meant_among(refs_named(name), key)
    if not key and any(ref.key == PLAIN_KEY for ref in found):
        return Chosen(name)
    if len(found) > 1:
        raise _ambiguous(text, found)
    return Chosen(name, casstore.Description(found[0].text)) if found else None


def _ambiguous(text: str, found: list[Ref]) -> InvalidInput:
    some = sorted(found, key=lambda ref: -ref.created)[:_LISTED]
    lines = [f"{text} could be {len(found)} refs; name one of them:"]
    for ref, apart in zip(some, told_apart(some), strict=True):
        start = f"  {ref.name}@{ref.key[:12]}  "
        lines.append((start + "".join(filled(apart, 80 - len(start), 1))).rstrip())
    lines += [f"  and {len(found) - _LISTED} more"] * (len(found) > _LISTED)
    return InvalidInput("\n".join(lines))


def told_apart(refs: list[Ref]) -> list[list[str]]:
    """For each of one name's refs, newest first, show the fields that differ, or else its code."""
    from casstore.model.difference import compare
    from casstore.model.fields import assignments, differing

    texts = [ref.text for ref in refs]
    apart = differing(texts)
    first_with: dict[tuple[str, ...], Ref] = {}
    shown = []
    for ref, fields in zip(refs, apart if any(apart) else map(assignments, texts), strict=True):
        if (call := CallDescription.parse(ref.text)) and call.is_map:
            fields = [f"map of {call.fields.get('@items')}", *fields]
        newer = first_with.setdefault(tuple(fields), ref)
        changes = [] if newer is ref else compare(ref.text, newer.text)
        if changes := [each for each in changes if not each.field.startswith(OF_A_BATCH)]:
            since = "older code" if changes[0].field == "@code" else f"since then, {changes[0]}"
            fields = [f"({since})", *fields]
        shown.append(fields)
    return shown


def glob_advice(text: str) -> str:
    """Names are literal, so say how to ask for the several refs that a text seems to mean."""
    pattern = f"{text}*" if text.endswith("/") else text
    is_pattern = any(sign in pattern for sign in "*?[")
    return f"a name is literal; to match several, write --glob {quote(pattern)}" * is_pattern


def _absent(text: str) -> Chosen:
    """Refuse a key that no ref has. Pass a bare name on, as the library knows what became of it."""
    if "@" in text:
        raise Miss(f"there is no ref {text}", advice="`casstore ls` lists them")
    return Chosen(text)


def own_ref(store: Store, text: str, description: Any) -> Chosen:
    return choose(text, description, partial(store.iter_refs, exact=True)) or _absent(text)


def any_ref(store: Store, text: str, description: Any) -> Chosen | None:
    """Choose a ref, and ask the mirrors only if the store has none, so that it works offline."""
    named = partial(store.iter_refs, exact=True)
    return (
        choose(text, description, partial(_locked_refs, store))
        or choose(text, None, named)
        or choose(text, None, partial(named, mirrors=True))
    )


def _locked_refs(store: Store, name: str) -> list[Ref]:
    """Return the refs of a name that the lock file has, though only a pin may know them by now."""
    if not (lock := store._settings.lock):
        return []
    from casstore.core.versions import first_version
    from casstore.lockfiles import lockfile

    ids = {line.key: line.id for line in lockfile.read(lock) if line.name == name}
    with storage_errors(f"look up {name}"):
        found = [first_version(store._resolver.repositories, name, *each) for each in ids.items()]
    return [version.ref for version, _ in filter(None, found) if version.ref.key in ids]


def _fitting(store: Store, name: str, conditions: list[str]) -> Chosen:
    """Choose the one call that fits. Of its results under other code or inputs, take the newest."""
    from casstore.model.fields import differing

    from .where import Where

    for mirrors in (False, True):
        where = Where(conditions, store._resolver if mirrors else store._resolver.alone())
        refs = _locked_refs(store, name) or store.iter_refs(name, exact=True, mirrors=mirrors)
        if found := list(where.among(refs)):
            break
    else:
        raise where.why_none(name)
    newest = max(found, key=lambda ref: ref.created)
    if len(found) > 1:
        texts = [ref.text for ref in found]
        if any(differing(texts)) or any(map(is_map, texts)):
            raise _ambiguous(name, found)
        warn(f"{len(found)} results have these arguments; this is the newest, {newest}")
    return Chosen(name, casstore.Description(newest.text))


def artifact(
    store: Store, text: str, description: Any = None, where: list[str] | None = None
) -> Artifact:
    if where:
        if "@" in text or description is not None:
            raise InvalidInput("--where takes a bare name", advice="drop the key or description")
        return store.get(*_fitting(store, check_ref_name(text), where))
    if ref := any_ref(store, text, description):
        return store.get(*ref)
    if is_hex(text.lower()) and 4 <= len(text) <= 64:
        try:
            return store.artifact(text.lower())
        except Miss as miss:
            raise Miss(f"there is no ref {text}, and {miss.reason}", advice=miss.advice) from None
    return store.get(*_absent(text))
