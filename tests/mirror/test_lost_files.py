"""A mirror that has lost files, or has not got them yet, serves all that it still has."""

import contextlib
import json
import os
import pickle
import random
import shutil
from pathlib import Path

import pytest

import casstore
from casstore.mirror import blobs
from casstore.mirror.backends import open_backend
from casstore.mirror.index import Index, btree, generation, rewrite, salvage
from casstore.model.ids import object_id
from tests.kit import flip


@pytest.fixture(params=["plain", "packed"])
def folder(request, tmp_path):
    if request.param == "packed":
        casstore.Mirror(tmp_path / "m").create(packed=True)
    return tmp_path / "m"


@pytest.fixture
def push(host, folder, monkeypatch):
    """`push(a=1, b=None)` sets and removes refs, and `push.model` has what the mirror should."""
    monkeypatch.setattr(rewrite, "_ONE_NODE", 0)  # so that a few refs make a tree
    writer = host(push_to=folder, durable=False)

    def push(**values):
        with writer.transaction() as transaction:
            for name, value in values.items():
                if value is not None:
                    transaction.publish(name, {"v": value}, overwrite=True)
        for name, value in values.items():
            push.model[name] = value
            if value is None:
                casstore.Mirror(folder).remove(name)
                writer.remove(name)
                del push.model[name]

    push.model = {}
    return push


def fill(push, count=14):
    for n in range(count):
        push(**{f"r{n * 5 % count:02}": n})
    push(r03=100, r07=None)
    push(r04=101)


def nodes(folder, tree):
    index, seen = Index(str(folder)), set()
    list(index.trees.items(getattr(index.head(), tree), seen=seen))
    return sorted(folder / btree.file_of(pointer) for pointer in seen)


def root(folder, tree):
    return folder / btree.file_of(getattr(Index(str(folder)).head(), tree))


def generations(folder):
    return sorted(folder.glob("generations/*/*"))


def served(store, names):
    found = {}
    for name in names:
        with contextlib.suppress(casstore.Miss):
            found[name] = store.get(name)["v"]
    return found


def listed(place):
    return [ref.name for ref in casstore.Mirror(place).refs()]


def is_usable(host, folder, model):
    """It verifies, serves the model, takes a push, and survives a prune."""
    mirror = casstore.Mirror(folder)
    assert mirror.verify().problems == []
    host(push_to=folder).publish("new", {"v": -1})
    mirror.prune(grace=0)
    return served(host(mirrors=[folder]), listed(folder)) == {**model, "new": -1}


def forget_changes(folder):
    """Make the generations like those of old mirrors, which do not repeat their changes."""
    for path in [*generations(folder), folder / "latest"]:
        fields = json.loads(path.read_bytes().partition(b"\n")[2])
        body = json.dumps({k: v for k, v in fields.items() if k != "changes"}).encode()
        path.unlink()
        path.write_bytes(object_id(body).encode() + b"\n" + body)


# Nodes


@pytest.mark.parametrize("tree", ["refs", "objects"])
def test_any_one_node_can_be_lost(host, folder, push, tmp_path, tree, caplog):
    fill(push)
    every = nodes(folder, tree)
    assert len(every) >= 3
    history = casstore.Mirror(folder).history("r03")
    for number, node in enumerate(every):
        copy = shutil.copytree(folder, tmp_path / f"copy{number}")
        (flip if number % 2 else type(node).unlink)(copy / node.relative_to(folder))
        caplog.clear()
        assert served(host(mirrors=[copy]), [*push.model, "r07"]) == push.model
        assert listed(copy) == sorted(push.model)
        assert [each.subject for each in casstore.Mirror(copy).verify().problems] == [
            str(node.relative_to(folder))
        ]
        assert "salvaged" in caplog.text
        with pytest.raises(casstore.Corrupt, match="--repair"):
            casstore.Mirror(copy).prune(grace=0)
        assert casstore.Mirror(copy).verify(repair=True).ok
        assert casstore.Mirror(copy).history("r03") == history
        assert is_usable(host, copy, push.model)


@pytest.mark.server
@pytest.mark.parametrize("tree", ["refs", "objects"])
def test_a_web_server_serves_around_a_lost_root(host, folder, push, nginx, tree):
    fill(push)
    root(folder, tree).unlink()
    shutil.copytree(folder, nginx.folder / "m")
    assert served(host(mirrors=[f"{nginx.url}/m"]), [*push.model, "r07"]) == push.model


@pytest.mark.parametrize("tree", ["refs", "objects"])
@pytest.mark.parametrize("history", ["kept", "pruned", "purged"])
@pytest.mark.parametrize("commits", ["recorded", "unrecorded"])
def test_repair_rebuilds_a_root_from_its_leaves(host, folder, push, tree, history, commits):
    push(**{f"bulk{n}": 1000 + n for n in range(150)})
    fill(push, 8)
    if history != "kept":
        casstore.Mirror(folder).prune(grace=0)
    if commits == "unrecorded":
        forget_changes(folder)
    if history == "purged":
        for path in generations(folder)[:-1]:
            path.unlink()
    assert Index(str(folder)).trees.node(getattr(Index(str(folder)).head(), tree)).level
    root(folder, tree).unlink()
    report = casstore.Mirror(folder).verify(repair=True)
    is_certain = tree == "objects" or (history, commits) == ("kept", "recorded")
    assert report.ok or not is_certain
    assert is_usable(host, folder, set_aside(push.model, report.broken_refs))


def set_aside(model, names):
    return {f"lost+found/{name}" if name in names else name: v for name, v in model.items()}


@pytest.mark.parametrize("commits", ["recorded", "unrecorded"])
def test_a_version_that_may_have_been_replaced_is_not_served(
    host, folder, push, commits, caplog, monkeypatch
):
    monkeypatch.setattr(salvage, "_CHANGES_BYTES", 0)  # as for a large commit
    monkeypatch.setattr(rewrite, "_ONE_NODE", 1 << 20)
    push(a=1, b=1)
    push(a=2, c=3)
    if commits == "unrecorded":
        forget_changes(folder)
    root(folder, "refs").unlink()
    current = {"b": 1} if commits == "recorded" else {}
    assert served(host(mirrors=[folder]), "abc") == current
    assert listed(folder) == list(current)
    assert "may be out of date" in caplog.text

    report = casstore.Mirror(folder).verify(repair=True)
    assert not report.ok
    assert push_id(host, 3)[:8] in str(report.problems)
    assert report.broken_refs == (["a"] if current else ["a", "b"])
    assert is_usable(host, folder, current or set_aside({"a": 1, "b": 1}, "ab"))


def test_a_pin_outlives_the_doubt_about_its_ref(host, folder, push, monkeypatch):
    monkeypatch.setattr(rewrite, "_ONE_NODE", 1 << 20)
    push(a=1)
    (mirror := casstore.Mirror(folder)).pin("a")
    push(a=2)
    forget_changes(folder)
    root(folder, "refs").unlink()
    mirror.verify(repair=True)
    assert [(ref.id, ref.pinned) for ref in mirror.history("a")] == [(push_id(host, 1), True)]


def test_a_removed_ref_stays_so_when_the_next_leaf_and_an_old_root_are_lost(host, folder, push):
    fill(push)
    index = Index(str(folder))
    parent = index.trees.node(index.head().refs)
    while parent.level > 1:
        parent = index.trees.node(parent.values[0])
    neighbour, emptied = parent.values[:2]
    for key in index.trees.node(emptied).keys:
        push(**{key.partition("\0")[0]: None})
    then = index.heads.stored(blobs.generation_of(btree.token_of(neighbour)))
    for pointer in (neighbour, then.refs):
        (folder / btree.file_of(pointer)).unlink()
    names = [f"r{n:02}" for n in range(14)]
    assert served(host(mirrors=[folder]), names) == push.model
    casstore.Mirror(folder).verify(repair=True)
    assert is_usable(host, folder, push.model)


def push_id(host, value):
    return host().publish("x", {"v": value}).id


def test_nothing_is_acknowledged_on_the_strength_of_a_salvage(host, folder, push):
    push(a=1)
    push(a=2)
    forget_changes(folder)
    root(folder, "refs").unlink()
    (mine := host()).publish("a", {"v": 1})
    with pytest.raises(casstore.Corrupt):
        mine.push(folder, overwrite=True)


# Generations


@pytest.mark.parametrize("damage", ["lost", "flipped"])
def test_the_hint_stands_in_for_the_newest_generation(host, folder, push, damage, caplog):
    reader = host(mirrors=[folder])
    push(a=1)
    assert served(reader, "a") == {"a": 1}
    push(a=2)
    newest = generations(folder)[-1]
    newest.unlink() if damage == "lost" else flip(newest)
    assert served(reader, "a") == served(host(mirrors=[folder]), "a") == {"a": 2}
    assert "its copy `latest` is used" in caplog.text
    assert not casstore.Mirror(folder).verify().ok
    assert casstore.Mirror(folder).verify(repair=True).ok
    assert is_usable(host, folder, {"a": 2})


@pytest.mark.parametrize("lose", [Path.unlink, flip])
@pytest.mark.parametrize("hint", [Path.unlink, flip])
def test_without_the_newest_generation_and_its_copy_no_ref_is_served_until_a_repair(
    host, folder, push, caplog, lose, hint
):
    fill(push, 8)
    before, live = dict(push.model), host(mirrors=[folder])
    assert served(live, before) == before
    push(r01=200)
    lose(generations(folder)[-1])
    hint(folder / "latest")
    for reader in (live, host(mirrors=[folder])):
        assert served(reader, before) == {}
    assert "any ref may be out of date" in caplog.text
    assert host(mirrors=[folder]).artifact(push_id(host, 101))["v"] == 101
    for write in (casstore.Mirror(folder).prune, lambda: host(push_to=folder).publish("b", {})):
        with pytest.raises(casstore.Corrupt, match="--repair"):
            write()
    report = casstore.Mirror(folder).verify(repair=True)
    assert report.broken_refs == ["r01"]
    assert is_usable(host, folder, set_aside(before, ["r01"]))


@pytest.mark.parametrize("lose", [Path.unlink, flip])
def test_the_loss_of_the_hint_alone_costs_nothing(host, folder, push, lose):
    push(a=1)
    lose(folder / "latest")
    assert served(host(mirrors=[folder]), "a") == {"a": 1}
    assert casstore.Mirror(folder).verify(repair=True).problems == []
    assert (folder / "latest").read_bytes() == generations(folder)[-1].read_bytes()


def test_a_commit_under_way_is_not_taken_for_a_lost_one(host, folder, push, monkeypatch):
    push(a=1, b=2)
    (folder / "latest").unlink()
    link, seen = os.link, []

    def read_first(source, target):
        seen.append(listed(folder))
        link(source, target)

    monkeypatch.setattr(os, "link", read_first)
    casstore.Mirror(folder).remove("b")
    assert seen == [["a", "b"]]


@pytest.mark.server
def test_a_web_server_without_the_hint_serves_no_ref(host, folder, push, nginx):
    push(a=1)
    push(a=2)
    for path in (generations(folder)[-1], folder / "latest"):
        path.unlink()
    shutil.copytree(folder, nginx.folder / "m")
    assert served(host(mirrors=[f"{nginx.url}/m"]), "a") == {}


@pytest.mark.parametrize("width", [1, 3])
def test_a_gap_right_after_a_stale_hint_hides_no_commit(host, url, width):
    files, writer, other = open_backend(url), host(push_to=url), host(push_to=url)
    writer.publish("a", {"v": 1})
    hint, seen = b"".join(files.read("latest")), Index(url).head().number
    for value in (2, 3):
        other.publish("a", {"v": value}, overwrite=True)
    for number in range(width):
        files.delete(generation.file_of(seen + 1 + number))
    files.write("latest", hint)
    assert served(host(mirrors=[url]), "a") == {"a": 3}
    writer.publish("b", {"v": 1})
    assert served(host(mirrors=[url]), "ab") == {"a": 3, "b": 1}


@pytest.mark.parametrize("purged", ["old ones", "old ones and the hint", "the next one"])
def test_purged_generations_mislead_no_reader_writer_or_prune(host, folder, push, purged):
    reader, writer = host(mirrors=[folder]), host(push_to=folder)
    push(a=1)
    writer.publish("b", {"v": 1})
    assert served(reader, "a") == {"a": 1}
    seen = len(generations(folder))
    for value in (2, 3, 4):
        push(a=value)
    for path in (
        generations(folder)[seen : seen + 1] if "next" in purged else generations(folder)[:-1]
    ):
        path.unlink()
    if "hint" in purged:
        (folder / "latest").unlink()
    assert served(reader, "a") == served(host(mirrors=[folder]), "a") == {"a": 4}
    writer.publish("c", {"v": 1})
    assert casstore.Mirror(folder).prune(grace="1h").freed_bytes == 0
    assert is_usable(host, folder, {"a": 4, "b": 1, "c": 1})


def test_prune_looks_past_a_gap_that_the_hint_does_not_reach(host, folder, push):
    push(a=1)
    hint, seen = (folder / "latest").read_bytes(), len(generations(folder))
    push(a=2)
    push(b=1)
    generations(folder)[seen].unlink()
    (folder / "latest").unlink()
    (folder / "latest").write_bytes(hint)
    casstore.Mirror(folder).prune(grace=0)
    assert is_usable(host, folder, {"a": 2, "b": 1})


@pytest.mark.parametrize("also", [[], ["casstore.json"]])
def test_a_mirror_without_any_generation_is_not_taken_for_an_empty_one(
    host, folder, push, also, caplog
):
    for n in range(12):
        push(**{f"r{n % 9}": n})
    requires = Index(str(folder)).head().requires
    for path in [*generations(folder), "latest", *also]:
        (folder / path).unlink()
    assert served(host(mirrors=[folder]), push.model) == {}
    assert "every generation is lost" in caplog.text
    assert not casstore.Mirror(folder).verify().ok
    (mine := host()).publish("b", {"v": 1})
    if not also:
        with pytest.raises(casstore.Corrupt, match="--repair"):
            mine.push(folder)
    report = casstore.Mirror(folder).verify(repair=True)
    assert (report.ok, report.broken_refs) == (False, [])
    assert Index(str(folder)).head().requires == requires
    assert is_usable(host, folder, set_aside(push.model, push.model))


# Other files


def test_a_damaged_format_file_does_not_stop_the_repair_of_the_index(host, folder, push):
    fill(push, 8)
    root(folder, "refs").unlink()
    (folder / "casstore.json").unlink()
    (folder / "casstore.json").touch()
    assert casstore.Mirror(folder).verify(repair=True).ok
    assert is_usable(host, folder, push.model)


def test_a_lost_file_that_no_ref_needs_is_reported_once(host, folder, push):
    push(a=1)
    index = Index(str(folder))
    record = index.existing(index.head(), id := push_id(host, 1))
    push(a=2)
    (folder / (record.frame.file if record.frame else blobs.file_name(id, record.token))).unlink()
    report = casstore.Mirror(folder).verify(repair=True)
    assert (report.ok, report.broken_refs) == (False, [])
    assert is_usable(host, folder, {"a": 2})


# Copies


def files(folder):
    return sorted(path.relative_to(folder) for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("order", ["rsync's", "any"])
def test_a_copy_serves_no_wrong_ref_at_any_moment_of_its_update(
    host, folder, push, tmp_path, order
):
    push(**{f"old{n}": n for n in range(12)}, moving=0)
    copy, old = shutil.copytree(folder, tmp_path / "copy"), {"old0": 0, "old11": 11}
    live = host(mirrors=[copy], durable=False)
    for n in range(1, 4):
        push(moving=-n, **{f"new{n}": 100 + n})
    arriving = [
        name for name in files(folder) if not (copy / name).exists() or name.name == "latest"
    ]
    if order == "any":
        random.Random(0).shuffle(arriving)
    for name in arriving:
        (copy / name).parent.mkdir(exist_ok=True)
        (copy / name).unlink(missing_ok=True)
        shutil.copy(folder / name, copy / name)
        for reader in (live, casstore.Store(live.root, mirrors=[copy])):
            found = served(reader, old)
            assert found == old if order == "rsync's" else found.items() <= old.items()
            with contextlib.suppress(casstore.Miss, casstore.Corrupt):  # its files are on their way
                assert reader.get("moving")["v"] in (0, -1, -2, -3)
    assert served(live, push.model) == push.model


def test_a_copy_that_took_the_objects_before_the_generations_serves_what_it_has(
    host, folder, push, tmp_path
):
    fill(push, 8)
    copy, before = shutil.copytree(folder, tmp_path / "copy"), dict(push.model)
    for n in range(5):
        push(r01=200 + n, **{f"new{n}": 300 + n})
    shutil.copytree(folder / generation.FOLDER, copy / generation.FOLDER, dirs_exist_ok=True)
    del before["r01"]
    assert served(host(mirrors=[copy]), push.model) == before
    report = casstore.Mirror(copy).verify(repair=True)
    assert sorted(report.broken_refs) == [*(f"new{n}" for n in range(5)), "r01"]


# The grace time


@pytest.mark.parametrize("how", ["overwritten", "removed"])
def test_a_condemned_artifact_is_unpickled_until_its_files_go(host, folder, push, how):
    push(a=1, b=5)
    reader, mirror = host(mirrors=[folder]), casstore.Mirror(folder)
    with reader.get("a") as artifact:
        reference = pickle.dumps(artifact)
    reader.gc()
    push(a=2 if how == "overwritten" else None)
    for value in (6, 7, 8):
        assert mirror.prune(grace="1h").condemned_bytes
        push(b=value)
    with pickle.loads(reference) as artifact:
        assert artifact["v"] == 1
    mirror.prune(grace=0)
    reader.gc()
    with pytest.raises(casstore.Miss):
        pickle.loads(reference)
