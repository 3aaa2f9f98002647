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
from casstore.model.names import Glob
from casstore.model.records import listed
from casstore.model.units import count, filled, format_size, format_time

from .context import Conditions, Json, Pattern, Prefix, commands, open_store
from .output import ref_fields, safe, terminal_width, warn
from .selecting import glob_advice, told_apart

app = commands()

_COMPARED = 1000  # entries of one name, among which the arguments that differ are looked for
_WIDE = 100  # columns; a narrower terminal gets shorter ids and times
_INDENT, _LINES = 10, 3  # of the fields that do not fit beside their ref


@app.command()
def ls(
    context: typer.Context,
    prefix: Prefix = "",
    pattern: Pattern = None,
    where: Conditions = None,
    as_json: Json = False,
) -> None:
    """List refs with their id, size and time. With --mirror or $CASSTORE_MIRRORS, theirs too.

    \b
    Example:
      casstore ls gpt/
      casstore ls train --where cfg.lr=0.01
    """
    mirrors = bool(context.obj.mirrors or os.environ.get("CASSTORE_MIRRORS"))
    store = open_store(context)

    def refs_under(start: str) -> Iterator[Ref]:
        yield from store.iter_refs(start, mirrors=mirrors)
        if mirrors:
            warn_of_hidden(store, start)

    if not where:
        return list_refs(refs_under, prefix, pattern, as_json)
    from .where import Where

    chosen = Where(where, store._resolver if mirrors else store._resolver.alone())
    if not _printed(chosen.among(_named(refs_under, prefix, pattern)), as_json):
        warn(str(chosen.why_none(prefix or pattern or "the store")))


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
    is_empty = not _printed(_named(refs_under, prefix, pattern), as_json)
    if is_empty and (advice := glob_advice(prefix.rstrip("/"))):
        warn(f"no name starts with {prefix}; {advice}")


def _named(
    refs_under: Callable[[str], Iterable[Ref]], prefix: str, pattern: str | None
) -> Iterator[Ref]:
    if prefix and pattern is not None:
        raise InvalidInput("give a prefix or --glob, not both")
    glob = Glob("*" if pattern is None else pattern)
    return (ref for ref in refs_under(prefix or glob.prefix) if glob.matches(ref.name))


def _printed(refs: Iterable[Ref], as_json: bool) -> int:
    printer = _as_json if as_json else _grouped if sys.stdout.isatty() else _as_lines
    return sum(1 for _ in printer(refs))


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
    width = terminal_width() or _WIDE
    digits, clock = (12, 19) if width >= _WIDE else (8, 16)

    def row(id: str, size: str, time: str, name: str) -> str:
        return f"{id:{digits}.{digits}}  {size:>10}  {time:{clock}.{clock}}  {name}"

    header = row("ID", "SIZE", "CREATED", "NAME\n")
    for name, group in groupby(refs, lambda ref: ref.name):
        print(end=header)
        header = ""
        while some := sorted(islice(group, _COMPARED), key=lambda ref: -ref.created):
            if len(some) > 1:
                size = format_size(sum(ref.size for ref in some))
                print(row("", size, "", f"{safe(name)}, {count(len(some), 'ref')}"))
            for ref, apart in zip(some, told_apart(some), strict=True):
                shown = (safe(ref) if len(some) == 1 else f"  @{ref.key[:8]}") + _notes(ref)
                line = row(ref.id, format_size(ref.size), format_time(ref.created), shown)
                parts = list(map(safe, apart))
                if len(whole := f"{line}  {', '.join(parts)}".rstrip()) <= width:
                    print(whole)
                else:
                    below = filled(parts, width - _INDENT, _LINES)
                    print(line, *(" " * _INDENT + each for each in below), sep="\n")
                yield
