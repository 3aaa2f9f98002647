"""A map asks each repository only for the batches that are new."""

import pytest

import casstore
from casstore.local.repository import LocalRepository
from casstore.mirror.index import rewrite
from casstore.mirror.index.btree import file_of
from casstore.mirror.repository import MirrorRepository


@pytest.fixture(params=[False, True], ids=["store", "shared root"])
def root(request, tmp_path, monkeypatch):
    for name in ("_FULL", "_ONE_NODE"):  # so that a few hundred refs make a tree of three levels
        monkeypatch.setattr(rewrite, name, 1 << 10)
    return casstore.Store(tmp_path / "root", shared=request.param, durable=False, provenance=False)


def publish(store, numbers, names=("a", "b", "b/c", "bb")):
    with store.transaction() as transaction:
        for name in names:
            for number in numbers:
                transaction.publish(name, {}, {"n": number})


def news(store, since):
    refs, bookmark = store._resolver.home.news("b", since)
    assert {ref.name for ref in refs} <= {"b"}
    return {ref.description["n"] for ref in refs}, bookmark


def test_news_has_every_new_ref_and_few_others(root):
    found, bookmark = news(root, None)
    assert not found
    publish(root, range(200))
    found, bookmark = news(root, bookmark)
    assert found == set(range(200))
    for number in range(200, 230):
        publish(root, [number])
        found, bookmark = news(root, bookmark)
        assert number in found and len(found) < 30
        assert news(root, bookmark) == (set(), bookmark)


def test_a_removed_ref_is_no_news_and_maintenance_hides_none(root):
    publish(root, range(50))
    _, bookmark = news(root, None)
    publish(root, [50, 51])
    root.remove("b", {"n": 51})
    assert {50, 51} & news(root, bookmark)[0] == {50}
    for number in range(50):
        root.remove("a", {"n": number})
    root.gc(keep_history=0)
    assert {50, 51} & news(root, bookmark)[0] == {50}


@pytest.mark.parametrize("shared", [False, True])
def test_a_bookmark_from_elsewhere_gives_all(root, tmp_path, shared):
    other = casstore.Store(tmp_path / "other", shared=shared, durable=False, provenance=False)
    for number in range(5):  # so that the two have commits of the same sizes
        publish(other if number < 2 else root, [number])
    assert news(root, news(other, None)[1])[0] == {2, 3, 4}


def test_a_mirror_that_has_lost_a_node_still_gives_its_news(tmp_path):
    store = casstore.Store(tmp_path, shared=True)
    publish(store, [0], "b")
    _, bookmark = news(store, None)
    publish(store, [1], "b")
    (tmp_path / file_of(store._resolver.home.index.head().refs)).unlink()
    assert news(casstore.Store(tmp_path, shared=True), bookmark)[0] == {0, 1}


def test_a_map_lists_the_old_batches_once(root, monkeypatch):
    @root.cached
    def double(number):
        return 2 * number

    for number in range(20):
        double.map([number])
    kind, listed = MirrorRepository if root.shared else LocalRepository, []
    real = kind.news

    def counting(self, name, since=None):
        refs, bookmark = real(self, name, since)
        listed.extend(refs)
        return refs, bookmark

    monkeypatch.setattr(kind, "news", counting)
    assert list(double.map(range(120))) == list(range(0, 240, 2))
    assert 20 <= len(listed) < 200  # a listing for each of its 100 new groups would make 2,000
