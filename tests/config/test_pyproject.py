"""`[tool.casstore]`: its place among the settings, its limits, and the project-wide `ignore`."""

import os
import pickle
import shutil
import sys
from pathlib import Path

import pytest

import casstore
from tests.kit import python
from tests.support.needs import need_root


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Call it to write the table. The working folder is one level down."""
    (folder := tmp_path / "project/src").mkdir(parents=True)
    monkeypatch.chdir(folder)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("CASSTORE_CONFIG", str(tmp_path / "user.toml"))
    (tmp_path / "user.toml").touch()

    def write(text, **options):
        (path := folder.parent / "pyproject.toml").write_text(f"[tool.casstore]\n{text}", **options)
        return path

    return write


def test_it_comes_after_the_environment_and_before_the_users_file(project, tmp_path, monkeypatch):
    (tmp_path / "user.toml").write_text('mirrors = ["/user"]\nprovenance = false')
    project('mirrors = ["../team"]\nroot = ".store"')
    store = casstore.Store()
    assert (store.root, store.mirrors) == (tmp_path / "project/.store", (f"{tmp_path}/team",))
    assert not store.provenance
    monkeypatch.setenv("CASSTORE_MIRRORS", "/variable")
    monkeypatch.setenv("CASSTORE_DIR", str(tmp_path / "chosen"))
    store = casstore.Store()
    assert (store.root, store.mirrors) == (tmp_path / "chosen", ("/variable",))


@pytest.mark.parametrize("text", [b'[project]\ndependencies = ["casstore"]', b"[broken \xff"])
def test_a_nearer_file_without_the_table_is_passed_over(project, text):
    project('mirrors = "/team"')
    Path("pyproject.toml").write_bytes(text)
    assert casstore.Store().mirrors == ("/team",)


@pytest.mark.parametrize(
    "text",
    [
        'tool.casstore.mirrors = "/near"',
        '[tool]\nother = 1\ncasstore = { mirrors = "/near" }',
        '[ "tool" . "casstore" ]\r\nmirrors = "/near"',
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_nearest_table_alone_counts_however_it_is_spelt(project, text, encoding):
    project('mirrors = "/far"\nprovenance = false')
    Path("pyproject.toml").write_text(text, encoding=encoding)
    assert (casstore.Store().mirrors, casstore.Store().provenance) == (("/near",), True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('mirors = ["/a"]', "'mirors' is not a setting.*did you mean 'mirrors'"),
        ('push-to = "/a"', "did you mean 'push_to'"),
        ("colour = 1", "use mirrors, push_to"),
        ('sign_with = "key"', "a project cannot set sign_with.*CASSTORE_SIGN_WITH"),
        ('vouch = ["/a"]', "a project cannot set vouch"),
        ('max_size = "1G"', "max_size would evict"),
        ('max_size = "1G"\nroot = "../cache/casstore"', "max_size would evict"),
        ('root = "s3://bucket"', "root must be a folder"),
        ('ignore = ["workers"]', "cannot name 'workers' for a whole project"),
        ('libraries = "warm"', "use 'miss' or 'warn'"),
        ("root = ", "not valid TOML"),
    ],
)
def test_a_bad_table_is_refused_by_path_and_cause(project, text, cause):
    project(text)
    with pytest.raises(casstore.InvalidInput, match=f"pyproject.toml: .*{cause}"):
        casstore.Store()


def test_its_max_size_evicts_from_its_own_root_alone(project, tmp_path):
    project('root = ".store"\nmax_size = "1 kB"')
    for store, evicted in ((casstore.Store(), 1), (casstore.Store(tmp_path / "other"), 0)):
        assert store._settings.max_size == (1000 if evicted else None)
        store.publish("a", {"v": bytes(2000)})
        assert len(store.gc().evicted) == evicted


def test_its_trust_does_not_replace_the_users(project, tmp_path):
    (ours := tmp_path / "ours").touch(), (theirs := tmp_path / "project/theirs").touch()
    project('trust = "theirs"')
    assert casstore.Store()._settings.trust == str(theirs)
    (tmp_path / "user.toml").write_text('trust = "ours"')
    assert casstore.Store()._settings.trust == str(ours)


@pytest.mark.parametrize("is_a_link", [False, True])
def test_another_users_file_is_not_used(project, caplog, is_a_link):
    need_root()
    path = project('push_to = "/theirs"')
    if is_a_link:
        path.symlink_to(path.rename(path.with_name("real.toml")))
    os.lchown(path, 12345, -1)
    assert casstore.Store().push_to is None
    assert "belongs to uid 12345" in caplog.text


def test_a_fifo_by_that_name_does_not_block(project):
    project('mirrors = "/team"')
    os.mkfifo("pyproject.toml")
    assert casstore.Store().mirrors == ("/team",)


def test_an_edit_of_it_does_not_rebuild_what_opened_a_store(project, capfd):
    store = casstore.Store()

    @store.cached
    def opens():
        print("built")
        return casstore.Store().readonly

    command = [sys.executable, "-c", "import casstore, os; casstore.Store(); print('ran')"]
    command[-1] += "; open(os.environ['CASSTORE_OUT'] + '/a', 'w')"
    for text in ('libraries = "miss"', 'libraries = "warn"'):
        project(text)
        opens(), store.run("child", command)
    assert "".join(capfd.readouterr()).split() == ["built", "ran"]


JOB = """
import os, casstore

@casstore.cached
def job():
    print("built")
    return os.environ["RANK_NAME"] + open(os.path.dirname(__file__) + "/notes/a.txt").read()

job()
"""


def test_its_ignore_holds_in_every_clone_and_from_any_folder(project, tmp_path):
    def run(clone, folder, name):
        (clone / "notes/a.txt").write_text(name)
        code = "import runpy; runpy.run_path(sys.argv[1], run_name='__main__')"
        return python(code, clone / "job.py", cwd=folder, env={**os.environ, "RANK_NAME": name})

    first = project('ignore = ["env:RANK_NAME", "file:notes"]').parent
    (first / "notes").mkdir(), (first / "job.py").write_text(JOB)
    assert run(first, first / "src", "a") == "built"
    second = shutil.copytree(first, tmp_path / "clone")
    assert run(second, second, "b") == ""
    project("")
    assert run(first, first, "a") == "built"


def test_adding_to_its_ignore_keeps_a_commands_result(project):
    def run():
        store = pickle.loads(pickle.dumps(casstore.Store()))
        return store.run("copy", ["sh", "-c", 'cat ../notes/a > "$CASSTORE_OUT/a"'])["a"]

    (notes := project("").with_name("notes")).mkdir()
    (notes / "a").write_text("old")
    assert run() == b"old"
    (notes / "a").write_text("newer")
    project('ignore = "file:notes"')
    assert run() == b"old"
    project("")
    assert run() == b"newer"
