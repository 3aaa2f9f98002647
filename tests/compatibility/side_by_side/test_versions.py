"""The two processes are what they claim to be."""

import subprocess
from pathlib import Path

from ..test_surface import FIXTURES, HERE


def test_each_process_imports_its_own_casstore(release, working, release_venv):
    loaded = """
        Store("store", push_to="mirror").publish("a", members(1))
        [each.__file__ for name, each in sys.modules.items() if name.split(".")[0] == "casstore"]
    """
    for version, home in ((release, release_venv), (working, HERE.parent.parent / "casstore")):
        paths = [Path(path).resolve() for path in version(loaded)]
        assert paths
        assert [path for path in paths if not path.is_relative_to(home.resolve())] == []


def test_the_fixtures_are_what_the_release_freezes(release, release_venv, tmp_path):
    command = [release_venv / "bin/python", "-E", "-m", "surface", tmp_path / "frozen"]
    subprocess.run(command, cwd=HERE, check=True)
    committed = HERE / f"release-{release('casstore.__version__')}"
    for name in FIXTURES:
        assert (tmp_path / "frozen" / name).read_text() == (committed / name).read_text()
