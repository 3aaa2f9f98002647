"""`rm` removes refs from the store, and shares its options with `mirror rm`."""

import time
from collections.abc import Callable, Iterable, Sequence
from glob import escape
from typing import Annotated, Any

import typer

from casstore import Description, InvalidInput, Miss, Ref
from casstore.core.describe import freeze
from casstore.model.names import Glob, check_ref_name
from casstore.model.records import pins_of
from casstore.model.units import count, format_size, parse_age

from . import selecting
from .context import Conditions, DryRun, Json, Pattern, commands, open_store, require_unit
from .output import emit, ref_fields, say
from .selecting import DescriptionFile, Fields, MaybeName, description_from, glob_advice
from .where import Where

app = commands()

Every = Annotated[
    bool, typer.Option("--all", help="Every ref of that name, whatever its description.")
]
OlderThan = Annotated[
    str | None, typer.Option(metavar="AGE", help="Only refs that have not been used for this long.")
]


@app.command()
def rm(
    context: typer.Context,
    name: MaybeName = None,
    description: DescriptionFile = None,
    fields: Fields = None,
    every: Every = False,
    pattern: Pattern = None,
    where: Conditions = None,
    older_than: OlderThan = None,
    dry_run: DryRun = False,
    as_json: Json = False,
) -> None:
    """Remove refs and their history. `gc` then frees the bytes of what is not pinned.

    --glob, --where and an age spare a ref that has a pinned version.

    \b
    Example:
      casstore rm gpt/index@3fa9 && casstore gc
      casstore rm train --where cfg.lr=0.1
      casstore rm --glob 'scratch/*' --older-than 30d --dry-run
    """
    store, described = open_store(context), description_from(description, fields)
    if (sweep := sweep_of(name, described, every, pattern, older_than, where)) is not None:
        glob, before = Glob(sweep), time.time() - parse_age(older_than or 0)
        found: Iterable[Ref] = (it for it in store.iter_refs(glob.prefix) if glob.matches(it.name))
        if where:
            chosen_by = Where(where, store._resolver.alone())
            if not (found := list(chosen_by.among(found))):
                raise chosen_by.why_none(name or sweep)
        refs = [
            ref
            for ref in found
            if not ref.pinned and (not older_than or ref.used <= before)
            if not any(store.iter_refs(pins_of(ref.name, ref.key)))
        ]
    else:
        refs = named(store.iter_refs, str(name), described, every)
    if not refs and sweep is None:
        chosen = selecting.own_ref(store, str(name), described)
        raise Miss(f"there is no ref {name} to remove: {store.explain(*chosen).reason}")
    if not dry_run:
        with store.transaction() as transaction:
            for ref in refs:
                transaction.remove(ref.name, Description(ref.text))
    report(refs, name, sweep, older_than, dry_run, as_json)


def sweep_of(
    name: str | None,
    described: Any,
    every: bool,
    pattern: str | None,
    older_than: str | None,
    where: list[str] | None = None,
) -> str | None:
    """Return the pattern of the names to go through, or None if the user has named the refs."""
    require_unit("--older-than", older_than)
    if name is not None and pattern is not None:
        raise InvalidInput("give a name or --glob, not both")
    if name is None and pattern is None and not older_than:
        raise InvalidInput("say what to remove", advice="give a name, --glob or --older-than")
    is_sweep = pattern is not None or bool(older_than or where)
    if (every or is_sweep) and (described is not None or "@" in (name or "")):
        flag = "--all" if every else "--where" if where else "--glob or --older-than"
        raise InvalidInput(f"{flag} takes a bare name", advice="drop it, or the key or description")
    if not is_sweep:
        return None
    return escape(check_ref_name(name)) if name is not None else "*" if pattern is None else pattern


def named(refs: Callable[..., Iterable[Ref]], text: str, described: Any, every: bool) -> list[Ref]:
    listed = list(refs(check_ref_name(text.partition("@")[0]), exact=True))
    if not listed and (advice := glob_advice(text)):
        raise Miss(f"there is no ref {text}", advice=advice)
    if every or not (chosen := selecting.choose(text, described, lambda _: listed)):
        return listed if every else []
    keys = {each.key for each in freeze(chosen.description).addresses(chosen.name)}
    return [ref for ref in listed if ref.key in keys]


def report(
    refs: Sequence[Ref],
    name: str | None,
    sweep: str | None,
    older_than: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    if sweep is not None and not refs and not older_than:
        raise Miss(f"no ref matches {sweep}, unless it is pinned")
    if as_json:
        named = name and name.partition("@")[0]
        listed = [ref_fields(ref) for ref in refs]
        emit({"name": named, "removed": len(refs), "dry_run": dry_run, "refs": listed})
    elif dry_run or sweep is not None:
        verb = "would remove" if dry_run else "removed"
        say(*(f"{verb} {ref}, {format_size(ref.size)}" for ref in refs))
        say(f"{verb} {count(len(refs), 'ref')}")
