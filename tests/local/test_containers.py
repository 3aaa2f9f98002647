"""In a rootless container, the users and groups of the host have no ids."""

from pathlib import Path

import pytest

from tests.support.users import ALICE, BOB, TEAM, make_folder

ENTER = """
import ctypes, sys
CLONE_NEWUSER = 0x10000000
assert ctypes.CDLL(None).unshare(CLONE_NEWUSER) == 0, "user namespaces are switched off"
print("entered", flush=True)
input()
import casstore
"""

MAPPINGS = {
    "as root": "0 {id} 1",
    "as herself": "{id} {id} 1",
    # This is Podman's default. The id that stands for all hidden ones is a real one here.
    "with subordinate ids": "0 {id} 1\n1 200000 65536",
}


@pytest.fixture(params=MAPPINGS)
def in_alices_container(request):
    def run(code, *args):
        with ALICE.start_python(ENTER + code, *args) as child:
            assert child.stdout.readline() == "entered\n"
            for kind, id in ("uid", ALICE.uid), ("gid", ALICE.gid):
                mapping = MAPPINGS[request.param].format(id=id)
                Path(f"/proc/{child.pid}/{kind}_map").write_text(mapping)
            child.communicate("\n")
        assert child.returncode == 0

    return run


def owners(folder):
    return {(path.lstat().st_uid, path.lstat().st_gid) for path in folder.rglob("*")}


def test_a_teams_store_and_mirror_are_shared_with_the_host(in_alices_container, public_path):
    team = make_folder(public_path / "team", BOB, group=TEAM, mode=0o2770)
    root = make_folder(team / "store", BOB, group=TEAM, mode=0o2770)
    code = """
store = casstore.Store(sys.argv[1], push_to=sys.argv[2])
store.publish(sys.argv[3], {"by": sys.argv[3].encode()})
store.gc()
assert store.verify().ok
"""
    in_alices_container(code, root, team / "mirror", "alice")
    assert owners(root) == {(ALICE.uid, TEAM)}
    assert owners(team / "mirror") == {(ALICE.uid, TEAM)}
    BOB.python(f"import sys, casstore{code}", root, team / "mirror", "bob")
    read = """
for place in casstore.Store(sys.argv[1]), casstore.Store(sys.argv[3], mirrors=[sys.argv[2]]):
    assert [place.get(name)["by"] for name in ("alice", "bob")] == [b"alice", b"bob"]
"""
    in_alices_container(read, root, team / "mirror", team / "another")


@pytest.mark.parametrize("shared", [False, True])
def test_nothing_is_given_to_a_stranger(in_alices_container, public_path, shared):
    root = make_folder(public_path / "store", BOB, group=TEAM, mode=0o770)
    code = f"""
store = casstore.Store(sys.argv[1], shared={shared})
store.publish("a", {{"x": b"x"}})
assert store.verify(repair=True).ok
"""
    in_alices_container(code, root)
    assert owners(root) == {(ALICE.uid, ALICE.gid)}
