import os
import pathlib
import pty
import subprocess

import numpy as np
import pytest
import typer
from casstore_cli.main import app

import casstore
from tests.kit import flip, tree
from tests.mirror.samples import make_unchunked


def test_put_get_cat_and_path(cli, tmp_path):
    (tmp_path / "in/empty").mkdir(parents=True)
    (tmp_path / "in" / os.fsdecode(b"odd\xff")).write_bytes(b"\0\xff")
    (tmp_path / "in/tool").touch(0o755)
    id = cli("put", "a", "in")
    cli("get", id[:8], "out")
    assert tree(tmp_path / "out") == tree(tmp_path / "in")
    assert cli.run("cat", "a", b"odd\xff").stdout == b"\0\xff"
    assert (pathlib.Path(cli("path", "a")) / "empty").is_dir()
    assert "not an empty folder" in cli.error(2, "get", "a", "out")
    assert "name one" in cli.error(2, "cat", "a")


def test_stdin_overwrite_expect_log_and_rollback(cli):
    one = cli("put", "a", "-", input=b"1")
    assert "--overwrite" in cli.error(4, "put", "a", "-", input=b"2")
    two = cli.json("put", "a", "-", "--expect", one[:12], input=b"2")["id"]
    cli.error(4, "put", "a", "-", "--expect", one, input=b"3")
    assert [version["id"] for version in cli.json("log", "a")] == [two, one]
    assert (cli("rollback", "a"), cli("cat", "a")) == (one, "1")


def test_descriptions_from_flags_files_and_python_agree(cli, store, tmp_path):
    (tmp_path / "corpus").write_text("text")
    store.publish(
        "a",
        {"v": b"found"},
        {"n": 1, "lr": 0.5, "s": "x y", "c": casstore.File(tmp_path / "corpus")},
    )
    (tmp_path / "d.yaml").write_text("lr: 0.5\nn: 1\n", encoding="utf-16")
    rest = ("-d", "s=x y", "-d", "c@=corpus")
    assert (
        cli("cat", "a", "-d", "n=1", "-d", "lr=0.5", *rest)
        == cli("cat", "a", "--description", "d.yaml", *rest)
        == "found"
    )
    assert "'n' is given twice" in cli.error(2, "cat", "a", "--description", "d.yaml", "-d", "n=2")
    assert "n: 1 → 2" in cli("why", "a", "-d", "n=2", "-d", "lr=0.5", *rest)


def test_a_name_with_several_descriptions_lists_them_and_takes_a_key(cli, store):
    keys = [store.publish("a", {"v": n}, {"n": n}).key for n in range(2)]
    listing = cli.error(2, "rm", "a")
    assert f"a@{keys[1][:12]}  n=1" in listing
    assert cli("cat", f"a@{keys[1][:6]}") == "1"
    cli.error(3, "cat", "a@" + "0" * 20)
    cli("rm", "a", "--all")
    assert cli.json("ls") == []


def test_ls_show_diff_and_du(cli, store):
    a = store.publish("gpt/a", {"x": np.zeros((2, 3), "i4"), "old": 1}, {"lr": 0.5})
    store.publish("gpt/b", {"x": np.zeros(4, "i4"), "new": 1}, {"lr": 1.5})
    (row,) = cli.json("ls", "gpt/a")
    assert row.items() >= {"name": "gpt/a", "key": a.key, "id": a.id, "size": 153}.items()
    assert "int32 (2, 3)" in cli("show", "gpt/a")
    assert cli.json("show", "gpt/a")["description"] == {"lr": 0.5}
    found = cli.json("diff", "gpt/a", "gpt/b")
    assert [found[k] for k in ("added", "removed", "changed", "description")] == [
        ["new"],
        ["old"],
        ["x"],
        ["lr: 0.5 → 1.5"],
    ]
    assert "█" in cli("du")
    assert cli.json("du")["total_bytes"] == store.gc().kept_bytes


def test_tag_pin_rm_and_gc(cli, store):
    id = store.publish("a", {"v": bytes(10_000)}).id
    assert cli("tag", "a", "latest") == id
    cli("pin", "latest")
    assert "would evict a" in cli("gc", "--older-than", "0 days", "--dry-run")
    assert cli.json("gc", "--max-size", "1 KiB")["evicted"] == []  # that would free nothing
    assert [ref["name"] for ref in cli.json("gc", "--older-than", "0")["evicted"]] == ["a"]
    assert "evicted by gc" in cli.error(3, "cat", "a")
    cli("unpin", "latest")
    cli("rm", "latest")
    assert cli.json("gc")["freed_bytes"] > 10_000
    assert "50G" in cli.error(2, "gc", "--max-size", "lots")


def test_verify_and_doctor_exit_by_what_they_find(cli, store):
    path = store.publish("a", {"v": b"1"}).path("v")
    assert cli("verify").startswith("ok")
    assert cli.json("doctor")["ok"] and "programs are watched" in cli("doctor")
    flip(path)
    assert cli.json("verify", "--repair", code=5)["broken_refs"] == ["a"]
    assert "quarantine" in cli("doctor", code=1)
    (store.root / "refs.mdb").unlink()
    assert "verify --repair" in cli.error(5, "ls")


def test_push_pull_and_the_mirror_commands(cli, store):
    store.publish("a", {"v": b"1"}, {"n": 1})
    assert cli.json("push", "m")["refs"] == 1
    assert cli("--store", "other", "--mirror", "m", "cat", "a") == "1"
    assert cli("--store", "other", "pull", "m", "a").startswith("pulled 1 ref")
    assert [ref["name"] for ref in cli.json("mirror", "ls", "m")] == ["a"]
    assert cli.json("mirror", "verify", "m")["ok"]
    cli("mirror", "rm", "m", "a")
    assert cli.json("mirror", "prune", "m", "--grace", "0")["kept_bytes"] == 0
    assert "no mirror at" in cli.error(1, "mirror", "ls", "typo")


def test_mirror_init_and_upgrade(cli, store, tmp_path):
    store.publish("a", {"v": bytes(2 << 20)})
    assert cli.json("mirror", "init", "new", "--packed") == {"url": str(tmp_path / "new")}
    assert cli.json("push", "new")["size"] < 10_000
    assert "cannot be made plain" in cli.error(2, "mirror", "upgrade", "new", "--plain")
    make_unchunked(tmp_path / "old")
    cli("push", "old")
    assert "mirror upgrade" in cli.error(2, "mirror", "init", "old")
    assert cli("mirror", "upgrade", "old").startswith("upgraded 1 object,")
    assert cli.json("mirror", "upgrade", "old", "--packed")["objects"] == 2
    assert len(cli.run("--store", "other", "--mirror", "old", "cat", "a").stdout) == 2 << 20
    assert "no mirror at" in cli.error(1, "mirror", "upgrade", "typo")


def test_names_and_descriptions_cannot_steer_a_terminal(cli, store):
    hostile = "\x1b[2J\x07\u202e"
    store.publish("[bold red]a\u202e", {hostile: 1}, {hostile: hostile}, meta={"m": hostile})
    name = store.refs()[0].name
    for output in (
        cli("ls"),
        cli("du"),
        cli("show", name),
        cli("why", name, "-d", "x=1"),
        cli.error(3, "cat", name, "x"),
    ):
        assert "[bold red]a" in output
        assert not set(output) & {"\x1b", "\x07", "\u202e"}


def test_long_work_draws_a_bar_on_a_terminal_only(cli):
    code = """
import time, casstore.events as events, casstore_cli.progress as progress
with progress.working():
    events.begin("copying", 2048)
    time.sleep(0.4)
    events.advance(1024)
"""
    command = [cli.command[0], "-c", code]
    assert subprocess.run(command, capture_output=True, check=True).stderr == b""
    screen, terminal = pty.openpty()
    subprocess.run(command, stderr=terminal, check=True, env={**os.environ, "TERM": "xterm"})
    assert b"1.0 KiB of 2.0 KiB" in os.read(screen, 1 << 16)


def test_a_full_or_closed_stdout_is_no_traceback(cli, store):
    store.publish("a", {"v": bytes(10**6)})
    for script in ('"$@" cat a | head -c1', '"$@" cat a > /dev/full', '"$@" ls > /dev/full'):
        done = subprocess.run(
            ["sh", "-c", script, "sh", *cli.command], capture_output=True, **cli.options
        )
        assert done.stderr == b"" or done.stderr.startswith(b"casstore: ")
        assert len(done.stderr.splitlines()) <= 1


def test_with_a_closed_stream_a_command_works_or_says_that_it_cannot_print(cli, store):
    def run(script):
        command = ["sh", "-c", f'"$@" {script}', "sh", *cli.command]
        done = subprocess.run(command, capture_output=True, text=True, **cli.options)
        return done.returncode, done.stderr

    store.publish("a", {"v": b"1"})
    for printing in ("ls", "ls --json", "cat a", "path a", "du", "--version", "--help"):
        code, error = run(f"{printing} >&-")
        assert (code, "stdout is closed" in error, error.count("\n")) == (1, True, 1), error
    assert run("pin a >&-") == (0, "")
    assert run("get absent copy 2>&-") == (3, "")
    assert run("put b - <&-")[0] == 2
    assert "cannot store stdin" in run("put b - 0>/dev/null")[1]
    assert run("run c -- sh -c 'echo noise && touch $CASSTORE_OUT/f' <&- 2>&-") == (0, "")
    assert store.refs("a")[0].pinned and store.verify().ok


def test_repair_puts_back_the_format_file(cli, store):
    store.publish("a", {"v": b"1"})
    (store.root / "casstore.json").unlink()
    assert "verify --repair" in cli.error(5, "ls")
    assert "casstore.json is missing" in cli("doctor", code=1)
    assert "repaired format casstore.json" in cli("verify", "--repair")
    assert cli("cat", "a") == "1"


def test_ls_imports_neither_numpy_nor_rich(cli, store):
    store.publish("a", {"x": np.ones(1)})
    cli.command.insert(1, "-Ximporttime")
    imported = cli.run("ls").stderr.decode()
    assert [name in imported for name in ("lmdb", "numpy", " rich")] == [True, False, False]


def test_version_and_completion(cli):
    assert cli("--version") == f"casstore {casstore.__version__}"
    cli.options["env"] |= {
        "_CASSTORE_COMPLETE": "complete_bash",
        "COMP_WORDS": "casstore pu",
        "COMP_CWORD": "1",
    }
    assert cli().split() == ["put", "push", "pull"]


def every_command(command):
    yield command
    for name in command.list_commands(None) if hasattr(command, "list_commands") else ():
        yield from every_command(command.get_command(None, name))


@pytest.mark.parametrize(
    "command", list(every_command(typer.main.get_command(app))), ids=lambda c: c.name
)
def test_every_help_has_an_example(command):
    assert "casstore " in command.help.partition("Example:")[2]


def test_likely_slips_are_refused(cli):
    assert "30d" in cli.error(2, "gc", "--older-than", "30")
    assert "no store" in cli.error(2, "--store", "typo", "verify")
