import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import casstore
from casstore.mirror.index import Edit, Index, race
from tests.kit import eventually


@pytest.fixture
def folder(host, tmp_path):
    host().push(path := str(tmp_path / "mirror"))
    return path


def test_a_slow_commit_wins_beside_a_rival_that_never_rests(folder):
    stop, attempts = threading.Event(), []

    def rival():
        index = Index(folder)
        while not stop.is_set():
            index.commit(lambda _: Edit())

    def slow_edit(head):
        attempts.append(head)
        assert len(attempts) < 12, "it starved"
        if head.turn:
            time.sleep(0.3)
        else:
            eventually(lambda: Index(folder).head().number > head.number)
        return Edit(open_for=60)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(rival)
        try:
            won = Index(folder).commit(slow_edit)
            eventually(lambda: Index(folder).head().number > won.number)
        finally:
            stop.set()
        running.result()
    assert won.token in won.uploads
    assert attempts[-1].turn and not won.turn


def ask(folder, turn, *, skew):
    """Ask for a turn as a writer whose clock is off, and never use it."""
    now = time.time
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: now() + skew)
        return Index(folder).commit(lambda _: Edit(turn=turn))


@pytest.mark.parametrize("skew", [-30, 0, 3600])
def test_a_push_waits_out_the_turn_of_a_writer_that_died(folder, host, skew, caplog, monkeypatch):
    monkeypatch.setattr(race, "_COMPLAIN_AFTER", 30)
    (store := host()).publish("a", {"x": b"1"})
    began, _ = time.monotonic(), ask(folder, 1.0, skew=skew)
    store.push(folder)
    assert time.monotonic() - began >= 1.0 and "turn to commit" not in caplog.text
    assert [ref.name for ref in casstore.Mirror(folder).refs()] == ["a"]


@pytest.mark.parametrize("skew", [0, -3600])
def test_a_long_wait_is_logged_and_an_old_turn_causes_none(tmp_path, skew, caplog, monkeypatch):
    monkeypatch.setattr(race, "_COMPLAIN_AFTER", -1)
    ask(folder := str(tmp_path / "mirror"), 1.0, skew=skew)
    Index(folder).commit(lambda _: Edit())
    assert caplog.text.count("another writer's turn to commit") == (0 if skew else 1)


def test_an_endless_turn_stops_no_reader_and_only_delays_a_writer(folder, host, monkeypatch):
    (store := host()).publish("a", {"x": b"1"})
    store.push(folder)
    Index(folder).commit(lambda _: Edit(turn=1e9))
    assert host(mirrors=[folder]).get("a")["x"] == b"1"
    monkeypatch.setattr(race, "_LONGEST_WAIT", 0.1)
    store.publish("b", {"x": b"2"})
    store.push(folder)
    assert [ref.name for ref in casstore.Mirror(folder).refs()] == ["a", "b"]
