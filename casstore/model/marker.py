"""The marker: the file at the top of every store and mirror that names its kind and format."""

import json

from ..errors import Corrupt, Unsupported

MARKER = "casstore.json"
FORMAT = 1
FEATURES: frozenset[str] = frozenset()
"""The required features that this version understands."""

STORE, MIRROR = "store", "mirror"


def marker_for(kind: str) -> bytes:
    return json.dumps({"casstore": kind, "format": FORMAT, "requires": []}).encode() + b"\n"


def check_format(fields: object, where: str) -> str:
    """Return the kind that a marker names, or refuse a format that we might misread."""
    if not isinstance(fields, dict) or not isinstance(fields.get("requires"), list):
        raise Corrupt(f"{where} does not say which format it has", advice="restore it from a copy")
    if fields.get("format") != FORMAT or fields.get("casstore") not in (STORE, MIRROR):
        raise Unsupported(
            f"{where} has format {fields.get('format')!r:.20} and this casstore reads format "
            f"{FORMAT}",
            advice="upgrade casstore",
        )
    if unknown := set(map(str, fields["requires"])) - FEATURES:
        raise Unsupported(f"{where} requires {sorted(unknown)!r:.200}", advice="upgrade casstore")
    return str(fields["casstore"])
