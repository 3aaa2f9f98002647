"""`du`, `gc`, `verify` and `doctor` look after a store. `mirror` prints the same reports."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import casstore
from casstore import GcReport, NameUsage, Usage, VerifyReport
from casstore.config.locations import location
from casstore.model.records import RefKind, owner_of
from casstore.model.refs import label
from casstore.model.reports import DoctorReport, Evicted, Finding
from casstore.model.units import count, format_duration, format_size

from .context import DryRun, Json, Prefix, commands, open_store, require_unit
from .output import emit, say, table, warn
from .progress import working

app = commands()

_CORRUPT = 5
_WIDTH = 24


@app.command()
def gc(
    context: typer.Context,
    dry_run: DryRun = False,
    max_size: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE", help="Evict the refs least worth keeping, until the rest fit."
        ),
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Evict refs unused for this long.")
    ] = None,
    older_code: Annotated[
        bool, typer.Option("--older-code", help="Evict results that newer code has replaced.")
    ] = False,
    keep_history: Annotated[
        str, typer.Option(metavar="AGE", help="Keep overwritten versions this long.")
    ] = "7d",
    as_json: Json = False,
) -> None:
    """Free what nothing needs. Safe beside running jobs.

    \b
    Example:
      casstore gc --max-size 50G --older-than 30d --dry-run
    """
    require_unit("--older-than", older_than)
    require_unit("--keep-history", keep_history)
    with working():
        report = open_store(context).gc(
            dry_run=dry_run,
            max_size=max_size,
            older_than=older_than,
            keep_history=keep_history,
            older_code=older_code,
        )
    print_freed(report, as_json)


@app.command()
def verify(
    context: typer.Context,
    repair: Annotated[
        bool,
        typer.Option("--repair", help="Quarantine damage, mend modes and rebuild the ref table."),
    ] = False,
    as_json: Json = False,
) -> None:
    """Rehash every object, and check every ref. Exits with 5 on damage.

    \b
    Example:
      casstore verify --repair
    """
    root = context.obj.store or os.environ.get("CASSTORE_DIR")
    if root and not os.path.exists(location(root)):
        raise casstore.InvalidInput(f"there is no store in {root}", advice="check the path")
    with working():
        report = open_store(context).verify(repair=repair)
    print_verified(report, as_json, repaired=repair)


@app.command()
def doctor(context: typer.Context, as_json: Json = False) -> None:
    """Check the filesystem, locks, permissions, space, leftovers and mirrors.

    \b
    Example:
      casstore --mirror /shared/caches doctor
    """
    try:
        report = open_store(context).doctor()
    except casstore.Error as error:
        report = DoctorReport(False, [Finding("store", False, error.reason, error.advice)])
    if as_json:
        emit(report)
    else:
        rows = []
        for finding in report.findings:
            rows.append(("ok" if finding.ok else "PROBLEM", finding.check, finding.detail))
            if finding.fix:
                rows.append(("", "", f"fix: {finding.fix}"))
        table(rows, "<<<")
    if not report.ok:
        raise typer.Exit(1)


def print_freed(report: GcReport, as_json: bool) -> None:
    if as_json:
        return emit(report)
    evicted, dropped, freed = (
        ("would evict", "would drop", "would free")
        if report.dry_run
        else ("evicted", "dropped", "freed")
    )
    for (what, why), refs in _by_line(report.evicted).items():
        seconds = [ref.seconds for ref in refs if ref.seconds is not None]
        cost = f" ({format_duration(sum(seconds))} to rebuild)" if seconds else ""
        say(f"{evicted} {what}, {format_size(sum(ref.size for ref in refs))}: {why}{cost}")
    if report.dropped_versions:
        say(f"{dropped} {count(report.dropped_versions, 'earlier version')}")
    for part in report.freed:
        files = count(part.files, "file")
        say(f"{format_size(part.size):>10}  {part.why} ({files} of {part.owner})")
    total = f"{freed} {format_size(report.freed_bytes)}; {format_size(report.kept_bytes)} is in use"
    waiting = report.condemned_bytes
    say(f"{total}; {format_size(waiting)} awaits the grace time" if waiting else total)
    for failure in report.failures:
        warn(failure)


def _by_line(evicted: Sequence[Evicted]) -> dict[tuple[str, str], list[Evicted]]:
    """Give each ref a line, and all the batches of one function's items one between them."""
    listed = {(ref.name, ref.key) for ref in evicted}
    lines: dict[tuple[str, str], list[Evicted]] = {}
    for ref in evicted:
        if RefKind.of(ref.name) is RefKind.BATCH and (owner_of(ref.name), ref.key) in listed:
            continue  # it is the copy of a map that is listed itself
        what = (
            f"items of {owner_of(ref.name)}"
            if RefKind.of(ref.name) is RefKind.BATCH
            else label(ref.name, ref.key)
        )
        lines.setdefault((what, ref.why), []).append(ref)
    return lines


def print_verified(report: VerifyReport, as_json: bool, *, repaired: bool) -> None:
    if as_json:
        emit({**vars(report), "broken_refs": report.broken_refs})
    else:
        say(*(f"repaired {each}" if each.repaired else each for each in report.problems))
        say(*(f"ref {ref} awaits its rebuild" for ref in report.awaiting_rebuild))
        checked = f"{count(report.refs, 'ref')}, {count(report.objects, 'object')}, "
        checked += format_size(report.size)
        advice = "; run it again with --repair" if report.problems and not repaired else ""
        say(f"{'ok' if report.ok else 'DAMAGED'}: {checked}{advice}")
    if not report.ok:
        raise typer.Exit(_CORRUPT)


@app.command()
def du(context: typer.Context, prefix: Prefix = "", as_json: Json = False) -> None:
    """Show each name's bytes, and its time to rebuild. Content that names share counts for each.

    \b
    Example:
      casstore du gpt/
    """
    print_usage(
        open_store(context).usage(prefix), prefix, "history, downloads and garbage", as_json
    )


def print_usage(usage: Usage, prefix: str, others: str, as_json: bool) -> None:
    """`others` says what the bytes are that no ref needs."""
    if as_json:
        return emit(usage)
    full, empty = "█░" if sys.stdout.encoding.lower().startswith("utf") else "#."

    def bar(size: int) -> str:
        filled = min(_WIDTH, -(-size * _WIDTH // max(usage.total_bytes, usage.referenced_bytes, 1)))
        return full * filled + empty * (_WIDTH - filled)

    def about(each: NameUsage) -> str:
        cost = "" if each.seconds is None else f", {format_duration(each.seconds)} to rebuild"
        return f"{each.name} ({count(each.refs, 'ref')}{cost})"

    rows = [(format_size(each.size), bar(each.size), about(each)) for each in usage.names]
    if (rest := usage.total_bytes - usage.referenced_bytes) > 0:
        what = ("other names, " if prefix else "") + others
        rows.append((format_size(rest), bar(rest), f"({what})"))
    table(rows, "><<")
    free = f", {format_size(usage.free_bytes)} free on the disk" if usage.free_bytes else ""
    say(f"{format_size(usage.total_bytes or usage.referenced_bytes)} in all{free}")
