"""The processes of the crowd test: `python -m tests.mirror.crowd ROLE MIRROR HOME NAME`."""

import os
import random
import sys
import time

import casstore

POOL = [bytes([n]) * 3000 for n in range(6)]  # content that comes and goes, under many refs
BLOCKS = [random.Random(n).randbytes(400_000) for n in range(6)]


def members(tag):
    """Those of a pusher whose name ends in an odd digit borrow chunks from each other."""
    dice, is_odd = random.Random(tag), tag.partition("/")[0][-1] in "13579"
    large = {"large": b"".join(dice.sample(BLOCKS, 3)) + tag.encode()} if is_odd else {}
    return {"tag": tag, "own": tag.encode() * 50, "shared": dice.choice(POOL), **large}


def report(home, line):
    with open(f"{home}/report", "a") as file:
        file.write(line + "\n")


def push(url, home, name):
    """Each round pushes a pair of refs to keep, and replaces one, which makes garbage."""
    store = casstore.Store(f"{home}/{name}", durable=False)
    while True:
        tag = f"{name}/{os.urandom(4).hex()}"
        with store.transaction() as transaction:
            for ref in store.refs():
                transaction.remove(ref.name)
            for side in "ab":
                transaction.publish(f"pair/{tag}/{side}", {"tag": tag})
            transaction.publish(f"moving/{name}", members(tag))
        store.push(url, overwrite=True)
        report(home, f"pushed {tag}")


def prune(url, home, name):
    while True:
        report(home, f"pruned {casstore.Mirror(url).prune(grace=0).freed_bytes}")
        time.sleep(0.5)


def read(url, home, name):
    store = casstore.Store(f"{home}/{name}", mirrors=[url], durable=False)
    while True:
        names = [ref.name for ref in casstore.Mirror(url).refs()]
        assert (
            sum(n.endswith("/a") for n in names)
            <= sum(n.endswith("/b") for n in names) + len(names) // 256
        )
        for ref in random.sample(names, min(len(names), 5)):
            artifact = store.get(ref)
            try:
                found = dict(artifact)
            except casstore.Corrupt:  # with no grace time, only a replaced version may go
                assert store.get(ref) != artifact
                continue
            assert found in (members(found["tag"]), {"tag": found["tag"]})
            report(home, "read")
        time.sleep(0.1)


if __name__ == "__main__":
    {"push": push, "prune": prune, "read": read}[sys.argv[1]](*sys.argv[2:])
