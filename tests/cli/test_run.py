import pathlib
import signal
import subprocess
import sys

import pytest

import casstore
from tests.kit import eventually, is_running, objects
from tests.rigs.edits.trial import write

SORT = (
    "--input",
    "words",
    "--",
    "sh",
    "-c",
    'echo ran | tee -a log; sort words > "$CASSTORE_OUT/sorted"',
)


def test_a_command_runs_once_for_each_content_of_its_inputs(cli, tmp_path):
    (tmp_path / "words").write_text("b\na\n")
    folder = cli("run", "sorted", *SORT)
    assert cli("run", "sorted", *SORT) == folder
    assert (pathlib.Path(folder, "sorted").read_text(), (tmp_path / "log").read_text()) == (
        "a\nb\n",
        "ran\n",
    )
    (tmp_path / "words").write_text("c\na\n")
    assert "inputs.words: content changed" in cli.error(3, "run", "sorted", "--no-build", *SORT)
    assert "inputs.words: content changed" in cli("why", "sorted", *SORT)
    assert cli("run", "sorted", *SORT) != folder


def test_check_finds_a_command_that_is_not_deterministic(cli):
    command = ("--", "sh", "-c", 'echo $$ > "$CASSTORE_OUT/pid"')
    cli("run", "a", *command)
    assert "differs" in cli.error(1, "run", "a", "--check", *command)


def test_a_failed_command_publishes_nothing(cli, store):
    assert "status 7" in cli.error(
        1, "run", "a", "--", "sh", "-c", 'touch "$CASSTORE_OUT/half"; exit 7'
    )
    assert "cannot start" in cli.error(2, "run", "a", "--", "no-such-program")
    assert store.refs() == objects(store.root) == []


def test_children_that_a_finished_command_leaves_are_ended(cli, tmp_path):
    cli(
        "run",
        "a",
        "--",
        "sh",
        "-c",
        "sleep 99 & echo $! > pids; setsid sleep 99 & echo $! >> pids; sleep .2",
    )
    eventually(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_an_interrupted_command_publishes_nothing_and_its_children_end(
    cli, store, tmp_path, number, code
):
    script = 'touch "$CASSTORE_OUT/half"; sleep 99 & echo $$ $! > new; mv new pids; wait'
    with subprocess.Popen(
        [*cli.command, "run", "a", "--", "sh", "-c", script], stderr=subprocess.PIPE, **cli.options
    ) as run:
        eventually((tmp_path / "pids").exists)
        run.send_signal(number)
        assert b"Traceback" not in run.communicate()[1]
    assert (run.returncode, store.refs()) == (code, [])
    eventually(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())))


COUNT = "sh", "-c", 'echo "$0" >> log; test -s "$0" && wc -c < "$0" > "$CASSTORE_OUT/size"', "{}"


def test_each_builds_only_the_files_that_are_new_changed_or_failed(cli, tmp_path):
    def built():
        paths = sorted((tmp_path / "log").read_text().split())
        (tmp_path / "log").write_text("")
        return paths

    (raw := tmp_path / "raw").mkdir()
    for name, text in {"a": "1", "b": "22", "c": ""}.items():
        (raw / f"{name}.txt").write_text(text)
    command = "run", "sizes", "--each", "raw/*.txt", "-j", "2", "--", *COUNT
    assert "raw/c.txt" in cli.error(1, *command)
    assert built() == ["raw/a.txt", "raw/b.txt", "raw/c.txt"]
    (raw / "c.txt").write_text("333")
    folder = pathlib.Path(cli(*command))
    assert [(folder / f"{name}.txt/size").read_text().strip() for name in "abc"] == ["1", "2", "3"]
    assert built() == ["raw/c.txt"]
    assert (cli(*command), built(), len(cli.json("ls"))) == (str(folder), [], 1)
    (raw / "a.txt").write_text("4444")
    assert "what that reads (raw/a.txt)" in cli.error(3, *command[:4], "--no-build", *command[4:])
    assert (pathlib.Path(cli(*command)) / "a.txt/size").read_text().strip() == "4"
    assert built() == ["raw/a.txt"]


def test_each_needs_files_and_a_place_for_them(cli, tmp_path):
    (tmp_path / "a.txt").touch()
    assert "no file" in cli.error(2, "run", "x", "--each", "*.none", "--", *COUNT)
    assert "{}" in cli.error(2, "run", "x", "--each", "*.txt", "--", "true")


def test_results_that_would_have_one_name_are_refused(cli, tmp_path):
    (tmp_path / "d").mkdir()
    (tmp_path / "d/o").touch()
    command = "sh", "-c", 'touch "$CASSTORE_OUT/o"', "{}"
    error = cli.error(2, "run", "x", "--each", "d", "--each", "d/*", "--", *command)
    assert "'d/o'" in error and "both a folder and what is in it" in " ".join(error.split())


SHOW = "sh", "-c", '(echo "$0"; cat "$0") > "$CASSTORE_OUT/o"', "{}"


@pytest.fixture
def linked(tmp_path):
    """`link/../t.txt` is `real/t.txt`, and not `t.txt`."""
    (tmp_path / "real/sub").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real/sub")
    for name in ("real/t.txt", "real/sub/u.txt", "t.txt", "-n"):
        (tmp_path / name).write_text(name)


@pytest.mark.usefixtures("linked")
@pytest.mark.parametrize(
    ("patterns", "folders"),
    [
        (["link/../*.txt"], {"t.txt": "link/../t.txt real/t.txt"}),
        (["./-*"], {"-n": "./-n -n"}),
        (["-*"], {"-n": "./-n -n"}),
        (["real//sub/*"], {"u.txt": "real//sub/u.txt real/sub/u.txt"}),
        (["../NAME/t.txt"], {"t.txt": "../NAME/t.txt t.txt"}),
        (["/HERE/t.txt", "./t.txt", "real/../t.txt"], {"t.txt": "/HERE/t.txt t.txt"}),
        (
            ["t.txt", "link/../t.txt", "link/*"],
            {
                "t.txt": "t.txt t.txt",
                "real/t.txt": "link/../t.txt real/t.txt",
                "link/u.txt": "link/u.txt real/sub/u.txt",
            },
        ),
    ],
    ids=str,
)
def test_each_gives_the_command_the_paths_as_they_were_given(cli, tmp_path, patterns, folders):
    def filled(text):
        return text.replace("NAME", tmp_path.name).replace("HERE", str(tmp_path))

    options = [f"--each={filled(pattern)}" for pattern in patterns]
    result = pathlib.Path(cli("run", "x", *options, "--", *SHOW))
    assert {
        str(path.parent.relative_to(result)): path.read_text().split() for path in result.rglob("o")
    } == {folder: filled(words).split() for folder, words in folders.items()}


@pytest.mark.usefixtures("linked")
def test_two_inputs_that_differ_only_through_a_link_both_count(store, tmp_path, monkeypatch):
    def run(*inputs):
        return store.run("x", ["sh", "-c", 'cat real/t.txt > "$CASSTORE_OUT/o"'], inputs=inputs)

    monkeypatch.chdir(tmp_path)
    assert run("./t.txt").key == run("real/../t.txt").key == run("t.txt").key
    run("link/../t.txt", "t.txt")
    (tmp_path / "real/t.txt").write_text("new")
    assert run("link/../t.txt", "t.txt")["o"] == b"new"


def test_a_failure_shows_none_of_the_commands_arguments(cli):
    error = cli.error(1, "run", "a", "--", "false", "postgresql://me:made-up@db/x")
    assert "`false` exited with status 1" in error and "made-up" not in error


SHY = "sh", "-c", 'echo "$0" >> log; test -e "$0.on" && echo > "$CASSTORE_OUT/o"; true'


def test_a_run_that_wrote_nothing_is_not_reused(cli, tmp_path):
    for _ in range(2):
        assert b"wrote nothing into $CASSTORE_OUT" in cli.run("run", "x", "--", *SHY, "a").stderr
    assert "wrote nothing" in cli.error(3, "run", "x", "--no-build", "--", *SHY, "a")
    assert "wrote nothing" in cli("why", "x", "--", *SHY, "a")
    (tmp_path / "a.on").touch()
    for _ in range(2):
        assert pathlib.Path(cli("run", "x", "--", *SHY, "a"), "o").exists()
    assert (tmp_path / "log").read_text().split() == ["a"] * 3


@pytest.mark.parametrize("node", ["first", "second"])
def test_a_result_replaces_an_empty_one_in_the_mirror(tmp_path, monkeypatch, node):
    monkeypatch.chdir(tmp_path)
    assert list(casstore.Store("first", push_to="team").run("x", [*SHY, "a"])) == []
    (tmp_path / "a.on").touch()
    assert list(casstore.Store(node, mirrors=["team"], push_to="team").run("x", [*SHY, "a"]))
    assert list(casstore.Store("third", mirrors=["team"], no_build=True).run("x", [*SHY, "a"]))


@pytest.mark.parametrize("jobs", ["1", "2"])
def test_an_item_that_wrote_nothing_is_not_reused(cli, tmp_path, jobs):
    for name in ("a.txt", "a.txt.on", "b.txt"):
        (tmp_path / name).touch()
    command = "run", "x", "--each", "*.txt", "-j", jobs, "--", *SHY, "{}"
    for _ in range(2):
        done = cli.run(*command)
        assert b"wrote nothing into $CASSTORE_OUT for b.txt" in done.stderr
        assert list(pathlib.Path(done.stdout.decode().strip(), "b.txt").iterdir()) == []
    (tmp_path / "b.txt.on").touch()
    for _ in range(2):
        assert pathlib.Path(cli(*command), "b.txt/o").exists()
    assert sorted((tmp_path / "log").read_text().split()) == ["a.txt", *["b.txt"] * 3]


def test_a_functions_item_that_returns_nothing_is_reused(store):
    function = store.cached("nothing")(lambda n: [None, {}, [], (), b""][n])
    assert [function.map(range(5)).built for _ in range(2)] == [5, 0]


PREP = """
import os, pathlib, part
print("BUILT")
text = pathlib.Path("data/a").read_text() + part.END + os.environ.get("STAGE", "")
pathlib.Path("clean").mkdir(exist_ok=True)
pathlib.Path("clean/a").write_text(text)
"""


@pytest.fixture
def prep(cli, tmp_path):
    """Call it to run a script, and to learn whether that ran and what it has left."""
    write(tmp_path, {"prep.py": PREP, "part.py": "END = '!'", "data/a": "a", "data/b": "b"})

    def run(*options):
        done = cli.run("run", "prep", *options, "--", sys.executable, "prep.py")
        assert done.returncode == 0 and b"not reused" not in done.stderr, done.stderr
        return b"BUILT" in done.stderr, (tmp_path / "clean/a").read_text()

    assert run() == (True, "a!")
    return run


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"data/a": "b"}, "b!"),
        ({"part.py": "END = '??'"}, "a??"),
        ({"prep.py": ('""', '"."')}, "a!."),
    ],
    ids=["data", "module", "script"],
)
def test_a_run_misses_when_what_it_read_changes(prep, cli, tmp_path, change, text):
    write(tmp_path, change)
    assert f"{min(change)} changed" in cli("why", "prep", "--", sys.executable, "prep.py")
    assert [prep(), prep()] == [(True, text), (False, text)]


def test_a_run_misses_when_a_variable_that_it_reads_changes(prep, cli):
    cli.options["env"]["UNRELATED"] = "x"
    assert prep() == (False, "a!")
    cli.options["env"]["STAGE"] = "x"
    assert prep("--ignore", "env:STAGE") == (False, "a!")
    assert prep() == (True, "a!x")


def test_a_run_puts_back_what_it_wrote_and_minds_no_other_file(prep, tmp_path):
    write(tmp_path, {"clean": None, "data/b": "new", "notes.py": ""})
    assert prep() == (False, "a!")


def test_a_run_that_cannot_be_checked_names_the_flag_that_keeps_its_result(cli):
    command = "--", "sh", "-c", 'date +%N > "$CASSTORE_OUT/now"'
    assert b"add --max-age 1d or --ignore unseen:clock" in cli.run("run", "x", *command).stderr
    assert cli("run", "x", *command) != (last := cli("run", "x", *command))
    assert cli("run", "x", "--max-age", "forever", *command) == last
    assert "begin it with" in cli.error(2, "run", "x", "--ignore", "STAGE", *command)


def test_each_follows_what_its_items_read_and_write(cli, tmp_path):
    def built():
        (tmp_path / "log").write_text("")
        cli("run", "x", "--each", "raw/*", "--", "sh", "one.sh", "{}")
        return (tmp_path / "log").read_text().split()

    script = 'echo "$1" >> log; name=${1##*/}; cat "$1" "side/$name" > "out/$name"'
    write(tmp_path, {"one.sh": script, "out/.keep": ""})
    write(tmp_path, {f"{folder}/{name}": name for folder in ("raw", "side") for name in "ab"})
    assert [built(), built()] == [["raw/a", "raw/b"], []]
    write(tmp_path, {"side/b": "!", "out/a": None})
    assert built() == ["raw/b"]
    write(tmp_path, {"out/b": None})
    assert built() == []
    assert [(tmp_path / "out" / name).read_text() for name in "ab"] == ["aa", "b!"]
    write(tmp_path, {"one.sh": script + "\n"})
    assert built() == ["raw/a", "raw/b"]


def test_a_script_that_hits_its_own_cache_still_gives_the_run_its_facts(cli, tmp_path):
    script = """
        import casstore, pathlib
        read = casstore.Store("inner").cached("read")(lambda: pathlib.Path("data").read_text())
        pathlib.Path("out").write_text(read())
    """
    write(tmp_path, {"job.py": script})
    for text in "ab":
        write(tmp_path, {"data": text})
        subprocess.run([sys.executable, "job.py"], cwd=tmp_path, check=True)
        for _ in range(2):
            (tmp_path / "out").unlink()
            assert b"reuse" not in cli.run("run", "x", "--", sys.executable, "job.py").stderr
            assert (tmp_path / "out").read_text() == text
