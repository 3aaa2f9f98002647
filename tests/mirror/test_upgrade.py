"""`create` and `upgrade` give a mirror its layout."""

import json
import os

import numpy as np
import pytest

import casstore
from casstore.mirror.index import Index
from casstore.mirror.index.creation import required_features
from tests.kit import fingerprint, flip
from tests.mirror.samples import MiB, make_unchunked, noise, spans, stored, tokens

VALUES = {"tokens": tokens(400_000), "noise": noise(2 * MiB), "small": b"s"}
LONG = {"description": "x" * 1000}


def layout(url):
    head = Index(str(url)).head()
    return "packed" if head.is_packed else "plain" if head.has_recipes else "unchunked"


def check(artifact):
    assert np.array_equal(artifact["tokens"], VALUES["tokens"])
    assert (artifact["noise"], artifact["small"]) == (VALUES["noise"], b"s")


def test_the_default_is_packed_in_a_bucket_and_plain_in_a_folder(url):
    casstore.Mirror(url).create()
    assert layout(url) == ("packed" if "://" in url else "plain")
    assert casstore.Mirror(url).create().refs() == []


@pytest.mark.parametrize("first", ["push", "push_to", "upload"])
def test_a_first_push_makes_the_default_layout_and_writes_in_it(host, url, first):
    if first == "upload":
        upload = casstore.Mirror(url).upload()
        upload.publish("a", {name: upload.add(value) for name, value in VALUES.items()})
    else:
        (store := host(push_to=url if first == "push_to" else None)).publish("a", VALUES)
        store.push(url)
    assert layout(url) == ("packed" if "://" in url else "plain")
    assert required_features((index := Index(url)).backend) == index.head().requires
    assert casstore.Mirror(url).upgrade().objects == 0
    check(host(mirrors=[url]).get("a"))


def test_a_new_shared_root_is_plain(tmp_path):
    casstore.Store(tmp_path / "m", shared=True).publish("a", VALUES)
    assert layout(tmp_path / "m") == "plain"
    assert casstore.Mirror(tmp_path / "m").upgrade().objects == 0


def test_an_unchunked_mirror_stays_so_through_pushes_and_prunes(host, url):
    make_unchunked(url)
    host(push_to=url).publish("a", VALUES)
    casstore.Mirror(url).prune(grace=0)
    assert layout(url) == "unchunked"
    check(host(mirrors=[url]).get("a"))


@pytest.mark.parametrize("packed", [False, True])
def test_upgrade_keeps_every_ref_and_readers_that_are_open(host, url, packed):
    make_unchunked(url)
    mirror = casstore.Mirror(url)
    host(push_to=url).publish("a", VALUES, LONG)
    refs, before, opened = mirror.refs(), stored(url), host(mirrors=[url]).get("a", LONG)
    assert mirror.upgrade(packed).objects == (5 if packed else 2)
    assert mirror.upgrade().objects == 0
    mirror.prune(grace=0)
    assert layout(url) == ("packed" if packed else "plain")
    assert stored(url) < (0.6 if packed else 1.01) * before
    assert (mirror.refs(), mirror.verify().ok) == (refs, True)
    check(opened)
    check(host(mirrors=[url]).get("a", LONG))


def test_a_plain_mirror_can_be_packed_but_not_the_other_way(host, tmp_path):
    mirror = casstore.Mirror(tmp_path / "m").create(packed=False)
    host(push_to=mirror.url).publish("a", VALUES)
    with pytest.raises(casstore.InvalidInput, match="mirror upgrade"):
        mirror.create(packed=True)
    mirror.upgrade(packed=True)
    mirror.prune(grace=0)
    before = fingerprint(mirror.url)
    with pytest.raises(casstore.InvalidInput, match="cannot be made plain"):
        mirror.upgrade(packed=False)
    assert fingerprint(mirror.url) == before
    check(host(mirrors=[mirror.url]).get("a"))


def test_a_typo_or_someones_folder_is_refused_and_left_alone(store, tmp_path):
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/file").touch()
    before = fingerprint(tmp_path)
    with pytest.raises(casstore.Unavailable):
        casstore.Mirror(tmp_path / "typo").upgrade()
    with pytest.raises(casstore.InvalidInput, match="True, False or None"):
        casstore.Mirror(tmp_path / "new").create("yes")
    for target in (tmp_path / "theirs", store.root):
        with pytest.raises(casstore.InvalidInput, match="mirror"):
            casstore.Mirror(target).create()
        with pytest.raises((casstore.InvalidInput, casstore.Unavailable), match="mirror"):
            casstore.Mirror(target).upgrade()
    assert fingerprint(tmp_path) == before


def test_a_damaged_object_is_named_and_the_rest_is_upgraded(store, host, tmp_path):
    mirror, artifact = casstore.Mirror(tmp_path / "m"), store.publish("a", VALUES)
    store.push(mirror.url)
    flip(tmp_path / "m" / spans(mirror.url, artifact, "noise")[0].file)
    with pytest.raises(casstore.Corrupt, match="but for 1 damaged object"):
        mirror.upgrade(packed=True)
    mirror.verify(repair=True)
    assert store.push(mirror.url).objects == 1
    assert mirror.upgrade().objects == 0
    check(host(mirrors=[mirror.url]).get("a"))


def test_an_upload_that_began_before_an_upgrade_is_published_after_it(host, tmp_path):
    mirror = casstore.Mirror(tmp_path / "m")
    upload = mirror.upload()
    receipts = {name: upload.add(value) for name, value in VALUES.items()}
    mirror.upgrade(packed=True)
    mirror.prune(grace=0)
    upload.publish("a", receipts)
    check(host(mirrors=[mirror.url]).get("a"))
    assert mirror.upgrade().objects == 3
    assert mirror.verify().ok


def test_a_shared_root_goes_on_working_when_it_is_packed(tmp_path):
    store = casstore.Store(tmp_path / "m", shared=True)
    store.publish("a", VALUES)
    casstore.Mirror(store.root).upgrade(packed=True)
    casstore.Mirror(store.root).prune(grace=0)
    check(store.get("a"))
    check(casstore.Store(store.root).publish("b", VALUES | {"more": 1}))


def test_repair_restores_the_format_file_with_the_layout(packed, tmp_path):
    path = tmp_path / "m/casstore.json"
    whole = path.read_bytes()
    assert json.loads(whole)["requires"] == ["chunks", "packs"]
    for size in range(len(whole) - 1):
        path.unlink()
        path.write_bytes(whole[:size])
        assert casstore.Mirror(packed.url).verify(repair=True).ok
        assert path.read_bytes() == whole


def test_a_bit_flipped_on_the_way_is_not_taken_for_a_newer_format(store, packed, monkeypatch):
    pread, flipped = os.pread, []

    def flip_once(*arguments):
        data = pread(*arguments)
        if data.startswith(b'{"casstore": "mirror"') and not flipped:
            flipped.append(data := data.replace(b"chunks", b"chqnks"))
        return data

    store.publish("a", {"v": b"1"})
    monkeypatch.setattr(os, "pread", flip_once)
    assert store.push(packed.url).refs == 1 and flipped
