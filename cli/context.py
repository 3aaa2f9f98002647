"""Commands share the global options, and these declarations of common ones."""

from contextlib import suppress
from itertools import islice
from typing import Annotated, NamedTuple

import typer

import casstore
from casstore.model.refs import PLAIN_KEY

_SCANNED = 5000  # refs; a key press must not wait for a million


def complete_ref(context: typer.Context, incomplete: str) -> list[str]:
    """Offer the shell names, or after `@` keys. Only a mirror that the command names is asked."""
    name, at, _ = incomplete.partition("@")
    with suppress(casstore.Error, OSError):
        is_of_mirror = context.info_name != "push" and context.params.get("mirror")
        source: casstore.Mirror | casstore.Store
        if is_of_mirror:
            source = casstore.Mirror(context.params["mirror"])
        else:
            root = context.find_root().params.get("store")
            source = casstore.Store(root, mirrors=(), push_to="", readonly=True, lock_timeout=1)
        refs = islice(source.iter_refs(name, exact=bool(at)), _SCANNED)
        offers = (str(ref) if at and ref.key != PLAIN_KEY else ref.name for ref in refs)
        return [each for each in dict.fromkeys(offers) if each.isprintable()]
    return []


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Prefix = Annotated[
    str,
    typer.Argument(
        metavar="PREFIX",
        help="Only names that start so.",
        show_default=False,
        autocompletion=complete_ref,
    ),
]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace a ref that has other content.")
]
DryRun = Annotated[
    bool, typer.Option("--dry-run", "-n", help="Say what would happen, and change nothing.")
]
Pattern = Annotated[
    str | None,
    typer.Option("--glob", metavar="PATTERN", help="The names that match; * matches slashes too."),
]
Conditions = Annotated[
    list[str] | None,
    typer.Option(
        "--where",
        metavar="FIELD=VALUE",
        help="Only results with this argument or field, such as cfg.lr=0.01; repeatable.",
    ),
]
LockFile = Annotated[
    str | None,
    typer.Option("--lock", metavar="PATH", help="The versions that this lock file names."),
]
MirrorUrl = Annotated[
    str,
    typer.Argument(
        metavar="MIRROR", help="A folder, an s3://, gs:// or az:// URL or, to read, http(s)://."
    ),
]


class Globals(NamedTuple):
    store: str | None
    mirrors: list[str] | None
    push_to: str | None
    readonly: bool
    shared: bool
    lock_timeout: str


def commands(help: str | None = None) -> typer.Typer:
    """Return a group of commands. Rich's markup is off, so nothing a user typed is taken for it."""
    return typer.Typer(help=help, add_completion=False, rich_markup_mode=None, no_args_is_help=True)


def open_store(
    context: typer.Context, *, no_build: bool | None = None, check: bool | None = None
) -> casstore.Store:
    chosen: Globals = context.obj
    return casstore.Store(
        chosen.store,
        mirrors=chosen.mirrors,
        push_to=chosen.push_to,
        readonly=chosen.readonly,
        shared=chosen.shared or None,
        lock_timeout=chosen.lock_timeout,
        no_build=no_build,
        check=check,
    )


def require_unit(flag: str, age: str | None) -> None:
    """Refuse a bare number, since taking days for seconds would remove everything."""
    if age and age.replace(".", "", 1).isdecimal() and float(age):
        raise casstore.InvalidInput(f"{flag} {age} has no unit", advice=f"write {age}d or {age}s")
