"""What `show` says of a cached call: what it depends on, its outputs, and a map's items."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from casstore import Artifact
from casstore.core.batches.reader import Reader
from casstore.core.batches.table import PACKED, Table
from casstore.deps.dependencies import Dependencies
from casstore.model.calls import CallDescription
from casstore.model.display import outline, summary
from casstore.model.facts import subject_of, take_facts
from casstore.model.manifest import JSON, Entry, Manifest
from casstore.model.units import format_size

from .output import say, table, terminal_width

_GROUPS = {
    **dict.fromkeys(("code", "class", "module", "import", "made"), "code"),
    **dict.fromkeys(("value", "items", "lazy"), "values"),
    **dict.fromkeys(("file", "many", "fetched", "journal"), "files"),
    **dict.fromkeys(("glob", "list", "fresh", "remainder"), "files"),
    **dict.fromkeys(("exists", "size", "time", "mode", "link"), "tested for"),
    **dict.fromkeys(("names", "matches"), "listed"),
    **dict.fromkeys(("url", "revision"), "remote"),
    **dict.fromkeys(("ref", "refs"), "refs"),
    "program": "programs",
    **dict.fromkeys(("env", "envs"), "variables"),
    **dict.fromkeys(("library", "package"), "libraries"),
    **dict.fromkeys(("setting", "cwd", "today", "random"), "process"),
    "ignored": "ignores",
}
"""The heading for each kind of fact. The others, which only guard these, are left to `--json`."""

_BARE = ("program", "ignored", "names", "matches", "glob", "list")
_ITEMS = 20  # on a terminal


class Call:
    """The result of a cached function or command, or a map of many."""

    def __init__(self, artifact: Artifact, call: CallDescription) -> None:
        self._artifact, self.is_map, texts = artifact, call.is_map, [call.facts]
        if call.is_map:
            self._table = Table.of(artifact)
            texts = self._table.facts
        traced = list(filter(None, map(Dependencies.of, texts)))
        self.facts = take_facts(dict(call.fields))
        self.outputs = list({_output(k): None for it in traced for k in it.effects if _output(k)})
        self.unseen = sorted({what for each in traced for what in each.unseen})
        for each in traced:
            self.facts |= take_facts({"@traced": {"answers": each.answers}})

    @property
    def items(self) -> int:
        return len(self._table.rows)

    def as_json(self) -> dict[str, Any]:
        found: dict[str, Any] = {"depends": self.facts}
        found |= {"outputs": self.outputs, "unseen": self.unseen}
        if self.is_map:
            pairs = self._table.rows[["key", "id"]].tolist()
            found["items"] = [{"key": _key(key), "id": id.hex()} for key, id in pairs]
        return found

    def dependencies(self) -> dict[str, list[str]]:
        """Return them in words, under each heading."""
        found: dict[str, dict[str, None]] = {each: {} for each in _GROUPS.values()}
        for question, answer in self.facts.items():
            heading = _GROUPS.get(question.partition(" ")[0])
            is_data = " #" not in answer and "._" not in question  # no function, and not private
            if heading and (heading != "values" or is_data):
                found[heading][_in_words(question, answer)] = None
        return {heading: list(words) for heading, words in found.items() if words}

    def print_items(self) -> None:
        """A map keeps its items' keys and results, in their order, and not their arguments."""
        total, width = self.items, terminal_width()
        rows = self._table.rows[: _ITEMS if width else None].tolist()
        room = width and max(20, width - 40)
        lines = [
            (at, _key(row[0])[:8], row[1].hex()[:12], size, _cut(result, room))
            for at, (row, (size, result)) in enumerate(zip(rows, self._results(rows), strict=True))
        ]
        table([("ITEM", "KEY", "ID", "SIZE", "RESULT"), *lines], "><<><")
        if total > len(rows):
            say(f"and {total - len(rows):,} more, which a pipe or --json gets too")

    def _results(self, rows: Iterable[tuple[Any, ...]]) -> Iterator[tuple[str, str]]:
        reader = Reader(self._table)
        for row in rows:
            if self._artifact._opened.remote:  # to say more, whole packs would be fetched
                yield "", ""
            else:
                manifest = reader.outline(row).manifest
                yield format_size(manifest.size), _result(manifest, partial(reader.packed, row))


def _key(start: bytes) -> str:
    return start.ljust(16, b"\0").hex()  # numpy drops a string's last zeros


def _cut(text: str, room: int | None) -> str:
    return f"{text[: room - 1]}…" if room and len(text) > room else text


def _result(manifest: Manifest, read: Callable[[Entry], memoryview]) -> str:
    """Of a result that is one value, only a number shows, since text may be secret."""
    entries = list(manifest.entries.values())
    if manifest.result is None:
        return ", ".join(each.name for each in entries)
    if manifest.result == ["member", "result"] and (whole := manifest.entries.get("result")):
        is_short = whole.kind == JSON and whole.id == PACKED and whole.size < 40
        number = re.fullmatch(rb"([-+.\de]+|true|false)\s*", read(whole)) if is_short else None
        return bytes(number[1]).decode() if number else summary(whole)
    return json.dumps(outline(manifest.result), ensure_ascii=False)


def _output(question: str) -> str:
    kind, _, path = question.partition(" ")
    return path.removeprefix("<project>/") if kind == "output" else ""


def _in_words(question: str, answer: str) -> str:
    kind, _, subject = question.partition(" ")
    name = subject.replace("<project>/", "") if kind in _BARE else subject_of(question)
    if kind in ("library", "package"):
        return f"{name} {answer.partition(' ')[0]}"
    if kind == "value" and answer[:1] in "-0123456789":
        return f"{name}={answer}"
    return name.removeprefix("the ref ") + " (absent)" * (answer == "absent")
