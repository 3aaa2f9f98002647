import os
import shutil
import unicodedata

import pytest

import casstore
from tests.kit import flip, tree


@pytest.fixture
def source(tmp_path):
    root = tmp_path / "source"
    (root / "empty/nested").mkdir(parents=True)
    (root / "sub").mkdir()
    for name in (
        "new\nline",
        "tab\tand\rreturn",
        "back\\nslash",
        " -é",
        os.fsdecode(b"\xff\xfe"),
        "x" * 255,
        "sub/f",
    ):
        (root / name).write_bytes(os.fsencode(name))
    (root / "tool").touch(0o755)
    (root / "sub/up").symlink_to("../tool")
    (root / "alias").symlink_to("sub")
    (root / "dangling").symlink_to("sub/nothing")
    return root


def test_a_folder_round_trips(store, source, tmp_path):
    store.ingest("a", source)
    assert tree(store.get("a").checkout(tmp_path / "new/copy")) == tree(source)


def test_a_link_inside_reads_as_its_target(store, source):
    (source / "latest").symlink_to("sub/f")
    assert store.ingest("a", source)["latest"] == b"sub/f"


def test_a_link_to_no_member_is_not_counted_and_is_named_as_a_link(store, tmp_path):
    (tmp_path / "in/empty").mkdir(parents=True)
    (tmp_path / "in/dangling").symlink_to("nothing")
    artifact = store.ingest("a", tmp_path / "in")
    assert not artifact and len(artifact) == 0
    with pytest.raises(casstore.Miss, match="is a link to 'nothing'"):
        artifact["dangling"]


def test_a_link_that_leaves_the_folder_is_stored_as_its_content(store, source, tmp_path):
    (tmp_path / "blob").write_text("content")
    (source / "model").symlink_to("../blob")
    copy = store.ingest("a", source).checkout(tmp_path / "copy")
    assert tree(copy)[(source / "model").relative_to(source)] == (b"content", False)


@pytest.mark.parametrize(
    ("target", "cause"), [("/no/such/file", "leaves the folder"), ("..", "leads back")]
)
def test_a_link_that_cannot_be_followed_is_refused_by_name(store, source, target, cause):
    (source / "bad").symlink_to(target)
    with pytest.raises(casstore.InvalidInput, match=f"bad.* {cause}"):
        store.ingest("a", source)


def test_a_fifo_or_device_is_refused_and_not_waited_on(store, source):
    os.mkfifo(source / "pipe")
    for path, kind in ((source, "FIFO"), (source / "pipe", "FIFO"), ("/dev/zero", "device")):
        with pytest.raises(casstore.InvalidInput, match=kind):
            store.ingest("a", path)


def test_a_store_inside_the_source_is_left_out(source):
    artifact = casstore.Store(source / "cache").ingest("a", source)
    assert not [name for name in artifact.manifest.entries if name.startswith("cache")]


def test_a_folder_member_is_reached_through_the_view(store, source):
    artifact = store.publish("a", {"data": source})
    assert (artifact.path("data") / "sub/f").read_bytes() == artifact["data/sub/f"]


def test_checkout_never_replaces_a_users_files(store, source):
    before = tree(source)
    with pytest.raises(casstore.InvalidInput, match="not an empty folder"):
        store.publish("a", {"v": 1}).checkout(source)
    assert tree(source) == before


def test_a_failed_checkout_leaves_nothing(store, tmp_path):
    artifact = store.publish("a", {"a": b"good", "b": b"bad"})
    flip(artifact.path("b"))
    with pytest.raises(casstore.Corrupt):
        artifact.checkout(tmp_path / "out/copy")
    assert list((tmp_path / "out").iterdir()) == []


def test_a_view_is_mended_moves_with_the_store_and_is_collected_with_the_artifact(store, tmp_path):
    with store.publish("a", {"d/x": b"1"}) as artifact:
        (artifact.view() / "d/x").unlink()
        view = artifact.view().relative_to(store.root)
    store.gc()
    moved = casstore.Store(shutil.move(store.root, tmp_path / "moved"))
    assert (moved.root / view / "d/x").read_bytes() == b"1"
    moved.remove("a")
    moved.gc()
    assert not (moved.root / view).exists()


@pytest.fixture
def fold_names(monkeypatch):
    """Have the calls that lay out a folder ignore case and the form of accents, as APFS does."""

    def folding(real, at):
        def call(*args, **options):
            if options.get("dir_fd") is not None:
                name = unicodedata.normalize("NFD", os.fsdecode(args[at])).casefold()
                args = (*args[:at], os.fsencode(name), *args[at + 1 :])
            return real(*args, **options)

        return call

    def start():
        for name in ("open", "mkdir", "chmod", "readlink", "unlink", "symlink"):
            monkeypatch.setattr(os, name, folding(getattr(os, name), int(name == "symlink")))

    return start


@pytest.mark.parametrize(
    "pair",
    [("A.txt", "a.txt"), ("\xe9", "e\u0301"), ("Cat/1", "cat/2"), ("Cat", "cat/1")],
    ids=["case", "accent", "folders", "file and folder"],
)
@pytest.mark.parametrize("how", ["checkout", "view", "own view"])
def test_names_that_the_filesystem_confuses_are_refused(store, tmp_path, fold_names, pair, how):
    artifact = store.publish("a", {name: name.encode() for name in pair})
    fold_names()
    with pytest.raises(casstore.Unsupported) as raised:
        artifact.view() if how == "own view" else getattr(artifact, how)(tmp_path / "out")
    assert all(repr(name.partition("/")[0]) in str(raised.value) for name in pair)
    assert (os.listdir(tmp_path), list(store.root.glob("views/*"))) == (["store"], [])


def test_a_view_that_has_one_link_for_two_names_is_refused(store, fold_names):
    artifact = store.publish("a", {"A.txt": b"upper", "a.txt": b"lower"})
    (artifact.view() / "A.txt").unlink()
    fold_names()
    with pytest.raises(casstore.Unsupported, match=r"cannot tell '[Aa].txt' from '[Aa].txt'"):
        artifact.view()


def test_names_that_it_tells_apart_are_laid_out_and_mended(store, tmp_path, fold_names):
    artifact = store.publish("a", {"A.txt": b"1", "Sub/b": b"2"})
    fold_names()
    (artifact.view() / "a.txt").unlink()
    for folder in (artifact.view(), artifact.checkout(tmp_path / "out")):
        assert [(folder / name).read_bytes() for name in ("a.txt", "sub/b")] == [b"1", b"2"]
