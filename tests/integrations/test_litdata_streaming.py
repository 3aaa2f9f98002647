"""litdata's StreamingDataset on a mirror behind nginx, fetching chunks as it needs them."""

import asyncio
import copy
import gc
import itertools
import pickle

import litdata
import numpy as np
import pytest
from litdata.streaming import Cache, TokensLoader
from torch.utils.data import DataLoader, Subset

import casstore
from casstore.integrations.litdata import StreamingDataset
from tests.support.proxy import Fault

from .kit import wait_until
from .remote import bytes_in, prefetchers, served

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")

CHUNKS, PER_CHUNK, WIDTH = 60, 8, 4096
CHUNK = PER_CHUNK * WIDTH * 8
WHOLE = CHUNKS * CHUNK
ALL = list(range(CHUNKS * PER_CHUNK))
ENCODINGS = {
    "plain": {"chunk_size": PER_CHUNK},
    "zipped": {"chunk_size": PER_CHUNK, "compression": "zstd", "compression_level": "chunk"},
    "tokens": {"chunk_size": PER_CHUNK * WIDTH, "item_loader": TokensLoader()},
}


def values(n):
    """They begin with `n`, and do not compress."""
    return np.concatenate([[n], np.random.default_rng(n).integers(-(2**63), 2**63, WIDTH - 1)])


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("remote")


@pytest.fixture(scope="module")
def mirror(home):
    with served(home) as (publisher, proxy):
        for name, encoding in ENCODINGS.items():
            (home / name).mkdir()
            cache = Cache(str(home / name), **encoding)
            for n in ALL:
                cache[n] = values(n) if name == "tokens" else {"values": values(n)}
            cache.done()
            cache.merge()
            publisher.publish(name, {f.name: f.read_bytes() for f in (home / name).iterdir()})
        yield proxy


@pytest.fixture
def proxy(mirror):
    mirror.rule = None
    mirror.reset_counts()
    return mirror


@pytest.fixture
def remote(proxy, tmp_path):
    def make(name="plain", node="node", cache_size=None, **options):
        store = casstore.Store(tmp_path / node, mirrors=[proxy.url], cache_size=cache_size)
        loader = {"item_loader": TokensLoader(WIDTH)} if name == "tokens" else {}
        return StreamingDataset(store.get(name), tmp_path / "views", **loader, **options)

    return make


def numbers(samples):
    found = []
    for sample in samples:
        array = sample["values"] if isinstance(sample, dict) else sample
        assert np.array_equal(array, values(int(array[0])))
        found.append(int(array[0]))
    return found


def load(dataset, workers=2, method="fork"):
    context = method if workers else None
    return litdata.StreamingDataLoader(
        dataset,
        batch_size=4,
        num_workers=workers,
        collate_fn=numbers,
        multiprocessing_context=context,
    )


def flat(batches):
    return list(itertools.chain(*batches))


def shelved(tmp_path):
    return list(tmp_path.glob("views/*/*/chunk-*"))


def test_only_the_index_is_fetched_at_first_and_then_two_chunks_ahead(remote, proxy):
    dataset = remote()
    assert len(dataset) == len(ALL)
    assert proxy.bytes_down < CHUNK / 2
    proxy.reset_counts()
    assert numbers([next(iter(dataset))]) == [0]
    wait_until(lambda: not prefetchers())
    assert 3 * CHUNK < proxy.bytes_down < 4 * CHUNK


@pytest.mark.parametrize("name", ENCODINGS)
def test_workers_stream_ten_times_the_cache(remote, proxy, tmp_path, name):
    bound = WHOLE // 10
    dataset = remote(name, cache_size=bound, shuffle=True, max_pre_download=1)
    empty, seen, stored, private = bytes_in(tmp_path / "node"), [], [], []
    for count, batch in enumerate(load(dataset)):
        seen += batch
        if count % 5 == 0:
            stored.append(bytes_in(tmp_path / "node") - empty)
            private.append(bytes_in(tmp_path / "views"))
    assert sorted(seen) == ALL
    assert max(stored) <= 1.1 * bound
    assert max(private) <= (4.2 * CHUNK if name == "zipped" else CHUNK / 10)
    assert WHOLE < proxy.bytes_down < 1.2 * WHOLE
    assert shelved(tmp_path) == []


def test_a_chunk_that_waits_its_turn_is_not_evicted(remote, proxy):
    samples = iter(remote(cache_size=5 * CHUNK))
    next(samples)
    wait_until(lambda: not prefetchers())
    other = remote(cache_size=5 * CHUNK)
    assert numbers(other[n] for n in (100, 200, 300)) == [100, 200, 300]
    proxy.reset_counts()
    assert numbers([other[8], other[16]]) == [8, 16]
    assert proxy.bytes_down == 0
    assert numbers(next(samples) for _ in range(23)) == ALL[1:24]


@pytest.mark.parametrize("cache_size", [None, 2 * WHOLE])
def test_a_second_epoch_that_fits_fetches_nothing(remote, proxy, cache_size):
    loader = load(remote(cache_size=cache_size, shuffle=True))
    first = flat(loader)
    proxy.reset_counts()
    second = flat(loader)
    assert (sorted(second), proxy.requests) == (ALL, 0)
    assert second != first


def test_a_local_artifact_is_read_where_it_lies(mirror, home, tmp_path):
    artifact = casstore.Store(home / "publisher").get("plain")
    samples = iter(StreamingDataset(artifact, tmp_path / "views"))
    next(samples)
    wait_until(lambda: not prefetchers())
    assert [link.samefile(artifact.path(link.name)) for link in shelved(tmp_path)] == [True] * 3


def test_max_cache_size_keeps_that_much_unpacked(remote, tmp_path):
    dataset = remote("zipped", max_cache_size=int(5.5 * CHUNK))
    assert numbers(dataset) == ALL
    assert len(shelved(tmp_path)) == 5


def test_chunks_that_are_read_by_index_are_unpacked_only_once(remote, tmp_path, monkeypatch):
    monkeypatch.setenv("MAX_CACHE_SIZE", "1G")  # or litdata's default depends on the free space
    dataset = remote("zipped")
    assert numbers(dataset[n] for n in (0, 100, 200, 1)) == [0, 100, 200, 1]
    assert len(shelved(tmp_path)) == 3
    assert numbers(dataset) == ALL
    assert shelved(tmp_path) == []


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_read_by_index_from_a_dataset_that_their_parent_has_read(remote, proxy, method):
    dataset = remote()
    assert numbers([dataset[9], *dataset[14:18]]) == [9, 14, 15, 16, 17]
    indexes = [17, 400, 9]
    subset = Subset(dataset, indexes)
    options = {"num_workers": 1, "collate_fn": numbers, "multiprocessing_context": method}
    assert flat(DataLoader(subset, **options)) == indexes
    assert proxy.bytes_down < 5 * CHUNK


def test_copies_read_apart_from_the_original(remote):
    dataset = remote()
    dataset[0]
    for other in (copy.copy(dataset), copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset))):
        assert numbers([other[1], dataset[50], other[90], dataset[2]]) == [1, 50, 90, 2]


def test_windows_fetch_their_own_chunks(remote, proxy):
    dataset, records = remote(), [3, 100, 200, 300, 101]

    async def together():
        return await asyncio.gather(*(dataset.aread_window(n, 0, 5) for n in records))

    windows = [dataset.read_window(400, 0, 5), *asyncio.run(together())]
    assert [w["values"].tolist() for w in windows] == [
        values(n)[:5].tolist() for n in [400, *records]
    ]
    assert proxy.bytes_down < 7 * CHUNK


def test_a_checkpoint_of_stock_litdata_resumes_without_the_chunks_it_had_read(remote, proxy, home):
    stock = load(litdata.StreamingDataset(str(home / "plain"), shuffle=True))
    batches = iter(stock)
    for _ in range(100):
        next(batches)
    state = copy.deepcopy(stock.state_dict())
    resumed = load(remote(shuffle=True))
    artifact = casstore.Store(home / "publisher").get("plain")
    state["dataset"]["input_dir_path"] = f"casstore:{artifact.id}"
    resumed.load_state_dict(state)
    assert list(resumed) == list(batches)
    assert 10 * CHUNK < proxy.bytes_down < 12 * CHUNK


def test_a_failed_fetch_is_raised_as_it_is_and_tried_again(remote, proxy):
    dataset = remote()
    proxy.rule = lambda exchange: Fault.CORRUPT
    with pytest.raises(casstore.Corrupt):
        dataset[0]
    proxy.rule = None
    assert numbers([dataset[0]]) == [0]


@pytest.mark.parametrize("name", ["plain", "zipped"])
def test_an_abandoned_epoch_leaves_no_thread_or_file(remote, tmp_path, name):
    dataset = remote(name)
    next(iter(load(dataset)))
    gc.collect()
    assert shelved(tmp_path) == []
    next(iter(dataset))
    del dataset
    gc.collect()
    assert (prefetchers(), list((tmp_path / "views").iterdir())) == ([], [])
