"""`put` stores a file, a folder, a URL or stdin."""

import shutil
import sys
from typing import Annotated

import typer

from casstore import Conflict, InvalidInput, Miss, Store
from casstore.errors import storage_errors
from casstore.model.names import check_ref_name

from .context import Json, Overwrite, commands, open_store
from .output import print_id
from .progress import working
from .selecting import DescriptionFile, Fields, description_from

app = commands()


@app.command()
def put(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The ref to publish.")],
    source: Annotated[
        str,
        typer.Argument(metavar="SOURCE", help="A file, a folder, an fsspec URL, or - for stdin."),
    ],
    description: DescriptionFile = None,
    fields: Fields = None,
    overwrite: Overwrite = False,
    expect: Annotated[
        str | None, typer.Option(metavar="ID", help="Replace the ref only if it points to this id.")
    ] = None,
    ready: Annotated[
        str | None,
        typer.Option(
            metavar="MARKER", help="Wait for this file in the folder, or beside the file."
        ),
    ] = None,
    timeout: Annotated[
        str, typer.Option(metavar="AGE", help="How long to wait for the marker.")
    ] = "10min",
    member: Annotated[
        str, typer.Option("--as", metavar="MEMBER", help="The member's name, for stdin.")
    ] = "data",
    as_json: Json = False,
) -> None:
    """Store one whole version of a source, and print its id.

    \b
    Example:
      casstore put corpus ./texts -d language=en
      casstore put logs s3://bucket/day=25 --ready _SUCCESS
    """
    described, store = description_from(description, fields), open_store(context)
    expected = _whole_id(store, expect)
    with working():
        if source != "-":
            artifact = store.ingest(
                name,
                source,
                described,
                ready=ready,
                timeout=timeout,
                overwrite=overwrite,
                expect=expected,
            )
        elif ready or sys.stdin is None:
            raise InvalidInput(
                "`-` needs an open stdin, which has no marker", advice="drop --ready or name a file"
            )
        else:
            check_ref_name(name)  # before the input is used up
            with store.stage() as stage, storage_errors("store stdin"):
                shutil.copyfileobj(sys.stdin.buffer, stage.open(member), 1 << 20)
                artifact = stage.publish(name, described, overwrite=overwrite, expect=expected)
    print_id(artifact, as_json)


def _whole_id(store: Store, text: str | None) -> str | None:
    """`ls` shows only the start of an id, so that must do."""
    if text is None or len(text) == 64:
        return text and text.lower()
    try:
        return store.artifact(text.lower()).id
    except Miss:
        raise Conflict(
            f"no artifact starts with {text}, so the ref has moved",
            advice="read it again and retry",
        ) from None
