"""The files that a build may depend on, though it was not seen to read them.

A pool from before the build, a warm memoizer and the statements that made a global read files where
nothing watched. So a string that names a file also counts as a read of it.
"""

import os
import stat
import tempfile
from collections.abc import Iterator
from glob import escape, iglob
from itertools import islice, product

from ...events import STARTED
from ...sources.listing import Stamp, stamp
from .. import unseen
from ..kinds import Dependency
from ..kinds.files import FileContent, Glob
from ..patterns import base_of
from ..world.activity import Activity, Status, everything_in, status_of, tidy
from ..world.files import Files
from .mentions import Mentions, Strings

_FROM_HERE = {"abspath", "absolute", "cwd", "getcwd"}
_MANY = 10_000  # files; no larger folder is checked on a guess, and no more joined paths are tried

_opened: dict[str, Status] = {}
"""The state in which builds that may have filled a memoizer last opened each file."""


class Guesses:
    """`strings` are those of the call's arguments."""

    def __init__(self, activity: Activity, mentions: Mentions, strings: Strings, root: str) -> None:
        self._activity, self._mentions, self._strings, self._root = (
            activity,
            mentions,
            strings,
            root,
        )
        self._folders = {""}
        self.found: set[Dependency] = set()
        self.unseen: set[str] = set()
        self._candidates()

    def are_named_by(self, strings: Strings) -> bool:
        """Say whether one of these strings names something, alone or in a folder that is named."""
        return any(
            ("*" in text and "/" in text)
            or any(stamp(os.path.expanduser(each + text)) for each in self._folders)
            for text, _ in strings
            if _may_be_a_path(text)
        )

    def make(self, files: Files, *, in_code: bool, in_folders: bool, may_write: bool) -> None:
        """Find the files that the arguments name, and with `in_code` those that the code does.

        With `in_folders`, a folder that is only named counts too, with all that it holds.
        """
        folders, given = [], {text for text, _ in self._strings}
        for text, path, now in self._named(files):
            if not in_code and text not in given:
                continue
            if now is None:
                self.found.update([Glob(path)] * (in_folders or not files.inputs))
            elif stat.S_ISREG(now.mode) and now.ctime < self._activity.began:
                self.found.update({FileContent(path)} - files.inputs.keys())
            elif stat.S_ISREG(now.mode) and may_write and not self._is_a_log(path):
                self.unseen.add(unseen.changes(f"another process may have written {path} for it"))
            elif in_folders and stat.S_ISDIR(now.mode) and self._is_modest(text, path):
                folders.append(path)
        # A folder is only a place if it holds the project, or something that is known to be used.
        used = [
            each.subject for each in (*self.found, *files.inputs) if each.kind in ("file", "glob")
        ]
        for folder in _holding_none(folders, [*used, *files.written, self._root]):
            self.found.add(Glob(everything_in(folder, "**")))

    def doubtful(self) -> set[Dependency]:
        """Return each file that a warm cache may have read before its last change."""
        return {
            each
            for each in self.found
            if type(each) is FileContent
            and (now := stamp(each.subject))
            and now.ctime > STARTED
            and _opened.get(os.path.realpath(each.subject)) != status_of(each.subject)
        }

    def remember_what_caches_hold(self) -> None:
        touches = list(self._activity.touches.items())
        _opened.update({os.path.realpath(key): each.read for key, each in touches if each.read})

    def _is_a_log(self, path: str) -> bool:
        return self._activity.zones.is_a_log(self._activity.key_of(path))

    def _is_modest(self, text: str, folder: str) -> bool:
        """Say whether a named folder is likely an input, and small enough to check on a guess."""
        if text in self._mentions.literals and "/" not in text:
            return False  # it may be any word
        if os.path.abspath(folder) in (tempfile.gettempdir(), os.path.expanduser("~")):
            return False
        if any(islice(iglob(f"{escape(folder)}/**", recursive=True), _MANY, None)):
            self.unseen.add(unseen.hidden(f"it may read {folder}, which is too large to check"))
            return False
        return True

    def _named(self, files: Files) -> Iterator[tuple[str, str, Stamp | None]]:
        """Yield each string that names something, its path, and its stamp. A pattern has none."""
        for text in self._candidates():
            now = stamp(path := tidy(os.path.expanduser(text)))
            if files.may_be_an_input(path if now else base_of(path)):
                yield text, path, now

    def _candidates(self) -> set[str]:
        """Return the strings that name something, also as a folder's path joined to a literal."""
        mentions = self._mentions
        every = _readable(self._strings | mentions.strings, mentions) | mentions.literals
        texts = {text for text in every if _may_be_a_path(text)}
        sources = mentions.sources & texts - mentions.literals  # `__file__`
        found = {t for t in texts - sources if t.strip("./~") and stamp(os.path.expanduser(t))}
        folders = list(filter(os.path.isdir, found))
        folders += map(os.path.dirname, sources)
        self._folders |= {f"{folder}/" for folder in folders}
        pairs = list(product(folders, texts)) if len(folders) * len(texts) <= _MANY else []
        joined = {f"{folder.rstrip('/')}/{text.strip('/')}": text for folder, text in pairs}
        joined = {path: text for path, text in joined.items() if os.path.isfile(path)}
        if mentions.names.isdisjoint(_FROM_HERE):
            # In `ROOT / "vocab.txt"`, the literal alone names that file only by coincidence.
            halves = {text for path, text in joined.items() if path == os.path.abspath(text)}
            found -= halves - {text for text, _ in self._strings}
        patterns = [text for text in texts if "*" in text and base_of(text).strip("./")]
        return {*found, *joined, *(text for text in patterns if os.path.isdir(base_of(text)))}


def _may_be_a_path(text: str) -> bool:
    return 0 < len(text) < 1024 and text.isprintable()


def _readable(strings: Strings, mentions: Mentions) -> set[str]:
    """Leave out the fields that the code never mentions, such as a configuration's log file."""
    texts = {text for text, _ in strings}
    if mentions.looks_up_members or {"items", "values", "asdict"} & mentions.names:
        return texts
    return {
        text for text, field in strings if not field or field in mentions.names or field in texts
    }


def _holding_none(folders: list[str], paths: list[str]) -> list[str]:
    places = [f"{os.path.realpath(each)}/" for each in paths] if folders else []
    return [
        folder
        for folder in folders
        if not any(each.startswith(os.path.join(os.path.realpath(folder), "")) for each in places)
    ]
