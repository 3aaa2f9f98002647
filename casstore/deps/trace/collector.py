"""From what the walk and the trace saw of a build to the questions that its result depends on."""

import os
import re
import sys
from collections.abc import Collection, Iterable
from glob import escape

from ...model.credentials import Hint, hint_of, is_credential
from .. import unseen
from ..arguments.describer import Values
from ..code.project import Project
from ..kinds import Dependency
from ..libraries import distributions_of, is_exempt, normalised, package_of
from ..patterns import base_of
from ..walk import Walk
from .files import Files, Strings
from .hooks import SEES_CODE
from .trace import Trace, working_folder

_POOLS = {  # a pool that was running before the build shows only in names like these
    "multiprocessing", "ProcessPoolExecutor", "Pool", "Parallel", "DataLoader", "joblib", "ray",
    "dask", "n_jobs",
}  # fmt: skip
_INPUT = {
    "open", "read_text", "read_bytes", "load", "loadtxt", "fromfile", "read_csv", "read_parquet",
    "read_table", "listdir", "scandir", "iterdir", "glob", "rglob", "walk",
}  # fmt: skip
_FOREIGN = {"ctypes", "CDLL", "cdll", "subprocess", "system", "Popen", "check_output"}
_NATIVE = {
    "from_file", "safe_open", "load_file", "imread", "VideoCapture", "SentencePieceProcessor",
    "memory_map", "OSFile", "input_stream",
}  # fmt: skip
_WARM, _WORKER = "a warm cache", "another process"
_OF_ONE_PATH = ("file ", "exists ", "time ")
_OF_MANY = ("glob ", "list ")
_LIKE_A_FILE = re.compile(r"/|\.[a-z]{1,8}$")
_IMPORTING = {"import_module", "__import__", "modules"}


class DependencyCollector:
    """Begins before a build and ends after it. `call` has described the call's arguments.

    `given` has those that are strings, each with its name.
    """

    def __init__(
        self,
        project: Project,
        walk: Walk,
        call: Values,
        ignore: Collection[str],
        covered: Iterable[str],
        given: Strings,
    ) -> None:
        self._given = given
        self._project, self._call, self._ignore = project, call, {*ignore}
        self._libraries = set(call.libraries)
        self._modules = set(sys.modules)
        self._files = Files(project, walk, call.strings, [*covered, *self._ignored("file")])
        memoized = *call.memoized, *walk.values.memoized
        self._cold = {id(each) for each in memoized if not each.cache_info().currsize}
        self.uses_libraries = bool(walk.imports or self._libraries_of(walk))
        self.unseen: set[str] = set()

    @property
    def names_files(self) -> bool:
        return self._files.are_named_by(self._call.strings)

    def would_name_files(self, call: Values) -> bool:
        return self._files.are_named_by(call.strings)

    def _libraries_of(self, walk: Walk) -> set[str]:
        imported = {package_of(each.module) for each in walk.imports}
        named = {name for name in imported if not self._project.owns_module(name)}
        named |= walk.values.libraries | self._libraries
        return {name for name in named if name.isidentifier() and not is_exempt(name)}

    def _blind_spot(self, trace: Trace | None, walk: Walk) -> str | None:
        """Say where the build's code may have run without the trace seeing it."""
        mentioned = walk.names | walk.values.libraries | walk.values.kinds | self._call.kinds
        if _POOLS & (mentioned | walk.literals) or (trace and trace.had_workers):
            return _WORKER
        return _WARM if self._has_warm_cache(walk) else None

    def _has_warm_cache(self, walk: Walk) -> bool:
        memoized = *self._call.memoized, *walk.values.memoized
        return any(id(each) not in self._cold and each.cache_info().currsize for each in memoized)

    def code_questions(self, trace: Trace | None, walk: Walk) -> set[str]:
        """Return the questions that lead from what `walk` has found to code that it has not."""
        project, blind = self._project, self._blind_spot(trace, walk)
        is_traced = trace is not None and SEES_CODE and not blind
        questions = {
            f"import {self._module(module)}:{','.join(members)}"
            for module, members in walk.imports
            # A module that the build did not import may be a script, and must not be run.
            if project.owns_module(module) and (module in sys.modules or blind == _WORKER)
        }
        modules = set(walk.modules) if walk.looks_up_members else set()
        if trace and _IMPORTING & walk.names:
            modules |= self._imported(walk, is_traced)
        kind = "data" if is_traced else "module"
        questions |= {f"{kind} {self._module(name)}" for name in modules}
        if walk.has_unreached_methods and self._libraries_of(walk) and not is_traced:
            questions.add("attribute *")  # a library may call any method of what it is given
        for text in self._texts(walk):  # as Hydra's `_target_` and `pydoc.locate` name code
            if found := re.fullmatch(r"([\w.]+?)[.:](\w+)", text[:200]):
                module, name = found.groups()
                if name in vars(sys.modules.get(module, object)) and project.owns_module(module):
                    questions.add(f"code {self._module(module)}:{name}")
        return questions | (self._what_ran(trace, walk) if trace else set())

    def _what_ran(self, trace: Trace, walk: Walk) -> set[str]:
        questions, named = set(), set(trace.named)
        for kind, name, member in trace.asked:
            questions.add(f"{kind} {name if kind == 'attribute' else self._module(name)}{member}")
        for code, module in trace.started.items():
            top, *inner = code.co_qualname.split(".")
            if code not in walk.codes and top != "<module>" and "__create_fn__" not in top:
                questions |= {f"attribute {name}" for name in inner if name.isidentifier()}
                named.add((module, top))
                if top == "<lambda>":
                    questions.add(f"module {self._module(module)}")
        return questions | {
            f"code {self._module(module)}:{name}"
            for module, name in named
            if self._project.owns_module(module) and name.isidentifier()
        }

    def _texts(self, walk: Walk) -> set[str]:
        return {text for text, _ in self._call.strings | walk.values.strings} | walk.literals

    def _module(self, name: str) -> str:
        return "" if name in (self._project.module, "__mp_main__") else name

    def _imported(self, walk: Walk, is_traced: bool) -> set[str]:
        """Return the project's modules that `import_module` may have been asked for."""
        words = {word for text in self._texts(walk) for word in re.findall(r"\w+", text[:200])}
        loaded = {name for name in list(sys.modules) if not name.startswith("__")}
        ours = set(filter(self._project.owns_module, loaded))
        self._libraries |= words & loaded - ours
        ours.discard(self._project.module)
        likely = {name for name in ours if name.rpartition(".")[2] in words} | ours - self._modules
        # A name that is put together may be in a package that a literal names.
        likely |= {name for name in ours if not is_traced and name.rpartition(".")[0] in likely}
        return likely or ours

    def questions(self, trace: Trace | None, walk: Walk) -> tuple[set[str], set[str]]:
        """Return the questions for `Answers`, and those of them whose files changed meanwhile.

        `walk` has followed the `code_questions`. Without a trace, this predicts what one will add.
        """
        self._ignore |= walk.values.ignored
        files, libraries = self._files, self._libraries_of(walk)
        blind = self._blind_spot(trace, walk)
        may_hide = bool(not trace or libraries or blind or _FOREIGN & walk.names)
        trace = trace or Trace(self._project)
        about_files = files.questions(trace, walk, guess=may_hide, whole_folders=bool(blind))
        if private := self._credentials_in(about_files, walk):
            about_files -= private
            self.unseen.add(unseen.hidden("it tests whether a credential names a file"))
        questions = {
            *(f"library {name}" for name in libraries),
            *(f"env {name}" for name in trace.variables | walk.variables),
            *(self._portable(question, walk) for question in about_files | trace.questions),
        }
        if self._has_warm_cache(walk):
            files.doubt_what_caches_hold()
        if walk.values.memoized or self._call.memoized:
            files.remember_what_caches_hold(trace)
        self.unseen |= trace.unseen | files.unseen
        if working_folder() != trace.cwd and (trace.read or files.named):
            self.unseen.add(unseen.FOLDER)
        if not walk.seeds:
            self.unseen.update(map(unseen.drawing, trace.drew_from()))
        if trace.listed_environment:
            self.unseen.add(unseen.ENVIRONMENT)
        if blind and walk.helpers_compute_variables:
            self.unseen.add(unseen.hidden(f"its helpers may read the environment in {blind}"))
        if not (files.guessed or files.covered):  # else those are presumably what is read
            if blind and _INPUT & walk.helper_names:
                self.unseen.add(unseen.hidden(f"its helpers may read files in {blind}"))
            for name in _NATIVE & walk.names if libraries else ():
                self.unseen.add(unseen.hidden(f"{name} may open a file that no string names"))
        for question in [each for each in questions if not each.isprintable()]:
            questions.remove(question)
            self.unseen.add(unseen.hidden(f"{question!a} has no printable name"))
        moved = {self._portable(f"file {path}", walk) for path in files.moved}
        return {each for each in questions if not self._is_ignored(each)}, moved

    def _credentials_in(self, questions: set[str], walk: Walk) -> set[str]:
        """Return the questions about a path that leads nowhere, and so may be a key itself."""
        paths = {
            each: Dependency.of(each).subject for each in questions if each.startswith(_OF_ONE_PATH)
        }
        paths |= {
            each: base_of(Dependency.of(each).subject)
            for each in questions
            if each.startswith(_OF_MANY)
        }
        if not (absent := {k: path for k, path in paths.items() if not os.path.lexists(path)}):
            return set()
        hints: dict[str, Hint] = {}
        for text, name in self._given | self._call.strings | walk.values.strings:
            if not _LIKE_A_FILE.search(text):  # as `credentials="keys/prod.json"` is
                hints[text] = max(hint_of(name or ""), hints.get(text, Hint.HASH))
        return {
            question
            for question, path in absent.items()  # a `Path` has lost one of a URL's slashes
            if is_credential(path.replace(":/", "://"), hints.get(path, Hint.HASH))
        }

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
