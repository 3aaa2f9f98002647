"""`megatron check` and `export` work on stock Megatron's cache folders, and need no Megatron."""

from pathlib import Path
from typing import Annotated

import typer

from casstore import Corrupt
from casstore.integrations import megatron

from .context import Json, commands, open_store
from .output import emit, say

app = commands(
    "Check or write a Megatron cache folder.\n\n\b\nExample:\n  casstore megatron check ./cache"
)

Folder = Annotated[Path, typer.Argument(metavar="FOLDER", help="Megatron's path_to_cache.")]


@app.command()
def check(folder: Folder, as_json: Json = False) -> None:
    """Name the entries that have a missing or truncated file. Exits with 5 if there are any.

    \b
    Example:
      casstore megatron check /data/index-cache
    """
    entries = megatron.check(folder)
    torn = [entry for entry in entries if entry.torn]
    if as_json:
        emit([{"folder": str(e.folder), "stem": e.stem, "problems": e.problems} for e in entries])
    else:
        say(*(f"{e.folder / e.stem}-*: {problem}" for e in torn for problem in e.problems))
        say(f"{len(torn)} of {len(entries)} entries are torn")
    if torn:
        raise Corrupt(
            f"{folder} has torn entries", advice="delete their files, and Megatron rebuilds them"
        )


@app.command()
def export(
    context: typer.Context,
    folder: Folder,
    prefer: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Where artifacts share one name, take this; repeatable."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Write the store's Megatron indexes as a folder that stock Megatron loads.

    \b
    Example:
      casstore megatron export /data/index-cache
    """
    stems = megatron.export(open_store(context), folder, prefer=prefer or ())
    if as_json:
        emit(stems)
    else:
        say(*(f"{folder / stem}-*" for stem in stems))
