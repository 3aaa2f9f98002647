"""`tag`, `rm`, `rollback`, `pin` and `unpin` change refs."""

from typing import Annotated

import typer

from casstore import Description, InvalidInput, Store

from . import selecting
from .context import Json, Overwrite, commands, open_store
from .output import emit, print_id
from .progress import working
from .selecting import Chosen, DescriptionFile, Fields, Name, description_from, ref_command

app = commands()


@app.command()
def tag(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE", help="A ref or an artifact id. A description selects this one."
        ),
    ],
    name: Annotated[str, typer.Argument(metavar="NAME", help="The plain ref to point at it.")],
    description: DescriptionFile = None,
    fields: Fields = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Give an artifact another name. Nothing in the store is copied.

    \b
    Example:
      casstore tag corpus/2026-12 corpus/latest --overwrite
    """
    store = open_store(context)
    with working():
        artifact = selecting.artifact(store, source, description_from(description, fields))
        tagged = store.publish(name, artifact, overwrite=overwrite)
    print_id(tagged, as_json)


@app.command()
def rm(
    context: typer.Context,
    name: Name,
    description: DescriptionFile = None,
    fields: Fields = None,
    every: Annotated[
        bool, typer.Option("--all", help="Every ref of that name, whatever its description.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Remove a ref and its history. `gc` then frees the bytes.

    \b
    Example:
      casstore rm gpt/index@3fa9 && casstore gc
    """
    store, described = open_store(context), description_from(description, fields)
    if every and (described is not None or "@" in name):
        raise InvalidInput("--all takes a bare name", advice="drop it, or the key or description")
    named = store.iter_refs(name, exact=True) if every else ()
    refs = [Chosen(ref.name, Description(ref.text)) for ref in named]
    refs = refs or [selecting.own_ref(store, name, described)]
    with store.transaction() as transaction:
        for ref in refs:
            transaction.remove(*ref)
    if as_json:
        emit({"name": refs[0].name, "removed": len(refs)})


@ref_command(app)
def rollback(store: Store, ref: Chosen, as_json: bool) -> None:
    """Make the previous version current again, and print its id.

    \b
    Example:
      casstore rollback corpus/latest
    """
    print_id(store.rollback(*ref), as_json)


@ref_command(app)
def pin(store: Store, ref: Chosen, as_json: bool) -> None:
    """Keep a ref whatever gc's --max-size and --older-than say.

    \b
    Example:
      casstore pin corpus/latest
    """
    store.pin(*ref)
    if as_json:
        emit({"name": ref.name, "pinned": True})


@ref_command(app)
def unpin(store: Store, ref: Chosen, as_json: bool) -> None:
    """Let gc evict a ref again.

    \b
    Example:
      casstore unpin corpus/latest
    """
    store.unpin(*ref)
    if as_json:
        emit({"name": ref.name, "pinned": False})
