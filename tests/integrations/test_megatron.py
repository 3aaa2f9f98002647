"""Megatron's datasets with their indexes in a store, always judged against stock Megatron."""

import itertools
import multiprocessing
import os
import pickle
import resource
import shutil
import signal
import sys
from dataclasses import replace
from pathlib import Path

import megatron.core
import numpy as np
import pytest
import torch
from megatron.core.datasets.gpt_dataset import GPTDataset, MockGPTDataset
from numpy.lib import format as npy

import casstore
from casstore.integrations.megatron import check, export
from tests.support import users

from .kit import PATIENCE, Died, Forked, file_behind, run_example, snapshot
from .megatron_kit import Job, digest, on_ranks, samples, write_corpus

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")

ARRAYS = {
    "gpt": ["document_index", "sample_index", "shuffle_index"],
    "blend": ["dataset_index", "dataset_sample_index"],
    "bert": ["sample_index"],
    "t5": ["sample_index"],
}


@pytest.fixture(scope="module")
def corpora():
    with users.public_folder() as folder:
        yield [write_corpus(folder / "a", 0, 300), write_corpus(folder / "b", 300, 500)]


@pytest.fixture(scope="module")
def jobs(corpora):
    one, weighted = {"blend": (corpora[:1], None)}, {"blend": (corpora, [0.7, 0.3])}
    per_split = {"split": None, "blend_per_split": [(corpora, [0.5, 0.5]), one["blend"], None]}
    unused = {"path_to_cache": "/nonexistent"}  # Megatron's config insists on one in these modes
    return {
        "gpt": Job("gpt", one),
        "blend": Job("gpt", {**weighted, "num_dataset_builder_threads": 2}),
        "bert": Job("bert", one),
        "t5": Job("t5", one),
        "blend-of-whole-epochs": Job("gpt", {"blend": (corpora, None)}, sizes=(None,) * 3),
        "blend-of-bert": Job("bert", weighted),
        "blend-per-split": Job("gpt", per_split),
        "fast": Job("gpt", {**per_split, **unused, "fast_cache_load": True}),
        "deferred": Job("gpt", {**weighted, **unused, "defer_npy_index_mmap": True}),
    }


def ids(store):
    return sorted(ref.id for ref in store.refs())


def test_the_version_under_test_is_the_one_the_suite_names():
    wanted = {"megatron": "0.21.", "megatron@3.11": "0.16."}[os.environ["CASSTORE_TEST_SUITE"]]
    assert megatron.core.__version__.startswith(wanted)


@pytest.mark.parametrize(
    "name", [*ARRAYS, "blend-of-whole-epochs", "blend-of-bert", "blend-per-split"]
)
def test_samples_equal_stock_on_a_miss_and_on_a_hit(store, jobs, corpora, name):
    expected = jobs[name].stock_samples()
    beside_the_data = snapshot(Path(corpora[0]).parent)
    assert len(set(expected[0])) >= 250
    assert samples(jobs[name].build(store)) == expected
    cannot_build = casstore.Store(store.root, readonly=True)
    assert samples(jobs[name].build(cannot_build)) == expected
    assert snapshot(Path(corpora[0]).parent) == beside_the_data


@pytest.mark.parametrize(("name", "plain"), [("fast", "blend-per-split"), ("deferred", "blend")])
def test_fast_and_deferred_loading_need_no_cache_built_beforehand(store, jobs, name, plain):
    with pytest.raises(FileNotFoundError):
        samples(jobs[name].build_stock(store.root.parent / "empty"))
    assert samples(jobs[name].build(store)) == jobs[plain].stock_samples()


def test_mock_data_is_cached_too(store):
    job = Job("gpt", {"split": None, "sequence_length": 4096}, (5, 5, 5), MockGPTDataset)
    for ours, stock in zip(job.build(store), job.build_stock(store.root.parent), strict=True):
        assert np.array_equal(ours.sample_index, stock.sample_index)
        assert np.array_equal(ours.shuffle_index, stock.shuffle_index)
    assert len(store.refs()) == 3


def build_until_killed(build, nth):
    """Have the kernel kill this process part-way through the nth file that it opens to write."""
    opened = itertools.count()

    def limit_the_nth(event, args):
        if event == "open" and isinstance(args[0], str | bytes | Path) and args[2] & os.O_CREAT:
            size = 200 if next(opened) == nth else resource.RLIM_INFINITY
            resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    sys.addaudithook(limit_the_nth)
    build()
    return next(opened)


def kills(run, folder):
    """Yield after a kill in each file that `run(nth)` writes to `folder`, starting afresh."""
    for nth in itertools.count():
        shutil.rmtree(folder, ignore_errors=True)
        try:
            if run(nth) <= nth:
                return
        except Died as death:
            assert death.args == (-signal.SIGXFSZ,)
            yield


def torn_arrays(folder):
    """The type and shape that each half-written array was meant to have."""
    torn = set()
    for path in folder.rglob("*"):
        if path.is_file() and path.stat().st_size == 200:
            with path.open("rb") as file:
                if file.read(8) == npy.magic(1, 0):
                    shape, _, dtype = npy.read_array_header_1_0(file)
                    torn.add((dtype, shape))
    return torn


@pytest.mark.parametrize("name", ARRAYS)
def test_stock_never_recovers_from_a_kill_in_its_last_array(tmp_path, jobs, name):
    job, cache = jobs[name].but(split="1,0,0", num_dataset_builder_threads=1), tmp_path / "cache"

    def run(nth):
        return on_ranks(1, lambda _: build_until_killed(lambda: job.build_stock(cache), nth))[0]

    last = run(nth=None) - 1
    shutil.rmtree(cache)
    with pytest.raises(Died):
        run(last)
    for _restart in range(2):
        with pytest.raises(ValueError, match="mmap length is greater than file size"):
            job.stock_samples(cache)
    (torn,) = [entry for entry in check(cache) if entry.torn]
    assert torn.problems[0].startswith(f"{ARRAYS[name][-1]}.npy has 200 bytes instead of ")


@pytest.mark.parametrize("name", ARRAYS)
def test_a_restart_recovers_from_a_kill_in_each_array(tmp_path, jobs, name):
    job, root = jobs[name].but(split="1,0,0", num_dataset_builder_threads=1), tmp_path / "store"
    expected = job.stock_samples()

    def run(nth):
        Forked(casstore.Store, root).result()
        return Forked(build_until_killed, lambda: job.build(casstore.Store(root)), nth).result()

    def restart():
        splits = job.build(casstore.Store(root))
        arrays = [getattr(splits[0], array) for array in ARRAYS[name]]
        return samples(splits), {(array.dtype, array.shape) for array in arrays}

    torn = set()
    for _ in kills(run, root):
        if found := torn_arrays(root):
            torn |= found
            restarted, every_array = Forked(restart).result()
            assert restarted == expected
    assert len(every_array) == len(ARRAYS[name])
    assert torn >= every_array


@pytest.mark.parametrize("name", ARRAYS)
def test_two_ranks_share_one_store(store, jobs, name):
    def train(rank):
        splits = jobs[name].build(store)
        return samples(splits), file_behind(getattr(splits[0], ARRAYS[name][-1]).ctypes.data)

    first, second = on_ranks(2, train)
    assert first == second
    assert first[0] == jobs[name].stock_samples()
    assert first[1].is_relative_to(store.root)


@pytest.mark.parametrize("name", ["blend", "bert"])
def test_a_rank_on_another_store_gets_rank_zeros_indexes_from_the_mirror(tmp_path, jobs, name):
    mirror = tmp_path / "mirror"

    def train(rank):
        if rank == 0:
            store = casstore.Store(tmp_path / "node0", push_to=mirror)
        else:
            store = casstore.Store(tmp_path / "node1", mirrors=[mirror])
            sys.modules["megatron.core.datasets.helpers"] = None  # so it cannot build
            vars(megatron.core.datasets).pop("helpers", None)
        return samples(jobs[name].build(store))

    assert on_ranks(2, train) == [jobs[name].stock_samples()] * 2


@pytest.mark.parametrize("name", ["blend", "bert"])
def test_a_rank_that_shares_nothing_with_rank_zero_builds_for_itself(tmp_path, jobs, name):
    with pytest.raises(FileNotFoundError):
        on_ranks(2, lambda rank: len(jobs[name].build_stock(tmp_path / f"cache{rank}")))
    ours = on_ranks(2, lambda rank: samples(jobs[name].build(casstore.Store(tmp_path / f"{rank}"))))
    assert ours == [jobs[name].stock_samples()] * 2


@pytest.mark.parametrize("together", [True, False], ids=["at once", "rank 1 finishes first"])
def test_fast_cache_load_needs_no_barrier(store, jobs, together):
    rank_one_is_done = multiprocessing.get_context("fork").Event()

    def train(rank):
        assert together or rank == 1 or rank_one_is_done.wait(PATIENCE / 2)
        splits = jobs["fast"].build(store)
        rank_one_is_done.set()
        return samples(splits)

    assert on_ranks(2, train) == [jobs["blend-per-split"].stock_samples()] * 2


@pytest.mark.parametrize("name", ["blend", "deferred"])
def test_a_reader_keeps_its_mapping_through_a_rebuild(store, jobs, name):
    reader = jobs[name].build(store)
    workers_copy = pickle.dumps(reader)

    def remove_collect_and_rebuild():
        for ref in store.refs():
            store.remove(ref.name, ref.description)
        store.gc(keep_history=0)
        return len(jobs[name].but(random_seed=7).build(store)[0])

    assert Forked(remove_collect_and_rebuild).result() == len(reader[0])
    assert samples(reader) == samples(pickle.loads(workers_copy)) == jobs["blend"].stock_samples()


def test_another_uid_trains_from_a_mirror_with_nowhere_to_write(public_path, jobs):
    mirror = public_path / "mirror"
    expected = samples(jobs["blend"].build(casstore.Store(public_path / "mine", push_to=mirror)))
    before = snapshot(public_path)

    def train():
        users.OUTSIDER.become()
        assert not os.access(mirror, os.W_OK)
        store = casstore.Store(public_path / "none", mirrors=[mirror], readonly=True)
        splits = jobs["blend"].build(store)
        return samples(splits), file_behind(splits[0].dataset_index.ctypes.data)

    found, mapped = Forked(train).result()
    assert found == expected
    assert mapped.is_relative_to(mirror)
    assert snapshot(public_path) == before


@pytest.mark.parametrize("kind", ["gpt", "bert"])
def test_data_rewritten_at_the_same_path_misses(store, tmp_path, kind):
    def stock_index(cache):
        return on_ranks(1, lambda _: job.build_stock(tmp_path / cache)[0].sample_index.tolist())

    job = Job(kind, {"blend": ([write_corpus(tmp_path / "data", 0, 200)], None)})
    old = stock_index("cache")
    job.build(store)
    before = ids(store)
    write_corpus(tmp_path / "data", 200, 600)
    assert stock_index("cache") == old != stock_index("fresh")
    assert samples(job.build(store)) == job.stock_samples()
    assert len(set(ids(store))) == 2 * len(before)


def test_new_tokens_of_the_same_lengths_reuse_the_indexes(store, tmp_path):
    job = Job("gpt", {"blend": ([write_corpus(tmp_path / "data", 0, 200)], None)})
    old, before = samples(job.build(store)), ids(store)
    write_corpus(tmp_path / "data", 0, 200, change=lambda tokens: tokens[::-1])
    assert old != samples(job.build(store)) == job.stock_samples()
    assert ids(store) == before


@pytest.mark.parametrize(
    "setting", ["add_extra_token_to_sequence", "drop_last_partial_validation_sequence"]
)
def test_a_setting_that_the_stock_key_omits_misses(store, tmp_path, jobs, setting):
    job = replace(jobs["gpt"], sizes=(None,) * 3)
    changed = job.but(**{setting: False})

    def indexes(splits):
        return [split.sample_index.tolist() for split in splits[:2]]

    old, right = (indexes(j.build_stock(tmp_path / n)) for j, n in [(job, "a"), (changed, "b")])
    assert indexes(changed.build_stock(tmp_path / "a")) == old != right
    assert indexes(job.build(store)) == old
    assert indexes(changed.build(store)) == right
    assert samples(changed.build(store)) == changed.stock_samples()


def test_pickling_sends_the_artifact_and_not_the_arrays(store, tmp_path, jobs):
    job = replace(jobs["gpt"], sizes=(200_000, 0, 0))
    ours, stock = job.build(store)[0], job.build_stock(tmp_path / "cache")[0]
    arrays = sum(getattr(ours, name).nbytes for name in ARRAYS["gpt"])
    assert len(pickle.dumps(stock)) - len(pickle.dumps(ours)) > arrays - 2000
    copy = pickle.loads(pickle.dumps(ours))
    assert type(copy) is type(ours)
    for name in ARRAYS["gpt"]:
        assert file_behind(getattr(copy, name).ctypes.data).is_relative_to(store.root)


def test_a_spawned_dataloader_worker_gives_the_same_samples(store, jobs):
    blend = jobs["blend"].build(store)[1]
    loader = torch.utils.data.DataLoader(
        blend, batch_size=None, num_workers=1, multiprocessing_context="spawn", collate_fn=dict
    )
    assert list(map(digest, loader)) == jobs["blend"].stock_samples()[1]


class Backwards(GPTDataset):
    def _build_document_sample_shuffle_indices(self):
        documents, offsets, shuffle = super()._build_document_sample_shuffle_indices()
        return documents, offsets, shuffle[::-1]


def test_a_users_subclass_keeps_its_name_and_its_overrides(store, tmp_path, jobs):
    job = replace(jobs["gpt"], cls=Backwards)
    splits = job.build(store)
    assert isinstance(splits[0], Backwards)
    assert splits[0].unique_description == job.build_stock(tmp_path)[0].unique_description
    assert samples(splits) == samples(pickle.loads(pickle.dumps(splits))) == job.stock_samples()
    assert samples(splits)[0] == jobs["gpt"].stock_samples()[0][::-1]


def test_building_changes_neither_the_config_nor_the_log(store, jobs, caplog):
    (blend, *_) = jobs["blend"].build(store)
    assert blend.datasets[0].config is blend.config
    assert (blend.config.mock, blend.config.path_to_cache) == (False, None)
    assert "path_to_cache is None" not in caplog.text


def test_a_full_store_costs_a_warning_and_not_the_job(store, jobs, caplog):
    def build_with_no_room(rank):
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, resource.RLIM_INFINITY))
        return len(jobs["gpt"].build(store)[0]), caplog.text

    [(samples, said)] = on_ranks(1, build_with_no_room)
    assert samples and "too large" in said and "path_to_cache" not in said
    assert not store.refs()


@pytest.mark.parametrize("name", ARRAYS)
def test_an_export_has_stocks_names_and_bytes_and_stock_loads_it(store, tmp_path, jobs, name):
    expected = jobs[name].stock_samples(tmp_path / "stock")
    jobs[name].build(store)
    export(store, tmp_path / "export")
    stock, ours = (
        {path.name: path.read_bytes() for path in (tmp_path / folder).iterdir()}
        for folder in ("stock", "export")
    )
    assert ours == stock
    before = snapshot(tmp_path / "export")
    assert jobs[name].stock_samples(tmp_path / "export") == expected
    assert snapshot(tmp_path / "export") == before


def test_an_export_refuses_to_guess_between_two_artifacts_with_one_name(store, tmp_path, jobs):
    job = jobs["gpt"].but(split="1,0,0")
    changed = job.but(add_extra_token_to_sequence=False)
    job.build(store)
    wanted = changed.build(store)[0].artifact.id
    with pytest.raises(casstore.Conflict, match="add_extra_token_to_sequence"):
        export(store, tmp_path / "export")
    assert not (tmp_path / "export").exists()
    export(store, tmp_path / "export", prefer=[wanted[:8]])
    assert changed.stock_samples(tmp_path / "export") == changed.stock_samples()


def test_the_example_runs(tmp_path):
    tokenizer = os.environ["CASSTORE_TEST_TOKENIZER"]
    output = run_example("megatron_indexes.py", tmp_path, tokenizer, CASSTORE_DIR=tmp_path / "s")
    assert "1000 samples" in output
    assert {ref.name for ref in casstore.Store(tmp_path / "s").refs()} == {
        "megatron/GPTDataset",
        "megatron/BlendedDataset",
    }
