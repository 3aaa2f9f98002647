"""Any argument of the wrong type gets a casstore error, or else is put to a sensible use."""

import inspect
import os
import shutil

import pytest

import casstore

ODD = [None, 5, -1.5, True, b"\xff", "", "\0", [5], {"a": {1}}, object(), print]


def calls(store, folder):
    """Yield each public function with arguments that work. Each call leaves the ref `a` alone."""
    artifact, mirror = store.get("a"), casstore.Mirror(folder / "m")
    yield casstore.Store, {"root": store.root}
    yield casstore.Mirror, {"url": folder / "m"}
    yield casstore.File, {"path": "text"}
    yield casstore.Description, {"text": "1"}
    yield casstore.describe, {"value": 1}
    yield casstore.differences, {"old": 1, "new": 2}
    yield casstore.register_codec, {"codec": None}
    for method in (store.get, store.history, store.explain, store.pin, store.unpin):
        yield method, {"name": "a"}
    for method in (store.remove, store.rollback, mirror.remove):
        yield method, {"name": "absent"}
    for method in (store.refs, store.gc, store.verify, store.usage, store.cached):
        yield method, {}
    for method in (mirror.refs, mirror.upload, mirror.prune, mirror.verify):
        yield method, {}
    for method in (store.push, store.pull):
        yield method, {"mirror": folder / "m"}
    for method in (artifact.path, artifact.open, artifact.__getitem__):
        yield method, {"member": "v"}
    for method in (artifact.checkout, artifact.view):
        yield method, {"folder": "copy"}
    yield artifact.locate, {"entries": []}
    yield store.refs_named, {"text": "a"}
    yield store.artifact, {"id": artifact.id}
    yield store.publish, {"name": "b", "members": {}}
    yield store.ingest, {"name": "c", "source": "text", "timeout": 0}
    yield store.get_or_build, {"name": "d", "description": 1, "build": lambda *_: {}}
    yield store.run, {"name": "e", "command": ["true"]}
    with store.transaction() as transaction:
        yield transaction.publish, {"name": "f", "members": {}, "overwrite": True}
    with store.stage() as stage:
        yield stage.array, {"member": "x", "shape": 1, "dtype": "u1"}
        yield stage.open, {"member": "y"}
        yield stage.add, {"member": "z", "value": 1}
        yield stage.publish, {"name": "g"}
    with mirror.upload() as upload:
        yield upload.add, {"value": 1}
        yield upload.publish, {"name": "h", "receipts": {}}


def use(result):
    """Some calls return something that looks at its arguments only when it is used."""
    if isinstance(result, casstore.Description):
        result.address("a"), result.value
    elif inspect.isfunction(result) and result.__name__ == "<lambda>":
        result(lambda: 1)
    elif hasattr(result, "read"):
        result.close()


def test_no_argument_of_any_call_gives_a_foreign_error(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CASSTORE_DIR", "default")
    (tmp_path / "text").touch()
    store.publish("a", {"v": 1})
    store.push("m")
    foreign, refused = [], 0
    for function, good in calls(store, tmp_path):
        for name in inspect.signature(function).parameters:
            for odd in ODD:
                try:
                    use(function(**good | {name: odd}))
                except casstore.Error:
                    refused += 1
                except Exception as error:
                    foreign.append(f"{function.__qualname__}({name}={odd!r}): {error!r}")
                shutil.rmtree("copy", ignore_errors=True)
                shutil.rmtree(os.fsdecode(b"\xff"), ignore_errors=True)
    assert not foreign, "\n".join(foreign)
    assert refused > 500
    assert store.get("a")["v"] == 1


@pytest.mark.parametrize("shared", [False, True])
def test_maintaining_a_deleted_store_says_that_it_was_deleted(tmp_path, shared):
    store = casstore.Store(tmp_path / "store", shared=shared)
    shutil.rmtree(store.root)
    for call in (store.gc, store.verify, lambda: store.verify(repair=True)):
        with pytest.raises(casstore.StorageError, match="moved or deleted"):
            call()
    assert not store.root.exists()


def test_a_path_that_the_locale_cannot_encode_is_refused(store):
    for call in (casstore.Store, store.push, store.publish("a", {}).checkout):
        with pytest.raises(casstore.InvalidInput, match="cannot be a file name in UTF-8"):
            call("\ud800")


def _in_a_transaction(store, *arguments):
    with store.transaction() as transaction:
        transaction.publish(*arguments)


@pytest.mark.parametrize(
    ("name", "description"),
    [(f"a/.{kind}/{'0' * 32}", None) for kind in ("facts", "items", "pins", "noted")]
    + [("a", {"@depends": {}, "@traced": 1}), ("a", {"@depends": 1, "@code": {"$code": "x"}})],
)
def test_a_ref_that_would_pass_for_one_of_casstores_own_is_refused(store, name, description):
    for write in (
        lambda: store.publish(name, {"x": b""}, description),
        lambda: store.get_or_build(name, description, pytest.fail),
        lambda: store.ingest(name, __file__, description),
        lambda: store.stage().publish(name, description),
        lambda: _in_a_transaction(store, name, {"x": b""}, description),
    ):
        with pytest.raises(casstore.InvalidInput, match=r"hidden refs|is reserved"):
            write()


def test_control_characters_in_a_description_are_escaped_in_every_report(store):
    forged = "k\x1b[31m\nforged\u202e"
    store.publish("x", {"a": b"1"}, {forged: 1, "inner": casstore.Record(forged, {})})
    why = store.explain("x", {"other": 1})
    shown = [str(why), why.reason, *casstore.differences({forged: 1}, {forged: 2})]
    assert all(each.isprintable() and r"k\x1b[31m\nforged" in each for each in shown)
