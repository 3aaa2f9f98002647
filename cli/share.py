"""`push` and `pull` copy refs between the store and a mirror."""

import typer

from casstore import Transfer
from casstore.model.units import count, format_size

from .context import Json, MirrorUrl, Overwrite, Prefix, commands, open_store
from .output import emit, say
from .progress import working

app = commands()


@app.command()
def push(
    context: typer.Context,
    mirror: MirrorUrl,
    prefix: Prefix = "",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Copy refs to a mirror, where they appear together. Only missing objects travel.

    \b
    Example:
      casstore push s3://team/caches gpt/
    """
    with working():
        transfer = open_store(context).push(mirror, prefix, overwrite=overwrite)
    _report("pushed", transfer, as_json)


@app.command()
def pull(
    context: typer.Context,
    mirror: MirrorUrl,
    prefix: Prefix = "",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Copy refs from a mirror into the store, for use without it.

    \b
    Example:
      casstore pull https://caches.example.org/team gpt/
    """
    with working():
        transfer = open_store(context).pull(mirror, prefix, overwrite=overwrite)
    _report("pulled", transfer, as_json)


def _report(verb: str, transfer: Transfer, as_json: bool) -> None:
    if as_json:
        return emit(transfer)
    moved = f"{count(transfer.objects, 'object')}, {format_size(transfer.size)}"
    say(f"{verb} {count(transfer.refs, 'ref')} ({moved}); {transfer.unchanged:,} unchanged")
