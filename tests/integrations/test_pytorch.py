"""Artifacts in a DataLoader, under every start method."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset

import casstore
from casstore.integrations.pytorch import ArtifactDataset

from .kit import file_behind, run_example

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")

TOKENS = np.arange(1 << 20, dtype=np.int32).reshape(64, -1)
LABELS = np.arange(64) % 7


@pytest.fixture
def artifact(store):
    return store.publish("tokens", {"tokens": TOKENS, "labels": LABELS})


class Whereabouts(Dataset):
    """Each sample says which process read it, and what file backs each source's array there."""

    def __init__(self, **sources):
        self.sources = sources

    def __len__(self):
        return 2

    def __getitem__(self, index):
        arrays = {name: source["tokens"] for name, source in self.sources.items()}
        return os.getpid(), {name: str(file_behind(a.ctypes.data)) for name, a in arrays.items()}


class Located(ArtifactDataset):
    def __getitem__(self, index):
        where = file_behind(self._columns["tokens"].ctypes.data)
        return {**super().__getitem__(index), "file": str(where), "process": os.getpid()}


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_map_an_artifact_where_they_would_copy_a_memmap(artifact, method):
    path = artifact.path("tokens")
    dataset = Whereabouts(artifact=artifact, memmap={"tokens": np.load(path, mmap_mode="r")})
    loader = DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context=method)
    for process, files in loader:
        assert process != os.getpid()
        assert files == {"artifact": str(path), "memmap": str(path if method == "fork" else None)}
    assert len(loader) == 2


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_dataloader_gives_every_row_from_the_one_mapped_file(artifact, method):
    loader = DataLoader(Located(artifact), 32, num_workers=2, multiprocessing_context=method)
    batches = list(loader)
    assert np.array_equal(torch.cat([batch["tokens"] for batch in batches]), TOKENS)
    assert np.array_equal(torch.cat([batch["labels"] for batch in batches]), LABELS)
    assert {file for batch in batches for file in batch["file"]} == {str(artifact.path("tokens"))}
    assert len({os.getpid(), *(int(batch["process"][0]) for batch in batches)}) == 3


def test_a_dataset_pickles_to_a_few_hundred_bytes(artifact):
    assert len(pickle.dumps(ArtifactDataset(artifact))) < 1000


def test_a_dataset_outlives_its_ref_and_the_callers_artifact(store, artifact):
    dataset = ArtifactDataset(artifact)
    artifact.close()
    store.remove("tokens")
    store.gc(keep_history=0)
    assert np.array_equal(pickle.loads(pickle.dumps(dataset))[5]["tokens"], TOKENS[5])


def test_samples_of_any_type_may_be_changed_in_place(store):
    members = {"half": torch.ones(3, 2, dtype=torch.bfloat16), "big": np.ones((3, 2), ">i4")}
    dataset = ArtifactDataset(store.publish("types", members))
    for tensor in dataset[0].values():
        tensor += 1
    assert {name: (t.dtype, t.tolist()) for name, t in dataset[0].items()} == {
        "half": (torch.bfloat16, [1, 1]),
        "big": (torch.int32, [1, 1]),
    }


def test_members_that_are_not_rows_of_one_table_are_refused(store):
    artifact = store.publish("mixed", {"a": np.zeros(2), "b": np.zeros(3), "config": {"x": 1}})
    with pytest.raises(casstore.InvalidInput, match="'config' is not an array"):
        ArtifactDataset(artifact)
    with pytest.raises(casstore.InvalidInput, match="'a': 2, 'b': 3"):
        ArtifactDataset(artifact, ["a", "b"])
    assert len(ArtifactDataset(artifact, ["b"])) == 3


def test_exit_is_silent_when_torch_is_imported_after_a_store_is_made(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import sys, casstore\n"
        "store = casstore.Store(sys.argv[1])\n"
        "import torch\n"
        "@store.cached('ones')\n"
        "def ones(count):\n"
        "    return torch.ones(count)\n"
        "print(len(ones(3)))\n"
    )
    command = [sys.executable, script, tmp_path / "store"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert (done.returncode, done.stdout, done.stderr) == (0, "3\n", "")


def test_the_example_runs(tmp_path):
    assert "10000 rows in 40 batches" in run_example("pytorch_loader.py", CASSTORE_DIR=tmp_path)


def shard(n):
    return np.full(100 if n % 2 else 50_000, n)


def where_it_lies(array):
    return int(array[0]), str(file_behind(array.ctypes.data))


def test_a_maps_results_are_a_dataset_that_spawned_workers_read_in_place(store):
    results = store.cached(shard).map(range(4))
    options = {"num_workers": 1, "multiprocessing_context": "spawn", "collate_fn": where_it_lies}
    read = list(DataLoader(results, batch_size=None, **options))
    assert [n for n, _ in read] == [0, 1, 2, 3]
    assert all(file.startswith(str(store.root / "objects")) for _, file in read[::2])  # the large
