"""Freeze what the installed casstore offers into a new folder.

To pin a release, install it, and run this in tests/compatibility with its interpreter:

    python -m surface release-VERSION

A release's folder never changes afterwards.
"""

import os
import sys
import tempfile
from pathlib import Path

from . import commands, facts, integrations, outputs, pickles, samples, signatures


def freeze(target):
    target.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary).resolve()
        ignore_the_users_settings(folder)
        made = samples.make(folder / "samples")
        facts.write(target / "signatures.json", signatures.record(made))
        facts.write(target / "integrations.json", integrations.record())
        facts.write(target / "commands.json", commands.record())
        facts.write(target / "outputs.json", outputs.record(folder / "outputs"))
        facts.write(target / "pickles.json", pickles.record(made, folder / "samples"))


def ignore_the_users_settings(folder):
    for name in [name for name in os.environ if name.startswith("CASSTORE_")]:
        del os.environ[name]
    os.environ.update(
        CASSTORE_CONFIG=os.devnull, CASSTORE_SITE_CONFIG=os.devnull, CASSTORE_SCRATCH=str(folder)
    )


if __name__ == "__main__":
    freeze(Path(sys.argv[1]).absolute())
