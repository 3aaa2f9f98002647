"""The kinds of fact about the world outside the code, and how each is checked now.

A fact is stored as a question, such as `file vocab.txt`, with the answer that its build got. It may
come from a mirror, so answering one reads regular files only, and runs nothing.

    files.py      files, links, listings and programs
    missing.py    absent paths that may be credentials
    process.py    variables, libraries, settings, the date and random generators
    remote.py     remote files, and models on a hub
    refs.py       refs, and listings of them
    effects.py    what a build leaves behind, and a hit puts back
"""

from . import effects, files, missing, process, refs, remote
from .base import ABSENT, KINDS, UNREADABLE, Answers, Dependency

__all__ = [
    "ABSENT", "KINDS", "UNREADABLE", "Answers", "Dependency",
    "effects", "files", "missing", "process", "refs", "remote",
]  # fmt: skip
