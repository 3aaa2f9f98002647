"""Writers race for a mirror's next generation, and this paces them so that a slow one can win too.

A commit that takes longer than the gaps between its rivals' would lose every time. So after a few
losses its writer asks for a *turn*, in a generation that changes nothing and is quick to write.
The others then wait. That is only a courtesy: whoever ignores a turn just wins or loses a race.
Clocks differ, so each waiter times a turn for itself, from when it first sees it.
"""

import time
from collections.abc import Callable

from ...errors import Unavailable
from ...events import log
from ...posix.backoff import Backoff
from .generation import Generation

_LOSSES_BEFORE_A_TURN = 4
_LONGEST_WAIT = 60.0  # for others' turns, whatever they ask for
_CLOCKS_DIFFER = 300.0  # a turn that ended longer ago than this, by its asker's clock, is over
_COMPLAIN_AFTER = 5.0
_COMMIT_SECONDS = 600.0


def _is_open(head: Generation, seen_for: float) -> bool:
    return seen_for < head.turn and time.time() < head.time + head.turn + _CLOCKS_DIFFER


class Race:
    """This follows the attempts at one commit."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._backoff: Backoff | None = None
        self._start = self._attempt_seconds = 0.0

    def next_head(self, find: Callable[[], Generation]) -> Generation:
        """Return the generation to try on top of, once no other writer has its turn."""
        polls, token, since, complained = Backoff(0.01, 0.25, jitter=True), "", 0.0, False
        while True:
            self._start, head = time.monotonic(), find()
            if head.token != token:
                token, since = head.token, time.monotonic()
            if not _is_open(head, time.monotonic() - since) or polls.waited > _LONGEST_WAIT:
                return head
            if polls.waited > _COMPLAIN_AFTER and not complained:
                complained = True
                log.warning("waiting for another writer's turn to commit to %s", self._location)
            polls.pause()

    @property
    def turn(self) -> float:
        """This is the number of seconds to ask for before the next attempt, or 0."""
        is_starved = self._backoff and self._backoff.pauses >= _LOSSES_BEFORE_A_TURN
        return 1 + 2 * self._attempt_seconds if is_starved else 0.0

    def lose(self, *, was_asking: bool) -> None:
        """Pause after a lost attempt, in scale with its time, which suits any mirror's speed.

        Asking is tried again at once, since the best moment is just after a rival's commit.
        """
        seconds = time.monotonic() - self._start
        backoff = self._backoff = self._backoff or Backoff(
            2 * seconds, min(16 * seconds, 3.0), growth=2, jitter=True
        )
        if backoff.waited > _COMMIT_SECONDS:
            raise Unavailable(
                f"{self._location} was too busy to commit to, for {backoff.waited:.0f} s",
                advice="try again",
            )
        if not was_asking:
            self._attempt_seconds = seconds
            backoff.pause()
