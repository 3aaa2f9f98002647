"""One decorator, and one command, follow their code, a file, a program and a remote object.

    python examples/never_stale.py

Each step changes one thing and runs a small project in a fresh process. Its output is compared
with that of the same project with caching off. A web server on this host stands in for a bucket,
whose objects are followed in the same way.
"""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FILES = {
    "corpus.txt": "The cat\nsat on\nthe mat\n",
    "helpers.py": "def clean(text): return text.strip()\ndef unused(): return 1\n",
    "split.sh": "#!/bin/sh\ntr ' ' '\\n' < corpus.txt\n",
    "job.py": """
import subprocess, sys, urllib.request
import casstore
import helpers

@casstore.cached
def vocabulary(url):
    words = subprocess.check_output("./split.sh", text=True)
    stop_words = urllib.request.urlopen(url).read().decode().split()
    return sorted(set(helpers.clean(words).split()) - set(stop_words))

print(*vocabulary(sys.argv[1]))
""",
}


class Bucket(BaseHTTPRequestHandler):
    content = b"on"

    def do_GET(self) -> None:
        self.do_HEAD()
        self.wfile.write(self.content)

    def do_HEAD(self) -> None:
        self.send_response(200)
        self.send_header("ETag", f'"{hashlib.sha256(self.content).hexdigest()}"')
        self.send_header("Content-Length", str(len(self.content)))
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def tell(folder: Path, url: str) -> None:
    environment = os.environ | {"CASSTORE_DIR": str(folder / "store"), "no_proxy": "127.0.0.1"}
    casstore, builds = [sys.executable, "-m", "casstore_cli"], []

    def run(*command: str, **more: str) -> str:
        done = subprocess.run(
            command, cwd=folder, env=environment | more, capture_output=True, text=True
        )
        return sys.exit(done.stderr) if done.returncode else done.stdout

    def edit(name: str, old: str, new: str) -> None:
        (folder / name).write_text((folder / name).read_text().replace(old, new))

    def show(step: str, name: str, result: str, truth: str) -> None:
        if result != truth:
            sys.exit(f"stale: {result!r}, where it should be {truth!r}")
        build = json.loads(run(*casstore, "why", name, "--json"))["last_build"]
        outcome = "hit" if build in builds else f"built: {build['reason']}"
        builds.append(build)
        print(f"  {step:32}{outcome}", flush=True)

    def function(step: str) -> None:
        job = sys.executable, "-B", "job.py", url
        show(step, "vocabulary", run(*job), run(*job, CASSTORE_ENABLED="0"))

    def command(step: str) -> None:
        run(*casstore, "run", "words", "--", "sh", "-c", "./split.sh > words.txt")
        show(step, "words", (folder / "words.txt").read_text(), run("./split.sh"))

    for name, text in FILES.items():
        (folder / name).write_text(text)
    (folder / "split.sh").chmod(0o755)

    print("@casstore.cached def vocabulary(url)")
    function("the first run")
    edit("helpers.py", "return 1", "return 2")
    function("an unused function is edited")
    edit("helpers.py", "strip()", "strip().lower()")
    function("a helper is edited")
    edit("corpus.txt", "cat", "dog")
    function("the program's input is edited")
    Bucket.content = b"on the"
    function("the remote object is replaced")

    print("casstore run words -- sh -c './split.sh > words.txt'")
    command("the first run")
    (folder / "words.txt").unlink()
    command("its output is deleted")
    edit("split.sh", "corpus.txt", "corpus.txt | sort")
    command("the program is edited")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server,
    ):
        threading.Thread(target=server.serve_forever, daemon=True).start()
        tell(Path(folder), f"http://127.0.0.1:{server.server_port}/stop.txt")
        server.shutdown()


if __name__ == "__main__":
    main()
