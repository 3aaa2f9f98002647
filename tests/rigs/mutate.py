"""Show that the rigs can fail: break the product in one place, and require a red rig.

    tests/support/isolated python -m tests.rigs.mutate [PART OF A NAME]...

Each mutant is a temporary copy of the source. The checkout is never changed.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.bytecode import rewrite

from .mutants import MUTANTS

CHECKOUT = Path(__file__).resolve().parents[2]
TESTS_FAILED = 1  # any other code of pytest's means that the mutant did not even run


def run_rigs(folder, tests):
    command = [sys.executable, "-m", "pytest", "-xq", "--tb=line", "-p", "no:cacheprovider"]
    return subprocess.run(
        [*command, *(os.path.normpath(f"tests/rigs/{test}") for test in tests)],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(folder), "COLUMNS": "400", "CASSTORE_BRIEF": ""},
        capture_output=True,
        text=True,
        check=False,
    )


def is_caught(copy, mutant):
    path = copy / "casstore" / mutant.file
    original = path.read_text()
    rewrite(path, mutant.apply(original).encode())
    try:
        done = run_rigs(copy, [mutant.rig])
    finally:
        rewrite(path, original.encode())
    # A NameError would show only that the mutation was clumsy.
    reason = re.search(
        r"^(?:FAILED|ERROR) .* - "  # a fixture may check what its test has left
        r"((?:AssertionError|assert|casstore\.|FileNotFound|Failed: DID NOT).*)",
        done.stdout,
        re.M,
    )
    caught = done.returncode == TESTS_FAILED and reason
    print(f"{'caught  ' if caught else 'SURVIVED'}  {mutant.name}", flush=True)
    print(f"          {reason[1]:.110}" if caught else done.stdout[-1500:])
    return bool(caught)


def main(*wanted):
    mutants = [m for m in MUTANTS if not wanted or any(part in m.name for part in wanted)]
    with tempfile.TemporaryDirectory(prefix="mutant-") as folder:
        copy = Path(folder)
        for name in ("casstore", "tests"):
            shutil.copytree(CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("*.pyc"))
        shutil.copy(CHECKOUT / "pyproject.toml", copy)
        control = run_rigs(copy, dict.fromkeys(mutant.rig for mutant in mutants))
        if control.returncode:
            return f"{control.stdout}\nThe rigs fail on the unchanged source."
        caught = sum(is_caught(copy, mutant) for mutant in mutants)
    print(f"{caught} of {len(mutants)} mutants were caught")
    return int(caught < len(mutants))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
