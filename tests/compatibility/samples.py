"""One object of every type that the docs say can be pickled, made through the public API."""

import dataclasses
import errno
import operator

import numpy as np

import casstore

LONG = {"text": "x" * 1000}  # An artifact's pickle leaves out a description of this length.
ERRORS = {
    "CommandFailed": ("the program failed", 7),
    "Conflict": ("the ref has moved", "ab" * 32),
    "Corrupt": ("an object is damaged",),
    "Error": ("something failed",),
    "InvalidInput": ("the name is empty",),
    "Nondeterministic": ("a rebuild differs", ("a", "b")),
    "ReadOnly": ("the store is read-only",),
    "SourceChanged": ("the source moved",),
    "StorageError": (errno.ENOSPC, "the disk is full"),
    "Timeout": (errno.ETIMEDOUT, "the wait ran out"),
    "Unavailable": ("the mirror is away",),
    "Unsupported": ("the format is newer",),
}


@dataclasses.dataclass
class Config:
    rate: float = 0.5


def measure(source: casstore.File, width=8):
    return source.path.stat().st_size // width


def count(stop):
    return np.arange(0, stop, 6 // stop)


def make(folder):
    """Fill a new folder, and return the samples by label. A label starts with the type's name."""
    (folder / "texts/empty").mkdir(parents=True)
    (folder / "texts/a.txt").write_text("text\n")
    mirror = casstore.Mirror(folder / "mirror")
    upload = mirror.upload()
    store = casstore.Store(folder / "store", mirrors=[mirror.url], verify="full")
    members = {"array": np.arange(3), "json": {"a": 1}, "texts": folder / "texts"}
    artifact = store.publish("short", members, {"seed": 1}, meta={"unit": "tokens"})
    store.pin("short", {"seed": 1})
    ref = store.refs("short")[0]
    explanation = store.explain("short", {"seed": 2})
    decoded = casstore.describe([Config(), np.arange(2)]).value
    return {
        "Store": store,
        "Store with every setting": casstore.Store(
            folder / "shared",
            mirrors=[mirror.url],
            push_to=mirror.url,
            verify="full",
            durable=False,
            shared=True,
            if_unavailable="build",
            lock_timeout=5,
            claim_timeout=6,
            no_build=True,
            check=True,
            cache_size="1G",
            libraries="warn",
            provenance=False,
        ),
        "Store that is read-only": casstore.Store(store.root, readonly=True),
        "Artifact": artifact,
        "Artifact with a long description": store.publish("long", artifact, LONG),
        "Artifact opened by id": store.artifact(artifact.id),
        "Manifest": artifact.manifest,
        "Entry": artifact.manifest.entries["array"],
        "Ref": ref,
        "Address": ref.address,
        "Mirror": mirror,
        "Upload": upload,
        "Receipt": upload.add(np.arange(3)),
        "Transfer": store.push(mirror.url),
        "Explanation": explanation,
        "Neighbour": explanation.nearest[0],
        "Difference": explanation.nearest[0].differences[0],
        "Record": decoded[0],
        "Opaque": decoded[1],
        "Encoded": casstore.Encoded(operator.methodcaller("__call__", b"data"), {"size": 4}),
        "File": casstore.File(folder / "texts/a.txt", by="stat"),
        "LazyArray": artifact.lazy("array"),
        "Provenance": artifact.provenance,
        "Lineage": store.lineage("long", LONG),
        "Secret": casstore.Secret("made up"),
        **_maps(store),
        **_descriptions(store, folder),
        **_reports(folder / "damaged"),
        **{name: getattr(casstore, name)(*arguments) for name, arguments in ERRORS.items()},
        "Miss": casstore.Miss("the ref has lost an object", ref, True),
    }


def _maps(store):
    function = store.cached("count")(count)
    results = function.map([2, 3])
    try:
        function.map([2, 0])
    except casstore.ItemsFailed as error:
        failed = error
    return {
        "Results": results,
        "Concatenated": results.concatenated(),
        "ItemsFailed": failed,
        "Failure": failed.failures[0],
    }


def _descriptions(store, folder):
    sources = {"file": folder / "texts/a.txt", "folder": folder / "texts"}
    return {
        "Description": casstore.describe({"seed": 1}),
        "Description of a call": store.cached("measure")(measure).describe(sources["file"]),
        **{
            f"Description of a {kind} by {by}": casstore.describe({"in": casstore.File(path, by)})
            for kind, path in sources.items()
            for by in ("content", "stat")
        },
    }


def _reports(root):
    store = casstore.Store(root)
    damage(store)
    verified, doctored, usage = store.verify(), store.doctor(), store.usage()
    store.verify(repair=True)
    litter(store)
    collected = store.gc(max_size=0, keep_history=0)
    return {
        "VerifyReport": verified,
        "Problem": verified.problems[0],
        "DoctorReport": doctored,
        "Finding": doctored.findings[0],
        "Usage": usage,
        "NameUsage": usage.names[0],
        "GcReport": collected,
        "Freed": collected.freed[0],
        "Evicted": collected.evicted[0],
    }


def damage(store):
    """Leave one ref that awaits its rebuild, and one whose damage no repair has seen yet."""
    spoil(store.publish("awaiting", {"data": b"awaiting"}).path("data"))
    store.verify(repair=True)
    spoil(store.publish("damaged", {"data": b"damaged"}).path("data"))


def spoil(path):
    mode = path.stat().st_mode
    path.chmod(0o644)
    path.write_bytes(path.read_bytes().upper())
    path.chmod(mode)


def litter(store):
    """Leave gc a version to drop, a ref to evict, and an object that it cannot delete."""
    with store.publish("litter", {"data": b"stuck"}) as first:
        path = first.path("data")
    store.publish("litter", {"data": b"evicted"}, overwrite=True).close()
    path.unlink()
    path.mkdir()
