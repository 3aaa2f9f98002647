import collections
import random
import subprocess
import sys
import time

import pytest

import casstore
from tests.kit import eventually
from tests.mirror.conftest import kinds
from tests.mirror.crowd import members
from tests.rigs.settings import scaled

PUSHES, KILLS = scaled((48, 16), (800, 200), brief=(24, 8))
PLACES = ["folder", "s3", "packed folder", "unchunked folder", "plain s3"]
PLACES += scaled(["gs", "az"], ["gs", "az"], brief=[])  # their test servers are slow


@pytest.mark.server
@pytest.mark.timeout(scaled(600, 6000))
@pytest.mark.parametrize("url", kinds(*PLACES), indirect=True)
def test_16_pushers_beside_a_pruner_and_readers_under_kills_lose_and_break_nothing(
    url, host, tmp_path
):
    mirror, dice, report = casstore.Mirror(url), random.Random(0), tmp_path / "report"
    host().push(url)
    report.touch()

    def start(role, name):
        return subprocess.Popen(
            [sys.executable, "-m", "tests.mirror.crowd", role, url, tmp_path, name]
        )

    def lines(kind):
        return [
            line.partition(" ")[2]
            for line in report.read_text().splitlines()
            if line.startswith(kind)
        ]

    def progressed(count):
        assert all(process.poll() is None for process in crowd.values()), "a process failed"
        return len(lines("pushed")) >= count

    def has_done_all():
        return progressed(0) and lines("read") and any(map(int, lines("pruned")))

    roles = [
        *(("push", f"p{n}") for n in range(16)),
        ("prune", "x"),
        ("read", "r1"),
        ("read", "r2"),
    ]
    crowd = {role: start(*role) for role in roles}
    try:
        for kill in range(1, KILLS + 1):
            eventually(lambda kill=kill: progressed(kill * PUSHES // KILLS), 300)
            time.sleep(dice.uniform(0, 0.05))
            victim = dice.choice([*roles, ("prune", "x")])
            crowd[victim].kill()
            crowd[victim].wait()
            crowd[victim] = start(*victim)
        eventually(has_done_all, 300)
    finally:
        for process in crowd.values():
            process.kill()
            process.wait()

    mirror.prune(grace=0)
    assert mirror.verify().ok
    pairs = collections.Counter(ref.name[len("pair/") : -2] for ref in mirror.refs("pair/"))
    assert set(pairs.values()) == {2}
    assert set(lines("pushed")) <= set(pairs)
    reader = host(mirrors=[url])
    for ref in mirror.refs("moving/"):
        assert dict(artifact := reader.get(ref.name)) == members(artifact["tag"])
    assert mirror.prune(grace=0).freed_bytes == 0
    print({kind: len(lines(kind)) for kind in ("pushed", "pruned", "read")}, KILLS, "kills")
