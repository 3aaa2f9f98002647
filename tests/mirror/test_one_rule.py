"""Every way of writing to a mirror treats a damaged ref, and content that is there, alike."""

import pytest

import casstore
from casstore.mirror.index import Index
from casstore.mirror.presence import spans_of
from tests.kit import fingerprint
from tests.mirror.conftest import EVERY_LAYOUT


def by_upload(host, url, value):
    with casstore.Mirror(url).upload() as upload:
        upload.publish("a", {"v": upload.add(value)})


def by_push(host, url, value):
    store = host()
    store.publish("a", {"v": value})
    store.push(url)


def by_push_to(host, url, value):
    store = host()
    store.publish("a", {"v": value})
    casstore.Store(store.root, push_to=url).publish("a", {"v": value})


def by_publish(host, url, value):
    host(push_to=url).publish("a", {"v": value})


WAYS = pytest.mark.parametrize("write", [by_upload, by_push, by_push_to, by_publish])


@WAYS
@pytest.mark.parametrize("lost", ["member", "manifest"])
@pytest.mark.parametrize("value", [b"first", b"other"])
@EVERY_LAYOUT
def test_a_write_heals_a_damaged_ref(host, url, write, lost, value):
    first, index = host(push_to=url).publish("a", {"v": b"first"}), Index(url)
    id = first.id if lost == "manifest" else first.manifest.members[0].id
    (span,) = spans_of(index.backend, id, index.object(index.head(), id))
    index.backend.delete(span.file)

    write(host, url, value)
    assert host(mirrors=[url]).get("a")["v"] == value


@WAYS
@pytest.mark.parametrize("replaced", ["member by a link", "manifest by a folder"])
@pytest.mark.parametrize("value", [b"first", b"other"])
def test_a_write_heals_an_object_that_is_no_longer_a_file(host, tmp_path, write, replaced, value):
    folder = tmp_path / "m"
    first = host(push_to=folder).publish("a", {"v": b"first"})
    if replaced == "member by a link":
        (path,) = folder.glob(f"objects/*/{first.manifest.members[0].id}.*")
        path.symlink_to(path.rename(tmp_path / "moved"))
    else:
        (path,) = folder.glob(f"objects/*/{first.id}.*")
        path.unlink()
        path.mkdir()

    write(host, folder, value)
    assert host(mirrors=[folder]).get("a")["v"] == value


@WAYS
@EVERY_LAYOUT
def test_a_write_of_other_content_over_a_whole_ref_is_a_conflict(host, url, write):
    first = host(push_to=url).publish("a", {"v": b"first"})
    with pytest.raises(casstore.Conflict) as refused:
        write(host, url, b"other")
    assert refused.value.current == casstore.Mirror(url).refs()[0].id == first.id


def test_a_shared_root_pushes_what_it_had_already(host, url, tmp_path):
    casstore.Store(tmp_path / "shared", shared=True).publish("a", {"v": b"1"})
    casstore.Store(tmp_path / "shared", push_to=url).publish("a", {"v": b"1"})
    assert host(mirrors=[url]).get("a")["v"] == b"1"


def test_a_shared_root_writes_nothing_for_what_a_mirror_offers(host, url, tmp_path):
    offered = host(push_to=url).publish("a", {"v": b"1"})
    store = casstore.Store(tmp_path / "shared", shared=True, mirrors=[url])
    before = fingerprint(store.root)
    assert store.publish("a", {"v": b"1"}) == offered
    assert fingerprint(store.root) == before


def test_a_shared_root_that_was_opened_read_only_removes_nothing(tmp_path):
    casstore.Store(tmp_path / "shared", shared=True).publish("a", {"v": 1})
    store = casstore.Store(tmp_path / "shared", readonly=True)
    with pytest.raises(casstore.ReadOnly):
        store.remove("a")
    assert store.publish("a", {"v": 1})["v"] == 1
