"""From what the walk and the trace saw of a build to the questions that its result depends on."""

import os
import re
import sys
from collections.abc import Collection, Iterable
from glob import escape

from ..source.project import (
    Project,
    distributions_of,
    is_exempt,
    normalised,
)
from ..values.describer import Values
from .files import Files
from .trace import SEES_CODE, Trace
from .walk import LOOKUPS, Walk

_POOLS = {
    "multiprocessing", "ProcessPoolExecutor", "Pool", "Parallel", "DataLoader", "joblib", "ray",
    "dask",
}  # fmt: skip
_INPUT = {
    "open", "read_text", "read_bytes", "load", "loadtxt", "fromfile", "read_csv", "read_parquet",
    "read_table",
}  # fmt: skip
_FOLDER_READERS = {"pyarrow", "polars", "pandas", "duckdb", "h5py", "datasets", "xarray", "zarr"}
_IMPORTING = {"import_module", "__import__", "modules"}


class Findings:
    """Begins before a build and ends after it. `call` has described the call's arguments."""

    def __init__(
        self,
        project: Project,
        walk: Walk,
        call: Values,
        ignore: Collection[str],
        covered: Iterable[str],
    ) -> None:
        self._project, self._walk, self._ignore = project, walk, {*ignore}
        self._strings = call.strings | walk.values.strings
        self._libraries = set(call.libraries)
        self._modules = set(sys.modules)
        self._files = Files(project, walk, self._strings, [*covered, *self._ignored("file")])
        is_warm = any(
            each.cache_info().currsize for each in (*call.memoized, *walk.values.memoized)
        )
        mentioned = walk.names | walk.values.libraries | walk.values.kinds | call.kinds
        self._blind = "a warm cache" if is_warm else "another process" if _POOLS & mentioned else ""
        """Where the build's code may run without the trace seeing it."""
        self.unseen: set[str] = set()

    def code_questions(self, trace: Trace | None) -> list[str]:
        """Return the questions that lead to the code which the static walk could not name."""
        walk, project = self._walk, self._project
        is_traced = trace is not None and SEES_CODE and not self._blind
        questions = set()
        modules = set(walk.modules) if not (LOOKUPS | {"globals"}).isdisjoint(walk.names) else set()
        if trace and not _IMPORTING.isdisjoint(walk.names):
            modules |= self._imported(is_traced)
        questions |= {
            f"{'data' if is_traced else 'module'} {self._module(name)}" for name in modules
        }
        libraries = any(not is_exempt(name) for name in walk.values.libraries)
        if walk.has_unreached_methods and libraries and not is_traced:
            questions.add("attribute *")  # a library may call any method of what it is given
        named = set(trace.named) if trace else set()
        for kind, name, member in trace.asked if trace else ():
            questions.add(f"{kind} {name if kind == 'attribute' else self._module(name)}{member}")
        for code, module in trace.started.items() if trace else ():
            top, *inner = code.co_qualname.split(".")
            if code not in walk.codes and top != "<module>" and "__create_fn__" not in top:
                questions |= {f"attribute {name}" for name in inner if name.isidentifier()}
                if top.isidentifier():
                    named.add((module, top))
                elif top == "<lambda>":
                    questions.add(f"module {self._module(module)}")
        questions |= {
            f"code {self._module(module)}:{name}"
            for module, name in named
            if project.owns_module(module) and name.isidentifier()
        }
        return sorted(questions)

    def _module(self, name: str) -> str:
        return "" if name in (self._project.module, "__mp_main__") else name

    def _imported(self, is_traced: bool) -> set[str]:
        """Return the project's modules that `import_module` may have been asked for."""
        words = {
            word
            for text in (*self._strings, *self._walk.literals)
            for word in re.findall(r"\w+", text[:200])
        }
        loaded = [name for name in list(sys.modules) if not name.startswith("__")]
        ours = set(filter(self._project.owns_module, loaded))
        self._libraries |= words & set(loaded) - ours
        ours.discard(self._project.module)
        likely = {
            name for name in ours if name not in self._modules or name.rpartition(".")[2] in words
        }
        # A name that is put together may be in a package that a literal names.
        likely |= {name for name in ours if not is_traced and name.rpartition(".")[0] in likely}
        return likely or ours

    def questions(self, trace: Trace | None, walk: Walk) -> tuple[set[str], set[str]]:
        """Return the questions for `Answers`, and those of them whose files changed meanwhile.

        `walk` has followed the `code_questions`. Without a trace, this predicts what one will add.
        """
        trace, files = trace or Trace(self._project), self._files
        self._ignore |= walk.values.ignored
        libraries = {
            name for name in walk.values.libraries | self._libraries if not is_exempt(name)
        }
        whole_folders = bool(self._blind or _FOLDER_READERS & libraries)
        about_files = files.questions(trace, walk, whole_folders=whole_folders)
        questions = {
            *(f"library {name}" for name in libraries if name.isidentifier()),
            *(f"env {name}" for name in trace.variables | walk.variables),
            *(self._portable(question, walk) for question in about_files | trace.questions),
        }
        self.unseen |= trace.unseen | files.unseen
        if os.getcwd() != trace.cwd and (trace.read or files.named):
            self.unseen.add("it changes the working folder")
        if trace.listed_environment:
            self.unseen.add("it reads the whole environment")
        if self._blind and not (about_files or files.covered) and _INPUT & walk.helper_names:
            self.unseen.add(f"its helpers may read files in {self._blind}")
        for question in [each for each in questions if not each.isprintable()]:
            questions.remove(question)
            self.unseen.add(f"it depends on {question!a}, which has no printable name")
        moved = {self._portable(f"file {path}", walk) for path in files.moved}
        return {each for each in questions if not self._is_ignored(each)}, moved

    def _portable(self, question: str, walk: Walk) -> str:
        """Make a path relative to the project, unless the code spells it out in full."""
        (kind, _, subject), root = question.partition(" "), self._project.root
        if subject in walk.literals:
            return question
        if kind in ("glob", "list") and subject.startswith(escape(root)):
            subject = root + subject[len(escape(root)) :]
        return f"{kind} {self._project.relative(subject)}"

    def _ignored(self, kind: str) -> set[str]:
        return {each.partition(":")[2] for each in self._ignore if each.startswith(f"{kind}:")}

    def _is_ignored(self, question: str) -> bool:
        kind, _, subject = question.partition(" ")
        if kind != "library":
            return subject in self._ignored(kind)
        names = {normalised(subject), *distributions_of(subject)}
        return not names.isdisjoint(map(normalised, self._ignored(kind)))
