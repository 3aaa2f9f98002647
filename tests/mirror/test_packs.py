"""Prune, verify and repair on packed mirrors."""

import os

import pytest

import casstore
from casstore.mirror.blobs import is_pack
from casstore.mirror.upkeep import repack
from tests.kit import fingerprint, flip, objects, truncate
from tests.mirror.conftest import PACKED
from tests.mirror.samples import MiB, noise, spans, stored

KEPT, DROPPED = noise(3 * MiB, 1), noise(3 * MiB, 2)


def with_orphans(writer, mirror):
    """Leave a pack that is half orphans, in which a large and a small member still lie."""
    writer.publish("a", {"large": KEPT + DROPPED, "small": b"kept", "other": b"dropped"})
    artifact = writer.publish("b", {"large": KEPT, "small": b"kept"})
    mirror.remove("a")
    return artifact


def during(transfer, act):
    """Call `act` once, when `transfer` has settled what to send and before it commits."""
    results = []

    class Meddler:
        def begin(self, *_):
            pass

        def advance(self, _):
            if not results:
                results.append(None)
                with casstore.reporting(self):
                    results[0] = act()

    with casstore.reporting(Meddler()):
        transfer()
    (result,) = results
    return result


@PACKED
def test_prune_repacks_and_a_reader_that_is_open_goes_on(host, url):
    mirror = casstore.Mirror(url)
    with_orphans(host(push_to=url), mirror)
    early, late = (host(mirrors=[url]).get("b") for _ in range(2))
    file = late.stream("large")
    assert file.read(10) == KEPT[:10]

    assert mirror.prune(grace="1h").freed_bytes == 0
    assert dict(early) == {"large": KEPT, "small": b"kept"}
    assert mirror.prune(grace=0).freed_bytes > len(KEPT + DROPPED)
    assert len(KEPT) < stored(url) < 1.01 * len(KEPT)
    assert (file.read(), late["small"]) == (KEPT[10:], b"kept")
    assert mirror.verify().ok
    assert mirror.prune(grace=0).freed_bytes == 0


def test_a_dry_run_changes_nothing_and_counts_the_packs_that_would_go(host, packed):
    with_orphans(host(push_to=packed.url), packed)
    before = fingerprint(packed.url)
    promised = packed.prune(grace=0, dry_run=True).freed_bytes
    assert fingerprint(packed.url) == before
    assert packed.prune(grace=0).freed_bytes == pytest.approx(promised, rel=0.01)


def test_a_pack_with_few_orphans_is_not_rewritten(host, packed):
    writer = host(push_to=packed.url)
    writer.publish("a", {"v": KEPT + DROPPED})
    artifact = writer.publish("a", {"v": KEPT + DROPPED[:-9]}, overwrite=True)
    before = spans(packed.url, artifact, "v")
    packed.prune(grace=0)
    assert spans(packed.url, artifact, "v") == before


def test_a_push_whose_base_is_pruned_meanwhile_sends_those_chunks_after_all(store, host, packed):
    host(push_to=packed.url).publish("base", {"v": KEPT})
    packed.remove("base")
    store.publish("borrower", {"v": KEPT + b"more"})
    condemned = objects(packed.url)
    assert during(lambda: store.push(packed.url), lambda: packed.prune(grace="1h")).condemned_bytes
    for path in condemned:  # as a stalled pruner may, at any later time
        path.unlink()
    assert host(mirrors=[packed.url]).get("borrower")["v"] == KEPT + b"more"


def test_a_push_whose_base_is_repacked_meanwhile_follows_it(store, host, packed):
    with_orphans(host(push_to=packed.url), packed)
    store.publish("borrower", {"v": KEPT + b"more"})
    during(lambda: store.push(packed.url), lambda: packed.prune(grace="1h"))
    packed.prune(grace=0)
    assert packed.verify().ok
    assert stored(packed.url) < 1.2 * len(KEPT)


def test_a_recipe_keeps_the_pages_that_it_borrows_when_their_base_goes(host, packed):
    writer, data = host(push_to=packed.url), noise(16 * MiB)
    writer.publish("a", {"v": data})
    artifact = writer.publish("a", {"v": data + b"more"}, overwrite=True)
    needed = {span.file for span in spans(packed.url, artifact, "v")}
    assert len([file for file in needed if not is_pack(file)]) == 2
    packed.prune(grace=0)
    assert host(mirrors=[packed.url]).get("a")["v"] == data + b"more"


def test_nothing_is_borrowed_from_a_pack_that_is_lost(store, host, packed, tmp_path):
    base_object = host(push_to=packed.url).publish("base", {"v": KEPT})
    (tmp_path / "m" / spans(packed.url, base_object, "v")[0].file).unlink()
    store.publish("borrower", {"v": KEPT + b"more"})
    store.push(packed.url)
    assert host(mirrors=[packed.url]).get("borrower")["v"] == KEPT + b"more"


DAMAGE = {
    "flipped": lambda path, span: flip(path, span.offset + span.length // 2),
    "cut short": lambda path, span: truncate(path),
    "deleted": lambda path, span: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("part", ["chunk", "recipe", "small object"])
def test_damage_is_never_read_and_is_found_and_healed(store, host, packed, tmp_path, damage, part):
    values = {"v": noise(9000) if part == "small object" else KEPT}
    artifact = store.publish("a", values)
    store.push(packed.url)
    host(push_to=packed.url).publish("other", {"v": DROPPED})
    span = spans(packed.url, artifact, "v")[-2 if part == "chunk" else -1]
    DAMAGE[damage](tmp_path / "m" / span.file, span)

    with pytest.raises((casstore.Corrupt, casstore.Miss)):
        host(mirrors=[packed.url]).get("a")["v"]
    assert dict(host(mirrors=[packed.url, store.root]).get("a")) == values
    assert packed.verify().broken_refs == packed.verify(repair=True).broken_refs == ["a"]
    store.push(packed.url)
    packed.prune(grace=0)
    assert packed.verify().ok
    assert dict(host(mirrors=[packed.url]).get("a")) == values


def test_prune_deletes_nothing_while_it_cannot_read_a_recipe(host, packed, tmp_path):
    artifact = with_orphans(host(push_to=packed.url), packed)
    flip(tmp_path / "m" / spans(packed.url, artifact, "large")[-1].file)
    before = stored(packed.url)
    with pytest.raises(casstore.Corrupt, match="deletes nothing"):
        packed.prune(grace=0)
    assert stored(packed.url) >= before


def test_repacking_copies_no_damaged_frame_and_keeps_its_pack(host, packed, tmp_path):
    span = spans(packed.url, with_orphans(host(push_to=packed.url), packed), "large")[3]
    flip(path := tmp_path / "m" / span.file, span.offset + 9)
    packed.prune(grace=0)
    flip(path, span.offset + 9)
    assert packed.verify().ok


def test_repacking_does_not_undo_a_repair(host, packed, tmp_path, monkeypatch):
    writer, data = host(push_to=packed.url), noise(12 * MiB)
    writer.publish("a", {"v": data + DROPPED})
    artifact = writer.publish("a", {"v": data}, overwrite=True)
    packs = {tmp_path / "m" / span.file for span in spans(packed.url, artifact, "v")}
    commit_moves = repack.commit_moves

    def repair_first(*arguments):
        flip(max(packs, key=os.path.getsize), MiB)  # the full pack, which is not being rewritten
        assert packed.verify(repair=True).broken_refs == ["a"]
        writer.push(packed.url)
        return commit_moves(*arguments)

    monkeypatch.setattr(repack, "commit_moves", repair_first)
    packed.prune(grace="1h")
    assert packed.verify().ok


def test_a_plain_mirror_needs_no_recipe_and_repair_drops_a_damaged_one(store, host, nginx):
    mirror, artifact = casstore.Mirror(nginx.folder).create(), store.publish("a", {"v": KEPT})
    store.push(mirror.url)
    flip(nginx.folder / spans(mirror.url, artifact, "v")[-1].file)
    assert host(mirrors=[nginx.url]).get("a")["v"] == KEPT
    assert host(mirrors=[nginx.url]).get("a").stream("v").read(9) == KEPT[:9]
    assert (mirror.verify().ok, mirror.verify(repair=True).ok) == (False, True)
    assert mirror.upgrade().objects == 1
    assert mirror.verify().ok


def test_local_damage_is_not_packed(store, packed):
    for size in (9, 2 * MiB):
        flip(store.publish(f"a{size}", {"v": noise(size)}).path("v"))
        with pytest.raises(casstore.Corrupt, match="damaged here"):
            store.push(packed.url, f"a{size}")
    assert packed.refs() == []
