"""`python timer.py MODE PROJECT ENTRY` prints the seconds that a fresh process spends on a call.

uncached, cached              the first call
uncached-long, cached-long    that many calls, given after ENTRY, as one piece of work
count                         not a time: how many calls take a second
"""

import os
import sys
import time

from driver import entry_points

import casstore


def repeated(function, count):
    for _ in range(count):
        result = function()
    return result


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def main(mode, project, entry, count=None):
    function, arguments = entry_points(project)[entry], ()
    store = casstore.Store(os.environ["PROJECT_STORE"])
    if mode == "count":
        function()
        calls, end = 0, time.perf_counter() + 0.25
        while time.perf_counter() < end:
            function()
            calls += 1
        return 4 * calls
    if mode.endswith("-long"):
        function, arguments = repeated, (function, int(count))
    return seconds(store.cached(function) if mode.startswith("cached") else function, *arguments)


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
