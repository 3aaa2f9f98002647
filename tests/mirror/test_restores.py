"""A mirror or a shared root is replaced while a `Store` that has used it lives on."""

import shutil

import pytest

import casstore
from casstore.mirror.backends import open_backend
from tests.kit import never


def restore(folder, backup):
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)


def make_anew(folder, backup):
    shutil.rmtree(folder)


def restore_and_move_on(folder, backup):
    """The restored mirror reaches the same generation as before, with other content."""
    restore(folder, backup)
    casstore.Store(folder.with_name("other"), push_to=folder).publish("other", {"v": 3})


@pytest.mark.parametrize("replace", [restore, make_anew, restore_and_move_on])
@pytest.mark.parametrize("role", ["root", "push_to"])
def test_a_publish_puts_back_what_the_replacement_lost(host, tmp_path, role, replace):
    folder = tmp_path / "m"
    store = casstore.Store(folder, shared=True) if role == "root" else host(push_to=folder)
    store.publish("kept", {"v": 1})
    shutil.copytree(folder, tmp_path / "backup")
    store.publish("lost", {"v": 2})
    replace(folder, tmp_path / "backup")

    store.publish("lost", {"v": 2})
    assert host(mirrors=[folder]).get_or_build("lost", None, never)["v"] == 2
    assert casstore.Mirror(folder).verify().ok
    assert casstore.Store(folder).shared


def test_a_reader_does_not_get_a_withdrawn_version(host, place):
    files = open_backend(place.write)
    writer, reader = host(push_to=place.write), host(mirrors=[place.read])
    listing = casstore.Mirror(place.read)
    writer.publish("a", {"v": "old"})
    backup = {each.name: b"".join(files.read(each.name)) for each in files.list("")}
    writer.publish("a", {"v": "withdrawn"}, overwrite=True)
    writer.publish("b", {"v": "withdrawn"})
    assert (reader.get("a")["v"], len(listing.refs())) == ("withdrawn", 2)

    for each in files.list(""):
        files.delete(each.name)
    for name, data in backup.items():
        files.write(name, data)
    assert (reader.get("a")["v"], len(listing.refs())) == ("old", 1)
    with pytest.raises(casstore.Miss):
        reader.get("b")


def test_a_restore_in_the_middle_of_a_push_makes_it_send_its_files_again(store, host, tmp_path):
    folder, restores = tmp_path / "m", []
    store.publish("a", {"v": 1})
    store.push(folder)
    shutil.copytree(folder, tmp_path / "backup")
    store.publish("b", {"v": 2})

    class Restorer:
        def begin(self, *_):
            restores.append(restores or restore(folder, tmp_path / "backup"))

        def advance(self, _):
            pass

    with casstore.reporting(Restorer()):
        store.push(folder)
    assert len(restores) == 2
    assert host(mirrors=[folder]).get("b")["v"] == 2


def test_a_store_that_was_restored_refuses_to_acknowledge(store, tmp_path):
    shutil.copytree(store.root, tmp_path / "backup")
    store.publish("lost", {"v": 1})
    restore(store.root, tmp_path / "backup")
    with pytest.raises(casstore.StorageError, match="open it again"):
        store.publish("lost", {"v": 1})


def test_a_hint_that_is_newer_than_the_other_files_is_a_loss_and_no_restore(host, tmp_path):
    folder = tmp_path / "m"
    store = casstore.Store(folder, shared=True)
    store.publish("a", {"v": 1})
    shutil.copytree(folder, tmp_path / "backup")
    store.publish("a", {"v": 2}, overwrite=True)
    for name in ("generations", "objects"):
        restore(folder / name, tmp_path / "backup" / name)
    with pytest.raises(casstore.Miss):
        host(mirrors=[folder]).get("a")

    assert store.verify(repair=True).broken_refs == ["a"]
    store.publish("a", {"v": 2})
    assert host(mirrors=[folder]).get("a")["v"] == 2
