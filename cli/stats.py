"""`stats` shows what the cache has saved."""

import typer

from casstore.model.units import format_duration, format_size

from .context import Json, Prefix, commands, open_store
from .output import emit, say, table, terminal_width

app = commands()

_HEAD = ("name", "hits", "builds", "saved", "size", "usual reason for a build")
_NARROWEST = 20  # columns for a reason


@app.command()
def stats(context: typer.Context, prefix: Prefix = "", as_json: Json = False) -> None:
    """Show each name's hits and builds, the time that it has saved, and why it is built.

    \b
    Example:
      casstore stats gpt/
    """
    found = open_store(context).stats(prefix)
    if as_json:
        return emit(found)
    if not found:
        return say(f"no call{f' under {prefix}' * bool(prefix)} has been counted in this store")
    rows = [_HEAD] + [
        (
            each.name,
            f"{each.hits:,}",
            f"{each.builds:,}",
            _signed(each.seconds_saved),
            format_size(each.size),
            each.reason,
        )
        for each in found
    ]
    if width := terminal_width():
        taken = sum(max(map(len, column)) + 2 for column in list(zip(*rows, strict=True))[:-1])
        room = max(_NARROWEST, width - taken)
        rows = [(*row[:5], _cut(row[5], room)) for row in rows]
    table(rows, "<>>>><")
    say(f"{_signed(sum(each.seconds_saved for each in found))} saved in all")


def _signed(seconds: float) -> str:
    return "-" * (seconds <= -0.0005) + format_duration(abs(seconds))


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
