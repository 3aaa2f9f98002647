"""The command line suits cached functions and mirrors."""

import subprocess

import pytest

import casstore


def tokens(corpus: casstore.File, width, kind="same"):
    return width


@pytest.fixture
def corpus(store, tmp_path):
    (folder := tmp_path / "texts").mkdir()
    for name in "abc":
        (folder / name).write_text(name)
    for width in (8, 16):
        store.cached("llm/tokens")(tokens)(folder, width)
    store.publish("llm/plain", {})
    return folder


def test_ls_groups_on_a_terminal_and_keeps_its_form_in_a_pipe(cli, corpus):
    header, plain, group, *entries = cli.on_a_terminal("ls")
    assert header.split() == ["ID", "SIZE", "CREATED", "NAME"]
    assert plain.endswith("  llm/plain") and group.endswith("  llm/tokens, 2 refs")
    assert [line.split()[-1] for line in entries] == ["width=16", "width=8"]
    assert [len(line.split()) for line in cli("ls").splitlines()] == [6, 6, 6]


def test_show_has_provenance_and_du_the_cost(cli, store, corpus):
    ref = store.refs("llm/tokens")[0]
    shown = cli("show", str(ref))
    assert f"{__name__}.tokens" in shown and str(corpus) in shown and "with cached, in" in shown
    assert cli.json("show", str(ref))["provenance"]["inputs"] == [str(corpus)]
    assert "llm/tokens (2 refs, " in cli("du")
    assert cli("gc", "-n", "--max-size", "0").count("to rebuild") == 2


def test_names_are_literal_and_the_hint_to_use_a_glob_works(cli, store, corpus):
    store.pin("llm/plain")
    assert "--glob 'llm/*'" in cli.run("ls", "llm/*").stderr.decode()
    assert len(cli.json("ls", "--glob", "*/t?kens")) == 2
    assert "--glob 'llm/*'" in cli.error(3, "rm", "llm/", "--all")
    assert cli("rm", "--glob", "llm/*", "-n").endswith("would remove 2 refs")
    assert cli.json("rm", "--glob", "llm/*", "--older-than", "1d")["removed"] == 0
    assert cli.json("rm", "--glob", "llm/*")["removed"] == 2
    assert "no ref matches" in cli.error(3, "rm", "--glob", "llm/*")
    assert "say what to remove" in cli.error(2, "rm", "--all")
    assert "has no unit" in cli.error(2, "rm", "--older-than", "30")
    assert [ref.name for ref in store.refs()] == ["llm/plain"]


def test_log_lists_every_description_of_a_name(cli, corpus):
    lines = cli("log", "llm/tokens").splitlines()
    assert [line.split()[-1] for line in lines] == ["width=16", "current", "width=8", "current"]
    assert "no ref" in cli.error(3, "log", "typo")


def test_why_gives_the_true_reason_for_a_cached_function(cli, store, corpus):
    assert "width: 16 → 32" in cli("why", "llm/tokens", "-d", "width=32", "-d", "corpus@=texts")
    assert "has these arguments" in cli("why", "llm/tokens", "-d", "width=8")
    store.publish("plain", {}, {"corpus": casstore.File(corpus)})
    (corpus / ".DS_Store").touch()
    for name in ("llm/tokens", "plain"):
        assert "corpus: 1 file added (.DS_Store)" in cli("why", name, "-d", "corpus@=texts")
    assert "(.DS_Store)" in store.cached("llm/tokens")(tokens).explain(corpus, 8).reason


def test_push_and_pull_take_one_ref_and_refuse_a_typo_or_another_host(cli, store, corpus, tmp_path):
    ref = store.refs("llm/tokens")[0]
    assert "starts with typo" in cli.error(3, "push", "m", "typo")
    assert "on the host gpu1" in cli.error(2, "push", "gpu1:/data/caches")
    assert not (tmp_path / "m").exists() and not (tmp_path / "gpu1:").exists()
    cli("push", "m")
    assert "starts with typo" in cli.error(3, "--store", "other", "pull", "m", "typo")
    assert cli.json("--store", "other", "pull", "m", str(ref))["refs"] == 1
    assert cli.json("push", "second", str(ref))["refs"] == 1
    for copy in (casstore.Store(tmp_path / "other"), casstore.Mirror(tmp_path / "second")):
        assert [each.key for each in copy.refs()] == [ref.key]


def test_a_pulled_ref_that_hides_a_newer_one_says_so(cli, store, host, tmp_path):
    writer = host(push_to=tmp_path / "m")
    old = writer.publish("a", {"v": 1}).id
    writer.publish("theirs", {})
    store.pull(tmp_path / "m", "a")
    new = writer.publish("a", {"v": 2}, overwrite=True).id
    for command in (["ls"], ["show", "a"]):
        assert f"hides {new[:12]}" in cli.run("--mirror", "m", *command).stderr.decode()
    assert [v["id"] for v in cli.json("--mirror", "m", "log", "a")] == [old, new, old]
    assert cli("--mirror", "m", "log", "theirs").endswith(f"current, in {tmp_path / 'm'}")


def test_the_mirror_commands_keep_house(cli, store, corpus):
    cli("push", "m")
    cli("mirror", "pin", "m", "llm/plain")
    assert "llm/tokens (2 refs" in cli("mirror", "du", "m")
    assert cli.json("mirror", "rm", "m", "llm/tokens", "--all", "-n")["removed"] == 2
    assert cli.json("mirror", "rm", "m", "--glob", "*")["removed"] == 2
    assert cli("mirror", "ls", "m", "--glob", "*plain").endswith("llm/plain  (pinned)")
    cli("mirror", "rm", "m", "llm/plain")
    assert cli("mirror", "log", "m", "llm/plain").endswith("pinned")
    cli("mirror", "unpin", "m", "llm/plain")
    assert "no ref" in cli.error(3, "mirror", "log", "m", "llm/plain")
    assert "either a ref or a lock" in cli.error(2, "mirror", "pin", "m")


def test_a_removed_ref_is_unpinned_by_its_name(cli, store):
    store.publish("a", {"v": 1}, {"seed": 1}).close()
    cli("pin", "a")
    store.publish("a", {"v": 2}, {"seed": 1}, overwrite=True).close()
    assert "no ref matches" in cli.error(3, "rm", "--glob", "a")
    cli("rm", "a")
    assert cli("log", "a").endswith("pinned")
    cli("unpin", "a")
    assert "no ref" in cli.error(3, "log", "a")


def test_refs_complete_in_the_shell(cli, store, corpus):
    def offered(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(len(line.split()) - 1)}
        environment = cli.options["env"] | words | {"_CASSTORE_COMPLETE": "complete_bash"}
        options = cli.options | {"env": environment, "capture_output": True, "text": True}
        return subprocess.run(cli.command, **options).stdout.split()

    store.push(corpus.parent / "m", "llm/plain")
    assert offered("casstore show ll") == ["llm/plain", "llm/tokens"]
    assert offered("casstore rm llm/tokens@") == list(map(str, store.refs("llm/tokens")))
    assert offered("casstore mirror log m ll") == ["llm/plain"]
    assert offered("casstore --store typo show ll") == []
