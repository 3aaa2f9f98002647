"""`show` and `diff` describe artifacts."""

import json
import math
from contextlib import suppress
from typing import Annotated, Any

import typer

import casstore
from casstore import Artifact, Provenance, Signature
from casstore.model.calls import CallDescription
from casstore.model.difference import render
from casstore.model.display import outline, summary
from casstore.model.fields import assignments
from casstore.model.manifest import NO_OBJECT
from casstore.model.units import count, first_few, format_duration, format_size, format_time

from . import selecting
from .context import Conditions, Json, commands, open_store
from .ls import warn_of_hidden
from .output import artifact_fields, emit, labelled, say, shown_json, table
from .selecting import DescriptionFile, Fields, Readable, description_from

app = commands()

_OUTPUTS = ".effects/"  # the members that hold them, which are shown by their paths instead


@app.command()
def show(
    context: typer.Context,
    name: Readable,
    description: DescriptionFile = None,
    fields: Fields = None,
    where: Conditions = None,
    as_json: Json = False,
) -> None:
    """Print an artifact's description, provenance and members, with dtypes and shapes.

    Of a cached call it lists what it depends on and its outputs, and of a map its items.

    \b
    Example:
      casstore show gpt/index -d seq_len=2048
      casstore show train --where threshold=0.7
    """
    store = open_store(context)
    artifact = selecting.artifact(store, name, description_from(description, fields), where)
    manifest, text = artifact.manifest, _text(artifact)
    made, signature = artifact.provenance, _signature_of(artifact)
    if artifact.name:
        warn_of_hidden(store, artifact.name, artifact.key)
    result, parsed = outline(manifest.result), CallDescription.parse(text)
    call = None
    if parsed:
        from .calls import Call

        call = Call(artifact, parsed)
    if as_json:
        members = [
            {
                **e.attributes,
                "name": e.name,
                "kind": e.kind,
                "size": e.size,
                "id": None if e.id == NO_OBJECT else e.id,
            }
            for e in manifest.entries.values()
        ]
        described = json.loads(text, object_hook=_plain_floats)
        head = artifact_fields(artifact)
        body = {"description": described, "meta": artifact.meta, "members": members}
        body |= {"provenance": shown_json(made), "signature": signature}
        body |= call.as_json() if call else {}
        return emit({**head, **body, **({} if result is None else {"result": result})})
    entries = [e for e in manifest.entries.values() if not (call and e.name.startswith(_OUTPUTS))]
    parts = count(len(manifest.members), "member")
    if call and call.is_map:
        parts = count(call.items, "item")
    facts: dict[str, str | list[str] | None] = {
        "name": artifact.name,
        "key": artifact.key if text != "null" else None,
        "description": render(text) if text != "null" and not call else None,
        "arguments": assignments(text) if call else None,
        "id": artifact.id,
        "size": f"{format_size(manifest.size)} in {parts}",
        "meta": json.dumps(artifact.meta, ensure_ascii=False) if artifact.meta != {} else None,
        "result": None if result is None else json.dumps(result, ensure_ascii=False),
        **(_facts_of(made) if made else {}),
        "signed": _signed(signature) if signature else None,
    }
    if call:  # those that it depends on follow
        facts |= {"libraries": None, "outputs": call.outputs, "unseen": "; ".join(call.unseen)}
    labelled(facts)
    if call and (dependencies := call.dependencies()):
        say("", "depends on")
        labelled({f"  {heading}": each for heading, each in dependencies.items()})
    say("")
    if call and call.is_map:
        return call.print_items()
    table([(e.name, format_size(e.size), summary(e)) for e in entries], "<><")


def _facts_of(made: Provenance) -> dict[str, str | None]:
    when = f" at {format_time(made.time)}" if made.time else ""
    took = "" if made.seconds is None else f", in {format_duration(made.seconds)}"
    libraries = [f"{name} {version}" for name, version in made.libraries.items()]
    return {
        "made by": f"{made.user} on {made.host}{when}, with {made.how}{took}",
        "function": made.function,
        "command": made.command,
        "commit": made.commit and made.commit + " (dirty)" * bool(made.dirty),
        "inputs": first_few(list(made.inputs), 5) or None,
        "built from": first_few(list(map(str, made.parents)), 5) or None,
        "libraries": first_few(libraries, 12) or None,
    }


def _signed(signature: Signature) -> str:
    if not signature.fingerprint:
        return "with a signature that does not match"
    return f"by {signature.signer or 'a key that no trust setting allows'}, {signature.fingerprint}"


def _signature_of(artifact: Artifact) -> Signature | None:
    with suppress(casstore.Unsupported):  # without the extra, it cannot be checked
        return artifact.signature
    return None


@app.command()
def diff(
    context: typer.Context,
    old: Annotated[str, typer.Argument(metavar="A", help="A ref or an artifact id.")],
    new: Annotated[str, typer.Argument(metavar="B", help="Another.")],
    as_json: Json = False,
) -> None:
    """Compare two artifacts' members, descriptions and meta.

    \b
    Example:
      casstore diff gpt/index@3fa9 gpt/index@81c0
    """
    store = open_store(context)
    a, b = selecting.artifact(store, old), selecting.artifact(store, new)
    before, after = a.manifest.entries, b.manifest.entries
    names = sorted(a.manifest.differing(b.manifest))
    described = a.name is not None and b.name is not None
    found = {
        "added": [name for name in names if name not in before],
        "removed": [name for name in names if name not in after],
        "changed": [name for name in names if name in before and name in after],
        "description": casstore.differences(a.description, b.description) if described else [],
        "meta": casstore.differences(a.meta, b.meta),
        "result": casstore.differences(*({"result": outline(x.manifest.result)} for x in (a, b))),
    }
    if as_json:
        return emit({"a": a.id, "b": b.id, **found})
    say(*found["description"], *(f"meta.{line}" for line in found["meta"]), *found["result"])
    for name in names:
        sides = [
            f"{summary(s[name])}, {format_size(s[name].size)}" for s in (before, after) if name in s
        ]
        sign = "+" if name not in before else "-" if name not in after else "~"
        say(f"{sign} {name}  ({' → '.join(dict.fromkeys(sides))})")
    if a.id == b.id:
        say("the content is the same")


def _text(artifact: Artifact) -> str:
    described = casstore.describe(artifact.description)
    return described.text if described else "null"


def _plain_floats(node: dict[str, Any]) -> Any:
    is_finite = list(node) == ["$float"] and math.isfinite(float(node["$float"]))
    return float(node["$float"]) if is_finite else node
