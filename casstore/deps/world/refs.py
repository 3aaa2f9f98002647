"""Tells a build what a store was asked for, in this process or in one that the build started."""

import json
import sys
from collections.abc import Callable
from typing import NamedTuple

from . import tap


class Asking(NamedTuple):
    root: str
    is_default: bool
    """Whether the store was opened with the settings alone, as a look-up can open it again."""
    question: str
    """That of a fact, or nothing if none can stand for it."""


def report(root: str, is_default: bool, question: str, answer: Callable[[], str]) -> None:
    """`answer` is called only if a build is listening."""
    sys.audit("casstore.refs", root, is_default, question, answer)
    if tap.is_inherited() and not tap.is_muted():
        text = json.dumps([root, is_default, question, tap.muted(answer)()])
        tap.tell_the_parent(tap.Kind.REFS, text)


def parsed(text: str) -> tuple[Asking, str]:
    """Return what a child has reported, with its answer."""
    try:
        root, is_default, question, answer = json.loads(text)
    except (ValueError, TypeError):
        return Asking("", False, ""), ""
    return Asking(str(root), bool(is_default), str(question)), str(answer)
