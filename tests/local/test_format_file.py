"""A store or a shared root whose casstore.json is cut, garbled or deleted."""

import pytest

import casstore
from casstore.mirror.backends import open_backend
from tests.kit import fingerprint

LOSSES = {
    "deleted": None,
    "empty": b"",
    "cut": b'{"casstore": "',
    "cut late": b'{"casstore": "store", "format": 1, "requires": [',
    "garbled kind": b'{"casstore": "stoRe", "format": 1, "requires": []}',
    "garbled key": b'{"casstore": "store", "formaT": 1, "requires": []}',
    "zeroed": bytes(50),
    "emptied": b"{}",
}


def lose(root, remains):
    (root / "casstore.json").unlink()
    if remains is not None:
        (root / "casstore.json").write_bytes(remains)


@pytest.mark.parametrize("remains", LOSSES.values(), ids=LOSSES)
@pytest.mark.parametrize("shared", [False, True])
def test_repair_puts_it_back_and_nothing_else_works_until_then(tmp_path, shared, remains):
    root = tmp_path / "root"
    casstore.Store(root, shared=shared).publish("a", {"v": 1})
    whole = (root / "casstore.json").read_bytes()
    lose(root, remains)

    store, before = casstore.Store(root), fingerprint(root)
    for call in (lambda: store.get("a"), lambda: store.publish("b", {}), store.gc):
        with pytest.raises(casstore.Corrupt, match=r"casstore\.json.*verify --repair"):
            call()
    report = store.verify()
    assert (report.ok, [problem.kind for problem in report.problems]) == (False, ["format"])
    assert fingerprint(root) == before

    assert store.verify(repair=True).ok
    assert (root / "casstore.json").read_bytes() == whole
    assert (store.get("a")["v"], store.shared) == (1, shared)


def test_a_store_that_was_open_before_the_loss_repairs_it_too(store):
    lose(store.root, None)
    assert store.verify(repair=True).problems[0].repaired
    assert casstore.Store(store.root).refs() == []


@pytest.mark.parametrize("place", ["folder", pytest.param("s3", marks=pytest.mark.server)])
def test_a_mirror_is_repaired(store, tmp_path, request, place):
    url = request.getfixturevalue("s3").url if place == "s3" else str(tmp_path / "m")
    store.publish("a", {"v": 1})
    store.push(url)
    open_backend(url).write("casstore.json", LOSSES["cut"])
    assert not casstore.Mirror(url).verify().ok
    assert casstore.Mirror(url).verify(repair=True).ok
    store.publish("b", {"v": 2})
    assert store.push(url).refs == 1


@pytest.mark.parametrize("remains", [b'{"format": 2, "req', b'{"format": 1, "requires": ["chu'])
def test_remains_of_a_newer_format_are_refused(store, remains):
    lose(store.root, remains)
    with pytest.raises(casstore.Unsupported, match="newer"):
        casstore.Store(store.root).verify(repair=True)
    assert (store.root / "casstore.json").read_bytes() == remains


def test_a_folder_that_does_not_show_its_format_is_refused_untouched(tmp_path):
    (tmp_path / "casstore.json").write_text("my notes")
    before = fingerprint(tmp_path)
    with pytest.raises(casstore.Corrupt, match="put back the line"):
        casstore.Store(tmp_path)
    assert fingerprint(tmp_path) == before


def test_the_line_to_put_back_in_an_empty_shared_root_is_a_mirrors(tmp_path):
    lose(casstore.Store(tmp_path / "root", shared=True).root, b"")
    with pytest.raises(casstore.Corrupt, match='"casstore": "mirror"'):
        casstore.Store(tmp_path / "root")
