"""`ls` lists refs. It has a module of its own, so that it imports neither numpy nor rich."""

import os

import typer

from .context import Json, Prefix, commands, open_store
from .output import list_refs

app = commands()


@app.command()
def ls(context: typer.Context, prefix: Prefix = "", as_json: Json = False) -> None:
    """List refs with their id, size and time. With --mirror or $CASSTORE_MIRRORS, theirs too.

    \b
    Example:
      casstore ls gpt/
    """
    mirrors = bool(context.obj.mirrors or os.environ.get("CASSTORE_MIRRORS"))
    list_refs(open_store(context).iter_refs(prefix, mirrors=mirrors), as_json)
