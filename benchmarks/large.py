"""One array of 1 GiB: publishing, verifying and pulling it."""

import os
from pathlib import Path
from typing import Any

import diskcache
import joblib
import numpy as np
from blake3 import blake3
from disk_objectstore import Container

import casstore
from tests.support.servers import nginx

from .harness import (
    Contender,
    Figure,
    Result,
    emptied,
    memory,
    own_counter,
    race,
    ratio,
    spawn,
    speedup,
)

SAVE = "np.save + fsync"
DD = "dd oflag=direct conv=fsync"
BLAKE3 = "threaded blake3"


def gibibyte() -> Any:
    return np.random.default_rng(0).integers(0, 2**63, 2**27)


def publish(scratch: Path) -> Result:
    array, out = gibibyte(), scratch / "out"
    array.tofile(scratch / "source")

    def save() -> None:
        with (out / "a.npy").open("wb") as file:
            np.save(file, array)
            file.flush()
            os.fsync(file.fileno())

    def produce() -> Any:
        return array

    def objectstore() -> None:
        with Container(out) as container:
            container.init_container()
            container.add_object(array.tobytes())

    runs = {
        "casstore": lambda: casstore.Store(out).publish("a", {"x": array}),
        SAVE: save,
        DD: lambda: spawn([*DD.split(), "bs=8M", f"if={scratch}/source", f"of={out}/a"]),
        "durable=False": lambda: casstore.Store(out, durable=False).publish("a", {"x": array}),
        "joblib": lambda: joblib.Memory(out, verbose=0).cache(produce)(),
        "diskcache": lambda: diskcache.Cache(out, size_limit=2**32).set("a", array),
        "disk-objectstore": objectstore,
    }
    rounds = {"diskcache": 3, "disk-objectstore": 3}
    timings = race(
        [Contender(n, run, lambda: emptied(out), rounds.get(n)) for n, run in runs.items()], 7
    )
    figures = [
        ratio(timings, SAVE, 0.9),
        ratio(timings, DD, 1.05),
        memory(timings["casstore"], 128),
        ratio(timings, "joblib", 1, "durable=False"),
    ]
    return Result("Publish a 1 GiB array, hashed and durable", timings, figures)


def bounded(scratch: Path) -> Result:
    array, out = np.ones(2**28), scratch / "out"
    array.tofile(scratch / "file")
    sources = {
        "array": array,
        "strided array": array.reshape(2, -1)[::-1],
        "file": scratch / "file",
    }
    contenders = [
        Contender(
            name, lambda v=value: casstore.Store(out).publish("a", {"x": v}), lambda: emptied(out)
        )
        for name, value in sources.items()
    ]
    timings = race(contenders, 1, warm=False)
    return Result(
        "Publish 2 GiB", timings, [memory(timings[n], 128, f"{n}: extra memory") for n in sources]
    )


def republish(scratch: Path) -> Result:
    array, store = gibibyte(), casstore.Store(scratch / "store")
    store.publish("a", {"x": array})
    ours = Contender("casstore", lambda: store.publish("a", {"x": array}))
    before = own_counter("io", "wchar")
    ours.run()
    written = own_counter("io", "wchar") - before
    peer = Contender(BLAKE3, lambda: blake3(array.view("u1"), max_threads=blake3.AUTO).digest())
    timings = race([ours, peer], 11)
    return Result(
        "Publish it again, unchanged",
        timings,
        [ratio(timings, BLAKE3, 1.2), Figure("written", written, 0, " B")],
    )


def verify(scratch: Path) -> Result:
    store = casstore.Store(scratch / "store")
    path = store.publish("a", {"x": gibibyte()}).path("x")
    peer = Contender(BLAKE3, lambda: blake3(max_threads=blake3.AUTO).update_mmap(path).digest())
    timings = race([Contender("casstore", store.verify), peer], 11)
    return Result("`verify` of 1 GiB, warm", timings, [speedup(timings, BLAKE3, 0.8)])


def pull(scratch: Path) -> Result:
    mirror, out = scratch / "mirror", scratch / "out"
    casstore.Store(scratch / "store", push_to=mirror).publish("a", {"x": gibibyte()})
    file = max(mirror.rglob("*"), key=os.path.getsize).relative_to(mirror)
    with nginx(mirror, "sendfile on;") as url:
        script = 'curl --silent --fail --output "$1" "$2" && sync "$1"'
        runs = {
            "casstore": lambda: casstore.Store(out).pull(url),
            "curl + sync": lambda: spawn(["sh", "-c", script, "sh", out / "a", f"{url}/{file}"]),
        }
        timings = race(
            [Contender(name, run, lambda: emptied(out)) for name, run in runs.items()], 7
        )
    return Result(
        "Pull 1 GiB from nginx, verified and durable", timings, [ratio(timings, "curl + sync", 1.3)]
    )
