"""Retries, timeouts, and maps of an `async def`."""

import asyncio
import contextlib
import os
import signal
import subprocess
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from casstore import Store
from casstore.maps import calling
from tests.kit import Tally, eventually, is_running, running


@pytest.fixture
def short_pauses(monkeypatch):
    monkeypatch.setattr(calling, "_FIRST_PAUSE", 0.01)


def test_retries_back_off_and_then_give_up(store, short_pauses):
    tries = Tally()

    @store.cached
    def flaky(n):
        tries.append(n)
        if tries.count(n) <= n:
            raise ConnectionError("try again")
        return n

    began = time.monotonic()
    results = flaky.map([0, 3, 9], retries=3, errors="skip")
    assert time.monotonic() - began >= 2 * (0.01 + 0.02 + 0.04)
    assert (list(results), results.failures[0].item) == ([0, 3], 9)
    assert tries == [0, *[3] * 4, *[9] * 4]


def stubborn(n, calls):
    calls.note(n)
    if n == 2:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        child = subprocess.Popen(["sleep", "600"])
        calls.note(f"pid-{child.pid}")
        child.wait()
    return n


@pytest.mark.parametrize("how", ["alone", "executor", "uncached"])
def test_a_timeout_ends_a_worker_and_its_programs_and_fails_only_its_item(store, calls, how):
    f = Store(store.root, enabled=how != "uncached").cached(stubborn)
    with ProcessPoolExecutor(1) as pool:
        executor = pool if how == "executor" else None
        results = f.map(range(5), {"calls": calls}, timeout=2, errors="skip", executor=executor)
    assert (list(results), results.built) == ([0, 1, 3, 4], 4)
    assert "longer than timeout=2 s" in results.failures[0].error
    [child] = [each for each in calls.path.read_text().split() if each.startswith("pid-")]
    eventually(lambda: not is_running(child.removeprefix("pid-")))


def test_an_item_whose_worker_died_is_retried(store, here):
    @store.cached(ignore=["file:tried", "output:tried"])
    def fragile(n):
        if n == 1 and not Path("tried").exists():
            Path("tried").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return n

    assert list(fragile.map(range(3), workers=2, retries=1)) == [0, 1, 2]


def test_an_async_def_has_so_many_calls_in_flight_on_one_loop(store, warnings):
    flying, counts, loops = Tally(), Tally(), Tally()

    @store.cached
    async def ask(n):
        flying.append(n)
        counts.append(len(flying))
        loops.append(id(asyncio.get_running_loop()))
        while max(counts) < 6:
            await asyncio.sleep(0.01)
        flying.remove(n)
        return n * 2

    assert list(ask.map(range(30), workers=6)) == list(range(0, 60, 2))
    assert max(counts) == 6

    async def in_a_notebook():
        return ask.map(range(32), workers=2).built, await ask(3)

    assert asyncio.run(in_a_notebook()) == (2, 6)
    assert (len(counts), len(set(loops)), warnings()) == (32, 1, [])


def test_each_call_in_flight_depends_on_its_own_files(store, here):
    @store.cached
    async def read(n):
        await asyncio.sleep(0.01)
        return Path(f"{n}.txt").read_text()

    for n in range(8):
        Path(f"{n}.txt").write_text("old")
    read.map(range(8), workers=4)
    Path("5.txt").write_text("new")
    results = read.map(range(8), workers=4)
    assert (results[5], results.built) == ("new", 1)


def test_an_async_def_has_batches_retries_and_timeouts(store, short_pauses):
    tries = Tally()

    @store.cached
    async def ask(numbers):
        tries.append(numbers)
        if 3 in numbers and tries.count([3]) < 2:
            raise ConnectionError
        if numbers == [9]:
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
        return numbers

    assert list(ask.map(range(6), workers=2, batch_size=2, retries=1)) == list(range(6))
    [failure] = ask.map([9], batch_size=2, timeout=0.05, errors="skip").failures
    assert "longer than timeout" in failure.error


def test_ctrl_c_cancels_the_calls_in_flight_and_keeps_the_finished_ones(store):
    code = """
        import asyncio

        @casstore.Store(sys.argv[1]).cached(ignore=["hangs"])
        async def ask(n, hangs):
            if n >= 4 and hangs:
                os.write(1, b"waiting\\n")
                await asyncio.Event().wait()
            return n

        try:
            ask.map(range(8), {"hangs": True}, workers=2)
        except KeyboardInterrupt:
            print(ask.map(range(4), {"hangs": False}).reused)
    """
    with running(code, store.root) as child:
        assert child.stdout.readline() == child.stdout.readline() == "waiting\n"
        child.send_signal(signal.SIGINT)
        assert int(child.stdout.read()) >= 2 and child.wait() == 0


def test_many_calls_in_flight_share_their_commits_and_a_rate_limit(store, warnings):
    limit, flying = asyncio.Semaphore(60), Tally()

    @store.cached
    async def ask(n):
        flying.append(n)
        async with limit:
            while len(flying) < 100:
                await asyncio.sleep(0.05)
        return n

    assert list(ask.map(range(100), workers=100)) == list(range(100))
    assert ask.map(range(100)).built == 0 and len(store.refs("ask/.items/")) < 50
