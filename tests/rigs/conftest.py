import collections
import contextlib
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from .bench import Bench
from .machinery.forkserver import fork_server
from .settings import SEED, SOAK


def pytest_collection_modifyitems(items):
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.rig)
            item.add_marker(pytest.mark.timeout(7200 if SOAK else 600))


@pytest.fixture(scope="session")
def server():
    with fork_server("tests.rigs.preload") as server:
        yield server


@contextlib.contextmanager
def _scratch():
    """In memory if there is room. No rig that uses it depends on what a real sync does."""
    roomy = os.access("/dev/shm", os.W_OK) and shutil.disk_usage("/dev/shm").free > 1 << 30
    with tempfile.TemporaryDirectory(prefix="rig-", dir="/dev/shm" if roomy else None) as path:
        yield Path(path).resolve()


@pytest.fixture
def scratch():
    with _scratch() as path:
        yield path


@pytest.fixture(scope="session")
def bench_of(server):
    """Tests share a scenario's bench, so that it is set up and run undisturbed only once."""
    benches = {}
    with _scratch() as path:

        def bench_of(scenario, kind=Bench):
            if (key := (id(scenario), kind)) not in benches:
                folder = Path(tempfile.mkdtemp(dir=path))
                benches[key] = kind(server, folder, scenario)
            return benches[key]

        yield bench_of


@pytest.fixture
def bench(bench_of, scenario):
    return bench_of(scenario)


@pytest.fixture
def tally(request):
    """A counter of what a test really did, summed in the report at the end of the run."""
    counts = collections.Counter()
    yield counts
    request.node.user_properties.append(("tally", dict(counts)))


def pytest_terminal_summary(terminalreporter):
    totals = collections.Counter()
    for report in terminalreporter.stats.get("", ()):
        totals.update(dict(report.user_properties).get("tally", {}))
    if totals:
        terminalreporter.section(f"rigs (CASSTORE_SEED={SEED})")
        for what, count in sorted(totals.items()):
            terminalreporter.line(f"{count:>12,}  {what}")
