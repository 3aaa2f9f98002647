"""A description as the fields that people name, such as `cfg.optimizer.lr`.

Every value here has its credentials concealed. A description may come from a mirror, so any part
of it may be malformed.
"""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any

from .calls import ORDER, CallDescription
from .concealing import concealed
from .decoding import tag_of, text_of
from .difference import MALFORMED, children, shown
from .units import printable

_WIDTH = 60
_SHORT = 30  # characters; such a list is shown whole, and not by the items that differ
_DEEPEST = 16


def own_part(text: str) -> Any:
    """Return a description as JSON, and of a cached call's only the arguments."""
    with suppress(ValueError, RecursionError):
        node, call = json.loads(concealed(text)), CallDescription.parse(text)
        return {k: v for k, v in node.items() if k[:1] != "@" or k == "@version"} if call else node
    return None


def parts_of(node: Any) -> tuple[str, dict[str, Any]]:
    """Return a container's type and its parts, each by a step such as `.lr` or `[0]`."""
    with suppress(*MALFORMED):
        if found := children(node):
            return str(found[0]), {k: v for k, v in found[1].items() if k != f".{ORDER}"}
    return "", {}


def every_field(node: Any, path: str = "", depth: int = _DEEPEST) -> Iterator[tuple[str, Any]]:
    """Yield the fields at each level, by their paths."""
    for step, part in parts_of(node)[1].items() if depth else ():
        yield (path + step).removeprefix("."), part
        yield from every_field(part, path + step, depth - 1)


def assignments(text: str) -> list[str]:
    """Return all of a description's own fields, each as `path=value`."""
    node = own_part(text)
    return [] if node in (None, {}) else [_assignment(*each) for each in _leaves(node, "")]


def _leaves(node: Any, path: str, depth: int = _DEEPEST) -> Iterator[tuple[str, str]]:
    parts = parts_of(node)[1] if depth else {}
    if not parts or not all(step.startswith(".") for step in parts):
        yield path, brief(node)
        return
    for step, part in parts.items():
        yield from _leaves(part, path + step, depth - 1)


def differing(texts: Sequence[str]) -> list[list[str]]:
    """Return for each description the innermost fields in which they are not all the same.

    Those that tell most of them apart come first, since a listing may have no room for all.
    """
    found: list[list[tuple[str, str]]] = [[] for _ in texts]
    nodes = {at: node for at, node in enumerate(map(own_part, texts)) if node is not None}
    for at, path, value in _apart(nodes, "", len(texts), _DEEPEST):
        found[at].append((path, value))
    commonest: dict[str, int] = {}
    for (path, _), times in Counter(chain.from_iterable(found)).most_common():
        commonest.setdefault(path, times)
    return [
        [_assignment(*each) for each in sorted(fields, key=lambda each: commonest[each[0]])]
        for fields in found
    ]


def _apart(
    nodes: dict[int, Any], path: str, total: int, depth: int
) -> Iterator[tuple[int, str, str]]:
    """`nodes` has the field at `path` of those descriptions, out of `total`, that have it."""
    if len(nodes) == total and len(set(map(text_of, nodes.values()))) == 1:
        return
    split = {at: parts_of(node) for at, node in nodes.items() if depth and _has_many_parts(node)}
    if path and len({text_of(nodes[at]) for at in split}) < 2:
        split = {}
    kinds = {kind.partition(" of ")[0] for kind, _ in split.values()}
    for at, node in nodes.items():
        if at not in split and (path or node != {}):
            yield at, path, brief(node)
        elif at in split and len(kinds) > 1:
            yield at, path, f"{split[at][0]}(…)"
    by_step: dict[str, dict[int, Any]] = {}
    for at, (_, parts) in split.items():
        for step, part in parts.items():
            by_step.setdefault(step, {})[at] = part
    for step, inner in by_step.items():
        yield from _apart(inner, path + step, len(split) if path else total, depth - 1)


def _has_many_parts(node: Any) -> bool:
    steps = parts_of(node)[1]
    return bool(steps) and ("[0]" not in steps or len(shown(node)) > _SHORT)


def _assignment(path: str, value: str) -> str:
    return printable(f"{path.removeprefix('.')}={value}" if path else value)


def brief(node: Any) -> str:
    """Show a value. A long one loses its middle, since paths and names often differ at the end."""
    text = shown(node)
    if tag_of(node) == "$input" and isinstance(file := node["$input"], dict) and file.get("path"):
        text = f"{file['path']} {text}"
    elif tag_of(node) == "$enum":
        text = text.partition("=")[0]
    text, half = text.replace("<project>/", ""), _WIDTH // 2
    return text if len(text) <= _WIDTH else f"{text[: half - 1]}…{text[-half:]}"
