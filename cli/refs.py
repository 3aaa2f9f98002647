"""`tag`, `rollback`, `pin` and `unpin` change refs."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated, Any

import typer

from casstore import Ref, Store
from casstore.model.records import RefKind

from . import selecting
from .context import Json, LockFile, Overwrite, commands, open_store
from .output import emit, print_id
from .progress import working
from .selecting import Chosen, DescriptionFile, Fields, MaybeName, description_from, ref_command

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


@ref_command(app)
def rollback(store: Store, ref: Chosen, as_json: bool) -> None:
    """Make the previous version current again, and print its id.

    \b
    Example:
      casstore rollback corpus/latest
    """
    print_id(store.rollback(*ref), as_json)


@app.command()
def pin(
    context: typer.Context,
    name: MaybeName = None,
    description: DescriptionFile = None,
    fields: Fields = None,
    lock: LockFile = None,
    as_json: Json = False,
) -> None:
    """Keep a ref's current version, or a lock file's, through overwrites, `rm` and `gc`.

    \b
    Example:
      casstore pin corpus/latest
    """
    _set_pinned(
        open_store(context), name, description_from(description, fields), lock, True, as_json
    )


@app.command()
def unpin(
    context: typer.Context,
    name: MaybeName = None,
    description: DescriptionFile = None,
    fields: Fields = None,
    lock: LockFile = None,
    as_json: Json = False,
) -> None:
    """Release a ref's pinned versions, or a lock file's.

    \b
    Example:
      casstore unpin corpus/latest
    """
    _set_pinned(
        open_store(context), name, description_from(description, fields), lock, False, as_json
    )


def refs_to_pin(refs: Callable[..., Iterable[Ref]], pinned: bool, name: str) -> list[Ref]:
    """List a name's refs. One that was removed may still have versions to unpin."""
    pins = () if pinned else refs(name + RefKind.PIN.value)
    return list({ref.key: ref for ref in (*pins, *refs(name, exact=True))}.values())


def _set_pinned(
    store: Store, name: str | None, described: Any, lock: str | None, pinned: bool, as_json: bool
) -> None:
    ref: Chosen | tuple[()] = ()
    if name is not None:
        known = selecting.choose(name, described, partial(refs_to_pin, store.iter_refs, pinned))
        ref = known or selecting.own_ref(store, name, described)
    with working():
        (store.pin if pinned else store.unpin)(*ref, lock=lock)
    if as_json:
        emit({"name": ref[0] if ref else None, "pinned": pinned})
