"""Runs an operation again and again, under signals that a timer sends at random moments."""

import collections
import gc
import itertools
import signal
import sys
import time

from tests.support import leaks


class Storm:
    """Half of the signals raise KeyboardInterrupt. The others call `save`, and set the timer again.

    `folder` holds the stores and mirrors, and `look_up` must open and close any artifact.
    """

    def __init__(self, rng, folder, save, look_up):
        self._rng, self._folder, self._save, self._look_up = rng, folder, save, look_up
        self._raging, self._span = False, 0.0
        self._swallowed, self._failures = [], []
        self.delivered = collections.Counter()

    def run(self, operation, signals):
        """Call `operation(turn)` until this many signals have struck, checking after each turn."""
        sys.unraisablehook = lambda raised: self._swallowed.append(repr(raised.exc_value))
        signal.signal(signal.SIGALRM, self._handle)
        handlers = leaks.handlers()
        for turn in itertools.count():
            if turn % 10 == 0:  # a calm turn shows how long the operation takes
                start = time.monotonic()
                operation(turn)
                self._span = time.monotonic() - start
            else:
                self._strike(operation, turn)
            assert not self._failures, f"a handler failed: {self._failures}"
            assert set(self._swallowed) <= {"KeyboardInterrupt()"}, self._swallowed
            if self._swallowed:  # a lease whose finaliser was interrupted ends with the next call
                self._swallowed.clear()
                gc.collect()
                self._look_up()
            leaks.check_idle(self._folder, handlers)
            if self.delivered.total() >= signals:
                return

    def _strike(self, operation, turn):
        raised = self.delivered["interrupts"]
        try:
            try:
                self._raging = True
                self._set_timer()
                operation(turn)
            finally:
                self._raging = False
        except KeyboardInterrupt:
            pass
        else:
            assert self._swallowed or self.delivered["interrupts"] == raised, "a Ctrl-C was lost"
        signal.setitimer(signal.ITIMER_REAL, 0)

    def _set_timer(self):
        signal.setitimer(signal.ITIMER_REAL, self._rng.uniform(1e-6, self._span))

    def _handle(self, number, frame):
        if not self._raging:
            return
        self._raging = False
        if self._rng.random() < 0.5:
            self.delivered["interrupts"] += 1
            raise KeyboardInterrupt
        self.delivered["handlers that save"] += 1
        try:
            self._save()
        except Exception as error:  # the interrupted call might take it for one of its own
            self._failures.append(repr(error))
        self._raging = True
        self._set_timer()
