"""What a release stored opens whole, and its descriptions hit."""

import json

import pytest

import casstore
from tests.kit import flip, objects, python

from . import releases
from .check import CHECKS, HERE


@pytest.mark.parametrize("name", CHECKS)
def test_what_a_release_wrote_still_opens_and_hits(name, tmp_path):
    CHECKS[name](tmp_path)


@pytest.mark.parametrize("kind", releases.REPOSITORIES)
def test_each_repository_of_release_0_2_0_has_every_kind_of_ref(kind, tmp_path):
    releases.extract(HERE / "release-0.2.0/stored.tar.xz", tmp_path, f"{kind}.json")
    roles = {each["role"] for each in json.loads((tmp_path / f"{kind}.json").read_text())}
    assert roles == {"listed", "facts", "items", "pins", "replaced"}


def test_an_empty_result_of_a_run_opens_and_is_not_reused(tmp_path):
    releases.extract(HERE / "release-0.2.0/stored.tar.xz", tmp_path, "store")
    store = releases.reader(tmp_path, "store")
    assert list(store.get("nothing", {"command": ["true"], "inputs": {}})) == []
    with pytest.raises(casstore.Miss, match="wrote nothing"):
        store.run("nothing", ["true"])


def test_a_member_with_other_bytes_is_noticed(tmp_path):
    releases.extract(HERE / "release-0.2.0/stored.tar.xz", tmp_path, "plain")
    flip(max(objects(tmp_path / "plain"), key=lambda path: path.stat().st_size))
    versions = json.loads((tmp_path / "plain.json").read_text())
    with pytest.raises((AssertionError, casstore.Error)):
        releases.check_versions(releases.reader(tmp_path, "plain"), versions)


def test_a_table_that_notes_a_map_of_64_gib_is_used_and_grown_in_little_address_space(tmp_path):
    releases.extract(HERE / "format-1.tar.gz", tmp_path, "store")
    assert (64 << 30).to_bytes(8, "little") in (tmp_path / "store/refs.mdb").read_bytes()[:8192]
    code = """
        import resource, numpy
        taken = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (taken + (1 << 30),) * 2)
        store = casstore.Store(sys.argv[1])
        for n in range(10):
            store.publish(f"new/{n}", {"n": n}, {"text": "word " * 40_000})
        print(len(store.refs("new/")), store.get("members")["array"].sum(), store.verify().ok)
    """
    assert python(code, tmp_path / "store").split() == ["10", "15", "True"]
