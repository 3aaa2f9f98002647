"""Each target gives untrusted bytes to one parser.

A parser may refuse them with its own error. Any other exception is a bug, and so is accepting
something that breaks a promise. A target returns whether its input was accepted.
"""

import base64
import contextlib
import datetime
import functools
import io
import json
import math
import os
import posixpath
import tempfile
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from cryptography.hazmat.primitives.asymmetric import ed25519

from casstore.config import documents, settings
from casstore.core.provenance.recorder import ProvenanceRecorder
from casstore.deps.dependencies import Dependencies
from casstore.deps.kinds.files import Many
from casstore.errors import Corrupt, InvalidInput, Unsupported
from casstore.formats import arrays, dtypes, files, registry, results
from casstore.local import layout
from casstore.local.reftable import journal
from casstore.mirror import blobs as mirror_files
from casstore.mirror.chunks import cutting, frames, recipes
from casstore.mirror.index import btree, generation, ref_record
from casstore.mirror.object_record import ObjectRecord, Span
from casstore.model import canonical, decoding, difference, units
from casstore.model.formatfile import FORMAT_FILE, MIRROR, STORE, format_line
from casstore.model.ids import is_id, object_id
from casstore.model.manifest import Entry, Manifest, make_head
from casstore.model.provenance import Provenance
from casstore.model.refs import PLAIN_KEY, Address
from casstore.posix import filesystems
from casstore.signatures import sshsig
from casstore.sources import memos

from . import facts, forgery


@dataclass(frozen=True)
class Target:
    check: Callable
    refusals: tuple
    seeds: Iterable

    def accepts(self, data):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # numpy and `ast` grumble about old spellings
            try:
                self.check(data)
            except self.refusals:
                return False
        return True

    def run(self, data):
        try:
            self.accepts(data)
        except Exception as error:
            raise AssertionError(f"on the input {data!r}") from error


class Refused(Exception):
    """For a parser that refuses by returning None."""


TARGETS = {}


def target(refusals, *seeds):
    def register(check):
        encoded = tuple(seed.encode() if isinstance(seed, str) else seed for seed in seeds)
        TARGETS[check.__name__] = Target(check, refusals, encoded)
        return check

    return register


@contextlib.contextmanager
def as_file(data):
    fd = os.memfd_create("input")
    try:
        os.write(fd, data)
        yield f"/proc/self/fd/{fd}"
    finally:
        os.close(fd)


@functools.cache
def folder_with(name, path):
    """For parsers that want a file by name. `as_file` gives the same path each time."""
    folder = tempfile.TemporaryDirectory()
    os.symlink(path, f"{folder.name}/{name}")
    return folder


def as_text(data):
    return data.decode(errors="surrogateescape")


def npy(array, version=None):
    np.lib.format.write_array(file := io.BytesIO(), array, version)
    return file.getvalue()


SOME_ID = object_id(b"")
ARRAY_ATTRIBUTES = '{"dtype":"<u2","offset":128,"shape":[2,32]}'
MANIFEST = Manifest.of(
    [
        Entry("a/b.npy", "array", SOME_ID, 256, ARRAY_ATTRIBUTES),
        Entry("a/link", "link", attributes_text='{"target":"../odd\\\\\\n"}'),
        Entry("empty", "folder"),
        Entry("odd\\\n", "file", SOME_ID, 0, '{"executable":true}'),
    ],
    make_head({"rows": 3}),
).data


@target((Corrupt, InvalidInput), MANIFEST, Manifest.of([]).data)
def manifest(data):
    parsed = Manifest.parse(data, object_id(data))
    for name, entry in parsed.entries.items():
        place = posixpath.normpath(f"/out/{name}")
        assert place == f"/out/{name}" and "\0" not in name, "a name leaves its folder"
        assert not any(other.startswith(f"{name}/") for other in parsed.entries)
        if entry.kind == "link":
            reached = posixpath.join(posixpath.dirname(place), entry.attributes["target"])
            assert f"{posixpath.normpath(reached)}/".startswith("/out/"), "a link leaves"
        parsed.resolve(name)
    assert parsed.size >= 0
    _ = parsed.meta, parsed.result


@target(
    (Corrupt,), ARRAY_ATTRIBUTES, '{"dtype":"[(\'a\', \'<f8\', (2,))]","offset":0,"shape":[16]}'
)
def array_attributes(data):
    with as_file(bytes(256)) as path:
        array = registry.decode(Entry("x", "array", SOME_ID, 256, as_text(data)), path)
    assert array.nbytes <= 256 and not array.dtype.hasobject and not array.flags.writeable
    assert not array.nbytes or not any(array.tobytes()), "it reads outside its file"


@target((ValueError,), "<u2", "<M8[ns]", "[('a', '<f8', (2,)), ('', '|V4'), (('t', 'b'), '|S3')]")
def dtype(data):
    assert not dtypes.parse(as_text(data)).hasobject


@target(
    (InvalidInput,),
    npy(np.arange(6, dtype="<u2").reshape(2, 3).T),
    npy(np.zeros(2, [("a", ">f4", (2,)), ("é名", "U2")]), (3, 0)),
)
def npy_file(data):
    entry = files.file_entry("x.npy", SOME_ID, len(data), lambda size: data[:size])
    if entry.kind == "array":
        with as_file(data) as path:
            try:
                array = registry.decode(entry, path)
            except Corrupt as error:
                raise AssertionError("accepted on the way in, refused on the way out") from error
        assert array.nbytes == len(data) - entry.attributes["offset"]
        assert arrays.header(array.dtype, array.shape).startswith(arrays.MAGIC)


@target(
    (Corrupt,),
    canonical.encode({"a": [1, 2.5, None, True, "x", b"y", 2**70, "\ud800"], "$b": {1: {(2, 3)}}}),
    canonical.encode([1j, range(3), datetime.datetime(2020, 1, 2), datetime.timedelta(1, 2, 3)]),
    canonical.encode(canonical.Record("Adam", {"lr": math.nan})),
)
def description(data):
    text = as_text(data)
    decoding.decode(text)
    difference.render(text)
    difference.compare('{"a":[1,{"$set":[2]}]}', text)


JOURNAL = b"".join(
    record.pack()
    for record in (
        journal.Record(journal.BASE, 1, journal.pack_edits([(b"a", b"1")])),
        journal.start(1, 1),
        journal.Record(journal.CHANGE, 2, journal.pack_edits([(b"a", None), (b"b", b"2")])),
        journal.Record(journal.COMMITTED, 2),
    )
)


@target((), JOURNAL)
def ref_journal(data):
    with as_file(data) as path:
        records = list(journal.records(path))
        edits = list(journal.Replay(path))
    assert all(record.pack() in data for record in records), "a record was invented"
    assert sum(len(key) + len(value or b"") for key, value in edits) <= len(data)


@target((Corrupt, InvalidInput), format_line(STORE), format_line(MIRROR))
def format_file(data):
    with as_file(data) as path:
        assert layout.kind_of(folder_with(FORMAT_FILE, path).name) in (
            STORE,
            MIRROR,
        )


@target((InvalidInput,), "50G", "1.5 tb", "1_000e3 KiB", "12 bytes")
def size(data):
    assert units.parse_size(as_text(data)) >= 0


@target((InvalidInput,), "30d", "1h 30min", "2.5 weeks", "90")
def age(data):
    assert 0 <= units.parse_age(as_text(data)) < math.inf


JSON = '{"a": [1, 2.5e3, null], "b": {"c": "\\u00e9"}}'


@target((InvalidInput,), JSON, JSON.encode("utf-16"))
def json_document(data):
    canonical.encode(documents.parse(data, "json"))


@target((InvalidInput,), "a: &x [1, 0x1f, 1e3, ~, 2020-01-02]\r\nb: {<<: {c: !!str 1}, d: *x}\n")
def yaml_document(data):
    canonical.encode(documents.parse(data, "yaml"))


@target((InvalidInput,), 'a = [1, 2.5, 2020-01-02]\n[b]\nc = {d = "e", f = true}\n')
def toml_document(data):
    canonical.encode(documents.parse(data, "toml"))


@target((InvalidInput,), 'mirrors = ["s3://a/b", "../c"]\npush_to = "~/d"\nmax_size = "5G"\n')
def settings_file(data):
    with as_file(data) as path:
        assert settings.read_file(path).get("max_size", 0) >= 0


@dataclass
class Point:
    x: object


@target(
    (Corrupt,),
    '["dict",[["k",["tuple",[1,["member","m"],["scalar","s"]]]],[2,["record","Point",[["x",null]]]]]]',
)
def result_tree(data):
    manifest = Manifest.of([], b'{"result":%s}' % data)
    results.join(manifest.result, {"m": b"", "s": np.zeros(())}.__getitem__, {"Point": Point})


def bundle(data):
    with as_file(data) as path:
        forgery.use(forgery.read(path, data))


TARGETS["bundle"] = Target(bundle, (Corrupt, Unsupported), forgery.Seeds())


def fact_list(questions):
    return Dependencies(dict.fromkeys(questions, "absent"), ["it uses the network"]).text


@target(
    (Refused,),
    fact_list(["file <project>/vocab.txt", "time link", "exists loop", "file corpus/fifo"]),
    fact_list(["glob corpus/[[]odd]/*.txt", "list <project>/**", "env MODE", "library colorsys"]),
    fact_list(["value :LIMIT", "code spare:Cleaner.apply", "members : *", "import broken: A,B"]),
    fact_list(["library decoy_library", "module decoy_library:", "made package.inner: deep"]),
    fact_list(["setting time zone", "patches os:path join", "doc :read", "class spare:Cleaner"]),
    fact_list(
        ["size link", "link loop", "journal a.db-wal", "fetched vocab.txt", "names corpus/*"]
    ),
    fact_list([Many.packing("exists", "corpus", ["0.txt", "fifo"]).question, "program sh"]),
    fact_list(
        ["unset A B", "envs mode", "random random", "ref a@b", "package corpus/x", "today d"]
    ),
)
def list_of_facts(data):
    traced = Dependencies.of(as_text(data))
    if traced is None or not all(map(facts.stays_inside, traced.questions)):
        raise Refused
    assert Dependencies.of(traced.text) == traced
    assert facts.answered(traced).answers.keys() >= set(traced.questions)


TOKEN = mirror_files.new_token(1)
POINTER = f"{SOME_ID}.{TOKEN}"
GENERATION = generation.Generation(2, 1.5, TOKEN, POINTER, None, {TOKEN: [1.0, 2.0]}, 1)


@target((Corrupt, InvalidInput), GENERATION.pack().partition(b"\n")[2])
def mirror_generation(data):
    """The checksum is put on here: it stops accidents, not authors."""
    parsed = generation.Generation.parse(b"%s\n%s" % (object_id(data).encode(), data), "it")
    assert generation.Generation.parse(parsed.pack(), "it") == parsed
    parsed.may_still_name(parsed.token)
    for pointer in filter(None, (parsed.refs, parsed.objects)):
        assert ".." not in btree.file_of(pointer).split("/")


@target(
    (Corrupt,),
    json.dumps({"level": 1, "items": [["a", POINTER], ["b", POINTER]]}),
    json.dumps({"level": 0, "items": [[SOME_ID, [TOKEN, 3, True]]]}),
    json.dumps({"level": 0, "items": [[SOME_ID, [TOKEN, 3, 0, {"frame": [SOME_ID[:16], 0, 4]}]]]}),
    json.dumps(
        {"level": 0, "items": [[SOME_ID, [TOKEN, 3, 0, {"recipe": [SOME_ID, TOKEN, 1, 2, True]}]]]}
    ),
    json.dumps({"level": 0, "items": [[f"a\0{PLAIN_KEY}", [SOME_ID, 3, 1.5, "null", TOKEN, 9]]]}),
)
def mirror_index_node(data):
    node = btree.parse_node(data)
    for key, value in zip(node.keys, node.values, strict=True):
        if node.level:
            name = btree.file_of(value)
        elif "\0" in key:
            address = Address(*ref_record.split_ref_key(key))
            record = ref_record.RefRecord.parse(value, address.key)
            name = mirror_files.file_name(record.ref(address).id, record.manifest.token)
            assert record.after(record).attestation.message(*address.identity, record.id)
            assert all(map(is_id, record.texts_apart(address.key)))
        else:
            found = ObjectRecord.parse(value, key)
            name = found.recipe.name if found.recipe else mirror_files.file_name(key, found.token)
            name = found.frame.file if found.frame else name
        assert is_in_mirror(name)


def is_in_mirror(name):
    return posixpath.normpath(name) == name and name.startswith("objects/")


@target((Refused,), ProvenanceRecorder("run", command=["a", "-b"]).text(["/views/" + SOME_ID]))
def provenance(data):
    if (found := Provenance.parse(as_text(data))) is None:
        raise Refused
    assert units.format_time(found.time or 0) and all(is_id(parent.id) for parent in found.parents)


KEY = ed25519.Ed25519PrivateKey.from_private_bytes(bytes(32))
SIGNATURE = base64.b64decode(sshsig.sign(KEY, b"message"))


@target((Refused,), SIGNATURE)
def ssh_signature(data):
    text = base64.b64encode(data).decode()
    assert sshsig.signing_key(text, b"another") is None
    if (key := sshsig.signing_key(text, b"message")) is None:
        raise Refused
    assert key in SIGNATURE


def recipe_of(width, places):
    chunks = [cutting.Chunk(SOME_ID, 0, 64), cutting.Chunk(SOME_ID, 64, 20_000, width, 7)]
    return b"".join(recipes.pack(chunks, places))


@target(
    (Corrupt,),
    b"\0" + recipe_of(0, None),
    b"\1" + recipe_of(8, {SOME_ID: Span(mirror_files.new_pack(TOKEN), 5, 60)}),
)
def mirror_recipe(data):
    """The first byte says whether it is packed. No hash is checked, as an author can forge each."""
    name = mirror_files.file_name(SOME_ID, TOKEN)
    whole, data = None if data.startswith(b"\1") else name, data[1:]
    head, end = recipes.Head.parse(data, Span(name, 0, len(data))), 0
    for page in head.pages:
        assert is_in_mirror(page.span.file)
        if page.span.file != name:
            return
        listing = recipes.Listing(head, page, data[page.span.offset : page.span.end], whole)
        for chunk, span, _ in listing.pieces(range(head.size)):
            assert chunk.start == end and 0 < span.length <= chunk.size + 1 <= cutting.LARGEST + 1
            assert is_in_mirror(span.file)
            assert len(chunk.bytes_of(bytes(chunk.size))) == chunk.size
            end = chunk.end
    assert end == head.size


@target((Refused,), b"\0raw", frames.encode(bytes(range(9)) * 99, 4))
def mirror_frame(data):
    if (content := frames.decode(data, 1000)) is None:
        raise Refused
    assert len(content) <= 1000


@target((Refused,), b"%s1\n2\n3\n4\0%s" % (memos._MAGIC, MANIFEST))
def source_memo(data):
    if (memo := memos.parse(bytes.fromhex(object_id(data)) + data)) is None:
        raise Refused
    assert memo.versions.keys() == memo.manifest.entries.keys()


@target((), "/dev/vda / ext4 rw 0 0\nhost:/a /mnt/a\\040b nfs4 rw 0 0\n")
def mount_table(data):
    mounts = filesystems.parse_mounts(as_text(data))
    assert filesystems.type_in(mounts, "/mnt/a b") in {"unknown", *(kind for _, kind in mounts)}
