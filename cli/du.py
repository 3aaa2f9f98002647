"""`du` shows how many bytes each name needs."""

import sys

import typer

from casstore import NameUsage, Usage
from casstore.model.units import count, format_duration, format_size

from .context import Json, Prefix, commands, open_store
from .output import emit, say, table

app = commands()

_WIDTH = 24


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
