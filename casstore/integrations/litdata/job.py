"""What the caller and the runner leave for each other in the stage's scratch folder.

The arguments travel by pickle, as they do from litdata to its workers. Scratch is private to one
run and is never published.
"""

import multiprocessing.spawn
import os
import pickle
import sys
from pathlib import Path
from typing import Any, BinaryIO

import casstore

SCRATCH = "CASSTORE_LITDATA_SCRATCH"  # set for the runner and its workers only

_ARGUMENTS = "arguments.pickle"
_VERDICT = "verdict.txt"
_FINISHED = "finished"


def save(scratch: Path, arguments: dict[str, Any]) -> None:
    with (scratch / _ARGUMENTS).open("wb") as file:
        pickle.dump(_how_to_import_main(), file)
        try:
            pickle.dump(arguments, file)
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise casstore.InvalidInput(
                f"litdata's workers cannot be sent these arguments ({error})",
                advice="define `fn` at the top level of a module",
            ) from error


def load() -> dict[str, Any]:
    with Path(os.environ[SCRATCH], _ARGUMENTS).open("rb") as file:
        return dict(_Unpickler(file, main=pickle.load(file)).load())


def give_verdict(failure: str | None) -> None:
    path = Path(os.environ[SCRATCH], _VERDICT)
    path.write_text(failure or _FINISHED, errors="backslashreplace")


def failure(scratch: Path, status: int) -> str | None:
    """Only the runner's own word counts as success: litdata also exits with 0 when it gives up."""
    path = scratch / _VERDICT
    verdict = path.read_text() if path.exists() else ""
    if verdict == _FINISHED:
        return None
    return verdict or f"its process ended early, with status {status}"


def _how_to_import_main() -> dict[str, Any]:
    """Describe the main module for `multiprocessing.spawn.prepare`. A notebook has none."""
    main = sys.modules["__main__"]
    if spec := getattr(main, "__spec__", None):
        return {"sys_argv": sys.argv, "init_main_from_name": spec.name}
    if path := getattr(main, "__file__", None):
        return {"sys_argv": sys.argv, "init_main_from_path": os.path.abspath(path)}
    return {}


class _Unpickler(pickle.Unpickler):
    """Imports the caller's main module, but only if the arguments refer to it."""

    def __init__(self, file: BinaryIO, main: dict[str, Any]) -> None:
        super().__init__(file)
        self._main = main

    def find_class(self, module: str, name: str) -> Any:
        if module == "__main__":
            multiprocessing.spawn.prepare(self._main)
            self._main = {}
            if not hasattr(sys.modules[module], name.partition(".")[0]):
                raise casstore.InvalidInput(
                    f"another process cannot import `{name}`",
                    advice="define it at the top level of a file, not in a notebook or a shell",
                )
        return super().find_class(module, name)
