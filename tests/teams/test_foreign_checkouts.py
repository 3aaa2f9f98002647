"""Provenance names the commit of another user's checkout, and runs nothing that it names."""

import os
import subprocess

import pytest

from casstore.core.provenance.git import state_of
from tests.kit import fingerprint, python
from tests.support.needs import need_root

JOB = "import casstore, sys\nprint(casstore.Store(sys.argv[2]).publish('a', {}).provenance.commit)"


def git(folder, *words):
    options = ["user.name=a", "user.email=a@example.org", "protocol.file.allow=always"]
    command = ["git", "-C", folder, *(word for each in options for word in ("-c", each)), *words]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def committed(folder, *options):
    folder.mkdir(parents=True)
    (folder / "job.py").write_text(JOB)
    git(folder, "init", *options), git(folder, "add", "."), git(folder, "commit", "-m", "first")
    return folder


def give_away(folder):
    need_root()
    subprocess.run(["chown", "-R", "12345", folder], check=True)


@pytest.mark.parametrize("kind", ["plain", "packed", "detached", "split", "worktree", "sha256"])
def test_it_has_a_commit_and_is_left_as_it_was(tmp_path, kind):
    top = committed(tmp_path / "theirs/main", *["--object-format=sha256"] * (kind == "sha256"))
    if kind == "worktree":
        git(top, "worktree", "add", top := top.with_name("other"))
        git(top, "commit", "--allow-empty", "-m", "second")
    steps = {"packed": "gc", "detached": "checkout --detach", "split": "update-index --split-index"}
    git(top, *steps.get(kind, "status").split())
    commit = git(top, "rev-parse", "HEAD")
    give_away(top.parent)
    before = fingerprint(top.parent)
    assert state_of(str(top)) == {"commit": commit, "dirty": False}
    assert kind == "split" or fingerprint(top.parent) == before  # git touches a shared index
    (top / "job.py").write_text("# edited")
    assert state_of(str(top)) == {"commit": commit, "dirty": True}


def test_none_of_its_programs_runs(tmp_path, monkeypatch):
    top, ran = committed(tmp_path / "theirs"), tmp_path / "ran"
    git(top, "submodule", "add", committed(tmp_path / "library"), "library")
    git(top, "commit", "-m", "second")
    commit = git(top, "rev-parse", "HEAD")
    (program := tmp_path / "program").write_text(f"#!/bin/sh\ntouch {ran}\ncat\n")
    program.chmod(0o755)
    (top / ".git/hooks").mkdir(exist_ok=True)
    (top / ".git/hooks/post-index-change").symlink_to(program)
    for each in (top, top / "library"):
        git(each, "config", "filter.theirs.clean", program)
        (each / ".gitattributes").write_text("* filter=theirs")
    git(top, "config", "core.fsmonitor", program)
    for each in (top, top / "library"):
        os.utime(each / "job.py", (0, 0))  # so that git must read it
    give_away(top)
    (settings := tmp_path / "gitconfig").write_text("[safe]\ndirectory = *\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(settings))
    code = "import runpy; runpy.run_path(sys.argv[1], run_name='__main__')"
    assert python(code, top / "job.py", tmp_path / "store", cwd=tmp_path) == commit
    assert not ran.exists()
    git(top, "-c", "core.fsmonitor=false", "--no-optional-locks", "status")
    assert ran.exists()
