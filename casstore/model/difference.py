"""How two descriptions differ, field by field."""

import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

from ..public import public
from . import facts
from .calls import OBSERVED, ORDER, CallDescription
from .concealing import concealed
from .decoding import decode, tag_of, text_of
from .units import first_few, printable

_ABSENT = object()
_CONTENT = {"$file", "$folder", "$array", "$content", "$artifact", "$results", "$hash"}
_WIDTH = 60
MALFORMED = (ValueError, TypeError, LookupError, AttributeError)  # a mirror's text may be anything


@public
@dataclass(frozen=True)
class Difference:
    field: str
    change: str

    def __str__(self) -> str:
        return (
            f"{self.field} {self.change}"
            if self.change in facts.VERBS
            else f"{self.field}: {self.change}"
        )


NameFiles = Callable[[str, str], list[str]]
"""Given a folder's hash then and now, this names the files that were added, if that is all."""


def compare(old: str, new: str, name_files: NameFiles | None = None) -> list[Difference]:
    """Return the differences between two canonical texts."""
    before, after = json.loads(concealed(old)), json.loads(concealed(new))
    changes = []
    if (then := CallDescription.parse(old)) and (now := CallDescription.parse(new)):
        changes = facts.changes(facts.take_facts(before), facts.take_facts(after))
        if now.is_observed and not then.is_observed:
            changes = [("its facts", facts.TOO_FEW)]
            before, after = (
                CallDescription(each).without("@code", OBSERVED).fields for each in (before, after)
            )
    found = [*_fields(before, after, name_files), *(Difference(*change) for change in changes)]
    return [Difference(printable(each.field), printable(each.change)) for each in found]


def distance(old: str, new: str) -> tuple[int, int]:
    """Count the fields that differ, and apart from them a cached call's code and facts.

    So the nearest description to a call's is that of its own earlier result.
    """
    before, after = json.loads(old), json.loads(new)
    edits = 0
    if isinstance(before, dict) and CallDescription.parse(new):
        then = facts.take_facts(before)
        edits = sum(then.get(name) != each for name, each in facts.take_facts(after).items())
        edits += before.pop("@code", None) != after.pop("@code", None)
        edits += before.pop(OBSERVED, None) != after.pop(OBSERVED, None)
    return len(_fields(before, after)), edits


def render(text: str) -> str:
    """A canonical text on one line, as Python would show it."""
    return printable(shown(json.loads(concealed(text))))


def arguments(text: str, only: Collection[str] | None = None) -> str:
    """Show a description's own fields as `name=value`, without those that casstore adds."""
    if not isinstance(node := json.loads(concealed(text)), dict) or tag_of(node):
        return render(text)
    call = CallDescription.parse(text)
    named = CallDescription(node).arguments if call else node
    shown = [f"{name}={_brief(node[name])}" for name in named if only is None or name in only]
    is_map = call and "@items" in node
    return printable(", ".join([f"map of {node['@items']}", *shown] if is_map else shown))


def _fields(old: Any, new: Any, name_files: NameFiles | None = None) -> list[Difference]:
    try:
        return list(_compare(old, new, "", name_files))
    except MALFORMED:
        return [Difference("description", f"{_brief(old)} → {_brief(new)}")]


def children(node: Any) -> tuple[str, dict[str, Any]] | None:
    """A container's type, and its parts by the step that leads to each."""
    tag = tag_of(node)
    if tag == "$record" and (fields := children(node[tag][1])):
        return node[tag][0], fields[1]
    if tag == "$described":
        fields = children(node[tag][1])
        return fields and (node[tag][0], fields[1])
    if tag in ("$map", "$dict"):
        steps = {f".{k}" if isinstance(k, str) else f"[{_render(k)}]": v for k, v in node[tag]}
        return "dict", steps
    if tag is None and isinstance(node, dict):
        return "dict", {f".{key}": item for key, item in _as_given(node).items()}
    if tag == "$tuple":
        return f"tuple of {len(node[tag])}", {f"[{at}]": item for at, item in enumerate(node[tag])}
    if isinstance(node, list):
        return f"list of {len(node)}", {f"[{index}]": item for index, item in enumerate(node)}
    return None


def _as_given(node: dict[str, Any]) -> dict[str, Any]:
    """Put a dict's fields back in the order that it notes."""
    names, order = [name for name in node if name != ORDER], node.get(ORDER)
    if isinstance(order, list) and order != names and sorted(order, key=str) == sorted(names):
        return {name: node[name] for name in order}
    return node


def _compare(old: Any, new: Any, path: str, name_files: NameFiles | None) -> Iterator[Difference]:
    if old is not _ABSENT and new is not _ABSENT and text_of(old) == text_of(new):
        return
    before, after = children(old), children(new)
    if before and after and before[0] == after[0]:
        for step in {**before[1], **after[1]}:
            parts = before[1].get(step, _ABSENT), after[1].get(step, _ABSENT)
            yield from _compare(*parts, path + step, name_files)
        if before[1].keys() == after[1].keys() and (change := _reordering(before[1], after[1])):
            yield Difference(path.removeprefix(".") or "description", change)
        return
    tags = {tag_of(old), tag_of(new)}
    folders = _folder_in(old), _folder_in(new)
    if name_files and all(folders) and (added := name_files(*folders)):
        change = f"{facts.files_added(len(added))} ({first_few(added, 3)})"
    elif tags == {"$input"}:
        change = _input_change(old["$input"], new["$input"])
    elif tags <= _CONTENT:
        change = "content changed"
    elif tags == {"$stat"}:
        change = "path, size or modification time changed"
    elif tags == {"$function"} and _render(old) == _render(new):
        change = f"{_render(new)} was edited"
    elif tags == {"$code"}:
        change = "the function was edited"
    else:
        change = f"{_brief(old)} → {_brief(new)}"
    yield Difference(path.removeprefix(".") or "description", change)


def _reordering(before: dict[str, Any], after: dict[str, Any]) -> str | None:
    for old, new in zip(before, after, strict=True):
        if old != new:
            return f"{new.removeprefix('.')} now comes before {old.removeprefix('.')}"
    return None


def _folder_in(node: Any) -> str:
    node = node["$input"]["content"] if tag_of(node) == "$input" else node
    return str(node["$folder"]) if tag_of(node) == "$folder" else ""


def _input_change(old: dict[str, Any], new: dict[str, Any]) -> str:
    if old["content"] == new["content"]:
        return f"{old['path']} → {new['path']}"
    return facts.files_added(added) if (added := new["files"] - old["files"]) else "content changed"


def shown(node: Any) -> str:
    try:
        return _render(node)
    except MALFORMED:
        return json.dumps(node)


def _brief(node: Any) -> str:
    text = "(absent)" if node is _ABSENT else shown(node)
    return text if len(text) <= _WIDTH else text[: _WIDTH - 1] + "…"


def _render(node: Any) -> str:
    tag = tag_of(node)
    if isinstance(node, list):
        return f"[{', '.join(map(_render, node))}]"
    if tag is None and not isinstance(node, dict):
        return repr(node)
    if tag is None or tag in ("$map", "$dict"):
        pairs = node[tag] if tag else _as_given(node).items()
        return "{" + ", ".join(f"{_render(key)}: {_render(item)}" for key, item in pairs) + "}"
    payload = node[tag]
    if tag == "$set":
        return "{" + ", ".join(map(_render, payload)) + "}" if payload else "set()"
    if tag == "$record":
        return f"{payload[0]}({_render(payload[1])})"
    if tag == "$enum":
        return f"{payload[0]}.{payload[1]}={_render(payload[2])}"
    if tag == "$input":
        return _render(payload["content"])
    if tag == "$path":
        return _render(payload[1])
    if tag == "$tuple":
        return f"({', '.join(map(_render, payload))}{',' if len(payload) == 1 else ''})"
    if tag == "$hash":
        place = f"{payload[0]} " if "://" in payload[0] else ""
        return f"{place}<hash {payload[-1][1:9]}>"
    if tag in ("$function", "$class", "$module", "$inside"):
        return str(payload[0])
    if tag in _CONTENT or tag in ("$stat", "$code"):
        return f"<{tag[1:]} {payload[:8]}>"
    if tag in ("$float", "$bytes", "$str", "$complex") or (tag == "$int" and len(payload) < 1000):
        return repr(decode(text_of(node)))
    return payload if isinstance(payload, str) else f"{tag[1:]}({_render(payload)})"
