"""These tests start guests, so they are collected only where the command line names their folder.

pytest -n 2 --dist loadgroup tests/guests
"""

import collections
import os
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.rigs.settings import SEED
from tests.support.needs import need, need_program

from . import image, machine
from .cluster import VARIANTS, Cluster

HERE = Path(__file__).parent


def pytest_ignore_collect(collection_path, config):
    named = [Path(config.invocation_params.dir, arg.partition("::")[0]) for arg in config.args]
    return None if any(path.resolve().is_relative_to(HERE.resolve()) for path in named) else True


@pytest.fixture(scope="session")
def template(tmp_path_factory):
    """A saved machine, which all of a run's workers share."""
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    for program in (machine.QEMU, "apt-get", "dpkg-deb", "mke2fs", "ip", "setpriv"):
        need_program(program)
    need(os.uname().machine == "x86_64", "needs x86-64, to share its libraries with the guest")
    need(image.is_offered(), f"needs Debian's {image.PYTHON}, to share its libraries")
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "template"
    with image.unless_built(folder) as must_build:
        if must_build:
            machine.make_template(folder)
    return folder


@pytest.fixture
def disks(tmp_path):
    """A folder for a guest's disks, which are too large to be kept for a look afterwards."""
    yield tmp_path
    shutil.rmtree(tmp_path)


@pytest.fixture(scope="session", params=VARIANTS)
def cluster(request, template):
    with (
        tempfile.TemporaryDirectory(dir=template.parent) as folder,
        machine.Guest(template, Path(folder)) as guest,
    ):
        yield Cluster(guest, request.param)


@pytest.fixture
def hosts(cluster):
    """One process on each of three NFS clients, all in the same new folder."""
    with cluster.hosts() as hosts:
        yield hosts


@pytest.fixture
def tally(request):
    """A counter of what a test really did, summed in the report at the end of the run."""
    counts = collections.Counter()
    yield counts
    request.node.user_properties.append(("guest tally", dict(counts)))


def pytest_terminal_summary(terminalreporter):
    totals = collections.Counter()
    for report in terminalreporter.stats.get("", ()):
        totals.update(dict(report.user_properties).get("guest tally", {}))
    if totals:
        terminalreporter.section(f"guests (CASSTORE_SEED={SEED})")
        for what, count in sorted(totals.items()):
            terminalreporter.line(f"{count:>12,}  {what}")
