import pytest

import casstore
from tests.kit import fingerprint, objects, python
from tests.support.users import ALICE, BOB, OUTSIDER, TEAM, make_folder

OPEN = "import os, sys, time, casstore; store = casstore.Store(sys.argv[1]); "


@pytest.fixture
def team(public_path):
    return make_folder(public_path / "team", ALICE, group=TEAM, mode=0o770)


def test_another_uid_reads_a_live_store_while_its_owner_writes(public_path):
    store = casstore.Store(public_path)
    store.publish("a", {"n": 0, "echo": b"0"})
    code = """
        import sys, casstore
        store, seen = casstore.Store(sys.argv[1]), set()
        while len(seen) < 100:
            with store.get("a") as artifact:
                assert artifact["echo"] == b"%d" % artifact["n"]
                seen.add(artifact.id)
    """
    with OUTSIDER.start_python(code, store.root) as reader:
        for n in range(1, 100_000):
            store.publish("a", {"n": n, "echo": b"%d" % n}, overwrite=True)
            if n % 20 == 0:
                store.gc(keep_history=0)
            if reader.poll() is not None:
                break
    assert reader.returncode == 0


def test_a_reader_writes_nothing_and_is_told_why_it_cannot(public_path):
    casstore.Store(public_path).publish("a", {"v": 1})
    before = fingerprint(public_path)
    OUTSIDER.python(
        OPEN + "store.publish('a', {'v': 1}); store.verify(); store.gc(dry_run=True)", public_path
    )
    refused = OUTSIDER.python(OPEN + "store.publish('b', {})", public_path, check=False)
    assert "ReadOnly: cannot publish b: you may only read" in refused.stderr
    assert fingerprint(public_path) == before


def test_a_read_only_users_open_artifact_is_not_collected(public_path):
    store = casstore.Store(public_path)
    store.publish("a", {"v": 1})
    with OUTSIDER.start_python(
        OPEN + "a = store.get('a'); print(flush=True); input(); print(a['v'])", public_path
    ) as reader:
        reader.stdout.readline()
        store.remove("a")
        assert store.gc().freed_bytes == 0
        assert reader.communicate("\n")[0] == "1\n"
    assert store.gc().freed_bytes > 0


def test_a_group_shares_a_store_whatever_each_umask(team):
    BOB.python(OPEN + "store.publish('bob', {'d/v': os.urandom(2**21)}).view()", team)
    abandon = (
        "s = store.stage(); (s.dir / 'sub').mkdir(); (s.dir / 'sub/f').write_text('x'); os._exit(0)"
    )
    BOB.python(OPEN + abandon, team)
    check = "assert store.get('bob')['d/v']; store.publish('alice', {}); store.remove('bob'); "
    ALICE.python(
        OPEN + check + "assert not store.gc().failures; assert not store.verify().problems", team
    )
    assert len(objects(team)) == 1
    assert list((team / "staging").iterdir()) == list((team / "views").iterdir()) == []


def test_undeletable_leftovers_fail_no_build_and_gc_reports_them(team):
    abandon = (
        "s = store.stage(); (s.dir / 'sub').mkdir(0o700); (s.dir / 'sub/f').touch(); os._exit(0)"
    )
    BOB.python(OPEN + abandon, team)
    code = """
        import sys, casstore
        store = casstore.Store(sys.argv[1])
        store.get_or_build("a", {}, lambda stage: stage.add("v", 1), staged=True)
        store.remove("a", {})
        dry, real = store.gc(dry_run=True), store.gc()
        assert dry.freed_bytes == real.freed_bytes > 0 and len(dry.failures) == 1
        print(real.failures)
    """
    assert f"ask uid {BOB.uid}" in ALICE.python(code, team).stdout


def test_what_root_writes_in_a_private_store_belongs_to_its_owner(public_path):
    root = make_folder(public_path / "mine", ALICE, mode=0o700)
    casstore.Store(root).publish("a", {"v": 1})
    assert (
        ALICE.python(OPEN + "store.publish('b', {}); print(store.get('a')['v'])", root).stdout
        == "1\n"
    )


def test_a_uid_without_a_home_is_told_about_casstore_dir():
    done = OUTSIDER.cli("ls", check=False)
    assert (done.returncode, "CASSTORE_DIR" in done.stderr) == (2, True)


def test_hundreds_of_killed_readers_use_nothing_up(store):
    store.publish("a", {"v": 1})
    code = """
        import contextlib, signal
        store = casstore.Store(sys.argv[1])
        store.get("a")["v"]
        (ready, say_ready), readers = os.pipe(), []
        try:
            for _ in range(300):
                if not (pid := os.fork()):
                    with contextlib.suppress(BaseException), store.get("a") as artifact:
                        os.write(say_ready, b"%d" % artifact["v"])
                        signal.pause()
                    os.write(say_ready, b"!")
                    os._exit(1)
                readers.append(pid)
            print(*{os.read(ready, 1).decode() for _ in readers})
        finally:
            for pid in readers:
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
    """
    assert python(code, store.root) == "1"
    store.remove("a")
    store.gc()
    assert objects(store.root) == []
