"""Small projects as data, and their files as text.

A project is a tuple of parts, each of which may use earlier ones. The last is the cached function.
Every part mixes its own numbers with the results of those that it uses, so a change to the meaning
of any part that the call reaches changes the result.
"""

# ruff: noqa: E501

import re
import textwrap
from dataclasses import dataclass, replace

from .table import JIT, installed

MODULES = ("base", "pkg.inner", "pkg.steps", "main")
"""Each may import those before it."""

HEADER = """\
import compiler, dataclasses, enum, functools, glob, importlib, os, types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from caching import cached
"""


@dataclass(frozen=True)
class Kind:
    """`source` defines a part and `call` uses it. In both, `$` is its name.

    `BODY` becomes the statements that use other parts, and `MIX` the same as one expression.
    `NUMBER` and `SETTING` change the result, and `SPARE` does not. A line that starts with `EVEN`
    is there only while the setting is even. `BUILTIN` is one that no other part uses.
    """

    source: str
    call: str = "$(x)"
    file: tuple[str, str] | None = None
    variable: bool = False

    @property
    def uses_others(self):
        return "BODY" in self.source or "MIX" in self.source


def _function(*lines):
    return "def $(x):\n" + "".join(f"    {line}\n" for line in lines)


_CLASS = """\
class $:
    WIDTH = SETTING
    def plot(self):
        return SPARE
"""
_METHOD = "    def apply(self, x):\n        x += self.WIDTH\n        BODY\n"
_DECORATED = """\
def around_$(function):
    {}
    def wrapper(x):
        return function(x) + SETTING
    return wrapper
@around_$
def $(x):
    BODY
"""
_OVERRIDE = """\
class Base_$:
    WIDTH = 0
    def shift(self, x):
        return x
    def apply(self, x):
        x = self.shift(x) + self.WIDTH + bool(self)
        BODY
class $(Base_$):
    pass
"""
_DISPATCH = "@functools.singledispatch\n" + _function("BODY")
_PLUGINS = """\
class Base_$:
    ALL = []
    def __init_subclass__(cls):
        cls.ALL.append(cls)
def $(x):
    x += len({})
    BODY
EVEN class Plugin_$(Base_$): pass
"""
_MEMOIZED = """\
def memoize_$(function):
    table = {}
    def wrapper(x):
        if x not in table:
            table[x] = function(x)
        return table[x]
    return wrapper
@memoize_$
def $(x):
    BODY
"""
_LAZY = """\
def load_$(x):
    BODY
loaded_$ = None
def $():
    global loaded_$
    if loaded_$ is None:
        loaded_$ = load_$(SETTING)
    return loaded_$
"""
_LAZY_PROPERTY = """\
class Holder_$:
    @functools.cached_property
    def size(self):
        x = SETTING
        BODY
$ = Holder_$()
"""
_TEXT = ("data/$.txt", "NUMBER")

# fmt: off
KINDS = {
    "function": Kind(_function("BODY")),
    "constant": Kind("$ = NUMBER", "$"),
    "string": Kind("$ = 'NUMBER'", "int($)"),
    "nested constant": Kind("$ = {'sizes': [NUMBER, {SETTING}]}", "($['sizes'][0], *$['sizes'][1])"),
    "namespace": Kind("$ = types.SimpleNamespace(size=NUMBER, epochs=SPARE)", "$.size"),
    "computed constant": Kind("$ = (lambda x: MIX)(1)", "$"),
    "default": Kind("def $(x, step=SETTING):\n    x += step\n    BODY"),
    "keyword default": Kind("def $(x, *, step=SETTING):\n    x += step\n    BODY"),
    "lambda": Kind("$ = lambda x: MIX"),
    "generator": Kind("def $(x):\n    yield from [MIX for x in (x, SETTING)]", "tuple($(x))"),
    "closure": Kind("def make_$(step):\n    def inner(x):\n        x += step\n        BODY\n    return inner\n$ = make_$(SETTING)"),
    "decorator": Kind(_DECORATED.format("@functools.wraps(function)")),
    "bare decorator": Kind(_DECORATED.format("")),
    "partial": Kind("def whole_$(x, step):\n    x += step\n    BODY\n$ = functools.partial(whole_$, step=SETTING)"),
    "lru_cache": Kind("@functools.lru_cache\n" + _function("BODY")),
    "warm lru_cache": Kind("@functools.lru_cache\n" + _function("BODY") + "$(3)", "$(3)"),
    "dict of functions": Kind("def first_$(x):\n    BODY\n$ = {'a': first_$, 'b': lambda x: x + SETTING}", "$['a']($['b'](x))"),
    "registry": Kind("$ = []\n@$.append\ndef _(x):\n    BODY", "$[0](x)"),
    "thread": Kind("def work_$(x):\n    BODY\n" + _function("with ThreadPoolExecutor(1) as pool:", "    return pool.submit(work_$, x).result()")),
    "inner cached call": Kind("@cached\n" + _function("BODY")),
    "method": Kind(_CLASS + _METHOD, "$().apply(x)"),
    "inherited method": Kind(_CLASS.replace("$", "Base_$") + _METHOD + "class $(Base_$):\n    pass", "$().apply(x)"),
    "method by getattr": Kind(_CLASS + _METHOD, "getattr($(), 'APPLY'.lower())(x)"),
    "class method": Kind(_CLASS + "    @classmethod\n" + _METHOD, "$.apply(x)"),
    "property": Kind(_CLASS + "    @property\n    def size(self):\n        x = self.WIDTH\n        BODY", "$().size"),
    "instance": Kind("class Step_$:\n    def __init__(self, step):\n        self.step = step\n    def __call__(self, x):\n        x += self.step\n        BODY\n$ = Step_$(SETTING)"),
    "bound method": Kind(_CLASS.replace("$", "Step_$") + _METHOD + "$ = Step_$().apply"),
    "dataclass": Kind("@dataclasses.dataclass\nclass $:\n    size: int = NUMBER", "$().size"),
    "enum": Kind("class $(enum.Enum):\n    FAST = NUMBER", "$.FAST.value"),
    "new override": Kind(_OVERRIDE + "    EVEN def shift(self, x): return x + SETTING", "$().apply(x)"),
    "new class attribute": Kind(_OVERRIDE + "    EVEN WIDTH = SETTING", "$().apply(x)"),
    "new special method": Kind(_OVERRIDE + "    EVEN def __len__(self): return 0", "$().apply(x)"),
    "new entry": Kind("def first_$(x):\n    BODY\n$ = {'a': first_$}\nEVEN $['b'] = lambda x: SETTING", "tuple(step(x) for step in $.values())"),
    "new case": Kind(_DISPATCH + "EVEN $.register(int, lambda x: $.dispatch(object)(x + SETTING))"),
    "new registered subclass": Kind(_PLUGINS.format("Base_$.ALL")),
    "new subclass": Kind(_PLUGINS.format("Base_$.__subclasses__()")),
    "hidden builtin": Kind(_function("x += BUILTIN(1) == 0", "BODY") + "EVEN def BUILTIN(x): return 0"),
    "hidden function": Kind("def step_$(x): return x\nEVEN step_$ = lambda x: x + SETTING\n" + _function("x = step_$(x)", "BODY")),
    "jitted function": Kind("@compiler.jit\n" + _function("BODY")),
    "memoizer": Kind(_MEMOIZED),
    "warm memoizer": Kind(_MEMOIZED + "$(3)", "$(3)"),
    "lazy global": Kind(_LAZY, "$()"),
    "filled global": Kind(_LAZY + "$()", "$()"),
    "cached_property": Kind(_LAZY_PROPERTY, "$.size"),
    "filled cached_property": Kind(_LAZY_PROPERTY + "$.size", "$.size"),
    "file": Kind(_function("with open('data/$.txt') as file:", "    return int(file.read())"), file=_TEXT),
    "file by a made name": Kind(_function("return int(Path('DATA/$.TXT'.lower()).read_text())"), file=_TEXT),
    "file read at import": Kind("$ = Path('data/$.txt').read_text()", "int($)", file=_TEXT),
    "listed folder": Kind(_function("return int(os.listdir('data/$')[0])"), file=("data/$/NUMBER", "")),
    "pattern": Kind(_function("return int(Path(glob.glob('data/$/*.txt')[0]).stem)"), file=("data/$/NUMBER.txt", "")),
    "variable": Kind(_function("return int(os.environ['RIG_$'])"), variable=True),
    "variable by a made name": Kind(_function("return int(os.getenv('rig_'.upper() + '$'))"), variable=True),
}

# The import at the top of the module, the import in the function, and the expression.
WAYS = {
    "name": ("from {module} import {name}", "", "{name}"),
    "module": ("import {module}", "", "{module}.{name}"),
    "alias": ("import {module} as {alias}", "", "{alias}.{name}"),
    "name in the function": ("", "from {module} import {name}", "{name}"),
    "module in the function": ("", "import {module} as here_{alias}", "here_{alias}.{name}"),
    "getattr": ("import {module}", "", "getattr({module}, {swapped!r}.swapcase())"),
    "import_module": ("", "", "importlib.import_module({module!r}).{name}"),
}
# fmt: on

DYNAMIC = {"method by getattr", "getattr", "import_module"}
"""The kinds and the ways that find code by a name which exists only when it runs."""

LIBRARIES = installed("compiler", JIT)

_BUILTINS = (
    *("abs", "ascii", "bin", "bytes", "complex", "float", "format"),
    *("hex", "oct", "range", "repr", "round", "slice"),
)
_ENTRY = Kind("@cached\n" + _function("print('BUILT')", "BODY"))


@dataclass(frozen=True)
class Part:
    """`uses` holds the index of each part that this one uses, and the way it gets at it."""

    index: int
    module: str
    kind: str | None
    """It is None for the cached function."""
    uses: tuple[tuple[int, str], ...] = ()
    number: int = 1
    setting: int = 1
    spare: int = 0
    comment: int = 0
    docstring: int = 0

    @property
    def form(self):
        return KINDS[self.kind] if self.kind else _ENTRY

    @property
    def name(self):
        return f"part{self.index}"

    def fill(self, text):
        for word in ("number", "setting", "spare"):
            text = text.replace(word.upper(), str(getattr(self, word)))
        text = re.sub(r"(?m)^( *)EVEN (.*)", "" if self.setting % 2 else r"\1\2", text)
        return text.replace("BUILTIN", _BUILTINS[self.index]).replace("$", self.name)


def reached(project):
    """Return the parts that the cached function uses, however indirectly, and that function."""
    wanted = {len(project) - 1}
    for part in reversed(project):
        if part.index in wanted and part.form.uses_others:
            wanted.update(index for index, _ in part.uses)
    return [project[index] for index in sorted(wanted)]


def meaning(project):
    """Return a value that two projects share only if nothing that the call uses differs."""
    plain = [replace(part, spare=0, comment=0, docstring=0) for part in reached(project)]
    return tuple((part.module, part.number, _source(part, project)) for part in plain)


def is_dynamic(project):
    parts = reached(project)
    ways = {way for part in parts if part.form.uses_others for _, way in part.uses}
    return not DYNAMIC.isdisjoint(ways | {part.kind for part in parts})


def variables(project):
    return {f"RIG_{part.name}": str(part.number) for part in project if part.form.variable}


def files(project):
    texts = {"pkg/__init__.py": ""} | {_path(module): HEADER for module in MODULES}
    for part in project:
        texts[_path(part.module)] += _source(part, project)
        if part.form.file:
            name, text = map(part.fill, part.form.file)
            texts[name] = text
    texts["main.py"] += f"print('RESULT', {project[-1].name}(3))\n"
    return texts


def _path(module):
    return module.replace(".", "/") + ".py"


def _source(part, project):
    top, inside, terms = [], [], ["NUMBER", "x"]
    for index, way in part.uses if part.form.uses_others else ():
        used = project[index]
        spelling = WAYS[way]
        if used.module == part.module:
            spelling = (
                "",
                "",
                "globals()[{swapped!r}.swapcase()]" if way == "getattr" else "{name}",
            )
        at_top, in_function, expression = (
            text.format(
                module=used.module,
                name=used.name,
                alias=used.module.replace(".", "_") + "_",
                swapped=used.name.swapcase(),
            )
            for text in spelling
        )
        top.append(at_top)
        (inside if "BODY" in part.form.source else top).append(in_function)
        terms.append(used.form.call.replace("$", expression))
    mix = f"hash(({', '.join(terms)}))"
    body = "\n".join(filter(None, [*inside, f"return {mix}"]))
    lines = list(filter(None, top))
    for line in part.form.source.replace("MIX", mix).splitlines():
        indent = line[: len(line) - len(line.lstrip())]
        lines += [f"{indent}# Remark {part.comment}."] if part.comment else []
        lines.append(textwrap.indent(body, indent) if line.strip() == "BODY" else line)
        if part.docstring and re.fullmatch(r" *(def|class) .*:", line):
            lines.append(f'{indent}    """Wording {part.docstring}."""')
    if part.spare:
        lines.append("def unused_$():\n    return SPARE")
    return part.fill("\n".join(lines)) + "\n\n"
