"""The activities that are open in this process. Each of the tap's events goes to its own."""

import os
from collections.abc import Callable
from contextlib import suppress

from ...model.reports import Finding
from ...posix.interrupts import guard
from . import tap
from .activity import Activity
from .tap import Event

_open: dict[int, Activity] = {}
_log: tap.Log | None = None


def _opened() -> tap.Log:
    """Raise `OSError` where there can be no tap."""
    global _log
    drain()
    if not _log or _log.is_broken:
        _log = None
        _log = tap.Log()
    return _log


def begin(activity: Activity) -> None:
    with guard:
        with suppress(OSError):
            (log := _opened()).begin_a_round()
            activity.is_tapped, activity.losses = True, log.header.losses
        _open[activity.id], activity.is_open = activity, True


def end(activity: Activity) -> None:
    with guard:
        if activity.is_open:
            try:
                drain()
            finally:
                activity.is_open = False
                del _open[activity.id]
                _publish_wishes()


def check() -> Finding:
    """Say whether builds are watched here. No result is wrong without that, so it is no problem."""
    try:
        with guard:
            _opened()
    except OSError as error:
        why = error.strerror or str(error)
        return Finding("watching", True, f"native code and programs cannot be watched: {why}")
    return Finding("watching", True, "native code and programs are watched")


def take_from_others(activity: Activity) -> None:
    """Count what any Python thread does, since one may be serving the build's queue."""
    with guard:
        activity.takes_from_others = True
        _publish_wishes()


def _publish_wishes() -> None:
    if _log:
        _log.header.wants_others = any(each.takes_from_others for each in _open.values())
        _log.header.is_on = bool(_open) and not _log.is_broken


def drain() -> None:
    """Give each open activity the events that are waiting for it."""
    if _log and _log.header.head:
        _drain(_log)


@tap.muted
def _drain(log: tap.Log) -> None:
    with guard:
        is_whole = False
        try:
            takers: dict[tuple[int, bool], list[Callable[[Event], None]]] = {}
            for event in log.events():
                if (source := (event.owner, bool(event.family))) not in takers:
                    takers[source] = [each.add for each in _takers(*source) if each.is_tapped]
                for add in takers[source]:
                    add(event)
            is_whole = not log.is_broken
        finally:
            for each in _open.values():
                each.has_lost |= not is_whole or log.header.losses != each.losses


def _takers(owner: int, is_a_child: bool) -> list[Activity]:
    every = list(_open.values())
    if owner == tap.NATIVE_THREAD:  # a pool serves whoever is calling its library
        return [each for each in every if not each.is_waiting]
    first = _open.get(owner - owner % 2)
    found = [first, *(each for each in first.also if each.is_open)] if first else []
    if is_a_child and not first:  # a pool's worker that an earlier build has started
        return [each for each in every if each.has_workers]
    if owner == tap.OTHER_THREAD or owner % 2:
        others = (each for each in every if each.takes_from_others and each not in found)
        found += [each for each in others if not (first and each.has_threads)]
    return found


def _forget_the_parents() -> None:
    global _log
    for each in _open.values():
        each.is_open = False
    _open.clear()
    _log = None


os.register_at_fork(after_in_child=_forget_the_parents)
