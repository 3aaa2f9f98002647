"""From what a user types to a description, a ref or an artifact."""

from collections.abc import Callable, Iterable
from typing import Annotated, Any

import typer

import casstore
from casstore import Artifact, InvalidInput, Miss, Ref, Store
from casstore.config.documents import parse_json, read_document
from casstore.model.difference import render
from casstore.model.ids import is_hex
from casstore.model.names import check_ref_name
from casstore.model.refs import PLAIN_KEY

Name = Annotated[str, typer.Argument(metavar="NAME", help="A ref: NAME, or NAME@KEYPREFIX.")]
Readable = Annotated[
    str,
    typer.Argument(metavar="NAME", help="NAME, NAME@KEYPREFIX, or an artifact id or its prefix."),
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
) -> tuple[str, Any] | None:
    """The name and description that the user means, or None if no ref fits."""
    name, at, prefix = text.partition("@")
    check_ref_name(name)
    if at and (description is not None or not prefix or not is_hex(prefix.lower())):
        raise InvalidInput(
            f"after '@' in {text} comes the start of a key, as in `ls`, and no description"
        )
    if description is not None:
        return name, description
    found = [ref for ref in refs_named(name) if ref.key.startswith(prefix.lower())]
    if not at and any(ref.key == PLAIN_KEY for ref in found):
        return name, None
    if len(found) > 1:
        lines = [f"  {name}@{ref.key[:12]}  {render(ref.text):.100}" for ref in found[:_LISTED]]
        lines += [f"  and {len(found) - _LISTED} more"] * (len(found) > _LISTED)
        raise InvalidInput(
            "\n".join([f"{text} could be {len(found)} refs; name one of them:", *lines])
        )
    return (name, casstore.Description(found[0].text)) if found else None


def _absent(text: str) -> tuple[str, None]:
    """A bare name goes on to the library, which knows what became of it."""
    if "@" in text:
        raise Miss(f"there is no ref {text}", advice="`casstore ls` lists them")
    return text, None


def own_ref(store: Store, text: str, description: Any) -> tuple[str, Any]:
    return choose(text, description, lambda name: store.iter_refs(name, exact=True)) or _absent(
        text
    )


def any_ref(store: Store, text: str, description: Any) -> tuple[str, Any] | None:
    """Mirrors are asked only if the store has no such ref, so that it works offline."""
    return choose(text, description, lambda name: store.iter_refs(name, exact=True)) or choose(
        text, None, lambda name: store.iter_refs(name, exact=True, mirrors=True)
    )


def artifact(store: Store, text: str, description: Any = None) -> Artifact:
    if ref := any_ref(store, text, description):
        return store.get(*ref)
    if is_hex(text.lower()) and 4 <= len(text) <= 64:
        try:
            return store.artifact(text.lower())
        except Miss as miss:
            raise Miss(f"there is no ref {text}, and {miss.reason}", advice=miss.advice) from None
    return store.get(*_absent(text))
