"""`tag`, `rollback`, `pin` and `unpin` change refs."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated

import typer

from casstore import Ref
from casstore.model.records import RefKind

from . import selecting
from .context import Conditions, Json, LockFile, Overwrite, commands, open_store
from .output import emit, print_id
from .progress import working
from .selecting import Chosen, DescriptionFile, Fields, MaybeName, Name, description_from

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
    where: Conditions = None,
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
        artifact = selecting.artifact(store, source, description_from(description, fields), where)
        tagged = store.publish(name, artifact, overwrite=overwrite)
    print_id(tagged, as_json)


@app.command()
def rollback(
    context: typer.Context,
    name: Name,
    description: DescriptionFile = None,
    fields: Fields = None,
    as_json: Json = False,
) -> None:
    """Make the previous version current again, and print its id.

    \b
    Example:
      casstore rollback corpus/latest
    """
    store = open_store(context)
    ref = selecting.own_ref(store, name, description_from(description, fields))
    print_id(store.rollback(*ref), as_json)


_PIN = """Keep a ref's current version, or a lock file's, through overwrites, `rm` and `gc`.

\b
Example:
  casstore pin corpus/latest
"""
_UNPIN = """Release a ref's pinned versions, or a lock file's.

\b
Example:
  casstore unpin corpus/latest
"""


@app.command("unpin", help=_UNPIN)
@app.command("pin", help=_PIN)
def set_pinned(
    context: typer.Context,
    name: MaybeName = None,
    description: DescriptionFile = None,
    fields: Fields = None,
    lock: LockFile = None,
    as_json: Json = False,
) -> None:
    store, described = open_store(context), description_from(description, fields)
    pinned = context.info_name == "pin"
    ref: Chosen | tuple[()] = ()
    if name is not None:
        known = selecting.choose(name, described, partial(refs_to_pin, store.iter_refs, pinned))
        ref = known or selecting.own_ref(store, name, described)
    with working():
        (store.pin if pinned else store.unpin)(*ref, lock=lock)
    if as_json:
        emit({"name": ref[0] if ref else None, "pinned": pinned})


def refs_to_pin(refs: Callable[..., Iterable[Ref]], pinned: bool, name: str) -> list[Ref]:
    """List a name's refs. One that was removed may still have versions to unpin."""
    pins = () if pinned else refs(name + RefKind.PIN.value)
    return list({ref.key: ref for ref in (*pins, *refs(name, exact=True))}.values())
