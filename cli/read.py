"""`get`, `cat` and `path` hand an artifact's members to other programs."""

import shutil
import sys
from typing import Annotated

import typer

from casstore import Artifact, InvalidInput

from . import selecting
from .context import Conditions, Json, commands, open_store
from .output import emit, say_path
from .progress import working
from .selecting import DescriptionFile, Fields, Readable, description_from

app = commands()

Member = Annotated[
    str | None, typer.Argument(metavar="MEMBER", help="Not needed if there is only one.")
]


@app.command()
def get(
    context: typer.Context,
    name: Readable,
    dest: Annotated[str, typer.Argument(metavar="DEST", help="A new or empty folder.")],
    description: DescriptionFile = None,
    fields: Fields = None,
    where: Conditions = None,
    as_json: Json = False,
) -> None:
    """Copy an artifact to a folder, which appears whole or not at all.

    \b
    Example:
      casstore get corpus ./copy
    """
    store, described = open_store(context), description_from(description, fields)
    with working():
        artifact = selecting.artifact(store, name, described, where)
        folder = artifact.checkout(dest)
    if as_json:
        emit({"id": artifact.id, "path": str(folder.absolute())})


@app.command()
def cat(
    context: typer.Context,
    name: Readable,
    member: Member = None,
    description: DescriptionFile = None,
    fields: Fields = None,
    where: Conditions = None,
) -> None:
    """Write a member's bytes to stdout.

    \b
    Example:
      casstore cat corpus part-0.txt | wc
    """
    store, described = open_store(context), description_from(description, fields)
    with working():
        artifact = selecting.artifact(store, name, described, where)
        member = member or _only_member(artifact)
        if member is None:
            raise InvalidInput(
                f"{name} has {len(artifact)} members",
                advice="name one, as `casstore show` lists them",
            )
        file = artifact.open(member)
    with file:
        shutil.copyfileobj(file, sys.stdout.buffer, 1 << 20)


@app.command()
def path(
    context: typer.Context,
    name: Readable,
    member: Member = None,
    description: DescriptionFile = None,
    fields: Fields = None,
    where: Conditions = None,
    view: Annotated[bool, typer.Option("--view", help="A folder, even for a single file.")] = False,
    as_json: Json = False,
) -> None:
    """Print the path of a member, or of a folder of links to them all.

    It stays valid while a ref keeps the artifact.

    \b
    Example:
      python train.py --data "$(casstore path corpus --view)"
    """
    store, described = open_store(context), description_from(description, fields)
    with working():
        artifact = selecting.artifact(store, name, described, where)
        member = member or (None if view else _only_member(artifact))
        found = artifact.path(member) if member else artifact.view()
    emit({"id": artifact.id, "path": str(found)}) if as_json else say_path(found)


def _only_member(artifact: Artifact) -> str | None:
    return next(iter(artifact)) if len(artifact) == 1 else None
