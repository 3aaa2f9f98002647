"""`stream` and `lazy` fetch and check only the chunks that are asked for."""

import concurrent.futures
import io
import os
import pickle
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import casstore
from tests.kit import flip
from tests.mirror.samples import MiB, noise, offsets, spans
from tests.support import servers

DATA = noise(24 * MiB)


@pytest.fixture(params=["plain", "packed"])
def served(request, host, nginx, start_proxy):
    """`served(members)` gives them as an artifact, and the proxy through which it is read."""
    mirror = casstore.Mirror(nginx.folder).create(packed=request.param == "packed")

    def serve(members, **options):
        host(push_to=mirror.url, durable=False).publish("a", members)
        proxy = start_proxy(nginx.url)
        return host(mirrors=[proxy.url], **options).get("a"), proxy

    return serve


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    folder = tmp_path_factory.mktemp("partial")
    mirror = casstore.Mirror(folder / "m").create(packed=True)
    cube = np.arange(70 * 50 * 90, dtype="<i4").reshape(70, 50, 90)
    values = {
        "bytes": DATA[: 2 * MiB],
        "c": cube,
        "fortran": np.asfortranarray(cube),
        "offsets": offsets(np.arange(200_000) % 7),
        "records": np.ones(100_000, [("a", "<f8"), ("b", ">u2", 3)]),
        "small": np.arange(12).reshape(3, 4),
        "scalar": np.array(1.5),
        "empty": np.zeros((0, 3)),
    }
    casstore.Store(folder / "writer", push_to=mirror.url).publish("a", values)
    return casstore.Store(folder / "reader", mirrors=[mirror.url]).get("a"), values


def test_a_cold_read_moves_little_more_than_it_asks_for(served):
    artifact, proxy = served({"v": DATA})
    with artifact.stream("v") as file:
        file.seek(13_000_001)
        assert file.read(1_000_000) == DATA[13_000_001:14_000_001]
    assert proxy.requests <= 10
    assert proxy.bytes_down <= 1_500_000


def test_sequential_reads_are_fetched_ahead_and_only_once(served):
    artifact, proxy = served({"v": DATA})
    for most_requests in (40, 0):
        proxy.reset_counts()
        with artifact.stream("v") as file:
            assert b"".join(iter(lambda: file.read(50_000), b"")) == DATA
        assert proxy.requests <= most_requests
        assert proxy.bytes_down < 1.01 * len(DATA)
    assert artifact["v"] == DATA
    assert proxy.bytes_down == 0


def test_pyarrow_reads_one_row_group_of_a_remote_file(served, tmp_path):
    table = pa.table({"x": np.frombuffer(DATA, np.int64)})
    pq.write_table(table, path := tmp_path / "t.parquet", row_group_size=len(table) // 24)
    artifact, proxy = served({"t.parquet": path})
    found = pq.ParquetFile(artifact.stream("t.parquet")).read_row_group(7)
    assert found == pq.ParquetFile(path).read_row_group(7)
    assert proxy.bytes_down < path.stat().st_size / 10


def test_scattered_rows_cost_a_chunk_each(served):
    rows = np.frombuffer(DATA, np.uint16).reshape(-1, 512)
    artifact, proxy = served({"v": rows})
    lazy, wanted = artifact.lazy("v"), [20_000, 5, -1, 9000, 5]
    assert (lazy.shape, lazy.dtype, len(lazy)) == (rows.shape, rows.dtype, len(rows))
    assert np.array_equal(lazy[wanted], rows[wanted])
    assert proxy.bytes_down < 1.2 * MiB


@pytest.mark.server
def test_a_server_that_ignores_ranges_still_gives_the_right_bytes(host, tmp_path):
    mirror = casstore.Mirror(tmp_path / "m").create(packed=True)
    host(push_to=mirror.url).publish("a", {"v": DATA, "small": b"s"})
    with servers.nginx(tmp_path / "m", "max_ranges 0;") as url:
        artifact = host(mirrors=[url]).get("a")
        (file := artifact.stream("v")).seek(-5 * MiB, os.SEEK_END)
        assert (file.read(9), artifact["small"]) == (DATA[-5 * MiB :][:9], b"s")


def test_reads_cross_the_pages_of_a_recipe(host, packed):
    host(push_to=packed.url).publish("a", {"v": DATA})
    reader = host(mirrors=[packed.url])
    file = reader.get("a").stream("v")
    for start in range(len(DATA) - 9, 0, -3 * MiB // 2):
        file.seek(start)
        assert file.read(MiB) == DATA[start : start + MiB]
    assert reader.get("a")["v"] == DATA


READS = st.one_of(
    st.tuples(st.sampled_from(["read", "readline"]), st.integers(-1, 300_000)),
    st.tuples(st.just("seek"), st.integers(0, 3 * MiB)),
    st.tuples(st.just("seek"), st.integers(-MiB, 9), st.just(os.SEEK_END)),
    st.tuples(st.just("tell")),
)


@settings(max_examples=40)
@given(st.lists(READS, max_size=12))
def test_a_stream_behaves_as_a_file(remote, calls):
    artifact, values = remote
    ours, theirs = artifact.stream("bytes"), io.BytesIO(values["bytes"])
    for name, *arguments in calls:
        assert getattr(ours, name)(*arguments) == getattr(theirs, name)(*arguments)


@st.composite
def indexes(draw, shape):
    kinds = [arrays.basic_indices(shape, allow_newaxis=True)]
    if shape and 0 not in shape:
        rows = st.lists(st.integers(-shape[0], shape[0] - 1), max_size=5)
        mask = st.integers(1, 99).map(lambda step: np.arange(shape[0]) % step == 0)
        kinds += [arrays.integer_array_indices(shape), rows, mask]
        kinds.append(st.tuples(st.just(...), st.lists(st.integers(-1, 0), max_size=3)))
    return draw(st.one_of(kinds))


@pytest.mark.parametrize("name", ["c", "fortran", "offsets", "records", "small", "scalar", "empty"])
@settings(max_examples=40)
@given(data=st.data())
def test_a_lazy_array_is_indexed_as_numpy_does(remote, name, data):
    artifact, values = remote
    index = data.draw(indexes(values[name].shape))
    found, expected = artifact.lazy(name)[index], values[name][index]
    assert (type(found), found.dtype, found.shape) == (
        type(expected),
        expected.dtype,
        expected.shape,
    )
    assert np.array_equal(found, expected)


def test_standard_readers_take_a_stream_and_a_lazy_array(remote, host, packed):
    artifact, values = remote
    assert np.array_equal(np.load(artifact.stream("c")), values["c"])
    assert np.array_equal(np.asarray(artifact.lazy("fortran")), values["fortran"])
    assert np.array_equal(list(artifact.lazy("small")), values["small"])
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("filler", DATA[: 2 * MiB])
        writer.writestr("text", "one\ntwo\n")
    host(push_to=packed.url).publish("a", {"zip": archive.getvalue(), "text": b"\xc3\xa9\n" * MiB})
    found = host(mirrors=[packed.url]).get("a")
    assert zipfile.ZipFile(found.stream("zip")).read("text") == b"one\ntwo\n"
    assert set(io.TextIOWrapper(found.stream("text"), "utf-8")) == {"é\n"}


def test_threads_share_a_lazy_array_and_it_pickles_by_reference(remote):
    artifact, values = remote
    data = pickle.dumps(artifact.lazy("offsets"))
    assert len(data) < 2000
    lazy, starts = pickle.loads(data), range(0, 200_000, 997)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda start: lazy[start : start + 997], starts))
    assert np.array_equal(np.concatenate(found), values["offsets"])


def test_bad_arguments_are_named(remote):
    artifact, _ = remote
    with pytest.raises(casstore.InvalidInput, match="use stream"):
        artifact.lazy("bytes")
    with pytest.raises(casstore.Miss, match="no member 'typo'"):
        artifact.stream("typo")
    for index in (70, (0, 0, 0, 0), [0, -71], 1.5, np.ones(3, bool)):
        with pytest.raises(IndexError):
            artifact.lazy("c")[index]
    with artifact.stream("bytes") as file, pytest.raises(io.UnsupportedOperation):
        file.write(b"")
    with pytest.raises(ValueError, match="closed"):
        file.read()


def test_both_work_on_a_store_and_on_a_mirror_without_recipes(store, host, place):
    store.publish("a", {"v": (values := np.arange(300_000))})
    store.push(place.write)
    for artifact in (store.get("a"), host(mirrors=[place.read]).get("a")):
        assert np.array_equal(artifact.lazy("v")[7::1000], values[7::1000])
        with artifact.stream("v") as file:
            assert file.read() == store.get("a").path("v").read_bytes()


def test_a_damaged_chunk_fails_its_own_range_and_makes_the_ref_a_miss(
    store, host, packed, tmp_path
):
    artifact = store.publish("a", {"v": DATA[: 4 * MiB]})
    store.push(packed.url)
    span = spans(packed.url, artifact, "v")[0]
    flip(tmp_path / "m" / span.file, span.offset + 5)
    assert host(mirrors=[packed.url, store.root]).get("a").stream("v").read(9) == DATA[:9]
    reader = host(mirrors=[packed.url])
    file = reader.get("a").stream("v")
    with pytest.raises(casstore.Corrupt, match="damaged"):
        file.read(9)
    file.seek(MiB)
    assert file.read(9) == DATA[MiB:][:9]
    with pytest.raises(casstore.Miss, match="damaged"):
        reader.get("a")
    flip(tmp_path / "m" / span.file, span.offset + 5)
    assert reader.get("a").stream("v").read(9) == DATA[:9]


def test_a_damaged_range_of_a_plain_file_is_never_returned(store, host, nginx):
    artifact = store.publish("a", {"v": DATA[: 2 * MiB]})
    store.push(casstore.Mirror(nginx.folder).create().url)
    flip(nginx.folder / spans(nginx.folder, artifact, "v")[0].file, 5)
    with pytest.raises(casstore.Corrupt, match="damaged"):
        host(mirrors=[nginx.url]).get("a").stream("v").read(9)


def test_a_chunk_that_is_damaged_in_the_cache_is_fetched_again(host, packed):
    host(push_to=packed.url).publish("a", {"v": DATA[: 2 * MiB]})
    reader = host(mirrors=[packed.url])
    for _ in range(2):
        assert reader.get("a").stream("v").read() == DATA[: 2 * MiB]
        kept = list(reader.root.glob("cache/*/*.chunk"))
        assert len(kept) > 8
        for path in kept:
            flip(path)


def test_with_full_verification_the_whole_member_is_checked_against_its_id(host, packed):
    host(push_to=packed.url).publish("a", {"v": DATA[: 2 * MiB]})
    reader = host(mirrors=[packed.url], verify="full")
    assert reader.get("a").stream("v").read(9) == DATA[:9]
    assert max(path.stat().st_size for path in reader.root.glob("cache/*/*")) == 2 * MiB


def test_after_a_scattered_read_has_failed_only_that_is_tried_again(host, packed, tmp_path):
    rows = np.frombuffer(DATA[: 6 * MiB], np.uint8).reshape(-1, 1024)
    span = spans(packed.url, host(push_to=packed.url).publish("a", {"v": rows}), "v")[1]
    flip(tmp_path / "m" / span.file, span.offset + 5)
    reader = host(mirrors=[packed.url])
    with pytest.raises(casstore.Corrupt, match="damaged"):
        reader.get("a").lazy("v")[[0, 5000]]
    with pytest.raises(casstore.Miss, match="damaged"):
        reader.get("a")
    flip(tmp_path / "m" / span.file, span.offset + 5)
    assert np.array_equal(reader.get("a").lazy("v")[[0, 5000]], rows[[0, 5000]])
    assert reader.usage().total_bytes < MiB


def test_lazy_arrays_keep_no_descriptors(store, host, packed):
    store.publish("a", {str(n): np.full(9, n) for n in range(40)})
    store.push(packed.url)
    for reader in (store, host(mirrors=[packed.url], cache_size="1M", durable=False)):
        artifact = reader.get("a")
        shards, before = [artifact.lazy(str(n)) for n in range(40)], len(os.listdir("/dev/fd"))
        assert [shard[0] for shard in shards] == list(range(40))
        assert len(os.listdir("/dev/fd")) < before + 10


def test_a_stream_stays_partial_when_its_mirror_is_packed_meanwhile(host, nginx):
    mirror = casstore.Mirror(nginx.folder).create(packed=False)
    host(push_to=mirror.url).publish("a", {"v": DATA[: 4 * MiB], "small": b"1"})
    reader = host(mirrors=[nginx.url])
    artifact = reader.get("a")
    assert artifact["small"] == b"1"  # so the reader knows the old index
    mirror.upgrade(packed=True)
    mirror.prune(grace=0)
    assert artifact.stream("v").read(9) == DATA[:9]
    assert reader.usage().total_bytes < MiB
