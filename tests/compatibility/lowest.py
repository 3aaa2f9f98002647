"""Fail unless each dependency is installed at the lower bound that casstore declares for it:

    python -m tests.compatibility.lowest [EXTRA]...

A resolver silently takes a later version if the bound cannot be installed, and then the tests
would say nothing about the bound.
"""

import sys
from importlib import metadata

from packaging.requirements import Requirement
from packaging.version import Version


def problems(extras):
    for wanted in map(Requirement, metadata.requires("casstore")):
        if wanted.marker and not any(wanted.marker.evaluate({"extra": each}) for each in extras):
            continue
        bounds = [Version(each.version) for each in wanted.specifier if each.operator == ">="]
        installed = Version(metadata.version(wanted.name))
        if bounds != [installed]:
            yield f"{wanted} is tested at {installed}; make that its bound in pyproject.toml"


if __name__ == "__main__":
    sys.exit("\n".join(problems(sys.argv[1:])) or None)
