"""Facts about the process in which a function runs."""

import datetime
import os
import sys

from .. import generators
from ..arguments.text import digest
from ..known import SETTINGS, is_incidental
from ..libraries import version_of
from .base import ABSENT, UNREADABLE, Answers, Dependency


class Variable(Dependency):
    """A hash of an environment variable."""

    kind = "env"

    def answer(self, now: Answers) -> str:
        value = now.environ.get(self.subject)
        return ABSENT if value is None else digest(now.project.relative(value))


class Unset(Dependency):
    """Which of some variables are set. Libraries ask for hundreds that seldom are."""

    kind = "unset"

    def answer(self, now: Answers) -> str:
        found = set(self.subject.split()).intersection(now.environ)
        return " ".join(sorted(each for each in found if f"env:{each}" not in now.ignore)) or "none"


class Variables(Dependency):
    """A hash of the variables that a search for a name would find, in any case, or else of all."""

    kind = "envs"
    EVERY = "*"

    def answer(self, now: Answers) -> str:
        names = [
            name
            for name in sorted(now.environ)
            if f"env:{name}" not in now.ignore
            and (
                not is_incidental(name)
                if self.subject == self.EVERY
                else f"{name.lower()}_".startswith(f"{self.subject}_")
            )
        ]
        return digest(ascii([(name, Variable(name).answer(now)) for name in names]))


class ProjectFolder(Dependency):
    """A hash of the project's path, for a result that holds such paths."""

    kind = "place"

    def answer(self, now: Answers) -> str:
        return digest(now.project.root)


class WorkingFolder(Dependency):
    """A hash of the working folder, as far as it lies in the project."""

    kind = "cwd"

    def answer(self, now: Answers) -> str:
        return digest(now.project.relative(os.getcwd()))


class Today(Dependency):
    kind = "today"

    def answer(self, now: Answers) -> str:
        return datetime.date.today().isoformat()


class Ignored(Dependency):
    """An entry of `ignore`. Without it, the build might have had more facts."""

    kind, is_of_the_process = "ignored", True

    def answer(self, now: Answers) -> str:
        return "yes" if self.subject in now.ignore else "no"


class Library(Dependency):
    """The public version of the library that is imported by this name, or Python's minor one."""

    kind, may_be_absent = "library", True

    def answer(self, now: Answers) -> str:
        return version_of(self.subject) if self.subject.isidentifier() else UNREADABLE


class ProcessSetting(Dependency):
    """A hash of what has been changed among a library's options."""

    kind = "setting"

    def answer(self, now: Answers) -> str:
        if not (setting := SETTINGS.get(self.subject)):
            return UNREADABLE
        try:
            changed = (module := sys.modules.get(setting.module)) and setting.changed(module)
        except Exception:  # the library has moved them, or cannot tell
            return UNREADABLE
        return digest(ascii(changed)) if changed else "default"


class RandomState(Dependency):
    """A hash of a global random generator's state, unless it was never seeded."""

    kind, is_of_the_process = "random", True

    def answer(self, now: Answers) -> str:
        if now.generators is not None:
            return now.generators.get(self.subject, generators.UNSEEDED)
        return generators.answer_for(self.subject)
