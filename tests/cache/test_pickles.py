"""What no codec takes is pickled, and only a result that is vouched for is ever unpickled."""

import io
import json
import os
import pickle
import shutil
import threading
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from PIL import Image

import casstore
from casstore import InvalidInput, Secret, Store, Unsupported
from casstore.formats import results
from tests.kit import Tally, everything_in, python

pytestmark = pytest.mark.usefixtures("here")

BUILDS = Tally()


@pytest.fixture(autouse=True)
def _afresh():
    BUILDS.clear()


class Model:
    def __init__(self, size):
        self.weights = np.arange(float(size))


def fit(size):
    BUILDS.append(size)
    return Model(size)


@pytest.mark.parametrize("size", [3, 100_000, 3_000_000])
def test_an_object_comes_back_and_each_caller_may_change_its_own(store, size):
    cached = store.cached(strict=True)(fit)
    for _ in range(3):
        model = cached(size)
        assert type(model) is Model and model.weights[-1] == size - 1
        model.weights += 1
    assert [size] == BUILDS and store.verify().ok


def test_only_the_part_that_no_codec_takes_is_pickled(store):
    frame = pd.DataFrame({"v": [1.0, 2.0]})
    cached = store.cached("f")(lambda: {"frame": frame, "model": Model(2), "rate": 0.5})
    cached()
    artifact = store.get("f", cached.describe())
    assert artifact["frame"].equals(frame) and artifact["rate"] == 0.5
    with pytest.raises(Unsupported, match="call its function"):
        artifact.result  # noqa: B018
    assert list(cached()) == ["frame", "model", "rate"]


def test_parts_share_what_they_shared_and_a_cycle_is_kept(store):
    def make():
        (first := Model(1)).other = second = Model(2)
        return first, [second]

    def cycle():
        (items := [1]).append(items)
        return items

    for _ in range(2):
        first, [second] = store.cached(make)()
        assert first.other is second and (items := store.cached(cycle)())[1] is items


def test_what_draws_from_the_global_generator_still_does(store):
    cached, drawn = store.cached("f", strict=True)(lambda: scipy.stats.norm(0, 2)), set()
    mean = store.cached("mean", strict=True)(lambda prior: prior.mean())
    for prior in (scipy.stats.norm(0, 2), cached(), cached()):
        np.random.seed(0)
        drawn.add((prior.rvs(), mean(prior)))
    np.random.seed()
    assert len(drawn) == 1


def test_a_maps_items_are_pickled_and_its_results_can_be_sent(store):
    sizes = [1, 100_000]
    store.cached(fit).map(sizes, workers=2)
    found = store.cached(fit).map(sizes)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        sent = [pool.submit(list, each).result() for each in (found, found[:])]
    assert found.built == 0 and store.cached(fit)(1).weights.size == 1 and not BUILDS
    assert [[each.weights.size for each in it] for it in (found, *sent)] == [sizes] * 3


def test_a_generators_items_are_pickled_as_they_were_yielded(store):
    @store.cached(strict=True)
    def models():
        model = fit(1000)
        for _ in range(2):
            model.weights += 1
            yield model

    list(models())
    assert [each.weights[0] for each in models()] == [1, 2] and BUILDS == [1000]


def test_a_lock_file_vouches_and_a_check_passes(store, tmp_path, monkeypatch):
    Store(store.root, record="lock", push_to="team").cached(fit)(2)
    assert Store(store.root, check=True).cached(fit)(2).weights.size == 2
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "bob"))
    assert Store("bob", mirrors="team", lock="lock").cached(fit)(2).weights.size == 2
    assert BUILDS == [2, 2]


def test_a_class_that_only_the_pickle_names_is_a_dependency(store):
    job = "import casstore, sys, pickle\n"
    job += "@casstore.Store(sys.argv[1]).cached\n"
    job += "def f(): print('BUILT'); return sys.modules['shapes'].DEFAULT.__class__()\n"
    Path("job.py").write_text(job + "import shapes\nprint(type(f()).__mro__[1].__name__)")
    printed = []
    for base in ("int", "int", "float"):
        Path("shapes.py").write_text(f"class Box({base}): pass\nDEFAULT = Box()")
        run = "import runpy, sys; sys.dont_write_bytecode = True; sys.path.insert(0, '.');"
        printed.append(python(run + "runpy.run_path('job.py', run_name='__main__')", store.root))
    assert printed == ["BUILT\nint", "int", "BUILT\nfloat"]


class Brittle:
    def __reduce__(self):
        return int, ("no number",)


def animation():
    first, second = (Image.new("L", (2, 2), shade) for shade in (0, 9))
    first.save(file := io.BytesIO(), "GIF", save_all=True, append_images=[second])
    return Image.open(file)


UNSTORABLE = {
    "does not pickle": lambda: [threading.Lock()],
    "does not load": lambda: [Brittle()],
    "has frames": lambda: [animation()],
    "a sentinel": lambda: [object()],
    "writes to a file": lambda: [np.memmap("data", mode="w+", shape=9)],
    "holds a Secret": lambda: [Secret("hush")],
}


@pytest.mark.parametrize("why", UNSTORABLE)
def test_what_cannot_be_stored_is_returned_with_one_warning(store, warnings, why):
    cached = store.cached("f")(make := UNSTORABLE[why])
    assert [type(cached()[0]) for _ in range(2)] == [type(make()[0])] * 2
    [message] = [each for each in warnings() if "its result is not cached" in each]
    assert why in message
    assert not store.refs() and b"hush" not in everything_in(store.root)
    with pytest.raises(InvalidInput, match=why):
        store.cached("f", strict=True)(make)()


def test_a_generator_goes_on_past_an_item_that_cannot_be_stored(store, warnings):
    @store.cached
    def items():
        yield from (1, threading.Lock(), 3)

    assert list(items())[::2] == [1, 3] and not store.refs()
    assert "does not pickle" in warnings()[0]


def test_an_outer_call_depends_on_what_an_unstored_one_read(store):
    inner = store.cached("inner")(lambda: (Path("data").read_text(), threading.Lock()))
    outer = store.cached("outer")(lambda: inner()[0])
    for text in "ab":
        Path("data").write_text(text)
        assert outer() == text


def test_without_pickle_none_is_written_or_loaded(store):
    store.cached(fit)(1)
    careful = Store(store.root, pickle=False).cached(fit)
    assert "pickle=False" in str(careful.explain(1))
    with pytest.raises(InvalidInput, match="is a Model") as refusal:
        careful(1)
    assert type(refusal.value.result) is Model


def test_the_default_store_is_opened_at_the_first_call(tmp_path, monkeypatch):
    bare, named = casstore.cached(fit), casstore.cached("other", version=2)(fit)
    monkeypatch.setenv("CASSTORE_DIR", str(root := tmp_path / "chosen"))
    assert not root.exists()
    assert [bare(1).weights.size, bare(1).weights.size, named.map([2])[0].weights.size] == [1, 1, 2]
    assert {each.name for each in Store().refs()} == {"fit", "other"} and BUILDS == [1, 2]
    assert pickle.loads(pickle.dumps(bare)).explain(1).hit


# Forgeries


class Trap:
    """Loading it leaves a folder, once the folder `armed` exists."""

    def __init__(self, size):
        self.padding = np.zeros(size)

    def __reduce__(self):
        return spring, (self.padding,)


def spring(_):
    if os.path.exists("armed"):
        os.mkdir("sprung")


def forge_the_object(place, honest, size):
    """Keep its name, size and time."""
    [path] = [each for each in place.rglob(f"*{honest.id[4:]}*") if each.is_file()]
    stream = f"c{__name__}\nspring\n(NtR.".encode()
    data, status = bytearray(path.read_bytes()), path.stat()
    *_, (_, start, length, _) = json.loads(data[honest.attributes["index"] :])["leaves"]
    assert len(stream) <= length and pickle.loads(stream) is None
    data[start : start + len(stream)] = stream
    path.chmod(0o644)
    path.write_bytes(data)
    path.chmod(status.st_mode)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def forge_the_ref(forger, ref, *, keeps_the_facts):
    from casstore.core.content import content_of
    from casstore.core.provenance.recorder import ProvenanceRecorder
    from casstore.core.publisher import Publisher
    from casstore.model.decoding import text_of

    split, fields = results.split(Trap(0), {}, may_pickle=True), json.loads(ref.text)
    if not keeps_the_facts:
        fields["@traced"]["answers"]["pickle .pickled"] = f"#{min(split.originals)}"
        forger.remove(ref.name, casstore.Description(ref.text))
    content = content_of(split.members, None, lambda _: False, split.tree)
    with Publisher(forger._resolver, ProvenanceRecorder()) as publisher:
        description = casstore.Description(text_of(fields))
        publisher.publish(ref.name, description, content, overwrite=True).close()


@pytest.mark.parametrize("place", ["mirror", "shared root", "store of two users"])
@pytest.mark.parametrize("forged", ["ref", "manifest", "object", "large object"])
def test_nothing_of_a_forgery_runs(tmp_path, place, forged):
    size = 3_000_000 if forged == "large object" else 100
    (team := tmp_path / "team").mkdir()
    team.chmod(0o2775)
    common = Store(team, shared=place != "store of two users")
    common.cached(fit)(size)
    [ref] = common.refs("fit")
    if "object" in forged:
        forge_the_object(team, common.artifact(ref.id).manifest.entries[".pickled"], size)
    else:
        forge_the_ref(common, ref, keeps_the_facts=forged == "manifest")
    os.mkdir("armed")
    victim = Store("own", mirrors=team) if place == "mirror" else common
    assert victim.cached(fit)(size).weights.size == size
    assert not os.path.exists("sprung") and [size] * 2 == BUILDS


@pytest.mark.parametrize("how", ["call", "map"])
def test_a_strangers_pickle_is_a_miss_that_says_how_to_trust_them(tmp_path, monkeypatch, how):
    def use(store):
        return store.cached(fit)(1) if how == "call" else store.cached(fit).map([1])[0]

    use(Store("alice", push_to="team"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "bob"))
    assert use(Store("bob", mirrors="team", vouch="team")).weights.size == 1 and BUILDS == [1]
    shutil.rmtree("bob")
    stranger = Store("carol", mirrors="team")
    assert "would be unpickled; to trust its source" in str(stranger.cached(fit).explain(1))
    assert use(stranger).weights.size == 1 and BUILDS == [1, 1]
