import os
import shutil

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
