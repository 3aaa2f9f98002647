"""StreamingDataset in real DataLoaders, on local artifacts and through nginx."""

import copy
import itertools
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

import casstore
from casstore.integrations.pytorch import StreamingDataset, order
from tests.support.proxy import Fault

from .kit import PATIENCE, Forked, run_example, wait_until
from .remote import bytes_in, prefetchers, served

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")

SIZES = [9, 0, 14, 1, 8, 11, 7, 10, 13, 6, 12, 12]
ROWS = list(range(sum(SIZES)))  # 103, a prime

SHARDS, SHARD_ROWS, ROW_BYTES = 40, 64, 16 << 10
SHARD = SHARD_ROWS * ROW_BYTES
WHOLE = SHARDS * SHARD


@pytest.fixture
def artifact(store):
    """Each row is its own number."""
    shards = np.split(np.array(ROWS), np.cumsum(SIZES)[:-1])
    members = {f"shard-{n}": shard for n, shard in enumerate(shards)}
    return store.publish("rows", {**members, "config": {"not": "a shard"}})


@pytest.fixture(scope="module")
def mirror(tmp_path_factory):
    """The same rows, which do not compress and begin with their number, in shards and in one."""
    rows = np.random.default_rng(0).integers(-(2**63), 2**63, (SHARDS * SHARD_ROWS, ROW_BYTES // 8))
    rows[:, 0] = range(len(rows))
    with served(tmp_path_factory.mktemp("remote")) as (publisher, proxy):
        publisher.publish("shards", {f"{n}": s for n, s in enumerate(np.split(rows, SHARDS))})
        publisher.publish("huge", {"rows": rows})
        yield proxy


@pytest.fixture
def proxy(mirror):
    mirror.rule = mirror.mid_body = None
    mirror.reset_counts()
    return mirror


@pytest.fixture
def remote(proxy, tmp_path):
    def get(name="shards", node="node", **settings):
        return casstore.Store(tmp_path / node, mirrors=[proxy.url], **settings).get(name)

    return get


def numbers(samples):
    return [int(sample.reshape(-1)[0]) for sample in samples]


def load(dataset, workers=2, batch_size=4, method="fork", kind=DataLoader, **options):
    context = method if workers else None
    options = {"multiprocessing_context": context, "collate_fn": numbers, **options}
    return kind(dataset, batch_size, num_workers=workers, **options)


def flat(batches):
    return list(itertools.chain(*batches))


def take(loader, count):
    return list(itertools.islice(loader, count))


# Samples


def test_shards_are_read_in_the_natural_order_of_their_names_or_as_listed(artifact):
    assert numbers(StreamingDataset(artifact)) == ROWS
    assert numbers(StreamingDataset(artifact, "shard-1?", prefetch=0)) == ROWS[-24:]
    assert numbers(StreamingDataset(artifact, ["shard-3", "shard-0"])) == [23, *range(9)]
    assert numbers(StreamingDataset(artifact, "shard-1")) == []


def test_columns_stay_aligned_however_each_is_sharded(store):
    x = torch.arange(40, dtype=torch.bfloat16).reshape(20, 2)
    members = {"x/0": x[:7], "x/1": x[7:], "y[all]": np.arange(0, 40, 2, dtype=">i4")}
    columns = {"x": "x/*", "y": "y[all]"}
    dataset = StreamingDataset(store.publish("xy", members), columns, shuffle=True, block_bytes=64)
    (batch,) = DataLoader(dataset, 20)
    assert (batch["x"].dtype, batch["y"].dtype) == (torch.bfloat16, torch.int32)
    assert batch["x"][:, 0].tolist() == batch["y"].tolist() != sorted(batch["y"].tolist())
    assert sorted(batch["y"].tolist()) == list(range(0, 40, 2))


def test_a_sample_owns_its_memory(store):
    members = {"array": np.ones((5, 2), np.int8), "tensor": torch.ones(5, 2, dtype=torch.int8)}
    for sample in StreamingDataset(store.publish("ones", members)):
        assert (sample.tolist(), sample.untyped_storage().nbytes()) == ([1, 1], 2)
        sample += 1


def test_a_dataset_outlives_its_ref_and_the_callers_artifact(store, artifact):
    dataset = StreamingDataset(artifact)
    artifact.close()
    store.remove("rows")
    store.gc(keep_history=0)
    assert numbers(dataset) == ROWS


# Shuffling


def shuffled(artifact, epoch=0, **options):
    dataset = StreamingDataset(artifact, shuffle=True, **options)
    dataset.set_epoch(epoch)
    return dataset


def test_the_seed_and_the_epoch_shuffle_the_shards_and_the_rows_in_each(artifact):
    orders = [numbers(shuffled(artifact, epoch, seed=seed)) for epoch in (0, 1) for seed in (0, 1)]
    assert len(set(map(tuple, orders))) == 4
    assert orders[0] == numbers(shuffled(artifact))
    for rows in orders:
        assert sorted(rows) == ROWS
        grouped = itertools.groupby(rows, lambda n: np.searchsorted(np.cumsum(SIZES), n, "right"))
        shards = [list(shard) for _, shard in grouped]
        assert len(shards) == np.count_nonzero(SIZES)
        assert shards != sorted(shards)
        assert all(shard != sorted(shard) for shard in shards if len(shard) > 7)


def test_the_order_is_the_one_that_saved_states_refer_to(artifact):
    first = numbers(take(shuffled(artifact, 3, seed=7, block_bytes=100), 12))
    assert first == [70, 71, 72, 69, 68, 14, 13, 15, 16, 17, 60, 63]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_persistent_workers_follow_set_epoch_and_load_state_dict(artifact, method):
    dataset = shuffled(artifact)
    loader = load(dataset, method=method, persistent_workers=True)
    expected = [list(load(shuffled(artifact, epoch))) for epoch in (0, 1)]
    assert take(loader, 5) == expected[0][:5]
    state = dataset.state_dict(loader, 5)
    dataset.set_epoch(1)
    assert list(loader) == expected[1]
    dataset.load_state_dict(state)
    assert list(loader) == expected[0][5:]
    assert list(loader) == expected[0]


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda d: pickle.loads(pickle.dumps(d))]
)
def test_a_copy_has_an_epoch_of_its_own(artifact, duplicate):
    dataset = shuffled(artifact, 1)
    other = duplicate(dataset)
    loader = load(other, persistent_workers=True)
    first = list(loader)
    assert first == list(load(dataset))
    dataset.set_epoch(2)
    assert list(loader) == first
    other.set_epoch(2)
    assert list(loader) == list(load(dataset)) != first


# Ranks and workers


@pytest.mark.parametrize(
    ("remainder", "counts", "distinct"),
    [("drop", [34, 34, 34], 102), ("pad", [35, 35, 35], 103), ("keep", [34, 34, 35], 103)],
)
def test_ranks_and_workers_share_out_the_rows(artifact, remainder, counts, distinct):
    options = {"world_size": 3, "remainder": remainder, "batch_size": 4}
    loaders = [load(shuffled(artifact, rank=rank, **options)) for rank in range(3)]
    batches = [list(loader) for loader in loaders]
    assert [len(flat(each)) for each in batches] == [len(x.dataset) for x in loaders] == counts
    assert [len(each) for each in batches] == [len(loader) for loader in loaders] == [9, 9, 9]
    assert len(set(flat(flat(batches)))) == distinct


def test_other_rows_are_dropped_in_each_epoch_even_of_a_single_block(store):
    artifact = store.publish("one", {"rows": np.array(ROWS)})

    def dropped(epoch):
        ranks = [shuffled(artifact, epoch, rank=rank, world_size=2) for rank in (0, 1)]
        (row,) = set(ROWS) - set(numbers(flat(ranks)))
        return row

    assert len({dropped(epoch) for epoch in range(4)}) > 1


def test_workers_with_nothing_to_read_end_quietly(artifact):
    assert list(load(StreamingDataset(artifact, "shard-3"), workers=3)) == [[23]]


def test_the_environment_gives_the_rank_unless_arguments_do(artifact, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "2")
    assert numbers(StreamingDataset(artifact)) == ROWS[51:102]
    assert numbers(StreamingDataset(artifact, rank=0, world_size=1)) == ROWS
    monkeypatch.delenv("RANK")
    with pytest.raises(casstore.InvalidInput, match="RANK='' and WORLD_SIZE='2'"):
        StreamingDataset(artifact)


def test_a_process_group_made_after_the_dataset_stays_in_step(artifact, tmp_path):
    dataset = shuffled(artifact)

    def train(rank, method):
        torch.distributed.init_process_group(
            "gloo", f"file://{tmp_path}/group", rank=rank, world_size=2
        )
        seen = []
        for batch in load(dataset, workers=1, method=method):
            gathered = [None, None]
            torch.distributed.all_gather_object(gathered, batch)
            seen += flat(gathered)
        torch.distributed.destroy_process_group()
        return seen

    ranks = [Forked(train, 0, "fork"), Forked(train, 1, "spawn")]
    first, second = (rank.result() for rank in ranks)
    assert first == second
    assert len(first) == len(set(first)) == 102


# Resuming


@pytest.mark.parametrize(
    ("workers", "batch_size", "told", "drop_last"),
    [(0, 4, 1, False), (2, 4, 4, False), (3, 17, 1, False), (3, 7, 1, True)],
)
def test_a_run_that_is_interrupted_again_and_again_gives_the_same_batches(
    artifact, workers, batch_size, told, drop_last
):
    def start():
        dataset = shuffled(artifact, batch_size=told, block_bytes=100)
        return dataset, load(dataset, workers, batch_size, drop_last=drop_last)

    dataset, loader = start()
    dataset.set_epoch(5)
    state, expected, seen = dataset.state_dict(), list(loader), []
    for count in (1, 0, 4, len(expected) - 6, 1):
        dataset, loader = start()
        dataset.load_state_dict(json.loads(json.dumps(state)))
        dataset.set_epoch(dataset.epoch)
        seen += take(loader, count)
        state = dataset.state_dict(loader, count)
    assert seen == expected
    dataset.load_state_dict(state)
    assert list(loader) == []


@settings(max_examples=200)
@given(st.lists(st.integers(0, 12), min_size=1, max_size=5), st.integers(1, 5), st.booleans())
def test_what_is_left_after_any_batch_continues_the_workers_turns(lengths, size, drop_last):
    def batches(lanes):
        each = [list(itertools.batched(flat(lane), size)) for lane in lanes]
        kept = [[b for b in lane if len(b) == size or not drop_last] for lane in each]
        return [batch for batch in flat(itertools.zip_longest(*kept)) if batch]

    lanes = [
        [range(n * 20, n * 20 + 3), range(n * 20 + 5, n * 20 + k)] for n, k in enumerate(lengths)
    ]
    expected = batches(lanes)
    for count in range(len(expected) + 1):
        assert batches(order.after(lanes, count, size, drop_last)) == expected[count:]


def test_a_state_serves_one_pass_and_a_later_state_counts_from_the_epochs_start(artifact):
    dataset = shuffled(artifact)
    loader = load(dataset)
    expected = list(loader)
    state = dataset.state_dict(loader, 3)
    dataset.load_state_dict(state)
    assert list(loader) == expected[3:]
    assert list(loader) == expected
    assert dataset.state_dict(loader, 3) == state
    dataset.load_state_dict(state)
    assert list(loader) == expected[3:]
    assert sorted(flat(load(dataset, workers=3))) == ROWS


def test_a_worker_that_starts_late_for_an_abandoned_pass_does_not_use_up_a_state(artifact):
    dataset, gate = shuffled(artifact), multiprocessing.get_context("fork").Event()
    expected = list(load(dataset))
    loader = load(
        dataset, persistent_workers=True, worker_init_fn=lambda n: n and gate.wait(PATIENCE)
    )
    assert take(loader, 1) == expected[:1]
    dataset.load_state_dict(dataset.state_dict(loader, 1))
    gate.set()
    assert list(loader) == expected[1:]


@pytest.mark.parametrize(("workers", "batch_size"), [(0, 4), (3, 4), (2, 9)])
def test_other_workers_or_batches_still_get_each_remaining_row_once(artifact, workers, batch_size):
    first, second = shuffled(artifact), shuffled(artifact)
    loader = load(first)
    seen = flat(take(loader, 7))
    second.load_state_dict(first.state_dict(loader, 7))
    assert sorted(seen + flat(load(second, workers, batch_size))) == ROWS


def test_one_ranks_state_resumes_another(artifact):
    zero, one = (load(shuffled(artifact, rank=rank, world_size=2)) for rank in (0, 1))
    expected = list(one)
    take(zero, 3)
    one.dataset.load_state_dict(zero.dataset.state_dict(zero, 3))
    assert list(one) == expected[3:]


def test_without_workers_the_dataset_counts_for_itself(artifact):
    first, second = shuffled(artifact, 2), shuffled(artifact)
    seen = numbers(take(first, 30))
    second.load_state_dict(first.state_dict())
    assert seen + numbers(second) == numbers(first)


@pytest.mark.parametrize("workers", [0, 2])
def test_torchdatas_stateful_loader_resumes_it_too(artifact, workers):
    first, second = (
        load(shuffled(artifact, 1), workers, kind=StatefulDataLoader) for _ in range(2)
    )
    expected = list(load(shuffled(artifact, 1), workers))
    assert take(first, 5) == expected[:5]
    second.load_state_dict(first.state_dict())
    assert list(second) == expected[5:]
    assert list(second) == expected


@pytest.mark.parametrize(
    "change",
    [
        {"members": "shard-1*"},
        {"seed": 1},
        {"shuffle": True},
        {"block_bytes": 100},
        {"world_size": 2, "rank": 0},
        {"remainder": "pad"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_state_of_another_layout_is_refused_by_name(artifact, change):
    state = StreamingDataset(artifact).state_dict()
    with pytest.raises(casstore.InvalidInput, match=f"its `{next(iter(change))}` is"):
        StreamingDataset(artifact, **change).load_state_dict(state)


def test_a_state_of_another_artifact_or_of_another_unequal_share_is_refused(store, artifact):
    other = StreamingDataset(store.publish("other", {**artifact, "shard-3": np.array([-1])}))
    with pytest.raises(casstore.InvalidInput, match=f"its `artifact` is '{artifact.id}'"):
        other.load_state_dict(StreamingDataset(artifact).state_dict())
    zero, one = (shuffled(artifact, rank=n, world_size=2, remainder="keep") for n in (0, 1))
    with pytest.raises(casstore.InvalidInput, match="its `rank` is 0"):
        one.load_state_dict(zero.state_dict())


@pytest.mark.parametrize(
    "damage",
    [{"left": x} for x in ([], None, [[[0, 104]]], [[[-1, 5]]], [[[0, 5]], [[4, 9]]], [[[1.5, 2]]])]
    + [{"epoch": -1}, {"epoch": "1"}],
)
def test_a_damaged_state_is_refused(artifact, damage):
    dataset = StreamingDataset(artifact)
    for state in ({**dataset.state_dict(), **damage}, damage, None):
        with pytest.raises(casstore.InvalidInput, match="not the state of a StreamingDataset"):
            dataset.load_state_dict(state)
    assert numbers(dataset) == ROWS


def test_a_state_that_could_only_be_a_guess_is_refused(artifact):
    dataset = StreamingDataset(artifact)
    loader = load(dataset)
    take(loader, 1)
    for arguments, reason in [
        ((), r"call state_dict\(loader, batches\)"),
        ((loader,), "`batches` cannot be None"),
        ((loader, 27), "this pass has only 26"),
        ((load(dataset, in_order=False), 1), "in_order=False"),
        ((load(StreamingDataset(artifact)), 1), "not a DataLoader over this dataset"),
    ]:
        with pytest.raises(casstore.InvalidInput, match=reason):
            dataset.state_dict(*arguments)


# Bad input


@pytest.mark.parametrize(
    ("members", "options", "reason"),
    [
        (["a", "wide"], {}, r"not shards of one column.*\(\) and .*\(3,\).*name the columns"),
        (["a", "floats"], {}, "rows are torch.int64 .* and torch.float64"),
        ({"x": "a", "y": "wide"}, {}, "equally many rows, but have {'x': 2, 'y': 4}"),
        ("config", {}, "'config' is not an array of rows"),
        ("scalar", {}, "'scalar' is not an array of rows"),
        ("words", {}, "holds <U1, which a tensor cannot"),
        ("b*", {}, "no array of rows matches 'b\\*'.*such as 'a'"),
        (["a*"], {}, "no member 'a\\*'; a list holds exact names"),
        ({"a"}, {}, "cannot be given as a set"),
        ([], {}, "list of shards is empty"),
        ({}, {}, "names no column"),
        ("a", {"seed": -1}, "`seed` cannot be -1"),
        ("a", {"block_bytes": "1M"}, "`block_bytes` cannot be '1M'"),
        ("a", {"batch_size": 0}, "1 or more"),
        ("a", {"rank": 1}, "pass both or neither"),
        ("a", {"rank": 2, "world_size": 2}, "`world_size` cannot be 2"),
        ("a", {"rank": 0, "world_size": 3}, "2 rows leave none for each of 3 ranks"),
        ("a", {"remainder": "wrap"}, '"drop", "pad" or "keep"'),
    ],
)
def test_bad_input_is_refused_at_once(store, members, options, reason):
    arrays = {"a": np.arange(2), "wide": np.zeros((4, 3), int), "floats": np.zeros(2)}
    others = {"words": np.array(["a"]), "scalar": np.array(1), "config": {"x": 1}}
    with pytest.raises(casstore.InvalidInput, match=reason):
        StreamingDataset(store.publish("mixed", arrays | others), members, **options)


def test_only_an_artifact_with_arrays_can_be_streamed(store):
    with pytest.raises(casstore.InvalidInput, match=r"not a str; pass what `store\.get` returns"):
        StreamingDataset("corpus")
    with pytest.raises(casstore.InvalidInput, match="has no arrays of rows"):
        StreamingDataset(store.publish("text", {"a": b"a"}))


# A remote mirror


def test_nothing_is_fetched_until_iteration_and_then_one_shard_ahead(remote, proxy):
    samples = iter(shuffled(remote()))
    assert proxy.bytes_down < SHARD / 10
    next(samples)
    wait_until(lambda: not prefetchers())
    assert 2 * SHARD < proxy.bytes_down < 2.5 * SHARD
    proxy.rule = lambda exchange: Fault.ERROR_500
    assert len(take(samples, 2 * SHARD_ROWS - 1)) == 2 * SHARD_ROWS - 1
    proxy.rule = None


def test_ranks_and_workers_stream_ten_times_their_cache(remote, proxy, tmp_path):
    bound = WHOLE // 10
    artifact = remote(cache_size=bound)
    empty, peak, seen = bytes_in(tmp_path), 0, []
    loaders = [load(shuffled(artifact, rank=rank, world_size=2), 2, 16) for rank in (0, 1)]
    for batches in zip(*loaders, strict=True):
        seen += flat(batches)
        peak = max(peak, bytes_in(tmp_path) - empty)
    assert sorted(seen) == list(range(SHARDS * SHARD_ROWS))
    assert peak <= 1.1 * bound
    assert WHOLE < proxy.bytes_down < 1.1 * WHOLE


def test_workers_stream_from_s3_after_their_parent_has(s3, s3_proxy, tmp_path):
    rows = np.random.default_rng(0).integers(-(2**63), 2**63, (20 * SHARD_ROWS, ROW_BYTES // 8))
    rows[:, 0] = range(len(rows))
    casstore.Mirror(s3.url).create()
    shards = {f"{n}": shard for n, shard in enumerate(np.split(rows, 20))}
    casstore.Store(tmp_path / "publisher", push_to=s3.url).publish("shards", shards)
    store = casstore.Store(tmp_path / "node", mirrors=[s3.url], cache_size=2 * SHARD)
    dataset = shuffled(store.get("shards"))
    take(dataset, 1)
    empty, seen = bytes_in(store.root) - bytes_in(store.root / "cache"), []
    s3_proxy.reset_counts()
    for batch in load(dataset, batch_size=16):
        seen += batch
        assert bytes_in(store.root) - empty <= 1.1 * 2 * SHARD
    assert sorted(seen) == list(range(len(rows)))
    assert s3_proxy.bytes_down < 1.1 * rows.nbytes


def test_a_second_epoch_that_fits_fetches_nothing(remote, proxy):
    dataset = shuffled(remote(cache_size=2 * WHOLE), members="?")
    first = flat(load(dataset, batch_size=64))
    proxy.reset_counts()
    dataset.set_epoch(1)
    assert sorted(flat(load(dataset, batch_size=64))) == sorted(first)
    assert proxy.bytes_down == 0


def test_resuming_on_a_new_node_fetches_only_the_shards_that_are_left(remote, proxy):
    first = load(shuffled(remote()), batch_size=32)
    seen = flat(take(first, 70))  # each worker has 20 shards, and is halfway through the 18th
    second = load(shuffled(remote(node="other")), batch_size=32)
    second.dataset.load_state_dict(first.dataset.state_dict(first, 70))
    proxy.reset_counts()
    assert sorted(seen + flat(second)) == list(range(SHARDS * SHARD_ROWS))
    assert 6 * SHARD < proxy.bytes_down < 7 * SHARD


def test_one_huge_member_is_read_in_blocks_and_in_bounded_memory(remote, proxy):
    dataset = shuffled(remote("huge", cache_size=WHOLE // 10), block_bytes=SHARD, prefetch=0)
    take(dataset, 1)
    assert proxy.bytes_down < 2 * SHARD

    def read():
        tracemalloc.start()
        return numbers(dataset), tracemalloc.get_traced_memory()[1]

    seen, peak = Forked(read).result()  # in a child, or the proxy's memory would count too
    assert sorted(seen) == list(range(SHARDS * SHARD_ROWS))
    assert SHARD / 2 < peak < WHOLE / 4


def test_no_thread_is_left_when_iteration_is_abandoned(remote, proxy):
    samples = iter(shuffled(remote(), prefetch=4))
    next(samples)
    del samples
    assert prefetchers() == []
    assert 5 * SHARD < proxy.bytes_down < 6 * SHARD


def test_exit_in_the_middle_of_an_epoch_is_silent(proxy, tmp_path):
    code = (
        "import sys, casstore, torch\n"
        "from casstore.integrations.pytorch import StreamingDataset\n"
        "store = casstore.Store(sys.argv[1], mirrors=[sys.argv[2]])\n"
        "dataset = StreamingDataset(store.get('shards'), prefetch=8)\n"
        "batches = iter(torch.utils.data.DataLoader(dataset))\n"
        "print(int(next(batches)[0, 0]))\n"
    )
    command = [sys.executable, "-c", code, tmp_path / "node", proxy.url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)
    assert (done.returncode, done.stdout, done.stderr) == (0, "0\n", "")


def test_a_fork_waits_for_a_fetch_that_is_under_way(remote, proxy):
    dataset, stalled, forking = StreamingDataset(remote(), "?"), *(threading.Event() for _ in "ab")
    take(StreamingDataset(dataset.artifact, "0"), 1)
    proxy.mid_body = lambda exchange: (stalled.set(), forking.wait(PATIENCE))
    samples = iter(dataset)
    next(samples)
    assert stalled.wait(PATIENCE)
    at_fork = []
    os.register_at_fork(before=forking.set, after_in_parent=lambda: at_fork.append(prefetchers()))
    assert Forked(numbers, samples).result() == list(range(1, 10 * SHARD_ROWS))
    assert at_fork == [[]]


def test_a_failed_fetch_is_raised_in_its_turn_and_the_state_resumes_there(remote, proxy):
    dataset, seen = StreamingDataset(remote(), "[0-2]"), []
    take(StreamingDataset(dataset.artifact, "0"), 1)
    proxy.rule = lambda exchange: Fault.CORRUPT
    with pytest.raises(casstore.Corrupt):
        for sample in dataset:
            seen += numbers([sample])
    assert (len(seen), prefetchers()) == (SHARD_ROWS, [])
    proxy.rule = None
    dataset.load_state_dict(dataset.state_dict())
    assert seen + numbers(dataset) == list(range(3 * SHARD_ROWS))


def test_the_example_runs(tmp_path):
    output = run_example("pytorch_streaming.py", tmp_path, CASSTORE_DIR=tmp_path / "store")
    assert "two epochs of 80 batches took 163 steps" in output
