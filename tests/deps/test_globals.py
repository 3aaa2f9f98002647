"""A global client or model has one key in every process, and lazy loading is no change."""

# ruff: noqa: E501

import http.server
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from casstore.deps.code.project import Project
from casstore.deps.reading import Reading
from tests.kit import python
from tests.rigs.edits.table import edit, in_main
from tests.rigs.edits.trial import CASSTORE, Trial, write


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.send_header("Set-Cookie", f"visit={id(self)}")
            self.end_headers()

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{running.server_port}"
        running.shutdown()


CLIENTS = {
    "botocore": (
        "import botocore.session\nCLIENT = botocore.session.Session().create_client('s3', 'SETTING', "
        "endpoint_url=URL, aws_access_key_id='a', aws_secret_access_key=os.environ['API_KEY'])",
        "CLIENT.head_bucket(Bucket='bucket')",
    ),
    "requests": (
        "import requests\nCLIENT = requests.Session()\nCLIENT.headers['Accept-Language'] = 'SETTING'"
        "\nCLIENT.trust_env = False",
        "CLIENT.get(URL)",
    ),
    "an object that holds one": (
        "import urllib3\nclass Scorer:\n    def __init__(self, model):\n"
        "        self.model, self.pool = model, urllib3.PoolManager()\nCLIENT = Scorer('SETTING')"
        "\ndef use(client): return client.pool.request('GET', URL)",
        "use(CLIENT)",
    ),
}


@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_has_one_key_before_and_after_use(tmp_path, server, name):
    making, use = CLIENTS[name]
    top = f"import os\nURL = {server!r}\n{making}\ncached = cached(ignore=['unseen:network'])"
    top += f"\ndef warm(): os.environ.get('WARM') and {use}"
    environments = {"API_KEY": "mine"}, {"API_KEY": "yours", "WARM": "1"}
    call = "[warm(), f(1), f(2)][1:]"
    trial = Trial(
        edit(name, f"{use}\nreturn x", top=top, call=call, environment=environments), tmp_path
    )
    first = trial.run()
    trial.apply()
    second = trial.run()
    assert (first.built, second.built) == (True, False), second.log
    assert "WARNING" not in first.log + second.log
    write(trial.project, in_main("SETTING", "other"))
    assert trial.run().built


LAZY = {
    "a variable": "MODEL = None\ndef get(x):\n    global MODEL\n    if MODEL is None: MODEL = load()\n    return MODEL",
    "a table": "TABLE = {}\ndef get(x):\n    if 'k' not in TABLE: TABLE['k'] = load()\n    return TABLE['k']",
    "an attribute": "class Holder:\n    _text = None\n    def get(self, x):\n        if self._text is None: self._text = load()\n        return self._text\nget = Holder().get",
    "a private attribute": "class Holder:\n    def __init__(self): self.__texts = {}\n    def get(self, x):\n        if 'k' not in self.__texts: self.__texts['k'] = load()\n        return self.__texts['k']\nget = Holder().get",
    "a function's attribute": "def get(x):\n    try: return get.text\n    except AttributeError: get.text = load()\n    return get.text",
    "a closure": "def memo(f):\n    table = {}\n    def wrapper():\n        if () not in table: table[()] = f()\n        return table[()]\n    return wrapper\nonce = memo(load)\ndef get(x): return once()",
    "an lru_cache": "import functools\nonce = functools.cache(load)\ndef get(x): return once()",
    "a cached_property": "import functools\nclass Holder:\n    text = functools.cached_property(lambda self: load())\nHOLDER = Holder()\ndef get(x): return HOLDER.text",
    "an import": "def get(x):\n    import loader\n    return loader.TEXT",
}  # fmt: skip
LOAD = "def load(): return open('VOCAB.TXT'.lower()).read() + '!'\n"


@pytest.mark.parametrize("name", LAZY)
@pytest.mark.parametrize(
    ("change", "result"),
    [({"vocab.txt": "new"}, "new!2"), ({"loading.py": ("'!'", "'?'")}, "a b?2")],
    ids=["file", "code"],
)
def test_a_call_that_finds_it_loaded_has_the_facts_of_one_that_loads(
    tmp_path, name, change, result
):
    calls = {"CALLS": "12"}, {"CALLS": "2"}
    top, call = (
        f"import os\nfrom loading import load\n{LAZY[name]}",
        "[*map(f, os.environ['CALLS'])][-1]",
    )
    trial = Trial(edit(name, "return get(x) + x", top=top, call=call, environment=calls), tmp_path)
    write(trial.project, {"loading.py": LOAD, "loader.py": "import loading\nTEXT = loading.load()"})
    first = trial.run()
    trial.apply()
    alone = trial.run()
    assert not alone.built and "WARNING" not in first.log + alone.log, first.log + alone.log
    write(trial.project, change)
    assert trial.run().result.strip() == repr(result)


STATE = {
    "a counter": "N = 0\ndef get(x):\n    global N\n    N += 1\n    return N",
    "a vocabulary": "IDS = {}\ndef get(x):\n    if x not in IDS: IDS[x] = len(IDS)\n    return IDS[x]",
    "what was seen": "SEEN = {}\ndef get(x):\n    if x in SEEN: return 0\n    SEEN[x] = True\n    return 1",
    "a setting": "SIZE = None\ndef get(x):\n    global SIZE\n    if SIZE is None: SIZE = x\n    return SIZE",
}  # fmt: skip


@pytest.mark.parametrize("name", STATE)
def test_other_state_is_a_change(tmp_path, name):
    log = Trial(edit(name, "return get(x)", top=STATE[name]), tmp_path).run().log
    assert "is not reused, since it changes" in log


def test_a_generator_counts_by_its_state_only_if_it_is_drawn_from(tmp_path):
    top = "import random\nSPARE, USED = random.Random(), random.Random(1)"
    allowing = CASSTORE + "cached = cached(ignore=['unseen:changes'])"
    trial = Trial(
        edit("draw", "return (USED if x else SPARE).random()", top=top), tmp_path, allowing
    )
    assert [trial.run().built, trial.run().built] == [True, False]
    write(trial.project, in_main("Random(1)", "Random(2)"))
    assert trial.run().built


def test_each_number_of_a_large_table_counts(tmp_path):
    top = "TABLE = {str(n): [n / 7, 1] for n in range(2000)}"
    trial = Trial(edit("table", "return TABLE[str(x)]", top=top), tmp_path)
    assert [trial.run().built, trial.run().built] == [True, False]
    write(trial.project, in_main("7, 1]", "7, 1.0]"))
    assert trial.run().built


def test_a_map_describes_a_global_once_and_not_for_each_file(store, here):
    class Model:
        def __casstore_describe__(self):
            described.append(1)

    described, paths = [], [here / f"{n}.txt" for n in range(60)]
    for path in paths:
        path.write_text(path.name)
    scope = {"__name__": __name__, "MODEL": Model()}
    exec("def size(path): return MODEL and len(open(path).read())", scope)
    store.cached(ignore=["global:described"])(scope["size"]).map(list(map(str, paths)))
    assert len(described) < 20


def test_two_threads_that_describe_one_global_get_one_answer():
    inside, asked = threading.Event(), threading.Event()

    class Slow:
        def __casstore_describe__(self):
            inside.set()
            asked.wait(0.2)
            return 1

    (reading := Reading("value :x", Project(globals()), None, None)).describe([Slow()])
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(lambda: reading.answer)
        inside.wait()
        second = reading.answer
        asked.set()
    assert first.result() == second


AMONG_MANY = """
import functools, pathlib, sys, casstore

@functools.cache
def vocabulary():
    return open("vocab.txt").read()

@casstore.Store(sys.argv[1]).cached
def job(count):
    return vocabulary() + "".join(open(f"d/{n}").read() for n in range(count))

if len(sys.argv) > 2:
    job(1) if sys.argv[2] == "in a build" else vocabulary()
    pathlib.Path("vocab.txt").write_text("new")
print(job(300))
"""


@pytest.mark.parametrize("filled", ["in a build", "outside"])
def test_a_file_that_a_warm_cache_read_is_not_lost_among_many(store, here, filled):
    os.mkdir("d")
    for number in range(300):
        Path(f"d/{number}").touch()
    Path("vocab.txt").write_text("old")
    Path("job.py").write_text(AMONG_MANY)
    run = "import runpy; runpy.run_path('job.py', run_name='__main__')"
    assert python(run, store.root, filled) == "old"
    assert python(run, store.root) == "new"
