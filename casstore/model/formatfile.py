"""The format file, at the top of every store and mirror, names its kind and its format."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from ..errors import Corrupt, Unsupported

FORMAT_FILE = "casstore.json"
MAX_BYTES = 1 << 16
FORMAT = 1

STORE, MIRROR = "store", "mirror"

CHUNKS, PACKS = "chunks", "packs"
"""A mirror requires the first once its objects have recipes, and the second once it is packed."""


def format_line(kind: str, requires: Sequence[str] = ()) -> bytes:
    """Return all that this version writes in the format file of a store or a mirror."""
    fields = {"casstore": kind, "format": FORMAT, "requires": list(requires)}
    return json.dumps(fields).encode() + b"\n"


def check_format(fields: object, where: str) -> str:
    """Return the kind that a format file names, or refuse a format that we might misread."""
    unclear = Corrupt(f"{where} does not say which format it has", advice="restore it from a copy")
    if not isinstance(fields, dict) or not isinstance(fields.get("requires"), list):
        raise unclear
    if fields.get("format", FORMAT) != FORMAT:
        raise Unsupported(
            f"{where} has format {fields['format']!r:.20} and this casstore reads format {FORMAT}",
            advice="upgrade casstore",
        )
    known = set() if fields.get("casstore") == STORE else {CHUNKS, PACKS}
    if unknown := set(map(str, fields["requires"])) - known:
        raise Unsupported(f"{where} requires {sorted(unknown)!r:.200}", advice="upgrade casstore")
    if "format" not in fields or fields.get("casstore") not in (STORE, MIRROR):
        raise unclear
    return str(fields["casstore"])


def kind_in(data: bytes, where: str) -> str | None:
    """Return the kind that a format file names, or None if the file is cut or garbled.

    Remains that point to another format are refused, as the whole file would have been.
    """
    fields = None
    with suppress(ValueError, RecursionError):
        fields = json.loads(data)
    with suppress(Corrupt):
        return check_format(fields, where)
    ours = format_line(MIRROR, [CHUNKS, PACKS]), format_line(MIRROR, [CHUNKS])
    is_cut = any(line.startswith(data) for line in ours)
    unknown = (
        rb'"format": *(?!%d\b)\d|"requires": *\[(?: *"(?:chunks|packs)",)* *"(?!chunks"|packs")'
    )
    if not is_cut and re.search(unknown % FORMAT, data):
        raise Unsupported(
            f"{where} is damaged, and names a newer format", advice="upgrade casstore"
        )
    return None
