"""Only the chunks that the other side lacks are sent."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import casstore
from casstore.mirror.chunks import cutting, frames
from casstore.mirror.object_record import LARGEST_FRAME
from tests.kit import fingerprint, tree
from tests.mirror.conftest import PACKED
from tests.mirror.samples import MiB, noise, offsets, stored, tokens

LENGTHS = np.random.default_rng(1).integers(1, 5000, 1_500_000)
EDITS = {
    "appended": lambda: (tokens()[:-15_000], tokens()),
    "document dropped": lambda: (tokens(), np.delete(tokens(), slice(700_001, 701_000))),
    "record dropped": lambda: (offsets(LENGTHS), offsets(np.delete(LENGTHS, 1000))),
    "bytes inserted": lambda: (noise(12 * MiB), b"new" + noise(12 * MiB)),
}
SMALL_SHARE = 0.05 * 12_000_000


def same(one, other):
    return bytes(memoryview(one)) == bytes(memoryview(other))


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_costs_a_packed_mirror_a_few_chunks_whoever_pushes_it(host, packed, edit):
    old, new = EDITS[edit]()
    host(push_to=packed.url, durable=False).publish("old", {"v": old})
    before, other = stored(packed.url), host(durable=False)
    other.publish("new", {"v": new})
    assert 0 < other.push(packed.url).size < stored(packed.url) - before < SMALL_SHARE
    assert same(host(mirrors=[packed.url]).get("new")["v"], new)


@pytest.mark.parametrize("layout", ["plain", "packed"])
@pytest.mark.parametrize("edit", EDITS)
def test_a_pull_over_http_brings_only_the_edit(host, nginx, start_proxy, layout, edit):
    old, new = EDITS[edit]()
    mirror, mine = casstore.Mirror(nginx.folder).create(packed=layout == "packed"), host()
    writer, proxy = host(push_to=mirror.url), start_proxy(nginx.url)
    writer.publish("a", {"v": old})
    mine.pull(proxy.url)
    writer.publish("a", {"v": new}, overwrite=True)
    proxy.reset_counts()
    assert 0 < mine.pull(proxy.url, overwrite=True).size < proxy.bytes_down < SMALL_SHARE
    assert same(mine.get("a")["v"], new)
    assert mine.verify().ok


@pytest.mark.parametrize("old_version", ["built here", "pushed from here", "read through"])
def test_whatever_this_host_has_of_an_older_version_is_used(host, packed, old_version):
    old, new = EDITS["document dropped"]()
    writer, mine = host(push_to=packed.url), host()
    if old_version == "read through":
        writer.publish("b", {"v": old})
        kept = casstore.Store(mine.root, mirrors=[packed.url]).get("b")
        assert same(kept["v"], old)
    else:
        mine.publish("a" if old_version == "built here" else "b", {"v": old})
    if old_version == "pushed from here":
        mine.push(packed.url)
    writer.publish("a", {"v": new})
    assert mine.pull(packed.url, "a", overwrite=True).size < stored(packed.url) / 20
    assert same(mine.get("a")["v"], new)


@PACKED
def test_tokens_are_compressed_and_noise_grows_by_almost_nothing(store, host, url):
    store.publish("tokens", {"v": tokens()})
    assert store.push(url).size < stored(url) < 0.25 * tokens().nbytes
    store.publish("noise", {"v": noise(9 * MiB)})
    assert 9 * MiB < store.push(url).size < 1.001 * 9 * MiB
    reader = host(mirrors=[url])
    assert same(reader.get("tokens")["v"], tokens())
    assert reader.get("noise")["v"] == noise(9 * MiB)


def test_a_chunk_that_repeats_within_a_push_is_stored_and_fetched_once(store, host, packed):
    block = noise(3 * MiB)
    store.publish("a", {"twice": block * 2, "again": b"x" + block})
    store.push(packed.url)
    assert stored(packed.url) < 1.3 * len(block)
    assert host().pull(packed.url).size < 2.3 * len(block)


def test_many_small_files_take_few_requests(store, host, s3, s3_proxy, tmp_path):
    (source := tmp_path / "files").mkdir()
    for n in range(2000):
        (source / str(n)).write_bytes(noise(4096, n))
    store.publish("a", {"files": source})
    casstore.Mirror(s3.url).create()
    for transfer in (store.push, (mine := host()).pull):
        s3_proxy.reset_counts()
        transfer(s3.url)
        assert s3_proxy.requests <= 25
    assert tree(mine.get("a").checkout(tmp_path / "out") / "files") == tree(source)


def test_members_around_the_size_of_a_frame_arrive_whole(store, host, chunked):
    sizes = [0, 1, LARGEST_FRAME - 1, LARGEST_FRAME, LARGEST_FRAME + 1]
    values = {f"noise {size}": noise(size, size) for size in sizes}
    values |= {"zeros": bytes(2 * MiB), "wide": np.zeros(9000, "U80"), "empty": np.zeros((0, 3))}
    values["wraps around"] = np.arange(2**31 - 200_000, 2**31 + 200_000).astype(np.int32)
    pushed, mine = store.publish("a", values), host()
    store.push(chunked.write)
    mine.pull(chunked.read)
    assert mine.get("a") == pushed
    assert mine.verify().ok
    assert casstore.Mirror(chunked.read).verify().ok


def test_a_plain_folder_is_still_mapped_in_place(store, host, tmp_path):
    mirror = casstore.Mirror(folder := tmp_path / "m").create()
    store.publish("a", {"v": tokens()})
    store.push(mirror.url)
    before, artifact = fingerprint(folder), host(mirrors=[folder]).get("a")
    assert artifact.path("v").is_relative_to(folder)
    assert artifact.lazy("v")[-1] == tokens()[-1]
    assert fingerprint(folder) == before


@settings(max_examples=25)
@given(
    dtype=st.sampled_from(["<i4", "<u4", "<i8", "<u8", ">i8", "<u2", "<f4"]),
    count=st.integers(0, 200_000),
    header=st.integers(0, 200),
    step=st.sampled_from([0, 1, 1000, 2**31, 2**63 - 1]),
)
def test_chunks_and_frames_give_back_the_bytes(dtype, count, header, step):
    steps = np.random.default_rng(count).integers(0, step, count, endpoint=True, dtype=np.uint64)
    data = bytes(header) + np.cumsum(steps).astype(dtype).tobytes()
    items = cutting.Items(header, np.dtype(dtype).itemsize, dtype[:2] in ("<i", "<u"))
    _, chunks = cutting.cut(lambda start, size: data[start : start + size], len(data), items)
    contents = [chunk.content_of(data[chunk.start : chunk.end]) for chunk in chunks]
    decoded = [frames.decode(frames.encode(each, items.width), len(each)) for each in contents]
    assert b"".join(map(cutting.Chunk.bytes_of, chunks, decoded)) == data


@pytest.mark.parametrize("dtype, header", [("<i8", b""), ("<u4", b""), ("<i8", b"index v1.0")])
def test_a_record_dropped_from_a_raw_index_costs_a_few_chunks(store, host, packed, dtype, header):
    sent = []
    for lengths in (LENGTHS[:800_000], np.delete(LENGTHS[:800_000], 1000)):
        data = header + offsets(lengths).astype(dtype).tobytes()
        store.publish("a", {"v.idx": data}, overwrite=True)
        sent.append(store.push(packed.url, overwrite=True).size)
    assert sent[1] < 0.03 * len(data) < sent[0]
    assert host(mirrors=[packed.url]).get("a")["v.idx"] == data
