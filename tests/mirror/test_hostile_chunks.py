"""Recipes and packs whose every hash is right, written by someone who means harm."""

import functools
import json
import struct
import time

import pytest
import zstandard

import casstore
from casstore.mirror import blobs
from casstore.mirror.chunks import frames, recipes
from casstore.mirror.chunks.cutting import LARGEST, Chunk
from casstore.mirror.chunks.packing import Source
from casstore.mirror.index import Edit, Index
from casstore.mirror.index.generation import Generation, file_of
from casstore.mirror.index.ref_record import RefRecord
from casstore.mirror.object_record import ObjectRecord, RecipeFile, Span
from casstore.model.ids import object_id
from casstore.model.refs import PLAIN_KEY
from tests.kit import python
from tests.mirror.samples import noise

TOKEN = blobs.new_token(1)
PACK = blobs.new_pack(TOKEN)
PARTS = [noise(100_000, n) for n in range(12)]
DATA = b"".join(PARTS)
CHUNKS = [Chunk(object_id(part), n * len(part), len(part)) for n, part in enumerate(PARTS)]
FRAMES = [b"\0" + part for part in PARTS]
SPANS = [Span(PACK, n * len(frame), len(frame)) for n, frame in enumerate(FRAMES)]


@functools.cache
def bomb(*, says):
    """Return a frame of 33 KB that holds a gigabyte, and that `says` so, or a size, or nothing."""
    stream = zstandard.ZstdCompressor(1).compressobj(1 << 30 if says else -1)
    data = b"".join(stream.compress(bytes(1 << 24)) for _ in range(64)) + stream.flush()
    if says not in (True, None):
        data = data.replace(struct.pack("<I", 1 << 30), struct.pack("<I", says), 1)
    return b"\1" + data


def forge(
    folder, *, chunks=CHUNKS, spans=SPANS, first_frame=None, size=None, edit=None, record=None
):
    """Write the member `v`. `edit` changes its recipe's head, and `record` its record."""
    mirror, size, pack = casstore.Mirror(folder).create(packed=True), size or len(DATA), FRAMES
    index = Index(mirror.url)
    if first_frame:
        pack = [*FRAMES, first_frame]
        spans = [Span(PACK, SPANS[-1].end, len(first_frame)), *spans[1:]]
    head, pages = recipes.pack(chunks, {c.id: span for c, span in zip(chunks, spans, strict=False)})
    head = edit(head) if edit else head
    recipe = RecipeFile(object_id(head), TOKEN, len(head), len(head + pages), True)
    member = ObjectRecord(TOKEN, size, False, recipe=recipe)
    manifest = f"casstore manifest 1\n{{}}\n{object_id(DATA)}\t{size}\tfile\t\tv\n".encode()
    id, listed = object_id(manifest), ObjectRecord(TOKEN, len(manifest), True)
    for name, data in (
        (PACK, b"".join(pack)),
        (recipe.name, head + pages),
        (blobs.file_name(id, TOKEN), manifest),
    ):
        index.backend.write(name, data)
    ref = RefRecord(id, size, time.time(), "null", listed)
    objects = {object_id(DATA): record(member) if record else member, id: listed}
    index.commit(lambda _: Edit({f"a\0{PLAIN_KEY}": ref}, objects))
    return mirror


def first(items, **changes):
    return [items[0]._replace(**changes), *items[1:]]


def with_size(size):
    return lambda head: head.replace(struct.pack("<Q", len(DATA)), struct.pack("<Q", size))


def with_recipe(**changes):
    return lambda record: record._replace(recipe=record.recipe._replace(**changes))


FORGERIES = {
    "a bomb": lambda: {"first_frame": bomb(says=True)},
    "a bomb that states no size": lambda: {"first_frame": bomb(says=None)},
    "a bomb that states the chunk's size": lambda: {"first_frame": bomb(says=100_000)},
    "a frame of other bytes": lambda: {"first_frame": frames.encode(bytes(100_000))},
    "a frame that is too short": lambda: {"first_frame": FRAMES[0][:-1]},
    "overlapping frames": lambda: {"spans": first(SPANS, offset=50_000)},
    "one frame for all chunks": lambda: {"spans": SPANS[1:2] * 12},
    "a frame past the pack's end": lambda: {"spans": first(SPANS, offset=2**32 - 1)},
    "a frame of gigabytes": lambda: {"spans": [*SPANS[:-1], SPANS[-1]._replace(length=2**32 - 1)]},
    "an empty frame": lambda: {"spans": first(SPANS, length=0)},
    "a pack outside the mirror": lambda: {"spans": first(SPANS, file="../../../etc/passwd")},
    "a chunk that is too large": lambda: {"chunks": first(CHUNKS, size=LARGEST + 1)},
    "sizes that do not add up": lambda: {"chunks": first(CHUNKS, size=99_999)},
    "differences of an odd width": lambda: {"chunks": first(CHUNKS, width=3)},
    "another size than the object's": lambda: {"size": len(DATA) + 1},
    "a size that its chunks cannot fill": lambda: {"size": 2**31, "edit": with_size(2**31)},
    "a head that is cut short": lambda: {"edit": lambda head: head[:-9]},
    "a head of exabytes": lambda: {"record": with_recipe(head_length=2**60, length=2**61)},
    "a recipe of exabytes": lambda: {"record": with_recipe(length=2**61)},
    "a large object as one frame": lambda: {
        "record": lambda record: record._replace(recipe=None, frame=Span(PACK, 0, 2**31))
    },
    "a small object that is a bomb": lambda: {
        "size": 100_000,
        "first_frame": bomb(says=100_000),
        "record": lambda record: record._replace(
            recipe=None, frame=Span(PACK, SPANS[-1].end, len(bomb(says=100_000)))
        ),
    },
}

# The limit lets a process have 256 MiB more than it needs for an honest mirror.
UNDER_A_CAP = """
    import json, resource, tempfile

    def attempts(url):
        def store():
            return casstore.Store(tempfile.mkdtemp(dir=sys.argv[1]), mirrors=[url], durable=False)

        yield lambda: store().get("a")["v"]
        yield lambda: store().get("a").stream("v").read()
        yield lambda: store().pull(url)

    def outcomes(url):
        for attempt in attempts(url):
            try:
                attempt()
                yield "read"
            except (casstore.Corrupt, casstore.Miss):
                yield "refused"
        yield "sound" if casstore.Mirror(url).verify().ok else "refused"

    found = {"honest": list(outcomes(sys.argv[2]))}
    pages = int(open("/proc/self/statm").read().split()[5])
    limit = pages * resource.getpagesize() + (256 << 20)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    print(json.dumps(found | {os.path.basename(url): list(outcomes(url)) for url in sys.argv[3:]}))
"""


def test_every_forgery_is_refused_under_a_cap_on_memory(tmp_path):
    urls = [forge(tmp_path / name, **make()).url for name, make in FORGERIES.items()]
    found = json.loads(python(UNDER_A_CAP, tmp_path, forge(tmp_path / "honest").url, *urls))
    assert found.pop("honest") == ["read", "read", "read", "sound"]
    assert found == {name: ["refused"] * 4 for name in FORGERIES}


def test_a_recipe_of_another_object_is_caught_by_the_id(host, tmp_path):
    swapped = [CHUNKS[1]._replace(start=0), CHUNKS[0]._replace(start=100_000), *CHUNKS[2:]]
    mirror = forge(tmp_path / "m", chunks=swapped, spans=[SPANS[1], SPANS[0], *SPANS[2:]])
    with pytest.raises(casstore.Corrupt, match="another object"):
        host(mirrors=[mirror.url]).get("a")["v"]
    with pytest.raises(casstore.Corrupt, match="another object"):
        host(mirrors=[mirror.url], verify="full").get("a").stream("v").read(1)
    assert mirror.verify().broken_refs == ["a"]


def test_a_push_that_borrows_from_a_malformed_recipe_sends_its_own_chunks(store, host, tmp_path):
    mirror = forge(tmp_path / "m", spans=first(SPANS, file="../../../etc/passwd"))
    store.publish("b", {"v": DATA + b"more"})
    hooks = recipes.sample_hashes(Source(object_id(DATA), len(DATA), DATA).chunks())
    Index(mirror.url).commit(lambda _: Edit(hooks={f"{h}.{object_id(DATA)}": 1 for h in hooks}))
    assert store.push(mirror.url).size > len(DATA)
    assert host(mirrors=[mirror.url]).get("b")["v"] == DATA + b"more"


@pytest.mark.parametrize("says", [True, None, 1000])
def test_an_index_node_that_is_a_bomb_is_refused(tmp_path, says):
    index, node = Index(str(tmp_path / "m"), may_be_new=True), bomb(says=says)
    index.create()
    index.backend.write(blobs.file_name(object_id(node), TOKEN), node)
    index.backend.write(file_of(1), Generation(1, 0, TOKEN, f"{object_id(node)}.{TOKEN}").pack())
    with pytest.raises(casstore.Corrupt, match="do not trust"):
        casstore.Mirror(tmp_path / "m").refs()
