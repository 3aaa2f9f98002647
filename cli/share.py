"""`push` and `pull` copy refs between the store and a mirror."""

import typer

from casstore import Miss, Transfer
from casstore.model.units import count, format_size

from .context import Json, LockFile, MirrorUrl, Overwrite, Prefix, commands, open_store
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
    store = open_store(context)
    name, at, key = prefix.partition("@")
    if prefix and not any(
        r.key.startswith(key.lower()) for r in store.iter_refs(name, exact=bool(at))
    ):
        raise _nothing_under(prefix, store.root)
    with working():
        transfer = store.push(mirror, prefix, overwrite=overwrite)
    _report("pushed", transfer, as_json)


@app.command()
def pull(
    context: typer.Context,
    mirror: MirrorUrl,
    prefix: Prefix = "",
    overwrite: Overwrite = False,
    lock: LockFile = None,
    as_json: Json = False,
) -> None:
    """Copy refs from a mirror into the store, for use without it.

    \b
    Example:
      casstore pull https://caches.example.org/team gpt/
    """
    with working():
        transfer = open_store(context).pull(mirror, prefix, overwrite=overwrite, lock=lock)
    if prefix and not (transfer.refs or transfer.unchanged or transfer.objects):
        raise _nothing_under(prefix, mirror)
    _report("pulled", transfer, as_json)


def _nothing_under(prefix: str, place: object) -> Miss:
    is_pattern = any(sign in prefix for sign in "*?[")
    advice = "give the start of a name, not a pattern" if is_pattern else "`ls` lists them"
    return Miss(f"no ref in {place} starts with {prefix}", advice=advice)


def _report(verb: str, transfer: Transfer, as_json: bool) -> None:
    if as_json:
        return emit(transfer)
    moved = f"{count(transfer.objects, 'object')}, {format_size(transfer.size)}"
    say(f"{verb} {count(transfer.refs, 'ref')} ({moved}); {transfer.unchanged:,} unchanged")
