"""A lock file lists what a run used: a line of JSON for each ref, sorted, so git merges it well.

While a run lasts, a long file also has *appended* lines, which start with a space. Each adds one
entry, and may name those that it replaces. One that lacks its newline was never acknowledged.
"""

import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from ..config.documents import read_lines
from ..errors import InvalidInput, Unsupported
from ..model.ids import Key, ObjectId, is_id
from ..model.names import check_ref_name
from ..model.refs import label

_HEADER = {"casstore": "lock", "format": 1}


class Locked(NamedTuple):
    """One entry of a lock file."""

    name: str
    about: str
    """This shows the description or the arguments, to people only."""
    id: ObjectId
    key: Key
    call: str = ""
    """For a cached call or a map, this is the hash of its arguments, which no edit changes."""
    batch: str = ""
    """For an item of a map, this is the name, key and id of the batch that holds it."""
    failed: str = ""
    """For a map, this has the positions of the items that failed, with spaces between them."""

    def __str__(self) -> str:
        return label(self.name, self.key)

    @property
    def slot(self) -> tuple[str, str]:
        """Lines with one slot answer the same look-up."""
        return self.name, self.call or self.key

    @property
    def stored(self) -> tuple[str, Key, ObjectId]:
        """This is the name, key and id of the version that must be kept for this line."""
        if not self.batch:
            return self.name, self.key, self.id
        name, key, id = self.batch.rsplit(" ", 2)
        return name, Key(key), ObjectId(id)


def text_of(entries: Iterable[Locked]) -> str:
    fields = map(_fields_of, sorted(set(entries)))
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in (_HEADER, *fields))


def appended_line(entry: Locked, replaced: Iterable[Locked]) -> bytes:
    """Return a line like no other, so a file that still has it has not been rewritten."""
    more = {"replaces": list(map(_fields_of, replaced)), "token": os.urandom(8).hex()}
    return f" {json.dumps(_fields_of(entry) | more)}\n".encode()


def is_appended(line: str) -> bool:
    return line.startswith(" {")


def _fields_of(entry: Locked) -> dict[str, object]:
    return {name: value for name, value in entry._asdict().items() if value}


def read(path: str) -> list[Locked]:
    """Read a lock file. An empty one lists nothing."""
    texts, entries = read_lines(path), dict[Locked, None]()
    lines = [(number, line) for number, line in enumerate(texts, 1) if line.strip()]
    for number, line in lines:
        fields = parsed(line)
        if isinstance(fields, dict) and fields.get("casstore") == "lock":
            if fields.get("format") != _HEADER["format"]:
                raise Unsupported(f"{path} has a newer format", advice="upgrade casstore")
        elif number == lines[0][0] and not line.startswith("<<<<<<<"):
            raise InvalidInput(f"{path} is not a lock file", advice="name one that `record` wrote")
        elif not apply(fields, entries) and not (number == len(texts) and is_appended(line)):
            is_merge = line.startswith(("<<<<<<<", "=======", ">>>>>>>"))
            raise InvalidInput(
                f"line {number} of {path} is " + ("a merge conflict" if is_merge else "malformed"),
                advice="correct it, or record the run again",
            )
    return list(entries)


def parsed(line: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(line)
    return None


def apply(fields: object, entries: dict[Locked, None]) -> bool:
    """Change an ordered set of entries as a parsed line says, unless that is malformed."""
    replaced = fields.get("replaces", []) if isinstance(fields, dict) else None
    if not isinstance(replaced, list) or not (entry := _entry(fields)):
        return False
    for old in filter(None, map(_entry, replaced)):
        entries.pop(old, None)
    entries[entry] = None
    return True


def _entry(fields: object) -> Locked | None:
    if isinstance(fields, dict):
        entry = Locked._make(fields.get(name, "") for name in Locked._fields)
        if all(isinstance(each, str) for each in entry) and re.fullmatch("[0-9 ]*", entry.failed):
            with suppress(ValueError):
                for name, key, id in ((entry.name, entry.key, entry.id), entry.stored):
                    if not (check_ref_name(name) and is_id(key) and is_id(id)):
                        return None
                return entry
    return None
