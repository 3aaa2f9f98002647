"""What goes on beside a build must not cost its hit, nor bring a message."""

# ruff: noqa: E501

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

from casstore import Mirror

from .cases import Case

SERVER = """
import logging, logging.handlers, socket
(server := socket.create_server(('127.0.0.1', 0))).listen()
log = logging.Logger('job')
log.addHandler(logging.handlers.SocketHandler(*server.getsockname()))
log.addHandler(logging.handlers.RotatingFileHandler('job.txt', maxBytes=9, backupCount=1, delay=True))
"""
DRAWING = """
import random, threading, time
random.seed()
def draw():
    while True: random.random(); time.sleep(0.001)
threading.Thread(target=draw, daemon=True).start()
"""
GRID = """
X, y = load_iris(return_X_y=True)
return float(GridSearchCV(SVC(), {'C': [1, 2]}, n_jobs=2).fit(X, y).best_score_)
"""
QUIET = [
    Case("logging to a file and a socket", "log.warning('%s', x)\nlog.warning('again')", top=SERVER),
    Case("logging over a socket from before", "log.warning('%s', x)", top=SERVER + "log.warning('first')"),
    Case("a function that times itself", "start = time.time()\ntook = time.time() - start\nprint(f'{datetime.now()}: {took}')\nreturn x", top="import time\nfrom datetime import datetime"),
    Case("a deadline", "end = time.time() + 0.01\nwhile time.time() < end: pass", top="import time"),
    Case("a temporary folder", "with tempfile.TemporaryDirectory() as folder:\n    Path(folder, 'a').write_text(x)\n    subprocess.run(['cp', 'a', 'b'], cwd=folder)\n    return sorted(os.listdir(folder)), Path(folder, 'b').read_text()", top="import tempfile"),
    Case("a temporary file", "with tempfile.NamedTemporaryFile() as file, tempfile.TemporaryFile():\n    return os.path.exists(file.name)", top="import tempfile"),
    Case("a view of a graph", "return len(x.edges)", top="import networkx as nx", call="f(nx.path_graph(3))"),
    Case("a look into LMDB", "with lmdb.open('db', readonly=True) as db: return db.stat()['entries']", "import lmdb\nlmdb.open('db')", top="import lmdb"),
    Case("a log that was open before", "print(x, file=LOG)", top="LOG = open('run.log', 'a')"),
    Case("a progress bar", "return sum(tqdm(range(9)))", top="from tqdm import tqdm"),
    Case("a thread that draws", "time.sleep(0.02)", top=DRAWING),
    Case("a draw where nobody has seeded", "return len([random.random(), np.random.rand()])", top="import random, numpy as np", call="(random.random(), np.random.rand(), f('a'))[2]"),
    Case("a branch that would draw", "return x or random.random()", top="import random\nrandom.seed(os.getpid())"),
    Case("a function that seeds first", "random.seed(1)\nnp.random.seed(1)\nreturn random.random(), np.random.rand()", top="import random, numpy as np\nrandom.seed(os.getpid())\nnp.random.seed(os.getpid())"),
    Case("a grid search in two workers", GRID.strip(), top="from sklearn.datasets import load_iris\nfrom sklearn.model_selection import GridSearchCV\nfrom sklearn.svm import SVC", call="[f('a'), f('b')]"),
    Case("to_parquet, and reading that back", "pd.DataFrame({'v': [1]}).to_parquet('data/a.pq')\nreturn len(pd.read_parquet('data/a.pq'))", top="import pandas as pd"),
    Case("a download that is made once", "if not (path := Path('data/a')).exists(): path.write_text(x)\nreturn path.read_text()"),
    Case("a lock and a log of its own", "Path('data/a.lock').touch()\nwith open('run.log', 'a') as file: file.write(x)"),
    Case("a scheduler's variables", "return duckdb.connect().sql('select 1').fetchall()", top="import duckdb\nos.environ.update(SLURM_JOB_ID=str(os.getpid()), SLURM_CPUS_ON_NODE=str(1 + os.getpid() % 2), USER=str(os.getpid()))"),
    Case("a program's environment", "return 'PRELOAD' in subprocess.getoutput('cat /proc/self/cmdline; export -p')"),
]  # fmt: skip


@pytest.mark.parametrize("case", QUIET, ids=str)
def test_it_hits_with_no_message(case, tmp_path):
    runs = case.runs(tmp_path)
    first, again = next(runs), next(runs)
    assert "WARNING" not in first.log + again.log
    assert (first.built, again.built, again.result) == (True, False, first.result), again.log


NOTEBOOK = """
import casstore, logging, time
from tqdm.auto import tqdm
logging.basicConfig()

@casstore.Store("store").cached(strict=True)
def f():
    print("BUILT", flush=True)
    for _ in tqdm(range(3)):
        time.sleep(0.05)
    return 7

print(f())
"""


def test_a_kernels_sockets_are_no_use_of_the_network(here):
    from jupyter_client.manager import start_new_kernel

    printed = []
    for _ in range(2):
        manager, client = start_new_kernel(cwd=str(here))
        try:
            printed.append(texts := [])
            hear = lambda message, texts=texts: texts.append(message["content"].get("text", ""))  # noqa: E731
            reply = client.execute_interactive(NOTEBOOK, output_hook=hear, timeout=120)
            assert reply["content"]["status"] == "ok", reply["content"]
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)
    assert ["BUILT" in "".join(each) for each in printed] == [True, False]
    assert "WARNING" not in "".join(printed[0] + printed[1])


JOB = """
import subprocess, sys
from pathlib import Path
import casstore, duckdb

ROOT = Path(__file__).parent

@casstore.Store(push_to=sys.argv[1]).cached(strict=True)
def f():
    print("BUILT")
    words = subprocess.check_output([sys.executable, ROOT / "tool.py"], text=True)
    shared = (Path.home() / "corpus.txt").read_text()
    return words, shared, duckdb.sql(f"from '{ROOT}/data/*.csv'").fetchall()

print(f())
"""


def test_a_teammates_checkout_hits_through_a_mirror(tmp_path):
    files = {
        "corpus.txt": "a",
        "checkout/job.py": JOB,
        "checkout/tool.py": "import part\nprint(part.V)",
        "checkout/part.py": "V = 1",
        "checkout/data/a.csv": "v\n1\n",
    }
    for name, text in files.items():
        (path := tmp_path / "alice" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
    shutil.copytree(tmp_path / "alice", tmp_path / "bob")

    def run(user):
        home = tmp_path / user
        own = {"HOME": home, "USER": user, "XDG_CONFIG_HOME": home / ".config", "TERM": user}
        own |= {"CASSTORE_DIR": home / ".cache/casstore", "SLURM_JOB_ID": len(user)}
        variables = os.environ | {name: str(each) for name, each in own.items()}
        command = [sys.executable, "job.py", tmp_path / "team"]
        return subprocess.check_output(command, cwd=home / "checkout", env=variables, text=True)

    assert run("alice") == "BUILT\n" + run("bob")
    (tmp_path / "bob/corpus.txt").write_text("b")
    assert "BUILT" in run("bob")
    assert "alice" not in json.dumps([each.text for each in Mirror(tmp_path / "team").refs()])
