import shutil

import pytest

from casstore.deps.world import tap
from tests.support.needs import need

from .rig import SOURCES, Project, gcc


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    """A folder with the programs and libraries of `c/`."""
    need(tap.is_present, "needs an install that could compile the tap")
    folder = tmp_path_factory.mktemp("tools")
    shared = "-shared", "-fPIC"
    ways = SOURCES / "ways.c", f'-DTOOLS="{folder}"', "-pthread", "-Wl,-z,now,-z,relro"
    gcc(folder / "peek", SOURCES / "peek.c")
    gcc(folder / "ways", *ways, "-rdynamic")
    gcc(folder / "ways.so", *ways, *shared)
    for name in ("plugin", "wrapper", "killer"):
        gcc(folder / f"{name}.so", SOURCES / f"{name}.c", *shared)
    slow = gcc(folder / "slow.so", SOURCES / "slow.c", *shared)
    gcc(folder / "late.so", SOURCES / "plugin.c", *shared, "-Wl,--no-as-needed", slow)
    for number in range(8):
        shutil.copy(folder / "plugin.so", folder / f"copy{number}.so")
    (folder / "private").mkdir()
    for name in ("libneeded.so", "libprivate.so"):
        shutil.copy(folder / "plugin.so", folder / "private" / name)
    needs = f"-L{folder}/private", "-Wl,--no-as-needed", "-lneeded"
    runpath = "-Wl,-Bsymbolic,--enable-new-dtags,-rpath,$ORIGIN/private"
    gcc(folder / "host.so", SOURCES / "plugin.c", *shared, *needs, runpath)
    return folder


@pytest.fixture
def project(tmp_path, tools):
    return Project(tmp_path, tools)
