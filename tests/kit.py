"""Small things that many tests need."""

import contextlib
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from casstore.posix.filesystems import type_of
from tests.support.needs import need

PRELUDE = "import os, sys, time, pathlib, numpy as np, casstore\n"


class Tally(list):
    """Counts a cached function's builds. Unlike a list, it is no state that a hit would skip."""

    def __casstore_describe__(self):
        return None


def python(code, *args, **options):
    """Run code in a new interpreter, and return what it printed."""
    done = subprocess.run(
        _command(code, args), capture_output=True, text=True, timeout=120, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@contextlib.contextmanager
def running(code, *args, **options):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        _command(code, args), stdin=pipe, stdout=pipe, text=True, **options
    ) as child:
        try:
            yield child
        finally:
            child.kill()


def _command(code, args):
    return [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *map(str, args)]


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def fingerprint(folder):
    """Changes with any write, rename, chmod or new entry under the folder."""
    paths = [Path(folder), *Path(folder).rglob("*")]
    return {
        path: (s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns)
        for path in paths
        if (s := path.lstat())
    }


def tree(folder):
    """What a round trip must keep: content, executable bits, links and empty folders."""

    def describe(path):
        if path.is_symlink():
            return os.readlink(path)
        return None if path.is_dir() else (path.read_bytes(), bool(path.stat().st_mode & 0o100))

    return {path.relative_to(folder): describe(path) for path in Path(folder).rglob("*")}


def everything_in(folder):
    return b"".join(path.read_bytes() for path in Path(folder).rglob("*") if path.is_file())


def objects(root):
    return sorted(path for path in Path(root, "objects").rglob("*") if path.is_file())


def manifest_path(root, artifact):
    (path,) = [path for path in objects(root) if path.name.startswith(artifact.id)]
    return path


@contextlib.contextmanager
def tampering(path):
    """Open an object for writing, as a failing disk would: its mode and times stay as they were."""
    before = path.stat()
    path.chmod(0o644)
    with path.open("r+b") as file:
        yield file
    path.chmod(before.st_mode)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def flip(path, at=-1):
    with tampering(path) as file:
        data = bytearray(file.read())
        data[at] ^= 1
        file.seek(0)
        file.write(data)


def overwrite(path, at=-1):
    """Change a byte of an object as a program would, which moves its time."""
    flip(path, at)
    os.utime(path)


def truncate(path):
    with tampering(path) as file:
        file.truncate(path.stat().st_size // 2)


def need_remembered_hashes(folder):
    need(type_of(str(folder)) != "tmpfs", "the hashes of files on tmpfs are not remembered")


def never():
    raise AssertionError("this should have been a hit")
