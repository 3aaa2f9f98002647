"""Ordinary changes outside a function's code. The uncached program says what is right."""

# ruff: noqa: E501

import subprocess
import sys
import textwrap
from dataclasses import dataclass, field

from tests.rigs.edits.trial import CASSTORE, Edit, Trial

RIGHT, STALE, NEEDLESS, ERROR = "right", "stale hits", "needless misses", "errors"


@dataclass(frozen=True)
class Case:
    """`make` is a script that runs before the first run with N = 1, and later with N = 2.

    `says` is what the miss must name. A case with `unseen` may not be reused, and must say so.
    One that `rebuilds` must miss after the change, though the program then does as it did before.
    """

    name: str
    body: str
    make: str = ""
    says: str = ""
    top: str = ""
    call: str = "f('a')"
    unseen: str = ""
    rebuilds: bool = False
    environment: tuple = ({}, {})
    files: dict = field(default_factory=dict)

    def __str__(self):
        return self.name

    def runs(self, folder, caching="with", setup=CASSTORE):
        """Run it twice, make the change, and run it once more."""
        body = textwrap.indent(self.body, "    ")
        main = f"import os, subprocess, sys\nfrom pathlib import Path\n{self.top}\n@cached\ndef f(x):\n    RAN\n{body}"
        files = {"data/.keep": "", **self.files}
        trial = Trial(
            Edit(self.name, main, files=files, call=self.call, environment=self.environment),
            folder,
            setup,
        )
        for step in (1, 0, 2):
            if step and self.make:
                script = f"import os, pathlib\nN = {step}\ndef put(path, text):\n    (p := pathlib.Path(path)).parent.mkdir(parents=True, exist_ok=True)\n    p.write_text(str(text))\n{self.make}"
                subprocess.run([sys.executable, "-c", script], cwd=trial.project, check=True)
            if step == 2:
                trial.apply()
            yield trial.run(caching)

    def outcome(self, folder, setup):
        truth = list(self.runs(folder / "plain", "without"))
        try:
            runs = list(self.runs(folder / "cached", setup=setup))
        except RuntimeError:
            return ERROR
        if [each.result for each in runs] != [each.result for each in truth]:
            return STALE
        return NEEDLESS if runs[1].built and not self.unseen else RIGHT


TEXT = "put('data/a.txt', N)"
CSV = "put('data/a.csv', f'v\\n{N}\\n')"
MORE_CSV = "put(f'data/part-{N}.csv', f'v\\n{N}\\n')"
SQLITE = "import sqlite3\nsqlite3.connect('data/a.db').executescript(f'drop table if exists t; create table t as select {N} v')"
WAL = "import sqlite3\n(db := sqlite3.connect('data/a.db')).executescript('pragma journal_mode = wal; create table t as select 1 v' if N == 1 else 'update t set v = 2')\ndb.close() if N == 1 else os._exit(0)"
PACKAGE = "os.system('rm -rf env')\nput('env/site-packages/part.py', f'V = {N}')\nput(f'env/site-packages/part-{N}.dist-info/METADATA', f'Name: part\\nVersion: {N}')\nput(f'env/site-packages/part-{N}.dist-info/RECORD', 'part.py,,')"
DUCKDB = "import duckdb\nduckdb.connect('data/a.duckdb').execute(f'create or replace table t as select {N} v').close()"
HDF5 = "import h5py\nwith h5py.File('data/a.h5', 'w') as file: file['v'] = [N]"
MODE = ({"MODE": "a"}, {"MODE": "b"})
SEEDS = ({"SEED": "1"}, {"SEED": "2"})
READ = "def read(x): return Path(f'data/{x}.txt').read_text()"


def shell(command):
    return f"return subprocess.check_output({command!r}, shell=True, text=True)"


def python(*words):
    return f"return subprocess.check_output([sys.executable, '-B', *{words!r}], text=True)"


def output(name, body, top="", path="data/a.out"):
    """The output is deleted in between, and the program then reads it."""
    make = f"if N == 2: os.remove({path!r})"
    return Case(
        name,
        f"{body}\nreturn x",
        make,
        top=top,
        call=f"f('a') and len(Path({path!r}).read_bytes()) > 0",
    )


CASES = [
    # Native readers
    Case("DuckDB reads a file", "return duckdb.sql(f\"select v from 'data/{x}.csv'\").fetchall()", CSV, "a.csv", "import duckdb"),
    Case("DuckDB reads a pattern", "return duckdb.sql(f\"select sum(v) from '{'da' + 'ta'}/*.csv'\").fetchall()", MORE_CSV, "1 file added", "import duckdb"),
    Case("DuckDB reads a frame that only its SQL names", "return duckdb.sql('select sum(v) from sales').fetchall()", CSV, "sales", "import duckdb, pandas as pd\nsales = pd.read_csv('data/a.csv')"),
    Case("DuckDB reads a table of its default connection", "return duckdb.sql('select v from t').fetchall()", CSV, "duckdb tables", "import duckdb\nduckdb.sql(\"create table t as from 'data/a.csv'\")"),
    Case("polars reads a pattern", "return pl.scan_csv(f'data/part-[0-{len(x) + 5}].csv').collect()['v'].to_list()", MORE_CSV, "1 file added", "import polars as pl"),
    Case("Arrow reads a folder", "return ds.dataset(f'data/{x}').to_table()['v'].to_pylist()", "import pyarrow as pa, pyarrow.parquet as pq\nos.makedirs('data/a', exist_ok=True)\npq.write_table(pa.table({'v': [N]}), f'data/a/{N}.parquet')", "1 file added", "import pyarrow.dataset as ds"),
    Case("OpenCV reads an image", "return int(cv2.imread(f'data/{x}.png').sum())", "import cv2, numpy\ncv2.imwrite('data/a.png', numpy.full((1, 1), N, 'u1'))", "a.png", "import cv2"),
    Case("h5py opens a file", "with h5py.File(f'data/{x}.h5') as file: return int(file['v'][0])", HDF5, "a.h5", "import h5py"),
    Case("SQLite opens a database", "return sqlite3.connect(f'data/{x}.db').execute('select v from t').fetchall()", SQLITE, "a.db", "import sqlite3"),
    Case("a library that is imported in the call", "import cv2\nreturn cv2.imread(f'data/{x}.png') is None", "import cv2, numpy\nif N == 2: cv2.imwrite('data/a.png', numpy.ones((1, 1), 'u1'))", "a.png appeared"),
    Case("a read through a folder's descriptor", "with open(os.open(f'{x}.txt', os.O_RDONLY, dir_fd=os.open('data', os.O_RDONLY))) as file: return file.read()", TEXT, "a.txt"),
    # Handles from before the call
    Case("an open SQLite connection", "return DB.execute('select v from t').fetchall()", SQLITE, "DB", "import sqlite3\nDB = sqlite3.connect('data/a.db')"),
    Case("an open DuckDB connection", "return DB.sql('select v from t').fetchall()", DUCKDB, "DB", "import duckdb\nDB = duckdb.connect('data/a.duckdb', read_only=True)"),
    Case("an open HDF5 dataset", "return int(V[0])", HDF5, "V", "import h5py\nV = h5py.File('data/a.h5')['v']"),
    Case("a SQLAlchemy engine", "with DB.connect() as it: return it.execute(sa.text('select v from t')).scalar()", SQLITE, "DB", "import sqlalchemy as sa\nDB = sa.create_engine('sqlite:///data/a.db')"),
    Case("an open descriptor", "return os.pread(FD, 9, 0)", TEXT, "a.txt", "FD = os.dup2(os.open('data/a.txt', os.O_RDONLY), 99)"),
    Case("a write-ahead log that nobody has folded in", "return sqlite3.connect(f'file:data/{x}.db?mode=ro', uri=True).execute('select v from t').fetchall()", WAL, "a.db-wal", "import sqlite3"),
    # Looking at files
    Case("a pattern matches one more name", "return len(glob.glob('data/*.csv'))", MORE_CSV, "1 file added", "import glob"),
    Case("a download is replaced", "if not (path := Path(f'data/{x}.txt')).exists(): path.write_text('1')\nreturn path.read_text()", "if N == 2: put('data/a.txt', 2)", "a.txt"),
    Case("casstore describes a folder", "return casstore.describe({'v': casstore.File(f'data/{x}')}).key", "put('data/a/v', N)", "data/a", "import casstore"),
    Case("a pool from before the call reads a folder", "return POOL.map(total, [FOLDER])", "put('data/a/v', N)", "data/a", "import multiprocessing as mp\nFOLDER = 'data/a'\ndef total(folder): return [each.read_text() for each in Path(folder).iterdir()]\nPOOL = mp.get_context('fork').Pool(1)"),
    Case("the working folder", "return os.path.basename(os.getcwd())", says="working folder", top="os.makedirs(folder := os.environ['MODE'], exist_ok=True)\nos.chdir(folder)", environment=MODE),
    Case("a link is repointed", "return os.readlink(f'data/{x}')", "os.system(f'ln -sfn run{N} data/a')", "data/a"),
    Case("a link to a folder that a tool walks", shell("find data/latest/ -type f -exec cat {} +"), "put(f'data/{N}/v', N)\nos.system(f'ln -sfn {N} data/latest')", "data/latest"),
    Case("a file's size", "return os.stat(f'data/{x}.txt').st_size", "put('data/a.txt', 'x' * N)", "a.txt"),
    Case("a file's time", "return os.stat(f'data/{x}.txt').st_mtime", "put('data/a.txt', 0)\nos.utime('data/a.txt', (N, N))", "a.txt"),
    Case("a file's permissions", "return os.access(f'data/{x}.txt', os.X_OK)", "put('data/a.txt', 0)\nos.chmod('data/a.txt', 0o644 if N == 1 else 0o755)", "644 → 755"),
    Case("a shell compares times", shell("[ data/a -nt data/b ] && echo yes || echo no"), "put('data/a', 0), put('data/b', 0)\nos.utime('data/a', (N * 2, N * 2)), os.utime('data/b', (3, 3))", "data/a"),
    Case("a lock file is read as data", "return Path('data/uv.lock').read_text()", "put('data/uv.lock', N)", "uv.lock"),
    Case("an input is deleted", "return read(x)", "put('data/a.txt', 1) if N == 1 else os.remove('data/a.txt')", "a.txt is gone", f"{READ}\ndef attempt():\n    try: return f('a')\n    except OSError: return 'absent'", "attempt()"),
    # Workers and programs
    Case("a forked worker reads a file", "with mp.get_context('fork').Pool(1) as pool: return pool.map(read, [x])", TEXT, "a.txt", f"import multiprocessing as mp\n{READ}"),
    Case("a spawned worker reads a file", "with Pool(1, mp.get_context('spawn')) as pool: return pool.submit(read, x).result()", TEXT, "a.txt", f"import multiprocessing as mp\nfrom concurrent.futures import ProcessPoolExecutor as Pool\n{READ}"),
    Case("a pipeline reads a file", shell("cat data/a.txt | tr 12 xy"), TEXT, "a.txt"),
    Case("a shell expands a pattern", shell("cat data/part-*"), MORE_CSV, "1 file added"),
    Case("a shell tests for a file", shell("test -e data/flag && echo yes || echo no"), "if N == 2: put('data/flag', '')", "flag appeared"),
    Case("a command names a variable", shell("echo $MODE"), says="MODE", environment=MODE),
    Case("a script reads a variable", python("tool.py"), says="MODE", environment=MODE, files={"tool.py": "import os\nprint(os.environ['MODE'])"}),
    Case("a script computes a variable's name", python("tool.py"), says="variable", environment=MODE, files={"tool.py": "import os\nprint(os.getenv('mode'.upper()))"}),
    Case("a script imports a module", python("tool.py"), "put('part.py', f'V = {N}')", "part.py", files={"tool.py": "import part\nprint(part.V)"}),
    Case("a tool on PATH is replaced", "return subprocess.check_output(['tool'], text=True)", "put('bin/tool', f'#!/bin/sh\\necho {N}')\nos.chmod('bin/tool', 0o755)", "tool", "os.environ['PATH'] += f':{Path(__file__).parent}/bin'"),
    Case("a tool is installed", "return bool(shutil.which('tool'))", "if N == 2: put('bin/tool', ''); os.chmod('bin/tool', 0o755)", "tool", "import shutil\nos.environ['PATH'] += f':{Path(__file__).parent}/bin'"),
    Case("another Python's package is upgraded", "return subprocess.check_output([sys.executable, '-BSc', 'import part; print(part.V)'], env={'PYTHONPATH': 'env/site-packages'})", PACKAGE, "part"),
    Case("os.system reads a file", "return os.system('exit $(cat data/a.txt)')", TEXT, "a.txt"),
    # Variables
    Case("a library asks for a variable", "return os.path.expandvars('$MO' + 'DE')", says="MODE", environment=MODE),
    Case("a variable that a library asks for appears", "return os.path.expandvars('$MO' + 'DE')", says="MODE", environment=({}, {"MODE": "b"})),
    Case("native code asks for a variable", "(getenv := ctypes.CDLL(None).getenv).restype = ctypes.c_char_p\nreturn getenv(b'mode'.upper())", says="MODE", top="import ctypes", environment=MODE),
    Case("pydantic-settings reads a variable", "return Settings().mode", says="mode", top="from pydantic_settings import BaseSettings\nclass Settings(BaseSettings):\n    mode: str", environment=MODE),
    Case("a variable after a copy of them all", "subprocess.run('true', env={**os.environ})\nreturn os.environ['MODE']", says="MODE", environment=MODE),
    # Outputs
    output("Python's output is deleted", "Path(f'data/{x}.out').write_text('made')"),
    output("an output that was renamed into place is deleted", "with tempfile.NamedTemporaryFile(dir='data', delete=False) as file: file.write(b'made')\nos.replace(file.name, f'data/{x}.out')", "import tempfile"),
    output("pandas' output is deleted", "pd.DataFrame({'v': [1]}).to_parquet(f'data/{x}.out')", "import pandas as pd"),
    output("DuckDB's output is deleted", "duckdb.sql(f\"copy (select 1) to 'data/{x}.out'\")", "import duckdb"),
    output("HDF5's output is deleted", "with h5py.File(f'data/{x}.out', 'w') as file: file['v'] = [1]", "import h5py"),
    output("a tool's output is deleted", "subprocess.run('echo made | sort -o data/a.out', shell=True)"),
    output("a file in a new folder is deleted", "os.makedirs(f'out/{x}', exist_ok=True)\nnp.save(f'out/{x}/v.npy', np.arange(3))", "import numpy as np", "out/a/v.npy"),
    Case("two calls write one file", "Path('data/out').write_text(x)", call="[f(x) or Path('data/out').read_text() for x in 'aba']"),
    Case("a folder that is made if absent, for two calls", "if not os.path.exists('out'):\n    os.makedirs('out')\nPath('out', x).write_text(x)", call="[f('a'), f('b'), sorted(os.listdir('out'))]"),
    Case("a folder that is cleared first", "shutil.rmtree('out', ignore_errors=True)\nos.makedirs('out', exist_ok=True)\nPath('out/a').write_text(x)\nreturn os.listdir('out')", "if N == 2: put('out/stray', '')", top="import shutil", call="[f('a'), os.listdir('out')]", rebuilds=True),
    Case("a folder that a tool clears first", "os.system('rm -rf out; mkdir out; echo a > out/a')", "if N == 2: put('out/stray', '')", call="[f('a'), os.listdir('out')]", rebuilds=True),
    Case("a folder that is filled only if absent", "if not os.path.isdir('out'):\n    os.mkdir('out')\n    Path('out/a').write_text(x)", "if N == 2: put('out/a', 'mine')", call="f('a') or Path('out/a').read_text()", rebuilds=True),
    Case("a copy that overwrites nothing", "os.system('cp -n data/a.txt out')", "put('data/a.txt', 1) if N == 1 else put('out', 'mine')", call="f('a') or Path('out').read_text()", rebuilds=True),
    Case("a file that is removed, and then appended to", "os.system('rm -f out; echo a >> out')", call="f('a') or Path('out').read_text()"),
    Case("a database that is made anew", "Path('out.db').unlink(missing_ok=True)\n(db := sqlite3.connect('out.db')).execute('create table t as select 1')\ndb.close()", top="import sqlite3"),
    # Random generators and the date
    Case("the caller's seed", "return random.random()", says="random", top="import random\nrandom.seed(os.environ['SEED'])", environment=SEEDS),
    Case("numpy's seed, and the draws after the call", "return np.random.rand()", says="numpy.random", top="import numpy as np\nnp.random.seed(int(os.environ['SEED']))", call="[f('a'), np.random.rand()]", environment=SEEDS),
    Case("the draws after a call that seeds", "np.random.seed(7)\nreturn np.random.rand()", top="import numpy as np", call="[f('a'), np.random.rand()]"),
    Case("today's date", "return str(datetime.date.today())", says="the date", top="import datetime", environment=({"TZ": "AAA12"}, {"TZ": "BBB-12"})),
    # What no hit could check or repeat
    Case("it appends to a file", "with open('data/rows.csv', 'a') as file: file.write(x)", call="f('a') or Path('data/rows.csv').read_text()", unseen="appends to"),
    Case("it updates a database", "with sqlite3.connect(f'data/{x}.db') as db: db.execute('update t set v = v + 1')\ndb.close()", SQLITE, top="import sqlite3", call="f('a') or sqlite3.connect('data/a.db').execute('select v from t').fetchall()", unseen="changes the file"),
    Case("it deletes a file", "os.remove(f'data/{x}.txt')", call="[Path('data/a.txt').touch(), f('a'), os.listdir('data')]", unseen="deletes"),
    Case("it sorts its argument", "x.sort()", call="[f(items := [2, 1]), items]", unseen="its argument x"),
    Case("it fills a global that the caller reads", "SEEN.add(x)", top="SEEN = set()", call="[f('a'), SEEN]", unseen="SEEN"),
    Case("it writes to an open file", "OUT.write(x)", top="OUT = open('out', 'w')", call="[f('a'), OUT.close(), Path('out').read_text()]", unseen="was open before"),
    Case("it writes through a CSV writer", "ROWS.writerow(x)", top="import csv\nROWS = csv.writer(OUT := open('out', 'w'))", call="[f('a'), OUT.close(), Path('out').read_text()]", unseen="was open before"),
    Case("it adds to an open HDF5 file", "OUT[x] = [1]", top="import h5py\nOUT = h5py.File('out', 'w')", call="[f('a'), list(OUT)]", unseen="was open before"),
    Case("it changes a graph", "nx.set_node_attributes(GRAPH, x, 'name')", top="import networkx as nx\nGRAPH = nx.path_graph(2)", call="[f('a'), GRAPH.nodes[0]]", unseen="GRAPH"),
    Case("it leads its caller to a module", "sys.path.append('data')", top="def later():\n    import part\n    return part.V", call="[f('a'), later()]", files={"data/part.py": "V = 1"}, unseen="sys.path"),
    Case("its SQL reads the clock", "return len(sqlite3.connect(':memory:').execute(\"select date('now')\").fetchall())", top="import sqlite3", unseen="the clock"),
    Case("it reads the clock", "return datetime.datetime.now().hour < 24", top="import datetime", unseen="the clock"),
]  # fmt: skip
