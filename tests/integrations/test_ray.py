"""Ray Data and Ray Train on a cluster of three nodes, with a folder and S3 as mirrors."""

import copy
import os
import pickle
import resource
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import ray
import ray.data
import ray.train
from ray.data.checkpoint import CheckpointConfig
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

import casstore
from casstore.integrations.ray import ArtifactDatasink, cached_dataset, read_dataset, write_dataset

from . import ray_launcher
from .kit import run_example, wait_until

ROWS, BLOCKS, WIDTH = 800, 8, 4096
BLOCK_BYTES = ROWS // BLOCKS * WIDTH


@pytest.fixture(scope="module", autouse=True)
def cluster(s3_server):
    with ray_launcher.launch(2, s3_server.environment()) as running:
        ray.data.DataContext.get_current().enable_progress_bars = False
        yield running


@dataclass
class Place:
    url: str
    sizes: object  # a function that lists the size of each file there

    def blocks(self):
        return sum(size >= BLOCK_BYTES for size in self.sizes())

    def refs(self):
        return [ref.name for ref in casstore.Mirror(self.url).refs("")]

    def prune(self):
        for _condemn_then_delete in range(2):
            casstore.Mirror(self.url).prune(grace=0)


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "mirror"
    return Place(str(root), lambda: [p.stat().st_size for p in root.rglob("*") if p.is_file()])


@pytest.fixture
def bucket(s3):
    def sizes():
        listing = s3.server.client().list_objects_v2(Bucket=s3.bucket, Prefix=f"{s3.prefix}/")
        return [entry["Size"] for entry in listing.get("Contents", ())]

    return Place(s3.url, sizes)


@pytest.fixture(params=["folder", "bucket"])
def mirror(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def open_store(tmp_path):
    return lambda place: casstore.Store(tmp_path / "driver", mirrors=[place.url], push_to=place.url)


def pipeline(salt=0):
    """Each salt gives other bytes, so that no test finds its blocks left on a node by another."""

    def fill(batch):
        payloads = [np.random.default_rng([salt, row]).bytes(WIDTH) for row in batch["id"]]
        return pa.table({"id": batch["id"], "payload": payloads})

    return ray.data.range(ROWS, override_num_blocks=BLOCKS).map_batches(fill, batch_size=None)


def failing_pipeline():
    """There are twice as many blocks as CPUs, so some are written before the last one fails."""

    def fail_at_the_end(batch):
        if batch["id"][-1] == ROWS - 1:
            raise RuntimeError("bad input")
        return batch

    return pipeline().map_batches(fail_at_the_end, batch_size=None)


def expected_rows(salt=0):
    return [
        {"id": n, "payload": np.random.default_rng([salt, n]).bytes(WIDTH)} for n in range(ROWS)
    ]


def bytes_below(root):
    paths = (path for folder in ("objects", "cache") for path in (root / folder).rglob("*"))
    return sum(path.stat().st_size for path in paths if path.is_file())


def test_a_failed_stock_write_leaves_part_of_a_dataset_that_reads_as_whole(tmp_path):
    with pytest.raises(Exception, match="bad input"):
        failing_pipeline().write_parquet(str(tmp_path))
    assert 0 < ray.data.read_parquet(str(tmp_path)).count() < ROWS


def test_a_dataset_comes_back_whole_in_order_and_in_parallel(mirror, open_store):
    id = write_dataset(pipeline(), mirror.url, "rows", {"salt": 0}, meta={"by": "a test"})
    store = open_store(mirror)
    assert mirror.refs() == ["rows"]
    artifact = store.get("rows", {"salt": 0})
    assert (artifact.id, artifact.meta) == (id, {"by": "a test"})
    dataset = read_dataset(store, "rows", {"salt": 0})
    assert (dataset.count(), dataset.columns()) == (ROWS, ["id", "payload"])
    assert dataset.take_all() == expected_rows()
    assert dataset.materialize().num_blocks() == BLOCKS
    assert dataset.limit(150).take_all() == expected_rows()[:150]


def test_order_survives_tasks_that_finish_out_of_order(folder, open_store, tmp_path):
    def first_waits_for_second(batch):
        if batch["id"][0] == 0:
            wait_until((tmp_path / "third").exists)
        elif batch["id"][0] == 2 * ROWS // BLOCKS:
            (tmp_path / "third").touch()
        return batch

    # Asking for other resources keeps Ray from fusing this step with the write.
    slow_start = pipeline().map_batches(first_waits_for_second, batch_size=None, num_cpus=0.5)
    write_dataset(slow_start, folder.url, "rows")
    assert read_dataset(open_store(folder), "rows").take_all() == expected_rows()


def test_no_block_passes_through_the_driver(bucket, s3_proxy, open_store, cluster):
    class Measured(ArtifactDatasink):
        def on_write_complete(self, write_result):
            self.returned = len(pickle.dumps(write_result))
            super().on_write_complete(write_result)

    sink = Measured(bucket.url, "rows")  # only the driver goes through the proxy
    pipeline(salt=1).write_datasink(sink)
    store = open_store(bucket)
    held = [bytes_below(root) for root in cluster.stores]
    for node in range(2):
        dataset = read_dataset(store, "rows", resources={f"node{node}": 1})
        assert dataset.sum("id") == sum(range(ROWS))
        assert bytes_below(cluster.stores[node]) - held[node] >= BLOCKS * BLOCK_BYTES
    assert bucket.blocks() == BLOCKS
    assert sink.returned < BLOCK_BYTES / 20
    assert bytes_below(store.root) < BLOCK_BYTES / 20
    assert 0 < s3_proxy.bytes_up + s3_proxy.bytes_down < BLOCK_BYTES / 4


def test_a_worker_killed_in_mid_write_leaves_only_orphans(mirror, open_store, tmp_path):
    killed = tmp_path / "killed"

    class Doomed(ArtifactDatasink):
        """Task 3's first attempt uploads a wrong block, and dies half-way through the next."""

        def write(self, blocks, ctx):
            if ctx.task_idx != 3 or killed.exists():
                return super().write(blocks, ctx)
            killed.write_text(str(os.getpid()))
            super().write([pa.table({"id": [-1], "payload": [os.urandom(BLOCK_BYTES)]})], ctx)
            sent = []

            def die_while_sending(event, args):
                if event == "http.client.send":
                    sent.append(len(args[1]))
                    if sum(sent) > BLOCK_BYTES // 2:
                        os.kill(os.getpid(), signal.SIGKILL)

            if mirror_url.startswith("s3:"):
                sys.addaudithook(die_while_sending)
            else:
                signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
                resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
                resource.setrlimit(resource.RLIMIT_FSIZE, (BLOCK_BYTES // 2,) * 2)
            super().write(blocks, ctx)
            raise AssertionError("the worker outlived its write")

    mirror_url = mirror.url
    dataset = pipeline(salt=2)
    dataset.context.execution_options.preserve_order = True
    sink = Doomed(mirror.url, "rows")
    dataset.write_datasink(sink)
    assert not Path("/proc", killed.read_text(), "exe").exists()
    assert mirror.blocks() == BLOCKS + 1
    mirror.prune()
    assert mirror.blocks() == BLOCKS
    assert BLOCK_BYTES // 2 not in mirror.sizes()
    assert read_dataset(open_store(mirror), "rows").take_all() == expected_rows(salt=2)
    assert write_dataset(pipeline(salt=2), mirror.url, "rows") == sink.id


def test_a_failed_job_publishes_nothing_and_its_orphans_can_be_pruned(mirror):
    with pytest.raises(Exception, match="bad input"):
        write_dataset(failing_pipeline(), mirror.url, "rows")
    assert mirror.refs() == []
    assert 0 < mirror.blocks() < BLOCKS
    wait_until(lambda: mirror.prune() or mirror.blocks() == 0)  # tasks may still be finishing


def test_pruning_during_a_job_spares_its_blocks(folder, open_store):
    url = folder.url

    class PrunedBeforeCommit(ArtifactDatasink):
        def on_write_complete(self, write_result):
            for _ in range(2):
                casstore.Mirror(url).prune(grace=0)
            super().on_write_complete(write_result)

    pipeline().write_datasink(PrunedBeforeCommit(url, "rows"))
    assert read_dataset(open_store(folder), "rows").sum("id") == sum(range(ROWS))


def test_other_rows_under_the_same_name_need_overwrite(folder, open_store):
    write_dataset(pipeline(salt=0), folder.url, "rows")
    reader = read_dataset(open_store(folder), "rows")
    with pytest.raises(casstore.Conflict):
        write_dataset(pipeline(salt=3), folder.url, "rows")
    write_dataset(pipeline(salt=3), folder.url, "rows", overwrite=True)
    assert read_dataset(open_store(folder), "rows").take_all() == expected_rows(salt=3)
    assert reader.take_all() == expected_rows(salt=0)


@pytest.mark.parametrize("setting", ["max_errored_blocks", "checkpoint_config"])
def test_settings_that_could_commit_partial_data_are_refused(folder, tmp_path, setting):
    dataset = pipeline()
    unsafe = -1 if setting == "max_errored_blocks" else CheckpointConfig("id", str(tmp_path / "c"))
    setattr(dataset.context, setting, unsafe)
    with pytest.raises(casstore.InvalidInput, match=setting):
        write_dataset(dataset, folder.url, "rows")
    with pytest.raises(casstore.InvalidInput, match=setting):
        dataset.write_datasink(ArtifactDatasink(folder.url, "rows"))
    assert folder.refs() == []


def test_empty_datasets_round_trip(folder, open_store):
    no_rows = pa.table({"id": pa.array([], pa.int64())})
    write_dataset(ray.data.from_arrow(no_rows), folder.url, "no rows")
    write_dataset(ray.data.range(8).filter(lambda row: False), folder.url, "filtered")
    write_dataset(ray.data.from_items([]), folder.url, "no blocks")
    for name in ("no rows", "filtered", "no blocks"):
        assert read_dataset(open_store(folder), name).take_all() == []
    assert read_dataset(open_store(folder), "no rows").columns() == ["id"]


def test_tensor_columns_and_pandas_blocks_round_trip(folder, open_store):
    images = np.arange(4 * 6, dtype=np.float32).reshape(4, 2, 3)
    frames = [pd.DataFrame({"a": [1, 2], "b": ["x", "y"]}), pd.DataFrame({"a": [3], "b": ["z"]})]
    write_dataset(ray.data.from_numpy(images), folder.url, "images")
    write_dataset(ray.data.from_pandas(frames), folder.url, "frames")
    store = open_store(folder)
    assert np.array_equal(read_dataset(store, "images").take_batch()["data"], images)
    assert read_dataset(store, "frames").take_all() == pd.concat(frames).to_dict("records")


def test_pickled_objects_are_neither_written_nor_read(folder, open_store):
    objects = ray.data.from_items([{"path": Path("a")}])
    with pytest.raises(casstore.InvalidInput, match=r"\['path'\] hold pickled"):
        write_dataset(objects, folder.url, "objects")
    store = open_store(folder)
    (table,) = ray.get(objects.to_arrow_refs())
    store.publish("objects", {"b": table, "blocks.json": [{"member": "b", "rows": 1, "bytes": 9}]})
    with pytest.raises(casstore.InvalidInput, match="hold pickled"):
        read_dataset(store, "objects").take_all()


def test_an_artifact_that_is_not_a_dataset_is_refused(store):
    store.publish("text", {"a": b"a"})
    with pytest.raises(casstore.InvalidInput, match=r"has no blocks\.json"):
        read_dataset(store, "text")


def test_a_hit_skips_the_pipeline_also_on_another_driver(mirror, open_store, tmp_path):
    made = []

    def make(salt):
        made.append(salt)
        return pipeline(salt)

    elsewhere = casstore.Store(tmp_path / "elsewhere", mirrors=[mirror.url])
    for store, salt in [(open_store(mirror), 0), (elsewhere, 0), (open_store(mirror), 3)]:
        dataset = cached_dataset(store, "rows", {"salt": salt}, lambda salt=salt: make(salt))
        assert dataset.take(1) == expected_rows(salt)[:1]
    assert made == [0, 3]
    with pytest.raises(casstore.InvalidInput, match="push_to"):
        cached_dataset(elsewhere, "rows", {"salt": 4}, pipeline)


def test_of_two_jobs_that_both_missed_the_first_to_commit_wins(folder, open_store):
    def make_after_a_rival():
        write_dataset(pipeline(salt=3), folder.url, "rows", {})
        return pipeline(salt=0)

    dataset = cached_dataset(open_store(folder), "rows", {}, make_after_a_rival)
    assert dataset.take_all() == expected_rows(salt=3)


def test_a_job_that_is_pruned_after_its_upload_expired_says_so(folder, open_store):
    url = folder.url

    def prune(batch):
        casstore.Mirror(url).prune(grace=0)
        return batch

    def make():
        return ray.data.range(1, override_num_blocks=1).map_batches(prune, batch_size=None)

    with pytest.raises(casstore.Conflict, match="longer `expires`"):
        cached_dataset(open_store(folder), "rows", {}, make, expires=0.001)
    assert folder.refs() == []


def test_contexts_and_configs_are_neither_changed_nor_followed(folder, open_store):
    def settings(context):
        return repr({**vars(context), "dataset_logger_id": None})

    process = ray.data.DataContext.get_current()
    source = pipeline()
    before = settings(process), settings(source.context)
    config = {
        "columns": ["id"],
        "block_size": process.target_max_block_size,
        "code": casstore.File(__file__),
    }
    described, remote_args = copy.deepcopy(config), {"num_cpus": 1}

    def make():
        config["columns"].append("payload")
        return source

    store = open_store(folder)
    cached_dataset(store, "rows", config, make, ray_remote_args=remote_args).take(1)
    assert (settings(process), settings(source.context)) == before
    assert remote_args == {"num_cpus": 1}
    assert read_dataset(store, "rows", described).count() == ROWS

    sink = ArtifactDatasink(folder.url, "later", described)
    described["block_size"] = 1
    ray.data.range(1).write_datasink(sink)
    assert store.get("later", {**described, "block_size": config["block_size"]}).id == sink.id


def test_train_workers_read_their_shards(bucket, open_store, tmp_path):
    def train():
        shard = ray.train.get_dataset_shard("train")
        seen = ray.train.get_context().get_world_rank(), list(shard.iter_rows())
        (tmp_path / f"rank{seen[0]}").write_bytes(pickle.dumps(seen[1]))

    dataset = cached_dataset(open_store(bucket), "rows", {"salt": 5}, lambda: pipeline(salt=5))
    DataParallelTrainer(
        train,
        datasets={"train": dataset},
        scaling_config=ray.train.ScalingConfig(num_workers=2, placement_strategy="STRICT_SPREAD"),
        run_config=ray.train.RunConfig(storage_path=str(tmp_path / "runs")),
    ).fit()
    shards = [pickle.loads((tmp_path / f"rank{rank}").read_bytes()) for rank in range(2)]
    assert [len(shard) for shard in shards] == [ROWS // 2] * 2
    assert sorted(shards[0] + shards[1], key=lambda row: row["id"]) == expected_rows(salt=5)


def test_the_example_runs(bucket, tmp_path):
    outputs = [run_example("ray_pipeline.py", bucket.url, CASSTORE_DIR=tmp_path) for _ in range(2)]
    assert ["running the pipeline" in output for output in outputs] == [True, False]
    assert all("1000 rows, whose squares sum to 332833500" in output for output in outputs)
