"""`ls` lists refs. It has a module of its own, so that it imports no numpy."""

import os
from collections.abc import Iterator

import typer

from casstore import Ref

from .context import Json, Pattern, Prefix, commands, open_store
from .hidden import warn_of_hidden
from .listing import list_refs

app = commands()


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
