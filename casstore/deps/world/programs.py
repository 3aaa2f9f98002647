"""From the programs that a build has run to facts: each program, its packages and its variables.

A script reads variables from a copy of its own, where nothing can see it. So they count if its
text names them, and all do if it computes their names.
"""

import ast
import os
import re
import shutil
import stat
import struct
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from ...sources.listing import Stamp, stamp
from .. import unseen
from ..code.clock import Use, uses_in
from ..code.syntax import parsed
from ..kinds import Dependency
from ..kinds.files import Executable, Existence, Package, is_this_python
from ..kinds.process import Library, Today, Variable, Variables
from ..known import BYSTANDERS, is_incidental
from ..libraries import OURS, PYTHON, import_folder, origin_of
from .activity import Activity

_LONGEST = 1 << 20  # bytes of a script
_SHORT = 1 << 16
_SCRIPT = re.compile(
    r"\.(sh|bash|zsh|py|[Rr]|p[lm]|rb|[cm]?js|ts|jl|lua|awk|mk|smk|sql)$|[a-z]file$"
)
_ASKED = re.compile(
    r"""\$[{(]?#?([A-Za-z_]\w*)"""
    r"""|(?i:environb?|getenvb?|\bENV)(?:\.get|\.pop|\.setdefault|\.fetch)?\s*[\[({]\s*b?["']?(\w+)["']?\s*[\])},]"""
    r"""|\b(?i:env)\.(\w+)\b(?!\()|["'](\w+)["'] (?:not )?in (?:os\.)?environ"""
)
_COMPUTED = re.compile(
    r"""(?:environb?|getenvb?)\b(?!(?:\.get|\.pop|\.setdefault)?\s*[\[(]\s*b?["']\w+["']\s*[\]),])"""
    r"|\$\{!|%ENV|process\.env(?!\.\w)|BaseSettings|expandvars|\b(?:printenv|envsubst|eval)\b(?!\()"
    r"|(?:^|[\s;(`])env\s*(?:$|[|>);`])",
    re.MULTILINE,
)
_NO_USE = re.compile(r"""["']\w+["'] (?:not )?in (?:os\.)?environ|from os import .*""")
_AGES = re.compile(r"\bfind .* -[acm](time|min) ")
_COLLATING = {"sort", "ls", "join", "comm", "uniq"}
_OF_PYTHON = ("PYTHONPATH", "PYTHONHASHSEED", "PYTHONOPTIMIZE")
_OWN_SYSTEM_CALLS = (b".go.buildinfo", b".note.go.buildid", b".gopclntab", b".bun")


@dataclass
class Programs:
    activity: Activity
    inputs: set[Dependency] = field(default_factory=set)
    asked: set[str] = field(default_factory=set)
    """The variables that they may have used."""
    unseen: set[str] = field(default_factory=set)
    scripts: list[str] = field(default_factory=list)
    """The texts of those that they have read."""

    def __post_init__(self) -> None:
        activity = self.activity
        families = [each for each in list(activity.families.values()) if not each.is_a_bystander]
        self._paths = {path: None for each in families for path in each.programs}
        images = {path for each in families for path in each.images}
        for path, count in activity.awaited.items():
            if count > 0:
                name = os.path.basename(path)
                self.unseen.add(unseen.program(f"{name}, which is static or setuid"))
        for path in images:
            if (found := stamp(path)) and _makes_its_own_system_calls(path, found):
                self.unseen.add(unseen.program(f"{os.path.basename(path)}, which avoids libc"))
        self._add_programs(images)
        for each in families if activity.has_own_programs else ():
            self.asked |= each.variables
        for folder, package in {pair for each in families for pair in each.packages}:
            self._add_package(folder, package)

    def _add_programs(self, images: set[str]) -> None:
        names = set(map(os.path.basename, self._paths))
        for path in (*self._paths, *images.difference(map(os.path.realpath, self._paths))):
            found = shutil.which(name := os.path.basename(path))
            if found and os.path.abspath(found) == os.path.abspath(path) and "/" in path:
                self.inputs.add(Executable(name))
            elif is_this_python(path):
                self.inputs.add(Library(PYTHON))
            elif not path.startswith("/proc/"):
                self.inputs.add(Executable(path if "/" in path else f"./{path}"))
        for path in self.activity.sought:
            if (name := os.path.basename(path)) not in names:
                is_searched = os.path.dirname(path) in ("", *os.get_exec_path())
                self.inputs.add(Executable(name if is_searched else path))
        if _COLLATING & names:
            self.inputs.update(map(Variable, ("LC_ALL", "LC_COLLATE", "LANG")))
        if self.activity.has_own_programs and any(name.startswith(PYTHON) for name in names):
            self.inputs.update(map(Variable, _OF_PYTHON))
        if "date" in names or any(map(_AGES.search, self.activity.commands)):
            self.unseen.add(unseen.CLOCK)

    def _add_package(self, folder: str, package: str) -> None:
        if package in OURS or package in BYSTANDERS or package.startswith("__editable__"):
            return
        file = origin_of(package)
        is_ours = file and os.path.realpath(import_folder(package, file)) == os.path.realpath(
            folder
        )
        self.inputs.add(Library(package) if is_ours else Package(f"{folder}/{package}"))

    def read_scripts(self, paths: Collection[str]) -> None:
        """Add those of these files that may be scripts to `scripts`.

        One with no ending may be, if it was run, or is short and other code names it.
        """
        for path in filter(_SCRIPT.search, paths):
            self._read_script(path)
        named = {word for text in self.texts for word in re.findall(r"[\w-]+", text)}
        for path in paths:
            if "." not in (name := os.path.basename(path)) and not _SCRIPT.search(path):
                is_short = name in named and (found := stamp(path)) and found.size <= _SHORT
                if is_short or path in self._paths:
                    self._read_script(path)

    def _read_script(self, path: str) -> None:
        """A binary payload may follow a script. What is too long to read may use any variable."""
        if not (found := stamp(path)) or not stat.S_ISREG(found.mode):
            return
        with suppress(OSError), open(path, "rb") as file:
            data, payload, _ = file.read(_LONGEST).partition(b"\0")
            if payload and not data.startswith(b"#!"):
                return
            self.scripts.append(text := data.decode(errors="replace"))
            if path.endswith(".py"):
                self._read_python(path, text)
            if found.size > _LONGEST and not payload:
                self.inputs.add(Variables(Variables.EVERY))

    def _read_python(self, path: str, text: str) -> None:
        """A new file beside a script would hide a module that it imports."""
        uses = uses_in(tree := ast.Module(parsed(text), []), {})
        self.unseen.update([unseen.CLOCK] * (Use.CLOCK in uses))
        self.inputs.update([Today("date")] * (Use.DATE in uses))
        for node in ast.walk(tree):
            match node:
                case ast.Import([ast.alias(name), *_]) | ast.ImportFrom(str(name), _, 0):
                    file = f"{name.partition('.')[0]}.py"
                    self.inputs.add(Existence(os.path.join(os.path.dirname(path), file)))

    @property
    def texts(self) -> list[str]:
        return [*self.activity.commands, *self.scripts]

    def variables(self) -> set[Dependency]:
        """Return the facts about the variables that the texts name, and add to those `asked`."""
        found: set[Dependency] = set()
        for text in self.texts:
            named = {next(filter(None, groups)) for groups in _ASKED.findall(text)}
            words = set(re.findall(r"\b[A-Za-z_]\w*", text)).intersection(os.environ)
            self.asked |= {each for each in words if each.isupper() and not is_incidental(each)}
            self.asked |= named - {"PWD", "OLDPWD", "PATH", "HOME", "_", "SHLVL", "TMPDIR"}
            if _COMPUTED.search(_NO_USE.sub("", text)):
                found.add(Variables(Variables.EVERY))
        return found


@lru_cache(maxsize=256)
def _makes_its_own_system_calls(path: str, _: Stamp) -> bool:
    """Recognise a program of Go or Bun by the names of its sections."""
    with suppress(OSError, struct.error, OverflowError, ValueError), open(path, "rb") as file:
        table, size, names = struct.unpack("<40xQ10xH2xH", file.read(64))
        file.seek(table + size * names)
        start, length = struct.unpack("<24xQQ", file.read(40))
        file.seek(start)
        sections = file.read(min(length, 1 << 16)).split(b"\0")
        return os.path.basename(path) == "bun" or any(
            each in sections for each in _OWN_SYSTEM_CALLS
        )
    return False
