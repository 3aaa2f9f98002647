"""No credential reaches a store, a mirror, a lock file or a log, and each stays in its key."""

import glob
import json
import os
import sys
from pathlib import Path

import pytest

import casstore
from casstore import Store
from casstore.cache import keys
from tests.kit import never

URL, OTHER = (f"postgresql://etl:{each}@db.invalid/sales" for each in ("hush1", "hush22"))
TOKEN = "hushZrT2vXk0LmWn5YbJd3"


@pytest.fixture
def team(tmp_path, monkeypatch, caplog):
    """A store that pushes and records. Nothing that it has written or logged may say `hush`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["train.py", TOKEN, URL])
    caplog.set_level("INFO")
    yield Store("store", push_to="team", record="run.lock")
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert [path for path in files if b"hush" in path.read_bytes()] == []
    assert "hush" not in "".join(each.getMessage() for each in caplog.get_records("call"))


@pytest.fixture
def in_clear(monkeypatch):
    """Call a function as a version that concealed nothing would."""

    def call(function, *args, **kwargs):
        with monkeypatch.context() as patch:
            patch.setattr("casstore.core.describe.concealed", lambda text: text)
            patch.setattr("casstore.core.describe._clean", set())
            patch.setattr("casstore.cache.keys._concealed", keys._concealed.__wrapped__)
            for module in ("cache.keys", "maps.calls"):
                patch.setattr(f"casstore.{module}.concealed_field", lambda _, text: text)
            return function(*args, **kwargs)

    return call


def test_a_calls_credentials_are_hashed_and_its_other_arguments_shown(team):
    @team.cached(version=TOKEN)
    def load(source, split, **options):
        return len(source)

    assert load(URL, "train", auth=("etl", "hush3")) == len(URL)
    assert load(OTHER, "train", auth=("etl", "hush3")) == len(OTHER)
    assert load.explain(URL, "train", auth=("etl", "hush3")).hit
    assert not load.explain(URL, "train", auth=("etl", "hush4")).hit
    why = str(load.explain(URL, "test", auth=("etl", "hush3")))
    assert "split: 'train' → 'test'" in why and "hush" not in why
    assert all(team.get(ref.name, ref.description).result for ref in team.refs())


def test_a_map_and_single_calls_share_items_that_are_credentials(team):
    @team.cached
    def size(source, headers):
        return len(source)

    headers = {"Authorization": "hush3"}
    size(URL, headers)
    results = size.map([URL, OTHER], {"headers": headers})
    assert (list(results), results.built) == ([len(URL), len(OTHER)], 1)
    assert size.explain(OTHER, headers).hit


@pytest.mark.parametrize("key", [TOKEN, "hush3", URL])
def test_a_key_that_is_tested_for_being_a_file_is_no_fact(team, key):
    @team.cached
    def load(account_key):
        return (
            any(Path(account_key).glob("*"))
            or Path(account_key).exists()
            or os.path.isfile(account_key)
        )

    assert load(key) is False


@pytest.mark.parametrize("key", [TOKEN, "hush3", "hush3//a", f"{TOKEN[:13]}/5Yb/Pw4Ne6Cu1Ra9Vx"])
def test_nor_is_a_path_or_a_pattern_that_is_made_from_one(team, monkeypatch, key):
    @team.cached(strict=True)
    def load():
        key = os.environ["DB_PASSWORD"]
        found = glob.glob(f"keys/{key}*") + glob.glob(f"keys/*/{key}")
        return bool(found) or os.path.exists(f"{key}.pem") or Path(key).resolve().exists()

    monkeypatch.setenv("DB_PASSWORD", key)
    os.makedirs("keys/old")
    assert not load() and load.explain().hit
    (path := Path("keys/old", key)).parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    assert not load.explain().hit


@pytest.mark.parametrize("options", [{}, {"batch_size": 2}])
def test_nor_is_a_maps_item_or_a_part_of_a_login(team, options):
    @team.cached
    def load(password, auth):
        found = list(map(os.path.exists, [*(password if options else [password]), *auth]))
        return found[:-2] if options else found[0]

    passwords = [f"hush{number}" for number in range(5)]
    assert not any(load.map(passwords, {"auth": ("etl", "hush7")}, **options))


def test_a_file_of_credentials_that_appears_is_still_seen(team):
    @team.cached
    def load(credentials):
        return os.path.exists(credentials)

    assert not load("keys.json")
    Path("keys.json").touch()
    assert load("keys.json")


def test_a_description_and_a_command_keep_no_credential(team):
    for source in (URL, OTHER):
        team.get_or_build("rows", {"source": source}, lambda source=source: {"n": len(source)})
    assert team.get("rows", {"source": OTHER})["n"] == len(OTHER)
    command = ["sh", "-c", 'echo ${#1} > "$CASSTORE_OUT/n"', TOKEN]
    assert [int(team.run("n", [*command, each])["n"]) for each in (URL, OTHER)] == [39, 40]


def test_a_ref_under_the_key_in_clear_is_used_and_no_such_ref_is_written(store, in_clear):
    described = {"source": URL}
    old = in_clear(store.publish, "rows", {"n": 1}, described)
    assert old.key != casstore.describe(described).key
    assert store.get("rows", described) == store.get_or_build("rows", described, never) == old
    assert store.explain("rows", described).hit
    assert store.publish("rows", {"n": 1}, described).key == old.key
    with pytest.raises(casstore.Conflict):
        store.publish("rows", {"n": 2}, described)
    store.pin("rows", described)
    assert [(ref.key, ref.pinned) for ref in store.refs()] == [(old.key, True)]

    new = store.publish("rows", {"n": 2}, described, expect=old)
    assert "hush" not in json.dumps(new.description, default=repr)
    assert store.get("rows", described) == new
    store.remove("rows", described)
    assert store.refs() == []


def test_a_lock_file_serves_calls_and_maps_under_keys_in_clear(tmp_path, in_clear):
    def size(source, auth=("etl", "hush3")):
        return len(source)

    lock = tmp_path / "run.lock"
    before = Store(tmp_path / "store", record=lock)
    in_clear(before.cached(size), URL)
    in_clear(before.cached(size).map, [OTHER, URL + "?a"])
    in_clear(before.get_or_build, "rows", {"source": URL}, lambda: {"n": 1})
    store = Store(before.root, lock=lock)
    assert store.cached(size)(URL) == 39
    assert list(store.cached(size).map([OTHER, URL + "?a"])) == [40, 41]
    for each in (store, Store(before.root, no_build=True)):
        assert each.get("rows", {"source": URL})["n"] == 1
    assert "hush" not in str(before.cached(size).explain("other"))


def test_a_failed_item_is_not_shown_if_it_is_a_credential(store):
    with pytest.raises(casstore.ItemsFailed) as raised:
        store.cached("fails")(lambda source: 1 / 0).map(["a.txt", URL])
    assert "item 0 ('a.txt')" in str(raised.value) and "hush" not in str(raised.value)


def test_a_push_hashes_the_credentials_that_a_store_has_in_clear(tmp_path, in_clear):
    def size(source, path):
        return len(source + Path(path).read_text())

    (path := tmp_path / "text").write_text("abc")
    old, mirror = Store(tmp_path / "store"), tmp_path / "team"
    in_clear(old.publish, "rows", {"n": 1}, {"source": URL})
    in_clear(old.cached(size), URL, path)
    in_clear(old.cached(size).map, [OTHER], {"path": path})
    old.push(mirror)
    assert not any(b"hush" in each.read_bytes() for each in mirror.rglob("*") if each.is_file())
    new = Store(tmp_path / "new", mirrors=mirror, no_build=True)
    assert new.get("rows", {"source": URL})["n"] == 1
    assert new.cached(size)(URL, path) == 42


def test_a_mirror_finds_and_removes_a_ref_under_the_key_in_clear(tmp_path, in_clear):
    store, mirror = Store(tmp_path / "s", push_to=tmp_path / "m"), casstore.Mirror(tmp_path / "m")
    old = in_clear(store.publish, "rows", {"n": 1}, {"source": URL})
    assert [ref.id for ref in mirror.history("rows", {"source": URL})] == [old.id]
    mirror.remove("rows", {"source": URL})
    assert mirror.refs() == []
