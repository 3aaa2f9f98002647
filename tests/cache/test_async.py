"""A cached `async def` runs on its caller's loop, which never waits for a lock."""

import asyncio
import contextlib
import inspect
import threading
from pathlib import Path

import pytest

from tests.kit import Tally, python

CALLS = Tally()


@pytest.fixture(autouse=True)
def _no_calls_and_no_thread_left():
    CALLS.clear()
    yield
    for thread in threading.enumerate():
        if thread.name.startswith("casstore"):
            thread.join(30)
            assert not thread.is_alive()


def test_concurrent_callers_share_one_build_and_the_loop_goes_on_meanwhile(store):
    @store.cached(ignore=["started", "go"])
    async def double(x, started, go):
        CALLS.append(threading.get_ident())
        started.set()
        await go.wait()
        return x * 2

    async def main():
        started, go = asyncio.Event(), asyncio.Event()
        calls = asyncio.gather(*(double(4, started, go) for _ in range(20)))
        await started.wait()
        await asyncio.sleep(0.1)  # the others now wait for the lock, and only this task can go on
        go.set()
        return await calls, await double(4, None, None)

    assert inspect.iscoroutinefunction(double)
    assert asyncio.run(main()) == ([8] * 20, 8)
    assert [threading.get_ident()] == CALLS


def test_an_error_reaches_the_caller_and_publishes_nothing(store):
    @store.cached
    async def fail():
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        asyncio.run(fail())
    with pytest.raises(TypeError):
        fail(1)
    assert not store.refs()


@pytest.mark.parametrize("victim", [0, 1], ids=["builder", "waiter"])
def test_a_cancelled_caller_holds_nobody_up(store, victim):
    @store.cached(ignore=["started", "go"])
    async def slow(started, go):
        started.set()
        await go.wait()
        return 1

    async def main():
        started, go = asyncio.Event(), asyncio.Event()
        tasks = [asyncio.create_task(slow(started, go))]
        await started.wait()
        tasks.append(asyncio.create_task(slow(started, go)))
        await asyncio.sleep(0.1)
        tasks[victim].cancel()
        with pytest.raises(asyncio.CancelledError):
            await tasks[victim]
        go.set()
        return await tasks[1 - victim]

    assert asyncio.run(main()) == 1


def test_a_build_depends_on_its_own_tasks_files_and_on_its_inner_calls(store, here):
    @store.cached
    async def inner(n):
        await asyncio.sleep(0.05)
        return Path(f"{n}.txt").read_text()

    @store.cached
    async def outer(n):
        return await inner(n) * 2

    async def bystander():
        for _ in range(30):
            await asyncio.sleep(0.01)
            Path("2.txt").read_text()

    async def main():
        return await asyncio.gather(outer(0), outer(1), bystander())

    for n in range(3):
        Path(f"{n}.txt").write_text("a")
    assert asyncio.run(main()) == ["aa", "aa", None]
    for n in (1, 2):
        Path(f"{n}.txt").write_text("newer")
    assert [outer.explain(n).hit for n in range(2)] == [True, False]


def test_what_a_cancelled_body_returns_is_not_published(store):
    @store.cached(ignore=["started"])
    async def stubborn(started):
        started.set()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(30)
        return "so far"

    async def main():
        task = asyncio.create_task(stubborn(started := asyncio.Event()))
        await started.wait()
        task.cancel()
        return await task

    assert asyncio.run(main()) == "so far"
    assert not stubborn.explain(None).hit


def test_a_call_that_is_pending_at_exit_does_not_hold_the_process(store):
    code = """
import asyncio
started = asyncio.Event()
@casstore.Store(sys.argv[1]).cached(ignore=["started"])
async def slow(started):
    started.set()
    await asyncio.sleep(600)
loop = asyncio.new_event_loop()
task = loop.create_task(slow(started))
print(loop.run_until_complete(started.wait()))
"""
    assert python(code, store.root) == "True"


def test_a_crowd_of_misses_is_quiet_and_no_build_hears_the_others(store, caplog, here):
    count = 100
    for x in range(count):
        (here / f"{x}.txt").write_text(str(x))

    @store.cached(ignore=["everyone"])
    async def double(x, everyone):
        await everyone.wait()  # so all the builds are open at once
        with open(f"{x}.txt") as file:
            return int(file.read()) * 2

    async def main():
        everyone = asyncio.Barrier(count)
        return await asyncio.gather(*(double(x % count, everyone) for x in range(count + 10)))

    assert asyncio.run(main()) == [x % count * 2 for x in range(count + 10)]
    assert {ref.text.count('"file ') for ref in store.refs()} == {1}
    assert not [each for each in caplog.records if each.levelname == "WARNING"]


def test_a_crowd_uses_the_store_a_few_at_a_time(monkeypatch):
    from casstore.cache.asynchronous import off_the_loop

    monkeypatch.setattr(asyncio, "timeout", lambda _: contextlib.nullcontext())  # no turn expires
    go = threading.Event()

    async def main():
        before = threading.active_count()
        calls = asyncio.gather(*(off_the_loop(lambda _: go.wait()) for _ in range(50)))
        await asyncio.sleep(0)  # each call has now gone as far as it can
        started = threading.active_count() - before
        go.set()
        return started, await calls

    assert asyncio.run(main()) == (4, [True] * 50)


def test_turns_grow_longer_for_a_crowd_at_the_ref_table_but_not_for_one_at_a_build(
    store, monkeypatch
):
    from casstore.posix.locks import Wait

    lengths, timeout = [], asyncio.timeout
    monkeypatch.setattr(asyncio, "timeout", lambda s: lengths.append(s) or timeout(s))

    @store.cached(ignore=["is_crowded"])
    async def once(is_crowded):
        while not is_crowded():
            await asyncio.sleep(0.01)

    async def main():
        await asyncio.gather(*(once(lambda: len(lengths) >= 30) for _ in range(30)))

    asyncio.run(main())
    assert min(lengths[20:30]) == min(lengths)
    (wait := Wait("the ref table", 60)).pause()
    asyncio.run(main())
    assert lengths[-1] > min(lengths)
    del wait


def test_a_result_that_is_cancelled_while_it_waits_for_its_turn_is_published(store):
    @store.cached(ignore=["finished"])
    async def double(x, finished):
        CALLS.append(x)
        finished.set()
        return x * 2

    async def main():
        from casstore.cache.asynchronous import _turns

        call = asyncio.create_task(double(4, finished := asyncio.Event()))
        await asyncio.sleep(0)
        turns = _turns[asyncio.get_running_loop()]
        for _ in range(4):  # the last is the call's own, which it gives up to run its body
            await turns.acquire()
        await finished.wait()
        await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        return call.cancelled()

    assert asyncio.run(main())
    assert (asyncio.run(double(4, asyncio.Event())), CALLS) == (8, [4])
