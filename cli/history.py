"""`log` and `lineage` show a ref's versions, and what it was built from."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

import casstore
from casstore import Lineage, Miss, Provenance, Ref
from casstore.core.repository import Readable as Repository
from casstore.core.versions import log_of, unpinned
from casstore.errors import storage_errors
from casstore.model.names import check_ref_name
from casstore.model.records import RefKind
from casstore.model.units import filled, format_size, format_time

from . import selecting
from .context import Conditions, Json, commands, open_store
from .output import emit, ref_fields, say, shown_json, table, terminal_width
from .progress import working
from .selecting import (
    DescriptionFile,
    Fields,
    Name,
    Readable,
    description_from,
    glob_advice,
    told_apart,
)

app = commands()


@app.command()
def log(
    context: typer.Context,
    name: Name,
    description: DescriptionFile = None,
    fields: Fields = None,
    as_json: Json = False,
) -> None:
    """List a ref's versions, newest first, here and in the mirrors.

    \b
    Example:
      casstore log corpus/latest
    """
    store, described = open_store(context), description_from(description, fields)
    if not print_log(store._resolver.repositories, name, described, as_json):
        store.history(*selecting.own_ref(store, name, described))  # it says what became of the ref


def print_log(repositories: Sequence[Repository], text: str, described: Any, as_json: bool) -> bool:
    """Print the versions of each ref that a text may mean, and say whether there are any."""
    name, _, prefix = text.partition("@")
    frozen = casstore.describe(described)
    prefix, rows = frozen.key if frozen else prefix.lower(), []
    refs: dict[str, Ref] = {}
    with storage_errors(f"read the history of {check_ref_name(name)}"):
        for each in repositories:
            pinned = (unpinned(pin).ref for pin in each.versions(name + RefKind.PIN.value))
            refs |= {ref.key: ref for ref in (*pinned, *each.refs(name, exact=True))}
        chosen = [ref for ref in refs.values() if ref.key.startswith(prefix)]
        chosen.sort(key=lambda ref: -ref.created)
        for ref in chosen:
            rows.append([(v, each) for each in repositories for v in log_of(each, name, ref.key)])
    if not any(rows):
        if advice := glob_advice(text):
            raise Miss(f"there is no ref {text}", advice=advice.replace("write", "use `ls` with"))
        return False
    if as_json:
        emit(
            [
                {
                    **ref_fields(version.ref),
                    "current": version.is_current,
                    "pruned": version.ref.damage == "pruned",
                    "location": repository.location,
                    "provenance": shown_json(Provenance.parse(version.attestation.provenance)),
                }
                for versions in rows
                for version, repository in versions
            ]
        )
        return True
    for ref, apart, versions in zip(chosen, told_apart(chosen), rows, strict=True):
        if len(chosen) > 1:
            say(f"{ref}  {', '.join(apart)}".rstrip())
        lines = []
        for (version, attestation, is_current), repository in versions:
            notes = ["current"] * is_current + ["pinned"] * version.pinned
            notes += ["pruned"] * (version.damage == "pruned")
            if (made := Provenance.parse(attestation.provenance)) and sys.stdout.isatty():
                notes.append(f"by {made.user}@{made.host}")
            notes += [f"in {repository.location}"] * (repository is not repositories[0])
            when = format_time(version.created)
            lines.append((version.id[:12], format_size(version.size), when, ", ".join(notes)))
        table(lines, "<><<")
    return True


@app.command()
def lineage(
    context: typer.Context,
    name: Readable,
    description: DescriptionFile = None,
    fields: Fields = None,
    where: Conditions = None,
    reverse: Annotated[
        bool, typer.Option("--reverse", help="Draw what was built from it instead.")
    ] = False,
    dot: Annotated[bool, typer.Option("--dot", help="Print it for Graphviz.")] = False,
    as_json: Json = False,
) -> None:
    """Draw the artifacts that one was built from, with their arguments.

    \b
    Example:
      casstore lineage corpus --reverse
    """
    if dot and as_json:
        raise casstore.InvalidInput("give --dot or --json, not both")
    store, described = open_store(context), description_from(description, fields)
    with working():
        root = selecting.artifact(store, name, described, where).lineage(reverse=reverse)
    if not (dot or as_json):
        drawn = root.drawn(terminal_width())
        if not sys.stdout.encoding.lower().startswith("utf"):
            drawn = drawn.translate(str.maketrans("├└│─", "|`|-"))
        return say(*drawn.split("\n"))
    nodes = {_identity(node): node for node in root.walk() if not node.repeated}
    numbers = {identity: number for number, identity in enumerate(nodes)}
    pairs = [(numbers[at], numbers[_identity(b)]) for at, n in nodes.items() for b in n.branches]
    edges = [pair if reverse else pair[::-1] for pair in pairs]
    if dot:
        return say(*_dot(nodes.values(), edges))
    kept = ("name", "key", "id", "location", "arguments")
    listed = [
        {name: getattr(node, name) for name in kept}
        | {"current": node.is_current, "provenance": shown_json(node.provenance)}
        for node in nodes.values()
    ]
    emit({"nodes": listed, "edges": [{"from": source, "to": built} for source, built in edges]})


def _identity(node: Lineage) -> tuple[str, str, str]:
    return node.name, node.key, node.id


def _dot(nodes: Iterable[Lineage], edges: Iterable[tuple[int, ...]]) -> Iterable[str]:
    yield "digraph lineage {"
    for number, node in enumerate(nodes):
        lines = [node.label, *filled(list(node.arguments), 40, 4), node.id[:12]]
        text = json.dumps("\n".join(lines), ensure_ascii=False)
        yield f"  {number} [shape=box, label={text}];"
    yield from (f"  {source} -> {built};" for source, built in edges)
    yield "}"
