"""`run` builds an artifact with any program, and `why` explains a miss."""

from dataclasses import replace
from glob import glob
from typing import Annotated, Any

import typer

from casstore import Description, Explanation, InvalidInput, Store
from casstore.core.stats import LastBuild, last_build
from casstore.model.calls import CallDescription
from casstore.model.ids import short
from casstore.model.units import format_duration, format_time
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
    """Say why a look-up would miss, and why the last build happened.

    A bare name that has several results stands for the one that was built last.

    \b
    Example:
      casstore why tokens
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
            explanation = _of_a_ref(store, _chosen(store, name, described))
    built = last_build(store._resolver, explanation.name, explanation.key) or (
        None if explanation.hit else last_build(store._resolver, explanation.name)
    )
    if not as_json:
        return say(*str(explanation).split("\n"), *(_lines_of(built) if built else ()))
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
    emit({**vars(explanation), "nearest": nearest, "last_build": built and built._asdict()})


def _of_a_ref(store: Store, chosen: selecting.Chosen) -> Explanation:
    """A stored result says nothing of whether its call would hit now."""
    found, (_, described) = store.explain(*chosen), chosen
    if not (isinstance(described, Description) and CallDescription.parse(described.text)):
        return found
    stored = (
        f"{found.name}@{short(found.key)} is stored, and is used while its code and inputs are as "
        "they were; to check those, ask the function's own explain(), or add the command after --"
    )
    return replace(found, reason=stored) if found.hit else found


def _chosen(store: Store, text: str, described: Any) -> selecting.Chosen:
    is_bare = described is None and "@" not in text
    if is_bare and (built := last_build(store._resolver, text)):
        refs = store.iter_refs(text, exact=True)
        if ref := next((each for each in refs if each.key.startswith(built.key)), None):
            return selecting.Chosen(text, Description(ref.text))
    return selecting.any_ref(store, text, described) or selecting.own_ref(store, text, None)


def _lines_of(built: LastBuild) -> list[str]:
    when = f"last built on {format_time(built.time)}, in {format_duration(built.seconds)}"
    return [f"{when}:", f"  {built.reason}"] if built.reason else [when]
