"""A parallel map is killed and resumes, files are added, a helper is edited, and gc tidies up.

    python examples/token_map.py [FOLDER]

FOLDER is any folder of text; by default, this Python's standard library. Each step runs a small
project in a fresh process, as its author would.
"""

import argparse
import os
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from token_cache import documents

import casstore

HELPERS = """
def clean(text):
    return text.strip()
"""

PIPELINE = r"""
import logging, re, zlib
from pathlib import Path
import numpy as np
import casstore
import helpers

logging.basicConfig(level=logging.INFO, format="         %(message)s")
TOKEN = re.compile(rb" ?[A-Za-z]+| ?[0-9]+|\s+|.")

@casstore.Store("store").cached("tokens")
def tokenize(document: casstore.File):
    words = TOKEN.findall(helpers.clean(Path(document).read_bytes()))
    return (np.fromiter(map(zlib.crc32, words), "u4") % 50_257).astype("u2")

results = tokenize.map(sorted(Path("corpus").iterdir()), workers=2)
print(f"         {results}; {len(results.concatenated()):,} tokens", flush=True)
"""


def tell(folder: Path, paths: list[Path]) -> None:
    store, begun = casstore.Store(folder / "store"), time.perf_counter()
    command = [sys.executable, "-B", "pipeline.py"]

    def say(text: str) -> None:
        print(f"{time.perf_counter() - begun:5.1f} s  {text}", flush=True)

    def add(some: list[Path]) -> None:
        for path in some:
            (folder / f"corpus/{paths.index(path):05}").write_bytes(path.read_bytes())

    def run() -> None:
        subprocess.run(command, cwd=folder, check=True, stderr=subprocess.STDOUT)

    (folder / "corpus").mkdir()
    (folder / "helpers.py").write_text(HELPERS)
    (folder / "pipeline.py").write_text(PIPELINE)
    later = min(5, len(paths) - 1)
    add(paths[later:])

    say(f"two workers begin to tokenize {len(paths) - later:,} documents")
    job = subprocess.Popen(command, cwd=folder, start_new_session=True, stderr=subprocess.STDOUT)
    while job.poll() is None and len(store.refs("tokens/.items/")) < 4:
        time.sleep(0.005)
    if job.poll() is None:
        os.killpg(job.pid, signal.SIGKILL)
        say("killed the job and its workers")
    job.wait()
    say("a second run resumes")
    run()

    say(f"{later} documents are added")
    add(paths[:later])
    run()

    say("helpers.clean is edited")
    (folder / "helpers.py").write_text(HELPERS.replace("strip()", "strip().lower()"))
    run()

    report = store.gc(older_code=True, keep_history=0)
    say(f"gc freed {report.freed_bytes:,} bytes that only the old code needed")
    run()
    say(f"verify: {'ok' if store.verify().ok else 'DAMAGED'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=sysconfig.get_path("stdlib"))
    if not (paths := documents(parser.parse_args().folder)):
        parser.error("there is no text in that folder; name a folder of text files")
    with tempfile.TemporaryDirectory() as temporary:
        tell(Path(temporary), paths)


if __name__ == "__main__":
    main()
