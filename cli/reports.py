"""These functions print the reports of gc, prune and verify."""

from collections.abc import Sequence

import typer

from casstore import GcReport, VerifyReport
from casstore.model.records import RefKind, owner_of
from casstore.model.refs import label
from casstore.model.reports import Evicted
from casstore.model.units import count, format_duration, format_size

from .output import emit, say, warn

_CORRUPT = 5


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
