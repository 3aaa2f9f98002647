"""Results go to stdout and errors to stderr, always as plain text: no name can steer a terminal."""

import json
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, NoReturn

import casstore
from casstore import Ref
from casstore.model.units import filled, printable

_LINES = 12  # of one list, on a terminal


def safe(text: object) -> str:
    """Spell out control characters, direction marks and whatever the terminal cannot encode."""
    plain = printable(str(text))
    if plain.isascii():
        return plain
    encoding = sys.stdout.encoding or "ascii"
    return plain.encode(encoding, "backslashreplace").decode(encoding)


def say(*lines: object) -> None:
    for line in lines:
        print(safe(line))


def say_path(path: os.PathLike[str]) -> None:
    """Print a path: as its exact bytes for a script, and as safe text for a terminal."""
    if sys.stdout.isatty():
        say(path)
    else:
        sys.stdout.buffer.write(os.fsencode(path) + b"\n")


def warn(message: str) -> None:
    print("casstore: " + "\n".join(map(safe, message.split("\n"))), file=sys.stderr)


def fail(message: str, code: int) -> NoReturn:
    warn(message)
    sys.exit(code)


def emit(value: Any) -> None:
    print(json.dumps(value, indent=2, default=asdict))


def table(rows: Iterable[Sequence[object]], align: str) -> None:
    """Print rows in columns. `align` has `<` or `>` for each column."""
    cells = [[safe(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(f"{c:{a}{w}}" for c, a, w in zip(row, align, widths, strict=True)).rstrip())


def terminal_width() -> int | None:
    """Return None for a pipe or a file, whose lines are neither wrapped nor cut."""
    if not sys.stdout.isatty():
        return None
    return os.get_terminal_size(sys.stdout.fileno()).columns or 100


def labelled(rows: Mapping[str, str | list[str] | None]) -> None:
    """Print texts and lists beside their labels. On a terminal, they wrap in their column."""
    import textwrap

    shown = {label: each for label, each in rows.items() if each}
    indent, width = max(map(len, shown), default=0) + 2, terminal_width()
    room = max(20, width - indent) if width else sys.maxsize
    for label, each in shown.items():
        if isinstance(each, list):
            lines = filled(list(map(safe, each)), room, _LINES)
        elif width:
            lines = textwrap.wrap(safe(each), room, break_long_words=False, break_on_hyphens=False)
        else:
            lines = [safe(each)]
        for at, line in enumerate(lines):
            print(f"{'' if at else label:{indent}}{line}")


def artifact_fields(artifact: "casstore.Artifact") -> dict[str, Any]:
    size = artifact.manifest.size
    return {"name": artifact.name, "key": artifact.key, "id": artifact.id, "size": size}


def print_id(artifact: "casstore.Artifact", as_json: bool) -> None:
    emit(artifact_fields(artifact)) if as_json else say(artifact.id)


def ref_fields(ref: Ref) -> dict[str, Any]:
    names = ("name", "key", "id", "size", "created", "used", "pinned")
    return {name: getattr(ref, name) for name in names}


def shown_json(provenance: "casstore.Provenance | None") -> dict[str, Any] | None:
    if provenance is None:
        return None
    return {**vars(provenance), "parents": [each._asdict() for each in provenance.parents]}
