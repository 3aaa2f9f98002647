"""From what the walk and the trace saw of a build to the questions that its result depends on."""

import os
import re
import stat
import sys
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from glob import escape
from itertools import product

from ..local.layout import is_root
from ..sources.walk import Stamp
from .answers import base_of, matches_of
from .project import (
    Project,
    distributions_of,
    is_exempt,
    is_installed,
    normalised,
)
from .trace import SEES_CODE, Trace, stamp
from .values import Values
from .walk import LOOKUPS, Walk

_POOLS = {
    "multiprocessing",
    "ProcessPoolExecutor",
    "Pool",
    "Parallel",
    "DataLoader",
    "joblib",
    "ray",
    "dask",
}
_FOLDER_READERS = {"pyarrow", "polars", "pandas", "duckdb", "h5py", "datasets", "xarray", "zarr"}
_INPUT = {
    "open",
    "read_text",
    "read_bytes",
    "load",
    "loadtxt",
    "fromfile",
    "read_csv",
    "read_parquet",
    "read_table",
}
_FROM_HERE = {"abspath", "absolute", "cwd", "getcwd"}
_IMPORTING = {"import_module", "__import__", "modules"}
_NEVER = ("/proc/", "/sys/", "/dev/", "/run/")
_SYSTEM = ("/etc/", "/usr/", "/lib/", "/var/lib/", "/var/cache/")
_MANY = 10_000  # files; past that, their folders stand for them, and of joined paths none is tried


class Findings:
    """Begins before a build, with the files that the call's strings name, and ends after it.

    Native libraries, pool workers and warm memoizers read files where no trace sees it. So a
    string that names a file counts as a read of it, provided that the build leaves it unchanged.
    """

    def __init__(
        self,
        project: Project,
        walk: Walk,
        call: Values,
        ignore: Collection[str],
        covered: Iterable[str],
    ) -> None:
        self._project, self._walk, self._ignore = project, walk, {*ignore}
        self._covered = {os.path.abspath(path) for path in covered}
        self._covered |= {os.path.abspath(each[5:]) for each in ignore if each.startswith("file:")}
        self._strings = call.strings | walk.values.strings
        self._libraries = set(call.libraries)
        self._modules = set(sys.modules)
        self._is_store = cache(is_root)
        is_warm = any(
            each.cache_info().currsize for each in (*call.memoized, *walk.values.memoized)
        )
        mentioned = walk.names | walk.values.libraries | walk.values.kinds | call.kinds
        self._blind = "a warm cache" if is_warm else "another process" if _POOLS & mentioned else ""
        """Where the build's code may run without the trace seeing it."""
        self._named = {text: stamp(os.path.expanduser(text)) for text in self._candidates(walk)}
        self.unseen: set[str] = set()

    def _candidates(self, walk: Walk) -> set[str]:
        """Return the strings that name something, also as a folder's path joined to a literal."""
        every = (*self._strings, *walk.values.strings, *walk.literals)
        texts = {text for text in every if 0 < len(text) < 1024 and text.isprintable()}
        sources = {code.co_filename for code in walk.codes} & texts - walk.literals  # `__file__`
        found = {text for text in texts - sources if stamp(os.path.expanduser(text))}
        folders = [text for text in found if os.path.isdir(text) and text.strip("./")]
        folders += map(os.path.dirname, sources)
        if len(folders) * len(texts) <= _MANY:
            pairs = [
                (f"{folder.rstrip('/')}/{text.strip('/')}", text)
                for folder, text in product(folders, texts)
            ]
            joined = {path: text for path, text in pairs if os.path.isfile(path)}
            # In `ROOT / "vocab.txt"`, the literal alone names that file only by coincidence.
            found -= (
                {text for path, text in joined.items() if path == os.path.abspath(text)}
                - self._strings
                if walk.names.isdisjoint(_FROM_HERE)
                else set()
            )
            found.update(joined)
        patterns = [text for text in texts if "*" in text and base_of(text).strip("./")]
        return found | {text for text in patterns if os.path.isdir(base_of(text))}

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
        self._libraries.update(
            words
            & set(loaded)
            - {name for name in loaded if name in words and self._project.owns_module(name)}
        )
        ours = {
            name
            for name in loaded
            if name != self._project.module and self._project.owns_module(name)
        }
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
        trace = trace or Trace(self._project)
        self._ignore |= walk.values.ignored
        self.unseen |= trace.unseen
        if os.getcwd() != trace.cwd and (trace.read or self._named):
            self.unseen.add("it changes the working folder")
        if trace.listed_environment:
            self.unseen.add("it reads the whole environment")
        libraries = {
            name for name in (*walk.values.libraries, *self._libraries) if not is_exempt(name)
        }
        questions = {f"library {name}" for name in libraries if name.isidentifier()}
        questions |= {f"env {name}" for name in (*trace.variables, *walk.variables)}
        files, moved = self._files(trace, walk, libraries)
        if (
            self._blind
            and not files
            and not self._covered
            and not _INPUT.isdisjoint(walk.helper_names)
        ):
            self.unseen.add(f"its helpers may read files in {self._blind}")
        for question in {*files, *trace.questions}:
            kind, _, subject = question.partition(" ")
            questions.add(
                question if subject in walk.literals else f"{kind} {self._relative(kind, subject)}"
            )
        unprintable = {question for question in questions if not question.isprintable()}
        self.unseen |= {
            f"it depends on {question!a}, which has no printable name" for question in unprintable
        }
        return {each for each in questions - unprintable if not self._is_ignored(each)}, moved

    def _relative(self, kind: str, subject: str) -> str:
        root = self._project.root
        if kind in ("glob", "list") and subject.startswith(escape(root)):
            subject = root + subject[len(escape(root)) :]
        return self._project.relative(subject)

    def _is_ignored(self, question: str) -> bool:
        kind, _, subject = question.partition(" ")
        names = {subject, *distributions_of(subject)} if kind == "library" else {subject}
        ignored = {each.partition(":")[2] for each in self._ignore if each.startswith(f"{kind}:")}
        return bool(
            names & ignored or (kind == "library" and names & set(map(normalised, ignored)))
        )

    def _files(self, trace: Trace, walk: Walk, libraries: set[str]) -> tuple[set[str], set[str]]:
        def is_output(path: str) -> bool:
            return _is_under(os.path.abspath(path), trace.written)

        def counts(path: str) -> bool:
            return not is_output(path) and self._is_input(path, direct=path in trace.direct)

        read = {
            path: before
            for path, before in trace.read.items()
            if self._is_input(path, direct=path in trace.direct)
        }
        for path in [path for path in read if is_output(path)]:
            if read.pop(path):
                self.unseen.add(f"it reads and also writes {self._project.relative(path)}")
        moved = {path for path, before in read.items() if _content(stamp(path)) != _content(before)}
        listed = {
            (kind, pattern)
            for kind, pattern in trace.listed
            if not is_output(base_of(pattern))
            and self._is_input(base_of(pattern), direct=pattern in trace.direct)
        }
        late = self._candidates(walk) - self._named.keys() if walk is not self._walk else ()
        folders = []
        for text in (*self._named, *late):
            now = stamp(os.path.expanduser(text))
            if (
                is_output(text)
                or self._named.get(text, now) != now
                or not self._is_input(text, direct=True)
            ):
                continue
            if now is None:
                listed.add(("glob", text))
            elif stat.S_ISREG(now.mode):
                read.setdefault(text, now)
            elif stat.S_ISDIR(now.mode) and (text not in walk.literals or "/" in text):
                folders.append(text)
        if self._blind or _FOLDER_READERS & libraries:
            used = {
                os.path.abspath(path)
                for path in (
                    *read,
                    *trace.written,
                    *(base_of(p) for _, p in listed),
                    self._project.root,
                )
            }
            listed |= {
                ("glob", f"{escape(folder.rstrip('/'))}/**")
                for folder in folders
                if not any(_is_under(path, {os.path.abspath(folder)}) for path in used)
            }
        measured = set(filter(counts, trace.measured))
        is_timed = not walk.names.isdisjoint({"getmtime", "st_mtime", "st_mtime_ns"})
        matched = {
            os.path.normpath(path)
            for kind, pattern in listed
            for path in matches_of(pattern, kind == "list")
        }
        paths = {
            path
            for path in (*read, *measured)
            if os.path.normpath(path) not in matched or path in moved
        }
        if len(paths) > _MANY:
            listed |= {("list", os.path.join(escape(os.path.dirname(path)), "*")) for path in paths}
            paths &= moved
        questions = {f"{kind} {pattern}" for kind, pattern in listed} | {
            f"file {path}" for path in paths
        }
        questions |= {f"time {path}" for path in measured if is_timed}
        questions |= {
            f"exists {path}"
            for path in filter(counts, trace.tested)
            if os.path.normpath(path) not in matched
        }
        return questions, {f"file {self._project.relative(path)}" for path in moved}

    def _is_input(self, text: str, *, direct: bool) -> bool:
        """Say whether a path is the user's, and is left to neither a `File` nor `ignore`."""
        path = os.path.abspath(os.path.expanduser(text))
        is_ours = _is_under(path, {self._project.root}) and self._project.root != "/"
        if is_installed(f"{path}/") and not (is_ours and is_installed(f"{self._project.root}/")):
            return False
        if (f"{path}/".startswith(_NEVER) and not path.startswith("/dev/shm/")) or path.endswith(
            ".pyc"
        ):
            return False
        homes = (
            *_SYSTEM,
            os.path.expanduser("~/."),
            f"{sys.prefix}/",
            *(
                f"{os.environ[name]}/"
                for name in ("HF_HOME", "XDG_CACHE_HOME")
                if name in os.environ
            ),
        )
        if not (direct or is_ours) and f"{path}/".startswith(homes):
            return False
        return not _is_under(path, self._covered) and not any(map(self._is_store, _parents(path)))


def _parents(path: str) -> Iterator[str]:
    """Yield an absolute path, and then each folder above it."""
    while len(path) > 1:
        yield path
        path = os.path.dirname(path)


def _is_under(path: str, folders: Collection[str]) -> bool:
    return any(each in folders for each in _parents(path))


def _content(found: Stamp | None) -> object:
    return found and stat.S_ISREG(found.mode) and (found.inode, found.size, found.mtime)
