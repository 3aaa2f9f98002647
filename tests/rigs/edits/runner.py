"""Runs a project's script in a fresh process in milliseconds, by forking one that has casstore.

Unlike the other rigs' fork server, this needs no shim and no `pidfd_open`, which conda's Pythons
lack. A request and its reply are each a line of JSON.
"""

import contextlib
import gc
import importlib
import io
import json
import logging
import os
import pkgutil
import runpy
import subprocess
import sys
import time
import traceback

from .trial import Run


@contextlib.contextmanager
def runner():
    """Give a function that runs `main.py` in a folder, with more of `sys.path` and variables."""
    with subprocess.Popen(
        # Python would take a quick edit that keeps a file's size for no edit, so -B.
        [sys.executable, "-BP", "-c", f"from {__name__} import serve; serve()"],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as server:

        def run(folder, path, variables):
            print(json.dumps([str(folder), str(path), variables]), file=server.stdin, flush=True)
            printed, log = json.loads(server.stdout.readline())
            assert "RESULT" in printed, f"the script failed:\n{log}"
            return Run(printed.rpartition("RESULT")[2], "BUILT" in printed, log)

        yield run


def serve():
    cache = importlib.import_module("casstore.cache")
    ours = [each.name for each in pkgutil.walk_packages(cache.__path__, "casstore.cache.")]
    for name in (*ours, "casstore.store", "concurrent.futures.thread", "tomllib"):
        importlib.import_module(name)
    gc.freeze()  # or each child would copy the heap on its first collection
    for request in sys.stdin:
        if os.fork() == 0:
            print(json.dumps(_run(*json.loads(request))), flush=True)
            os._exit(0)
        if status := os.wait()[1]:
            print(json.dumps(["", f"its wait status is {status}"]), flush=True)


def _run(folder, path, variables):
    # casstore takes its import for the start of the process, and doubts files that are newer.
    for name, module in sys.modules.items():
        if name.startswith("casstore.") and "STARTED" in vars(module):
            module.STARTED = time.time_ns()
    os.chdir(folder)
    os.environ.update(variables)
    sys.path[:0] = [folder, path, f"{os.path.dirname(folder)}/site"]
    logging.basicConfig(level=logging.INFO, stream=(log := io.StringIO()))
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            runpy.run_path(f"{folder}/main.py", run_name="__main__")
        except BaseException:
            traceback.print_exc(file=log)
    return output.getvalue(), log.getvalue()
