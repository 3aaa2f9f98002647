"""What the release makes of a mirror that is upgraded, and of a store that has a cache."""

import pytest

from tests.kit import fingerprint

READ = 'seeds(Store("reader", mirrors=["mirror"]))'


@pytest.mark.parametrize("packed", [False, True])
def test_the_release_refuses_an_upgraded_mirror_and_changes_nothing(
    release, working, tmp_path, packed
):
    release('store = Store("old", push_to="mirror"); store.publish("a", members(1))')
    release('mirror = Mirror("mirror"); upload = mirror.upload(); part = upload.add(b"part")')
    working(f'Mirror("mirror").upgrade({packed})')
    before = fingerprint(tmp_path / "mirror")
    for code in (
        READ,
        'store.publish("b", members(2))',
        'upload.publish("c", {"part": part})',
        "mirror.prune(grace=0)",
        'Mirror("mirror").verify(repair=True)',
    ):
        assert release.error(code) == "Unsupported"
    assert fingerprint(tmp_path / "mirror") == before
    assert working(READ) == {"a": 1}


def test_the_release_uses_a_store_in_which_chunks_are_cached(release, working):
    working("""
        Store("writer", push_to=Mirror("mirror").create(True).url).publish("a", {"v": bytes(9**7)})
        store = Store("both", mirrors=["mirror"], cache_size="50M")
        store.publish("b", members(2))
        store.get("a").stream("v").read(9), store.get("a")["v"][0]
    """)
    assert release('store = Store("both"); store.gc(); seeds(store), store.verify().ok') == [
        {"b": 2},
        True,
    ]
    assert working('len(store.get("a")["v"])') == 9**7
