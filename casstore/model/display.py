"""How artifacts and reports look in a notebook, and how a result's tree reads in any listing."""

import dataclasses
from collections.abc import Iterable, Sequence
from contextlib import suppress
from html import escape
from typing import Any

from .difference import render
from .manifest import Entry, Manifest
from .refs import NO_DESCRIPTION, Address
from .units import format_size

_ROWS = 20


def summary(entry: Entry) -> str:
    """Say what a member is, in a few words."""
    attributes = entry.attributes
    if isinstance(shape := attributes.get("shape"), list) and "dtype" in attributes:
        import numpy as np

        dtype = attributes.get("torch") or attributes["dtype"]
        with suppress(TypeError, ValueError, SyntaxError):
            dtype = np.dtype(dtype)
        return f"{entry.kind} {dtype} {tuple(shape)}"
    if "rows" in attributes:
        return f"{entry.kind}, {attributes['rows']} rows"
    if "type" in attributes:
        return f"{entry.kind}, {attributes['type']}"
    if "target" in attributes:
        return f"link to {attributes['target']}"
    return f"{entry.kind}, executable" if attributes.get("executable") else entry.kind


def outline(node: Any) -> Any:
    """Return a result's tree as JSON for people, with `<name>` in the place of each member."""
    match node:
        case ["member" | "scalar", name]:
            return f"<{name}>"
        case ["list" | "tuple", list(items)]:
            return [outline(item) for item in items]
        case ["dict", list(pairs)] | ["record", _, list(pairs)]:
            named = [pair for pair in pairs if isinstance(pair, list) and len(pair) == 2]
            return {str(outline(key)): outline(item) for key, item in named}
        case ["enum", name, choice]:
            return f"{name}.{choice}"
        case ["form", str(name), list(parts)]:
            return f"{name.partition('.')[2]}({', '.join(str(outline(each)) for each in parts)})"
    return node


def artifact_html(title: str, address: Address | None, manifest: Manifest) -> str:
    facts = {
        "description": address and address.text != NO_DESCRIPTION and render(address.text),
        "meta": manifest.meta,
        "result": outline(manifest.result),
    }
    entries = list(manifest.entries.values())
    rows = [(each.name, format_size(each.size), summary(each)) for each in entries[:_ROWS]]
    return (
        f"<b>{escape(title.strip('<>'))}</b>"
        + _table([], [(name, _cell(fact)) for name, fact in facts.items() if fact], 0)
        + _table(["member", "size", "kind"], [map(_cell, row) for row in rows], len(entries))
    )


def report_html(report: Any) -> str:
    rows = [(name, _field(name, value)) for name, value in vars(report).items()]
    return f"<b>{type(report).__name__}</b>{_table([], rows, 0)}"


def _field(name: str, value: Any) -> str:
    if name == "size" or name.endswith("_bytes"):
        return format_size(value)
    if not isinstance(value, list):
        return _cell(value)
    if not value or not dataclasses.is_dataclass(value[0]):
        return _table([], [[_cell(each)] for each in value[:_ROWS]], len(value)) or "none"
    rows = [[_field(*pair) for pair in vars(each).items()] for each in value[:_ROWS]]
    return _table(list(vars(value[0])), rows, len(value))


def _cell(value: object) -> str:
    return escape(f"{value!s:.400}")


def _table(heads: list[str], rows: Sequence[Iterable[str]], total: int) -> str:
    """The cells are HTML already. `total` counts the rows that were left out too."""
    lines = ["".join(f"<th>{head}</th>" for head in heads)] if heads else []
    lines += ["".join(f'<td style="text-align:left">{cell}</td>' for cell in row) for row in rows]
    if total > len(rows):
        lines.append(f"<td>and {total - len(rows):,} more</td>")
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>" if rows else ""
