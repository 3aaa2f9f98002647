"""`ls` lists refs as they come, so that a million need no more memory than ten.

It imports no numpy, which keeps it quick.
"""

import json
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import groupby, islice

import typer

from casstore import Corrupt, InvalidInput, Ref, Store, Unavailable
from casstore.errors import storage_errors
from casstore.model.calls import OF_A_BATCH, fields_of
from casstore.model.names import Glob
from casstore.model.records import listed
from casstore.model.refs import PLAIN_KEY
from casstore.model.units import count, format_size, format_time

from .context import Json, Pattern, Prefix, commands, open_store
from .output import ref_fields, safe, warn
from .selecting import glob_advice

app = commands()

_COMPARED = 1000  # entries of one name, among which the arguments that differ are looked for


@app.command()
def ls(
    context: typer.Context, prefix: Prefix = "", pattern: Pattern = None, as_json: Json = False
) -> None:
    """List refs with their id, size and time. With --mirror or $CASSTORE_MIRRORS, theirs too.

    \b
    Example:
      casstore ls gpt/
    """
    mirrors = bool(context.obj.mirrors or os.environ.get("CASSTORE_MIRRORS"))
    store = open_store(context)

    def refs_under(start: str) -> Iterator[Ref]:
        yield from store.iter_refs(start, mirrors=mirrors)
        if mirrors:
            warn_of_hidden(store, start)

    list_refs(refs_under, prefix, pattern, as_json)


def warn_of_hidden(store: Store, prefix: str, key: str | None = None) -> None:
    """Warn of each ref here that hides a mirror's. With `key`, `prefix` is the whole name."""
    home = store._resolver.home
    for mirror in store._resolver.mirrors:
        with suppress(Unavailable, Corrupt), storage_errors(f"list {mirror.location}"):
            for theirs in listed(mirror.refs(prefix, exact=bool(key)), prefix):
                ours = home.ref(theirs.address) if key in (None, theirs.key) else None
                if ours and ours.id != theirs.id:
                    warn(
                        f"{ours} is {ours.id[:12]} here, which hides {theirs.id[:12]} of "
                        f"{format_time(theirs.created)} in {mirror.location}; "
                        "`pull --overwrite` takes that"
                    )


def list_refs(
    refs_under: Callable[[str], Iterable[Ref]], prefix: str, pattern: str | None, as_json: bool
) -> None:
    if prefix and pattern is not None:
        raise InvalidInput("give a prefix or --glob, not both")
    glob = Glob("*" if pattern is None else pattern)
    refs = (ref for ref in refs_under(prefix or glob.prefix) if glob.matches(ref.name))
    printer = _as_json if as_json else _grouped if sys.stdout.isatty() else _as_lines
    if not sum(1 for _ in printer(refs)) and (advice := glob_advice(prefix.rstrip("/"))):
        warn(f"no name starts with {prefix}; {advice}")


def _notes(ref: Ref) -> str:
    return ("  (pinned)" if ref.pinned else "") + ("  (damaged)" if ref.damage else "")


def _as_json(refs: Iterable[Ref]) -> Iterator[None]:
    opening = "["
    for ref in refs:
        sys.stdout.write(f"{opening}\n  {json.dumps(ref_fields(ref))}")
        opening = ","
        yield
    print("[]" if opening == "[" else "\n]")


def _columns(ref: Ref) -> str:
    return f"{ref.id[:12]}  {format_size(ref.size):>10}  {format_time(ref.created)}"


def _as_lines(refs: Iterable[Ref]) -> Iterator[None]:
    for ref in refs:
        print(f"{_columns(ref)}  {safe(ref)}{_notes(ref)}")
        yield


def _grouped(refs: Iterable[Ref]) -> Iterator[None]:
    width = os.get_terminal_size(sys.stdout.fileno()).columns or 100
    header = f"{'ID':12}  {'SIZE':>10}  {'CREATED':19}  NAME\n"
    for name, group in groupby(refs, lambda ref: ref.name):
        print(end=header)
        header = ""
        while some := sorted(islice(group, _COMPARED), key=lambda ref: -ref.created):
            if len(some) > 1:
                size = format_size(sum(ref.size for ref in some))
                print(f"{'':12}  {size:>10}  {'':19}  {safe(name)}, {count(len(some), 'ref')}")
            for ref, apart in zip(some, told_apart(some), strict=True):
                shown = safe(ref) if len(some) == 1 else f"  @{ref.key[:8]}"
                line = f"{_columns(ref)}  {shown}{_notes(ref)}"
                room, apart = max(20, width - len(line) - 2), safe(apart)
                apart = apart if len(apart) <= room else apart[: room - 3] + "..."
                print(f"{line}  {apart}".rstrip())
                yield


def told_apart(refs: list[Ref]) -> list[str]:
    """For each of one name's refs, show the arguments in which they differ, or else its code."""
    from casstore.model.difference import arguments, compare

    fields = [fields_of(ref.text) for ref in refs]
    names = {name for each in fields for name in each}
    differing = {n for n in names if any(each.get(n) != fields[0].get(n) for each in fields)}
    first_with: dict[str, Ref] = {}
    shown = []
    for ref in refs:
        text = "" if ref.key == PLAIN_KEY else arguments(ref.text, differing or None)
        newer = first_with.setdefault(text, ref)
        changes = [] if newer is ref else compare(ref.text, newer.text)
        if changes := [each for each in changes if not each.field.startswith(OF_A_BATCH)]:
            since = "older code" if changes[0].field == "@code" else f"since then, {changes[0]}"
            text = f"({since})  {text}".rstrip()
        shown.append(text)
    return shown
