"""With `trust`, only what an allowed key has signed is a hit."""

import os
import pickle
import subprocess
import time

import numpy as np
import pytest

import casstore
from casstore.local.reftable import rows
from casstore.mirror.index import Edit, Index
from casstore.mirror.index.ref_record import ref_key
from casstore.model.refs import Address
from tests.kit import eventually, flip, never, objects
from tests.teams.conftest import make_key


def ssh_keygen_accepts(signature, allowed, folder, *more):
    (folder / "signature").write_text(signature.text)
    options = ["-n", "casstore", "-f", allowed, "-I", "alice@team", "-s", folder / "signature"]
    done = subprocess.run(
        ["ssh-keygen", "-Y", "verify", *options, *more],
        input=signature.message.encode(),
        capture_output=True,
    )
    return done.returncode == 0


@pytest.mark.parametrize(
    "kind", ["ed25519", "ecdsa", "ecdsa -b 384", "ecdsa -b 521", "rsa -b 2048"]
)
@pytest.mark.parametrize("half", ["", ".pub"], ids=["by casstore", "by ssh-keygen"])
def test_ssh_keygen_agrees(host, tmp_path, kind, half):
    key, allowed = make_key(tmp_path / "key", *kind.split()), tmp_path / "allowed"
    allowed.write_text(f"alice@team {key.public}\n")
    host(push_to=tmp_path / "m", sign_with=f"{key.path}{half}").publish("é a", {"v": 1})
    signature = host(mirrors=[tmp_path / "m"], trust=allowed).get("é a").signature
    listed = subprocess.run(["ssh-keygen", "-lf", key.path], capture_output=True, text=True)
    assert (signature.signer, signature.fingerprint) == ("alice@team", listed.stdout.split()[1])
    assert ssh_keygen_accepts(signature, allowed, tmp_path)


def test_a_key_with_a_passphrase_signs_through_the_agent(
    host, allowed, alice, tmp_path, monkeypatch
):
    monkeypatch.setenv("SSH_AUTH_SOCK", socket := f"/tmp/casstore-agent-{os.getpid()}")
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            eventually(lambda: os.path.exists(socket))
            subprocess.run(["ssh-add", "-q", alice.path], check=True)
            locking = ["ssh-keygen", "-qp", "-a", "1", "-N", "passphrase", "-f", alice.path]
            subprocess.run(locking, check=True, capture_output=True)
            with pytest.raises(casstore.InvalidInput, match=r"ssh-add.*alice\.pub"):
                host(sign_with=alice.path).get_or_build("a", {}, never)
            host(push_to=tmp_path / "m", sign_with=f"{alice.path}.pub").publish("a", {"v": 1})
        finally:
            agent.terminate()
    assert host(mirrors=[tmp_path / "m"], trust=allowed).get("a")["v"] == 1
    with pytest.raises(casstore.InvalidInput, match="cannot sign"):
        host(sign_with=f"{alice.path}.pub").publish("a", {})


LINES = {
    "alice@team {key} a comment": True,
    '"alice@team,other" namespaces="git,cass*" {key}': True,
    'alice@team namespaces="git" {key}': False,
    'alice@team namespaces="*,!casstore" {key}': False,
    'alice@team valid-after="20200101",valid-before="29990101Z" {key}': True,
    'alice@team valid-before="202001011200" {key}': False,
    'alice@team valid-after="29990101" {key}': False,
    "alice@team cert-authority {key}": False,
    "# alice@team {key}": False,
}


@pytest.mark.parametrize("line", LINES)
def test_allowed_signers_is_read_as_ssh_keygen_reads_it(host, alice, allowed, tmp_path, line):
    signed = host(push_to=tmp_path / "m", sign_with=alice.path).publish("a", {})
    reader = host(mirrors=[tmp_path / "m"], trust=allowed)
    assert reader.explain("a").hit
    allowed.write_text(f"\n{line.format(key=alice.public)}\n")
    assert reader.explain("a").hit == ssh_keygen_accepts(signed.signature, allowed, tmp_path)
    assert reader.explain("a").hit == LINES[line]


@pytest.mark.parametrize(
    "line", ["{key}", "bob ssh-ed25519", "bob typo {key}", 'bob valid-after="x" {key}', "b\xf6b"]
)
def test_a_malformed_line_is_named_and_costs_only_itself(
    host, alice, allowed, tmp_path, warnings, line
):
    host(push_to=tmp_path / "m", sign_with=alice.path).publish("a", {})
    reader = host(mirrors=[tmp_path / "m"], trust=allowed)
    bad = f"# the team\n{line.format(key=alice.public)}\n"
    allowed.write_text(bad, encoding="latin-1")
    assert not reader.explain("a").hit
    assert [each for each in warnings() if each.startswith(f"line 2 of {allowed} is ignored")]
    allowed.write_text(f"{bad}alice@team {alice.public}\n", encoding="latin-1")
    assert reader.get("a").signature.signer == "alice@team"


@pytest.mark.parametrize(
    ("option", "seconds", "counts"),
    [("before", 0, True), ("before", -1, False), ("after", 0, True), ("after", 1, False)],
)
def test_a_keys_validity_is_judged_at_the_time_of_signing(
    host, alice, allowed, tmp_path, monkeypatch, option, seconds, counts
):
    def stamp(at):
        return time.strftime("%Y%m%d%H%M%SZ", time.gmtime(at))

    now = time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() - 86400)
        host(push_to=tmp_path / "m", sign_with=alice.path).publish("a", {})
    signature = host(mirrors=[tmp_path / "m"]).get("a").signature  # the store's own is a later one
    assert signature.time < now() - 80000
    limit = stamp(signature.time + seconds)
    allowed.write_text(f'alice@team valid-{option}="{limit}" {alice.public}\n')
    assert host(mirrors=[tmp_path / "m"], trust=allowed).explain("a").hit == counts
    at_signing = f"-Overify-time={stamp(signature.time)}"
    assert ssh_keygen_accepts(signature, allowed, tmp_path, at_signing) == counts


def rewrite(url, name, change):
    """Set a ref's record as anyone who can write to the mirror could."""
    index = Index(url)
    record = change(lambda name: index.ref(index.head(), Address(name)))
    index.commit(lambda _: Edit({ref_key(Address(name)): record}))


def with_fields(record, **fields):
    return record.with_attestation(record.attestation._replace(**fields))


TAMPERING = {
    "is not signed": lambda of: with_fields(of("a"), signature=""),
    "altered": lambda of: of("b")._replace(more=of("a").more),
    "moved from another name": lambda of: of("b"),
    "does not match": lambda of: with_fields(of("a"), provenance='{"user":"someone else"}'),
    "signature does not": lambda of: with_fields(of("a"), signed=time.time()),
    "its signature": lambda of: with_fields(of("a"), signature=of("a").attestation.signature[:99]),
}


@pytest.mark.parametrize("why", TAMPERING)
def test_a_ref_that_was_tampered_with_is_a_miss_that_says_why(host, url, alice, allowed, why):
    signer = host(push_to=url, sign_with=alice.path)
    for name in "ab":
        signer.publish(name, {"v": name})
    rewrite(url, "a", TAMPERING[why])
    reader = host(mirrors=[url], trust=allowed)
    for attempt in (lambda: reader.get("a"), lambda: reader.pull(url)):
        with pytest.raises(casstore.Miss, match=f"a is not trusted: .*{why}") as miss:
            attempt()
        assert type(pickle.loads(pickle.dumps(miss.value))) is casstore.Miss
    assert why in reader.explain("a").reason
    assert (reader.refs(), reader.get("b")["v"]) == ([], "b")
    assert host(mirrors=[url]).get("a")["v"] in "ab"


def test_a_strangers_ref_is_replaced_by_a_signers_build(host, url, alice, mallory, allowed):
    host(push_to=url, sign_with=mallory.path).publish("a", {"v": "poison"}, {})
    reader = host(mirrors=[url], trust=allowed)
    with pytest.raises(casstore.Miss, match=r"signed by SHA256:.*does not allow"):
        reader.get("a", {})
    builder = host(push_to=url, sign_with=alice.path, trust=allowed)
    assert builder.get_or_build("a", {}, lambda: {"v": "good"})["v"] == "good"
    assert reader.get("a", {})["v"] == "good"


def test_an_older_signed_version_is_refused_by_a_reader_that_saw_a_newer(
    host, url, alice, allowed, tmp_path
):
    signer, index = host(push_to=url, sign_with=alice.path), Index(url)
    signer.publish("a", {"v": 1})
    old = index.ref(index.head(), Address("a"))
    reader = host(mirrors=[url], trust=allowed, record=tmp_path / "run.lock")
    assert reader.get("a")["v"] == 1
    signer.publish("a", {"v": 2}, overwrite=True)
    reader = casstore.Store(reader.root, mirrors=[url], trust=allowed)
    assert reader.get("a")["v"] == 2
    rewrite(url, "a", lambda _: old)
    reader.gc()
    with pytest.raises(casstore.Miss, match="is older than"):
        reader.get("a")
    locked = casstore.Store(reader.root, mirrors=[url], trust=allowed, lock=tmp_path / "run.lock")
    assert locked.get("a")["v"] == host(mirrors=[url], trust=allowed).get("a")["v"] == 1

    signer.push(url, overwrite=True)
    signer.rollback("a")
    signer.push(url, overwrite=True)
    assert reader.get("a")["v"] == 1


def test_a_slow_clock_does_not_make_a_new_version_look_old(
    host, alice, allowed, tmp_path, monkeypatch
):
    signer = host(push_to=tmp_path / "m", sign_with=alice.path)
    reader = host(mirrors=[tmp_path / "m"], trust=allowed)
    for n, now in enumerate([time.time(), time.time() - 600]):
        monkeypatch.setattr(time, "time", lambda now=now: now)
        signer.publish("a", {"v": n}, overwrite=True)
        assert reader.get("a")["v"] == n


@pytest.mark.parametrize("place", ["mirror", "live store", "shared root"])
def test_altered_bytes_in_a_folder_are_a_miss(host, alice, allowed, tmp_path, place):
    folder = tmp_path / "m"
    writer = casstore.Store(folder, shared=place != "live store", sign_with=alice.path)
    writer.publish("a", {"v": np.arange(1000)})
    flip(max((path for path in objects(folder)), key=os.path.getsize))
    reader = host(mirrors=[folder], trust=allowed)
    with pytest.raises(casstore.Miss, match="damaged"):
        (casstore.Store(folder, trust=allowed) if place == "shared root" else reader).get("a")


def test_a_mapped_array_cannot_be_changed_by_a_writer_of_the_mirror(host, alice, allowed, tmp_path):
    host(push_to=tmp_path / "m", sign_with=alice.path).publish("a", {"v": np.arange(1000)})
    array = host(mirrors=[tmp_path / "m"], trust=allowed).get("a")["v"]
    flip(max(objects(tmp_path / "m"), key=os.path.getsize))
    assert array[-1] == 999


def test_a_forged_list_of_chunks_is_not_believed(host, alice, allowed, tmp_path, monkeypatch):
    from tests.mirror.test_hostile_chunks import CHUNKS, DATA, SPANS, forge

    monkeypatch.setattr("casstore.mirror.repository._CHECKED_AT_ONCE", 0)
    swapped = [CHUNKS[1]._replace(start=0), CHUNKS[0]._replace(start=100_000), *CHUNKS[2:]]
    mirror = forge(tmp_path / "m", chunks=swapped, spans=[SPANS[1], SPANS[0], *SPANS[2:]])
    host(push_to=mirror.url, sign_with=alice.path).publish("b", {"v": DATA})
    with pytest.raises(casstore.Corrupt, match="another object"):
        host(mirrors=[mirror.url], trust=allowed).get("b").stream("v").read(1)


def square(n):
    return n * n + len(os.environ.get("NO_SUCH_VARIABLE", ""))


def test_cached_calls_and_maps_are_signed_and_checked(host, url, alice, mallory, allowed, warnings):
    for key, items in ((alice, [1, 2]), (mallory, [3])):
        function = host(push_to=url, sign_with=key.path).cached(square)
        function.map(items), function(items[0] + 10)
    reader = host(mirrors=[url], trust=allowed, no_build=True).cached(square)
    assert (list(reader.map([2, 1])), reader(1), reader(11)) == ([4, 1], 1, 121)
    with pytest.raises(casstore.Miss, match="not trusted"):
        reader(13)
    with pytest.raises(casstore.Miss):
        reader.map([3])
    assert "not trusted" in warnings()[0]


def test_a_push_signs_what_is_unsigned_and_passes_on_other_signatures(
    store, host, alice, mallory, allowed, tmp_path
):
    store.publish("a", {"v": 1})
    store.push(tmp_path / "m")
    assert casstore.Store(store.root, sign_with=alice.path).push(tmp_path / "m").refs == 1
    assert casstore.Store(store.root, sign_with=alice.path).push(tmp_path / "m").refs == 0
    (relay := host(trust=allowed, sign_with=mallory.path)).pull(tmp_path / "m")
    relay.push(tmp_path / "second")
    assert host(mirrors=[tmp_path / "second"], trust=allowed).get("a").signature.signer


def test_uploads_and_shared_roots_sign_by_the_settings(host, alice, allowed, tmp_path, monkeypatch):
    (tmp_path / "config.toml").write_text('sign_with = "alice"\ntrust = "allowed_signers"')
    monkeypatch.setenv("CASSTORE_CONFIG", str(tmp_path / "config.toml"))
    shared = casstore.Store(tmp_path / "m", shared=True)
    upload = pickle.loads(pickle.dumps(casstore.Mirror(shared.root).upload()))
    upload.publish("a", {"v": upload.add(1)})
    shared.publish("a", {"v": 2}, overwrite=True)
    assert shared.rollback("a")["v"] == shared.get("a")["v"] == 1
    casstore.Store(shared.root, sign_with="", trust="").publish("a", {"v": 3}, overwrite=True)
    shared.publish("a", {"v": 4})
    with pytest.raises(casstore.Miss, match="before a is not trusted"):
        shared.rollback("a")


def test_a_live_stores_row_that_was_moved_to_another_name_is_a_miss(host, alice, allowed):
    live = host(sign_with=alice.path)
    for name in "ab":
        live.publish(name, {"v": name})
    local = live._resolver.workspace()
    a, b = (rows.REF + rows.slot(*Address(name).identity) for name in "ab")
    with local.table.writing(5, local.modes, durable=False) as txn:
        txn.edits[a] = txn.get(b)
    with pytest.raises(casstore.Miss, match="moved from another name"):
        host(mirrors=[live.root], trust=allowed).get("a")


def test_the_start_of_an_id_finds_nothing_in_a_mirror(host, allowed, tmp_path):
    """The command line would take a missing name such as `2026` for one."""
    id = host(push_to=tmp_path / "m").publish("unsigned", {"v": "poison"}).id
    reader = host(mirrors=[tmp_path / "m"], trust=allowed)
    with pytest.raises(casstore.Miss, match="needs all 64 digits"):
        reader.artifact(id[:4])
    assert reader.artifact(id).id == id


@pytest.mark.parametrize("keep", ["pull", "pin"])
def test_a_lock_file_brings_no_forged_provenance_home(host, alice, allowed, tmp_path, keep):
    url, lock = str(tmp_path / "m"), tmp_path / "run.lock"
    signer = host(push_to=url, sign_with=alice.path, record=lock)
    for name in "ab":
        signer.publish(name, {"v": name}), signer.get(name)
    forged = '{"user":"someone else"}'
    rewrite(url, "a", lambda of: with_fields(of("a"), provenance=forged, signature=""))
    reader = host(mirrors=[url], trust=allowed, lock=lock)
    reader.pull(url, lock=lock) if keep == "pull" else reader.pin(lock=lock)
    assert (reader.get("a")["v"], reader.get("a").provenance) == ("a", None)
    assert (reader.get("b").provenance.how, reader.get("b").signature.signer) == (
        "publish",
        "alice@team",
    )


@pytest.mark.parametrize("trusting", [True, False])
def test_a_signer_does_not_follow_a_forged_time(host, alice, allowed, tmp_path, trusting):
    url, ahead = str(tmp_path / "m"), time.time() + 80_000
    signer = host(push_to=url, sign_with=alice.path, trust=allowed if trusting else None)
    signer.publish("a", {"v": 1})
    rewrite(url, "a", lambda of: with_fields(of("a"), signed=ahead))
    signer.publish("a", {"v": 2}, overwrite=True)
    assert host(mirrors=[url], trust=allowed).get("a").signature.time < ahead


def test_a_pinned_item_is_still_trusted_on_a_shared_root(alice, allowed, tmp_path):
    options = {"shared": True, "sign_with": alice.path, "trust": allowed}
    function = (shared := casstore.Store(tmp_path / "m", **options)).cached(square)
    function.map([1, 2])
    shared.pin("square", function.describe(2))
    shared.gc(max_size=0, keep_history=0)
    assert casstore.Store(shared.root, no_build=True, **options).cached(square)(2) == 4


def test_a_mapped_array_cannot_be_changed_by_the_owner_of_a_live_store(host, alice, allowed):
    (live := host(sign_with=alice.path)).publish("a", {"v": np.arange(100_000)})
    artifact = (reader := host(mirrors=[live.root], trust=allowed)).get("a")
    flip(max(objects(live.root), key=os.path.getsize))
    reader.gc()
    assert np.array_equal(artifact["v"], np.arange(100_000))
    assert (artifact.signature.signer, reader.refs()) == ("alice@team", [])
