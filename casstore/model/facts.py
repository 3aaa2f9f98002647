"""How the facts in two descriptions of a cached call differ, in words.

A fact is named by a kind and a subject, as in `code helpers:clean`, `value :MIN_LEN` or `file
vocab.txt`. Its answer is a number, a version, a word, or `#` and a hash, which a function's label
or a count of files may precede.
"""

import re
from typing import Any

from .units import count

VERBS = ("was edited", "changed", "appeared", "is gone", "is now used", "is no longer used")
"""The changes that follow their subject without a colon."""

PREFIXES = ("global:", "env:", "library:", "file:", "output:", "unseen:")
"""How the entries of `ignore` begin that are not about arguments."""

TOO_FEW = "they are those of casstore 0.2.0, and too few to trust; accept() keeps that result"

_OF_CODE = {
    **dict.fromkeys(("code", "value", "items", "lazy", "class", "module", "import"), "{}"),
    "members": "a name in {}",
    "patches": "a patch to {}",
    "made": "the statement that makes {}",
    "touched": "a statement that changes {}",
    "setup": "what {} sets up in a library",
    "doc": "the docstring of {}",
    "hints": "an annotation of {}",
    "origin": "the origin of {}",
}


_OF_THE_WORLD = {
    "refreshed": "the last refresh of {}",
    "cwd": "the working folder",
    "today": "the date",
    "unset": "a library's variable",
    "envs": "a variable that matches {}",
    "random": "the state of {}'s generator",
    "ignored": "ignoring {}",
    "program": "the program {}",
    **dict.fromkeys(("ref", "refs"), "the ref {:.60}"),
}
_OF_LISTS = ("glob", "list", "fresh", "names", "matches", "remainder")
_OF_FILES = ("file", "time", "size", "mode", "exists", "link", "fetched", "many", "url", "program")


def take_facts(fields: dict[str, Any]) -> dict[str, str]:
    """Remove the facts from a cached call's description, and return them."""
    traced = fields.pop("@traced", None)
    parts = [
        fields.pop("@closure", None),
        fields.pop("@depends", None),
        isinstance(traced, dict) and traced.get("answers"),
    ]
    return {
        name: str(answer).partition(" ~")[0]
        for part in parts
        if isinstance(part, dict)
        for name, answer in part.items()
        if not name.startswith(("output ", "leaves ", "pickle "))  # effects cause no miss
    }


def changes(old: dict[str, str], new: dict[str, str]) -> list[tuple[str, str]]:
    """Return each subject and what became of it, edits first.

    Facts that come or go mostly follow from an edit, so they show only if nothing else does.
    """
    found = [
        _fact(name, old[name], new[name]) for name in old if name in new and old[name] != new[name]
    ]
    if not found:
        found = [
            (subject_of(name), "is now used" if name in new else "is no longer used")
            for name in sorted(old.keys() ^ new.keys())
        ]
    return sorted(dict.fromkeys(found), key=lambda each: each[1] != "was edited")


def subject_of(name: str) -> str:
    kind, _, subject = name.partition(" ")
    if kind in _OF_CODE and (found := re.fullmatch(r"([\w.-]*):(\S*) ?(\S*)", subject)):
        module, path, names = found.groups()
        last = path or (names.partition(",")[0] if kind in ("made", "touched") else "")
        return _OF_CODE[kind].format(".".join(filter(None, [module, last])) or "its module")
    if kind == "many":
        return f"what is in {subject.rsplit(' ', 2)[0].removeprefix('<project>/')}"
    if kind == "missing":
        return f"a file that it sought in {subject.rpartition('/')[0].removeprefix('<project>/')}/"
    if kind in ("ref", "refs"):
        subject = subject.removeprefix("@default/").removeprefix("@alone/")
        subject = subject.removesuffix("*").removesuffix("@") or "names"
    if kind == "remainder":
        subject = subject.rpartition("/ ")[0]
    subject = subject.partition(" ")[0] if kind in ("url", "revision") else subject
    subject = _OF_THE_WORLD.get(kind, "{}").format(subject)
    return re.sub(r"^(<project>/|depends\[\d+\]: )| \(\d+\)$", "", subject)


def _fact(name: str, old: str, new: str) -> tuple[str, str]:
    kind, subject = name.partition(" ")[0], subject_of(name)
    (before, *_), (after, *_) = old.partition(" "), new.partition(" ")
    if kind == "place":
        return "the project's folder, whose paths the result holds,", "changed"
    if kind in _OF_LISTS:
        subject = re.sub(r"(/\*+)+$", "", subject) if subject != "*" else "the working folder"
    if kind in ("code", "class", "module", "import"):
        return subject, "was edited"
    if kind == "value" and " #" in old and before == after:
        return before, "was edited"
    if kind == "unset":
        return new.replace(" ", ", "), "appeared"
    if kind in ("library", "package"):
        return subject, f"{old} → {new}" if before != after else "changed"
    if kind in (*_OF_FILES, *_OF_LISTS, "missing", "env", "refs") and "absent" in (old, new):
        return subject, "appeared" if old == "absent" else "is gone"
    if kind in _OF_LISTS and before.isdigit() and after.isdigit() and before != after:
        return subject, files_added(int(after) - int(before))
    if kind == "value" and " #" in old and " #" in new:
        return subject, f"{before} → {after}"
    return subject, "changed" if "#" in old + new or kind == "patches" else f"{old} → {new}"


def files_added(number: int) -> str:
    return f"{count(abs(number), 'file')} {'added' if number > 0 else 'removed'}"
