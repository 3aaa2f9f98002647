"""Accounts for each call: what a hit has saved, and why a build was needed."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache

from .. import progress
from ..core.artifact import Artifact
from ..core.repository import OpenArtifact
from ..core.resolver import Resolver
from ..core.stats import last_build
from ..core.versions import version_in
from ..errors import Error, is_handlers
from ..events import log
from ..local import uses
from ..model import facts
from ..model.provenance import rebuild_seconds
from ..model.units import format_duration, printable
from .explain import Explanation

_SLOW = 3.0  # seconds; the rebuild of what took longer is announced
_SHARE, _BURST = 0.02, 0.1  # of the time, and seconds at once, that may go on finding reasons
_WASTE = 1.0  # seconds that hits have cost beyond their builds, before that is worth a word
_SECONDS = re.compile(rb'"seconds":(\d{1,9}(?:\.\d{1,9})?)[,}]')


@dataclass
class _Record:
    """What this process has seen of one name."""

    allowance: float = _BURST
    topped_up: float = field(default_factory=time.monotonic)
    hits: int = 0
    spent: float = 0.0
    saved: float = 0.0
    slowest: float = 0.0
    has_warned: bool = False


@lru_cache(maxsize=1024)
def _record_of(root: str, name: str) -> _Record:
    return _Record()


class Account:
    """The account of one call or map, which `began` by the monotonic clock.

    `code` and `max_age` tell gc when the results expire.
    """

    def __init__(
        self,
        resolver: Resolver,
        name: str,
        began: float,
        code: str = "",
        max_age: float | None = None,
    ) -> None:
        self._resolver, self._name, self._began = resolver, name, began
        self._code, self._max_age = code, max_age
        self._reason: tuple[str, str] | None = None
        """Once it is being built: the reason, and what reasons of its kind are counted as."""
        self.is_delayed = False
        """Whether it has waited for others, so that its time says nothing of a hit's cost."""

    def _note(self, *entries: uses.Entry, at_once: bool = False) -> None:
        if (store := self._resolver.memos()) and not store.readonly:
            if self._code:
                entries += (uses.age_entry(self._name, self._code, self._max_age, store.clock()),)
            store.uses.note(*entries, at_once=at_once)

    # Hits

    def served(self, artifact: Artifact) -> None:
        """Count a hit, unless the call has built this itself."""
        if self._reason is None:
            self.hit(1, _seconds_to_build(artifact._opened))

    def hit(self, count: int, seconds: float | None) -> None:
        """`seconds` is what building these would have taken, if that is known."""
        spent, name = time.monotonic() - self._began, self._name
        saved = 0.0 if seconds is None else seconds - spent
        self._note((uses.HITS, name, "", count), (uses.SAVED, name, "", saved))
        if seconds is not None and not self.is_delayed:
            self._weigh(_record_of(self._resolver.root, name), spent, seconds)

    def _weigh(self, record: _Record, spent: float, seconds: float) -> None:
        """The slowest hit is left out, as it has paid for imports or has met a busy machine."""
        record.slowest, spent = max(record.slowest, spent), min(record.slowest, spent)
        record.hits += 1
        record.spent, record.saved = record.spent + spent, record.saved + seconds
        is_costly = record.spent > max(record.saved + _WASTE, 1.5 * record.saved)
        if is_costly and record.hits > 3 and not record.has_warned:
            record.has_warned = True
            log.warning(
                "%s: a hit takes %.1f ms, and a build only %.1f ms; cache a larger step instead",
                self._name,
                1000 * record.spent / (record.hits - 1),
                1000 * record.saved / record.hits,
            )

    # Builds

    def building(self, explain: Callable[[], Explanation], share: str = "") -> None:
        """Find the reason, unless that would weigh on many quick builds. `share` is a map's."""
        record, now = _record_of(self._resolver.root, self._name), time.monotonic()
        record.allowance = min(_BURST, record.allowance + _SHARE * (now - record.topped_up))
        record.topped_up, self._began, self._reason = now, now, ("", "")
        if record.allowance <= 0:
            return
        began = time.thread_time()
        try:
            explanation = explain()
            reason, kind = _reason_in(explanation)
            self._reason = f"{share}{reason}"[:500], kind[:200]
            if progress.is_watched() and (seconds := self._earlier(explanation)) > _SLOW:
                took = f"took {format_duration(seconds)}"
                progress.notice(printable(f"rebuilding {self._name} ({took}): {self._reason[0]}"))
        except (Error, OSError) as error:
            if is_handlers(error):
                raise
        record.allowance -= time.thread_time() - began

    def _earlier(self, explanation: Explanation) -> float:
        """Return how long the nearest result took to build, or else the name's last build."""
        for ref in (each.ref for each in explanation.nearest[:1]):
            version = version_in(self._resolver.home, ref.name, ref.key, ref.id)
            if version and (seconds := rebuild_seconds(version.attestation)) is not None:
                return seconds
        last = last_build(self._resolver, self._name)
        return last.seconds if last else 0

    def built(self, key: str, count: int = 1) -> None:
        """Count the build that `building` has begun, if there is one."""
        if self._reason is None or not count:
            return
        name, (reason, kind), seconds = self._name, self._reason, time.monotonic() - self._began
        entries = [
            (uses.BUILDS, name, "", count),
            (uses.BUILT, name, key[: uses.DIGITS], time.time(), seconds, reason),
            *([(uses.BECAUSE, name, kind, count)] if kind else ()),
        ]
        self._note(*entries, at_once=True)
        if seconds > _SLOW:
            _record_of(self._resolver.root, name).allowance = _BURST


def _reason_in(explanation: Explanation) -> tuple[str, str]:
    if nearest := next((each for each in explanation.nearest[:1] if each.differences), None):
        first = nearest.differences[0]
        is_general = first.change in facts.VERBS or first.field == "@code"
        kind = str(first) if is_general else f"{first.field} changed"
        return str(nearest).replace("@code: ", ""), kind.removeprefix("@code: ")
    # Any other reason begins with the ref, and has its particulars in brackets or after a date.
    rest = explanation.reason.removeprefix(explanation.name).partition(" ")[2]
    reason = rest.removeprefix("misses: ") if rest.startswith("misses: ") else f"it {rest}"
    return reason, re.split(r" \(| on \d", reason)[0]


def _seconds_to_build(opened: OpenArtifact) -> float | None:
    """Return how long a result took. To parse its provenance would cost a hit a tenth."""
    found = _SECONDS.search(opened.provenance)
    return float(found[1]) * getattr(opened, "share", 1) if found else None
