"""Run code as another user: a real uid with no account and no HOME, as in a container."""

import atexit
import contextlib
import functools
import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path

from .needs import need, need_root

TEAM = 61000


@dataclass(frozen=True)
class User:
    """`gid` defaults to a private group with the uid's number."""

    uid: int
    gid: int | None = None
    groups: tuple[int, ...] = ()
    umask: int = 0o022

    def __post_init__(self):
        if self.gid is None:
            object.__setattr__(self, "gid", self.uid)

    def python(self, code, *args, **options):
        """Run `code`, dedented, with `args` as `sys.argv[1:]`. Options are those of `run`."""
        return self.run([sys.executable, "-c", textwrap.dedent(code), *args], **options)

    def cli(self, *args, **options):
        return self.run([sys.executable, "-m", "casstore_cli", *args], **options)

    def start_python(self, code, *args, **options):
        """Like `python`, but return the running `Popen`, with pipes for stdin and stdout."""
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, **options}
        command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
        return subprocess.Popen(command, **self._options(**options))

    def run(self, command, *, check=True, timeout=120, **options):
        """Return the `CompletedProcess`, with text output. `env` adds to a bare environment."""
        done = subprocess.run(
            [str(word) for word in command],
            capture_output=True,
            check=False,
            timeout=timeout,
            **self._options(**options),
        )
        if check and done.returncode:
            raise AssertionError(f"uid {self.uid} exited with {done.returncode}:\n{done.stderr}")
        return done

    def become(self):
        """Turn this process into the user, for good. Meant for a forked child."""
        os.setgroups(self.groups)
        os.setgid(self.gid)
        os.setuid(self.uid)
        os.umask(self.umask)

    def _options(self, env=None, **options):
        need_other_users()
        kept = ("AWS_", "LANG", "LC_", "OPENBLAS_")
        inherited = {k: v for k, v in os.environ.items() if k.startswith(kept)}
        return {
            "user": self.uid,
            "group": self.gid,
            "extra_groups": self.groups,
            "umask": self.umask,
            "cwd": "/",
            "text": True,
            "env": {
                **inherited,
                "PATH": os.defpath,
                "PYTHONPATH": str(readable_source()),
                **{name: str(value) for name, value in (env or {}).items()},
            },
            **options,
        }


ALICE = User(61001, groups=(TEAM,))
BOB = User(61002, groups=(TEAM,), umask=0o077)
OUTSIDER = User(61003)


def need_other_users():
    need_root()
    need(
        _others_can_run_python(),
        f"other users cannot run {sys.executable}; see docs/internals/testing.md",
    )


@functools.cache
def _others_can_run_python():
    command = [sys.executable, "-c", "import lmdb"]
    try:
        done = subprocess.run(
            command,
            user=OUTSIDER.uid,
            group=OUTSIDER.gid,
            extra_groups=(),
            cwd="/",
            capture_output=True,
        )
    except PermissionError:
        return False
    return done.returncode == 0


@contextlib.contextmanager
def public_folder():
    """A scratch folder that every uid can enter and read. pytest's `tmp_path` is private."""
    path = Path(tempfile.mkdtemp(prefix="casstore-test-", dir="/tmp"))
    try:
        path.chmod(0o755)
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def make_folder(path, owner, *, group=None, mode=0o755):
    """Create a folder for a user, such as a team's store: `group=TEAM, mode=0o2775`."""
    need_other_users()
    path.mkdir()
    os.chown(path, owner.uid, owner.gid if group is None else group)
    path.chmod(mode)
    return path


@functools.cache
def readable_source():
    """A copy of our packages for PYTHONPATH, since the checkout may be in a private folder."""
    copy = Path(tempfile.mkdtemp(prefix="casstore-source-", dir="/tmp"))
    atexit.register(shutil.rmtree, copy, ignore_errors=True)
    for package in ("casstore", "casstore_cli", "tests"):
        if spec := importlib.util.find_spec(package):
            shutil.copytree(next(iter(spec.submodule_search_locations)), copy / package)
    for path in (copy, *copy.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)
    return copy
