"""Schedulers limit a job's address space, as `ulimit -v` does."""

import os
import resource
from pathlib import Path

import casstore
from tests.kit import python, running

FILL = """
    def fill(store, prefix):
        for n in range(20):
            store.publish(f"{prefix}/{n}", {"n": n}, {"text": "x" * 100_000}, overwrite=True)
"""


def limit():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


# OpenBLAS sets address space aside for each core.
LIMITED = {"preexec_fn": limit, "env": os.environ | {"OPENBLAS_NUM_THREADS": "1"}}


def test_a_store_is_created_grown_compacted_and_repaired_under_2_gib(tmp_path):
    code = """
    root = pathlib.Path(sys.argv[1])
    store = casstore.Store(root, durable=False)
    store.publish("large", {"x": np.arange(1 << 20)})
    for prefix in "a", "b", "c", "d":
        fill(store, prefix)
    for ref in store.refs():
        if ref.name[0] in "bcd":
            store.remove(ref.name, ref.description)
    journal = (root / "refs.journal").stat().st_size
    store.gc(keep_history=0)
    assert (root / "refs.journal").stat().st_size < journal / 2
    refs = store.refs()
    (root / "refs.mdb").unlink()
    store.verify(repair=True)
    assert store.verify().ok
    assert [ref.id for ref in store.refs()] == [ref.id for ref in refs]
    fill(store, "e")
    print(len(store.refs()), store.get("large")["x"][-1])
    """
    assert python(FILL + code, tmp_path, **LIMITED) == f"41 {(1 << 20) - 1}"


def test_threads_read_and_write_while_another_process_grows_the_table(tmp_path):
    code = """
    from concurrent.futures import ThreadPoolExecutor

    store = casstore.Store(sys.argv[1], durable=False)
    store.refs()
    print("open", flush=True)

    def work(prefix):
        fill(store, prefix)
        return sum(store.get(ref.name, ref.description)["n"] for ref in store.refs(prefix))

    with ThreadPoolExecutor(4) as pool:
        print(*pool.map(work, "abcd"), flush=True)
    input()
    print(len(store.refs()))
    """
    store = casstore.Store(tmp_path, durable=False)
    with running(FILL + code, tmp_path, **LIMITED) as child:
        assert child.stdout.readline() == "open\n"
        python(FILL + "    fill(casstore.Store(sys.argv[1], durable=False), 'e')", tmp_path)
        assert child.stdout.readline() == "190 190 190 190\n"
        size = Path(tmp_path, "refs.mdb").stat().st_size
        store.publish("last", {"n": 0}, {"text": "x" * size})
        assert Path(tmp_path, "refs.mdb").stat().st_size > size
        assert child.communicate("\n")[0] == "101\n"


def test_a_table_that_does_not_fit_names_the_limit_and_is_not_called_damaged(store):
    store.publish("a", {"n": 1})
    os.truncate(Path(store.root, "refs.mdb"), 3 << 30)
    code = """
    try:
        casstore.Store(sys.argv[1]).get("a")
    except casstore.StorageError as error:
        print(error)
    """
    assert "`ulimit -v`" in python(code, store.root, **LIMITED)
    assert store.get("a")["n"] == 1
