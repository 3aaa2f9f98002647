"""`gc`, `verify` and `doctor` look after a store."""

import os
from typing import Annotated

import typer

import casstore
from casstore.config.locations import location
from casstore.model.reports import DoctorReport, Finding

from .context import DryRun, Json, commands, open_store, require_unit
from .output import emit, table
from .progress import working
from .reports import print_freed, print_verified

app = commands()


@app.command()
def gc(
    context: typer.Context,
    dry_run: DryRun = False,
    max_size: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Evict least recently used refs until the rest fit."),
    ] = None,
    older_than: Annotated[
        str | None, typer.Option(metavar="AGE", help="Evict refs unused for this long.")
    ] = None,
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
            dry_run=dry_run, max_size=max_size, older_than=older_than, keep_history=keep_history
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
