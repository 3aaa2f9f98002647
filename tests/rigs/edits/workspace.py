"""A folder that holds one state of a random project at a time, and a store that outlives them."""

from . import projects
from .trial import CASSTORE, UNCACHED, write


class Workspace:
    """`run_script` is what `runner` gives."""

    def __init__(self, run_script, folder):
        self._run_script, self._folder, self._files = run_script, folder, {}
        write(folder, {"with/caching.py": CASSTORE, "without/caching.py": UNCACHED})
        write(folder / "project", projects.LIBRARIES)

    def show(self, project):
        """Write only what differs, as an editor would."""
        files = projects.files(project)
        changed = {name: text for name, text in files.items() if self._files.get(name) != text}
        write(self._folder / "project", dict.fromkeys(self._files.keys() - files.keys()) | changed)
        self._files = files
        self._variables = projects.variables(project) | {"CACHE": str(self._folder / "cache")}

    def run(self, caching="with"):
        return self._run_script(self._folder / "project", self._folder / caching, self._variables)
