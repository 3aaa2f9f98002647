"""`run` builds an artifact with any program, and `why` explains a miss."""

from glob import glob
from typing import Annotated

import typer

from casstore import InvalidInput
from casstore.posix.interrupts import uninterrupted

from . import selecting
from .context import Json, commands, open_store, require_unit
from .output import emit, say, say_path
from .progress import working
from .selecting import DescriptionFile, Fields, Name, description_from

app = commands()

Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input", "-i", metavar="PATH", help="A file, folder or URL that counts whole; repeatable."
    ),
]
MaxAge = Annotated[
    str | None,
    typer.Option(metavar="AGE", help="Reuse a result for this long, also if it used the network."),
]
Ignore = Annotated[
    list[str] | None,
    typer.Option(metavar="ENTRY", help="Such as env:NAME or unseen:programs; repeatable."),
]


@app.command()
def run(
    context: typer.Context,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The ref to build.")],
    command: Annotated[
        list[str],
        typer.Argument(
            metavar="COMMAND...", help="After --. It writes its result into $CASSTORE_OUT."
        ),
    ],
    inputs: Inputs = None,
    description: DescriptionFile = None,
    fields: Fields = None,
    max_age: MaxAge = None,
    ignore: Ignore = None,
    each: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATTERN",
            help="Run it for each path that matches, which stands for {} in it; repeatable.",
        ),
    ] = None,
    jobs: Annotated[
        int, typer.Option("--jobs", "-j", metavar="N", help="With --each, how many at a time.")
    ] = 1,
    timeout: Annotated[
        str | None, typer.Option(metavar="AGE", help="How long to wait for another builder.")
    ] = None,
    no_build: Annotated[
        bool, typer.Option("--no-build", help="On a miss, say why and fail.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="On a hit, run it again and compare.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Build once with any program, and print a folder that holds the result.

    It runs again when a program, file or variable that it used has changed. Files that it wrote
    come back on a hit. With --each, only new or changed files are built, and the result has a
    folder for each.

    \b
    Example:
      casstore run prep -- python prep.py
      casstore run sorted -- sh -c 'sort words.txt > "$CASSTORE_OUT/words"'
      casstore run lines --each 'raw/*.txt' -j 8 -- sh -c 'wc -l "$0" > "$CASSTORE_OUT/n"' {}
    """
    described = description_from(description, fields)
    store = open_store(context, no_build=no_build or None, check=check or None)
    require_unit("--max-age", max_age)
    if jobs != 1 and not each:
        raise InvalidInput("--jobs belongs to --each", advice="add that, or drop it")
    if each:
        paths = [path for pattern in each for path in sorted(glob(pattern, recursive=True))]
        job = store._run(name, command, described, inputs or (), max_age, ignore or ())
        artifact = store._run_each(job, paths, jobs)
    with working():
        if not each:
            artifact = store.run(
                name,
                command,
                described,
                inputs=inputs or (),
                timeout=timeout,
                max_age=max_age,
                ignore=ignore or (),
            )
        folder = artifact.view()
    if as_json:
        return emit({"name": name, "key": artifact.key, "id": artifact.id, "path": str(folder)})
    say_path(folder)


@app.command()
def why(
    context: typer.Context,
    name: Name,
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="COMMAND...", help="After --, to ask about a `run`."),
    ] = None,
    inputs: Inputs = None,
    description: DescriptionFile = None,
    fields: Fields = None,
    max_age: MaxAge = None,
    ignore: Ignore = None,
    as_json: Json = False,
) -> None:
    """Say why a look-up would miss: what became of the ref, or how the nearest differ.

    \b
    Example:
      casstore why gpt/index -d seq_len=4096 -d corpus@=./texts
    """
    store, described = open_store(context), description_from(description, fields)
    if (inputs or max_age or ignore) and not command:
        raise InvalidInput("those options belong to a `run`", advice="add its command after --")
    with working():
        if command:
            job = store._run(name, command, described, inputs or (), max_age, ignore or ())
            explanation = uninterrupted(job.explain)()
        else:
            ref = selecting.any_ref(store, name, described) or selecting.own_ref(store, name, None)
            explanation = store.explain(*ref)
    if not as_json:
        return say(*str(explanation).split("\n"))
    nearest = [
        {
            "name": n.ref.name,
            "key": n.ref.key,
            "id": n.ref.id,
            "location": n.location,
            "differences": n.differences,
        }
        for n in explanation.nearest
    ]
    emit({**vars(explanation), "nearest": nearest})
