"""A new version's recipe points to the pages that it shares with an earlier one."""

import os
from pathlib import Path

import pytest

import casstore
from casstore.mirror.chunks.reading import Recipe
from casstore.mirror.index import Index
from tests.kit import truncate
from tests.mirror.samples import MiB, noise, spans

OLD = noise(24 * MiB)
NEW = OLD[: 12 * MiB] + OLD[12 * MiB + 1000 :]


def head_of(mirror, artifact):
    index, id = Index(mirror.url), artifact.manifest.entries["v"].id
    return Recipe(index.backend, id, index.object(index.head(), id)).head


def push(store, mirror, data):
    artifact = store.publish("a", {"v": data}, overwrite=True)
    store.push(mirror.url, overwrite=True)
    return head_of(mirror, artifact)


@pytest.mark.parametrize("has_memo", [True, False])
def test_borrowed_pages_outlive_their_base(store, host, packed, has_memo):
    old = push(store, packed, OLD)
    new = push(store if has_memo else host(), packed, NEW)
    own = [page for page in new.pages if page.span.file not in old.files]
    assert 0 < len(own) < len(new.pages) / 2
    packed.prune(grace=0)
    assert packed.verify().ok
    assert host(mirrors=[packed.url]).get("a")["v"] == NEW


def test_a_lost_file_of_pages_is_not_borrowed_from_though_a_memo_has_them(store, host, packed):
    (lost,) = push(store, packed, OLD).files
    push(store, packed, NEW)
    os.unlink(f"{packed.url}/{lost}")
    push(store, packed, NEW + b"more")
    assert host(mirrors=[packed.url]).get("a")["v"] == NEW + b"more"


def test_pushing_again_heals_a_damaged_page_that_was_borrowed(store, host, packed):
    old = push(store, packed, OLD)
    span = next(page.span for page in push(store, packed, NEW).pages if page.span.file in old.files)
    data = bytearray((path := Path(packed.url, span.file)).read_bytes())
    data[span.offset] ^= 1
    path.unlink()
    path.write_bytes(data)
    with pytest.raises(casstore.Corrupt):
        host().pull(packed.url)
    store.push(packed.url)
    assert host(mirrors=[packed.url]).get("a")["v"] == NEW


def test_a_recipe_may_borrow_every_page(store, host, packed):
    start = OLD[: push(store, packed, OLD).pages[1].end]
    head = push(store, packed, start)
    assert next(iter(head.files.values())).length == head.length
    assert host(mirrors=[packed.url]).get("a")["v"] == start


def test_no_page_is_borrowed_from_a_recipe_that_is_cut_short(host, packed, tmp_path):
    writer, data = host(push_to=packed.url, durable=False), noise(12 * MiB)
    recipe = spans(packed.url, writer.publish("old", {"v": data}), "v")[-1]
    truncate(tmp_path / "m" / recipe.file)
    writer.publish("new", {"v": b"more" + data})
    assert host(mirrors=[packed.url]).get("new")["v"] == b"more" + data
