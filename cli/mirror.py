"""The `mirror` commands look after a mirror, and need no store."""

from functools import partial
from typing import Annotated

import typer

from casstore import Description, Mirror, Miss
from casstore.model.units import count, format_size

from . import rm as removal
from .context import DryRun, Json, LockFile, MirrorUrl, Pattern, Prefix, commands
from .history import print_log
from .ls import list_refs
from .maintain import print_freed, print_usage, print_verified
from .output import emit, say
from .progress import working
from .refs import refs_to_pin
from .selecting import DescriptionFile, Fields, MaybeName, Name, choose, description_from

app = commands("Look after a mirror.\n\n\b\nExample:\n  casstore mirror ls /shared/caches")


Packed = Annotated[
    bool | None,
    typer.Option(
        "--packed/--plain",
        help="Compressed and with each chunk once, or whole files that a folder's readers map in "
        "place. The default is packed in a bucket, and plain in a folder.",
        show_default=False,
    ),
]


@app.command()
def init(mirror: MirrorUrl, packed: Packed = None, as_json: Json = False) -> None:
    """Make an empty mirror, to choose its layout. A first push makes one with the default.

    \b
    Example:
      casstore mirror init /srv/www/caches --packed
    """
    created = Mirror(mirror).create(packed)
    if as_json:
        emit({"url": created.url})


@app.command()
def upgrade(mirror: MirrorUrl, packed: Packed = None, as_json: Json = False) -> None:
    """Give a mirror the layout of `mirror init`, in place. If it is stopped, run it again.

    \b
    Example:
      casstore mirror upgrade /shared/caches --plain
    """
    with working():
        moved = Mirror(mirror).upgrade(packed)
    if as_json:
        emit(moved)
    else:
        say(f"upgraded {count(moved.objects, 'object')}, and wrote {format_size(moved.size)}")


@app.command()
def ls(
    mirror: MirrorUrl, prefix: Prefix = "", pattern: Pattern = None, as_json: Json = False
) -> None:
    """List a mirror's refs.

    \b
    Example:
      casstore mirror ls s3://team/caches gpt/
    """
    list_refs(Mirror(mirror).iter_refs, prefix, pattern, as_json)


@app.command()
def du(mirror: MirrorUrl, prefix: Prefix = "", as_json: Json = False) -> None:
    """Show each name's bytes, before compression, and its time to rebuild.

    \b
    Example:
      casstore mirror du s3://team/caches
    """
    print_usage(
        Mirror(mirror).usage(prefix), prefix, "the index, and what prune would take", as_json
    )


@app.command()
def log(
    mirror: MirrorUrl,
    name: Name,
    description: DescriptionFile = None,
    fields: Fields = None,
    as_json: Json = False,
) -> None:
    """List a ref's versions, newest first, and say which are pinned or pruned.

    \b
    Example:
      casstore mirror log s3://team/caches corpus
    """
    target = Mirror(mirror)
    if not print_log([target._repository], name, description_from(description, fields), as_json):
        raise _absent(target, name)


def _absent(target: Mirror, name: str) -> Miss:
    return Miss(f"there is no ref {name} in {target.url}", advice="`casstore mirror ls` lists them")


_PIN = """Keep a ref's current version, or a lock file's versions, through overwrites and prunes.

\b
Example:
  casstore mirror pin s3://team/caches --lock run.lock
"""
_UNPIN = """Release all of a ref's pinned versions, or a lock file's.

\b
Example:
  casstore mirror unpin s3://team/caches corpus
"""


@app.command("unpin", help=_UNPIN)
@app.command("pin", help=_PIN)
def set_pinned(
    context: typer.Context,
    mirror: MirrorUrl,
    name: MaybeName = None,
    description: DescriptionFile = None,
    fields: Fields = None,
    lock: LockFile = None,
    as_json: Json = False,
) -> None:
    target, described = Mirror(mirror), description_from(description, fields)
    pinned = context.info_name == "pin"
    refs_named = partial(refs_to_pin, target.iter_refs, pinned)
    ref = () if name is None else choose(name, described, refs_named)
    if ref is None:
        raise _absent(target, str(name))
    (target.pin if pinned else target.unpin)(*ref, lock=lock)
    if as_json:
        emit({"name": ref[0] if ref else None, "pinned": pinned})


@app.command()
def rm(
    mirror: MirrorUrl,
    name: MaybeName = None,
    description: DescriptionFile = None,
    fields: Fields = None,
    every: removal.Every = False,
    pattern: Pattern = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Only refs that were published so long ago.")
    ] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Unpublish refs. `mirror prune` then frees the bytes. --glob and an age spare pins.

    \b
    Example:
      casstore mirror rm /shared/caches gpt/index@3fa9
      casstore mirror rm /shared/caches --older-than 90d --dry-run
    """
    target, described = Mirror(mirror), description_from(description, fields)
    if (sweep := removal.sweep_of(name, described, every, pattern, older_than)) is not None:
        refs = target.expire(sweep, older_than=older_than, dry_run=dry_run)
    elif not (refs := removal.named(target.iter_refs, str(name), described, every)):
        raise _absent(target, str(name))
    elif not dry_run:
        for ref in refs:
            target.remove(ref.name, Description(ref.text))
    removal.report(refs, name, sweep, older_than, dry_run, as_json)


@app.command()
def prune(
    mirror: MirrorUrl,
    grace: Annotated[
        str, typer.Option(metavar="AGE", help="How long readers may go on using what is condemned.")
    ] = "7d",
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Condemn what no ref needs, and delete what has had its grace time. Run it regularly.

    \b
    Example:
      casstore mirror prune s3://team/caches --grace 2d --dry-run
    """
    with working():
        report = Mirror(mirror).prune(grace=grace, dry_run=dry_run)
    print_freed(report, as_json)


@app.command()
def verify(
    mirror: MirrorUrl,
    repair: Annotated[
        bool,
        typer.Option(
            "--repair",
            help="Mend the index, and remove damaged objects so that the next push replaces them.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Rehash every object, and check every ref. Exits with 5 on damage.

    \b
    Example:
      casstore mirror verify /shared/caches
    """
    with working():
        report = Mirror(mirror).verify(repair=repair)
    print_verified(report, as_json, repaired=repair)
