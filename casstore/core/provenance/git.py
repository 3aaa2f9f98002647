"""Asks git for a checkout's commit, and whether its tracked files have changed.

A repository's settings can name programs, such as filters, which `git status` then runs. That is
why git refuses another user's checkout. So git is shown a stand-in for such a repository: its refs,
objects and index, with none of its hooks, and only the settings that say how to read those.
"""

import os
import re
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

_SECONDS = 10
_STATUS = ("status", "--porcelain=v2", "--branch", "--no-ahead-behind", "-uno")
_INERT = (
    r"^(core\.(repositoryformatversion|filemode|symlinks|ignorecase|autocrlf|eol|sparsecheckout)"
    r"|extensions\.(objectformat|refstorage))$"
)
_SHARED = ("objects", "refs", "packed-refs", "reftable")
"""What the worktrees of a repository have in common."""


def state_of(top: str) -> dict[str, object]:
    """Return `commit` and `dirty`, or nothing if git cannot tell."""
    with suppress(OSError, ValueError, subprocess.SubprocessError):
        own, common = _folders_of(checkout := Path(top))
        owners = {each.stat().st_uid for each in (checkout, checkout / ".git", own, common)}
        if owners == {os.geteuid()}:
            others = ("GIT_DIR", "GIT_INDEX_FILE")
            environment = {k: v for k, v in os.environ.items() if k not in others}
            lines = _git(environment, "-C", top, *_STATUS)
        else:
            lines = _status_of_anothers(top, own, common)
        if lines and (commit := re.fullmatch(r"# branch\.oid ([0-9a-f]+)", lines[0])):
            return {"commit": commit[1], "dirty": any(not each.startswith("#") for each in lines)}
    return {}


def _folders_of(checkout: Path) -> tuple[Path, Path]:
    """Return git's folder for this worktree or submodule, and that for all its worktrees."""
    own = checkout / ".git"
    if own.is_file():
        own = checkout / _line_in(own).removeprefix("gitdir: ")
    return own, own / _line_in(own / "commondir")


def _line_in(path: Path) -> str:
    if not path.is_file():  # a FIFO would block
        return ""
    with path.open("rb") as file:
        return os.fsdecode(file.readline(4096)).strip()


def _status_of_anothers(top: str, own: Path, common: Path) -> list[str]:
    # The user's own settings stay out too, since the checkout's attributes choose among filters.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    environment |= {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    with tempfile.TemporaryDirectory(prefix="casstore-git-") as name:
        stand_in, environment["GIT_DIR"] = Path(name), name
        inert = _git(environment, "config", "--file", f"{common}/config", "--get-regexp", _INERT)
        settings = filter(None, (re.fullmatch(r"(\w+)\.(\w+) (\w+)", each) for each in inert))
        (stand_in / "config").write_text("".join(it.expand(r"[\1]\n\2=\3\n") for it in settings))
        (stand_in / "HEAD").write_bytes(os.fsencode(_line_in(own / "HEAD")) + b"\n")
        shared = (common / each for each in _SHARED)
        for each in (*shared, own / "index", *own.glob("sharedindex.*")):
            (stand_in / each.name).symlink_to(each)
        # To look into a submodule, git would read that one's settings.
        return _git(environment, "-C", top, "--work-tree=.", *_STATUS, "--ignore-submodules=dirty")


def _git(environment: dict[str, str], *words: str) -> list[str]:
    done = subprocess.run(
        ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *words],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env=environment,
        timeout=_SECONDS,
    )
    return [os.fsdecode(line) for line in done.stdout.splitlines()]
