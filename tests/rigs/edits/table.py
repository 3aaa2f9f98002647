"""Ordinary edits. `STALE` ones change the result, and `HARMLESS` ones do not."""

# ruff: noqa: E501

from .trial import Edit


def main(body, top="", arguments="x"):
    lines = "".join(f"    {line}\n" for line in ["RAN", *body.split("\n")])
    return f"{top}\n@cached\ndef f({arguments}):\n{lines}"


def library(name, version, factor):
    return {
        f"../site/{name}/__init__.py": f"def fix(x): return x * {factor}",
        f"../site/{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n",
        f"../site/{name}-{version}.dist-info/RECORD": f"{name}/__init__.py,,\n",
    }


HELPERS = """
import functools
MIN_LEN = 10
def clean(x):
    "Cleans."
    return x + 1
def outer(x): return clean(x) * 2
def limited(x): return x + MIN_LEN
def scaled(x, factor=5): return x * factor
def unrelated(x): return x - 100
@functools.lru_cache
def remembered(x): return clean(x)
@functools.lru_cache
def vocabulary(): return open("vocab.txt").read()
def shard(n): return open(f"corpus/{n}.txt").read()
def doubling(function):
    @functools.wraps(function)
    def wrapper(x): return 2 * function(x)
    return wrapper
class Base:
    def shift(self, x): return x + 7
    def plot(self): return "a plot"
class Cleaner(Base):
    WIDTH = 4
    def apply(self, x): return self.shift(x) * self.WIDTH
    @property
    def size(self): return 6
    @staticmethod
    def pad(x): return x + 8
    def __call__(self, x): return x + 9
"""
FILES = {
    "helpers.py": HELPERS,
    "vocab.txt": "a b",
    "corpus/0.txt": "zero",
    "corpus/1.txt": "one",
    "pkg/__init__.py": "",
    "pkg/steps.py": "from . import inner\ndef step(x): return inner.deep(x)",
    "pkg/inner.py": "def deep(x): return x + 1",
    **library("ftfy", "5.8", 2),
}
CLEAN = {"helpers.py": ("x + 1", "x + 2")}
EDITED = "helpers.clean was edited"
VOCAB = {"vocab.txt": "c d"}
UPGRADE = {"../site/ftfy-5.8.dist-info": None, **library("ftfy", "6.3.1", 3)}
PATHS = "from pathlib import Path\nROOT = Path(__file__).parent"
POOL = "import helpers, multiprocessing as mp"
NATIVE = "import ctypes; libc = ctypes.CDLL(None)\nwith open(libc.open(os.fsencode({}), 0)) as file: return file.read()"
MORE_FILES = {f"corpus/{n}.txt": "more" for n in range(2, 7)}


def edit(name, body, change=None, says=None, top="import helpers", arguments="x", **options):
    return Edit(name, main(body, top, arguments), change or {}, says, FILES, **options)


def in_main(old, new):
    return {"main.py": (old, new)}


def in_helpers(old, new):
    return {"helpers.py": (old, new)}


# fmt: off
STALE = [
    edit("the function's body", "return x + 1", in_main("x + 1", "x + 2"), "the function was edited"),
    edit("its default", "return x + y", in_main("y=1", "y=2"), "y: 1 → 2", arguments="x, y=1"),
    edit("a helper in its module", "return near(x)", in_main("x + 1", "x + 2"), "near was edited", "def near(x): return x + 1"),
    edit("a helper in another module", "return helpers.clean(x)", CLEAN, EDITED),
    edit("a helper that is imported by name", "return clean(x)", CLEAN, EDITED, "from helpers import clean"),
    edit("a helper's helper", "return helpers.outer(x)", CLEAN, EDITED),
    edit("a helper in a package", "return pkg.steps.step(x)", {"pkg/inner.py": ("+ 1", "+ 2")}, "pkg.inner.deep was edited", "import pkg.steps"),
    edit("a module that is imported in the function", "import helpers\nreturn helpers.clean(x)", CLEAN, EDITED, ""),
    edit("a name that is imported in the function", "from helpers import clean\nreturn clean(x)", CLEAN, EDITED, ""),
    edit("a helper's default", "return helpers.scaled(x)", in_helpers("factor=5", "factor=6"), "helpers.scaled was edited"),
    edit("which helper a name is bound to", "return step(x)", in_main("helpers.clean", "helpers.outer"), "step: helpers.clean → helpers.outer", "import helpers\nstep = helpers.clean"),
    edit("a helper in a dict", "return STEPS['a'](x)", CLEAN, EDITED, "import helpers\nSTEPS = {'a': helpers.clean}"),
    edit("the order of lambdas", "return STEPS[0](x)", in_main("lambda x: x + 1, lambda x: x * 5", "lambda x: x * 5, lambda x: x + 1"), "STEPS changed", "STEPS = [lambda x: x + 1, lambda x: x * 5]"),
    edit("a helper by getattr", "return getattr(helpers, 'cl' + 'ean'[:x])(x)", CLEAN, EDITED),
    edit("a constant by getattr", "return getattr(helpers, 'min_len'.upper())", in_helpers("LEN = 10", "LEN = 200"), "MIN_LEN: 10 → 200"),
    edit("a helper by globals", "return globals()[f'op{x}']()", in_main("return 1", "return 2"), "op3 was edited", "def op3(): return 1"),
    edit("a helper by import_module", "return importlib.import_module('helpers').clean(x)", CLEAN, EDITED, "import importlib"),
    edit("a helper by singledispatch", "return show(x)", in_main("x + 1", "x + 2"), "was edited", "import functools\n@functools.singledispatch\ndef show(x): return 0\n@show.register\ndef _(x: int): return x + 1"),
    edit("a helper in a thread", "with ThreadPoolExecutor() as pool: return pool.submit(helpers.clean, x).result()", CLEAN, EDITED, "import helpers\nfrom concurrent.futures import ThreadPoolExecutor"),
    edit("a helper in a forked pool", "with mp.get_context('fork').Pool(1) as pool: return pool.map(helpers.outer, [x])", CLEAN, EDITED, POOL),
    edit("a helper in a spawned pool", "with mp.get_context('spawn').Pool(1) as pool: return pool.map(helpers.outer, [x])", CLEAN, EDITED, POOL),
    edit("a helper behind a warm lru_cache", "return helpers.remembered(x)", CLEAN, EDITED, "import helpers\nhelpers.remembered(3)"),
    edit("a helper in a partial", "return step(x)", in_main("factor=2", "factor=3"), "step changed", "import functools, helpers\nstep = functools.partial(helpers.scaled, factor=2)"),
    edit("a helper's decorator", "return near(x)", in_helpers("2 * function", "3 * function"), "wrapper was edited", "import helpers\n@helpers.doubling\ndef near(x): return x"),
    edit("a helper that is passed in", "return x(1)", CLEAN, EDITED, call="f(helpers.clean)"),
    edit("a helper of an inner cached call that hit", "return inner(x)", CLEAN, EDITED, "import helpers\n@cached\ndef inner(x): return helpers.clean(x)", call="[inner(3), f(3)]"),
    edit("a method", "return helpers.Cleaner().apply(x)", in_helpers("* self.WIDTH", "- self.WIDTH"), "helpers.Cleaner.apply was edited"),
    edit("an inherited method", "return helpers.Cleaner().apply(x)", in_helpers("x + 7", "x + 70"), "helpers.Base.shift was edited"),
    edit("a class attribute", "return helpers.Cleaner().apply(x)", in_helpers("WIDTH = 4", "WIDTH = 5"), "Cleaner.WIDTH: 4 → 5"),
    edit("a property", "return helpers.Cleaner().size", in_helpers("return 6", "return 60"), "helpers.Cleaner.size was edited"),
    edit("a static method", "return helpers.Cleaner.pad(x)", in_helpers("x + 8", "x + 80"), "helpers.Cleaner.pad was edited"),
    edit("a special method of a global", "return CLEANER(x)", in_helpers("x + 9", "x + 90"), "Cleaner.__call__ was edited", "import helpers\nCLEANER = helpers.Cleaner()"),
    edit("a method of an argument", "return x.apply(1)", in_helpers("x + 7", "x + 70"), "helpers.Base.shift was edited", call="f(helpers.Cleaner())"),
    edit("a method that a library calls", "return json.dumps({x}, cls=Encoder)", in_main("'set'", "'SET'"), "Encoder.default was edited", "import json\nclass Encoder(json.JSONEncoder):\n    def default(self, value): return 'set'"),
    edit("a dataclass's default", "return Config().sizes", in_main("[1]", "[2]"), "Config", "from dataclasses import dataclass, field\n@dataclass\nclass Config:\n    sizes: list = field(default_factory=lambda: [1])"),
    edit("an enum's value", "return Mode.FAST.value", in_main("FAST = 1", "FAST = 2"), "Mode was edited", "import enum\nclass Mode(enum.Enum):\n    FAST = 1"),
    edit("an enum member as a class attribute", "return Config.mode.name", in_main("mode = Mode.A", "mode = Mode.B"), "Config.mode changed", "import enum\nMode = enum.Enum('Mode', 'A B')\nclass Config:\n    mode = Mode.A"),
    edit("a method that is called add", "return Ops.add(x)", in_main("x + 1", "x + 2"), "Ops.add was edited", "class Ops:\n    @staticmethod\n    def add(x): return x + 1"),
    edit("a helper that a string names", "return pydoc.locate('helpers.clean')(x)", CLEAN, EDITED, "import pydoc"),
    edit("a docstring that it reads", "return helpers.clean.__doc__", in_helpers("Cleans.", "Adds one."), "docstring"),
    edit("a key of a global dict", "return CONFIG['size']", in_main("'size': 2", "'size': 3"), "CONFIG.size: 2 → 3", "CONFIG = {'size': 2}"),
    edit("a file that it makes where missing", "if not (path := Path(f'{x}.txt')).exists(): path.write_text('made')\nreturn path.read_text()", {"3.txt": "mended"}, "3.txt changed", PATHS),
    edit("a constant", "return x + MIN_LEN", in_main("= 10", "= 200"), "MIN_LEN: 10 → 200", "MIN_LEN = 10"),
    edit("a helper's constant", "return helpers.limited(x)", in_helpers("LEN = 10", "LEN = 200"), "MIN_LEN: 10 → 200"),
    edit("a constant that the caller sets", "return helpers.limited(x)", in_main("= 11", "= 12"), "MIN_LEN: 11 → 12", "import helpers\nhelpers.MIN_LEN = 11"),
    edit("a string constant", "return PREFIX * x", in_main("'a'", "'b'"), "PREFIX changed", "PREFIX = 'a'"),
    edit("a set of stop words", "return 'the' in STOP", in_main("'the', ", ""), "STOP changed", "STOP = {'the', 'a'}"),
    edit("a regular expression", "return WORD.findall('ab1')", in_main("a-z", "0-9"), "WORD changed", "import re\nWORD = re.compile('[a-z]')"),
    edit("a global array", "return int(WEIGHTS.sum())", in_main("arange(3)", "arange(4)"), "WEIGHTS changed", "import numpy as np\nWEIGHTS = np.arange(3)"),
    edit("a field of a global", "return x * ARGS.size", in_main("size=2", "size=3"), "ARGS.size: 2 → 3", "import argparse\nARGS = argparse.Namespace(size=2)"),
    edit("a helper's closure", "return step(x)", in_main("make(1)", "make(2)"), "was edited", "def make(n): return lambda x: x + n\nstep = make(1)"),
    edit("a file that it opens", "return open('vocab.txt').read()", VOCAB, "vocab.txt changed"),
    edit("a file whose name it puts together", "return helpers.shard(x - 2)", {"corpus/1.txt": "two"}, "corpus/1.txt changed"),
    edit("a file beside the script", "return (ROOT / 'vocab.txt').read_text()", VOCAB, "vocab.txt changed", PATHS),
    edit("a file that is read at import", "return WORDS", VOCAB, "WORDS changed", "WORDS = open('vocab.txt').read().split()"),
    edit("a file that an argument names", "return open(x).read()", VOCAB, "vocab.txt changed", call="f('vocab.txt')"),
    edit("a file that native code opens", NATIVE.format("x"), VOCAB, "vocab.txt changed", "import os", call="f('vocab.txt')"),
    edit("a file in a folder that native code opens", NATIVE.format("DATA / '0.txt'"), {"corpus/0.txt": "new"}, "corpus/0.txt changed", f"import os\n{PATHS}\nDATA = ROOT / 'corpus'"),
    edit("a file behind a warm lru_cache", "return helpers.vocabulary()", VOCAB, "vocab.txt changed", "import helpers\nhelpers.vocabulary()"),
    edit("a file that a pool's worker opens", "with mp.get_context('fork').Pool(1) as pool: return pool.map(helpers.shard, [1])", {"corpus/1.txt": "two"}, "corpus changed", POOL),
    edit("a file of an inner cached call that hit", "return inner(x - 2)", {"corpus/1.txt": "two"}, "corpus/1.txt changed", "import helpers\n@cached\ndef inner(x): return helpers.shard(x)", call="[inner(1), f(3)]"),
    edit("files that join a listed folder", "return sorted(os.listdir('corpus'))", MORE_FILES, "corpus: 5 files added", "import os"),
    edit("files that join a pattern", "return sorted(glob.glob('corpus/*.txt'))", MORE_FILES, "corpus/*.txt: 5 files added", "import glob"),
    edit("a file that leaves a walked folder", "return sorted(p.name for p in (ROOT / 'corpus').rglob('*'))", {"corpus/0.txt": None}, "corpus: 1 file removed", PATHS),
    edit("a file that it tests for appears", "return os.path.exists(f'{x}.flag')", {"3.flag": ""}, "3.flag appeared", "import os"),
    edit("a file that it tests for goes", "return Path('vocab.txt').is_file() and open('vocab.txt').read()", {"vocab.txt": None}, "vocab.txt is gone", PATHS),
    edit("a file that it can do without goes", "try: return open('vocab.txt').read()\nexcept OSError: return ''", {"vocab.txt": None}, "vocab.txt is gone"),
    edit("a file whose size it takes", "return os.path.getsize(f'corpus/{x - 2}.txt')", {"corpus/1.txt": "longer"}, "corpus/1.txt changed", "import os"),
    edit("an environment variable", "return os.environ['MODE']", None, "MODE changed", "import os", environment=({"MODE": "a"}, {"MODE": "b"})),
    edit("a variable that was not set", "return os.getenv(f'MODE{x}')", None, "MODE3 appeared", "import os", environment=({}, {"MODE3": "b"})),
    edit("a library's version", "return ftfy.fix(x)", UPGRADE, "ftfy: 5.8 → 6.3.1", "import ftfy"),
    edit("a library that is imported in the function", "from ftfy import fix\nreturn fix(x)", UPGRADE, "ftfy: 5.8 → 6.3.1", ""),
]

HARMLESS = [
    edit("nothing", "return helpers.outer(x)"),
    edit("a comment in the function", "return x + 1", in_main("x + 1", "x + 1  # why")),
    edit("the function's layout", "return x + 1", in_main("return x + 1", "return (x\n        + 1)")),
    edit("a comment above a helper", "return helpers.clean(x)", in_helpers("def clean", "# Why.\n\ndef clean")),
    edit("a helper's docstring", "return helpers.clean(x)", in_helpers("Cleans.", "Adds one.")),
    edit("an unrelated function in its module", "return x", in_main("return 1", "return 2"), top="def other(): return 1"),
    edit("an unrelated function in a helper's module", "return helpers.clean(x)", in_helpers("x - 100", "x - 200")),
    edit("an unrelated function in a module that it imports", "import helpers\nreturn helpers.clean(x)", in_helpers("x - 100", "x - 200"), top=""),
    edit("a new function in a helper's module", "return helpers.clean(x)", in_helpers("def outer", "def new(): pass\ndef outer")),
    edit("an unrelated constant", "return helpers.clean(x)", in_helpers("LEN = 10", "LEN = 200")),
    edit("an unrelated method", "return helpers.Cleaner().apply(x)", in_helpers("a plot", "a chart")),
    edit("an unrelated field of a global", "return ARGS.size", in_main("epochs=1", "epochs=2"), top="import argparse\nARGS = argparse.Namespace(size=2, epochs=1)"),
    edit("an unrelated key of a global dict", "return CONFIG['size']", in_main("'epochs': 1", "'epochs': 2"), top="CONFIG = {'size': 2, 'epochs': 1}"),
    edit("a list that it only appends to", "SEEN.append(x)\nreturn x", in_main("SEEN = []", "SEEN = [0]"), top="SEEN = []"),
    edit("a logger's level", "log.debug('hello')\nreturn x", in_main("setLevel(20)", "setLevel(30)"), top="import logging\nlog = logging.getLogger('mine')\nlog.setLevel(20)"),
    edit("a file that is saved again", "return open('vocab.txt').read()", {"vocab.txt": "a b"}),
    edit("an unrelated file", "return helpers.shard(1)", {"corpus/0.txt": "new", "notes.txt": ""}),
    edit("a file that a pattern does not match", "return sorted(glob.glob('corpus/*.txt'))", {"corpus/notes.md": ""}, top="import glob"),
    edit("a file that it writes", "open('out.log', 'a').write('ran')\nreturn x", {"out.log": "other"}),
    edit("an unrelated variable", "return os.environ.get('MODE')", top="import os", environment=({"RANK": "0"}, {"RANK": "1"})),
    edit("an unrelated library", "return helpers.clean(x)", UPGRADE, top="import helpers, ftfy"),
    edit("a library's local version", "return ftfy.fix(x)", {"../site/ftfy-5.8.dist-info": None, **library("ftfy", "5.8+cpu", 2)}, top="import ftfy"),
    edit("a moved checkout", "return helpers.outer(x), (ROOT / 'vocab.txt').read_text()", top=f"import helpers\n{PATHS}", moves=True),
    edit("a moved checkout, with a path as the argument", "return sorted(p.read_text() for p in x.glob('*.txt'))", top=PATHS, call="f(ROOT / 'corpus')", moves=True),
    edit("another working folder", "return helpers.outer(x), (ROOT / 'vocab.txt').read_text()", top=f"import helpers\n{PATHS}", elsewhere=True),
]
# fmt: on
