"""A remembered hash is as fresh as a plain `open`, whatever another host has done to the source."""

import collections
import glob
import os
import time
from functools import cache
from pathlib import Path

import pytest

import casstore
from casstore.posix import disk, fresh
from casstore.sources.writers import Writers

from .cluster import secondary
from .inside import agent, nfs
from .machine import GuestError


@cache
def store():
    return casstore.Store(f"/var/tmp/store-{os.getpid()}")


def text_of(path):
    with open(path) as file:
        return file.read()


def texts_in(folder):
    return {name: text_of(f"{folder}/{name}") for name in sorted(os.listdir(folder))}


# Each of these functions returns what it finds, so a stale hit shows as an old result.


def of_file(file: casstore.File):
    return text_of(file)


def of_folder(folder: casstore.File):
    return texts_in(folder)


def opens(folder):
    return text_of(os.path.join(folder, "a"))


def lists(folder):
    return texts_in(folder)


def globs(folder):
    return {path: text_of(path) for path in sorted(glob.glob(f"{folder}/*"))}


def ingested(path):
    artifact = store().ingest("source", path, overwrite=True)
    return {name: data.decode() for name, data in artifact.items()}


def cached(function, argument):
    return store().cached(function)(argument)


READERS = {
    "File": lambda path: cached(of_file, f"{path}/a"),
    "File by stat": lambda path: cached(of_file, casstore.File(f"{path}/a", by="stat")),
    "File of a folder": lambda path: cached(of_folder, path),
    "ingest": lambda path: ingested(f"{path}/a")["a"],
    "ingest of a folder": ingested,
    "traced open": lambda path: cached(opens, path),
    "traced listdir": lambda path: cached(lists, path),
    "traced glob": lambda path: {
        os.path.basename(name): text for name, text in cached(globs, path).items()
    },
}


def read_with(readers):
    """Give each reader a folder of its own, or the first would refresh the caches for the rest."""
    return {name: READERS[name](os.path.abspath(name)) for name in readers}


def create(folder):
    os.mkdir(folder)
    for name in "ab":
        Path(folder, name).write_text("0")


def rewrite(folder):
    with open(f"{folder}/a", "r+") as file:
        file.write("1")


def replace(folder):
    Path(folder, "new").write_text("2")
    os.rename(f"{folder}/new", f"{folder}/a")


def rotate(folder):
    """Keep the old file alive under another name, so that its handle does not go stale."""
    os.rename(f"{folder}/a", f"{folder}.old")
    Path(folder, "a").write_text("3")


def add(folder):
    Path(folder, "c").write_text("4")


def remove(folder):
    os.unlink(f"{folder}/b")


STEPS = {
    create: {"a": "0", "b": "0"},
    rewrite: {"a": "1", "b": "0"},
    replace: {"a": "2", "b": "0"},
    rotate: {"a": "3", "b": "0"},
    add: {"a": "3", "b": "0", "c": "4"},
    remove: {"a": "3", "c": "4"},
}
OF_ONE_FILE = ("File", "File by stat", "ingest", "traced open")


def apply(step, readers):
    for name in readers:
        step(name)


def expected(texts, readers):
    return {name: texts["a"] if name in OF_ONE_FILE else texts for name in readers}


def test_every_reader_sees_each_change_by_another_host_at_once(cluster, tally):
    with cluster.hosts(nfs.FROZEN) as (writer, reader, _):
        for step, texts in STEPS.items():
            writer(apply, step, list(READERS))
            assert reader(read_with, list(READERS)) == expected(texts, READERS), step.__name__
            tally["NFS: reads of a source after a change"] += len(READERS)


def test_a_rewrite_is_seen_at_once_under_default_caching(hosts, tally):
    writer, reader, _ = hosts
    for name in ("File", "ingest of a folder", "traced open"):
        for step in (create, rewrite):
            writer(step, name)
            assert reader(read_with, [name]) == expected(STEPS[step], [name])
            tally["NFS: reads of a source after a change"] += 1


def believe_the_attribute_cache():
    fresh.refresh = lambda *_: None


@secondary
def test_without_the_refresh_the_readers_are_stale_while_open_is_not(cluster):
    names = list(READERS)
    with cluster.hosts(nfs.FROZEN) as (writer, reader, _):
        reader(believe_the_attribute_cache)
        writer(apply, create, names)
        before = reader(read_with, names)
        writer(apply, rewrite, names)
        assert reader(read_with, names) == before == expected(STEPS[create], names)
        assert reader(text_of, "File/a") == "1"


def pauses_after_reading(folder):
    text = text_of(os.path.join(folder, "a"))
    if text == "0":
        agent.pause()
    return text


@secondary
def test_a_result_is_not_kept_under_the_hash_of_a_file_that_changed_during_its_build(cluster):
    with cluster.hosts(nfs.FROZEN) as (writer, reader, _):
        writer(create, "data")
        with reader.start(cached, pauses_after_reading, "data").paused():
            writer(rewrite, "data")
        assert reader.result() == "0"
        assert reader(cached, pauses_after_reading, "data") == "1"


def ingest_file_when_ready():
    return list(store().ingest("one", "data/a", ready="_SUCCESS", timeout=0))


@secondary
def test_a_marker_that_another_host_adds_or_removes_is_noticed(cluster):
    with cluster.hosts(nfs.FROZEN) as (writer, reader, _):
        writer(create, "data")
        for _ in range(2):
            with pytest.raises(GuestError, match="did not appear"):
                reader(ingest_file_when_ready)
            writer(Path("data/_SUCCESS").touch)
            assert reader(ingest_file_when_ready) == ["a"]
            writer(os.unlink, "data/_SUCCESS")


def ingest_beside_own_writer():
    with open("data/a", "r+"), pytest.raises(casstore.SourceChanged, match="open for writing"):
        store().ingest("open", "data/a", attempts=1)


def lease_and_verdict():
    with open("data/a") as file:
        return disk.has_writer(file.fileno()), Writers().any(file.fileno(), "data/a")


def test_a_refused_lease_is_no_writer_but_an_open_file_on_this_host_is(cluster, hosts):
    writer, reader, _ = hosts
    writer(create, "data")
    is_refused, has_writer = reader(lease_and_verdict)
    assert not has_writer
    if cluster.version != "3" and not cluster.has_delegations:
        assert is_refused
    reader(ingest_beside_own_writer)


class Pause:
    """This progress listener holds a copy up once, after its first file, and says so."""

    has_paused = False

    def begin(self, task, total, unit):
        pass

    def advance(self, amount):
        if not self.has_paused:
            self.has_paused = True
            agent.pause()


def ingest_with_a_pause(path):
    with casstore.reporting(Pause()):
        return ingested(path)


def test_a_file_that_another_host_rewrites_after_it_was_copied_is_copied_again(cluster):
    with cluster.hosts(nfs.FROZEN) as (writer, reader, _):
        writer(create, "data")
        with reader.start(ingest_with_a_pause, "data").paused():
            writer(rewrite, "data")
        assert reader.result() == STEPS[rewrite]


LAST = 25


def write_version(version):
    for name in "ab":
        with open(os.open(f"moving/{name}", os.O_WRONLY | os.O_CREAT), "w") as file:
            file.write(f"{version:08}")


def write_versions():
    """Write each version to `a` and then to `b`, so that at no moment `b` is the newer."""
    for version in range(1, LAST + 1):
        write_version(version)
        time.sleep(1 if version % 8 == 0 else 0.02)


def read_until_the_last_version(how):
    outcomes, b = collections.Counter(), 0
    while b < LAST:
        try:
            texts = cached(of_folder, "moving") if how == "File" else ingested("moving")
        except casstore.SourceChanged:
            outcomes["refused"] += 1
        else:
            a, b = int(texts["a"]), int(texts["b"])
            assert a - b in (0, 1), f"the folder never held the versions {a} and {b} together"
            outcomes["whole"] += 1
    return outcomes


def test_file_and_ingest_beside_another_hosts_writer_give_one_version_or_none(hosts, tally):
    writer, first, second = hosts
    writer(os.mkdir, "moving")
    writer(write_version, 0)
    writer.start(write_versions)
    first.start(read_until_the_last_version, "File")
    second.start(read_until_the_last_version, "ingest")
    writer.result()
    for outcome, count in (first.result() + second.result()).items():
        tally[f"NFS: reads of a source beside its writer, {outcome}"] += count
