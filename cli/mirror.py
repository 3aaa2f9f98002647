"""The `mirror` commands look after a mirror, and need no store."""

from functools import partial
from typing import Annotated

import typer

from casstore import Mirror, Miss
from casstore.model.units import count, format_size

from .context import DryRun, Json, MirrorUrl, Prefix, commands
from .output import emit, list_refs, say
from .progress import working
from .reports import print_freed, print_verified
from .selecting import DescriptionFile, Fields, Name, choose, description_from

app = commands("Look after a mirror.\n\n\b\nExample:\n  casstore mirror ls /shared/caches")


Packed = Annotated[
    bool | None,
    typer.Option(
        "--packed/--plain",
        help="Compressed and with each chunk once, or whole files that a folder's readers map in "
        "place. The default is packed in S3, and plain in a folder.",
        show_default=False,
    ),
]


@app.command()
def init(mirror: MirrorUrl, packed: Packed = None, as_json: Json = False) -> None:
    """Make a mirror that can send parts of objects. casstore 0.1.0 cannot use it.

    \b
    Example:
      casstore mirror init s3://team/caches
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
def ls(mirror: MirrorUrl, prefix: Prefix = "", as_json: Json = False) -> None:
    """List a mirror's refs.

    \b
    Example:
      casstore mirror ls s3://team/caches gpt/
    """
    list_refs(Mirror(mirror).iter_refs(prefix), as_json)


@app.command()
def rm(
    mirror: MirrorUrl,
    name: Name,
    description: DescriptionFile = None,
    fields: Fields = None,
    as_json: Json = False,
) -> None:
    """Unpublish a ref. `mirror prune` then frees the bytes.

    \b
    Example:
      casstore mirror rm /shared/caches gpt/index@3fa9
    """
    target = Mirror(mirror)
    ref = choose(name, description_from(description, fields), partial(target.iter_refs, exact=True))
    if ref is None:
        raise Miss(
            f"there is no ref {name} in {target.url}", advice="`casstore mirror ls` lists them"
        )
    target.remove(*ref)
    if as_json:
        emit({"name": ref.name, "removed": 1})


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
            "--repair", help="Remove damaged objects, so that the next push replaces them."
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
