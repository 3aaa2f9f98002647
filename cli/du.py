"""`du` shows how many bytes each name needs."""

import sys

import typer

from casstore.model.units import count, format_size

from .context import Json, Prefix, commands, open_store
from .output import emit, say, table

app = commands()

_WIDTH = 24


@app.command()
def du(context: typer.Context, prefix: Prefix = "", as_json: Json = False) -> None:
    """Show the bytes under each name. Content that names share counts for each.

    \b
    Example:
      casstore du gpt/
    """
    usage = open_store(context).usage(prefix)
    if as_json:
        return emit(usage)
    full, empty = "█░" if sys.stdout.encoding.lower().startswith("utf") else "#."

    def bar(size: int) -> str:
        filled = min(_WIDTH, -(-size * _WIDTH // max(usage.total_bytes, 1)))
        return full * filled + empty * (_WIDTH - filled)

    rows = [
        (format_size(n.size), bar(n.size), f"{n.name} ({count(n.refs, 'ref')})")
        for n in usage.names
    ]
    if (rest := usage.total_bytes - usage.referenced_bytes) > 0:
        what = ("other names, " if prefix else "") + "history, downloads and garbage"
        rows.append((format_size(rest), bar(rest), f"({what})"))
    table(rows, "><<")
    total, free = format_size(usage.total_bytes), format_size(usage.free_bytes)
    say(f"{total} in all, {free} free on the disk")
