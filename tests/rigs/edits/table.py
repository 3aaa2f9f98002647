"""Ordinary edits. `STALE` ones change the result, and `HARMLESS` ones do not."""

# ruff: noqa: E501

from .trial import Edit


def main(body, top="", arguments="x"):
    lines = "".join(f"    {line}\n" for line in ["RAN", *body.split("\n")])
    return f"{top}\n@cached\ndef f({arguments}):\n{lines}"


def library(name, version, factor):
    return installed(name, f"def fix(x): return x * {factor}", version)


def installed(name, source, version="1.0"):
    return {
        f"../site/{name}/__init__.py": source,
        f"../site/{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n",
        f"../site/{name}-{version}.dist-info/RECORD": f"{name}/__init__.py,,\n",
    }


JIT = """
import types
class jit:
    "Like a compiler, it runs its own translation of a function, and of those that it calls."
    def __init__(self, function): self.py_func = function
    def __call__(self, *arguments): return translated(self.py_func)(*arguments)
def translated(function):
    function, scope = getattr(function, "py_func", function), {"__name__": __name__}
    for name in function.__globals__.keys() & function.__code__.co_names:
        value = function.__globals__[name]
        scope[name] = translated(value) if isinstance(value, jit | types.FunctionType) else value
    return types.FunctionType(function.__code__.replace(co_filename=__file__), scope)
"""
FRAMES = """
class Frame:
    def total(self, x): return x
def register(function): setattr(Frame, function.__name__, function)
HOOKS = {}
def run(name, x): return HOOKS.get(name, abs)(x)
"""
OPAQUE = """
class Handle:
    "Like a compiled object, it shows no state and cannot be pickled."
    __slots__ = ()
    def __init__(self, n): _STATES[id(self)] = n
    def __reduce_ex__(self, protocol): raise TypeError("cannot pickle a handle")
    def set(self, n): _STATES[id(self)] = n
    def apply(self, x): return x * _STATES[id(self)]
_STATES = {}
"""
LAZY = """
import importlib
HOMES = {"step": "first", "SIZE": "first"}
def __getattr__(name):
    if name not in HOMES: raise AttributeError(name)
    globals()[name] = value = getattr(importlib.import_module(f"lazy.{HOMES[name]}"), name)
    return value
"""
WARM = """
import functools, helpers
def memoize(function):
    table = {}
    def wrapper(x):
        if x not in table: table[x] = function(x)
        return table[x]
    return wrapper
@memoize
def memoized(x): return helpers.clean(x)
TABLE = {}
def tabled(x):
    if x not in TABLE: TABLE[x] = helpers.clean(x)
    return TABLE[x]
MODEL = None
def model():
    global MODEL
    if MODEL is None: MODEL = [helpers.clean(1), open("vocab.txt").read()]
    return MODEL
class Corpus:
    @functools.cached_property
    def size(self): return helpers.clean(1)
CORPUS = Corpus()
"""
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
    "pkg/api.py": "from .inner import deep as step",
    "lazy/__init__.py": LAZY,
    "lazy/first.py": "SIZE = 1\ndef step(x): return x + 1\ndef spare(): return 'spare'",
    "lazy/second.py": "SIZE = 2\ndef step(x): return x + 2",
    "stars.py": "def other(): pass",
    "starred.py": "from stars import *\ndef size(x): return abs(x)",
    "registry.py": "STEPS = {}\nclass Plugin: pass",
    "plugins.py": "import registry",
    "shared.py": "from handles import Handle\nH = Handle(2)",
    "setter.py": "import shared",
    "warm.py": WARM,
    **library("ftfy", "5.8", 2),
    **installed("compiler", JIT),
    **installed("frames", FRAMES),
    **installed("handles", OPAQUE),
}
CLEAN = {"helpers.py": ("x + 1", "x + 2")}
EDITED = "helpers.clean was edited"
VOCAB = {"vocab.txt": "c d"}
UPGRADE = {"../site/ftfy-5.8.dist-info": None, **library("ftfy", "6.3.1", 3)}
PATHS = "from pathlib import Path\nROOT = Path(__file__).parent"
POOL = "import helpers, multiprocessing as mp"
NATIVE = "import ctypes; libc = ctypes.CDLL(None)\nwith open(libc.open(os.fsencode({}), 0)) as file: return file.read()"
DISPATCH = "import functools\n@functools.singledispatch\ndef show(x): return 0\nMORE = 0"
PLUGINS = "class Plugin:\n    ALL = []\n    def __init_subclass__(cls): Plugin.ALL.append(cls)\nclass A(Plugin): pass\nMORE = 0"
JITTED = "from compiler import jit\nSTEP = 1\n@jit\ndef inner(x): return x * 2\n@jit\ndef fast(x): return inner(x) + STEP"
HANDLE = "from handles import Handle\n"
ROWS = "class Rows:\n    def __getitem__(self, n): return n + 1\ndef total(rows): return sum([rows[n] for n in range(500)])\n"
THREADS = "import helpers\nfrom concurrent.futures import ThreadPoolExecutor\nPOOL = ThreadPoolExecutor(1)\nPOOL.submit(int).result()"
ZONES = ({"TZ": "AAA0"}, {"TZ": "BBB5"})
MORE_FILES = {f"corpus/{n}.txt": "more" for n in range(2, 7)}


def edit(name, body, change=None, says=None, top="import helpers", arguments="x", **options):
    return Edit(name, main(body, top, arguments), change or {}, says, FILES, **options)


def in_main(old, new):
    return {"main.py": (old, new)}


def in_helpers(old, new):
    return {"helpers.py": (old, new)}


def in_cleaner(member):
    return in_helpers("    WIDTH = 4", f"    WIDTH = 4\n    {member}")


def more(text):
    return in_main("MORE = 0", text)


def after_a_call(name, expression, change=None, says=None):
    """Another cached call has evaluated the expression first, and builds in both runs."""
    top = f"import helpers, os, warm\n@cached\ndef first(x, process): return {expression}"
    return edit(
        name, f"return {expression}", change, says, top, call="(first(3, os.getpid()), f(3))[1]"
    )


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
    edit("a helper's decorator", "return near(x)", in_helpers("2 * function", "3 * function"), "doubling was edited", "import helpers\n@helpers.doubling\ndef near(x): return x"),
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
    edit("a file that a pool's worker opens", "with mp.get_context('fork').Pool(1) as pool: return pool.map(helpers.shard, [1])", {"corpus/1.txt": "two"}, "corpus/1.txt changed", POOL),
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
    # Overrides
    edit("a new override", "return helpers.Cleaner().apply(x)", in_cleaner("def shift(self, x): return x"), "Cleaner"),
    edit("a new override of an argument's method", "return x.apply(1)", in_cleaner("def shift(self, x): return x"), "Cleaner", call="f(helpers.Cleaner())"),
    edit("a new override of a class attribute", "return Wide().apply(x)", in_main("pass", "WIDTH = 9"), "Wide", "import helpers\nclass Wide(helpers.Cleaner): pass"),
    edit("a new override in the middle of three classes", "return Wide().apply(x)", in_cleaner("def shift(self, x): return x"), "Cleaner", "import helpers\nclass Wide(helpers.Cleaner): pass"),
    edit("a new override of a library's method", "return json.dumps(x, cls=Encoder)", in_main("pass", "def encode(self, value): return 'mine'"), "Encoder", "import json\nclass Encoder(json.JSONEncoder):\n    pass"),
    edit("a new visitor method", "return Visitor().visit(ast.Name('a'))", in_main("pass", "def visit_Name(self, node): return 1"), "Visitor", "import ast\nclass Visitor(ast.NodeVisitor):\n    pass"),
    edit("a new special method", "return bool(helpers.Cleaner())", in_cleaner("def __len__(self): return 0"), "Cleaner"),
    edit("a new method that it tests for", "return hasattr(helpers.Cleaner(), 'fit')", in_cleaner("def fit(self): pass"), "Cleaner"),
    edit("a changed base", "return Step().go()", in_main("Step(A)", "Step(B)"), "Step", "class A:\n    def go(self): return 1\nclass B:\n    def go(self): return 2\nclass Step(A): pass"),
    edit("the order of bases", "return Step().go()", in_main("Step(A, B)", "Step(B, A)"), "Step", "class A:\n    def go(self): return 1\nclass B:\n    def go(self): return 2\nclass Step(A, B): pass"),
    edit("a method that the caller replaces", "return helpers.Cleaner().apply(x)", more("helpers.Cleaner.shift = lambda self, x: x"), "Cleaner", "import helpers\nMORE = 0"),
    edit("a method that is replaced on a global", "return CLEANER.apply(x)", more("CLEANER.shift = abs"), "CLEANER", "import helpers\nCLEANER = helpers.Cleaner()\nMORE = 0"),
    edit("a new decorator on a helper", "return helpers.outer(x)", in_main("MORE = 0", "helpers.clean = helpers.doubling(helpers.clean)"), "helpers", "import helpers\nMORE = 0"),
    # Registrations and subclasses
    edit("a new entry in a dict", "return STEPS.get('b', abs)(x)", more("STEPS['b'] = helpers.clean"), "STEPS", "import helpers\nSTEPS = {'a': helpers.outer}\nMORE = 0"),
    edit("a new entry in a list", "return [step(x) for step in STEPS]", more("@STEPS.append\ndef new(x): return 0"), "STEPS", "import helpers\nSTEPS = [helpers.outer]\nMORE = 0"),
    edit("a new entry from another module", "return registry.STEPS.get('a', abs)(x)", {"plugins.py": "import registry\nregistry.STEPS['a'] = str"}, "STEPS", "import registry, plugins"),
    edit("a new entry from a module that it imports", "import registry, plugins\nreturn registry.STEPS.get('a', abs)(x)", {"plugins.py": "import registry\nregistry.STEPS['a'] = str"}, "plugins", ""),
    edit("a new entry in a library's dict", "return frames.run('a', x)", more("frames.HOOKS['a'] = helpers.clean"), "sets up in a library", "import frames, helpers\nMORE = 0"),
    edit("a new case of singledispatch", "return show(x)", more("@show.register\ndef _(x: int): return 1"), "show", DISPATCH),
    edit("the type of a case of singledispatch", "return show(x)", in_main("x: str", "x: int"), "show", f"{DISPATCH}\n@show.register\ndef _(x: str): return 1"),
    edit("a new case of singledispatchmethod", "return Show().show(x)", in_main("MORE = 0", "@show.register\n    def _(self, x: int): return 1"), "Show", "import functools\nclass Show:\n    @functools.singledispatchmethod\n    def show(self, x): return 0\n    MORE = 0"),
    edit("a new virtual subclass", "return isinstance(x, Number)", more("Number.register(int)"), "Number", "import abc\nclass Number(abc.ABC): pass\nMORE = 0"),
    edit("a new subclass that registers itself", "return len(Plugin.ALL)", more("class B(Plugin): pass"), "Plugin.ALL", PLUGINS),
    edit("a new subclass", "return len(Plugin.__subclasses__())", more("class B(Plugin): pass"), "Plugin", PLUGINS),
    edit("a new subclass of a subclass", "return [len(each.__subclasses__()) for each in Plugin.__subclasses__()]", more("class B(A): pass"), "A", PLUGINS),
    edit("a new subclass in a module that it imports", "import plugins\nreturn len(registry.Plugin.__subclasses__())", {"plugins.py": "import registry\nclass A(registry.Plugin): pass"}, "plugins", "import registry"),
    edit("a method that is attached to a library's class", "return frames.Frame().extra(x)", in_main("x + 1", "x + 2"), "a patch to frames.Frame changed", "import frames\n@frames.register\ndef extra(self, x): return x + 1"),
    edit("a new patch of a library's method", "return frames.Frame().total(x)", more("@frames.register\ndef total(self, x): return 0"), "Frame", "import frames\nMORE = 0"),
    edit("a new patch of a library's function", "return ftfy.fix(x)", more("ftfy.fix = lambda x: 0"), "ftfy", "import ftfy\nMORE = 0"),
    edit("a new patch of Python's own function", "return math.floor(x)", more("math.floor = lambda x: 0"), "sets up in a library", "import math\nMORE = 0"),
    edit("which helper is in a library's dict", "return frames.run('a', x)", in_main("helpers.clean", "helpers.outer"), "sets up in a library", "import frames, helpers\nframes.HOOKS['a'] = helpers.clean"),
    edit("a library's constant that the caller sets", "return x * frames.LIMIT", in_main("= 2", "= 3"), "sets up in a library", "import frames\nframes.LIMIT = 2"),
    edit("a new module in a package whose modules it imports", "for each in pkgutil.iter_modules(pkg.__path__): importlib.import_module(f'pkg.{each.name}')\nreturn sorted(registry.STEPS)", {"pkg/new.py": "import registry\nregistry.STEPS['new'] = abs"}, "pkg", "import importlib, pkg, pkgutil, registry"),
    # Shadowing names
    edit("a star import that hides a builtin in a module that it imports", "import starred\nreturn starred.size(x)", {"stars.py": "def abs(x): return 0"}, "stars", ""),
    edit("a new global that hides a builtin", "return abs(x)", more("def abs(x): return 0"), "a name in its module changed", "MORE = 0"),
    edit("a new import that hides a builtin", "return pow(x, 2)", more("from math import pow"), "a name in its module changed", "MORE = 0"),
    edit("a star import that hides a builtin", "return abs(x)", {"stars.py": "def abs(x): return 0"}, "a name in its module changed", "from stars import *"),
    edit("a star import that hides a helper", "return clean(x)", {"stars.py": "def clean(x): return 0"}, "clean", "from helpers import clean\nfrom stars import *"),
    edit("a second definition of a helper", "return helpers.outer(x)", in_helpers("def limited", "def clean(x): return 0\ndef limited"), EDITED),
    edit("a second definition in a module that it imports", "import helpers\nreturn helpers.outer(x)", in_helpers("def limited", "clean = abs\ndef limited"), "helpers", ""),
    edit("a new module that hides a library", "return ftfy.fix(x)", {"ftfy.py": "def fix(x): return 0"}, "ftfy", "import ftfy"),
    edit("a new module that hides a library that it imports", "import ftfy\nreturn ftfy.fix(x)", {"ftfy.py": "def fix(x): return 0"}, "ftfy", ""),
    edit("an optional module that appears", "try: import extra\nexcept ImportError: return 0\nreturn extra.N", {"extra.py": "N = 1"}, "extra", ""),
    # Jitted functions
    edit("a jitted function", "return fast(x)", in_main("+ STEP", "- STEP"), "fast", JITTED),
    edit("a jitted function's helper", "return fast(x)", in_main("x * 2", "x * 3"), "inner", JITTED),
    edit("a jitted function's constant", "return fast(x)", in_main("STEP = 1", "STEP = 2"), "STEP: 1 → 2", JITTED),
    edit("a jitted function that is passed in", "return x(3)", in_main("x * 2", "x * 3"), "inner", JITTED, call="f(fast)"),
    edit("a function that it jits", "return jit(helpers.outer)(x)", CLEAN, EDITED, "import helpers\nfrom compiler import jit"),
    # Warm caches
    edit("a helper behind a warm memoizer", "return warm.memoized(x)", CLEAN, "warm.memoize", "import warm\nwarm.memoized(3)"),
    edit("a helper behind a warm table", "return warm.tabled(x)", CLEAN, "TABLE", "import warm\nwarm.tabled(3)"),
    edit("a helper behind a filled global", "return warm.model()", CLEAN, "MODEL", "import warm\nwarm.model()"),
    edit("a helper behind a filled cached_property", "return warm.CORPUS.size", CLEAN, EDITED, "import warm\nwarm.CORPUS.size"),
    edit("a helper behind a warm method", "return STEP.go(x)", CLEAN, EDITED, "import functools, helpers\nclass Step:\n    @functools.cache\n    def go(self, x): return helpers.clean(x)\nSTEP = Step()\nSTEP.go(3)"),
    after_a_call("a helper behind an lru_cache that a call warmed", "helpers.remembered(x)", CLEAN, EDITED),
    after_a_call("a file behind an lru_cache that a call warmed", "helpers.vocabulary()", VOCAB, "vocab.txt changed"),
    after_a_call("a helper behind a memoizer that a call warmed", "warm.memoized(x)", CLEAN, EDITED),
    after_a_call("a helper behind a table that a call filled", "warm.tabled(x)", CLEAN, EDITED),
    after_a_call("a helper behind a global that a call filled", "warm.model()", CLEAN, EDITED),
    after_a_call("a file behind a global that a call filled", "warm.model()", VOCAB, "vocab.txt changed"),
    after_a_call("a helper behind a cached_property that a call filled", "warm.CORPUS.size", CLEAN, EDITED),
    # Late imports
    edit("a constant of a module that it imports", "from helpers import MIN_LEN\nreturn MIN_LEN", in_helpers("LEN = 10", "LEN = 200"), "helpers", ""),
    edit("a re-export in a module that it imports", "from pkg.api import step\nreturn step(x)", {"pkg/api.py": "from helpers import outer as step"}, "pkg.api", ""),
    edit("a new override in a module that it imports", "import helpers\nreturn helpers.Cleaner().apply(x)", in_cleaner("def shift(self, x): return x"), "helpers", ""),
    edit("a module that it imports, and that the caller now patches", "import helpers\nreturn helpers.limited(x)", more("import helpers\nhelpers.MIN_LEN = 0"), "MIN_LEN", "MORE = 0"),
    edit("a module that it imports, and that another now patches", "import helpers, plugins\nreturn helpers.limited(x)", {"plugins.py": "import helpers\nhelpers.MIN_LEN = 0"}, "plugins", ""),
    edit("a module that it imports, and that the caller patched", "import helpers\nreturn helpers.limited(x)", in_main("import helpers as h; h.MIN_LEN = 0", ""), "MIN_LEN", "import helpers as h; h.MIN_LEN = 0"),
    edit("a lazy package's function", "return lazy.step(x)", {"lazy/first.py": ("x + 1", "x + 5")}, "lazy.first.step was edited", "import lazy"),
    edit("a lazy package's constant", "return lazy.SIZE", {"lazy/first.py": ("SIZE = 1", "SIZE = 5")}, "lazy.first", "import lazy"),
    edit("a lazy package's re-export", "return lazy.step(x)", {"lazy/__init__.py": ('"step": "first"', '"step": "second"')}, "HOMES", "import lazy"),
    # Opaque globals
    edit("an opaque global", "return H.apply(x)", in_main("Handle(2)", "Handle(3)"), "H", f"{HANDLE}H = Handle(2)"),
    edit("a constant behind an opaque global", "return H.apply(x)", in_main("N = 2", "N = 3"), "N: 2 → 3", f"{HANDLE}N = 2\nH = Handle(N)"),
    edit("a helper behind an opaque global", "return H.apply(x)", CLEAN, EDITED, f"{HANDLE}import helpers\nH = Handle(helpers.clean(1))"),
    edit("a file behind an opaque global", "return H.apply(x)", VOCAB, "vocab.txt", f"{HANDLE}H = Handle(open('vocab.txt').read())"),
    edit("a variable behind an opaque global", "return H.apply(x)", None, "MODE", f"{HANDLE}import os\nH = Handle(os.environ['MODE'])", environment=({"MODE": "a"}, {"MODE": "b"})),
    edit("a new call on an opaque global", "return H.apply(x)", more("H.set(5)"), "H", f"{HANDLE}H = Handle(2)\nMORE = 0"),
    edit("a helper that sets up an opaque global", "return H.apply(x)", in_main("set(5)", "set(6)"), "configure was edited", f"{HANDLE}def configure(handle): handle.set(5)\nH = Handle(2)\nconfigure(H)"),
    edit("an opaque global that is set through another name", "return H.apply(x)", in_main("set(5)", "set(6)"), "H", f"{HANDLE}H = Handle(2)\nalias = H\nalias.set(5)"),
    edit("an opaque global in a dict", "return ALL['a'].apply(x)", in_main("Handle(2)", "Handle(3)"), "ALL", f"{HANDLE}ALL = {{'a': Handle(2)}}"),
    edit("an opaque class attribute", "return Model.handle.apply(x)", in_main("Handle(2)", "Handle(3)"), "Model", f"{HANDLE}class Model:\n    handle = Handle(2)"),
    edit("an opaque default", "return near(x)", in_main("Handle(2)", "Handle(3)"), "near", f"{HANDLE}def near(x, handle=Handle(2)): return handle.apply(x)"),
    edit("an opaque global of a loop", "return out(x)", in_main("(1, 2)", "(1, 3)"), "the statement that makes H changed", f"{HANDLE}for n in (1, 2): H = Handle(n)\ndef out(x): return H.apply(x)"),
    edit("an opaque global that another module sets up", "return shared.H.apply(x)", {"setter.py": "import shared\nshared.H.set(5)"}, "setter", "import setter, shared"),
    edit("a file whose name a helper puts together for an opaque global", "return H.apply(x)", {"corpus/1.txt": "two"}, "corpus", f"{HANDLE}import helpers\nH = Handle(helpers.shard(1))"),
    edit("a context variable that a function sets", "return MODE.get()", in_main("run(1)", "run(2)"), "MODE", "import contextvars\nMODE = contextvars.ContextVar('mode')\ndef run(mode):\n    MODE.set(mode)\n    return f(3)", call="run(1)"),
    # What Python or a thread may run unheard
    edit("a __getitem__ in a hot loop", "return total(Rows())", in_main("n + 1", "n + 2"), "Rows.__getitem__ was edited", f"{ROWS}total(Rows())"),
    edit("an argument's __getitem__ in a hot loop", "return total(x)", in_main("n + 1", "n + 2"), "Rows", f"{ROWS}total(Rows())", call="f(Rows())"),
    edit("a local class's __getitem__ in a hot loop", "return total(ROWS)", CLEAN, EDITED, "import helpers\ndef make():\n    class Rows:\n        def __getitem__(self, n): return helpers.clean(n)\n    return Rows()\nROWS = make()\ndef total(rows): return sum([rows[n] for n in range(500)])\ntotal(ROWS)"),
    edit("a helper in an older thread pool", "return POOL.submit(helpers.clean, x).result()", CLEAN, EDITED, THREADS),
    edit("a helper in an older pool of multiprocessing's threads", "return POOL.map(helpers.outer, [x])", CLEAN, EDITED, "import helpers, multiprocessing.pool\nPOOL = multiprocessing.pool.ThreadPool(1)"),
    edit("a helper in an older thread", "reply = queue.Queue()\nask((x, reply))\nreturn reply.get()", CLEAN, EDITED, "import helpers, queue, threading\nASKED = queue.Queue()\ndef ask(task): ASKED.put(task)\ndef serve():\n    for x, reply in iter(ASKED.get, None): reply.put(helpers.clean(x))\nthreading.Thread(target=serve, daemon=True).start()"),
    edit("a helper in an older forked pool", "return POOL.map(helpers.outer, [x])", CLEAN, EDITED, f"{POOL}\nPOOL = mp.get_context('fork').Pool(1)"),
    # Settings
    edit("the decimal context", "return str(Decimal(1) / x)", in_main("prec = 5", "prec = 6"), "decimal context", "from decimal import Decimal, getcontext\ngetcontext().prec = 5"),
    edit("the decimal context's traps", "try: return str(Decimal(x) / 0)\nexcept ArithmeticError: return None", more("getcontext().clear_traps()"), "decimal context", "from decimal import Decimal, getcontext\nMORE = 0"),
    edit("the time zone, in strftime", "return time.strftime('%z')", None, "time zone", "import time", environment=ZONES),
    edit("the time zone", "return str(datetime.fromtimestamp(x))", None, "time zone", "from datetime import datetime", environment=ZONES),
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
    edit("type hints on a helper", "return helpers.outer(x)", in_helpers("def clean(x):", "def clean(x: int) -> int:")),
    edit("type hints on a method", "return helpers.Cleaner().apply(x)", in_helpers("def shift(self, x):", "def shift(self, x: int) -> int:")),
    edit("type hints in a module that it imports", "import helpers\nreturn helpers.outer(x)", in_helpers("def clean(x):", "def clean(x: int) -> int:"), top=""),
    edit("a type hint on a local variable", "return near(x)", in_main("y = x", "y: int = x"), top="def near(x):\n    y = x\n    return y"),
    edit("a new log call", "return x", in_main("return x", "log.debug('x is %s', x)\n    return x"), top="import logging\nlog = logging.getLogger('mine')"),
    edit("a new log call and its logger in a helper", "return helpers.clean(x)", in_helpers('def clean(x):\n    "Cleans."', "import logging\nlog = logging.getLogger(__name__)\ndef clean(x):\n    log.debug(f'{x} of {MIN_LEN}')")),
    edit("a helper in a branch that never ran", "return helpers.clean(x) if x else helpers.unrelated(x)", in_helpers("x - 100", "x - 200")),
    edit("a module in a branch that never ran", "if not x:\n    import helpers\n    return helpers.clean(x)\nreturn x", CLEAN, top=""),
    edit("a function in a dict that never ran", "return STEPS[x](x)", in_helpers("x - 100", "x - 200"), top="import helpers\nSTEPS = {3: helpers.clean, 4: helpers.unrelated}"),
    edit("a new unrelated method", "return helpers.Cleaner().apply(x)", in_cleaner("def describe(self): return 1")),
    edit("a new unrelated subclass", "return helpers.Cleaner().apply(x)", more("class Other(helpers.Cleaner): WIDTH = 1"), top="import helpers\nMORE = 0"),
    edit("a new name from a star import", "return abs(x)", {"stars.py": "def new(): pass"}, top="from stars import *"),
    edit("an unrelated function beside a jitted one", "return fast(x)", more("def other(): pass"), top=f"{JITTED}\nMORE = 0"),
    edit("an unrelated statement beside an opaque global", "return H.apply(x)", more("MORE = 1"), top=f"{HANDLE}H = Handle(2)\nMORE = 0"),
    edit("an unrelated function of a lazy package", "return lazy.step(x)", {"lazy/first.py": ("'spare'", "'other'")}, top="import lazy"),
    edit("an unused module of a lazy package", "return lazy.step(x)", {"lazy/second.py": "SIZE = 9"}, top="import lazy"),
    edit("a global that it loads lazily", "return warm.model()", top="import warm"),
    edit("a memo table that it fills", "return warm.tabled(x), warm.memoized(x)", top="import warm"),
    edit("a defaultdict that it reads", "return COUNTS[x]", top="import collections\nCOUNTS = collections.defaultdict(int)"),
    edit("a cached_property that it fills", "return warm.CORPUS.size", top="import warm"),
    edit("an lru_cache that is now warm", "return helpers.remembered(x)", more("helpers.remembered(3)"), top="import helpers\nMORE = 0"),
    edit("a cached_property that is now filled", "return warm.CORPUS.size", more("warm.CORPUS.size"), top="import warm\nMORE = 0"),
    edit("a module that it imports, and that is now loaded", "import helpers\nreturn helpers.limited(x)", more("import helpers"), top="MORE = 0"),
    after_a_call("an lru_cache that a call warmed", "helpers.remembered(x)"),
    after_a_call("memo tables that a call filled", "warm.tabled(x), warm.memoized(x)"),
    after_a_call("a global that a call filled", "warm.model()"),
    edit("an older thread pool", "return POOL.submit(helpers.clean, x).result()", in_helpers("x - 100", "x - 200"), top=THREADS),
    edit("a time zone that it does not use", "return x", environment=ZONES),
]
# fmt: on
